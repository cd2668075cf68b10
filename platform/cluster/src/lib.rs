//! What Meitner's controllers all need of Kubernetes.

#![warn(missing_docs)]

pub mod admission;
mod cache;
mod events;
mod fetcher;
mod leader;
mod pace;
mod parsed;
mod peers;
mod pod;
pub mod podspec;
pub mod room;
mod scope;
mod secret;
mod watch;
mod write;

pub use crate::cache::{Cache, Key, key_in, key_of};
pub use crate::events::Events;
pub use crate::fetcher::{FetcherClient, PodAddress};
pub use crate::leader::Term;
pub use crate::pace::{Pace, next_pass_at, retry_delay};
pub use crate::parsed::{Parsed, Unreadable, list_readable};
pub use crate::peers::{CallError, Replicas, SignedClient};
pub use crate::pod::{Ending, PodProblem, PodView};
pub use crate::scope::Scope;
pub use crate::secret::{SecretError, admit_secret, secret_data};
pub use crate::watch::{Change, Watch};
pub use crate::write::{Namespaced, delete, describe, put_status};
