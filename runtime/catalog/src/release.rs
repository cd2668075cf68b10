//! A Release whose resources have been read.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::track::TrackId;
use meitner_crds::{
    Bundle, Function, HTTPTrigger, Member, MessageQueueTrigger, Preview, PreviewScope, Release, Verify, Workflow,
};
use meitner_wire::digest::{sha256, sha256_of_json};
use meitner_wire::link::{ReleaseId, Target};

use crate::resources::{ObjectsByText, Resources};
use crate::track::RolloutTerms;

/// A Release together with its resources, and with the settings of its track. Clones share the resources.
#[derive(Clone, Debug)]
pub struct LoadedRelease {
    /// Its namespace and name.
    pub id: ReleaseId,
    /// The object. Its activation and `watchUntil` are current, but other changes of status make no new snapshot.
    pub release: Arc<Release>,
    /// Its resources other than Functions, HTTPTriggers and Packages, whose lists are empty here.
    ///
    /// The first two are shared with other Releases, and come from [`Self::functions`] and [`Self::http_triggers`].
    pub other_resources: Arc<Bundle>,
    /// Which of its functions must load before it goes live. This is the Repository's setting.
    pub verify: Verify,
    /// How clients reach it, if it is a preview's.
    pub access: Option<PreviewAccess>,
    /// When the Repository was made. Its routes count as that old, so that no deploy changes their precedence.
    pub created: Timestamp,
    /// Set while it is being rolled out.
    pub rollout: Option<RolloutTerms>,
    /// Its Functions by name, each with the revision that its instances belong to.
    pub(crate) functions: Arc<BTreeMap<String, (Target, Arc<Function>)>>,
    /// Sorted by name.
    pub(crate) http_triggers: Arc<[Arc<HTTPTrigger>]>,
    /// Sorted by name.
    pub(crate) workflows: Arc<[Arc<Workflow>]>,
    /// The MessageQueueTriggers that read a topic of the store.
    pub(crate) topic_triggers: Arc<[Arc<MessageQueueTrigger>]>,
    /// A digest of all that bears on how a function runs, apart from that Function itself.
    pub(crate) context: Arc<str>,
    /// What the next Release need not parse again.
    by_text: Arc<ObjectsByText>,
}

/// How clients reach a preview.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct PreviewAccess {
    /// The host at which it is served.
    pub host: String,
    /// The SHA-256 of the token that a request must bring, if it needs one.
    pub token_sha256: Option<String>,
}

/// Names a preview as its pods do, by their namespace and their label.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct PreviewKey {
    /// Where its functions run, which is not the Repository's namespace.
    pub namespace: String,
    /// Its track.
    pub track: TrackId,
}

impl PreviewAccess {
    pub(crate) fn of(preview: &Preview) -> Self {
        let digest = &preview.spec.token_sha256;
        let token_sha256 = if digest.is_empty() { None } else { Some(digest.clone()) };
        Self { host: preview.spec.host.clone(), token_sha256 }
    }
}

impl LoadedRelease {
    /// Works out the revision of each function. The track's settings start at their defaults.
    pub fn new(release: impl Into<Arc<Release>>, bundle: Bundle) -> Self {
        Self::of(None, release.into(), bundle.into())
    }

    /// Does the same from a bundle's stored JSON, and shares what has not changed with an `earlier` Release.
    ///
    /// That saves most of the parsing and of working out revisions, and whoever reads snapshots can tell by an address
    /// that an object is the same.
    pub(crate) fn parse(earlier: Option<&Self>, release: Release, json: &str) -> serde_json::Result<Self> {
        let known = earlier.map(|earlier| earlier.by_text.clone()).unwrap_or_default();
        Ok(Self::of(earlier, Arc::new(release), Resources::parse(json, &known)?))
    }

