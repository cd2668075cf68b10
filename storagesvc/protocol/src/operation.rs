//! The list of all operations, each with its reply.

use serde::{Deserialize, Serialize};

use crate::Scope;
use crate::jobs::{CancelJobs, Enqueue, GetJob, JobDetail, JobSummary, ListJobs, RetryJobs, WaitForJob};
use crate::runs::{
    CancelRun, GetRun, ListRuns, MoveRun, RetryRun, RunDetail, RunEvent, RunHistory, RunSummary, SignalRun, StartRun,
    WaitForRun,
};
use crate::state::{DeleteKey, Entry, EraseKeyspace, GetKey, KeyspaceSummary, ListKeys, ListKeyspaces, PutKey};
use crate::topics::{PeekTopic, Publish, PublishToKafka, TopicTail};
use crate::tracks::{ErasePreview, Hold, ListHolds, ListPreviews, Unpin};
use crate::workers::{Lease, LeaseJobs, LeasedJob, RenewLeases, Settle};

/// Something that the store does.
pub trait Operation: Into<Request> {
    /// What it answers with.
    type Reply;

    /// Takes that out of a reply, unless it is another operation's.
    fn unwrap_reply(reply: Reply) -> Option<Self::Reply>;
}

/// Part of a listing.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Page<T> {
    /// What was found.
    pub items: Vec<T>,
    /// What asks for the next page, if there is one.
    pub cursor: Option<String>,
}

macro_rules! operations {
    ($($name:ident -> $reply:ty,)*) => {
        /// Any operation.
        #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
        #[allow(missing_docs, clippy::large_enum_variant, reason = "each variant is its operation")]
        pub enum Request {
            $($name($name),)*
        }

        /// The reply to the [`Request`] of the same name.
        #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
        #[allow(missing_docs, clippy::large_enum_variant, reason = "each variant is its operation's")]
        pub enum Reply {
            $($name($reply),)*
        }

        impl Request {
            /// The operation's name, for metrics.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => stringify!($name),)*
                }
            }
        }

        $(
            impl From<$name> for Request {
                fn from(operation: $name) -> Self {
                    Self::$name(operation)
                }
            }

            impl Operation for $name {
                type Reply = $reply;

                fn unwrap_reply(reply: Reply) -> Option<$reply> {
                    match reply {
                        Reply::$name(reply) => Some(reply),
                        _ => None,
                    }
                }
            }
        )*
    };
}

operations! {
    Enqueue -> String,
    GetJob -> JobDetail,
    WaitForJob -> Option<JobDetail>,
    ListJobs -> Page<JobSummary>,
    RetryJobs -> u64,
    CancelJobs -> u64,
    LeaseJobs -> Vec<LeasedJob>,
    RenewLeases -> Vec<Lease>,
    Settle -> bool,
    Publish -> (),
    PublishToKafka -> (),
    PeekTopic -> TopicTail,
    GetKey -> Option<Entry>,
    PutKey -> u64,
    DeleteKey -> (),
    ListKeys -> Page<String>,
    ListKeyspaces -> Vec<KeyspaceSummary>,
    EraseKeyspace -> u64,
    StartRun -> String,
    GetRun -> RunDetail,
    WaitForRun -> Option<RunDetail>,
    ListRuns -> Page<RunSummary>,
    RunHistory -> Vec<RunEvent>,
    SignalRun -> (),
    CancelRun -> (),
    RetryRun -> (),
    MoveRun -> (),
    ListHolds -> Vec<Hold>,
    Unpin -> u64,
    ListPreviews -> Vec<Scope>,
    ErasePreview -> bool,
}

impl Request {
    /// Whether doing it twice is the same as doing it once, so that a client may repeat it when the answer was lost.
    pub fn is_repeatable(&self) -> bool {
        !matches!(self, Self::PutKey(_) | Self::DeleteKey(_) | Self::LeaseJobs(_) | Self::RetryRun(_))
    }
}
