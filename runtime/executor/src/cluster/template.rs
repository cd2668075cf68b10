//! The pods of environments and functions, less the sidecar. No I/O.

use std::collections::BTreeMap;

use kube::ResourceExt;
use meitner_cluster::podspec::{self, Fetcher, merge, merge_container, merge_pod};
use meitner_crds::{Environment, ExecutorType, Function, MountReference, names, owner};
use meitner_wire::fetcher::{CODE_DIR, CONFIGS_DIR, RUNTIME_PORT, SECRETS_DIR};
use meitner_wire::wasm;
use serde::Serialize;
use serde_json::{Value, json};

use super::{WasmHost, labels};

/// How long a pod that someone else stops keeps answering, unless its Environment says.
const DEFAULT_GRACE_SECONDS: i64 = 30;
/// The time between the end of that and the kill.
const EXIT_SECONDS: i64 = 5;

#[derive(Clone, Debug, Serialize)]
pub struct Template {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub spec: Value,
}

/// Where the runtime and the fetcher meet.
pub fn shared_mounts() -> Value {
    json!([
        {"name": "userfunc", "mountPath": CODE_DIR},
        {"name": "secrets", "mountPath": SECRETS_DIR},
        {"name": "configmaps", "mountPath": CONFIGS_DIR},
    ])
}

fn volumes_with(own: Value) -> Value {
    json!([
        {"name": "userfunc", "emptyDir": {}},
        {"name": "secrets", "emptyDir": {"medium": "Memory"}},
        {"name": "configmaps", "emptyDir": {}},
        own,
    ])
}

/// The directories, under that for secrets or for configs, in which an object's keys appear.
pub fn directories(function: &Function, reference: &MountReference) -> Vec<String> {
    if !reference.mount_path.is_empty() {
        return vec![reference.mount_path.trim_matches('/').to_owned()];
    }
    let others =
        owner::annotation(&function.metadata, names::PATH_NAMESPACES).into_iter().flat_map(|all| all.split(','));
    let namespaces = function.metadata.namespace.as_deref().into_iter().chain(others);
    namespaces.map(|namespace| format!("{namespace}/{}", reference.name)).collect()
}

