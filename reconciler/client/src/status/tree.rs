//! Arranges objects as a tree, and sums up the state of each. No I/O.

use std::collections::{HashMap, HashSet};

use kube::api::ObjectMeta;
use meitner_crds::condition::{self, Condition, READY, STALLED};
use meitner_crds::track::Share;
use meitner_crds::{Kind, names, owner};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One object, and those that belong to it.
#[derive(Debug, PartialEq, Serialize)]
pub struct Node {
    /// The name of the object's kind.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// `Ready`, `Working` or `Stalled`; for a Release or a WorkflowRun, its phase.
    pub state: String,
    /// One line on what it serves, or on why it does not.
    pub message: String,
    /// A Repository's Releases, Previews and objects, or a Function's triggers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Node>,
}

/// An object of any kind.
pub(crate) struct Object<'a> {
    pub kind: &'a str,
    pub metadata: ObjectMeta,
    /// Its `spec` and its `status`.
    pub body: Value,
}

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
struct ObjectId<'a> {
    kind: &'a str,
    name: &'a str,
}

/// The words of [`held_by`] for each Release that has them, by its name.
type Holds = HashMap<String, String>;

/// Puts each object under its parent, and gives those that have none. Siblings keep their order.
pub(crate) fn build(objects: &[Object<'_>]) -> Vec<Node> {
    let known = HashSet::<_>::from_iter(objects.iter().map(Object::id));
    let holds = holds(objects);
    let mut children = HashMap::<_, Vec<_>>::new();
    for object in objects.iter().filter(|object| object.is_shown(objects, &holds)) {
        let parent = object.possible_parents().into_iter().find(|parent| known.contains(parent));
        children.entry(parent).or_default().push(object);
    }
    nodes_under(None, &children, &holds)
}

/// Says how much unfinished work stays on a replaced Release, if any does.
pub fn held_by(share: &Share) -> Option<String> {
    let held = share.held.as_ref()?;
    let counts = [(held.runs, "run"), (held.jobs, "job")].into_iter().filter(|(count, _)| *count > 0);
    let words =
        Vec::from_iter(counts.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" })));
    if words.is_empty() { None } else { Some(format!("held by {}", words.join(" and "))) }
}

fn holds(objects: &[Object<'_>]) -> Holds {
    let repositories = objects.iter().filter(|object| object.kind == "Repository");
    let shares =
        repositories.flat_map(|it| Vec::<Share>::deserialize(&it.body["status"]["serving"]).unwrap_or_default());
    shares.filter_map(|share| Some((share.release.clone(), held_by(&share)?))).collect()
}

fn nodes_under<'a>(
    parent: Option<ObjectId<'a>>,
    children: &HashMap<Option<ObjectId<'a>>, Vec<&'a Object<'a>>>,
    holds: &Holds,
) -> Vec<Node> {
    let node = |object: &&'a Object<'a>| {
        let id = object.id();
        let conditions = Vec::<Condition>::deserialize(&object.body["status"]["conditions"]).unwrap_or_default();
        Node {
            kind: id.kind.to_owned(),
            name: id.name.to_owned(),
            state: object.state(&conditions).to_owned(),
            message: join([Some(object.message(&conditions).as_str()), object.hold(holds)]),
            children: nodes_under(Some(id), children, holds),
        }
    };
    children.get(&parent).into_iter().flatten().map(node).collect()
}

impl Object<'_> {
    fn id(&self) -> ObjectId<'_> {
        ObjectId { kind: self.kind, name: self.metadata.name.as_deref().unwrap_or_default() }
    }

    fn text(&self, pointer: &str) -> Option<&str> {
        self.body.pointer(pointer)?.as_str()
    }

    /// The objects that it may be shown under, the best first.
    fn possible_parents(&self) -> Vec<ObjectId<'_>> {
        let repository = |name| ObjectId { kind: "Repository", name };
        let mut parents = Vec::new();
        if let Some(kind) = Kind::named(self.kind) {
            if let Some(field) = kind.parent() {
                parents.extend(self.text(field.pointer).map(|name| ObjectId { kind: field.kind.name(), name }));
            }
        } else {
            parents.extend(self.text("/spec/repository").map(repository));
        }
        if self.kind != "Repository" {
            parents.extend(owner::label(&self.metadata, names::REPOSITORY).map(repository));
        }
        parents
    }

    fn hold<'h>(&self, holds: &'h Holds) -> Option<&'h str> {
        if self.kind == "Release" { holds.get(self.id().name).map(String::as_str) } else { None }
    }

    /// Whether it is in the tree. Of the Releases, only production's live, warming, newest and held ones are.
    fn is_shown(&self, all: &[Object<'_>], holds: &Holds) -> bool {
        if self.kind != "Release" || self.hold(holds).is_some() {
            return true;
        }
        let spec = &self.body["spec"];
        let is_later = |other: &Object<'_>| {
            let other = &other.body["spec"];
            other["repository"] == spec["repository"] && other["sequence"].as_u64() > spec["sequence"].as_u64()
        };
        spec["sandbox"].is_null()
            && (matches!(self.text("/status/phase"), Some("Live" | "Warming")) || !all.iter().any(is_later))
    }

    fn state(&self, conditions: &[Condition]) -> &str {
        match self.text("/status/phase") {
            Some(phase) => phase,
            None if condition::is_true(conditions, READY) => "Ready",
            None if condition::is_true(conditions, STALLED) => "Stalled",
            None => "Working",
        }
    }

    fn message(&self, conditions: &[Condition]) -> String {
        let is_ready = condition::is_true(conditions, READY);
        let cause = condition::find(conditions, READY).and_then(|ready| ready.message.lines().next());
        match self.kind {
            "Release" if matches!(self.state(conditions), "Live" | "Superseded") => join([self.text("/spec/subject")]),
            "Release" => join([self.text("/spec/subject"), cause]),
            "Preview" if is_ready => join([self.text("/status/url")]),
            "Function" if is_ready => match self.body["status"]["activePods"].as_u64().unwrap_or(0) {
                1 => "1 pod".to_owned(),
                count => format!("{count} pods"),
            },
            _ => {
                let last_error = self.text("/status/lastError").map(|error| format!("last error: {error}"));
                join([cause, last_error.as_deref()])
            }
        }
    }
}

