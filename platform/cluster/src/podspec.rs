//! Builds the specs of function and build pods, and lays users' parts over them.

use k8s_openapi::api::core::v1::{
    Capabilities, Container, ContainerPort, EmptyDirVolumeSource, EnvVar, EnvVarSource, LifecycleHandler,
    LocalObjectReference, ObjectFieldSelector, PodSecurityContext, PodSpec, SeccompProfile, SecurityContext, Volume,
    VolumeMount,
};
use meitner_crds::Raw;
use meitner_wire::fetcher::{BINARY, Flags, POD_UID_ENV};
use serde::{Deserialize, Serialize};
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
    /// The only architecture that the image is for, if it is not for all of the cluster's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub architecture: Option<String>,
}

impl Fetcher {
    /// A container with no privileges that runs the fetcher's binary. It has no `resources` yet.
    pub fn container(&self, name: &str, args: Vec<String>, mounts: Vec<VolumeMount>) -> Container {
        Container {
            name: name.to_owned(),
            image: Some(self.image.clone()),
            image_pull_policy: Some(self.pull_policy.clone()),
            command: Some(vec![BINARY.into()]),
            args: Some(args),
            volume_mounts: Some(mounts),
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            security_context: Some(SecurityContext {
                run_as_non_root: Some(true),
                allow_privilege_escalation: Some(false),
                read_only_root_filesystem: Some(true),
                capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
                ..SecurityContext::default()
            }),
            ..Container::default()
        }
    }

    fn with_resources(&self, container: Container) -> Value {
        let mut container = json!(container);
        container["resources"] = self.resources.clone();
        container
    }
}

/// A pod's spec, made by merging parts in order. Its first container is the main one.
///
/// Our parts are typed. Users' parts stay JSON, because they are partial and may have fields of a later Kubernetes, so
/// the whole is JSON too. The digests that name pods are taken of that JSON.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct PodSpecBuilder(Value);

