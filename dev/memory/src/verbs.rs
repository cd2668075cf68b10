//! What each verb does to the store, by the API server's rules.

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::error::ApiError;
use crate::request::{ApiRequest, Target, Verb};
use crate::selector::LabelSelector;
use crate::store::{Key, Store};

const EVENTS: &str = "events.events.k8s.io";
/// The fields of the metadata that a client cannot change.
const SERVER_FIELDS: [&str; 6] = ["name", "namespace", "uid", "creationTimestamp", "generation", "resourceVersion"];

/// Carries out any request but a watch, and returns the answer's body.
pub(crate) fn execute(store: &mut Store, request: ApiRequest) -> Result<Bytes, ApiError> {
    let ApiRequest { verb, target, selector, is_dry_run } = request;
    let name = match &verb {
        Verb::List | Verb::Watch { .. } => return Ok(list(store, &target, &selector)),
        Verb::Create(event) if target.resource == EVENTS => return Ok(event.to_string().into()),
        Verb::Create(object) => object["metadata"]["name"].as_str(),
        _ => target.name.as_deref(),
    };
    let name = name.ok_or_else(|| ApiError::bad_request("the object has no name"))?.to_owned();
    let what = format!("{} {name:?}", target.resource);
    let key = Key { resource: target.resource.clone(), namespace: target.namespace.clone(), name };
    let Some(stored) = store.get(&key).cloned() else {
        return match verb {
            Verb::Create(object) | Verb::Apply(object) => write(store, &key, created(object, &key)?, is_dry_run),
            _ => Err(ApiError::NotFound(what)),
        };
    };
    let old = stored.value();
    let mut proposed = old.clone();
    match verb {
        Verb::Get | Verb::List | Verb::Watch { .. } => return Ok(stored.json.clone()),
        Verb::Create(_) => return Err(ApiError::AlreadyExists(what)),
        Verb::Delete { uid: Some(uid) } if uid != stored.uid() => return Err(ApiError::Conflict(what)),
        Verb::Delete { .. } => {
            store.delete(&stored)?;
            return Ok(stored.json.clone());
        }
        Verb::Replace(object) | Verb::Apply(object) => proposed = object,
        Verb::MergePatch(patch) => json_patch::merge(&mut proposed, &patch),
        Verb::JsonPatch(patch) => json_patch::patch(&mut proposed, &patch)?,
    }
    for precondition in ["resourceVersion", "uid"] {
        let expected = &proposed["metadata"][precondition];
        if !expected.is_null() && *expected != old["metadata"][precondition] {
            return Err(ApiError::Conflict(what));
        }
    }
    let new = updated(&old, proposed, target.is_status)?;
    // A write that changes nothing makes no new version, and wakes no watch.
    if new == old { Ok(stored.json.clone()) } else { write(store, &key, new, is_dry_run) }
}

fn list(store: &Store, collection: &Target, selector: &LabelSelector) -> Bytes {
    let selected = store.list(collection).filter(|object| selector.matches(&object.metadata));
    let items: Vec<_> = selected.map(|object| object.value()).collect();
    json!({"metadata": {"resourceVersion": store.revision.borrow().to_string()}, "items": items}).to_string().into()
}

fn write(store: &mut Store, key: &Key, object: Value, is_dry_run: bool) -> Result<Bytes, ApiError> {
    if is_dry_run {
        return Ok(object.to_string().into());
    }
    Ok(store.put(&key.resource, object)?.json.clone())
}

/// A new object as it is stored: with an identity, and with no status.
fn created(mut object: Value, key: &Key) -> Result<Value, ApiError> {
    set_status(&mut object, None)?;
    let metadata = &mut object["metadata"];
    metadata["name"] = json!(key.name);
    metadata["namespace"] = json!(key.namespace);
    metadata["uid"] = json!(Uuid::new_v4().to_string());
    metadata["creationTimestamp"] = json!(format!("{:.0}", Timestamp::now()));
    metadata["generation"] = json!(1);
    Ok(object)
}

/// An object after a write. One to the status changes nothing else, and any other leaves the status alone.
fn updated(old: &Value, mut proposed: Value, is_status: bool) -> Result<Value, ApiError> {
    if is_status {
        let mut new = old.clone();
        set_status(&mut new, proposed.get("status"))?;
        return Ok(new);
    }
    set_status(&mut proposed, old.get("status"))?;
    for field in SERVER_FIELDS {
        proposed["metadata"][field] = old["metadata"][field].clone();
    }
    if proposed["spec"] != old["spec"] {
        proposed["metadata"]["generation"] = json!(old["metadata"]["generation"].as_u64().unwrap_or(0) + 1);
    }
    Ok(proposed)
}

fn set_status(object: &mut Value, status: Option<&Value>) -> Result<(), ApiError> {
    let is_object = object["metadata"].is_object();
    let (true, Some(fields)) = (is_object, object.as_object_mut()) else {
        return Err(ApiError::bad_request("it is not an object with metadata"));
    };
    match status {
        Some(status) => fields.insert("status".into(), status.clone()),
        None => fields.remove("status"),
    };
    Ok(())
}