/// Joins the parts of a message that are not absent or empty.
fn join<const N: usize>(parts: [Option<&str>; N]) -> String {
    Vec::from_iter(parts.into_iter().flatten().filter(|part| !part.is_empty())).join("; ")
}

impl Node {
    /// Whether it and all below it are ready. A failed Release counts through its Repository, and a run not at all.
    pub fn is_healthy(&self) -> bool {
        let is_exempt = matches!(self.kind.as_str(), "Release" | "WorkflowRun");
        (self.state == "Ready" || is_exempt) && self.children.iter().all(Self::is_healthy)
    }

    /// The rows of a table that draws it and all below it: the object, its state and its message.
    pub fn rows(&self) -> Vec<[String; 3]> {
        let mut rows = Vec::new();
        self.add_rows("", "", &mut rows);
        rows
    }

    /// Adds its own row, which begins with `lead`, and those below it, which begin with `indent`.
    fn add_rows(&self, lead: &str, indent: &str, rows: &mut Vec<[String; 3]>) {
        rows.push([format!("{lead}{} {}", self.kind, self.name), self.state.clone(), self.message.clone()]);
        for (index, child) in self.children.iter().enumerate() {
            let is_last = index + 1 == self.children.len();
            let (branch, trunk) = if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            child.add_rows(&format!("{indent}{branch}"), &format!("{indent}{trunk}"), rows);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// An object that is labelled as the Repository `shop`'s.
    fn object(kind: &'static str, name: &str, spec: Value, status: Value) -> Object<'static> {
        let metadata = serde_json::from_value(json!({"name": name, "labels": {names::REPOSITORY: "shop"}})).unwrap();
        Object { kind, metadata, body: json!({"spec": spec, "status": status}) }
    }

    fn status(condition: &str) -> Value {
        let time = "2026-01-01T00:00:00Z";
        json!({"conditions": [{"type": condition, "status": "True", "reason": "", "message": "", "lastTransitionTime": time}]})
    }

    fn release(sequence: u32, phase: &str) -> Object<'static> {
        let spec = json!({"repository": "shop", "sequence": sequence, "subject": "Fix it"});
        object("Release", &format!("shop-{sequence}"), spec, json!({"phase": phase}))
    }

    #[test]
    fn each_object_is_under_the_nearest_one_that_exists() {
        let calls = |name| json!({"functionref": {"name": name}});
        let roots = build(&[
            object("Repository", "shop", json!({}), status(READY)),
            release(1, "Superseded"),
            release(2, "Live"),
            release(3, "Failed"),
            object("Function", "web", json!({}), status(READY)),
            object("HTTPTrigger", "web", calls("web"), status(READY)),
            object("TimeTrigger", "daily", calls("gone"), json!({"lastError": "404"})),
            object("CanaryConfig", "web", json!({"trigger": "web"}), status(STALLED)),
        ]);
        let lines = Vec::from_iter(roots.iter().flat_map(Node::rows).map(|row| row.join("|")));
        let expected = [
            "Repository shop|Ready|",
            "├─ Release shop-2|Live|Fix it",
            "├─ Release shop-3|Failed|Fix it",
            "├─ Function web|Ready|0 pods",
            "│  └─ HTTPTrigger web|Ready|",
            "│     └─ CanaryConfig web|Stalled|",
            "└─ TimeTrigger daily|Working|last error: 404",
        ];
        assert_eq!(lines, expected);
    }

    #[test]
    fn a_replaced_release_is_shown_while_work_stays_on_it() {
        let serving = json!([
            {"release": "shop-3", "weight": 100},
            {"release": "shop-2"},
            {"release": "shop-1", "held": {"jobs": 1, "runs": 20}},
        ]);
        let repository = object("Repository", "shop", json!({}), json!({"serving": serving}));
        let roots = build(&[repository, release(1, "Superseded"), release(2, "Superseded"), release(3, "Live")]);
        let lines = Vec::from_iter(roots[0].children.iter().map(|node| format!("{}: {}", node.name, node.message)));
        assert_eq!(lines, ["shop-1: Fix it; held by 20 runs and 1 job", "shop-3: Fix it"]);
    }

    #[test]
    fn a_repository_is_healthy_only_if_its_objects_are() {
        let is_healthy = |condition| {
            let function = object("Function", "web", json!({}), status(condition));
            build(&[object("Repository", "shop", json!({}), status(READY)), release(1, "Live"), function])[0]
                .is_healthy()
        };
        assert!(is_healthy(READY));
        assert!(!is_healthy(STALLED));
    }
}
