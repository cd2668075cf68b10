//! GitHub, GitLab, Gitea and Forgejo: their open pull requests, commit statuses and comments.
//!
//! A [`Forge`] makes single calls. A [`Publisher`] remembers what has been posted, so that only news is sent.
//! A [`Webhook`] takes notifications, and obeys the same policy of addresses.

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
mod webhook;

pub use crate::client::{CommitStatus, Forge};
pub use crate::error::Error;
pub use crate::http::Secret;
pub use crate::publisher::{Comment, Item, PublishError, Publisher};
pub use crate::webhook::{Webhook, WebhookError};
