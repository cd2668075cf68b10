//! A search, and its result.

use std::fmt;
use std::str::FromStr;

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::line::hash;
use crate::{Error, Line};

/// The most lines that one search returns.
pub const MAX_LIMIT: usize = 1000;
const MAX_GREP_BYTES: usize = 1000;

/// A line's place in the order of all lines. Two lines with the same one are copies of each other.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Position {
    at: i64,
    hash: u64,
}

impl Position {
    /// The position of a line that was parsed from `written`.
    pub fn of(line: &Line<'_>, written: &str) -> Self {
        Self { at: line.at, hash: hash(written) }
    }

    /// The position just after all lines up to this time.
    pub fn after(at: i64) -> Self {
        Self { at: at.saturating_add(1), hash: 0 }
    }

    /// Its time.
    pub fn at(&self) -> i64 {
        self.at
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.at, self.hash)
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts = text.split_once('.').and_then(|(at, hash)| at.parse().ok().zip(hash.parse().ok()));
        let (at, hash) = parts.ok_or_else(|| Error::Invalid("the cursor is not one that a search gave".into()))?;
        Ok(Self { at, hash })
    }
}

/// Which lines of one namespace are wanted.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Query {
    /// The namespace that the functions run in.
    pub namespace: String,
    /// One track. With none, it is all but previews.
    pub track: Option<String>,
    /// A function's name.
    pub function: Option<String>,
    /// A Release's name.
    pub release: Option<String>,
    /// The id of a request, a job or a run.
    pub request: Option<String>,
    /// An HTTPTrigger's name.
    pub route: Option<String>,
    /// What the text or the path holds, in upper or lower case.
    pub grep: Option<String>,
    /// Only requests, or only output.
    pub is_request: Option<bool>,
    /// Only requests that failed.
    pub failed: bool,
    /// The earliest time.
    pub since: i64,
    /// Only lines before this.
    pub before: Option<Position>,
    /// The most lines, from 1 to [`MAX_LIMIT`].
    pub limit: usize,
}

/// One page of a search.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Found {
    /// Newest first, each for [`Line::parse`].
    pub lines: Vec<String>,
    /// The `before` of the next page, unless this is the last.
    pub next: Option<Position>,
    /// How many parts of the store were left out because they are damaged.
    pub damaged: usize,
}

/// A query that has been checked.
pub(crate) struct Filter {
    pub query: Query,
    grep: Option<Regex>,
}

impl Filter {
    pub fn new(query: Query) -> Result<Self, Error> {
        if query.namespace.is_empty() {
            return Err(Error::Invalid("a search needs a namespace".into()));
        }
        if !(1..=MAX_LIMIT).contains(&query.limit) {
            return Err(Error::Invalid(format!("limit must be from 1 to {MAX_LIMIT}")));
        }
        if query.grep.as_ref().is_some_and(|text| text.len() > MAX_GREP_BYTES) {
            return Err(Error::Invalid(format!("the text to look for may have at most {MAX_GREP_BYTES} bytes")));
        }
        let grep =
            query.grep.as_ref().map(|text| RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build());
        Ok(Self { grep: grep.transpose().map_err(|error| Error::Invalid(error.to_string()))?, query })
    }

    /// Whether a part of the store with lines from `oldest` to `newest` may hold a wanted one.
    pub fn overlaps(&self, oldest: i64, newest: i64) -> bool {
        newest >= self.query.since && self.query.before.is_none_or(|before| oldest <= before.at)
    }

    /// Whether lines of this one's namespace, track and function are wanted.
    pub fn wants_source(&self, line: &Line<'_>) -> bool {
        let is_on_track = match &self.query.track {
            Some(track) => track == line.track,
            None => !line.track.contains('.'),
        };
        is_on_track && line.namespace == self.query.namespace && allows(&self.query.function, line.function)
    }

    /// Whether a line is wanted, unless its position is not before the query's.
    pub fn wants(&self, line: &Line<'_>) -> bool {
        let query = &self.query;
        self.overlaps(line.at, line.at)
            && (allows(&query.request, line.request) || allows(&query.request, line.job))
            && self.wants_source(line)
            && allows(&query.release, line.release)
            && allows(&query.route, line.route)
            && query.is_request.is_none_or(|wanted| wanted == line.is_request())
            && (!query.failed || line.has_failed())
            && self.grep.as_ref().is_none_or(|grep| grep.is_match(line.text) || grep.is_match(line.path))
    }
}

fn allows(wanted: &Option<String>, value: &str) -> bool {
    wanted.as_deref().is_none_or(|wanted| wanted == value)
}
