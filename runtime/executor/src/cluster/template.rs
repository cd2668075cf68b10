//! The pods of environments and functions, less the sidecar. No I/O.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    ConfigMapEnvSource, ConfigMapVolumeSource, Container, DownwardAPIVolumeFile, DownwardAPIVolumeSource,
    EnvFromSource, EnvVar, EnvVarSource, HTTPGetAction, Lifecycle, LifecycleHandler, PodSpec, Probe,
    ResourceFieldSelector, SecretEnvSource, SecretVolumeSource, SleepAction, TCPSocketAction, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use meitner_cluster::podspec::{self, Fetcher, PodSpecBuilder, empty_dir, field_ref, memory_dir, mount};
use meitner_crds::secret::declared_name;
use meitner_crds::{Environment, ExecutorType, Function, MountReference, names, owner};
use meitner_wire::fetcher::{self, CODE_DIR, CONFIGS_DIR, DEFAULT_GRACE_SECONDS, RUNTIME_PORT, SECRETS_DIR};
use meitner_wire::{site, wasm};
use serde::Serialize;
use serde_json::{Value, json};

use super::labels;

/// The time between the end of a pod's grace period and the kill.
pub const EXIT_SECONDS: i64 = 5;
const TMP_VOLUME: &str = "meitner-tmp";

/// How to run the hosts of WebAssembly functions.
#[derive(Clone)]
pub struct WasmHost {
    /// The image that holds the host's binary.
    pub image: String,
    /// The host's requests and limits.
    pub resources: Value,
}

/// What all pods of one kind have in common. Digests are taken of its JSON, so its fields keep their names and order.
#[derive(Clone, Debug, Serialize)]
pub struct Template {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub spec: PodSpecBuilder,
}

/// The mounts of the volumes that the runtime and the fetcher share.
pub fn shared_mounts() -> Vec<VolumeMount> {
    vec![mount("userfunc", CODE_DIR), mount("secrets", SECRETS_DIR), mount("configmaps", CONFIGS_DIR)]
}

fn shared_volumes() -> [Volume; 3] {
    [empty_dir("userfunc"), memory_dir("secrets"), empty_dir("configmaps")]
}

/// A volume with the pod's name and namespace, which Fission's environments read.
fn pod_info() -> Volume {
    let files = ["name", "namespace"].map(|field| DownwardAPIVolumeFile {
        path: field.into(),
        field_ref: Some(field_ref(&format!("metadata.{field}"))),
        ..DownwardAPIVolumeFile::default()
    });
    let source = DownwardAPIVolumeSource { items: Some(files.into()), default_mode: None };
    Volume { name: "podinfo".into(), downward_api: Some(source), ..Volume::default() }
}

/// A volume with the keys of a ConfigMap.
pub fn config_map_volume(name: &str, config_map: &str) -> Volume {
    let source = ConfigMapVolumeSource { name: config_map.to_owned(), ..ConfigMapVolumeSource::default() };
    Volume { name: name.to_owned(), config_map: Some(source), ..Volume::default() }
}

fn secret_volume(name: &str, secret: &str) -> Volume {
    let source = SecretVolumeSource { secret_name: Some(secret.to_owned()), ..SecretVolumeSource::default() };
    Volume { name: name.to_owned(), secret: Some(source), ..Volume::default() }
}

/// The directories, under that for secrets or for configs, in which an object's keys appear.
pub fn directories(function: &Function, reference: &MountReference) -> Vec<String> {
    if !reference.mount_path.is_empty() {
        return vec![reference.mount_path.trim_matches('/').to_owned()];
    }
    let others =
        owner::annotation(&function.metadata, names::PATH_NAMESPACES).into_iter().flat_map(|all| all.split(','));
    let namespaces = function.metadata.namespace.as_deref().into_iter().chain(others);
    namespaces.map(|namespace| format!("{namespace}/{}", declared_name(&reference.name))).collect()
}

impl Template {
    fn new(container: &str, image: &str, port: u16, grace_seconds: i64) -> Self {
        let mut spec = PodSpecBuilder::new(container, image);
        let termination_grace_period_seconds = Some(grace_seconds.saturating_add(EXIT_SECONDS));
        spec.merge(PodSpec { termination_grace_period_seconds, ..PodSpec::default() });
        // Routers let go of a terminating pod, and its requests end meanwhile.
        let sleep = LifecycleHandler { sleep: Some(SleepAction { seconds: grace_seconds }), ..Default::default() };
        let lifecycle = Some(Lifecycle { pre_stop: Some(sleep), ..Lifecycle::default() });
        spec.merge_container(Container { lifecycle, ..Container::default() });
        let annotations = [(labels::PORT.into(), port.to_string()), (labels::MAIN_CONTAINER.into(), container.into())];
        Self { labels: [(labels::MANAGED_BY.into(), "executor".into())].into(), annotations: annotations.into(), spec }
    }

