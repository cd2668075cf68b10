//! A span for each request, exported by OTLP. The function gets it as its `traceparent`.

use std::collections::HashMap;

use http::StatusCode;
use http::request::Parts;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{ExporterBuildError, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use crate::backend::Destination;
use crate::headers;
use crate::route::Route;

const CONTEXT_HEADERS: [&str; 2] = ["traceparent", "tracestate"];

/// An exporter of spans. Its clones share one queue.
#[derive(Clone)]
pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Traces {
    /// An exporter, if one of OpenTelemetry's variables names an endpoint. Its others set the sampler and the rest.
    pub fn from_env() -> Result<Option<Self>, ExporterBuildError> {
        let is_set = |name| std::env::var(name).is_ok_and(|value| !value.is_empty());
        if !is_set("OTEL_EXPORTER_OTLP_ENDPOINT") && !is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
            return Ok(None);
        }
        let resource = Resource::builder();
        let resource =
            if is_set("OTEL_SERVICE_NAME") { resource } else { resource.with_service_name("meitner-router") };
        let exporter = SpanExporter::builder().with_http().build()?;
        let provider =
            SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build();
        Ok(Some(Self { tracer: provider.tracer("meitner"), provider }))
    }

    /// Sends the spans that wait.
    pub async fn flush(self) {
        match tokio::task::spawn_blocking(move || self.provider.shutdown()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!(%error, "cannot send the last spans"),
            Err(error) => tracing::warn!(%error, "cannot send the last spans"),
        }
    }

    /// Starts a request's span under the client's, and puts it in the headers for the function.
    pub(crate) fn begin(&self, head: &mut Parts) -> Span {
        let given = |name: &str| Some((name.to_owned(), head.headers.get(name)?.to_str().ok()?.to_owned()));
        let mut fields: HashMap<_, _> = CONTEXT_HEADERS.into_iter().filter_map(given).collect();
        let parent = TraceContextPropagator::new().extract(&fields);
        let span = self.tracer.span_builder(head.method.to_string()).with_kind(SpanKind::Server);
        let context = parent.with_span(span.start_with_context(&self.tracer, &parent));
        TraceContextPropagator::new().inject_context(&context, &mut fields);
        for name in CONTEXT_HEADERS {
            if let Some(value) = fields.get(name)
                && !value.is_empty()
            {
                head.headers.insert(name, headers::text(value));
            }
        }
        Span(context)
    }
}

/// The span of one request.
pub(crate) struct Span(Context);

impl Span {
    /// Ends the span. The route's pattern stands for the path, as that may hold secrets.
    pub fn end(self, head: &Parts, status: StatusCode, route: Option<&Route>, destination: Option<&Destination>) {
        let span = self.0.span();
        span.set_attribute(KeyValue::new("http.request.method", head.method.to_string()));
        span.set_attribute(KeyValue::new("http.response.status_code", i64::from(status.as_u16())));
        // A route that starts a run has no destination, and a call by name has no route.
        if let Some(pattern) = route.map(|it| it.pattern.as_str()).or(destination.map(|it| it.calls.pattern())) {
            span.update_name(format!("{} {pattern}", head.method));
            span.set_attribute(KeyValue::new("http.route", pattern.to_owned()));
        }
        if let Some(target) = destination.map(|it| it.backend.target()) {
            span.set_attributes([
                KeyValue::new("faas.invoked_name", target.name.clone()),
                KeyValue::new("meitner.function.namespace", target.namespace.clone()),
                KeyValue::new("meitner.function.revision", target.revision.clone()),
            ]);
        }
        if status.is_server_error() {
            span.set_status(Status::error(""));
        }
        span.end();
    }
}
