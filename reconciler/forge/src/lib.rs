//! GitHub, GitLab, Gitea and Forgejo: their open pull requests, commit statuses and comments.
//!
//! A [`Forge`] makes single calls. A [`Publisher`] remembers what has been posted, so that only news is sent.

#![warn(missing_docs)]

mod address;
mod app;
mod client;
mod error;
mod http;
mod publisher;
mod rate_limit;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

pub use crate::client::{CommitStatus, Forge};
pub use crate::error::Error;
pub use crate::http::Secret;
pub use crate::publisher::{Comment, Item, PublishError, Publisher};
