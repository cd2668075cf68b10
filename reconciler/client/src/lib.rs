//! What a user does to a cluster that runs Meitner. The command line adds only arguments and printing.
//!
//! Most operations read and write resources, in the default namespace of the [`kube::Client`] that they are given.
//! Logs, invocations and uploads go through the reconciler's API, by way of a [`Controller`]. So do jobs,
//! state and runs, by way of a [`WorkClient`].
//!
//! An operation that takes time has two parts: one that asks for it, and a `progress` that [`wait::until_settled`]
//! polls.

#![warn(missing_docs)]

pub mod apply;
pub mod commit;
mod connection;
mod console;
pub mod controller;
mod dev;
mod error;
mod forward;
pub mod logs;
pub mod previews;
mod progress;
pub mod promote;
pub mod rebuild;
pub mod repositories;
pub mod rollback;
pub mod rollout;
pub mod status;
#[cfg(test)]
mod testing;
pub mod wait;
mod work;

pub use crate::connection::ConnectOptions;
pub use crate::console::ConsoleProxy;
pub use crate::controller::Controller;
pub use crate::error::Error;
pub use crate::progress::Progress;
pub use crate::work::WorkClient;