    fn of(earlier: Option<&Self>, release: Arc<Release>, resources: Resources) -> Self {
        let Resources { functions, http_triggers, rest: bundle, by_text } = resources;
        let context = sha256_of_json(&(release.namespace(), &release.spec.repository, &release.spec.sandbox, &bundle));
        let earlier = earlier.filter(|earlier| *earlier.context == context);
        let functions = functions.into_iter().map(|function| {
            let name = function.name_any();
            let target = match earlier.and_then(|earlier| earlier.functions.get(&name)) {
                Some((target, known)) if Arc::ptr_eq(known, &function) => target.clone(),
                _ => target_of(&function, &release, &bundle),
            };
            (name, (target, function))
        });
        let topic_triggers = bundle.message_queue_triggers.iter().filter(|trigger| trigger.spec.reads_store());
        Self {
            id: ReleaseId { namespace: release.namespace().unwrap_or_default(), name: release.name_any() },
            functions: Arc::new(functions.collect()),
            http_triggers: http_triggers.into(),
            workflows: bundle.workflows.iter().cloned().map(Arc::new).collect(),
            topic_triggers: topic_triggers.cloned().map(Arc::new).collect(),
            context: context.into(),
            by_text: Arc::new(by_text),
            release,
            other_resources: Arc::new(bundle),
            verify: Verify::All,
            access: None,
            rollout: None,
            created: Timestamp::UNIX_EPOCH,
        }
    }

    /// A copy of its resources that has the Functions and HTTPTriggers too.
    pub fn to_bundle(&self) -> Bundle {
        Bundle {
            functions: self.functions.values().map(|(_, function)| Function::clone(function)).collect(),
            http_triggers: self.http_triggers.iter().map(|trigger| HTTPTrigger::clone(trigger)).collect(),
            ..Bundle::clone(&self.other_resources)
        }
    }

    /// All of its objects, of every kind.
    pub fn members(&self) -> impl Iterator<Item = Member<'_>> {
        let functions = self.functions.values().map(|(_, function)| Member::Function(function));
        let triggers = self.http_triggers.iter().map(|trigger| Member::HTTPTrigger(trigger));
        self.other_resources.members().chain(functions).chain(triggers)
    }

    /// Its HTTPTrigger of this name.
    pub fn http_trigger(&self, name: &str) -> Option<&HTTPTrigger> {
        let index = self.http_triggers.binary_search_by(|it| it.metadata.name.as_deref().cmp(&Some(name))).ok()?;
        Some(&*self.http_triggers[index])
    }

    /// Where its functions run, if it is a preview's.
    pub fn sandbox(&self) -> Option<&PreviewScope> {
        self.release.spec.sandbox.as_ref()
    }

    /// The namespace that its functions run in.
    pub fn run_namespace(&self) -> &str {
        self.sandbox().map_or(&self.id.namespace, |sandbox| &sandbox.namespace)
    }

    /// The preview that it belongs to, unless it is production's.
    pub fn preview_key(&self) -> Option<PreviewKey> {
        Some(PreviewKey { namespace: self.sandbox()?.namespace.clone(), track: self.release.track() })
    }

    /// The id of its commit.
    pub fn commit(&self) -> &str {
        &self.release.spec.commit
    }

    /// How many times it has begun warming.
    pub fn activation(&self) -> u32 {
        self.release.status.as_ref().map_or(0, |status| status.activation)
    }

    /// The time until which its errors count towards an automatic rollback.
    pub fn watch_until(&self) -> Option<Timestamp> {
        Some(self.release.status.as_ref()?.watch_until.as_ref()?.0)
    }

    /// Whether the two are copies of one loaded Release that agree in all that a snapshot keeps current.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.other_resources, &other.other_resources)
            && self.activation() == other.activation()
            && self.watch_until() == other.watch_until()
            && self.verify == other.verify
            && self.access == other.access
            && self.created == other.created
            && self.rollout == other.rollout
    }

    /// Whether the two were made for one track.
    pub fn is_on_track_of(&self, other: &Self) -> bool {
        self.id.namespace == other.id.namespace && self.release.spec.repository == other.release.spec.repository
    }
}

fn target_of(function: &Function, release: &Release, bundle: &Bundle) -> Target {
    let name = function.name_any();
    let revision = bundle.revision(function);
    match &release.spec.sandbox {
        None => Target { namespace: release.namespace().unwrap_or_default(), name, revision },
        Some(sandbox) => {
            // Routers know a preview by its pods, so no two previews may share a revision.
            let revision = sha256(revision + &release.spec.repository)[..20].to_owned();
            Target { namespace: sandbox.namespace.clone(), name, revision }
        }
    }
}
