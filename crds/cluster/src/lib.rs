//! What the reconciler, the build manager and the executor all need of Kubernetes.

mod cache;
mod events;
mod leader;
mod pod;
pub mod podspec;
mod secret;
mod write;

pub use crate::cache::{Cache, Key, key_of};
pub use crate::events::Events;
pub use crate::leader::Term;
pub use crate::pod::{PodView, Trouble};
pub use crate::secret::admit_secret;
pub use crate::write::{delete, describe};
