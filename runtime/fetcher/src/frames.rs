//! What a fetcher and its builder say over their one loopback connection.
//!
//! The fetcher sends a request, any dependencies, the source as data, and an end. The builder sends log frames, the
//! output as data, and an end that holds the verdict. The two share no writable directory, so they can be any two
//! users, and build code cannot lead the fetcher to a file of its choosing.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use meitner_wire::claim::Blob;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub(crate) const REQUEST: u8 = b'o';
pub(crate) const DATA: u8 = b'd';
pub(crate) const DEPENDENCIES: u8 = b'p';
pub(crate) const LOG: u8 = b'l';
pub(crate) const END: u8 = b'e';

/// The part of a claim that build code may see.
#[derive(Serialize, Deserialize)]
pub(crate) struct BuildRequest {
    pub name: String,
    pub command: String,
    pub keep_archive: bool,
    pub has_dependencies: bool,
    pub env: BTreeMap<String, Blob>,
    pub secrets: BTreeMap<String, Blob>,
}

pub(crate) async fn send(stream: &mut (impl AsyncWrite + Unpin), kind: u8, payload: &[u8]) -> io::Result<()> {
    let length = u32::try_from(payload.len()).map_err(io::Error::other)?;
    stream.write_all(&[&[kind], &length.to_be_bytes()[..], payload].concat()).await
}

pub(crate) async fn send_file(stream: &mut (impl AsyncWrite + Unpin), kind: u8, path: &Path) -> io::Result<()> {
    let mut file = tokio::fs::File::open(path).await?;
    let mut buffer = vec![0; 128 << 10];
    loop {
        match file.read(&mut buffer).await? {
            0 => return Ok(()),
            length => send(stream, kind, &buffer[..length]).await?,
        }
    }
}

pub(crate) async fn receive(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>)> {
    let kind = stream.read_u8().await?;
    let length = stream.read_u32().await? as usize;
    if length > meitner_wire::seal::MAX_SEALED_BYTES {
        return Err(io::Error::other("a frame is too large"));
    }
    let mut payload = vec![0; length];
    stream.read_exact(&mut payload).await?;
    Ok((kind, payload))
}
