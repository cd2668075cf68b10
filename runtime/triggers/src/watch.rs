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

use crate::call::{Call, set};
use crate::crew::{Duty, Trigger};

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

pub(crate) async fn run(duty: Duty<KubernetesWatchTrigger>, client: Client) {
    let (spec, namespace) = (&duty.trigger.spec, duty.key().0);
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
    let (mut events, mut known) =
        (events.modify(|object| object.types = Some(types.clone())).boxed(), Known::default());
    while let Some(Some(event)) = duty.stop.run_until_cancelled(events.next()).await {
        let event = match event {
            Ok(event) => event,
            // The watcher resumes, or lists again. Only a listing that fails says that something is wrong.
            Err(error @ watcher::Error::InitialListFailed(_)) => {
                duty.halted("CannotWatch", error.to_string());
                continue;
            }
            Err(_) => continue,
        };
        if !matches!(event, Event::Init) {
            duty.running(format!("watching {}", resource.plural));
        }
        for (change, body) in known.changes(event) {
            let mut call = Call { method: Method::POST, body, ..Call::default() };
            set(&mut call.headers, "content-type", "application/json");
            set(&mut call.headers, "x-kubernetes-event-type", change);
            set(&mut call.headers, "x-kubernetes-object-type", &resource.kind);
            duty.call_once(&call).await;
        }
    }
}

/// What the function has been told, by UID. After a version has expired, it hears only what differs from that.
#[derive(Default)]
struct Known {
    objects: BTreeMap<String, Told>,
    listing: u64,
}

struct Told {
    version: Option<String>,
    json: Bytes,
    listing: u64,
}

impl Known {
    fn changes(&mut self, event: Event<DynamicObject>) -> Vec<(&'static str, Bytes)> {
        let json = |object: &DynamicObject| Bytes::from(serde_json::to_vec(object).unwrap_or_default());
        match event {
            Event::Init => {
                self.listing += 1;
                Vec::new()
            }
            Event::InitApply(object) | Event::Apply(object) => {
                let (version, json) = (object.resource_version(), json(&object));
                let told = Told { version: version.clone(), json: json.clone(), listing: self.listing };
                match self.objects.insert(object.uid().unwrap_or_default(), told) {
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
                let gone = self.objects.extract_if(.., |_, told| told.listing != self.listing);
                gone.map(|(_, told)| ("DELETED", told.json)).collect()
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
        let mut known = Known::default();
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