    /// The pod of an Environment's runtime.
    pub fn of_environment(environment: &Environment) -> Self {
        let name = environment.name_any();
        let given = &environment.spec;
        let container = if name == podspec::FETCHER { "runtime" } else { &name };
        let grace =
            if given.termination_grace_period > 0 { given.termination_grace_period } else { DEFAULT_GRACE_SECONDS };
        let mut this = Self::new(container, given.runtime_image().unwrap_or_default(), RUNTIME_PORT, grace);

        let spec = &mut this.spec;
        spec.add_volumes(shared_volumes().into_iter().chain([pod_info()]));
        spec.add_mounts(shared_mounts().into_iter().chain([mount("podinfo", "/etc/podinfo")]));
        let ports = Some(vec![podspec::port("http-env", RUNTIME_PORT)]);
        spec.merge_container(Container { ports, ..Container::default() });
        spec.merge_given_resources(&given.resources);
        spec.add_pull_secret(&given.imagepullsecret);
        spec.merge_given_container(&given.runtime.container);
        spec.merge_given_pod(&given.effective_podspec(), &[]);
        this.fit_stop_hook();

        this.labels.extend(labels::inherited(&environment.metadata));
        this.labels.insert(labels::ENVIRONMENT_NAME.into(), name);
        this.annotations.extend(environment.pod_annotations());
        this.annotations.remove(labels::FUNCTION_NAME);
        this.labels.insert("environmentNamespace".into(), environment.namespace().unwrap_or_default());
        if given.runs_apps() {
            this.annotations.insert(labels::FETCHER_PORT.into(), fetcher::PORT_BESIDE_APP.to_string());
        }
        if given.runs_apps() || this.has_read_only_root() {
            this.mount_tmp();
        }
        if given.allow_access_to_external_network {
            this.annotations.insert("sidecar.istio.io/inject".into(), "false".into());
        }
        this
    }

    /// The pod of a WebAssembly host, whose container is as restricted as the sidecar.
    pub fn of_wasm_host(host: &WasmHost, fetcher: &Fetcher) -> Self {
        let mut this = Self::new("wasm", &host.image, RUNTIME_PORT, DEFAULT_GRACE_SECONDS);
        let limit = ResourceFieldSelector { resource: "limits.memory".into(), ..ResourceFieldSelector::default() };
        let limit = EnvVarSource { resource_field_ref: Some(limit), ..EnvVarSource::default() };
        this.spec.merge_container(Container {
            image: Some(host.image.clone()),
            command: Some(vec![wasm::PROGRAM.into()]),
            env: Some(vec![EnvVar { name: wasm::MEMORY_ENV.into(), value: None, value_from: Some(limit) }]),
            ..fetcher.container("wasm", Vec::new(), shared_mounts())
        });
        this.spec.merge_given_resources(&host.resources);
        this.spec.add_volumes(shared_volumes().into_iter().chain([empty_dir("compiled")]));
        this.spec.add_mounts([mount("compiled", "/tmp")]);
        this.spec.set_restart_policy("Never");
        this.labels.insert(labels::EXECUTOR.into(), ExecutorType::Wasm.to_string());
        this
    }

    /// The pod of a host of static sites, which runs the platform's image and is as restricted as the sidecar.
    pub fn of_static_host(resources: &Value, fetcher: &Fetcher) -> Self {
        let mut this = Self::new(labels::STATIC_HOST, &fetcher.image, RUNTIME_PORT, DEFAULT_GRACE_SECONDS);
        this.spec.merge_container(Container {
            command: Some(vec!["meitner".into()]),
            ..fetcher.container(labels::STATIC_HOST, vec![site::SUBCOMMAND.into()], shared_mounts())
        });
        this.spec.merge_given_resources(resources);
        this.spec.add_volumes(shared_volumes());
        this.spec.set_restart_policy("Never");
        this.labels.insert(labels::EXECUTOR.into(), labels::STATIC_HOST.into());
        this
    }

