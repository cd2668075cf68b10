//! Parses each object of a listing or a watch by itself, so that one tenant's object cannot hide the others'.

use std::borrow::Cow;

use kube::api::{ListParams, ObjectMeta};
use kube::{Api, Resource};
use meitner_crds::condition::{self, Condition};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

/// serde quotes the value that it refuses, which can be as long as the object.
const MAX_CAUSE_BYTES: usize = 512;

/// An object of kind `K`, or why it cannot be read. Use it in place of `K` in an [`Api`].
///
/// kube's `DeserializeGuard` would not do: it fails the whole listing for an object that is nested too deeply.
#[derive(Clone, Debug)]
pub struct Parsed<K>(pub Result<K, Box<Unreadable>>);

/// An object that the API server holds and our types refuse, such as one from before its schema had bounds.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Unreadable {
    /// Its name, namespace, UID, version and generation.
    pub metadata: ObjectMeta,
    /// The field, and what is wrong with it.
    pub cause: String,
    /// Those of its status, which may tell the cause already.
    pub conditions: Vec<Condition>,
}

/// What can be read of any object. Skipping the rest has no limit of depth.
#[derive(Deserialize)]
struct Outline<'a> {
    metadata: Identity,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
}

#[derive(Default, Deserialize)]
struct Status {
    conditions: Vec<Condition>,
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Parsed<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        if let Ok(object) = serde_json::from_str(json.get()) {
            return Ok(Self(Ok(object)));
        }
        match parse_leniently(json.get()) {
            Ok(object) => Ok(Self(Ok(object))),
            Err(cause) => Ok(Self(Err(Unreadable::new(json.get(), &cause.to_string()).map_err(D::Error::custom)?))),
        }
    }
}

/// Parses an object less the fields of its status that cannot be read, such as a phase from a later version.
///
/// A controller writes those again. Refusing the object for them would take a live Release out of service.
fn parse_leniently<K: DeserializeOwned>(json: &str) -> Result<K, serde_path_to_error::Error<serde_json::Error>> {
    let mut object: Value = parse_with_path(json)?;
    loop {
        let error = match parse_with_path(&object.to_string()) {
            Ok(parsed) => return Ok(parsed),
            Err(error) => error,
        };
        let mut path = error.path().iter();
        let removed = match (path.next(), path.next()) {
            (Some(Segment::Map { key }), Some(Segment::Map { key: field })) if key == "status" => {
                object["status"].as_object_mut().and_then(|status: &mut Map<_, _>| status.remove(field))
            }
            _ => None,
        };
        if removed.is_none() {
            return Err(error);
        }
    }
}

fn parse_with_path<T: DeserializeOwned>(json: &str) -> Result<T, serde_path_to_error::Error<serde_json::Error>> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
}

impl Unreadable {
    fn new(json: &str, cause: &str) -> serde_json::Result<Box<Self>> {
        let Outline { metadata, status } = serde_json::from_str(json)?;
        let Identity { name, namespace, uid, resource_version, generation } = metadata;
        let status: Status = status.and_then(|status| serde_json::from_str(status.get()).ok()).unwrap_or_default();
        Ok(Box::new(Self {
            metadata: ObjectMeta { name, namespace, uid, resource_version, generation, ..ObjectMeta::default() },
            cause: describe(cause),
            conditions: status.conditions,
        }))
    }
}

/// The cause, in words that stay the same from one version of the object to the next.
fn describe(cause: &str) -> String {
    // A place in the JSON moves with every write, and means nothing to whoever wrote YAML.
    let cause = cause.rsplit_once(" at line ").map_or(cause, |(cause, _)| cause);
    if cause.ends_with("recursion limit exceeded") {
        return "it is nested more than about 120 levels deep".into();
    }
    condition::shorten(cause, MAX_CAUSE_BYTES)
}

/// Lists the objects that can be read. Whoever watches the kind reports the others in their status.
pub async fn list_readable<K>(api: &Api<Parsed<K>>, params: &ListParams) -> kube::Result<Vec<K>>
where
    K: Clone + std::fmt::Debug + DeserializeOwned,
{
    Ok(api.list(params).await?.into_iter().filter_map(|parsed| parsed.0.ok()).collect())
}

impl<K: Resource> Resource for Parsed<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(kind: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(kind)
    }

    fn group(kind: &Self::DynamicType) -> Cow<'_, str> {
        K::group(kind)
    }

    fn version(kind: &Self::DynamicType) -> Cow<'_, str> {
        K::version(kind)
    }

    fn plural(kind: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(kind)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        match &self.0 {
            Ok(object) => object.meta(),
            Err(unreadable) => &unreadable.metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match &mut self.0 {
            Ok(object) => object.meta_mut(),
            Err(unreadable) => &mut unreadable.metadata,
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::api::{ObjectList, WatchEvent};
    use meitner_crds::{Function, Phase, Release};

    use super::*;

    fn function(name: &str, spec: &str) -> String {
        format!(r#"{{"metadata": {{"name": "{name}", "namespace": "n", "resourceVersion": "7"}}, "spec": {spec}}}"#)
    }

    fn cause(spec: &str) -> String {
        let event = format!(r#"{{"type": "ADDED", "object": {}}}"#, function("bad", spec));
        let WatchEvent::Added(Parsed::<Function>(parsed)) = serde_json::from_str(&event).unwrap() else { panic!() };
        parsed.unwrap_err().cause
    }

    #[test]
    fn a_bad_object_leaves_the_rest_of_its_listing_readable() {
        let items = [function("bad", r#"{"idletimeout": 9999999999}"#), function("good", "{}")].join(",");
        let listing = format!(r#"{{"apiVersion": "fission.io/v1", "items": [{items}], "kind": "FunctionList"}}"#);
        let listing: ObjectList<Parsed<Function>> = serde_json::from_str(&listing).unwrap();
        assert_eq!(listing.items[0].meta().resource_version.as_deref(), Some("7"));
        assert_eq!(Vec::from_iter(listing.iter().map(|parsed| parsed.0.is_ok())), [false, true]);
    }

    #[test]
    fn the_cause_names_the_field() {
        assert_eq!(
            cause(r#"{"idletimeout": 9999999999}"#),
            "spec.idletimeout: invalid value: integer `9999999999`, expected i32"
        );
        let unknown = cause(r#"{"InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "microvm"}}}"#);
        assert!(unknown.starts_with("spec.InvokeStrategy.ExecutionStrategy.ExecutorType: unknown variant `microvm`"));
    }

    #[test]
    fn any_depth_of_nesting_fails_only_its_own_object() {
        let deep = format!(r#"{{"podspec": {}1{}}}"#, r#"{"a":"#.repeat(5000), "}".repeat(5000));
        assert_eq!(cause(&deep), "it is nested more than about 120 levels deep");
    }

    #[test]
    fn a_phase_of_a_later_version_costs_only_that_field() {
        let json = r#"{"metadata": {}, "spec": {"commit": "c"}, "status": {"phase": "Paused", "activation": 3}}"#;
        let release = serde_json::from_str::<Parsed<Release>>(json).unwrap().0.unwrap();
        assert_eq!(release.phase(), Phase::default());
        assert_eq!(release.status.unwrap().activation, 3);
    }
}
