//! The operations that the console uses. A cluster and `meitner dev` both serve them.

mod health;
mod inventory;
mod invoke;
mod metrics;
mod overview;
mod problems;
mod releases;
mod repositories;
mod selection;
mod traffic;
mod user;
mod workflows;

use jiff::Timestamp;

use crate::Source;
use crate::routes::Routes;

/// What is said beside counts that would otherwise be read as "no calls".
const NO_ROUTER: &str = "no router answers, so calls and their failures are not known";

pub(crate) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    let routes = traffic::add(releases::add(repositories::add(routes)));
    let routes = metrics::add(inventory::add(overview::add(user::add(routes))));
    workflows::add(invoke::add(routes))
}

fn unix_seconds() -> u64 {
    u64::try_from(Timestamp::now().as_second()).unwrap_or(0)
}
