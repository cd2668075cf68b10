//! Kubernetes Events. They are a courtesy: writing one never delays or fails the work.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder};
use meitner_crds::condition::shorten;

const MAX_NOTE_BYTES: usize = 1024;

/// Writes one component's Events in the background, and logs each.
#[derive(Clone)]
pub struct Events {
    client: Client,
    component: &'static str,
}

impl Events {
    /// A writer whose Events come from `component`.
    pub fn new(client: Client, component: &'static str) -> Self {
        Self { client, component }
    }

    /// Records something that went as it should.
    pub fn normal(&self, about: ObjectReference, reason: &str, note: &str) {
        tracing::info!(kind = about.kind, namespace = about.namespace, name = about.name, reason, "{note}");
        self.publish(EventType::Normal, about, reason, note);
    }

    /// Records something that a person should look at.
    pub fn warning(&self, about: ObjectReference, reason: &str, note: &str) {
        tracing::warn!(kind = about.kind, namespace = about.namespace, name = about.name, reason, "{note}");
        self.publish(EventType::Warning, about, reason, note);
    }

    fn publish(&self, type_: EventType, about: ObjectReference, reason: &str, note: &str) {
        let note = Some(shorten(note, MAX_NOTE_BYTES));
        let event = Event { type_, reason: reason.into(), note, action: reason.into(), secondary: None };
        // A recorder that lived on would fold Events with one reason into a series, and keep only the first note.
        let recorder = Recorder::new(self.client.clone(), self.component.into());
        tokio::spawn(async move {
            if let Err(error) = recorder.publish(&event, &about).await {
                tracing::debug!(%error, "cannot write an Event");
            }
        });
    }
}
