//! What calls functions besides HTTP: timers, message queues and Kubernetes watches. Canaries are stepped here too.
//!
//! ```text
//! Catalog ─► crew: one task for each trigger ─► call ─► the routers' internal port
//!                        └─► record ─► status
//! ```
//!
//! A trigger from Git runs as its live Release has it, and so switches with the functions that it calls.

mod call;
mod canary;
pub mod cluster;
mod crew;
pub mod queue;
mod record;
mod ticks;
mod timer;
mod watch;

pub use crate::crew::TriggerContext;
pub use crate::timer::run_timers;
