//! Follows a search: repeats it over the last minutes, and sends what is new. So any replica can answer each time.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::response::Response;
use meitner_logs::{Found, Line, LogClient, MAX_LIMIT, Position, Query, now};
use tokio::time::sleep;

use super::query::given;
use super::stream::{self, POLL_INTERVAL};
use super::{entry, notice};
use crate::Problem;
use crate::types::logs::{LogEntry, LogQuery};

/// A line that is stored later than this after its time is not sent.
const WINDOW: Duration = Duration::from_secs(60);
/// Several pages, as replicas differ in their newest lines.
const MAX_REMEMBERED: usize = 10 * MAX_LIMIT;

/// The newest lines that have been seen.
#[derive(Default)]
struct Seen(BTreeSet<Position>);

pub(super) async fn respond(logs: LogClient, query: Query, asked: &LogQuery) -> Result<Response, Problem> {
    let default = if given(&asked.since).is_some() { MAX_LIMIT } else { 0 };
    let earlier = asked.limit.map_or(default, |limit| limit as usize);
    if earlier > MAX_LIMIT {
        return Err(Problem::invalid(format!("limit must be at most {MAX_LIMIT}")));
    }
    let query = Query { limit: MAX_LIMIT, ..query };
    let mut seen = Seen::default();
    let mut first = seen.take_new(&logs.search(if earlier == 0 { recent(&query) } else { query.clone() }).await?);
    first.drain(..first.len().saturating_sub(earlier));

    Ok(stream::respond(move |lines| async move {
        let (mut unsent, mut is_failing) = (first, false);
        loop {
            for entry in unsent {
                lines.send(entry).await;
            }
            sleep(POLL_INTERVAL).await;
            let result = logs.search(recent(&query)).await;
            unsent = match &result {
                Ok(found) => seen.take_new(found),
                Err(_) if is_failing => Vec::new(),
                Err(error) => vec![notice(&format!("waiting for the logs: {error}"))],
            };
            is_failing = result.is_err();
            if unsent.len() == MAX_LIMIT {
                lines
                    .send(notice("lines come too fast to follow, so some are left out here; a search finds them"))
                    .await;
            }
        }
    }))
}

fn recent(query: &Query) -> Query {
    Query { since: query.since.max(now() - WINDOW.as_nanos() as i64), ..query.clone() }
}

impl Seen {
    /// The lines of a page that have not been seen, oldest first.
    fn take_new(&mut self, found: &Found) -> Vec<LogEntry> {
        let mut new = Vec::new();
        for written in found.lines.iter().rev() {
            if let Some(line) = Line::parse(written)
                && self.0.insert(Position::of(&line, written))
            {
                new.push(entry(line));
            }
        }
        while self.0.len() > MAX_REMEMBERED {
            self.0.pop_first();
        }
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_sent_once_also_one_that_was_stored_late() {
        let mut seen = Seen::default();
        let mut new = |times: &[i64]| {
            let mut batch = String::new();
            times.iter().for_each(|at| Line { at: *at, text: &at.to_string(), ..Line::default() }.write_to(&mut batch));
            let found = Found { lines: batch.lines().map(str::to_owned).collect(), ..Found::default() };
            Vec::from_iter(seen.take_new(&found).into_iter().map(|entry| entry.text)).concat()
        };
        assert_eq!([new(&[3, 1]), new(&[1]), new(&[4, 3, 2, 1])], ["13", "", "24"]);
    }
}
