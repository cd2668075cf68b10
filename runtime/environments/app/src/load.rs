//! Takes the one request that says which app to start.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use meitner_env_binary::LoadRequest;
use meitner_wire::fetcher::LOAD_TIMEOUT_HEADER;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(130);
/// How long before its caller the environment gives up, so that the cause is heard.
const MARGIN: Duration = Duration::from_secs(10);
/// How long the caller has to read a failure before this process ends.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

/// What to start.
pub(crate) struct App {
    /// A command for `sh`.
    pub command: String,
    /// The root of its package.
    pub directory: PathBuf,
    /// How long it has to take a connection.
    pub timeout: Duration,
    /// The variables that came with the request. They add to this process's own.
    pub variables: BTreeMap<String, String>,
}

/// The way back to whoever asked for the load.
pub(crate) struct Reply {
    outcome: oneshot::Sender<Result<(), String>>,
    /// Closes with the caller's connection.
    hung_up: mpsc::Sender<()>,
}

impl Reply {
    /// Answers the request. After a failure it waits until the caller has read the answer.
    pub async fn send(self, outcome: Result<(), String>) {
        let has_failed = outcome.is_err();
        if self.outcome.send(outcome).is_ok() && has_failed {
            timeout(READ_TIMEOUT, self.hung_up.closed()).await.ok();
        }
    }
}

/// Waits for a valid request, and closes the listener.
pub(crate) async fn receive(listener: TcpListener) -> (App, Reply) {
    let (sender, mut loads) = mpsc::channel(1);
    loop {
        tokio::select! {
            Some(load) = loads.recv() => return load,
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => drop(tokio::spawn(connection(stream, sender.clone()))),
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn connection(stream: TcpStream, loads: mpsc::Sender<(App, Reply)>) {
    let (hung_up, _open) = mpsc::channel(1);
    let service = service_fn(|request| async {
        let (status, text) = match load(request, &loads, hung_up.clone()).await {
            Ok(()) => (StatusCode::OK, String::new()),
            Err(cause) => (StatusCode::INTERNAL_SERVER_ERROR, cause),
        };
        let mut response = Response::new(Full::<Bytes>::from(text));
        *response.status_mut() = status;
        Ok::<_, Infallible>(response)
    });
    // An error here is a caller that has hung up.
    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok();
}

async fn load(
    request: Request<Incoming>,
    loads: &mpsc::Sender<(App, Reply)>,
    hung_up: mpsc::Sender<()>,
) -> Result<(), String> {
    let app = read(request).await?;
    let (outcome, answer) = oneshot::channel();
    loads.send((app, Reply { outcome, hung_up })).await.ok();
    answer.await.map_err(|_| "this environment has started another app, or is stopping")?
}

async fn read(request: Request<Incoming>) -> Result<App, String> {
    match (request.method(), request.uri().path()) {
        (&Method::POST, "/v2/specialize") => {}
        (&Method::POST, "/specialize") => return Err("an app's Environment needs `version: 2` or later".into()),
        _ => return Err("no app is loaded".into()),
    }
    let seconds = request.headers().get(LOAD_TIMEOUT_HEADER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    let callers_timeout = seconds.map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.into()));
    let load = LoadRequest::read(request.into_body()).await.map_err(|error| error.to_string())?;
    if load.function_name.trim().is_empty() {
        return Err("`functionName` is empty; it must be the command that starts the server".into());
    }
    let mut directory = load.filepath.ok_or("the request to load names no package")?;
    // A package of one file is not unpacked.
    if directory.is_file() {
        directory.pop();
    }
    let timeout = callers_timeout.saturating_sub(MARGIN).max(callers_timeout / 2);
    Ok(App { command: load.function_name, directory, timeout, variables: load.variables })
}
