//! Brings an archive to a file, and verifies it on the way.

use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode, header};
use meitner_storage_client as storage;
use meitner_wire::cause::with_causes;
use meitner_wire::claim::{Archive, Location};
use meitner_wire::digest::Sha256;
use meitner_wire::fetcher::{ClaimError, Fault};
use rustls::pki_types::ServerName;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use url::{Host, Position, Url};

use crate::http::Connection;
use crate::{cannot, close_executable};

const MAX_ARCHIVE_BYTES: u64 = 8 << 30;
const MAX_REDIRECTS: usize = 5;
const ATTEMPTS: u32 = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The one cloud metadata service that is not at a link-local address.
const EC2_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

/// Writes the archive to `path`. On failure the file is not to be used.
pub(crate) async fn fetch(archive: &Archive, path: &Path) -> Result<(), ClaimError> {
    let mut attempt = 1;
    loop {
        let mut sink = Sink::create(path)?;
        let received = match &archive.location {
            Location::Literal(bytes) => sink.write(&bytes.0),
            Location::File(source) => from_file(source, &mut sink).await,
            Location::Url(url) => from_url(url, &mut sink).await,
            Location::Stored(url) => from_store(url, &mut sink).await,
        };
        // The store's client has already tried again, unless the stream broke midway.
        let worth_repeating = matches!(archive.location, Location::Url(_)) || sink.started;
        match received {
            Ok(()) => return sink.finish(archive),
            Err(failure) if failure.fault == Fault::Platform && worth_repeating && attempt < ATTEMPTS => {}
            Err(failure) => return Err(failure),
        }
        sleep(Duration::from_millis(200) * attempt).await;
        attempt += 1;
    }
}

/// Writes on the calling thread. A piece only goes to the page cache, which is quicker than waking another thread.
struct Sink<'a> {
    path: &'a Path,
    file: File,
    hash: Sha256,
    size: u64,
    started: bool,
}

impl<'a> Sink<'a> {
    fn create(path: &'a Path) -> Result<Self, ClaimError> {
        let file = File::create(path).map_err(cannot("write", path))?;
        Ok(Self { path, file, hash: Sha256::new(), size: 0, started: false })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), ClaimError> {
        self.size += bytes.len() as u64;
        if self.size > MAX_ARCHIVE_BYTES {
            return Err(ClaimError::code(format!("the archive is larger than {} GiB", MAX_ARCHIVE_BYTES >> 30)));
        }
        self.hash.update(bytes);
        self.file.write_all(bytes).map_err(cannot("write", self.path))
    }

    /// Closes the file, which may itself be a program, and checks it against the archive's checksum.
    fn finish(self, archive: &Archive) -> Result<(), ClaimError> {
        close_executable(self.file, self.path).map_err(cannot("write", self.path))?;
        let actual = self.hash.finish();
        match archive.sha256.as_deref() {
            Some(expected) if !expected.is_empty() && !expected.eq_ignore_ascii_case(&actual) => {
                let fault =
                    if matches!(archive.location, Location::Stored(_)) { Fault::LostArchive } else { Fault::Code };
                Err(ClaimError::new(
                    fault,
                    format!("the archive's SHA-256 is {actual}, but its checksum says {expected}"),
                ))
            }
            _ => Ok(()),
        }
    }
}

async fn from_file(source: &Path, sink: &mut Sink<'_>) -> Result<(), ClaimError> {
    let mut file = tokio::fs::File::open(source).await.map_err(cannot("read", source))?;
    let mut buffer = vec![0; 64 << 10];
    loop {
        match file.read(&mut buffer).await.map_err(cannot("read", source))? {
            0 => return Ok(()),
            length => sink.write(&buffer[..length])?,
        }
    }
}

async fn from_store(url: &str, sink: &mut Sink<'_>) -> Result<(), ClaimError> {
    let (client, id) = storage::Client::from_granted_url(url).map_err(storage_failure)?;
    let mut download = client.download(&id).await.map_err(storage_failure)?;
    sink.started = true;
    while let Some(chunk) = download.chunk().await.map_err(storage_failure)? {
        sink.write(&chunk)?;
    }
    Ok(())
}

pub(crate) fn storage_failure(error: storage::Error) -> ClaimError {
    let fault = match error {
        storage::Error::Missing(_) => Fault::LostArchive,
        storage::Error::Refused { status: StatusCode::PAYLOAD_TOO_LARGE, .. } => Fault::Code,
        _ => Fault::Platform,
    };
    ClaimError::new(fault, error.to_string())
}

async fn from_url(url: &str, sink: &mut Sink<'_>) -> Result<(), ClaimError> {
    let mut url =
        Url::parse(url).map_err(|error| ClaimError::code(format!("the archive's URL is not valid: {error}")))?;
    for _ in 0..=MAX_REDIRECTS {
        let (_connection, response) = unless_stalled(&url, get(&url)).await??;
        let status = response.status();
        let location = response.headers().get(header::LOCATION).and_then(|value| value.to_str().ok());
        if status.is_redirection()
            && let Some(location) = location
        {
            url = redirect(&url, location)?;
            continue;
        }
        if status != StatusCode::OK {
            let is_transient = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
            return Err(failure(if is_transient { Fault::Platform } else { Fault::Code }, &url, status));
        }
        let mut body = response.into_body();
        while let Some(frame) = unless_stalled(&url, body.frame()).await? {
            let frame = frame.map_err(|error| failure(Fault::Platform, &url, with_causes(&error)))?;
            sink.write(frame.data_ref().map_or(&[], |data| data))?;
        }
        return Ok(());
    }
    Err(failure(Fault::Code, &url, format!("more than {MAX_REDIRECTS} redirects")))
}

