//! Decides what one Package needs, and gives its build a key. No I/O.

use meitner_crds::validate::Validate;
use meitner_crds::{BuildState, Builder, Environment, Package, PackageStatus, Pinned, names, owner};
use meitner_wire::digest::sha256_of_json;

/// Fission's annotation which, with the value `tarball`, keeps a Package's build out of the package registry.
const DELIVERY: &str = "fission.io/package-delivery";

/// A Package, less the bytes of its source.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PackageView {
    pub package: Package,
    pub state: BuildState,
    /// Identifies its source, if it has one.
    source_digest: Option<String>,
    pub has_deployment: bool,
    /// Whether its deployment is an image whose files are not in the store.
    pub awaits_image: bool,
    /// What validation says of it, unless it passes.
    invalid: Option<String>,
    /// Whether it needs nothing, whatever its Environment says. So a pass need not work out its key again.
    pub is_settled: bool,
}

/// One build. Equal keys in one namespace give equal results.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BuildRequest {
    pub namespace: String,
    pub key: String,
    /// One of the Packages that waited for it when it began. That one may have changed or gone since.
    pub package: String,
    /// Identifies the source that the key was made from.
    pub source_digest: String,
    /// The Repository that made the Package, if one did.
    pub repository: Option<String>,
    /// Whether the Repository's grants apply.
    pub is_trusted: bool,
    /// Whether it runs a fork's code.
    pub is_fork: bool,
    /// Whether someone has asked for it to be built again.
    pub is_repeat: bool,
    pub environment: String,
    pub builder: Builder,
    pub command: String,
    /// The Package whose deployment is unpacked beneath the source.
    pub dependencies: Option<String>,
    pub keep_archive: bool,
    pub pull_secret: String,
    /// Its tag in the package registry, unless it stays out of that.
    pub image_tag: Option<String>,
}

/// What must be done about one Package.
#[derive(Debug, PartialEq)]
pub(crate) enum Need {
    Nothing,
    /// It came with its deployment. The key is noted, so that a change of its source is seen.
    RecordKey {
        key: String,
        state: BuildState,
    },
    /// It cannot be built.
    Refuse {
        key: String,
        why: Unbuildable,
    },
    /// It must be built. With `reuse`, another Package's result for the same key will do.
    Build {
        request: Box<BuildRequest>,
        reuse: bool,
    },
}

/// Why a Package cannot be built. A digest of the message is stored in its status.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unbuildable {
    #[error("the Package has neither a source nor a deployment")]
    NoSource,
    #[error("{0}")]
    InvalidPackage(String),
    #[error("there is no Environment {name} in namespace {namespace}")]
    NoEnvironment { namespace: String, name: String },
    #[error("Environment {name}: {cause}")]
    InvalidEnvironment { name: String, cause: String },
    #[error("Environment {0} has no builder; set its spec.builder.image")]
    NoBuilder(String),
}

/// Names a build. Namespaces share none.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(crate) struct BuildId {
    pub namespace: String,
    pub key: String,
}

/// Whose turn a build takes: a Repository's, or for plain Packages their namespace's.
#[derive(Debug, PartialEq)]
pub(crate) struct Tenant {
    namespace: String,
    repository: Option<String>,
}

impl BuildRequest {
    pub fn id(&self) -> BuildId {
        BuildId { namespace: self.namespace.clone(), key: self.key.clone() }
    }

    pub fn tenant(&self) -> Tenant {
        Tenant { namespace: self.namespace.clone(), repository: self.repository.clone() }
    }
}

/// Chooses a build that an earlier leader began; else the oldest of the tenant with the fewest running.
pub(crate) fn next_to_start<'a>(
    running: &[&Tenant],
    waiting: impl Iterator<Item = (&'a BuildRequest, &'a PackageView)>,
) -> Option<&'a BuildRequest> {
    let rank = |(request, view): &(&BuildRequest, &PackageView)| {
        let load = running.iter().filter(|tenant| ***tenant == request.tenant()).count();
        (view.state != BuildState::Running, load, view.package.metadata.creation_timestamp.clone())
    };
    waiting.min_by_key(rank).map(|(request, _)| request)
}

