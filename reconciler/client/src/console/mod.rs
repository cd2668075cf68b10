//! The proxy of `meitner console`: it serves a cluster's console on loopback, in the name of the kubeconfig's user.
//!
//! Any site that the browser has open, and any user of the machine, can reach a loopback port. So a call to the API
//! must bring a random key in a header. The key reaches the browser in the fragment of a link, and stays in its
//! storage, which belongs to one port. A cookie would be sent to every port of the machine.

mod guard;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::{
    CACHE_CONTROL, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderName, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, StatusCode};
use meitner_api::Problem;
use meitner_wire::cause::with_causes;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use self::guard::{Guard, Target};
use crate::{ConnectOptions, Controller, Error};

/// How often credentials are fetched again. A plugin's token may last only a quarter of an hour.
const RENEW_INTERVAL: Duration = Duration::from_secs(300);
/// The least time between two tries, as each may run the kubeconfig's plugin.
const RENEW_PAUSE: Duration = Duration::from_secs(5);
const RENEW_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BODY_BYTES: usize = 8 << 20;
/// The headers of an answer that reach the browser. The API server's own do not.
const PASSED_BACK: [HeaderName; 5] =
    [CACHE_CONTROL, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS];
/// The page that takes the key out of its own address. The console looks for it under these two names.
const SIGN_IN_PAGE: &str = r#"<!doctype html><title>Meitner</title><script>
if (location.hash) sessionStorage.token = localStorage.consoleKey = location.hash.slice(1);
location.replace("/");
</script>"#;

/// The way to the controller API, or why there is none.
type Connection = Result<Arc<Controller>, String>;

/// A proxy to one cluster's console.
pub struct ConsoleProxy {
    options: ConnectOptions,
    meitner_namespace: String,
    shared: Arc<Shared>,
}

struct Shared {
    guard: Guard,
    connection: watch::Sender<Connection>,
    /// Notified when a call finds that the connection no longer works.
    broken: Notify,
}

impl ConsoleProxy {
    /// Connects to the cluster, and checks that it accepts the user. `port` is the one that the proxy will listen on.
    pub async fn connect(options: ConnectOptions, meitner_namespace: String, port: u16) -> Result<Self, Error> {
        let controller = Controller::connect(&options, &meitner_namespace).await?;
        controller.check_access().await?;
        let guard = Guard { port, key: BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()) };
        let shared = Shared { guard, connection: watch::Sender::new(Ok(Arc::new(controller))), broken: Notify::new() };
        Ok(Self { options, meitner_namespace, shared: Arc::new(shared) })
    }

    /// The link that signs a browser in. Whoever has it can act as the user, from this machine, until the proxy ends.
    pub fn link(&self) -> String {
        let Guard { port, key } = &self.shared.guard;
        format!("http://127.0.0.1:{port}{}#{key}", guard::SIGN_IN_PATH)
    }

    /// The service for the loopback port.
    pub fn router(&self) -> Router {
        Router::new().fallback(answer).with_state(self.shared.clone())
    }

    /// Renews the credentials now and then, and whenever they stop working. Runs until dropped.
    pub async fn keep_connected(&self) {
        loop {
            sleep(RENEW_PAUSE).await;
            // Either way it is time to renew.
            let _ = timeout(RENEW_INTERVAL, self.shared.broken.notified()).await;
            let renewed = timeout(RENEW_TIMEOUT, Controller::connect(&self.options, &self.meitner_namespace)).await;
            let connection = match renewed {
                Ok(Ok(controller)) => Ok(Arc::new(controller)),
                Ok(Err(error)) => Err(with_causes(&error)),
                Err(_) => Err("the cluster does not answer".to_owned()),
            };
            self.shared.connection.send_modify(|current| *current = connection);
        }
    }
}

async fn answer(State(shared): State<Arc<Shared>>, request: Request) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let target = shared.guard.admit(&head)?;
    if target == Target::SignIn {
        let policy = "default-src 'none'; script-src 'unsafe-inline'; frame-ancestors 'none'";
        let headers = [(CONTENT_TYPE, "text/html; charset=utf-8"), (CONTENT_SECURITY_POLICY, policy)];
        return Ok((headers, SIGN_IN_PAGE).into_response());
    }
    let body = to_bytes(body, MAX_BODY_BYTES).await;
    let too_large = format!("the body was cut short, or is over {} MiB", MAX_BODY_BYTES >> 20);
    let body = Vec::from(body.map_err(|_| Problem(StatusCode::PAYLOAD_TOO_LARGE, too_large))?);

    let connection = shared.connection.borrow().clone();
    let controller = connection.map_err(|why| shared.failure(why))?;
    let answer = if target == Target::Api {
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str()).to_owned();
        controller.call(head.method.clone(), &path, body).await
    } else {
        controller.fetch_file(head.uri.path()).await
    };
    let (answer, body) = answer.map_err(|error| shared.failure(with_causes(&error)))?.into_parts();
    // A 401 would have the console ask for a token, which this proxy does not take.
    if answer.status == StatusCode::UNAUTHORIZED {
        return Err(shared.failure("the cluster no longer accepts your credentials; fetching new ones".into()));
    }
    let mut headers = HeaderMap::new();
    for name in PASSED_BACK {
        if let Some(value) = answer.headers.get(&name) {
            headers.insert(name, value.clone());
        }
    }
    Ok((answer.status, headers, Body::new(body)).into_response())
}

impl Shared {
    /// Asks for a new connection, and says why this call has failed. It is not made again, as it may have had its effect.
    fn failure(&self, why: String) -> Problem {
        self.broken.notify_one();
        Problem::unavailable(why)
    }
}
