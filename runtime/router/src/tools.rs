//! What the MCP server needs of a router: the tools that a client reaches, and a call of one.
//!
//! Tools are part of the snapshot, so they switch at the same moment as routes.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{CONTENT_TYPE, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use meitner_catalog::{ServedFunction, Tools};
use tokio::time::Instant;

use crate::abandoned::{FinishOnDrop, Running};
use crate::backend::Destination;
use crate::body::Body;
use crate::context::RequestContext;
use crate::error::Error;
use crate::handler::{Answer, fault_of};
use crate::headers;
use crate::identity::{Identity, Proof};
use crate::peer::{Peer, Port};
use crate::preview_pods::PreviewPod;
use crate::request_log::Ending;
use crate::router::Router;

/// The client's headers that a function gets. Its token is not among them, as that opens other tools too.
const PASSED_ON: [&str; 4] = ["host", "x-forwarded-for", "traceparent", "tracestate"];
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// Who asks for tools.
#[derive(Clone)]
pub struct ToolClient {
    /// The address that its connection comes from.
    pub ip: IpAddr,
    /// The headers of its request.
    pub headers: HeaderMap,
    /// The subject of its token, if it needs one.
    pub subject: Option<String>,
}

/// What a function has answered to a tool call.
#[derive(Debug)]
pub struct ToolAnswer {
    /// Its status, which may be any.
    pub status: StatusCode,
    /// Its whole body.
    pub body: Bytes,
    /// The id that the function got, by which its log can be searched.
    pub request_id: String,
}

/// Why a client gets no tools, or a call no answer.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    /// A deploy has replaced the function, which did not run. The caller looks the tool up again.
    #[error("the function was replaced")]
    Replaced,
    /// Holds the status and the words that a route's client would get.
    #[error("{1}")]
    Failed(StatusCode, String),
}

impl ToolClient {
    /// The host that it asked for, with any port.
    pub fn host(&self) -> &str {
        self.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
    }

    fn peer(&self) -> Peer {
        Peer { ip: self.ip, address: headers::text(&self.ip.to_string()), port: Port::Public, grant: None }
    }

    /// The head of the request that calls a function for it.
    fn head(&self) -> Parts {
        let (mut head, ()) = Request::new(()).into_parts();
        head.method = Method::POST;
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for name in PASSED_ON {
            for value in self.headers.get_all(name) {
                head.headers.append(name, value.clone());
            }
        }
        head
    }
}

impl RequestContext<'_> {
    /// Whether it calls a tool. Its destination is then given, and its path names nothing.
    pub fn is_tool_call(&self) -> bool {
        self.identity.as_ref().is_some_and(|identity| matches!(identity.kind, Proof::Mcp))
    }
}

impl Router {
    /// The tools of the track that a client reaches. As for routes, that is a preview's at its host and from its pods.
    pub async fn tools_for(&self, client: &ToolClient) -> Result<Arc<Tools>, ToolError> {
        if self.leases.behind.is_set() {
            self.leases.behind.wait_until(false).await;
        }
        let is_preview_pod = self.preview_pods.load().contains_key(&client.ip);
        let pod = if is_preview_pod { Some(self.wait_for_label(&client.peer()).await) } else { None };
        self.find_tools(client, pod).map_err(|error| match error {
            Error::NoRoute => ToolError::Failed(StatusCode::NOT_FOUND, "there is no such preview".to_owned()),
            other => self.tool_error(&other),
        })
    }

    fn find_tools(&self, client: &ToolClient, pod: Option<PreviewPod>) -> Result<Arc<Tools>, Error> {
        let snapshot = self.snapshot.load();
        match pod {
            Some(PreviewPod::Of(key)) => return Ok(snapshot.previews.get(&key).ok_or(Error::NoRoute)?.tools.clone()),
            Some(PreviewPod::Unclaimed) => return Err(Error::NoRoute),
            None => {}
        }
        let Some(preview) = self.preview_at(&snapshot, client.host())? else { return Ok(snapshot.tools.clone()) };
        preview.admit(&mut client.headers.clone())?;
        Ok(preview.tools.clone())
    }

