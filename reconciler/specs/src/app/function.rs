//! From an entry to its Function, its TimeTrigger and the triggers of its topics.

use std::rc::Rc;

use meitner_crds::validate::{escape, is_subdomain};
use meitner_crds::{Kind, queue};
use meitner_detect::{BUILD_SCRIPT, Serve};
use meitner_wire::digest::sha256;
use serde_json::{Value, json};

use super::Code;
use super::environments::{Environments, Usage};
use super::parse::Entry;
use crate::document::Document;

/// The most requests that a server's pod takes at once.
const SERVER_REQUESTS_PER_POD: u32 = 100;
/// The most requests that a handler's pod takes at once. Each may need a thread or a process.
const HANDLER_REQUESTS_PER_POD: u32 = 20;
/// The most pods of one function.
const MAX_PODS: u32 = 10;

/// How often a failed delivery of a topic's event is repeated before it becomes a dead letter.
const TOPIC_RETRIES: u32 = 3;

const EXECUTOR: &str = "/InvokeStrategy/ExecutionStrategy/ExecutorType";

/// The Function of an entry. The Environment that it needs is noted in `environments`.
pub(super) fn document(entry: &Entry, code: Code, environments: &mut Environments<'_>) -> Document {
    let mut own = Value::Object(entry.fields.spec.clone());
    let is_static = matches!(code.recipe.serve, Serve::Static { .. });
    let is_pooled = !is_static && own.pointer(EXECUTOR).is_none_or(|executor| executor == "poolmgr");

    let mut spec = match &code.recipe.serve {
        Serve::Command(name) | Serve::Handler(name) => json!({"package": {"functionName": name}}),
        Serve::Static { directory, fallback } => {
            let mut spec = json!({"package": {"functionName": directory}, "static": {}});
            if let Some(fallback) = fallback {
                spec["static"] = json!({"fallback": fallback});
            }
            spec
        }
    };
    spec["originalRequest"] = true.into();
    spec["package"]["subpath"] = code.subpath().into();
    if code.recipe.build.is_some() {
        spec["package"]["buildcmd"] = format!("sh {BUILD_SCRIPT}").into();
    }
    let is_handler = matches!(code.recipe.serve, Serve::Handler(_));
    if is_pooled {
        spec["requestsPerPod"] = (if is_handler { HANDLER_REQUESTS_PER_POD } else { SERVER_REQUESTS_PER_POD }).into();
        spec["concurrency"] = MAX_PODS.into();
    }
    if let Some(name) = &code.environment {
        spec["environment"] = json!({"name": name});
    } else if let Some(runtime) = code.recipe.runtime {
        // A waiting pod has its resources before it has a function, so they are its Environment's.
        let resources = if is_pooled { own.as_object_mut().and_then(|own| own.remove("resources")) } else { None };
        let usage = Usage { runtime, is_handler, is_pooled, resources };
        spec["environment"] = json!({"name": environments.name_for(usage, &entry.origin)});
    }

    // What `env` and `secrets` give follows what `spec` has, which so keeps its places.
    let variables = entry
        .fields
        .env
        .iter()
        .map(|(name, value)| (json!({"name": name, "value": value}), format!("/env/{}", escape(name))));
    let secrets = entry
        .fields
        .secrets
        .iter()
        .enumerate()
        .map(|(index, name)| (json!({"secretRef": {"name": name}}), format!("/secrets/{index}")));
    let mut places = append(&mut own, "env", variables);
    places.extend(append(&mut own, "envFrom", secrets));
    json_patch::merge(&mut spec, &own);
    for (field, settings) in [("invocation", &entry.fields.invocation), ("state", &entry.fields.state)] {
        if let Some(settings) = settings {
            spec[field] = settings.clone();
            places.push((format!("/{field}"), format!("/{field}")));
        }
    }
    // After the merge, which would drop the nulls of a schema.
    if let Some(tool) = &entry.fields.tool {
        spec["tool"] = json!(tool);
    }

    let value = json!({"metadata": {"name": entry.name}, "spec": spec});
    let mut document = Document::new(Kind::Function.into(), value, entry.origin.clone());
    let fields = [
        ("/package/subpath", "/path"),
        ("/package/buildcmd", "/build"),
        ("/package/functionName", "/run"),
        ("/package/functionName", "/static"),
        ("/package/functionName", "/handler"),
        ("/environment/name", "/runtime"),
        ("/tool", "/tool"),
        ("/env", "/env"),
        ("/envFrom", "/secrets"),
    ];
    for (field, key) in fields.into_iter().chain(places.iter().map(|(field, key)| (field.as_str(), key.as_str()))) {
        document.patched(&format!("/spec{field}"), entry.origin.within(key));
    }
    document.code = Some(Rc::new(code));
    document
}

/// Adds items to a list of `spec`. For each it gives its pointer there, and the one at which it was written.
fn append(spec: &mut Value, field: &str, items: impl Iterator<Item = (Value, String)>) -> Vec<(String, String)> {
    let mut list = spec[field].as_array().cloned().unwrap_or_default();
    let mut places = Vec::new();
    for (item, written_at) in items {
        places.push((format!("/{field}/{}", list.len()), written_at));
        list.push(item);
    }
    spec[field] = if list.is_empty() { Value::Null } else { list.into() };
    places
}

/// Stands for an entry that has an error, so that what names its function raises no second one.
pub(super) fn placeholder(entry: &Entry) -> Document {
    let mut document =
        Document::new(Kind::Function.into(), json!({"metadata": {"name": entry.name}}), entry.origin.clone());
    document.has_errors = true;
    document.is_placeholder = true;
    document
}

/// The TimeTrigger of an entry that has a schedule. It has the function's name.
pub(super) fn timer(entry: &Entry) -> Option<Document> {
    if entry.has_errors {
        return None;
    }
    let cron = entry.fields.schedule.as_ref()?;
    let value = json!({"metadata": {"name": entry.name}, "spec": {"cron": cron, "functionref": {"name": entry.name}}});
    Some(Document::new(Kind::TimeTrigger.into(), value, entry.origin.within("/schedule")))
}

/// The MessageQueueTriggers of an entry's topics.
pub(super) fn topic_triggers(entry: &Entry) -> Vec<Document> {
    if entry.has_errors {
        return Vec::new();
    }
    let triggers = entry.fields.topics.iter().enumerate().map(|(index, topic)| {
        let spec = json!({
            "messageQueueType": queue::STORE,
            "topic": topic,
            "maxRetries": TOPIC_RETRIES,
            "functionref": {"name": entry.name},
        });
        let value = json!({"metadata": {"name": trigger_name(&entry.name, topic)}, "spec": spec});
        Document::new(Kind::MessageQueueTrigger.into(), value, entry.origin.within(&format!("/topics/{index}")))
    });
    triggers.collect()
}

/// `<function>.<topic>`, with a digest for a topic that no name can hold.
///
/// Events wait in order under their trigger's name, so that must not change with the topic's place in the list.
fn trigger_name(function: &str, topic: &str) -> String {
    let name = format!("{function}.{topic}");
    if is_subdomain(&name) { name } else { format!("{function}.topic-{}", &sha256(topic)[..12]) }
}
