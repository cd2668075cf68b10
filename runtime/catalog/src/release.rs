use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::{Bundle, Function, HTTPTrigger, Release, Sandbox, Verify};
use meitner_wire::digest::sha256;
use meitner_wire::link::{ReleaseId, Target};

use crate::{ServedFunction, ServedTrigger};

/// A Release together with its resources.
#[derive(Clone, Debug)]
pub struct LoadedRelease {
    pub id: ReleaseId,
    /// Current in its activation and `watchUntil`. Other changes of status make no new snapshot.
    pub release: Arc<Release>,
    pub bundle: Arc<Bundle>,
    /// The Repository's setting.
    pub verify: Verify,
    /// A preview's host, and the digest of its token.
    pub entrance: (String, String),
    /// When the Repository was made. Its routes count as that old, so that no deploy changes their precedence.
    pub created: Timestamp,
    functions: Arc<[(Target, Arc<Function>)]>,
    http_triggers: Arc<[Arc<HTTPTrigger>]>,
}

impl LoadedRelease {
    pub fn new(release: impl Into<Arc<Release>>, bundle: Bundle) -> Self {
        let release = release.into();
        let id = ReleaseId { namespace: release.namespace().unwrap_or_default(), name: release.name_any() };
        let with_target = |function: &Function| {
            let (namespace, revision) = match &release.spec.sandbox {
                None => (id.namespace.clone(), bundle.revision(function)),
                // Routers know a preview by its pods, so no two share one.
                Some(sandbox) => (
                    sandbox.namespace.clone(),
                    sha256(bundle.revision(function) + &release.spec.repository)[..20].to_owned(),
                ),
            };
            (Target { namespace, name: function.name_any(), revision }, Arc::new(function.clone()))
        };
        Self {
            functions: bundle.functions.iter().map(with_target).collect(),
            http_triggers: bundle.http_triggers.iter().cloned().map(Arc::new).collect(),
            id,
            release,
            bundle: Arc::new(bundle),
            verify: Verify::All,
            entrance: Default::default(),
            created: Timestamp::UNIX_EPOCH,
        }
    }

    pub fn sandbox(&self) -> Option<&Sandbox> {
        self.release.spec.sandbox.as_ref()
    }

    pub fn commit(&self) -> &str {
        &self.release.spec.commit
    }

    pub fn activation(&self) -> u32 {
        self.release.status.as_ref().map_or(0, |status| status.activation)
    }

    pub fn watch_until(&self) -> Option<Timestamp> {
        Some(self.release.status.as_ref()?.watch_until.as_ref()?.0)
    }

    pub fn functions(self: &Arc<Self>) -> impl Iterator<Item = ServedFunction> {
        self.functions.iter().cloned().map(|(target, function)| ServedFunction {
            target,
            function,
            release: Some(self.clone()),
        })
    }

    pub(crate) fn http_triggers(self: &Arc<Self>) -> impl Iterator<Item = ServedTrigger> {
        self.http_triggers.iter().cloned().map(|trigger| ServedTrigger {
            trigger,
            created: self.created,
            canary_weights: Default::default(),
            release: Some(self.clone()),
        })
    }
}
