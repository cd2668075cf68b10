//! A fresh server that the runtime starts as its child, for one proof. [`CHILDREN_MARK`] describes the protocol.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use meitner_wire::fetcher::{BUSY_MARK, CHILDREN_MARK, ClaimError, Fault};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::place::remove;
use crate::runtime::connect_when_up;

const STOP_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_LINE_BYTES: u64 = 16;
/// Begins the names of the files by which a runtime tells what it can do.
const MARK_PREFIX: &str = ".meitner-";

/// A child of the runtime. Dropping this ends it too.
pub(crate) struct ChildServer {
    pub address: SocketAddr,
    parent: BufReader<TcpStream>,
}

/// Waits for the runtime to listen, and returns where it takes requests for children.
pub(crate) async fn parent_of(runtime: SocketAddr, code_dir: &Path) -> Result<SocketAddr, ClaimError> {
    connect_when_up(runtime).await;
    let mark = std::fs::read_to_string(code_dir.join(CHILDREN_MARK)).unwrap_or_default();
    on_loopback(&mark).ok_or_else(|| ClaimError::new(Fault::Unsupported, "the runtime starts no children"))
}

impl ChildServer {
    pub async fn start(parent: SocketAddr, limit: Duration) -> Result<Self, ClaimError> {
        let start = async {
            let mut parent = BufReader::new(TcpStream::connect(parent).await?);
            let address = on_loopback(&read_line(&mut parent).await?).ok_or(io::ErrorKind::InvalidData)?;
            Ok::<_, io::Error>(Self { address, parent })
        };
        let started = timeout(limit, start).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        started.map_err(|error| ClaimError::platform(format!("the runtime has started no child: {error}")))
    }

    /// Ends it, and returns whether it has left nothing behind in the runtime's container.
    pub async fn stop(mut self) -> bool {
        let stop = async {
            self.parent.shutdown().await?;
            read_line(&mut self.parent).await
        };
        matches!(timeout(STOP_TIMEOUT, stop).await, Ok(Ok(line)) if line == "clean\n")
    }
}

/// Whether a directory holds nothing but the runtime's marks.
pub(crate) fn is_empty(directory: &Path) -> bool {
    contents(directory).is_ok_and(|paths| paths.is_empty())
}

/// Deletes as much of the rest as it may.
pub(crate) fn empty(directory: &Path) {
    contents(directory).iter().flatten().for_each(|path| remove(path));
}

fn contents(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths: Vec<_> = match std::fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?,
    };
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name == BUSY_MARK || !name.starts_with(MARK_PREFIX)
    });
    Ok(paths)
}

async fn read_line(stream: &mut BufReader<TcpStream>) -> io::Result<String> {
    let mut line = String::new();
    stream.take(MAX_LINE_BYTES).read_line(&mut line).await?;
    Ok(line)
}

fn on_loopback(port: &str) -> Option<SocketAddr> {
    Some((Ipv4Addr::LOCALHOST, port.trim().parse().ok()?).into())
}