impl PodSpecBuilder {
    /// Begins with one container, no token, and no way to gain privileges.
    pub fn new(name: &str, image: &str) -> Self {
        let container = Container {
            name: name.to_owned(),
            image: Some(image.to_owned()),
            image_pull_policy: Some("IfNotPresent".into()),
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            security_context: Some(SecurityContext { allow_privilege_escalation: Some(false), ..Default::default() }),
            ..Container::default()
        };
        let seccomp_profile = Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None });
        Self(json!(PodSpec {
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            security_context: Some(PodSecurityContext { seccomp_profile, ..Default::default() }),
            containers: vec![container],
            ..PodSpec::default()
        }))
    }

    /// Merges the fields that `part` sets.
    pub fn merge(&mut self, part: PodSpec) {
        merge(&mut self.0, &json!(part));
    }

    /// Merges the fields that `part` sets into the main container, which keeps its name.
    pub fn merge_container(&mut self, part: Container) {
        self.merge_given_container(&part);
    }

    /// Merges a user's container into the main one, which keeps its name.
    pub fn merge_given_container(&mut self, given: &impl Serialize) {
        let main = &mut self.0["containers"][0];
        let name = main["name"].clone();
        merge(main, &json!(given));
        main["name"] = name;
    }

    /// Merges a user's requests and limits into the main container.
    pub fn merge_given_resources(&mut self, resources: &impl Serialize) {
        self.merge_given_container(&json!({"resources": resources}));
    }

    /// Merges a user's pod spec. A container with no name, or with one of `aliases`, means the main one.
    pub fn merge_given_pod(&mut self, given: &Raw, aliases: &[&str]) {
        let mut given = Value::Object(given.0.clone());
        let containers = given.get_mut("containers").and_then(Value::as_array_mut).into_iter().flatten();
        for container in containers.filter(|container| container.is_object()) {
            if container["name"].as_str().is_none_or(|name| name.is_empty() || aliases.contains(&name)) {
                container["name"] = json!(self.main_container());
            }
        }
        merge(&mut self.0, &given);
    }

    /// Adds volumes. One that has the name of another takes its place.
    pub fn add_volumes(&mut self, volumes: impl IntoIterator<Item = Volume>) {
        self.merge(PodSpec { volumes: Some(Vec::from_iter(volumes)), ..PodSpec::default() });
    }

    /// Mounts volumes in the main container.
    pub fn add_mounts(&mut self, mounts: impl IntoIterator<Item = VolumeMount>) {
        self.merge_container(Container { volume_mounts: Some(Vec::from_iter(mounts)), ..Container::default() });
    }

    /// Gives the main container a variable, unless it has one of that name. It comes first, so others may refer to it.
    pub fn default_variable(&mut self, name: &str, value: &str) {
        let main = &mut self.0["containers"][0];
        let mut variables = main["env"].as_array().cloned().unwrap_or_default();
        if variables.iter().all(|variable| variable["name"] != name) {
            variables.insert(0, json!({"name": name, "value": value}));
            main["env"] = variables.into();
        }
    }

    /// Adds a Secret to pull images with, unless its name is empty.
    pub fn add_pull_secret(&mut self, name: &str) {
        if !name.is_empty() {
            let secrets = vec![LocalObjectReference { name: name.to_owned() }];
            self.merge(PodSpec { image_pull_secrets: Some(secrets), ..PodSpec::default() });
        }
    }

    /// Sets `restartPolicy`, whatever a user's part has said.
    pub fn set_restart_policy(&mut self, policy: &str) {
        self.0["restartPolicy"] = json!(policy);
    }

    /// Adds an init container that runs the fetcher's binary with `args`.
    pub fn add_fetcher_init(&mut self, fetcher: &Fetcher, name: &str, args: Vec<String>, mounts: Vec<VolumeMount>) {
        let container = fetcher.with_resources(fetcher.container(name, args, mounts));
        merge(&mut self.0, &json!({"initContainers": [container]}));
    }

    /// Adds the sidecar. Call it after users' parts are merged: of what they say about it, only `resources` counts.
    pub fn add_fetcher(&mut self, fetcher: &Fetcher, flags: &Flags, mounts: Vec<VolumeMount>) {
        let uid = EnvVarSource { field_ref: Some(field_ref("metadata.uid")), ..EnvVarSource::default() };
        let mut sidecar = fetcher.with_resources(Container {
            env: Some(vec![EnvVar { name: POD_UID_ENV.into(), value: None, value_from: Some(uid) }]),
            ports: Some(vec![port("fetcher", flags.port)]),
            ..fetcher.container(FETCHER, flags.to_args(), mounts)
        });
        if let Some(containers) = self.0["containers"].as_array_mut() {
            for given in containers.extract_if(.., |container| container["name"] == FETCHER) {
                merge(&mut sidecar["resources"], &given["resources"]);
            }
            containers.push(sidecar);
        }
        for name in &fetcher.pull_secrets {
            self.add_pull_secret(name);
        }
        if let Some(architecture) = &fetcher.architecture {
            merge(&mut self.0, &json!({"nodeSelector": {"kubernetes.io/arch": architecture}}));
        }
    }

    /// Adds what the `restricted` Pod Security Standard asks for, wherever a user's part has said nothing.
    pub fn restrict(&mut self) {
        set_default(&mut self.0, &["securityContext", "runAsNonRoot"], json!(true));
        for list in ["initContainers", "containers"] {
            for container in self.0.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                set_default(container, &["securityContext", "allowPrivilegeEscalation"], json!(false));
                set_default(container, &["securityContext", "capabilities", "drop"], json!(["ALL"]));
            }
        }
    }

    /// Has the scheduler prefer any other node to these. It goes on choosing a lost node for most of a minute.
    pub fn avoid_nodes(&mut self, nodes: &[String]) {
        if nodes.is_empty() {
            return;
        }
        let path = ["affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution"];
        if let Some(Value::Array(terms)) = set_default(&mut self.0, &path, json!([])) {
            // A requirement on a field takes one value.
            let others =
                nodes.iter().map(|node| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]}));
            terms.push(json!({"weight": 100, "preference": {"matchFields": Vec::from_iter(others)}}));
        }
    }

    /// Replaces the main container's `preStop` hook.
    pub fn set_stop_hook(&mut self, hook: LifecycleHandler) {
        if let Some(present) = set_default(&mut self.0["containers"][0], &["lifecycle", "preStop"], Value::Null) {
            *present = json!(hook);
        }
    }

    /// The name of the main container.
    pub fn main_container(&self) -> &str {
        self.0["containers"][0]["name"].as_str().unwrap_or_default()
    }

    /// The spec as it stands, with all that users wrote.
    pub fn as_json(&self) -> &Value {
        &self.0
    }

    /// Calls `rename` with each ConfigMap's name, wherever the spec has one.
    pub fn rename_config_maps(&mut self, rename: &mut impl FnMut(&mut String)) {
        rename_config_maps(&mut self.0, false, rename);
    }

    /// Parses the spec, which fails if a user's part has a value of the wrong type.
    pub fn build(&self) -> serde_json::Result<PodSpec> {
        PodSpec::deserialize(&self.0)
    }
}

/// An empty directory on the node's disk.
pub fn empty_dir(name: &str) -> Volume {
    Volume { name: name.to_owned(), empty_dir: Some(EmptyDirVolumeSource::default()), ..Volume::default() }
}

