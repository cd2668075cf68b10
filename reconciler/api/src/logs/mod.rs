//! Searching and following kept logs. A cluster and `meitner dev` both serve it.

mod follow;
mod query;
pub(crate) mod stream;

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use meitner_logs::{Line, LogClient, NOTICE_PREFIX};

use crate::operation::{Operation, Parameter, json};
use crate::routes::Routes;
use crate::types::Page;
use crate::types::logs::{LogEntry, LogKind, LogQuery};
use crate::{Problem, Source};

const NO_LOGS: &str = "this installation keeps no logs; set the chart's logs.enabled";

const PARAMETERS: [Parameter; 14] = [
    text(
        "repository",
        "Only this Repository's production. Default: plain Functions, and each Repository's production.",
    ),
    text("preview", "Only the Preview of this name, and not production."),
    text("function", "Only this function's."),
    text("release", "Only this Release's."),
    text("request", "Only those of the request, the job or the run with this id."),
    text("route", "Only the requests of the HTTPTrigger of this name."),
    text("since", "The earliest time: in RFC 3339, or as long ago as a duration such as 90m or 7d."),
    text("until", "The latest time, in the same forms."),
    text("grep", "Text that the line or the request's path holds, in upper or lower case."),
    text("kind", "Only `output`, or only `request`."),
    Parameter { name: "failed", kind: "boolean", description: "Only requests with a status of 500 or above." },
    Parameter { name: "limit", kind: "integer", description: "The most to return, up to 1000. Default: 100." },
    text("cursor", "The cursor of the page before. A page that has one may be short or empty."),
    Parameter {
        name: "follow",
        kind: "boolean",
        description: "Stream new lines, one JSON object on each line. With `since` or `limit`, earlier ones come first.",
    },
];

const fn text(name: &'static str, description: &'static str) -> Parameter {
    Parameter { name, kind: "string", description }
}

/// Adds the operation. An installation that has logs turned off has no client.
pub(crate) fn add<S: Source>(routes: Routes<S>, logs: Option<LogClient>) -> Routes<S> {
    let operation = Operation::new(
        "searchLogs",
        "GET /namespaces/{namespace}/logs",
        "get pods/log",
        "Functions' kept output, and a line for each request, newest first",
    );
    let handler = move |State(source): State<Arc<S>>, Path(namespace): Path<String>, Query(asked): Query<LogQuery>| {
        handle(source, logs.clone(), namespace, asked)
    };
    routes.add(handler, operation.query(&PARAMETERS).returns(json::<Page<LogEntry>>()))
}

async fn handle<S: Source>(
    source: Arc<S>,
    logs: Option<LogClient>,
    namespace: String,
    asked: LogQuery,
) -> Result<Response, Problem> {
    let logs = logs.ok_or_else(|| Problem(StatusCode::NOT_IMPLEMENTED, NO_LOGS.into()))?;
    let query = query::within_scope(&*source, &namespace, &asked).await?;
    if asked.follow {
        return follow::respond(logs, query, &asked).await;
    }
    let found = logs.search(query).await?;
    let mut items = Vec::from_iter(found.lines.iter().filter_map(|line| Line::parse(line)).map(entry));
    if found.damaged > 0 {
        items.insert(0, notice("lines may be missing here, as a part of the stored logs is damaged"));
    }
    Ok(Json(Page { items, cursor: found.next.map(|position| position.to_string()) }).into_response())
}

fn entry(line: Line<'_>) -> LogEntry {
    let given = |field: &str| if field.is_empty() { None } else { Some(field.to_owned()) };
    let (kind, status, duration_ms) = if line.is_request() {
        (LogKind::Request, Some(line.status), Some(line.micros as f64 / 1000.0))
    } else {
        (LogKind::Output, None, None)
    };
    LogEntry {
        at: Timestamp::from_nanosecond(line.at.into()).unwrap_or_default(),
        kind,
        function: line.function.to_owned(),
        repository: line.track.split('.').next().and_then(given),
        release: given(line.release),
        request_id: given(line.request),
        text: line.message(),
        pod: given(line.pod),
        route: given(line.route),
        method: given(line.method),
        path: given(line.path),
        status,
        duration_ms,
        job: given(line.job),
    }
}

/// A line about the search itself.
fn notice(text: &str) -> LogEntry {
    entry(Line { at: meitner_logs::now(), text: &format!("{NOTICE_PREFIX}{text}"), ..Line::default() })
}

impl From<meitner_logs::Error> for Problem {
    fn from(error: meitner_logs::Error) -> Self {
        Self(error.status(), error.to_string())
    }
}
