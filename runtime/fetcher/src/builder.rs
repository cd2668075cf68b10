//! The process in the builder image. It takes one request from the fetcher beside it, and holds no key and no grant.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use meitner_wire::fetcher::ClaimError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::frames::{self, BuildRequest, DATA, DEPENDENCIES, END, LOG, REQUEST};
use crate::{Build, write_files};

const DEPENDENCIES_FILE: &str = ".dependencies";

/// Runs one build in `dir`. The listener is closed before any build code starts.
pub async fn serve(listener: TcpListener, dir: &Path, secrets_dir: &Path) -> io::Result<()> {
    let (mut stream, _) = listener.accept().await?;
    drop(listener);
    stream.set_nodelay(true)?;

    let (REQUEST, request) = frames::receive(&mut stream).await? else {
        return Err(io::Error::other("expected a request"));
    };
    let request: BuildRequest = serde_json::from_slice(&request)?;
    let source = dir.join(".source");
    let mut file = tokio::fs::File::create(&source).await?;
    let mut dependencies_file = tokio::fs::File::create(dir.join(DEPENDENCIES_FILE)).await?;
    loop {
        match frames::receive(&mut stream).await? {
            (DATA, data) => file.write_all(&data).await?,
            (DEPENDENCIES, data) => dependencies_file.write_all(&data).await?,
            _ => break,
        }
    }
    file.flush().await?;
    dependencies_file.flush().await?;

    let verdict = match write_files(secrets_dir, &request.secrets) {
        Ok(()) => build(&mut stream, request, &source, dir).await?,
        Err(failure) => Err(failure),
    };
    if let Ok(output) = &verdict {
        frames::send_file(&mut stream, DATA, output).await?;
    }
    frames::send(&mut stream, END, &serde_json::to_vec(&verdict.err())?).await
}

async fn build(
    stream: &mut TcpStream,
    request: BuildRequest,
    source: &Path,
    dir: &Path,
) -> io::Result<Result<PathBuf, ClaimError>> {
    let env = request.env.into_iter().map(|(name, value)| (name.into(), OsString::from_vec(value.0))).collect();
    let dependencies = dir.join(DEPENDENCIES_FILE);
    let dependencies = request.has_dependencies.then_some(dependencies.as_path());
    let build = Build {
        name: &request.name,
        source,
        dependencies,
        command: &request.command,
        env,
        keep_archive: request.keep_archive,
        dir,
    };
    let (mut reader, mut writer) = stream.split();
    let (sender, mut log) = mpsc::channel::<Vec<u8>>(16);
    let forward = async {
        while let Some(chunk) = log.recv().await {
            frames::send(&mut writer, LOG, &chunk).await?;
        }
        Ok(())
    };
    tokio::select! {
        result = async { tokio::try_join!(async { Ok(build.run(sender).await) }, forward) } => result.map(|both| both.0),
        // The fetcher has nothing more to say, so this is its hanging up at the deadline.
        _ = reader.read_u8() => Err(io::Error::other("the fetcher called the build off")),
    }
}