impl PackageView {
    pub fn of(mut package: Package) -> Self {
        let state = package.build_state();
        let has_deployment = !package.spec.deployment.is_empty();
        let awaits_image = package.awaits_image();
        let invalid = package.validate().err().map(|violations| violations.to_string());
        let source = &package.spec.source;
        // What an address with no checksum serves is not known to be equal to anything.
        let is_unknown = source.literal.0.is_empty() && source.checksum.sum.is_empty();
        let identity =
            (&source.literal, &source.url, &source.checksum.sum, is_unknown.then_some(&package.metadata.uid));
        let source_digest = (!source.is_empty()).then(|| sha256_of_json(&identity));
        package.spec.source.literal = Default::default();
        package
            .metadata
            .annotations
            .iter_mut()
            .for_each(|all| all.retain(|key, _| key == names::REBUILD || key == DELIVERY));
        let has_own_builder = package.spec.pinned.as_ref().is_some_and(|pinned| pinned.builder.is_some());
        let mut view = Self { package, state, source_digest, has_deployment, awaits_image, invalid, is_settled: false };
        view.is_settled = (has_own_builder || !view.has_source()) && view.need(None) == Need::Nothing;
        view
    }

    pub fn namespace(&self) -> &str {
        self.package.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.package.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn status(&self) -> PackageStatus {
        self.package.status.clone().unwrap_or_default()
    }

    pub fn has_source(&self) -> bool {
        self.source_digest.is_some()
    }

    /// Whether it has a deployment that is not being made again.
    pub fn is_ready(&self) -> bool {
        self.has_deployment && !self.awaits_image && !matches!(self.state, BuildState::Pending | BuildState::Running)
    }

    /// Whether its source is the one that the build is for.
    pub fn has_source_of(&self, request: &BuildRequest) -> bool {
        self.source_digest.as_ref() == Some(&request.source_digest)
    }

    /// The key of the build that gave its deployment.
    pub fn built_key(&self) -> Option<&str> {
        let status = self.package.status.as_ref()?;
        // A spec that has changed since may hold another deployment than the status speaks of.
        let is_current = status.observed_generation == self.package.metadata.generation;
        // Pulling an image brings the status up to date, whoever named that image.
        let is_foreign = self.package.spec.deployment.is_image()
            && (self.awaits_image || !status.image.as_ref().is_some_and(|image| image.built));
        if is_current && !is_foreign && self.state == BuildState::Succeeded && self.has_deployment {
            Some(&status.content_hash)
        } else {
            None
        }
    }

    /// Decides what the Package needs, given the Environment that it names.
    pub fn need(&self, environment: Option<&Environment>) -> Need {
        let status = self.package.status.as_ref();
        let recorded_key = status.map(|status| &status.content_hash).filter(|key| !key.is_empty());
        let request = self.request(environment);
        let key = match &request {
            Ok(request) => request.key.clone(),
            Err(why) => sha256_of_json(&why.to_string()),
        };
        if self.has_deployment && !self.has_source() {
            let is_recorded = status.is_some_and(|status| status.buildstatus == BuildState::None);
            return if is_recorded { Need::Nothing } else { Need::RecordKey { key, state: BuildState::None } };
        }
        let is_asked = matches!(self.state, BuildState::Pending | BuildState::Running);
        // Replacing a Package's spec drops its deployment and leaves its status.
        let is_wiped = !self.has_deployment && self.state != BuildState::Failed;
        let is_changed = recorded_key.is_some_and(|recorded| *recorded != key);
        match request {
            Ok(request) if is_asked || is_wiped || is_changed => {
                Need::Build { request: request.into(), reuse: recorded_key != Some(&key) }
            }
            Ok(_) if recorded_key.is_none() => Need::RecordKey { key, state: self.state },
            // An Environment that is gone for a moment does not spoil what it built.
            Err(why) if is_asked || !self.has_deployment => Need::Refuse { key, why },
            _ => Need::Nothing,
        }
    }

    fn request(&self, environment: Option<&Environment>) -> Result<BuildRequest, Unbuildable> {
        let Package { metadata, spec, .. } = &self.package;
        let source = self.source_digest.as_ref().ok_or(Unbuildable::NoSource)?;
        if let Some(cause) = &self.invalid {
            return Err(Unbuildable::InvalidPackage(cause.clone()));
        }
        let name = &spec.environment.name;
        let (builder, keep_archive, pull_secret) = match (&spec.pinned, environment) {
            (Some(Pinned { builder: Some(builder), keeparchive, imagepullsecret, .. }), _) => {
                (builder.clone(), *keeparchive, imagepullsecret)
            }
            (_, None) => {
                return Err(Unbuildable::NoEnvironment { namespace: self.namespace().into(), name: name.clone() });
            }
            (_, Some(environment)) => {
                environment.validate().map_err(|cause| Unbuildable::InvalidEnvironment {
                    name: name.clone(),
                    cause: cause.to_string(),
                })?;
                (environment.spec.effective_builder(), environment.spec.keeparchive, &environment.spec.imagepullsecret)
            }
        };
        if builder.image.is_empty() {
            return Err(Unbuildable::NoBuilder(name.clone()));
        }
        let command = builder.command_for(&spec.buildcmd);
        let pinned = spec.pinned.as_ref().map(|pinned| &pinned.key);
        let repository =
            if pinned.is_some() { owner::label(metadata, names::REPOSITORY).map(str::to_owned) } else { None };
        let again = owner::annotation(metadata, names::REBUILD);
        let key =
            sha256_of_json(&(source, &builder, command, keep_archive, pinned, &repository, again))[..40].to_owned();
        let is_fork = spec.pinned.as_ref().is_some_and(|pinned| pinned.fork);
        // An image holds a directory, and with `keeparchive` the code is one file.
        let image_tag = if is_fork || keep_archive || owner::annotation(metadata, DELIVERY) == Some("tarball") {
            None
        } else {
            // The key of a build from Git holds the store's address, which another cluster need not share.
            let inputs = (pinned.unwrap_or(&key), &builder, command, std::env::consts::ARCH);
            Some(sha256_of_json(&inputs)[..40].to_owned())
        };
        Ok(BuildRequest {
            namespace: self.namespace().to_owned(),
            key,
            package: self.name().to_owned(),
            source_digest: source.clone(),
            repository,
            is_trusted: spec.pinned.as_ref().is_some_and(|pinned| !pinned.fork),
            is_fork,
            is_repeat: again.is_some(),
            environment: name.clone(),
            command: command.to_owned(),
            builder,
            dependencies: self.package.build_dependencies().map(str::to_owned),
            keep_archive,
            pull_secret: pull_secret.clone(),
            image_tag,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn need(name: &str, mut spec: Value, status: Value, image: &str) -> Need {
        spec["environment"] = json!({"name": "e"});
        let package = json!({"metadata": {"name": name, "namespace": "n"}, "spec": spec, "status": status});
        let environment =
            json!({"metadata": {"name": "e"}, "spec": {"runtime": {"image": "r"}, "builder": {"image": image}}});
        PackageView::of(serde_json::from_value(package).unwrap())
            .need(Some(&serde_json::from_value(environment).unwrap()))
    }

    fn key(name: &str, source: &str) -> String {
        match need(name, json!({"source": {"literal": source}}), json!({}), "b") {
            Need::Build { request, .. } => request.key,
            other => panic!("{other:?}"),
        }
    }

    fn after_a_build(spec: Value, state: &str) -> Need {
        need("p", spec, json!({"buildstatus": state, "contentHash": key("p", "YQ==")}), "b")
    }

    #[test]
    fn equal_sources_share_a_key_whatever_their_names() {
        assert_eq!(key("one", "YQ=="), key("two", "YQ=="));
        assert_ne!(key("one", "YQ=="), key("one", "Yg=="));
    }

    #[test]
    fn a_finished_build_is_repeated_only_for_a_reason() {
        let spec = |source| json!({"source": {"literal": source}, "deployment": {"url": "http://store/a"}});
        let unbuilt = json!({"source": {"literal": "YQ=="}});
        assert_eq!(after_a_build(spec("YQ=="), "succeeded"), Need::Nothing);
        assert_eq!(after_a_build(unbuilt.clone(), "failed"), Need::Nothing);
        assert!(matches!(after_a_build(spec("Yg=="), "succeeded"), Need::Build { reuse: true, .. }));
        assert!(matches!(after_a_build(spec("YQ=="), "pending"), Need::Build { reuse: false, .. }));
        assert!(matches!(after_a_build(unbuilt, "succeeded"), Need::Build { .. }));
    }

    #[test]
    fn a_repository_with_a_long_queue_does_not_keep_another_waiting() {
        let queue = ["busy", "busy", "busy", "quiet"].map(|repository| {
            let spec = json!({"source": {"literal": "YQ=="}, "pinned": {"builder": {"image": "b"}}, "environment": {"name": "e"}});
            let metadata = json!({"name": "p", "namespace": "n", "labels": {names::REPOSITORY: repository}});
            let view = PackageView::of(serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap());
            (view.request(None).unwrap(), view)
        });
        let next = |running: &[&Tenant]| {
            next_to_start(running, queue.iter().map(|(request, view)| (request, view))).unwrap().tenant()
        };
        let first = next(&[]);
        assert_eq!(
            [&first.repository, &next(&[&first]).repository].map(Option::as_deref),
            [Some("busy"), Some("quiet")]
        );
    }

    #[test]
    fn a_build_takes_its_source_only_from_a_package_that_still_has_it() {
        let view = |name: &str, source: &str| {
            let spec = json!({"source": {"literal": source}, "pinned": {"builder": {"image": "b"}}, "environment": {"name": "e"}});
            let metadata = json!({"name": name, "namespace": "n"});
            PackageView::of(serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
        };
        let request = view("first", "YQ==").request(None).unwrap();
        assert!(!view("first", "Yg==").has_source_of(&request));
        assert!(view("second", "YQ==").has_source_of(&request));
    }

    #[test]
    fn a_deployment_that_was_edited_after_its_build_is_not_shared() {
        let built_key = |generation: i64| {
            let spec = json!({"source": {"literal": "YQ=="}, "deployment": {"url": "http://store/a"}});
            let status = json!({"buildstatus": "succeeded", "contentHash": "k", "observedGeneration": 2});
            let package = json!({"metadata": {"generation": generation}, "spec": spec, "status": status});
            PackageView::of(serde_json::from_value(package).unwrap()).built_key().map(str::to_owned)
        };
        assert_eq!(built_key(2).as_deref(), Some("k"));
        assert_eq!(built_key(3), None);
    }

    #[test]
    fn a_build_from_git_has_the_same_tag_in_every_cluster_and_a_forks_has_none() {
        let tag = |store: &str, image: &str, fork: bool| {
            let source = json!({"url": format!("http://{store}/a"), "checksum": {"sum": "0".repeat(64)}});
            match need("p", json!({"source": source, "pinned": {"key": "k", "fork": fork}}), json!({}), image) {
                Need::Build { request, .. } => request.image_tag,
                other => panic!("{other:?}"),
            }
        };
        assert_eq!(tag("here", "b", false).unwrap(), tag("there", "b", false).unwrap());
        assert_ne!(tag("here", "b", false), tag("here", "newer", false));
        assert_eq!(tag("here", "b", true), None);
    }

    #[test]
    fn a_missing_builder_is_named() {
        let need = need("p", json!({"source": {"literal": "YQ=="}}), json!({}), "");
        assert!(matches!(need, Need::Refuse { why, .. } if why.to_string().contains("spec.builder.image")));
    }
}
