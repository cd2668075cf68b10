//! What the planner knows of one track.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::track::{Track, TrackStatus};
use meitner_crds::{Bundle, Kind, Phase, Release, Repository};

use crate::gates::GateCall;
use crate::holds::Holds;
use crate::observed::{ByName, ObservedObject, ObservedPackage};
use crate::promotion::Followed;
use crate::{ReconcileError, previews, settings};

/// One track at one moment, and all that bears on it.
#[derive(Clone)]
pub struct World {
    /// The Repository's production, or one of its previews.
    pub track: Track,
    /// The time of the observation.
    pub now: Timestamp,
    /// The outcome of the last fetch under the present spec. Absent before the first.
    pub fetch: Option<Result<Fetch, ReconcileError>>,
    /// The track's Releases, oldest first.
    pub releases: Vec<Arc<Release>>,
    /// What is known of their bundles, by the Release's name.
    pub bundles: HashMap<String, BundleState>,
    /// The Repository's Packages by name. Production and previews share them.
    pub packages: ByName<ObservedPackage>,
    /// Every object in the namespace, whoever owns it, by kind and name. Empty for a preview, which applies none.
    pub objects: BTreeMap<Kind, ByName<ObservedObject>>,
    /// The Packages that the Repository's previews need. Absent while that is not known, and for a preview.
    pub reserved_packages: Option<Vec<String>>,
    /// What keeps a job or a write from succeeding.
    pub last_error: Option<ReconcileError>,
    /// The call of a gate that this reconciler is making.
    pub gate_call: Option<GateCall>,
    /// The Repository that `spec.follow` names, if it exists.
    pub followed: Option<Followed>,
    /// What the store has said of the track's unfinished work. Absent in an installation with no store.
    pub holds: Option<Holds>,
}

/// What a fetch found.
#[derive(Clone, Debug)]
pub struct Fetch {
    /// The id of the commit that the track follows.
    pub commit: String,
    /// The value of the sync annotation when the fetch began.
    pub sync: String,
    /// Whether a webhook caused the fetch.
    pub by_webhook: bool,
}

/// What is known of a Release's bundle.
#[derive(Clone)]
pub enum BundleState {
    /// All of it, for a Release that serves or is on its way.
    Loaded {
        /// Its resources.
        bundle: Arc<Bundle>,
        /// Whether [`crate::Job::Prepare`] has succeeded in this attempt to go live.
        is_prepared: bool,
    },
    /// Only the names of its Packages, which is all that retention needs of an old Release.
    Packages(Arc<[String]>),
    /// Its parts are missing or damaged, with the cause.
    Lost(String),
}

impl World {
    /// A track of which nothing else has been observed.
    pub fn new(track: Track, now: Timestamp) -> Self {
        Self {
            track,
            now,
            fetch: None,
            releases: Vec::new(),
            bundles: HashMap::new(),
            packages: Arc::default(),
            objects: BTreeMap::new(),
            reserved_packages: None,
            last_error: None,
            gate_call: None,
            followed: None,
            holds: None,
        }
    }

    /// The Repository, if the track is its production. Only production has rollbacks, claims and plain objects.
    pub fn production(&self) -> Option<&Repository> {
        match &self.track {
            Track::Production(repository) => Some(repository),
            Track::Preview(..) => None,
        }
    }

    /// The track's status.
    pub fn status(&self) -> TrackStatus {
        self.track.status()
    }

    /// Whether nothing is fetched or deployed: the Repository is suspended, or a fork's commit is not approved.
    pub fn is_suspended(&self) -> bool {
        let is_unapproved = self.track.preview().is_some_and(|preview| previews::awaits_approval(preview).is_some());
        self.track.repository().spec.suspend || is_unapproved
    }

    /// Whether there is nothing to fetch, because the Repository follows another and has taken no commit yet.
    pub fn awaits_first_promotion(&self) -> bool {
        self.production().is_some_and(Repository::awaits_first_promotion)
    }

    /// The digest of the settings under which a commit would be read now.
    pub fn settings(&self) -> String {
        settings::digest(&self.track)
    }

    /// The track's Release of this name.
    pub fn release(&self, name: &str) -> Option<&Arc<Release>> {
        self.releases.iter().find(|release| release.metadata.name.as_deref() == Some(name))
    }

    /// The Release that the track's status names as live.
    pub fn live(&self) -> Option<&Arc<Release>> {
        self.release(self.track.live_release()?)
    }

    /// Whether the track's status names this Release as live.
    pub fn is_live(&self, release: &Release) -> bool {
        self.track.live_release().is_some_and(|live| release.metadata.name.as_deref() == Some(live))
    }

    /// Whether this Release is among those that routers serve for the track, at any weight.
    pub fn is_serving(&self, release: &Release) -> bool {
        self.track.serving().iter().any(|share| release.metadata.name.as_ref() == Some(&share.release))
    }

    /// The Release that is being rolled out.
    pub fn candidate(&self) -> Option<&Arc<Release>> {
        self.release(&self.track.rollout()?.release)
    }

    /// The live Release, once every router has it.
    pub fn served(&self) -> Option<&Arc<Release>> {
        self.live().filter(|live| live.phase() == Phase::Live && live.report().is_some_and(|report| report.served))
    }

    /// The Release that a rollback would go back to.
    pub fn previous(&self) -> Option<&Arc<Release>> {
        Release::previous(&self.releases, self.track.live_release().unwrap_or_default())
    }

    /// A Release's bundle, if it is loaded.
    pub fn bundle(&self, release: &Release) -> Option<&Arc<Bundle>> {
        match self.bundles.get(&release.name_any())? {
            BundleState::Loaded { bundle, .. } => Some(bundle),
            BundleState::Packages(_) | BundleState::Lost(_) => None,
        }
    }

    /// The live Release's bundle, if it is loaded.
    pub fn live_bundle(&self) -> Option<&Arc<Bundle>> {
        self.bundle(self.live()?)
    }

    /// Whether a Release has a bundle that has not been read whole yet.
    pub fn needs_loading(&self, release: &Release) -> bool {
        let state = self.bundles.get(&release.name_any());
        release.spec.contents.is_some() && matches!(state, None | Some(BundleState::Packages(_)))
    }

    /// The namespace's objects of one kind.
    pub fn objects_of(&self, kind: Kind) -> impl Iterator<Item = &Arc<ObservedObject>> {
        self.objects.get(&kind).into_iter().flat_map(|objects| objects.values())
    }

    /// The namespace's object of this kind and name.
    pub fn object(&self, kind: Kind, name: &str) -> Option<&Arc<ObservedObject>> {
        self.objects.get(&kind)?.get(name)
    }

    /// The last fetch, if it succeeded.
    pub fn fetched(&self) -> Option<&Fetch> {
        self.fetch.as_ref()?.as_ref().ok()
    }

    /// The commit to deploy. While Git is down, or before a new leader's first fetch, it is the last one known.
    pub fn commit(&self) -> Option<String> {
        if let Some(follower) = self.production().filter(|repository| repository.spec.follow.is_some()) {
            return follower.promoted().map(|promoted| promoted.commit.clone());
        }
        if let Some(fetch) = self.fetched() {
            return Some(fetch.commit.clone());
        }
        let status = self.status();
        if status.observed_generation != self.track.metadata().generation || status.fetched_commit.is_empty() {
            return None;
        }
        Some(status.fetched_commit)
    }
}