    /// The pod of a function that is an image. Its Secrets and ConfigMaps become variables.
    pub fn of_container(function: &Function) -> Self {
        let spec = &function.spec;
        let port = spec.container_port().unwrap_or_default();
        let given = &spec.podspec.0["containers"][0];
        let name =
            given["name"].as_str().filter(|name| !name.is_empty()).map_or_else(|| function.name_any(), str::to_owned);
        let mut this = Self::new(&name, "", port, DEFAULT_GRACE_SECONDS);

        let configs = spec.configmaps.iter().map(|it| EnvFromSource {
            config_map_ref: Some(ConfigMapEnvSource { name: it.name.clone(), optional: None }),
            ..EnvFromSource::default()
        });
        let secrets = spec.secrets.iter().map(|it| EnvFromSource {
            secret_ref: Some(SecretEnvSource { name: it.name.clone(), optional: None }),
            ..EnvFromSource::default()
        });
        let mut container = Container { env_from: Some(configs.chain(secrets).collect()), ..Container::default() };
        if !given["readinessProbe"].is_object() {
            let tcp_socket = Some(TCPSocketAction { port: IntOrString::Int(port.into()), host: None });
            container.readiness_probe = Some(Probe { tcp_socket, period_seconds: Some(1), ..Probe::default() });
        }
        this.spec.merge_container(container);
        this.add_own_settings(function);
        this
    }

    /// Makes the `preStop` hook and a podspec's own grace period agree. Kubernetes refuses a hook that sleeps for longer.
    fn fit_stop_hook(&mut self) {
        let pod = self.spec.as_json();
        let Some(sleep) = pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"].as_i64() else { return };
        let Some(grace) = pod["terminationGracePeriodSeconds"].as_i64() else { return };
        if grace == 0 {
            // The `fission` CLI writes a zero for what it was not given.
            let termination_grace_period_seconds = Some(sleep.saturating_add(EXIT_SECONDS));
            self.spec.merge(PodSpec { termination_grace_period_seconds, ..PodSpec::default() });
        } else if grace < sleep {
            let sleep = Some(SleepAction { seconds: grace });
            self.spec.set_stop_hook(LifecycleHandler { sleep, ..LifecycleHandler::default() });
        }
    }

    /// The port that the pod's fetcher must be given.
    pub fn fetcher_port(&self) -> u16 {
        self.annotations.get(labels::FETCHER_PORT).and_then(|port| port.parse().ok()).unwrap_or(fetcher::PORT)
    }

    /// Lets the fetcher end the `preStop` hook early, once the executor has released the pod.
    ///
    /// A Deployment deletes its pods with their whole grace period, and a kubelet sleeps on even if that is then shortened.
    pub fn stop_when_released(&mut self) {
        let hook = &self.spec.as_json()["containers"][0]["lifecycle"]["preStop"];
        let Some(seconds) = hook["sleep"]["seconds"].as_i64() else { return };
        let get = HTTPGetAction {
            path: Some(format!("{}{seconds}", fetcher::STOPPING_PATH)),
            port: IntOrString::Int(self.fetcher_port().into()),
            ..HTTPGetAction::default()
        };
        self.spec.set_stop_hook(LifecycleHandler { http_get: Some(get), ..LifecycleHandler::default() });
    }

    pub fn has_read_only_root(&self) -> bool {
        self.spec.as_json()["containers"][0]["securityContext"]["readOnlyRootFilesystem"] == true
    }

    /// Gives the runtime a `/tmp` that it can write to, unless the user has mounted one.
    pub fn mount_tmp(&mut self) {
        let mut mounts = self.spec.as_json()["containers"][0]["volumeMounts"].as_array().into_iter().flatten();
        if !mounts.any(|mount| mount["mountPath"] == "/tmp" || mount["mountPath"] == "/tmp/") {
            self.spec.add_volumes([empty_dir(TMP_VOLUME)]);
            self.spec.add_mounts([mount(TMP_VOLUME, "/tmp")]);
        }
    }

    pub fn add_variables(&mut self, function: &Function) {
        self.spec.merge_given_container(&json!({"env": function.spec.env, "envFrom": function.spec.env_from}));
    }

    /// Adds what a function may set when it has pods of its own: resources, variables, a pod spec and labels.
    pub fn add_own_settings(&mut self, function: &Function) {
        let mut resources = function.spec.resources.0.clone();
        // The `fission` CLI writes a zero for what it was not given.
        for amounts in resources.values_mut().filter_map(Value::as_object_mut) {
            amounts.retain(|_, amount| *amount != "0" && *amount != 0);
        }
        self.spec.merge_given_resources(&resources);
        self.add_variables(function);
        self.spec.merge_given_pod(&function.spec.podspec, &[&function.name_any()]);
        self.fit_stop_hook();
        self.labels.extend(labels::inherited(&function.metadata));
        self.run_as_account_of(function);
    }

