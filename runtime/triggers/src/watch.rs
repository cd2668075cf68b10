//! Kubernetes watches. Events are sent one at a time, in order.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::StreamExt;
use http::Method;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, ReplicationController, Service};
use kube::api::{ApiResource, DynamicObject, ObjectMeta, TypeMeta};
use kube::runtime::watcher::{Config, Event};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use meitner_crds::{Bundle, FunctionReference, KubernetesWatchTrigger, KubernetesWatchTriggerSpec};

use crate::call::{Call, set_header};
use crate::record::Reason;
use crate::task::{Trigger, TriggerTask};

impl Trigger for KubernetesWatchTrigger {
    fn all_in(bundle: &Bundle) -> &[Self] {
        &bundle.watch_triggers
    }

    fn with_spec(metadata: ObjectMeta, spec: &KubernetesWatchTriggerSpec) -> Self {
        Self { metadata, spec: spec.clone(), status: None }
    }

    fn function(&self) -> &FunctionReference {
        &self.spec.functionref
    }
}

/// Runs one watch trigger until it is stopped.
pub(crate) async fn run(task: TriggerTask<KubernetesWatchTrigger>, client: Client) {
    let spec = &task.trigger.spec;
    let (namespace, _) = task.key();
    let resource = match spec.kind.to_lowercase().as_str() {
        "service" => ApiResource::erase::<Service>(&()),
        "replicationcontroller" => ApiResource::erase::<ReplicationController>(&()),
        "job" => ApiResource::erase::<Job>(&()),
        _ => ApiResource::erase::<Pod>(&()),
    };
    let selector = Vec::from_iter(spec.labelselector.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
    let api = Api::<DynamicObject>::namespaced_with(client, &namespace, &resource);
    // A listing's items do not say what they are.
    let types = TypeMeta { api_version: resource.api_version.clone(), kind: resource.kind.clone() };
    let events = watcher(api, Config::default().labels(&selector)).default_backoff();
    let mut events = events.modify(|object| object.types = Some(types.clone())).boxed();
    let mut known = SentObjects::default();
    while let Some(Some(event)) = task.stop.run_until_cancelled(events.next()).await {
        let event = match event {
            Ok(event) => event,
            // The watcher resumes, or lists again. Only a listing that fails says that something is wrong.
            Err(error @ watcher::Error::InitialListFailed(_)) => {
                task.halt(Reason::CannotWatch, error.to_string());
                continue;
            }
            Err(error) => {
                tracing::debug!(trigger = ?task.key(), %error, "a watch broke, and is resumed");
                continue;
            }
        };
        if !matches!(event, Event::Init) {
            task.set_running(format!("watching {}", resource.plural));
        }
        for (change, body) in known.changes(event) {
            let mut call = Call { method: Method::POST, body, ..Call::default() };
            set_header(&mut call.headers, "content-type", "application/json");
            set_header(&mut call.headers, "x-kubernetes-event-type", change);
            set_header(&mut call.headers, "x-kubernetes-object-type", &resource.kind);
            task.name_run(&mut call);
            task.call_once(&call).await;
        }
    }
}

/// What the function has been sent, by UID. After a version has expired, it hears only what differs from that.
#[derive(Default)]
struct SentObjects {
    objects: BTreeMap<String, Sent>,
    /// Counts the listings.
    listing: u64,
}

/// The last that the function has heard of one object.
struct Sent {
    version: Option<String>,
    json: Bytes,
    /// The listing in which or after which it was last seen.
    listing: u64,
}

impl SentObjects {
    /// What to send for an event: the type of each change, and its object.
    fn changes(&mut self, event: Event<DynamicObject>) -> Vec<(&'static str, Bytes)> {
        let json = |object: &DynamicObject| Bytes::from(serde_json::to_vec(object).unwrap_or_default());
        match event {
            Event::Init => {
                self.listing += 1;
                Vec::new()
            }
            Event::InitApply(object) | Event::Apply(object) => {
                let version = object.resource_version();
                let json = json(&object);
                let sent = Sent { version: version.clone(), json: json.clone(), listing: self.listing };
                match self.objects.insert(object.uid().unwrap_or_default(), sent) {
                    None => vec![("ADDED", json)],
                    Some(before) if before.version != version => vec![("MODIFIED", json)],
                    Some(_) => Vec::new(),
                }
            }
            Event::Delete(object) => {
                self.objects.remove(&object.uid().unwrap_or_default());
                vec![("DELETED", json(&object))]
            }
            Event::InitDone => {
                let gone = self.objects.extract_if(.., |_, sent| sent.listing != self.listing);
                gone.map(|(_, sent)| ("DELETED", sent.json)).collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_second_listing_yields_only_what_was_missed() {
        let mut known = SentObjects::default();
        let mut list = |objects: &[(&str, &str)]| {
            let object = |(uid, version): &(_, _)| json!({"metadata": {"uid": uid, "resourceVersion": version}});
            let items = objects.iter().map(|it| Event::InitApply(serde_json::from_value(object(it)).unwrap()));
            let events = [Event::Init].into_iter().chain(items).chain([Event::InitDone]);
            let uid = |json: &[u8]| serde_json::from_slice::<Value>(json).unwrap()["metadata"]["uid"].clone();
            let changes = events.flat_map(|event| known.changes(event));
            Vec::from_iter(changes.map(|(change, json)| format!("{change} {}", uid(&json).as_str().unwrap())))
        };
        assert_eq!(list(&[("a", "1"), ("b", "2"), ("c", "3")]), ["ADDED a", "ADDED b", "ADDED c"]);
        assert_eq!(list(&[("a", "1"), ("b", "4"), ("d", "5")]), ["MODIFIED b", "ADDED d", "DELETED c"]);
    }
}
