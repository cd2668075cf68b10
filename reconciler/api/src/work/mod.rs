//! The operations on what the durable store holds: jobs, state and runs. A cluster and `meitner dev` both serve them.
//!
//! Reading takes a right of its own, as the data is the users' and not a spec. Changing takes the right to update Functions,
//! as whoever has that can make a function do the same.

mod jobs;
mod runs;
mod state;
mod store;

use meitner_store_protocol::limits::MAX_PAGE;
use serde::Deserialize;

use crate::operation::{Operation, Parameter};
use crate::routes::Routes;
use crate::{Problem, Source};

const CHANGE: &str = "update functions.fission.io";
const DEFAULT_PAGE: u32 = 100;

const REPOSITORY: Parameter = Parameter {
    name: "repository",
    kind: "string",
    description: "Only this Repository's production. Default: the plain objects, and the production of each Repository.",
};
const PREVIEW: Parameter =
    Parameter { name: "preview", kind: "string", description: "Only the Preview of this name, and not production." };
const LIMIT: Parameter =
    Parameter { name: "limit", kind: "integer", description: "The most to return, up to 1000. Default: 100." };
const CURSOR: Parameter = Parameter { name: "cursor", kind: "string", description: "The cursor of the page before." };

/// The parameters of a listing that choose a page.
#[derive(Deserialize)]
struct Paging {
    limit: Option<u32>,
    cursor: Option<String>,
}

impl Paging {
    fn limit(&self) -> Result<u32, Problem> {
        let limit = self.limit.unwrap_or(DEFAULT_PAGE);
        if limit == 0 || limit > MAX_PAGE {
            return Err(Problem::invalid(format!("limit must be from 1 to {MAX_PAGE}")));
        }
        Ok(limit)
    }
}

pub(crate) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    runs::add(state::add(jobs::add(routes)))
}

/// Declares an operation whose handler takes a [`store::ScopedStore`].
fn declare(id: &'static str, call: &'static str, right: &'static str, summary: &'static str) -> Operation {
    Operation::new(id, call, right, summary).query(&[REPOSITORY, PREVIEW])
}

fn check_id_count(ids: &[String]) -> Result<(), Problem> {
    if ids.len() > MAX_PAGE as usize {
        return Err(Problem::invalid(format!("one call takes at most {MAX_PAGE} ids")));
    }
    Ok(())
}
