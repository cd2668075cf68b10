//! Building the specs of function and build pods, and laying users' parts over them.

use meitner_crds::Raw;
use meitner_wire::fetcher::{BINARY, Flags, POD_UID_ENV, PORT};
use serde::Serialize;
use serde_json::{Value, json};

/// The name of the sidecar's container.
pub const FETCHER: &str = "fetcher";

/// How to run our sidecar.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Fetcher {
    /// The image that holds its binary.
    pub image: String,
    /// Its `imagePullPolicy`.
    pub pull_policy: String,
    /// The Secrets to pull it with, which must be in each namespace that runs functions.
    pub pull_secrets: Vec<String>,
    /// Its requests and limits.
    pub resources: Value,
}

impl Fetcher {
    /// A container with no privileges that runs the fetcher's binary.
    pub fn container(&self, name: &str, args: &[String], mounts: Value) -> Value {
        json!({
            "name": name,
            "image": self.image,
            "imagePullPolicy": self.pull_policy,
            "command": [BINARY],
            "args": args,
            "resources": self.resources,
            "volumeMounts": mounts,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "runAsNonRoot": true,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        })
    }

    /// Adds the sidecar, after users' parts are merged: of what they say about it, only `resources` counts.
    pub fn add_to(&self, pod: &mut Value, flags: &Flags, mounts: Value) {
        let mut sidecar = self.container(FETCHER, &flags.to_args(), mounts);
        sidecar["env"] = json!([{"name": POD_UID_ENV, "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}]);
        sidecar["ports"] = json!([{"name": "fetcher", "containerPort": PORT}]);
        if let Some(containers) = pod["containers"].as_array_mut() {
            for given in containers.extract_if(.., |container| container["name"] == FETCHER) {
                merge(&mut sidecar["resources"], &given["resources"]);
            }
            containers.push(sidecar);
        }
        merge(pod, &pull_secrets(self.pull_secrets.iter().map(String::as_str)));
    }
}

/// A pod with one container, no token, and no way to gain privileges.
pub fn base(name: &str, image: &str) -> Value {
    json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": name,
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {"allowPrivilegeEscalation": false},
        }],
    })
}

/// A part of a pod's spec that names these Secrets for pulling images. Empty names are left out.
pub fn pull_secrets<'a>(names: impl IntoIterator<Item = &'a str>) -> Value {
    let references = names.into_iter().filter(|name| !name.is_empty()).map(|name| json!({"name": name}));
    json!({"imagePullSecrets": Vec::from_iter(references)})
}

/// Merges a user's container over the pod's first one, whatever name it gives.
pub fn merge_container(pod: &mut Value, container: &Value) {
    let main = &mut pod["containers"][0];
    let name = main["name"].clone();
    merge(main, container);
    main["name"] = name;
}

/// Merges a user's pod spec. A container with no name or with one of `aliases` means the pod's first.
pub fn merge_pod(pod: &mut Value, given: &Raw, aliases: &[&str]) {
    let mut given = Value::Object(given.0.clone());
    for container in
        given.get_mut("containers").and_then(Value::as_array_mut).into_iter().flatten().filter(|it| it.is_object())
    {
        if container["name"].as_str().is_none_or(|name| name.is_empty() || aliases.contains(&name)) {
            container["name"] = pod["containers"][0]["name"].clone();
        }
    }
    merge(pod, &given);
}

/// A strategic merge: objects by key, lists of named things by name. Go's zero values change nothing.
pub fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (_, Value::Null) => {}
        // Validation refuses this. Whoever builds a pod must still be able to count on its first container.
        (Value::Array(_), over) if !over.is_array() => {}
        (base, Value::Object(fields)) => {
            if !base.is_object() {
                *base = json!({});
            }
            for (key, value) in fields.iter().filter(|(_, value)| !is_zero(value)) {
                match (&mut base[key], value, identity(key)) {
                    (Value::Array(items), Value::Array(more), Some(by)) => {
                        merge_list(items, more, by, key == "env" || key == "volumes")
                    }
                    (slot, value, _) => merge(slot, value),
                }
            }
        }
        (base, other) => *base = other.clone(),
    }
}

/// `whole` is for things that take one of several forms, which a merge would mix.
fn merge_list(items: &mut Vec<Value>, more: &[Value], by: &str, whole: bool) {
    for item in more {
        match items.iter_mut().find(|known| !item[by].is_null() && known[by] == item[by]) {
            Some(known) if whole => *known = item.clone(),
            Some(known) => merge(known, item),
            None => items.push(item.clone()),
        }
    }
}

fn identity(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "volumes" | "env" | "imagePullSecrets" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "ports" => Some("containerPort"),
        "envFrom" => Some("configMapRef"),
        _ => None,
    }
}

fn is_zero(value: &Value) -> bool {
    value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(given: Value) -> Value {
        let mut pod = base("node", "stock");
        merge_container(&mut pod, &json!({"name": "", "env": [{"name": "A", "value": "1"}]}));
        merge_pod(&mut pod, &serde_json::from_value(given).unwrap(), &[]);
        Fetcher { image: "ours".into(), ..Fetcher::default() }.add_to(&mut pod, &Flags::default(), json!([]));
        pod
    }

    #[test]
    fn containers_merge_by_name_and_others_are_added() {
        let env = json!([{"name": "A", "valueFrom": {"secretKeyRef": {}}}, {"name": "B", "value": "2"}]);
        let pod = merged(json!({"containers": [{"name": "node", "image": "", "env": env}, {"name": "proxy"}]}));
        assert_eq!(pod["containers"][0]["image"], "stock");
        assert_eq!(pod["containers"][0]["env"], env);
        assert_eq!(pod["containers"][1]["name"], "proxy");
    }

    #[test]
    fn nothing_takes_the_place_of_the_containers() {
        for containers in [json!("node"), json!({"name": "node"}), json!(0), json!(false)] {
            let pod = merged(json!({"containers": containers}));
            assert_eq!(pod["containers"][0]["image"], "stock");
        }
    }

    #[test]
    fn only_resources_reach_the_fetcher() {
        let given = json!({"name": "fetcher", "image": "theirs", "resources": {"limits": {"cpu": "1"}}});
        let pod = merged(json!({"containers": [given]}));
        assert_eq!(pod["containers"][1]["image"], "ours");
        assert_eq!(pod["containers"][1]["resources"]["limits"]["cpu"], "1");
    }
}
