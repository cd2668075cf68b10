//! The slow parts of a deploy. They run beside the worker, which drops them when a newer commit comes.

mod dry_run;
mod packages;
mod promote;
mod read;

pub(crate) use self::dry_run::dry_run;
pub(crate) use self::packages::EnsurePackages;
pub use self::read::options;
pub(crate) use self::read::{Read, Reader, Rejection};

/// How many calls to the API server one job makes at once.
const PARALLEL_CALLS: usize = 8;
