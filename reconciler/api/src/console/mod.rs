//! The operations that the page uses. A cluster and `meitner dev` both serve them.

mod releases;
mod repositories;
mod traffic;

use crate::Source;
use crate::routes::Routes;

pub(crate) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    traffic::add(releases::add(repositories::add(routes)))
}
