//! Turns a caller's parameters into a search of what the caller may read.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use meitner_crds::duration;
use meitner_logs::{Position, Query};

use crate::types::logs::LogQuery;
use crate::{Problem, Source, objects};

const DEFAULT_LIMIT: u32 = 100;

/// The search that is asked for. The caller's right was checked in `namespace`, and only its objects can lead elsewhere.
pub(super) async fn within_scope<S: Source>(source: &S, namespace: &str, asked: &LogQuery) -> Result<Query, Problem> {
    let mut query = Query { namespace: namespace.to_owned(), ..parse(asked, meitner_logs::now())? };
    query.track = given(&asked.repository);
    let repositories = objects::choose_repositories(source.repositories(), namespace, query.track.as_deref())?;
    if let Some(name) = given(&asked.preview) {
        let track = objects::preview_track(source.client(), &repositories, namespace, &name).await?;
        query.namespace = track.repository().preview_namespace();
        query.track = Some(track.id().to_string());
    }
    // An earlier namespace of this name may have been another tenant's.
    let found = Api::<Namespace>::all(source.client().clone()).get_opt(&query.namespace).await?;
    if let Some(created) = found.and_then(|found| found.metadata.creation_timestamp) {
        query.since = query.since.max(nanoseconds(created.0));
    }
    Ok(query)
}

/// The parameters that do not say whose lines are meant.
fn parse(asked: &LogQuery, now: i64) -> Result<Query, Problem> {
    let since = given(&asked.since).map(|text| time("since", &text, now)).transpose()?;
    let until = given(&asked.until).map(|text| time("until", &text, now)).transpose()?;
    let cursor = given(&asked.cursor).map(|text| text.parse::<Position>()).transpose()?;
    if asked.follow && (until.is_some() || cursor.is_some()) {
        return Err(Problem::invalid("follow takes neither until nor a cursor"));
    }
    let is_request = match given(&asked.kind).as_deref() {
        None => None,
        Some("output") => Some(false),
        Some("request") => Some(true),
        Some(_) => return Err(Problem::invalid("kind must be output or request")),
    };
    Ok(Query {
        function: given(&asked.function),
        release: given(&asked.release),
        request: given(&asked.request),
        route: given(&asked.route),
        grep: given(&asked.grep),
        is_request,
        failed: asked.failed,
        since: since.unwrap_or(0),
        before: until.map(Position::after).into_iter().chain(cursor).min(),
        limit: asked.limit.unwrap_or(DEFAULT_LIMIT) as usize,
        ..Query::default()
    })
}

pub(super) fn given(parameter: &Option<String>) -> Option<String> {
    parameter.clone().filter(|text| !text.is_empty())
}

/// Reads a time, or a duration before `now`.
fn time(name: &str, text: &str, now: i64) -> Result<i64, Problem> {
    if let Ok(time) = text.parse() {
        return Ok(nanoseconds(time));
    }
    let ago = match text.strip_suffix('d').map(str::parse::<u16>) {
        Some(Ok(days)) => Ok(Duration::from_hours(24 * u64::from(days))),
        _ => duration::parse(text),
    };
    let forms = "a time such as 2026-01-31T09:00:00Z, or a duration such as 90m or 7d";
    let ago = ago.map_err(|_| Problem::invalid(format!("{name} must be {forms}")))?;
    Ok(now.saturating_sub(i64::try_from(ago.as_nanos()).unwrap_or(i64::MAX)))
}

fn nanoseconds(time: Timestamp) -> i64 {
    time.as_nanosecond().clamp(0, i64::MAX.into()) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_absolute_or_a_while_ago() {
        let seconds = |text| time("since", text, 200_000 * 1_000_000_000).map(|at| at / 1_000_000_000).ok();
        assert_eq!(["1970-01-01T00:01:00Z", "1m30s", "2d"].map(seconds), [Some(60), Some(199_910), Some(27_200)]);
        assert_eq!(["yesterday", "-1h", "1.5d"].map(seconds), [None; 3]);
    }
}
