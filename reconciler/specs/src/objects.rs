//! From documents to typed objects in the Repository's namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use meitner_crds::validate::{Validate, Violation, is_dns_label};
use meitner_crds::{
    Bundle, CanaryConfig, Environment, ExecutorType, Function, HTTPTrigger, Kind, Member, MessageQueueTrigger,
    OwnedMember, Package, PinnedSource, names,
};
use serde::Deserialize;
use serde_json::{Value, json};
use serde_path_to_error::{Deserializer, Track};

use crate::document::Document;
use crate::kind::DocumentKind;
use crate::problem::{Report, did_you_mean};
use crate::{APP_FILE, Options, Problem, limits, tools};

/// A typed object, and the document that it was read from.
pub(crate) struct Object<'a, K> {
    pub object: K,
    pub document: &'a Document,
}

/// What a document is read as.
#[derive(Clone)]
pub(crate) enum Typed {
    Member(OwnedMember),
    Package(Arc<Package>),
}

impl Typed {
    fn namespace(&self) -> Option<&str> {
        match self {
            Self::Member(member) => member.as_member().metadata().namespace.as_deref(),
            Self::Package(package) => package.metadata.namespace.as_deref(),
        }
    }
}

/// All the objects of the specs, in the order of their documents.
#[derive(Default)]
pub(crate) struct Objects<'a> {
    /// Every document, also those too broken to be typed, so that references to them raise no second error.
    declared: BTreeMap<DocumentKind, BTreeMap<&'a str, &'a Document>>,
    /// The objects that a Release will hold, not yet sorted.
    bundle: Bundle,
    /// The document of each object in `bundle`, in the same order.
    documents: BTreeMap<Kind, Vec<&'a Document>>,
    pub packages: Vec<Object<'a, Arc<Package>>>,
}

/// Types and validates every document.
pub(crate) fn read<'a>(documents: &'a [Document], options: &Options, report: &mut Report) -> Objects<'a> {
    let mut all = Objects::default();
    for document in documents {
        if document.kind == DocumentKind::DeploymentConfig {
            if document.name() != APP_FILE {
                document.text("/uid").clone_into(&mut all.bundle.deployment_uid);
            }
            continue;
        }
        if let Some(first) = all.declared.entry(document.kind).or_default().insert(document.name(), document) {
            let message = format!("{} {:?} is declared twice", document.kind.name(), document.name());
            let hint = "rename one: all specs land in one namespace, whichever they name";
            report.push(Problem::error(message).at(document.at_name()).and_at(first.at_name()).hint(hint));
            continue;
        }
        if document.is_placeholder {
            continue;
        }
        match typed_or_kept(document, &options.namespace, report) {
            Some(Typed::Member(member)) => {
                all.documents.entry(member.as_member().typed_kind()).or_default().push(document);
                all.bundle.push(member);
            }
            Some(Typed::Package(package)) => all.packages.push(Object { object: package, document }),
            None => {}
        }
    }
    all
}

/// Types and validates a document, unless that was done for an earlier commit and there was nothing to report.
fn typed_or_kept(document: &Document, namespace: &str, report: &mut Report) -> Option<Typed> {
    if let Some(kept) = document.kept.as_ref().and_then(|kept| kept.typed.get())
        && kept.namespace() == Some(namespace)
    {
        return Some(kept.clone());
    }
    let problems_before = report.problems();
    let object = match document.kind {
        DocumentKind::Member(kind) => {
            let mut member = report.value_of(typed(document, namespace, |value| kind.parse(value)))?;
            member.normalize();
            if let OwnedMember::Function(function) = &mut member {
                tools::check_settings(function, document, report);
                normalize_function(function, document, namespace);
                report_violations(function.spec.settings_violations(), document, report);
                report_violations(function.spec.provisioned_violations(), document, report);
            }
            report_violations(member.as_member().violations(), document, report);
            Typed::Member(member)
        }
        DocumentKind::Package => {
            let package = report.value_of(typed(document, namespace, |value| Package::deserialize(value)))?;
            report_violations(package.violations(), document, report);
            Typed::Package(Arc::new(package))
        }
        DocumentKind::ArchiveUploadSpec | DocumentKind::DeploymentConfig => return None,
    };
    if let Some(kept) = &document.kept
        && report.problems() == problems_before
    {
        kept.typed.get_or_init(|| object.clone());
    }
    Some(object)
}

/// Reads a document with `parse`, and says where in the document that failed.
fn typed<T>(
    document: &Document,
    namespace: &str,
    parse: impl FnOnce(Deserializer<'_, '_, Value>) -> serde_json::Result<T>,
) -> Result<T, Box<Problem>> {
    let value = essentials(document, namespace);
    if value.to_string().len() > limits::OBJECT_BYTES {
        let message = format!("this {} is larger than {} MiB", document.kind.name(), limits::OBJECT_BYTES >> 20);
        let problem = Problem::error(message).at(document.at_name());
        return Err(problem.hint("ship large data in a function's package").into());
    }
    let mut track = Track::new();
    parse(Deserializer::new(value, &mut track)).map_err(|error| {
        let error = serde_path_to_error::Error::new(track.path(), error);
        let pointer = format!("/{}", error.path()).replace(['.', '['], "/").replace(']', "");
        Problem::error(error.to_string()).at(document.at(&pointer)).into()
    })
}