fn redirect(from: &Url, location: &str) -> Result<Url, ClaimError> {
    let to = from.join(location).map_err(|error| failure(Fault::Code, from, format!("bad redirect: {error}")))?;
    if from.scheme() == "https" && to.scheme() != "https" {
        return Err(failure(Fault::Code, from, "it redirects to a URL that is not https"));
    }
    Ok(to)
}

async fn get(url: &Url) -> Result<(Connection, Response<Incoming>), ClaimError> {
    let broken = |error: &(dyn std::error::Error + 'static)| failure(Fault::Platform, url, with_causes(error));
    let (Some(host), Some(port), "http" | "https") = (url.host(), url.port_or_known_default(), url.scheme()) else {
        return Err(failure(Fault::Code, url, "only http and https are supported"));
    };
    let host = match host {
        Host::Ipv6(address) => address.to_string(),
        other => other.to_string(),
    };
    // The addresses that are checked are the ones that are dialled, so a second DNS answer changes nothing.
    let addresses: Vec<_> = lookup_host((host.as_str(), port)).await.map_err(|error| broken(&error))?.collect();
    if addresses.iter().any(|address| is_forbidden(address.ip())) {
        return Err(failure(Fault::Code, url, "link-local and cloud metadata addresses are not allowed"));
    }
    let stream = connect(&addresses).await.map_err(|error| broken(&error))?;
    let connection = if url.scheme() == "https" {
        let name = ServerName::try_from(host).map_err(|error| failure(Fault::Code, url, error))?;
        let connector = tls().map_err(|error| broken(&error))?;
        Connection::over(connector.connect(name, stream).await.map_err(|error| broken(&error))?).await
    } else {
        Connection::over(stream).await
    };
    let mut connection = connection.map_err(|error| broken(&error))?;

    let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(header::USER_AGENT, concat!("meitner-fetcher/", env!("CARGO_PKG_VERSION")));
    if !url.username().is_empty() || url.password().is_some() {
        let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let credentials: Vec<u8> = percent_encoding::percent_decode_str(&credentials).collect();
        let encoded = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, credentials);
        request = request.header(header::AUTHORIZATION, format!("Basic {encoded}"));
    }
    let request = request.body(Full::default()).map_err(|error| failure(Fault::Code, url, error))?;
    let response = connection.send(request).await.map_err(|error| broken(&error))?;
    Ok((connection, response))
}

async fn connect(addresses: &[SocketAddr]) -> std::io::Result<TcpStream> {
    let mut last = std::io::Error::other("the host has no address");
    for address in addresses {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => last = error,
            Err(elapsed) => last = elapsed.into(),
        }
    }
    Err(last)
}

/// Made for each download and dropped after it: the roots would otherwise be a large part of the sidecar's memory.
fn tls() -> Result<tokio_rustls::TlsConnector, rustls::Error> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[expect(deprecated, reason = "kube uses ring, and aws-lc would be a second cryptography library")]
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Ok(Arc::new(config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
        .into())
}

fn is_forbidden(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local() || address == EC2_METADATA,
    }
}

async fn unless_stalled<T>(url: &Url, work: impl Future<Output = T>) -> Result<T, ClaimError> {
    let silent = |_| failure(Fault::Platform, url, format!("no answer in {} s", STALL_TIMEOUT.as_secs()));
    timeout(STALL_TIMEOUT, work).await.map_err(silent)
}

/// Leaves out the password and the query, where signed URLs keep their secret.
fn failure(fault: Fault, url: &Url, cause: impl std::fmt::Display) -> ClaimError {
    let place = &url[Position::BeforeHost..Position::AfterPath];
    ClaimError::new(fault, format!("cannot download {}://{place}: {cause}", url.scheme()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_addresses_are_forbidden_in_any_spelling() {
        for address in ["169.254.7.7", "::ffff:169.254.7.7", "fe80::7"] {
            assert!(is_forbidden(address.parse().unwrap()), "{address}");
        }
        for address in ["10.0.0.1", "127.0.0.1", "2001:db8::1"] {
            assert!(!is_forbidden(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn a_redirect_neither_drops_tls_nor_takes_the_password_elsewhere() {
        let from = Url::parse("https://user:secret@one.example/a?token=secret").unwrap();
        assert_eq!(redirect(&from, "https://two.example/b").unwrap().as_str(), "https://two.example/b");
        assert_eq!(redirect(&from, "//two.example/b").unwrap().as_str(), "https://two.example/b");
        assert_eq!(
            redirect(&from, "http://one.example/a").unwrap_err().message,
            "cannot download https://one.example/a: it redirects to a URL that is not https"
        );
    }
}
