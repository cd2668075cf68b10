//! The operations of the durable store, and a client for them.
//!
//! All background work is a job: an async call, a topic's delivery, a workflow's step. The store decides what follows from
//! each job's outcome, in the transaction that records it. A worker only leases jobs, does them, and settles them.
//!
//! Each operation is a struct that implements [`Operation`], and is one transaction. What creates something brings its id,
//! so a client may repeat it when the answer was lost.

#![warn(missing_docs)]

mod blob;
mod client;
mod error;
mod id;
pub mod jobs;
pub mod limits;
mod operation;
pub mod runs;
mod scope;
pub mod state;
pub mod topics;
pub mod tracks;
pub mod workers;

pub use crate::blob::{Blob, Payload};
pub use crate::client::{STORE_PATH, StoreClient, Transport};
pub use crate::error::{Code, Refusal};
pub use crate::id::{derived_id, new_id};
pub use crate::operation::{Operation, Page, Reply, Request};
pub use crate::scope::Scope;
