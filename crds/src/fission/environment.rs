//! The kind Environment.

use std::collections::BTreeMap;

use kube::{CustomResource, ResourceExt};
use meitner_wire::fetcher::DEFAULT_BUILD_COMMAND;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::condition::Condition;
use crate::definitions::Definition;
use crate::deployable::{Deployable, has_any, names_where};
use crate::validate::{MAX_STANDING_PODS, Validate, Violations, common, is_dns_label, is_subdomain, pod};
use crate::{FunctionCall, ParentField, PreviewScope, Raw, is_default};

/// The program that starts an app's server. An Environment for apps has it as `runtime.container.command`.
pub const APP_COMMAND: &str = "meitner-env-app";

/// The beginnings of the annotations that tools keep on an object for their own use.
const BOOKKEEPING: &str = "meitner.dev/ fission-name fission-uid kubectl.kubernetes.io/ meta.helm.sh/ helm.sh/ \
    argocd.argoproj.io/ kustomize.toolkit.fluxcd.io/ config.kubernetes.io/";
/// The beginnings of the annotations by which a pod could get more of its node, its network or its cloud account.
const PRIVILEGES: &str = "container.apparmor.security.beta.kubernetes.io/ container.seccomp.security.alpha.kubernetes.io/ \
    seccomp.security.alpha.kubernetes.io/ io.kubernetes.cri io.katacontainers. cdi.k8s.io/ k8s.v1.cni.cncf.io/ \
    v1.multus-cni.io/ cni.projectcalico.org/ iam.amazonaws.com/ sidecar.istio.io/userVolume sidecar.istio.io/proxyImage \
    config.linkerd.io/proxy-image";

/// A language runtime, and optionally its builder.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "Environment", namespaced, status = "EnvironmentStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "A language runtime and its builder.")]
#[serde(default, rename_all = "camelCase")]
pub struct EnvironmentSpec {
    /// The protocol of the runtime image: 1, 2 or 3. Builders need 2; `poolsize` counts from 3.
    #[serde(skip_serializing_if = "is_default")]
    pub version: i32,
    /// The container that runs functions. An Environment that only builds wasm functions has none.
    #[serde(skip_serializing_if = "is_default")]
    pub runtime: Runtime,
    /// The container that builds source packages.
    #[serde(skip_serializing_if = "is_default")]
    pub builder: Builder,
    /// `infinite` loads every function into one shared pod.
    #[serde(skip_serializing_if = "is_default")]
    pub allowed_functions_per_container: FunctionsPerContainer,
    /// Turns Istio's sidecar injection off.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_access_to_external_network: bool,
    /// Requests and limits of the runtime container.
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Raw,
    /// How many pods wait for a function.
    #[serde(skip_serializing_if = "is_default")]
    pub poolsize: i32,
    /// Seconds that a pod is given to stop.
    #[serde(skip_serializing_if = "is_default")]
    pub termination_grace_period: i64,
    /// Hands the runtime the archive as one file, without unpacking it.
    #[serde(skip_serializing_if = "is_default")]
    pub keeparchive: bool,
    /// The Secret with which to pull the images.
    #[serde(skip_serializing_if = "is_default")]
    pub imagepullsecret: String,
    /// The RuntimeClass of its function and build pods, such as a sandbox's. One in a `podspec` comes first.
    #[serde(skip_serializing_if = "is_default")]
    pub runtime_class_name: String,
}

impl Environment {
    /// The annotations that its functions' pods get.
    pub fn pod_annotations(&self) -> BTreeMap<String, String> {
        let mut annotations = self.annotations().clone();
        annotations.retain(|name, _| !begins_with_any(name, BOOKKEEPING) && !begins_with_any(name, PRIVILEGES));
        annotations
    }

    /// The names of the annotations that its pods do not get, as they would give them privileges.
    pub fn ignored_annotations(&self) -> impl Iterator<Item = &str> {
        self.annotations().keys().map(String::as_str).filter(|name| begins_with_any(name, PRIVILEGES))
    }
}

fn begins_with_any(name: &str, beginnings: &str) -> bool {
    beginnings.split(' ').any(|beginning| name.starts_with(beginning))
}

impl EnvironmentSpec {
    /// The version of the protocol. Unset, it is 3, as the `fission` CLI has it.
    pub fn protocol(&self) -> u8 {
        self.version.try_into().ok().filter(|version| *version > 0).unwrap_or(3)
    }

