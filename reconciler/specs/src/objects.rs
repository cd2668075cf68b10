//! From documents to typed objects in the Repository's namespace.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use meitner_crds::validate::{Validate, is_dns_label};
use meitner_crds::{
    Bundle, CanaryConfig, Environment, ExecutorType, Function, HTTPTrigger, KubernetesWatchTrigger,
    MessageQueueTrigger, Package, PinnedSource, ReferenceKind, TimeTrigger, names,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::document::Document;
use crate::kind::Kind;
use crate::problem::{Report, did_you_mean};
use crate::{Options, Problem, limits};

pub(crate) struct Object<'a, K> {
    pub object: K,
    pub document: &'a Document,
}

#[derive(Default)]
pub(crate) struct Objects<'a> {
    /// Every document, also those too broken to be typed, so that references to them raise no second error.
    declared: BTreeMap<Kind, BTreeMap<&'a str, &'a Document>>,
    pub environments: Vec<Object<'a, Environment>>,
    pub packages: Vec<Object<'a, Package>>,
    pub functions: Vec<Object<'a, Function>>,
    pub config_maps: Vec<Object<'a, ConfigMap>>,
    pub http_triggers: Vec<Object<'a, HTTPTrigger>>,
    pub time_triggers: Vec<Object<'a, TimeTrigger>>,
    pub message_queue_triggers: Vec<Object<'a, MessageQueueTrigger>>,
    pub watch_triggers: Vec<Object<'a, KubernetesWatchTrigger>>,
    pub canary_configs: Vec<Object<'a, CanaryConfig>>,
    deployment_uid: String,
}

pub(crate) fn read<'a>(documents: &'a [Document], options: &Options, report: &mut Report) -> Objects<'a> {
    let mut all = Objects::default();
    for document in documents {
        if document.kind == Kind::DeploymentConfig {
            document.text("/uid").clone_into(&mut all.deployment_uid);
            continue;
        }
        if let Some(first) = all.declared.entry(document.kind).or_default().insert(document.name(), document) {
            let message = format!("{} {:?} is declared twice", document.kind.name(), document.name());
            let hint = "rename one: all specs land in one namespace, whichever they name";
            report.push(Problem::error(message).at(document.at_name()).and_at(first.at_name()).hint(hint));
            continue;
        }
        let namespace = &options.namespace;
        match document.kind {
            Kind::Environment => all.environments.extend(typed(document, namespace, |_| {}, report)),
            Kind::Package => all.packages.extend(typed(document, namespace, |_| {}, report)),
            Kind::Function => {
                let settle = |function: &mut Function| settle_function(function, document, namespace);
                all.functions.extend(typed(document, namespace, settle, report));
            }
            Kind::ConfigMap => all.config_maps.extend(typed(document, namespace, |_| {}, report)),
            Kind::HttpTrigger => all.http_triggers.extend(typed(document, namespace, settle_route, report)),
            Kind::TimeTrigger => all.time_triggers.extend(typed(document, namespace, |_| {}, report)),
            Kind::MessageQueueTrigger => all.message_queue_triggers.extend(typed(document, namespace, |_| {}, report)),
            Kind::WatchTrigger => {
                let settle = |trigger: &mut KubernetesWatchTrigger| trigger.spec.namespace.clone_from(namespace);
                all.watch_triggers.extend(typed(document, namespace, settle, report));
            }
            Kind::CanaryConfig => all.canary_configs.extend(typed(document, namespace, |_| {}, report)),
            Kind::ArchiveUploadSpec | Kind::DeploymentConfig => {}
        }
    }
    all
}

fn typed<'a, K: DeserializeOwned + Resource + Validate>(
    document: &'a Document,
    namespace: &str,
    settle: impl FnOnce(&mut K),
    report: &mut Report,
) -> Option<Object<'a, K>> {
    let value = essentials(document, namespace);
    if value.to_string().len() > limits::OBJECT_BYTES {
        let message = format!("this {} is larger than {} MiB", document.kind.name(), limits::OBJECT_BYTES >> 20);
        report.push(Problem::error(message).at(document.at_name()).hint("ship large data in a function's package"));
        return None;
    }
    let mut object: K = serde_path_to_error::deserialize(value)
        .map_err(|error| {
            let pointer = format!("/{}", error.path()).replace(['.', '['], "/").replace(']', "");
            report.push(Problem::error(error.to_string()).at(document.at(&pointer)));
        })
        .ok()?;
    settle(&mut object);
    // A value of the wrong type was dropped, and its absence is no second mistake.
    let is_echo = |pointer: &str| document.broken && document.value.pointer(pointer).is_none();
    for violation in object.violations().into_iter().filter(|violation| !is_echo(&violation.pointer)) {
        let problem = Problem::error(violation.message).at(document.at(&violation.pointer));
        report.push(problem.maybe_hint(violation.hint.map(str::to_owned)));
    }
    Some(Object { object, document })
}

