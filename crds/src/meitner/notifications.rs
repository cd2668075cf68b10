//! Who is told of a Repository's Releases and dead letters, and what each has been told.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Time;
use crate::{SecretReference, is_default};

/// The most receivers of one Repository. What waits for each is kept in the Repository's status.
pub const MAX_RECEIVERS: usize = 4;

/// A webhook or a Slack channel that gets notifications.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NotificationReceiver {
    /// Names it in the status.
    #[schemars(length(max = 63))]
    pub name: String,
    /// `webhook` gets JSON that is signed as Standard Webhooks says, and `slack` a message. Default: `webhook`.
    #[serde(skip_serializing_if = "is_default")]
    pub format: ReceiverFormat,
    /// The Secret with its `url`; for a webhook also its `key`; and `ca.crt`, if it needs one.
    pub secret_ref: SecretReference,
    /// What it is told of. Default: everything.
    #[serde(skip_serializing_if = "is_default")]
    pub events: Vec<NotificationType>,
}

impl NotificationReceiver {
    /// Whether it is told of this.
    pub fn wants(&self, event: NotificationType) -> bool {
        self.events.is_empty() || self.events.contains(&event)
    }
}

string_enum! {
    /// What a receiver's requests look like.
    ReceiverFormat {
        /// JSON, signed as the Standard Webhooks specification says.
        Webhook = "webhook",
        /// A message for one of Slack's incoming webhooks.
        Slack = "slack",
    }
}

string_enum! {
    /// What a notification tells of.
    NotificationType {
        /// A Release could not go live.
        Failed = "release.failed",
        /// A Release lost its traffic to a rollback, or its rollout was withdrawn or aborted.
        Withdrawn = "release.withdrawn",
        /// Every router serves a Release.
        Live = "release.live",
        /// Jobs have become dead letters.
        DeadLetters = "jobs.failed",
    }
}

/// What one receiver has been told, and what waits for it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReceiverStatus {
    /// The receiver's name.
    pub name: String,
    /// Why the last try to reach it failed.
    #[serde(skip_serializing_if = "is_default")]
    pub failure: String,
    /// Why dead letters cannot be listed.
    #[serde(skip_serializing_if = "is_default")]
    pub listing_failure: String,
    /// What it has not taken yet, the next first.
    #[serde(skip_serializing_if = "is_default")]
    pub pending: Vec<Notification>,
    /// How many notifications of Releases were given up, because too many waited.
    #[serde(skip_serializing_if = "is_default")]
    pub dropped: u32,
    /// When it last took one.
    #[serde(skip_serializing_if = "is_default")]
    pub last_delivered: Option<Time>,
    /// What is no news any more: for each `<release>/<change>`, a mark of the last time that it happened.
    #[serde(skip_serializing_if = "is_default")]
    pub seen: BTreeMap<String, String>,
    /// Jobs that failed until this time are no news either. It is in milliseconds since 1970.
    #[serde(skip_serializing_if = "is_default")]
    pub dead_letters_until: Option<i64>,
}

/// One thing that a receiver is to be told.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Notification {
    /// Its `webhook-id`, which is the same in every try.
    pub id: String,
    /// What it tells of.
    pub event: NotificationType,
    /// When that happened.
    #[serde(skip_serializing_if = "is_default")]
    pub at: Option<Time>,
    /// The Release's name.
    #[serde(skip_serializing_if = "is_default")]
    pub release: String,
    /// The Release's commit.
    #[serde(skip_serializing_if = "is_default")]
    pub commit: String,
    /// The first line of that commit's message.
    #[serde(skip_serializing_if = "is_default")]
    pub subject: String,
    /// That commit's author.
    #[serde(skip_serializing_if = "is_default")]
    pub author: String,
    /// The cause, as one word for programs.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    /// The cause, for people.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// How many jobs have become dead letters.
    #[serde(skip_serializing_if = "is_default")]
    pub count: u64,
    /// Some of those jobs.
    #[serde(skip_serializing_if = "is_default")]
    pub jobs: Vec<FailedJob>,
}

/// A dead letter, as a notification names it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FailedJob {
    /// The job's id.
    pub id: String,
    /// The function that it calls, or the name of what it forwards to.
    pub target: String,
    /// Why it failed.
    pub reason: String,
}
