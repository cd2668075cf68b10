//! The Environments of the runtimes that need none in the specs.

use std::collections::BTreeMap;

use meitner_crds::{APP_COMMAND, Kind, RuntimeImages};
use meitner_detect::Runtime;
use meitner_wire::digest::sha256_of_json;
use serde_json::{Value, json};

use crate::Options;
use crate::document::Document;
use crate::yaml::Origin;

/// The label by which an overlay selects a runtime's Environments, whatever the Repository is named.
const RUNTIME_LABEL: &str = "meitner.dev/runtime";

/// What one function asks of a runtime.
pub(super) struct Usage {
    pub runtime: Runtime,
    /// Whether the runtime's own server calls it. If not, it is a server, or files that the runtime only builds.
    pub is_handler: bool,
    /// Whether it starts in a waiting pod.
    pub is_pooled: bool,
    /// Requests and limits, over the usual ones.
    pub resources: Option<Value>,
}

/// Collects the Environments that the functions use.
pub(super) struct Environments<'a> {
    options: &'a Options,
    /// Each by its name, with the entry that first used it.
    used: BTreeMap<String, (Usage, Origin)>,
}

impl<'a> Environments<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, used: BTreeMap::new() }
    }

    /// The name of the Environment for a function, whose entry is at `origin`.
    pub fn name_for(&mut self, usage: Usage, origin: &Origin) -> String {
        let mut name = format!("{}-{}", self.options.repository, usage.runtime);
        if !usage.is_handler {
            name += "-app";
        }
        if let Some(resources) = &usage.resources {
            name += &format!("-{}", &sha256_of_json(resources)[..8]);
        }
        let is_pooled = usage.is_pooled;
        let (shared, _) = self.used.entry(name.clone()).or_insert((usage, origin.clone()));
        shared.is_pooled |= is_pooled;
        name
    }

    /// The images of the runtimes that are used, by the runtime's name.
    pub fn images(&self) -> BTreeMap<String, RuntimeImages> {
        let runtimes = self.used.values().map(|(usage, _)| usage.runtime);
        runtimes.map(|runtime| (runtime.name().to_owned(), images(self.options, runtime))).collect()
    }

    pub fn into_documents(self) -> impl Iterator<Item = Document> {
        self.used.into_iter().map(|(name, (usage, origin))| {
            let metadata = json!({"name": name, "labels": {RUNTIME_LABEL: usage.runtime.name()}});
            let value = json!({"metadata": metadata, "spec": spec(&usage, images(self.options, usage.runtime))});
            Document::new(Kind::Environment.into(), value, origin)
        })
    }
}

/// A runtime's images. Where none are set, they have the chart's default names, which `meitner dev` knows too.
fn images(options: &Options, runtime: Runtime) -> RuntimeImages {
    options.runtimes.get(runtime.name()).cloned().unwrap_or_else(|| RuntimeImages {
        image: format!("meitner.local/env-{runtime}:dev"),
        builder: format!("meitner.local/builder-{runtime}:dev"),
    })
}

fn spec(usage: &Usage, images: RuntimeImages) -> Value {
    let mut spec = json!({
        "version": 3,
        "poolsize": u32::from(usage.is_pooled),
        "runtime": {"image": images.image},
        "builder": {"image": images.builder},
        "resources": resources(usage.resources.as_ref()),
    });
    if !usage.is_handler {
        spec["runtime"]["container"] = json!({"command": [APP_COMMAND]});
    }
    spec
}

/// A pod asks for little, as most are idle, and may take what a usual app needs.
fn resources(given: Option<&Value>) -> Value {
    let mut resources = given.cloned().unwrap_or_else(|| json!({}));
    // A usual figure beside a given one could put the request above the limit.
    let is_given =
        |name: &str| given.is_some_and(|it| !it["requests"][name].is_null() || !it["limits"][name].is_null());
    if !is_given("cpu") {
        resources["requests"]["cpu"] = "10m".into();
    }
    if !is_given("memory") {
        resources["requests"]["memory"] = "64Mi".into();
        resources["limits"]["memory"] = "1Gi".into();
    }
    resources
}