    /// Posts `arguments` to a function that [`Self::tools_for`] has given. It runs at most once.
    pub fn call_tool(
        self: &Arc<Self>,
        client: &ToolClient,
        function: Arc<ServedFunction>,
        arguments: Bytes,
    ) -> BoxFuture<'static, Result<ToolAnswer, ToolError>> {
        let (router, client) = (self.clone(), client.clone());
        Box::pin(FinishOnDrop::new(
            |running| async move { router.run_tool(&client, &function, arguments, running).await },
        ))
    }

    async fn run_tool(
        &self,
        client: &ToolClient,
        function: &ServedFunction,
        arguments: Bytes,
        running: Running,
    ) -> Result<ToolAnswer, ToolError> {
        let started = Instant::now();
        let _in_flight = self.metrics.in_flight();
        // A router that stops waits for this call, as it does for its own connections.
        let _open = self.connections.token();
        let peer = client.peer();
        let mut request = RequestContext {
            head: client.head(),
            peer: &peer,
            id: headers::request_id(&client.headers),
            by_name: false,
            preview_pod: None,
            route: None,
            destination: None,
            placement: None,
            is_retry: false,
            is_async: false,
            slot_wait: Default::default(),
            grant: None,
            identity: Some(Box::new(Identity::new(Proof::Mcp, client.subject.clone()))),
            span: None,
            running,
            client_delay: None,
        };
        let answer = self.place_and_call(&mut request, function, Body::whole(arguments)).await;
        let status = match &answer {
            Ok(response) => response.status(),
            Err(Error::Rerouted) => return Err(ToolError::Replaced),
            Err(error) => self.refuse(&request, error).status(),
        };
        let fault = fault_of(&request, &answer);
        let elapsed = started.elapsed();
        self.record(&mut request, status, elapsed, fault);
        self.log_request(&request, &Ending { status, elapsed, error: answer.as_ref().err() });

        let body = answer.map_err(|error| self.tool_error(&error))?.into_body();
        let message = match Limited::new(body, MAX_ANSWER_BYTES).collect().await {
            Ok(body) => {
                let request_id = request.id.to_str().unwrap_or_default().to_owned();
                return Ok(ToolAnswer { status, body: body.to_bytes(), request_id });
            }
            Err(error) if error.is::<LengthLimitError>() => {
                format!("the function's answer is over {MAX_ANSWER_BYTES} bytes")
            }
            Err(_) => "the function's answer was cut short".to_owned(),
        };
        Err(ToolError::Failed(StatusCode::BAD_GATEWAY, message))
    }

    /// Calls the function, or by the weights of a rollout its namesake in the new Release.
    async fn place_and_call(&self, request: &mut RequestContext<'_>, function: &ServedFunction, body: Body) -> Answer {
        let live = self.destination_of(function).ok_or(Error::Rerouted)?;
        match self.draw_side(&live) {
            Some((drawn, placement)) if offers_same_tool(&drawn, function) => {
                (request.destination, request.placement) = (Some(drawn), Some(placement));
                self.call_in_rollout(request, body).await
            }
            _ => {
                request.destination = Some(live);
                self.call_function(request, body).await
            }
        }
    }

    /// Where a call of this very function goes, unless it is no longer served.
    fn destination_of(&self, function: &ServedFunction) -> Option<Destination> {
        let snapshot = self.snapshot.load();
        let target = &function.target;
        let found = match &function.release {
            Some(release) => {
                snapshot.table_of(&release.id)?.functions.get(&(target.namespace.clone(), target.name.clone()))
            }
            None => snapshot.function(&target.namespace, &target.name),
        };
        found.filter(|destination| destination.backend.target() == target).cloned()
    }

    fn tool_error(&self, error: &Error) -> ToolError {
        ToolError::Failed(error.kind().status, error.message(self.settings.detailed_errors))
    }
}

/// Whether one side of a rollout has the tool as clients see it listed. If not, their arguments are not meant for it.
fn offers_same_tool(side: &Destination, listed: &ServedFunction) -> bool {
    let Some(other) = side.backend.release.as_ref().and_then(|release| release.function(&listed.target.name)) else {
        return false;
    };
    other.function.spec.is_tool()
        && other.tool_name() == listed.tool_name()
        && other.function.spec.tool.0.get("inputSchema") == listed.function.spec.tool.0.get("inputSchema")
}
