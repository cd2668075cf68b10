//! The HTTP side of the server: what is checked before the SDK reads a request.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use http_body::Body as _;
use meitner_router::{Router, ToolClient, ToolError};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::access::Access;
use crate::handler::{CALL_TIMEOUT, Handler, Shared};
use crate::shares::Shares;

/// The path at which clients connect.
pub const PATH: &str = "/mcp";
const MAX_REQUEST_BYTES: usize = 1 << 20;
/// The most bytes of all the requests that are held.
const MAX_HELD_BYTES: usize = 32 << 20;
/// How many of them the tokens for the same namespaces may hold.
const MAX_NAMESPACE_BYTES: usize = 8 << 20;
/// How long a client has for its upload, beyond the time of a call.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30);

struct Endpoint {
    access: Access,
    shared: Arc<Shared>,
    held_bytes: Shares,
}

/// The route at [`PATH`], to serve with [`meitner_component::serve_http`].
pub fn routes(router: Arc<Router>, access: Access) -> axum::Router {
    let held_bytes = Shares::new(MAX_HELD_BYTES, MAX_NAMESPACE_BYTES);
    let endpoint = Endpoint { access, shared: Arc::new(Shared::new(router)), held_bytes };
    axum::Router::new().route(PATH, any(answer)).with_state(Arc::new(endpoint))
}

/// Serves [`routes`] and Fission's probes. It accepts until `drain_delay` after `shutdown`, as the router does.
pub async fn serve(listener: TcpListener, routes: axum::Router, drain_delay: Duration, shutdown: CancellationToken) {
    let routes = routes.route("/healthz", get(async || "")).route("/readyz", get(async || ""));
    let stop = CancellationToken::new();
    let stop_later = async {
        shutdown.cancelled().await;
        sleep(drain_delay).await;
        stop.cancel();
    };
    tokio::join!(stop_later, meitner_component::serve_http(listener, routes, stop.clone()));
}

async fn answer(
    State(endpoint): State<Arc<Endpoint>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    let headers = request.headers().clone();
    let rights = match endpoint.access.admit(&headers, SystemTime::now()) {
        Ok(rights) => rights,
        Err((status, message)) => return refuse(status, message),
    };
    let client = ToolClient { ip: peer.ip().to_canonical(), headers, subject: rights.subject.clone() };
    // A preview that is gone or closed refuses the connection too, and not only its tools.
    if let Err(ToolError::Failed(status, message)) = endpoint.shared.router.tools_for(&client).await {
        return refuse(status, &message);
    }

    let size = request.body().size_hint().exact().unwrap_or(MAX_REQUEST_BYTES as u64);
    // The SDK refuses a larger body once it has read this much.
    let size = size.min(MAX_REQUEST_BYTES as u64) as u32;
    // Only the body names the tool, so it counts for the token's namespaces. Without tokens, all clients are alike.
    let owner = rights.subject.is_some().then(|| rights.namespaces.join(","));
    let Some(_room) = endpoint.held_bytes.try_acquire(owner.as_deref(), size) else {
        return refuse(StatusCode::TOO_MANY_REQUESTS, "too many requests are under way");
    };
    let handler = Handler { shared: endpoint.shared.clone(), client: Arc::new(client), rights: Arc::new(rights) };
    let service =
        StreamableHttpService::new(move || Ok(handler.clone()), Arc::new(NeverSessionManager::default()), config());
    match timeout(UPLOAD_TIMEOUT + CALL_TIMEOUT, service.handle(request)).await {
        Ok(response) => response.map(Body::new),
        Err(_) => refuse(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"),
    }
}

fn config() -> StreamableHttpServerConfig {
    StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_REQUEST_BYTES)
        // The host picks a preview, and `Access` has checked it where that is needed.
        .disable_allowed_hosts()
        // No origin is listed, so no web page can call a tool, not even through a port-forward.
        .enforce_origin_validation()
}

fn refuse(status: StatusCode, message: &str) -> Response {
    let mut response = (status, format!("{message}\n")).into_response();
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    } else if status == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