impl Template {
    fn new(container: &str, image: &str, port: u16, grace: i64) -> Self {
        let grace = if grace > 0 { grace } else { DEFAULT_GRACE_SECONDS };
        let mut spec = podspec::base(container, image);
        spec["terminationGracePeriodSeconds"] = json!(grace.saturating_add(EXIT_SECONDS));
        // Routers let go of a terminating pod, and its requests end meanwhile. It is then deleted without more waiting.
        spec["containers"][0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": grace}}});
        let annotations = [(labels::PORT.into(), port.to_string()), (labels::MAIN_CONTAINER.into(), container.into())];
        Self { labels: [(labels::MANAGED_BY.into(), "executor".into())].into(), annotations: annotations.into(), spec }
    }

    pub fn of_environment(environment: &Environment) -> Self {
        let (name, spec) = (environment.name_any(), &environment.spec);
        let container = if name == podspec::FETCHER { "runtime" } else { &name };
        let mut this =
            Self::new(container, spec.runtime_image().unwrap_or_default(), RUNTIME_PORT, spec.termination_grace_period);
        let pod = &mut this.spec;
        let fields =
            ["name", "namespace"].map(|it| json!({"path": it, "fieldRef": {"fieldPath": format!("metadata.{it}")}}));
        pod["volumes"] = volumes_with(json!({"name": "podinfo", "downwardAPI": {"items": fields}}));
        let ports = json!([{"name": "http-env", "containerPort": RUNTIME_PORT}]);
        merge_container(pod, &json!({"ports": ports, "resources": spec.resources, "volumeMounts": shared_mounts()}));
        merge_container(pod, &json!({"volumeMounts": [{"name": "podinfo", "mountPath": "/etc/podinfo"}]}));
        merge(pod, &podspec::pull_secrets([spec.imagepullsecret.as_str()]));
        merge_container(pod, &json!(spec.runtime.container));
        merge_pod(pod, &spec.runtime.podspec, &[]);
        this.labels.extend(labels::inherited(&environment.metadata));
        this.labels.insert("environmentName".into(), name);
        this.labels.insert("environmentNamespace".into(), environment.namespace().unwrap_or_default());
        if spec.allow_access_to_external_network {
            this.annotations.insert("sidecar.istio.io/inject".into(), "false".into());
        }
        this
    }

    /// It is as restricted as the sidecar.
    pub fn of_wasm_host(host: &WasmHost, fetcher: &Fetcher) -> Self {
        let mut this = Self::new("wasm", &host.image, RUNTIME_PORT, 0);
        let mut container = fetcher.container("wasm", &[], shared_mounts());
        (container["image"], container["command"]) = (json!(host.image), json!([wasm::PROGRAM]));
        container["resources"] = host.resources.clone();
        container["env"] =
            json!([{"name": wasm::MEMORY_ENV, "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}]);
        merge(&mut container, &json!({"volumeMounts": [{"name": "compiled", "mountPath": "/tmp"}]}));
        merge_container(&mut this.spec, &container);
        this.spec["volumes"] = volumes_with(json!({"name": "compiled", "emptyDir": {}}));
        this.spec["restartPolicy"] = json!("Never");
        this.labels.insert(labels::EXECUTOR.into(), ExecutorType::Wasm.to_string());
        this
    }

    pub fn of_container(function: &Function) -> Self {
        let spec = &function.spec;
        let port = spec.container_port().unwrap_or_default();
        let given = &spec.podspec.0["containers"][0];
        let name =
            given["name"].as_str().filter(|name| !name.is_empty()).map_or_else(|| function.name_any(), str::to_owned);
        let mut this = Self::new(&name, "", port, 0);
        let secrets = spec.secrets.iter().map(|it| json!({"secretRef": {"name": it.name}}));
        let configs = spec.configmaps.iter().map(|it| json!({"configMapRef": {"name": it.name}}));
        merge_container(&mut this.spec, &json!({"envFrom": Vec::from_iter(configs.chain(secrets))}));
        if !given["readinessProbe"].is_object() {
            merge_container(
                &mut this.spec,
                &json!({"readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1}}),
            );
        }
        this.add_own_settings(function);
        this
    }

    pub fn add_variables(&mut self, function: &Function) {
        merge_container(&mut self.spec, &json!({"env": function.spec.env, "envFrom": function.spec.env_from}));
    }

    /// For a function with pods of its own.
    pub fn add_own_settings(&mut self, function: &Function) {
        let mut resources = json!(function.spec.resources);
        // The `fission` CLI writes a zero for what it was not given.
        for side in
            resources.as_object_mut().into_iter().flat_map(|sides| sides.values_mut()).filter_map(Value::as_object_mut)
        {
            side.retain(|_, amount| *amount != "0" && *amount != 0);
        }
        merge_container(&mut self.spec, &json!({"resources": resources}));
        self.add_variables(function);
        merge_pod(&mut self.spec, &function.spec.podspec, &[&function.name_any()]);
        self.labels.extend(labels::inherited(&function.metadata));
    }

    /// A Deployment's claim is readable in its spec, so the kubelet brings the files instead.
    pub fn mount_files(&mut self, function: &Function) {
        let secrets =
            function.spec.secrets.iter().map(|it| (it, SECRETS_DIR, json!({"secret": {"secretName": it.name}})));
        let configs =
            function.spec.configmaps.iter().map(|it| (it, CONFIGS_DIR, json!({"configMap": {"name": it.name}})));
        for (index, (reference, root, mut volume)) in secrets.chain(configs).enumerate() {
            let name = format!("meitner-files-{index}");
            let mount = |directory| json!({"name": name, "mountPath": format!("{root}/{directory}"), "readOnly": true});
            let mounts: Vec<_> = directories(function, reference).into_iter().map(mount).collect();
            volume["name"] = json!(name);
            merge(&mut self.spec, &json!({"volumes": [volume]}));
            merge_container(&mut self.spec, &json!({"volumeMounts": mounts}));
        }
    }

    /// Calls `rename` with each ConfigMap's name, wherever the spec has one.
    pub fn rename_config_maps(&mut self, rename: &mut impl FnMut(&mut String)) {
        fn walk(value: &mut Value, is_reference: bool, rename: &mut impl FnMut(&mut String)) {
            match value {
                Value::Array(items) => items.iter_mut().for_each(|item| walk(item, false, rename)),
                Value::Object(fields) => {
                    for (key, inner) in fields {
                        match inner {
                            Value::String(name) if is_reference && key == "name" => rename(name),
                            _ => walk(
                                inner,
                                matches!(key.as_str(), "configMap" | "configMapRef" | "configMapKeyRef"),
                                rename,
                            ),
                        }
                    }
                }
                _ => {}
            }
        }
        walk(&mut self.spec, false, rename);
    }
}
