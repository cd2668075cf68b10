//! A track is one line of Releases with traffic of its own: a Repository's production, or one of its previews.

use std::fmt;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Time;
use crate::{Preview, PreviewScope, PreviewStatus, Release, Repository, RepositoryStatus, RolloutStatus, is_default};

/// Names a track within its Repository's namespace.
///
/// As text it is `shop` or `shop.pr-7`, which a Release has in `spec.repository`. No Repository's name has a dot.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct TrackId {
    /// The name of the Repository.
    pub repository: String,
    /// What tells a preview from the Repository's others, such as `pr-7`. Absent for production.
    pub preview: Option<String>,
}

impl TrackId {
    /// The name of the track's Preview object, unless it is production.
    pub fn preview_name(&self) -> Option<String> {
        self.preview.as_ref().map(|preview| format!("{}-{preview}", self.repository))
    }
}

impl From<&str> for TrackId {
    fn from(text: &str) -> Self {
        match text.split_once('.') {
            Some((repository, preview)) => Self { repository: repository.into(), preview: Some(preview.into()) },
            None => Self { repository: text.into(), preview: None },
        }
    }
}

impl fmt::Display for TrackId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.preview {
            Some(preview) => write!(f, "{}.{preview}", self.repository),
            None => f.write_str(&self.repository),
        }
    }
}

impl Release {
    /// The track that it was made for.
    pub fn track(&self) -> TrackId {
        self.spec.repository.as_str().into()
    }
}

/// One of the Releases that a track serves, and its part of the traffic.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Share {
    /// The name of the Release.
    pub release: String,
    /// A percentage. At 0 the Release gets no traffic, and is only kept within reach.
    pub weight: u32,
    /// For a Release that has been replaced: until then, the calls that its functions make stay on it. They do so for
    /// longer while jobs or workflow runs are unfinished on it, or the store cannot say.
    #[serde(skip_serializing_if = "is_default")]
    pub calls_until: Option<Time>,
    /// For a Release that has been replaced: until then, open pages can fetch the files of its static sites.
    #[serde(skip_serializing_if = "is_default")]
    pub files_until: Option<Time>,
    /// For a Release that has been replaced: the unfinished work that stays on it.
    #[serde(skip_serializing_if = "is_default")]
    pub held: Option<HeldWork>,
}

/// The unfinished work that keeps a replaced Release within reach. The counts are written at most every 30 seconds.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HeldWork {
    /// The number of background calls.
    pub jobs: u64,
    /// The number of workflow runs.
    pub runs: u64,
    /// When the counts last changed here.
    #[serde(skip_serializing_if = "is_default")]
    pub counted_at: Option<Time>,
}

impl Eq for Share {}

impl Share {
    /// A Release that has not been replaced.
    pub fn new(release: impl Into<String>, weight: u32) -> Self {
        Self { release: release.into(), weight, ..Self::default() }
    }

    /// Whether the Release is listed only for a while after another has taken its place.
    pub fn is_replaced(&self) -> bool {
        self.calls_until.is_some() || self.files_until.is_some()
    }

    /// Whether a call that names the Release reaches it.
    pub fn takes_calls(&self) -> bool {
        self.calls_until.is_some() || !self.is_replaced()
    }
}

/// A track, with the objects that describe it.
#[derive(Clone, Debug, PartialEq)]
pub enum Track {
    /// What the Repository's `ref` names.
    Production(Arc<Repository>),
    /// A pull request or a branch. Its settings are the Repository's, never the commit's.
    Preview(Arc<Repository>, Arc<Preview>),
}

/// The status of either kind of track. A preview has no rollback, no detached objects and no webhook.
pub type TrackStatus = RepositoryStatus;

impl Track {
    /// The track's name.
    pub fn id(&self) -> TrackId {
        match self {
            Self::Production(repository) => TrackId { repository: repository.name_any(), preview: None },
            Self::Preview(_, preview) => preview.subject().as_str().into(),
        }
    }

    /// The Repository that it belongs to.
    pub fn repository(&self) -> &Arc<Repository> {
        match self {
            Self::Production(repository) | Self::Preview(repository, _) => repository,
        }
    }