fn report_violations(violations: Vec<Violation>, document: &Document, report: &mut Report) {
    for violation in violations {
        // A value of the wrong type was dropped, and its absence is no second mistake.
        if document.has_errors && document.value().pointer(&violation.pointer).is_none() {
            continue;
        }
        let problem = Problem::error(violation.message).at(document.at(&violation.pointer));
        report.push(problem.maybe_hint(violation.hint.map(str::to_owned)));
    }
}

/// The document without what a server or a tool wrote into it.
fn essentials(document: &Document, namespace: &str) -> Value {
    let mut value = document.value().clone();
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
        if document.kind.schema()["properties"].get("spec").is_some() {
            fields.entry("spec").or_insert_with(|| json!({}));
        }
    }
    value
}

/// Moves a Function's references to `namespace`, and notes which other namespaces its document named.
fn normalize_function(function: &mut Function, document: &Document, namespace: &str) {
    let spec = &mut function.spec;
    spec.invoke_strategy.strategy_type = "execution".into();
    spec.package.packageref.resourceversion.clear();
    if spec.executor() == ExecutorType::Container {
        spec.environment = Default::default();
        spec.package = Default::default();
    } else {
        spec.environment.namespace = namespace.into();
        spec.package.packageref.namespace = namespace.into();
        if spec.environment.name.is_empty() {
            spec.environment = Default::default();
        }
        if is_short_form(document) {
            // Stands in until the package has its key.
            spec.package.packageref.name = document.name().into();
        }
    }

    // With no namespace anywhere, `fission spec apply` would have used `default`.
    let own = match document.text("/metadata/namespace") {
        "" => "default",
        own => own,
    };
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

/// Whether a Function names its files itself, in place of a Package.
pub(crate) fn is_short_form(function: &Document) -> bool {
    let pointers = ["/spec/package/subpath", "/spec/package/url", "/spec/package/type"];
    pointers.into_iter().any(|pointer| !function.text(pointer).is_empty())
}

impl<'a> Objects<'a> {
    /// The document that declares an object, even if it has errors.
    pub fn declared(&self, kind: impl Into<DocumentKind>, name: &str) -> Option<&'a Document> {
        self.declared.get(&kind.into())?.get(name).copied()
    }

    /// Every document of one kind, by name.
    pub fn all(&self, kind: DocumentKind) -> impl Iterator<Item = &'a Document> {
        self.declared.get(&kind).into_iter().flat_map(|documents| documents.values().copied())
    }

    /// A hint that names the object which a mistyped `name` may mean.
    pub fn nearest(&self, kind: impl Into<DocumentKind>, name: &str) -> Option<String> {
        did_you_mean(name, self.all(kind.into()).map(Document::name))
    }

    /// Every object that a Release will hold.
    pub fn members(&self) -> impl Iterator<Item = Object<'_, Member<'_>>> {
        let documents = self.documents.values().flatten();
        self.bundle.members().zip(documents).map(|(object, document)| Object { object, document })
    }

    pub fn environments(&self) -> impl Iterator<Item = Object<'_, &Environment>> {
        self.with_documents(Kind::Environment, &self.bundle.environments)
    }

    pub fn functions(&self) -> impl Iterator<Item = Object<'_, &Function>> {
        self.with_documents(Kind::Function, &self.bundle.functions)
    }

    pub fn http_triggers(&self) -> impl Iterator<Item = Object<'_, &HTTPTrigger>> {
        self.with_documents(Kind::HTTPTrigger, &self.bundle.http_triggers)
    }

    pub fn message_queue_triggers(&self) -> impl Iterator<Item = Object<'_, &MessageQueueTrigger>> {
        self.with_documents(Kind::MessageQueueTrigger, &self.bundle.message_queue_triggers)
    }

    pub fn canary_configs(&self) -> impl Iterator<Item = Object<'_, &CanaryConfig>> {
        self.with_documents(Kind::CanaryConfig, &self.bundle.canary_configs)
    }

    fn with_documents<'s, K>(&'s self, kind: Kind, objects: &'s [K]) -> impl Iterator<Item = Object<'s, &'s K>> {
        let documents = self.documents.get(&kind).into_iter().flatten();
        objects.iter().zip(documents).map(|(object, document)| Object { object, document })
    }

    /// Gives each function the name of its Package, if it has one. `names` are in the order of [`Self::functions`].
    pub fn set_package_names(&mut self, names: Vec<Option<String>>) {
        for (function, name) in self.bundle.functions.iter_mut().zip(names) {
            function.spec.package.packageref.name = name.unwrap_or_default();
        }
    }

    pub fn into_bundle(self, packages: Vec<String>, sources: Vec<PinnedSource>) -> Bundle {
        let mut bundle = Bundle { packages, sources, ..self.bundle };
        bundle.sort();
        bundle
    }
}
