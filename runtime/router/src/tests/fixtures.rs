//! Releases and catalogs for tests, all in the namespace `shop`.

use std::sync::Arc;

use meitner_catalog::{Catalog, LoadedRelease, PreviewAccess, ServedTrack, WeightedRelease};
use meitner_crds::{Bundle, Function, HTTPTrigger, Release};
use serde_json::{Value, from_value, json};

pub fn function(name: &str) -> Function {
    from_value(json!({"metadata": {"name": name, "namespace": "shop"}, "spec": {}})).unwrap()
}

/// A trigger that takes `GET` and leads to `f`, unless its spec says otherwise.
pub fn trigger(name: &str, mut spec: Value) -> HTTPTrigger {
    let fields = spec.as_object_mut().unwrap();
    fields.entry("functionref").or_insert(json!({"name": "f"}));
    fields.entry("method").or_insert(json!("GET"));
    from_value(json!({"metadata": {"name": name, "namespace": "shop"}, "spec": spec})).unwrap()
}

/// The function `f` and these triggers, which are named after the track.
fn bundle(track: &str, triggers: &[Value]) -> Bundle {
    let numbered = triggers.iter().enumerate();
    let http_triggers = numbered.map(|(number, spec)| trigger(&format!("{track}-{number}"), spec.clone())).collect();
    Bundle { functions: vec![function("f")], http_triggers, ..Bundle::default() }
}

/// A Release of production. `shop-1` belongs to the Repository `shop`.
pub fn release(name: &str, triggers: &[Value]) -> Arc<LoadedRelease> {
    let (repository, _) = name.rsplit_once('-').unwrap();
    let object = json!({"metadata": {"name": name, "namespace": "shop"}, "spec": {"repository": repository}});
    Arc::new(LoadedRelease::new(from_value::<Release>(object).unwrap(), bundle(repository, triggers)))
}

/// A preview's Release, which is named as its track is, and serves `GET /x` from the namespace `previews`.
pub fn preview(track: &str, host: &str) -> LoadedRelease {
    preview_of(track, host, &[json!({"relativeurl": "/x"})])
}

/// The same with other triggers.
pub fn preview_of(track: &str, host: &str, triggers: &[Value]) -> LoadedRelease {
    let spec = json!({"repository": track, "sandbox": {"namespace": "previews"}});
    let release: Release = from_value(json!({"metadata": {"name": track, "namespace": "shop"}, "spec": spec})).unwrap();
    let bundle = bundle(track, triggers).into_preview(release.spec.sandbox.as_ref().unwrap());
    let mut loaded = LoadedRelease::new(release, bundle);
    loaded.access = Some(PreviewAccess { host: host.into(), token_sha256: None });
    loaded
}

/// A catalog in which each Release has a track to itself.
pub fn catalog(live: &[&Arc<LoadedRelease>]) -> Catalog {
    Catalog::of_releases(live.iter().copied().cloned().collect(), Vec::new())
}

/// A catalog with one track, whose main Release is the first.
pub fn split(releases: &[(&Arc<LoadedRelease>, u32)]) -> Catalog {
    let mut all = releases.iter().map(|&(release, weight)| WeightedRelease { release: release.clone(), weight });
    Catalog::of_tracks(vec![ServedTrack { main: all.next().unwrap(), others: all.collect() }], Vec::new())
}
