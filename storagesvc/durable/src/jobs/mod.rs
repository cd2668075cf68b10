//! Jobs: how they are accepted, leased, settled and looked up.
//!
//! ```text
//! accept ─► pending ─► lease ─► running ─► settle ─► ending: succeeded, or a dead letter ─► destinations
//!              ▲                   │
//!              └───────────────────┘ a retry, a function that did not run, or a lost lease
//! ```

mod accept;
mod ending;
mod lease;
mod lookup;
mod manage;
mod record;
mod row;
mod settle;
mod steps;

pub use self::accept::{check_id, deliver_event, enqueue, publish_to_kafka};
pub use self::lease::{expire_leases, lease, renew};
pub use self::lookup::{get, list};
pub use self::manage::{cancel, erase, retry, sweep, unpin};
pub use self::row::Job;
pub use self::settle::settle;
pub use self::steps::{NewStep, drop_run, insert_step, move_run};
