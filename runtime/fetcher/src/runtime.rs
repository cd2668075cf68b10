//! Asks an environment's server to load a function: versions 1 to 3 of Fission's protocol.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use http_body_util::Full;
use hyper::{Request, header};
use meitner_wire::cause::with_causes;
use meitner_wire::claim::Load;
use meitner_wire::fetcher::{ClaimError, Fault, LOAD_TIMEOUT_HEADER};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::http::{Connection, read_start};

const MAX_ERROR_BYTES: usize = 8 << 10;

/// Waits for the runtime to listen, and has it load the code at `code`.
///
/// The caller bounds the wait by `limit`. The runtime is told of it, so that it can say in time what it is waiting for.
pub async fn load(runtime: SocketAddr, load: &Load, code: &Path, limit: Duration) -> Result<(), ClaimError> {
    specialize(connect_when_up(runtime).await, load, code, limit).await
}

pub(crate) async fn connect_when_up(address: SocketAddr) -> TcpStream {
    let mut pause = Duration::from_millis(2);
    loop {
        if let Ok(stream) = TcpStream::connect(address).await {
            stream.set_nodelay(true).ok();
            return stream;
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(Duration::from_millis(25));
    }
}

pub(crate) async fn specialize(stream: TcpStream, load: &Load, code: &Path, limit: Duration) -> Result<(), ClaimError> {
    let (path, mut fields) = if load.env_version < 2 {
        ("/specialize", Value::Null)
    } else {
        let fields = json!({
            "filepath": code.to_string_lossy(),
            "functionName": load.entrypoint,
            "url": "",
            "FunctionMetadata": load.metadata,
            "envVersion": load.env_version,
        });
        ("/v2/specialize", fields)
    };
    for (name, value) in &load.variables {
        fields["variables"][name] = String::from_utf8_lossy(&value.0).into();
    }
    let (content_type, body) =
        if fields.is_null() { ("text/plain", String::new()) } else { ("application/json", fields.to_string()) };
    let died = |error: &(dyn std::error::Error + 'static)| {
        ClaimError::new(Fault::RuntimeDied, format!("the runtime went away while it loaded: {}", with_causes(error)))
    };
    let request = Request::post(path)
        .header(header::HOST, stream.peer_addr().map_err(|error| died(&error))?.to_string())
        .header(LOAD_TIMEOUT_HEADER, limit.as_secs())
        .header(header::CONTENT_TYPE, content_type)
        .header(header::CONTENT_LENGTH, body.len())
        .body(Full::from(body))
        .map_err(|error| ClaimError::platform(error.to_string()))?;
    let mut connection = Connection::over(stream).await.map_err(|error| died(&error))?;
    let response = connection.send(request).await.map_err(|error| died(&error))?;
    let status = response.status();
    // Read also on success: some servers log an error when the client leaves early.
    let words = read_start(response.into_body(), MAX_ERROR_BYTES).await;
    if status.is_success() {
        return Ok(());
    }
    Err(ClaimError::code(match String::from_utf8_lossy(&words).trim() {
        "" => format!("the runtime could not load the function, and answered only {status}"),
        words => format!("the runtime could not load the function: {words}"),
    }))
}
