//! A component that exports `wasi:http/incoming-handler` 0.2.

use std::sync::Arc;

use http::uri::Scheme;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use meitner_wire::wasm::HostPattern;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use wasmtime::component::{Component, Linker, ResourceTable};
use wasmtime::format_err;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::p2::add_only_http_to_linker_async;
use wasmtime_wasi_http::p2::bindings::ProxyPre;
use wasmtime_wasi_http::p2::bindings::http::types;
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView, default_send_request,
};

use crate::error::CallError;
use crate::output::log;
use crate::sandbox::{InstanceState, Sandbox};

/// The most streams, headers and outgoing requests that an instance holds.
///
/// They take the host's memory, not the instance's.
const MAX_RESOURCES: usize = 1024;

pub type Program = ProxyPre<InstanceState<Context>>;

pub struct Context {
    table: ResourceTable,
    wasi: WasiCtx,
    http: WasiHttpCtx,
    egress: Egress,
}

/// Lets an instance's own requests reach only the function's `allowedHosts`.
struct Egress {
    sandbox: Arc<Sandbox>,
    log_prefix: String,
}

/// Checks that a component handles HTTP, and resolves its imports.
pub fn link(component: &Component) -> wasmtime::Result<Program> {
    let mut linker = Linker::new(component.engine());
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    add_only_http_to_linker_async(&mut linker)?;
    ProxyPre::new(linker.instantiate_pre(component)?)
        .map_err(|error| format_err!("it is a component, but not of WASI HTTP 0.2: {error:#}"))
}

/// Runs the component for one request.
///
/// The instance goes on after the head of its answer, to write the body. Until then it ends with the request.
pub async fn call(
    program: Program,
    sandbox: Arc<Sandbox>,
    request: Request<Incoming>,
    timeout_seconds: u64,
) -> Result<Response<WasiBody>, CallError> {
    let (answer, answered) = oneshot::channel();
    let instance = AbortOnDropHandle::new(tokio::spawn(async move {
        let prefix = sandbox.log_prefix(request.headers());
        let run = async {
            let wasi = sandbox.wasi(&prefix)?.build();
            let mut table = ResourceTable::new();
            table.set_max_capacity(MAX_RESOURCES);
            let egress = Egress { sandbox: sandbox.clone(), log_prefix: prefix.clone() };
            let context = Context { table, wasi, http: WasiHttpCtx::new(), egress };
            let mut store = sandbox.store(context);
            let request = store.data_mut().http().new_incoming_request(types::Scheme::Http, request)?;
            let answer = store.data_mut().http().new_response_outparam(answer)?;
            let proxy = program.instantiate_async(&mut store).await?;
            proxy.wasi_http_incoming_handler().call_handle(&mut store, request, answer).await
        };
        sandbox.supervise(&prefix, timeout_seconds, run).await
    }));
    match answered.await {
        Ok(Ok(response)) => {
            drop(instance.detach());
            Ok(response)
        }
        Ok(Err(code)) => Err(CallError::Trap(code.to_string())),
        Err(_) => Err(instance.await.ok().and_then(Result::err).unwrap_or(CallError::NoAnswer)),
    }
}

type Work<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

impl WasiHttpHooks for Egress {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Work<()>,
    ) -> Work<(Response<WasiBody>, Work<()>)> {
        let manifest = &self.sandbox.manifest;
        let uri = request.uri();
        let host = uri.host().unwrap_or_default();
        let port = uri.port_u16().unwrap_or(if uri.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 });
        let mut listed = manifest.allowed_hosts.iter().filter_map(|text| HostPattern::parse(text));
        // What is checked must be all that is dialled.
        let is_plain = uri.authority().is_some_and(|it| *it == *host || *it == *format!("{host}:{port}"));
        if !is_plain || !listed.any(|pattern| pattern.covers(host, port)) {
            log(&self.log_prefix, &format!("meitner: {host}:{port} is not in the function's allowedHosts"));
            return Box::new(async { Err(Error::HttpRequestDenied) });
        }
        Box::new(async move {
            let (response, connection) = default_send_request(request, options).await?;
            Ok((response.map(BodyExt::boxed_unsync), Box::new(connection) as Work<()>))
        })
    }
}

impl WasiView for InstanceState<Context> {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.context.wasi, table: &mut self.context.table }
    }
}

impl WasiHttpView for InstanceState<Context> {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let Context { table, http, egress, .. } = &mut self.context;
        WasiHttpCtxView { hooks: egress, table, ctx: http }
    }
}