    /// The image that runs functions. One in `runtime.container` comes before `runtime.image`.
    pub fn runtime_image(&self) -> Option<&str> {
        let in_container = self.runtime.container.0.get("image").and_then(|image| image.as_str());
        [in_container, Some(self.runtime.image.as_str())].into_iter().flatten().find(|image| !image.is_empty())
    }

    /// `runtime.podspec`, with the Environment's RuntimeClass unless it names its own.
    pub fn effective_podspec(&self) -> Raw {
        self.with_runtime_class(&self.runtime.podspec)
    }

    /// `builder`, with the Environment's RuntimeClass in its `podspec` unless that names its own.
    pub fn effective_builder(&self) -> Builder {
        Builder { podspec: self.with_runtime_class(&self.builder.podspec), ..self.builder.clone() }
    }

    fn with_runtime_class(&self, podspec: &Raw) -> Raw {
        let mut podspec = podspec.clone();
        let own = podspec.0.get("runtimeClassName").and_then(Value::as_str).unwrap_or_default();
        if own.is_empty() && !self.runtime_class_name.is_empty() {
            podspec.0.insert("runtimeClassName".into(), json!(self.runtime_class_name));
        }
        podspec
    }

    /// Whether its functions are servers, which [`APP_COMMAND`] starts.
    pub fn runs_apps(&self) -> bool {
        let program = self.runtime.container.0.get("command").and_then(|command| command[0].as_str());
        program.is_some_and(|path| path.rsplit('/').next() == Some(APP_COMMAND))
    }

    /// The number of waiting pods, by Fission's rules.
    pub fn pool_size(&self) -> u32 {
        match (self.allowed_functions_per_container, self.version) {
            (FunctionsPerContainer::Infinite, _) => 1,
            (_, 0) if self.poolsize == 0 => 3,
            (_, 1 | 2) => 3,
            _ => self.poolsize.try_into().unwrap_or(0),
        }
    }

    /// The fields that are set and have no effect.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        let is_size_overruled = i64::from(self.poolsize) != i64::from(self.pool_size());
        names_where([("poolsize", is_size_overruled && !matches!(self.poolsize, 0 | 3))])
    }
}

string_enum! {
    /// How many functions one runtime container loads.
    FunctionsPerContainer {
        /// Each function has pods of its own.
        Single = "single",
        /// All functions share one pod.
        Infinite = "infinite",
    }
}

/// The container that runs an Environment's functions.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Runtime {
    /// The image, which serves Fission's environment protocol on port 8888.
    #[serde(skip_serializing_if = "is_default")]
    pub image: String,
    /// Merged over the runtime container.
    #[serde(skip_serializing_if = "is_default")]
    pub container: Raw,
    /// Merged over the pod's spec.
    #[serde(skip_serializing_if = "is_default")]
    pub podspec: Raw,
}

/// The container that builds an Environment's source packages.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Builder {
    /// The image in which builds run.
    #[serde(skip_serializing_if = "is_default")]
    pub image: String,
    /// The build command, unless the Package has its own. It runs without a shell.
    #[serde(skip_serializing_if = "is_default")]
    pub command: String,
    /// Merged over the builder container.
    #[serde(skip_serializing_if = "is_default")]
    pub container: Raw,
    /// Merged over the build pod's spec.
    #[serde(skip_serializing_if = "is_default")]
    pub podspec: Raw,
}

impl Builder {
    /// The command for a Package with this `buildcmd`.
    pub fn command_for<'a>(&'a self, buildcmd: &'a str) -> &'a str {
        [buildcmd, &self.command].into_iter().find(|command| !command.is_empty()).unwrap_or(DEFAULT_BUILD_COMMAND)
    }
}

/// Whether the Environment works.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvironmentStatus {
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Ready, and Reconciling or Stalled while they hold, as kstatus reads them.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

/// An Environment in the same namespace.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvironmentReference {
    /// Its namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    /// Its name.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
}

impl Deployable for Environment {
    const PARENT: Option<ParentField> = None;

