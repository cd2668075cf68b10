//! `meitner dev`: the whole platform in one process.
//!
//! The reconciler, the catalog, the router and the executor are the cluster's own, so `dev` decides as the cluster does.
//! This crate has what stands in for the rest:
//!
//! | In a cluster | Here |
//! |---|---|
//! | The API server | `meitner_memory`, saved in the state directory |
//! | A Git server | A directory, or a Git repository that the user can read |
//! | storagesvc | Files in the state directory, and the durable store in this process |
//! | Builder pods and function pods | Child processes |
//! | `kubectl get --watch` | [`Message`]s for the terminal |

#![warn(missing_docs)]

mod api_keys;
mod archives;
mod build_log;
mod build_log_file;
mod builder;
mod builds;
mod calls;
mod dependency_copies;
mod dev;
mod env_file;
mod failed_work;
mod fixed_ports;
mod language;
mod message;
mod page;
mod processes;
mod progress;
mod python_packages;
mod repository;
mod running;
mod scratch;
mod secrets;
mod source;
mod state;
mod summary;
mod toolchain;
mod tools;
mod variables;

pub use crate::dev::{Dev, run};
pub use crate::message::{Message, Output, RouteLine};
pub use crate::source::{Followed, NotASource, git_cache};
pub use crate::state::{StateDirectory, StateError};
pub use crate::toolchain::{APP_SUBCOMMAND, BINARY_SUBCOMMAND};