/// The document without what a server or a tool wrote into it.
fn essentials(document: &Document, namespace: &str) -> Value {
    let mut value = document.value.clone();
    let written = value["metadata"].take();
    value["metadata"] = json!({"name": document.name(), "namespace": namespace});
    for field in ["labels", "annotations"] {
        let is_users = |key: &str| {
            !key.starts_with("meitner.dev/")
                && !["kubectl.kubernetes.io/last-applied-configuration", "fission-name", names::FISSION_UID]
                    .contains(&key)
        };
        for (key, text) in written[field].as_object().into_iter().flatten().filter(|(key, _)| is_users(key)) {
            value["metadata"][field][key] = text.clone();
        }
    }
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|key, _| !["status", "apiVersion", "kind"].contains(&key.as_str()));
        if document.kind != Kind::ConfigMap {
            fields.entry("spec").or_insert_with(|| json!({}));
        }
    }
    value
}

fn settle_function(function: &mut Function, document: &Document, namespace: &str) {
    let spec = &mut function.spec;
    spec.invoke_strategy.strategy_type = "execution".into();
    spec.package.packageref.resourceversion.clear();
    if spec.executor() == ExecutorType::Container {
        (spec.environment, spec.package) = Default::default();
    } else {
        (spec.environment.namespace, spec.package.packageref.namespace) = (namespace.into(), namespace.into());
        if spec.environment.name.is_empty() {
            spec.environment = Default::default();
        }
        if is_short_form(document) {
            // Stands in until the package has its key.
            spec.package.packageref.name = document.name().into();
        }
    }

    // With no namespace anywhere, `fission spec apply` would have used `default`.
    let own = Some(document.text("/metadata/namespace")).filter(|it| !it.is_empty()).unwrap_or("default");
    let mut named = BTreeSet::new();
    for mounts in [&mut spec.secrets, &mut spec.configmaps] {
        mounts.retain(|mount| !mount.name.is_empty());
        for mount in mounts {
            let written = std::mem::replace(&mut mount.namespace, namespace.into());
            named.extend([written, own.into()].into_iter().filter(|name| is_dns_label(name) && name != namespace));
        }
    }
    if !named.is_empty() {
        let annotations = function.metadata.annotations.get_or_insert_default();
        annotations.insert(names::PATH_NAMESPACES.into(), Vec::from_iter(named).join(","));
    }
}

pub(crate) fn is_short_form(function: &Document) -> bool {
    ["subpath", "url", "type"].iter().any(|field| !function.text(&format!("/spec/package/{field}")).is_empty())
}

fn settle_route(trigger: &mut HTTPTrigger) {
    let reference = &mut trigger.spec.functionref;
    if reference.name.is_empty() && !reference.functionweights.is_empty() {
        reference.kind = ReferenceKind::Weights;
    }
}

impl<'a> Objects<'a> {
    pub fn declared(&self, kind: Kind, name: &str) -> Option<&'a Document> {
        self.declared.get(&kind)?.get(name).copied()
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &'a Document> {
        self.declared.get(&kind).into_iter().flat_map(|documents| documents.values().copied())
    }

    pub fn nearest(&self, kind: Kind, name: &str) -> Option<String> {
        did_you_mean(name, self.all(kind).map(Document::name))
    }

    pub fn into_bundle(self, packages: Vec<String>, sources: Vec<PinnedSource>) -> Bundle {
        fn plain<K>(objects: Vec<Object<'_, K>>) -> Vec<K> {
            objects.into_iter().map(|object| object.object).collect()
        }
        let mut bundle = Bundle {
            environments: plain(self.environments),
            config_maps: plain(self.config_maps),
            functions: plain(self.functions),
            http_triggers: plain(self.http_triggers),
            time_triggers: plain(self.time_triggers),
            message_queue_triggers: plain(self.message_queue_triggers),
            watch_triggers: plain(self.watch_triggers),
            canary_configs: plain(self.canary_configs),
            packages,
            sources,
            deployment_uid: self.deployment_uid,
        };
        bundle.sort();
        bundle
    }
}
