//! Sends lines to an OpenTelemetry collector, in OTLP's JSON encoding over HTTP.
//!
//! The SDK's exporter has one queue for all lines, which a flood would fill, and one resource for all functions. Here a
//! batch that the collector does not take stays with its [`crate::LogWriter`].

use std::collections::BTreeMap;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use meitner_wire::cause::root_cause;
use serde_json::{Value, json};

use crate::line::source_of;
use crate::{Error, Line};

const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
const SEVERITY_ERROR: u8 = 17;

/// A client of one collector.
#[derive(Clone)]
pub struct OtlpExporter {
    http: reqwest::Client,
    url: reqwest::Url,
}

impl OtlpExporter {
    /// `endpoint` is the collector's address with no `/v1/logs`, such as `http://collector:4318`.
    pub fn new(endpoint: &str) -> Result<Self, Error> {
        let url = reqwest::Url::parse(&format!("{}/v1/logs", endpoint.trim_end_matches('/'))).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Error::Invalid("the OTLP endpoint for logs is not an HTTP URL".into()))?;
        Ok(Self { http: reqwest::Client::builder().timeout(EXPORT_TIMEOUT).build().map_err(Error::unavailable)?, url })
    }

    /// Sends a batch of written lines. After an error it should be sent again.
    pub async fn export(&self, batch: &str) -> Result<(), Error> {
        let request = self.http.post(self.url.clone()).header(CONTENT_TYPE, "application/json").body(encode(batch));
        let answer = request.send().await;
        let answer = answer
            .map_err(|error| Error::Unavailable(format!("cannot reach the collector: {}", root_cause(&error))))?;
        let status = answer.status();
        // These are the statuses after which OTLP lets a client try again.
        if matches!(status.as_u16(), 429 | 502 | 503 | 504) {
            return Err(Error::Unavailable(format!("the collector answered {status}")));
        }
        if !status.is_success() {
            tracing::warn!(%status, "the collector has refused log lines, which are dropped");
        }
        Ok(())
    }
}

/// An `ExportLogsServiceRequest` with a resource for each function.
fn encode(batch: &str) -> String {
    let mut by_source = BTreeMap::<&str, Vec<String>>::new();
    for written in batch.split_terminator('\n') {
        if let Some((source, line)) = source_of(written).zip(Line::parse(written)) {
            // As text, a record takes a small part of the memory that it does as a value.
            by_source.entry(source).or_default().push(record(&line).to_string());
        }
    }
    let mut resources = Vec::new();
    for (source, records) in by_source {
        let Line { namespace, track, function, .. } = Line::of_source(source);
        let named = [("service.name", function), ("k8s.namespace.name", namespace), ("meitner.track", track)];
        let (resource, records) = (json!({"attributes": attributes(&named)}), records.join(","));
        resources.push(format!(r#"{{"resource":{resource},"scopeLogs":[{{"logRecords":[{records}]}}]}}"#));
    }
    format!(r#"{{"resourceLogs":[{}]}}"#, resources.join(","))
}

fn record(line: &Line<'_>) -> Value {
    let mut named = attributes(&[
        ("meitner.kind", if line.is_request() { "request" } else { "output" }),
        ("meitner.release", line.release),
        ("meitner.request.id", line.request),
        ("meitner.job.id", line.job),
        ("meitner.route", line.route),
        ("k8s.pod.name", line.pod),
        ("http.request.method", line.method),
        ("url.path", line.path),
    ]);
    if line.is_request() {
        named.push(json!({"key": "http.response.status_code", "value": {"intValue": line.status.to_string()}}));
        named.push(json!({"key": "meitner.duration_us", "value": {"intValue": line.micros.to_string()}}));
    }
    let severity = if line.has_failed() { SEVERITY_ERROR } else { 0 };
    json!({
        "timeUnixNano": line.at.to_string(),
        "severityNumber": severity,
        "body": {"stringValue": line.message()},
        "attributes": named,
    })
}

fn attributes(named: &[(&str, &str)]) -> Vec<Value> {
    let given = named.iter().filter(|(_, value)| !value.is_empty());
    given.map(|(key, value)| json!({"key": key, "value": {"stringValue": value}})).collect()
}
