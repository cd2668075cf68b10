//! An upload's body: a multipart form with one file, streamed.

use std::io;
use std::path::Path;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use http_body_util::StreamBody;
use hyper::body::Frame;
use meitner_wire::digest::Sha256;
use tokio_util::io::ReaderStream;

use crate::Error;

pub(crate) type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

const CHUNK_BYTES: usize = 256 * 1024;

/// Where the bytes to upload are.
pub(crate) enum Content<'a> {
    Memory(Bytes),
    File(&'a Path),
}

/// An upload whose size and digest are known. Its body can be made again for each try.
pub(crate) struct Form<'a> {
    content: Content<'a>,
    pub size: u64,
    pub digest: String,
}

impl<'a> Form<'a> {
    pub async fn new(content: Content<'a>) -> Result<Self, Error> {
        let mut chunks = content.open().await?;
        let mut hasher = Sha256::new();
        let mut size = 0;
        while let Some(chunk) = chunks.try_next().await.map_err(|cause| content.unreadable(cause))? {
            hasher.update(&chunk);
            size += chunk.len() as u64;
        }
        Ok(Self { content, size, digest: hasher.finish() })
    }

    /// The request's `Content-Type`. The boundary is the content's digest, which the content cannot contain.
    pub fn content_type(&self) -> String {
        format!("multipart/form-data; boundary={}", self.digest)
    }

    pub async fn body(&self) -> Result<Body, Error> {
        let disposition = r#"Content-Disposition: form-data; name="uploadfile"; filename="archive""#;
        let text = |text: String| stream::iter([Ok(Bytes::from(text))]);
        let chunks = text(format!("--{}\r\n{disposition}\r\n\r\n", self.digest))
            .chain(self.content.open().await?)
            .chain(text(format!("\r\n--{}--\r\n", self.digest)));
        Ok(StreamBody::new(chunks.map_ok(Frame::data).boxed()))
    }
}

impl Content<'_> {
    async fn open(&self) -> Result<BoxStream<'static, io::Result<Bytes>>, Error> {
        match self {
            Self::Memory(bytes) => Ok(stream::iter([Ok(bytes.clone())]).boxed()),
            Self::File(path) => {
                let file = tokio::fs::File::open(path).await.map_err(|cause| self.unreadable(cause))?;
                Ok(ReaderStream::with_capacity(file, CHUNK_BYTES).boxed())
            }
        }
    }

    fn unreadable(&self, cause: io::Error) -> Error {
        let path = match self {
            Self::Memory(_) => Path::new("the archive"),
            Self::File(path) => path,
        };
        Error::File { path: path.to_owned(), cause }
    }
}

pub(crate) fn no_body() -> Body {
    StreamBody::new(stream::empty().boxed())
}