/// An empty directory in memory, for what must not reach a disk.
pub fn memory_dir(name: &str) -> Volume {
    let source = EmptyDirVolumeSource { medium: Some("Memory".into()), size_limit: None };
    Volume { name: name.to_owned(), empty_dir: Some(source), ..Volume::default() }
}

/// A writable mount of a whole volume.
pub fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.to_owned(), mount_path: path.to_owned(), ..VolumeMount::default() }
}

/// A named port of a container.
pub fn port(name: &str, number: u16) -> ContainerPort {
    ContainerPort { name: Some(name.to_owned()), container_port: number.into(), ..ContainerPort::default() }
}

/// A field of the pod itself, for the downward API.
pub fn field_ref(path: &str) -> ObjectFieldSelector {
    ObjectFieldSelector { field_path: path.to_owned(), api_version: None }
}

/// Sets the field at `path` unless it is set, and returns it. `None` if a user has put something else in its way.
fn set_default<'a>(mut value: &'a mut Value, path: &[&str], default: Value) -> Option<&'a mut Value> {
    for key in path {
        if value.is_null() {
            *value = json!({});
        }
        value = value.as_object_mut()?.entry(*key).or_insert(Value::Null);
    }
    if value.is_null() {
        *value = default;
    }
    Some(value)
}

fn rename_config_maps(value: &mut Value, is_reference: bool, rename: &mut impl FnMut(&mut String)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| rename_config_maps(item, false, rename)),
        Value::Object(fields) => {
            for (key, inner) in fields {
                let holds_reference = matches!(key.as_str(), "configMap" | "configMapRef" | "configMapKeyRef");
                match inner {
                    Value::String(name) if is_reference && key == "name" => rename(name),
                    _ => rename_config_maps(inner, holds_reference, rename),
                }
            }
        }
        _ => {}
    }
}

/// A strategic merge: objects by key, lists of named things by name. Go's zero values change nothing.
fn merge(base: &mut Value, over: &Value) {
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

/// Merges items by their field `by`. With `whole` an item replaces its namesake, as a merge would mix two forms.
fn merge_list(items: &mut Vec<Value>, more: &[Value], by: &str, whole: bool) {
    for item in more {
        match items.iter_mut().find(|known| !item[by].is_null() && known[by] == item[by]) {
            Some(known) if whole => *known = item.clone(),
            Some(known) => merge(known, item),
            None => items.push(item.clone()),
        }
    }
}

/// The field by which the items of a list are told apart.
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
        let mut pod = PodSpecBuilder::new("node", "stock");
        pod.merge_given_container(&json!({"name": "", "env": [{"name": "A", "value": "1"}]}));
        pod.merge_given_pod(&serde_json::from_value(given).unwrap(), &[]);
        pod.add_fetcher(&Fetcher { image: "ours".into(), ..Fetcher::default() }, &Flags::default(), Vec::new());
        pod.0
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
    fn a_restricted_pod_has_no_privileges_and_keeps_what_its_user_said() {
        let given = json!({"initContainers": [{"name": "first"}], "securityContext": {"runAsUser": 5}});
        let mut pod = PodSpecBuilder(merged(given));
        pod.restrict();
        let none = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        assert_eq!([&pod.0["initContainers"][0], &pod.0["containers"][0]].map(|it| &it["securityContext"]), [&none; 2]);
        assert_eq!(
            (&pod.0["securityContext"]["runAsNonRoot"], &pod.0["securityContext"]["runAsUser"]),
            (&json!(true), &json!(5))
        );
    }

    #[test]
    fn a_lost_node_is_avoided_beside_the_users_own_preferences() {
        let own = json!({"weight": 1, "preference": {}});
        let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [own]}});
        let mut pod = PodSpecBuilder(merged(json!({"affinity": affinity})));
        pod.avoid_nodes(&["lost".into()]);
        let affinity = pod.build().unwrap().affinity.unwrap().node_affinity.unwrap();
        let terms = affinity.preferred_during_scheduling_ignored_during_execution.unwrap();
        assert_eq!(Vec::from_iter(terms.iter().map(|term| term.weight)), [1, 100]);
        PodSpecBuilder(merged(json!({"affinity": "none"}))).avoid_nodes(&["lost".into()]);
    }

    #[test]
    fn only_resources_reach_the_fetcher() {
        let given = json!({"name": "fetcher", "image": "theirs", "resources": {"limits": {"cpu": "1"}}});
        let pod = merged(json!({"containers": [given]}));
        assert_eq!(pod["containers"][1]["image"], "ours");
        assert_eq!(pod["containers"][1]["resources"]["limits"]["cpu"], "1");
    }
}