    /// Mounts a function's Secrets and ConfigMaps. A Deployment's claim is readable in its spec, so it cannot bring them.
    pub fn mount_files(&mut self, function: &Function) {
        let volume_name = |index| format!("meitner-files-{index}");
        let secrets = &function.spec.secrets;
        for (index, reference) in secrets.iter().enumerate() {
            let volume = secret_volume(&volume_name(index), &reference.name);
            self.mount_read_only(volume, SECRETS_DIR, directories(function, reference));
        }
        for (index, reference) in function.spec.configmaps.iter().enumerate() {
            let volume = config_map_volume(&volume_name(secrets.len() + index), &reference.name);
            self.mount_read_only(volume, CONFIGS_DIR, directories(function, reference));
        }
    }

    fn mount_read_only(&mut self, volume: Volume, root: &str, directories: Vec<String>) {
        let mounts = directories.iter().map(|directory| mount(&volume.name, &format!("{root}/{directory}")));
        self.spec.add_mounts(mounts.map(|mount| VolumeMount { read_only: Some(true), ..mount }));
        self.spec.add_volumes([volume]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_container(container: Value) -> Template {
        let spec = json!({"runtime": {"image": "node", "container": container}});
        Template::of_environment(&serde_json::from_value(json!({"metadata": {"name": "e"}, "spec": spec})).unwrap())
    }

    fn volume_at_tmp(template: &Template) -> Option<String> {
        let mounts = template.spec.build().unwrap().containers.remove(0).volume_mounts.unwrap();
        mounts.into_iter().find(|mount| mount.mount_path == "/tmp").map(|mount| mount.name)
    }

    #[test]
    fn the_stop_hook_fits_into_a_podspecs_own_grace_period() {
        for (given, expected) in [(0, [30, 35]), (10, [10, 10]), (90, [30, 90])] {
            let podspec = json!({"terminationGracePeriodSeconds": given, "containers": [{"image": "web"}]});
            let function = Function::new("f", serde_json::from_value(json!({"podspec": podspec})).unwrap());
            let template = Template::of_container(&function);
            let pod = template.spec.as_json();
            let sleep = &pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"];
            assert_eq!(json!([sleep, pod["terminationGracePeriodSeconds"]]), json!(expected));
        }
    }

    #[test]
    fn a_pod_has_its_environments_runtime_class() {
        let spec = json!({"runtime": {"image": "node"}, "runtimeClassName": "gvisor"});
        let template = Template::of_environment(&Environment::new("e", serde_json::from_value(spec).unwrap()));
        assert_eq!(template.spec.as_json()["runtimeClassName"], "gvisor");
    }

    #[test]
    fn a_read_only_root_gets_a_tmp_unless_it_has_one() {
        let mut container = json!({"securityContext": {"readOnlyRootFilesystem": true}});
        assert_eq!(volume_at_tmp(&with_container(container.clone())).unwrap(), TMP_VOLUME);
        container["volumeMounts"] = json!([{"name": "own", "mountPath": "/tmp"}]);
        assert_eq!(volume_at_tmp(&with_container(container)).unwrap(), "own");
        assert_eq!(volume_at_tmp(&with_container(json!({}))), None);
    }

    #[test]
    fn an_environments_annotations_reach_its_pods_but_for_bookkeeping_and_privileges() {
        let annotations = json!({
            "prometheus.io/scrape": "true",
            "meitner.dev/port": "1",
            "kubectl.kubernetes.io/last-applied-configuration": "{}",
            "container.apparmor.security.beta.kubernetes.io/e": "unconfined",
        });
        let environment = json!({"metadata": {"name": "e", "annotations": annotations}, "spec": {}});
        let mut expected = with_container(json!({})).annotations;
        expected.insert("prometheus.io/scrape".into(), "true".into());
        assert_eq!(Template::of_environment(&serde_json::from_value(environment).unwrap()).annotations, expected);
    }

    #[test]
    fn only_an_apps_fetcher_gives_up_port_8000() {
        assert_eq!(with_container(json!({"command": ["meitner-env-app"]})).fetcher_port(), 18000);
        assert_eq!(with_container(json!({"command": ["node", "server.js"]})).fetcher_port(), 8000);
    }
}
