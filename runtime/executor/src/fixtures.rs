//! Releases for tests.

use std::sync::Arc;

use meitner_catalog::LoadedRelease;
use serde_json::{Value, from_value, json};

/// A Release of the Repository `shop` in the namespace `n`, with the resources of `bundle`.
pub fn release(name: &str, bundle: Value) -> Arc<LoadedRelease> {
    load(json!({"metadata": {"name": name, "namespace": "n"}, "spec": {"repository": "shop"}}), bundle, "n")
}

/// The same for the preview `pr-7`, which runs in the namespace `n-preview`.
pub fn preview(name: &str, bundle: Value) -> Arc<LoadedRelease> {
    let spec = json!({"repository": "shop.pr-7", "sandbox": {"namespace": "n-preview"}});
    load(json!({"metadata": {"name": name, "namespace": "n"}, "spec": spec}), bundle, "n-preview")
}

fn load(release: Value, mut bundle: Value, namespace: &str) -> Arc<LoadedRelease> {
    for objects in bundle.as_object_mut().unwrap().values_mut().map(|kind| kind.as_array_mut().unwrap()) {
        objects.sort_by_key(|object| object["metadata"]["name"].as_str().unwrap().to_owned());
        for object in objects {
            object["metadata"]["namespace"] = json!(namespace);
        }
    }
    let release: meitner_crds::Release = from_value(release).unwrap();
    Arc::new(LoadedRelease::new(release, from_value(bundle).unwrap()))
}
