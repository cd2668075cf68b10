//! A namespace's objects as one tree. No I/O.

use std::collections::{HashMap, HashSet};

use kube::ResourceExt;
use kube::api::DynamicObject;
use meitner_crds::condition::{self, Condition, READY, STALLED};
use meitner_crds::{names, owner};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, PartialEq, Serialize)]
pub struct Node {
    pub kind: String,
    pub name: String,
    /// `Ready`, `Working` or `Stalled`; for a Release, its phase.
    pub state: String,
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Node>,
}

/// Each Repository has its Releases, Previews and objects, and each Function its triggers. The rest stands beside them.
pub fn grow(objects: &[DynamicObject]) -> Vec<Node> {
    let parents = Vec::from_iter(objects.iter().map(parent));
    let position = |object: &DynamicObject| (kind(object).to_owned(), object.name_any());
    let known = HashSet::<_>::from_iter(objects.iter().map(position));
    let mut children = HashMap::<_, Vec<_>>::new();
    for (object, parent) in objects.iter().zip(parents).filter(|(object, _)| is_current(object, objects)) {
        children.entry(parent.into_iter().find(|parent| known.contains(parent))).or_default().push(object);
    }
    below(None, &children)
}

type Position = (String, String);

fn below(parent: Option<Position>, all: &HashMap<Option<Position>, Vec<&DynamicObject>>) -> Vec<Node> {
    let node = |object: &&DynamicObject| {
        let (kind, name, (state, message)) = (kind(object).to_owned(), object.name_any(), standing(object));
        Node { children: below(Some((kind.clone(), name.clone())), all), kind, name, state, message }
    };
    all.get(&parent).into_iter().flatten().map(node).collect()
}

fn kind(object: &DynamicObject) -> &str {
    object.types.as_ref().map_or("", |types| &types.kind)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The candidates, best first.
fn parent(object: &DynamicObject) -> Vec<Position> {
    let spec = &object.data["spec"];
    let (function, route, repository) =
        (text(&spec["functionref"]["name"]), text(&spec["trigger"]), text(&spec["repository"]));
    let marked =
        owner::label(&object.metadata, names::REPOSITORY).filter(|_| kind(object) != "Repository").unwrap_or_default();
    let candidates =
        [("Function", function), ("HTTPTrigger", route), ("Repository", repository), ("Repository", marked)];
    candidates.map(|(kind, name)| (kind.to_owned(), name.to_owned())).into()
}

/// Of Releases, only the one that serves and the newest tell of today. A preview's show in its own line.
fn is_current(object: &DynamicObject, all: &[DynamicObject]) -> bool {
    let spec = &object.data["spec"];
    let is_later = |other: &DynamicObject| {
        let other = &other.data["spec"];
        other["repository"] == spec["repository"] && other["sequence"].as_u64() > spec["sequence"].as_u64()
    };
    kind(object) != "Release"
        || (spec["sandbox"].is_null() && (object.data["status"]["phase"] == "Live" || !all.iter().any(is_later)))
}

fn standing(object: &DynamicObject) -> (String, String) {
    let (spec, status) = (&object.data["spec"], &object.data["status"]);
    let conditions = Vec::<Condition>::deserialize(&status["conditions"]).unwrap_or_default();
    let is_ready = condition::is_true(&conditions, READY);
    let state = match status["phase"].as_str() {
        Some(phase) => phase,
        None if is_ready => "Ready",
        None if condition::is_true(&conditions, STALLED) => "Stalled",
        None => "Working",
    };
    let said = condition::find(&conditions, READY).and_then(|ready| ready.message.lines().next()).unwrap_or_default();
    let parts = match kind(object) {
        "Release" if matches!(state, "Live" | "Superseded") => [text(&spec["subject"]).to_owned(), String::new()],
        "Release" => [text(&spec["subject"]).to_owned(), said.to_owned()],
        "Preview" if is_ready => [text(&status["url"]).to_owned(), String::new()],
        "Function" if is_ready => {
            [crate::specs::count(status["activePods"].as_u64().unwrap_or(0) as usize, "pod"), String::new()]
        }
        _ => [
            said.to_owned(),
            status["lastError"].as_str().map(|error| format!("last error: {error}")).unwrap_or_default(),
        ],
    };
    (state.to_owned(), Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("; "))
}

impl Node {
    pub fn is_well(&self) -> bool {
        (self.state == "Ready" || self.kind == "Release") && self.children.iter().all(Self::is_well)
    }

    /// `lead` begins this node's line, and `indent` those below it.
    pub fn rows(&self, lead: &str, indent: &str) -> Vec<[String; 3]> {
        let own = [format!("{lead}{} {}", self.kind, self.name), self.state.clone(), self.message.clone()];
        let below = self.children.iter().enumerate().flat_map(|(index, child)| {
            let (branch, trunk) =
                if index + 1 == self.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            child.rows(&format!("{indent}{branch}"), &format!("{indent}{trunk}"))
        });
        [own].into_iter().chain(below).collect()
    }
}