    fn definition() -> Option<Definition> {
        let has_image = "has(self.runtime) && (has(self.runtime.image) && self.runtime.image != '' || has(self.runtime.container)) \
        || has(self.builder) && has(self.builder.image)";
        let definition = Definition::of::<Self>()
            .rule(has_image, "runtime.image is required, unless it only builds wasm functions")
            .limit("version", json!({"minimum": 0, "maximum": 3}))
            .limit("poolsize", json!({"minimum": 0, "maximum": MAX_STANDING_PODS}))
            .text_column("Image", ".spec.runtime.image")
            .column("Pool", "integer", ".spec.poolsize")
            .ready_columns();
        Some(definition)
    }

    fn is_complete(manifest: &Value) -> bool {
        has_any(manifest, &["/spec/runtime/image", "/spec/builder/image"])
    }

    fn ignored_fields(&self) -> Vec<&'static str> {
        self.spec.ignored_fields()
    }

    fn calls(&self) -> Vec<FunctionCall<'_>> {
        Vec::new()
    }

    fn for_preview(mut self, _: &PreviewScope) -> Option<Self> {
        self.spec.allowed_functions_per_container = FunctionsPerContainer::Single;
        Some(self)
    }
}

impl Validate for Environment {
    fn check(&self, found: &mut Violations) {
        common::metadata(&self.metadata, is_dns_label, found);
        let spec = &self.spec;
        if !(0..=3).contains(&spec.version) {
            found.add("/spec/version", "the version must be 1, 2 or 3");
        }
        if spec.poolsize < 0 {
            found.add("/spec/poolsize", "poolsize cannot be negative");
        }
        if spec.poolsize > MAX_STANDING_PODS {
            found.add("/spec/poolsize", format!("poolsize may be at most {MAX_STANDING_PODS}"));
        }
        if spec.runtime_image().is_none() && spec.builder.image.is_empty() {
            found.add("/spec/runtime/image", "the Environment has no runtime image").hint("set spec.runtime.image");
        }
        if spec.runs_apps() && spec.allowed_functions_per_container == FunctionsPerContainer::Infinite {
            found
                .add("/spec/allowedFunctionsPerContainer", "a server takes its pod's port, so apps cannot share a pod");
        }
        if !spec.runtime_class_name.is_empty() && !is_subdomain(&spec.runtime_class_name) {
            let message = format!("{:?} is not a valid name", spec.runtime_class_name);
            found.add("/spec/runtimeClassName", message).hint(common::NAME_HINT);
        }
        pod::resources(&spec.resources.0, "/spec/resources", found);
        pod::container(&spec.runtime.container.0, "/spec/runtime/container", found);
        pod::pod_spec(&spec.runtime.podspec.0, "/spec/runtime/podspec", found);
        spec.builder.check(found);
        common::no_platform_key(&spec.runtime, "/spec/runtime", found);
    }
}

impl Validate for Builder {
    fn check(&self, found: &mut Violations) {
        pod::container(&self.container.0, "/spec/builder/container", found);
        pod::pod_spec(&self.podspec.0, "/spec/builder/podspec", found);
        common::no_platform_key(self, "/spec/builder", found);
        common::build_command(&self.command, "/spec/builder/command", found);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Bundle;

    fn environment(spec: Value) -> Environment {
        Environment::new("e", serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn the_runtime_class_is_for_both_kinds_of_pod_unless_a_podspec_names_one() {
        let builder = json!({"podspec": {"runtimeClassName": "kata"}});
        let spec = environment(json!({"runtimeClassName": "gvisor", "builder": builder})).spec;
        assert_eq!(spec.effective_podspec().0["runtimeClassName"], "gvisor");
        assert_eq!(spec.effective_builder().podspec.0["runtimeClassName"], "kata");
        let spec = environment(json!({"runtimeClassName": "gvisor"})).spec;
        assert_eq!(spec.effective_builder().podspec.0["runtimeClassName"], "gvisor");
        assert_eq!(EnvironmentSpec::default().effective_builder(), Builder::default());
    }

    #[test]
    fn a_runtime_class_must_be_a_name_and_is_kept_from_readers_that_would_drop_it() {
        let named = |name: &str| environment(json!({"runtimeClassName": name, "runtime": {"image": "a"}}));
        assert_eq!(named("gvisor").validate(), Ok(()));
        assert_eq!(named("g visor").violations()[0].pointer, "/spec/runtimeClassName");
        assert_eq!(Bundle { environments: vec![named("gvisor")], ..Bundle::default() }.format(), 3);
    }
}