    /// Its Preview, unless it is production.
    pub fn preview(&self) -> Option<&Arc<Preview>> {
        match self {
            Self::Production(_) => None,
            Self::Preview(_, preview) => Some(preview),
        }
    }

    /// The metadata of the object that holds its status, and owns its Releases.
    pub fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Production(repository) => &repository.metadata,
            Self::Preview(_, preview) => &preview.metadata,
        }
    }

    /// The UID of that object.
    pub fn uid(&self) -> &str {
        self.metadata().uid.as_deref().unwrap_or_default()
    }

    /// The namespace of the Repository, and so of the track's Releases and Packages.
    pub fn namespace(&self) -> &str {
        self.metadata().namespace.as_deref().unwrap_or_default()
    }

    /// What its Events are about.
    pub fn object_ref(&self) -> ObjectReference {
        match self {
            Self::Production(repository) => repository.object_ref(&()),
            Self::Preview(_, preview) => preview.object_ref(&()),
        }
    }

    /// What makes its Releases go when it goes.
    pub fn owner_ref(&self) -> Option<OwnerReference> {
        match self {
            Self::Production(repository) => repository.owner_ref(&()),
            Self::Preview(_, preview) => preview.owner_ref(&()),
        }
    }

    /// Where a preview's functions run. Production's run beside the Repository.
    pub fn sandbox(&self) -> Option<PreviewScope> {
        self.preview().map(|it| PreviewScope { namespace: self.repository().preview_namespace(), fork: it.spec.fork })
    }

    /// Its status, or an empty one.
    pub fn status(&self) -> TrackStatus {
        match self {
            Self::Production(repository) => repository.status.clone().unwrap_or_default(),
            Self::Preview(_, preview) => preview.status.clone().unwrap_or_default().into(),
        }
    }

    /// The last Release that had all of its traffic.
    pub fn live_release(&self) -> Option<&str> {
        let name = match self {
            Self::Production(repository) => &repository.status.as_ref()?.live_release,
            Self::Preview(_, preview) => &preview.status.as_ref()?.live_release,
        };
        if name.is_empty() { None } else { Some(name) }
    }

    /// The Releases that routers serve for it. They are also what retention must keep.
    ///
    /// All of them come from one status, so a switch between two sets is one compare-and-swap.
    pub fn serving(&self) -> Vec<Share> {
        let listed = match self {
            Self::Production(repository) => repository.status.as_ref().map(|status| &status.serving),
            Self::Preview(_, preview) => preview.status.as_ref().map(|status| &status.serving),
        };
        let listed = listed.cloned().unwrap_or_default();
        match self.live_release() {
            // An older reconciler writes no list.
            Some(live) if !listed.iter().any(|share| share.release == live) => vec![Share::new(live, 100)],
            _ => listed,
        }
    }

    /// The rollout that is under way. A preview has none.
    pub fn rollout(&self) -> Option<&RolloutStatus> {
        match self {
            Self::Production(repository) => repository.rollout(),
            Self::Preview(..) => None,
        }
    }
}

impl From<PreviewStatus> for TrackStatus {
    fn from(status: PreviewStatus) -> Self {
        Self {
            observed_generation: status.observed_generation,
            fetched_commit: status.fetched_commit,
            live_commit: status.live_commit,
            live_release: status.live_release,
            serving: status.serving,
            last_handled_sync: status.last_handled_sync,
            leader: status.leader,
            conditions: status.conditions,
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PreviewSpec;

    #[test]
    fn a_previews_releases_lead_back_to_it() {
        let preview = Preview::new("my-shop-pr-7", PreviewSpec { repository: "my-shop".into(), ..Default::default() });
        let id = Track::Preview(Arc::default(), Arc::new(preview)).id();
        assert_eq!(id.to_string(), "my-shop.pr-7");
        assert_eq!(TrackId::from("my-shop.pr-7"), id);
        assert_eq!(id.preview_name().unwrap(), "my-shop-pr-7");
        assert_eq!(TrackId::from("my-shop").preview_name(), None);
    }
}
