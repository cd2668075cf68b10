//! The pod of one build. No I/O.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, EnvVar, PersistentVolumeClaimVolumeSource, PodSpec, Volume};
use kube::api::ObjectMeta;
use meitner_cluster::podspec::{PodSpecBuilder, empty_dir, memory_dir, mount};
use meitner_cluster::room;
use meitner_crds::validate::{config_maps_in, secret_names};
use meitner_crds::{BuildGrants, names, quantity};
use meitner_wire::digest::sha256_of_json;
use meitner_wire::fetcher::{BUILDER_PORT, CODE_DIR, Flags, SECRETS_DIR};
use meitner_wire::seal::PublicKey;
use serde::Serialize;
use serde_json::json;

use crate::Settings;
use crate::request::BuildRequest;

/// Selects the pods of builds.
pub(crate) const OURS: &str = "meitner.dev/managed-by=builds";
/// Label: the build's key.
pub(crate) const KEY: &str = "meitner.dev/build";
/// Label, in place of [`KEY`], on a pod that waits for a build: its [`shape`].
pub(crate) const SPARE: &str = room::SPARE_BUILDER;
/// The name of the container that runs the build command.
pub(crate) const BUILDER: &str = "builder";
/// The time allowed for pulling, and then again for storing the output.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(600);

const DISK: &str = "ephemeral-storage";
/// The disk that a builder requests, unless it is told to request another amount or is limited to less.
const DISK_REQUEST_GIB: u64 = 1;
const PROGRAM: &str = "/meitner/meitner-fetcher";
const CACHE_VARIABLES: [(&str, &str); 4] = [
    ("XDG_CACHE_HOME", "/cache"),
    ("NPM_CONFIG_CACHE", "/cache/npm"),
    ("PIP_CACHE_DIR", "/cache/pip"),
    ("GOMODCACHE", "/cache/go"),
];

/// A build's pod before it is created.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Manifest {
    pub metadata: ObjectMeta,
    pub spec: PodSpecBuilder,
}

/// The pod for one build. Each part overrides those before it: the defaults, the Environment's, the Repository's, ours.
pub(crate) fn manifest(
    request: &BuildRequest,
    grants: &BuildGrants,
    timeout: Duration,
    settings: &Settings,
    trusted: Vec<PublicKey>,
) -> Manifest {
    let mut spec = PodSpecBuilder::new(BUILDER, &request.builder.image);
    spec.merge_given_resources(&settings.resources);
    spec.add_pull_secret(&request.pull_secret);
    spec.merge_given_container(&request.builder.container);
    spec.merge_given_pod(&request.builder.podspec, &[&request.environment]);
    spec.merge_given_resources(&grants.resources);
    request_disk(&mut spec);
    if !grants.cache_claim.is_empty() {
        add_cache(&mut spec, &grants.cache_claim);
    }

    let tools = mount("meitner-tools", "/meitner");
    spec.merge_container(Container {
        command: Some(vec![PROGRAM.into()]),
        args: Some(vec!["builder".into(), "/packages".into()]),
        volume_mounts: Some(vec![tools.clone(), mount("packages", "/packages"), mount("secrets", SECRETS_DIR)]),
        ..Container::default()
    });
    spec.set_restart_policy("Never");
    spec.merge(PodSpec {
        termination_grace_period_seconds: Some(1),
        // Ends the pod even if no manager is left to.
        active_deadline_seconds: Some(seconds(timeout + 2 * START_TIMEOUT)),
        ..PodSpec::default()
    });
    spec.add_volumes(["meitner-tools", "meitner-scratch", "packages"].map(empty_dir));
    spec.add_volumes([memory_dir("secrets")]);
    spec.add_fetcher_init(&settings.fetcher, "meitner-install", vec!["install".into(), PROGRAM.into()], vec![tools]);
    let flags = Flags { trusted, runtime_port: BUILDER_PORT, ..Flags::default() };
    spec.add_fetcher(&settings.fetcher, &flags, vec![mount("meitner-scratch", CODE_DIR)]);

    let mut labels = vec![
        ("meitner.dev/managed-by", "builds"),
        (KEY, &request.key),
        ("envName", &request.environment),
        ("envNamespace", &request.namespace),
    ];
    if request.is_fork {
        labels.push((names::FORK, "true"));
    }
    let stem = format!("{:.40}", request.package);
    let metadata = ObjectMeta {
        generate_name: Some(format!("build-{}-", stem.trim_end_matches(['.', '-']))),
        labels: Some(labels.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()),
        ..ObjectMeta::default()
    };
    Manifest { metadata, spec }
}

/// Keeps a high limit on disk from being the request too, as Kubernetes has it. That would reserve most of a node.
fn request_disk(spec: &mut PodSpecBuilder) {
    let resources = &spec.as_json()["containers"][0]["resources"];
    let has_high_limit =
        quantity::bytes(&resources["limits"][DISK]).is_some_and(|limit| limit > DISK_REQUEST_GIB << 30);
    if has_high_limit && resources["requests"][DISK].is_null() {
        spec.merge_given_resources(&json!({"requests": {DISK: format!("{DISK_REQUEST_GIB}Gi")}}));
    }
}

/// Mounts the Repository's volume for caches, and points the usual package managers at it.
fn add_cache(spec: &mut PodSpecBuilder, claim: &str) {
    let source = PersistentVolumeClaimVolumeSource { claim_name: claim.to_owned(), read_only: None };
    spec.add_volumes([Volume {
        name: "meitner-cache".into(),
        persistent_volume_claim: Some(source),
        ..Volume::default()
    }]);
    spec.add_mounts([mount("meitner-cache", "/cache")]);
    let env =
        CACHE_VARIABLES.map(|(name, value)| EnvVar { name: name.into(), value: Some(value.into()), value_from: None });
    spec.merge_container(Container { env: Some(env.into()), ..Container::default() });
}

/// A digest of the pod, if one that started earlier is as good: it reads nothing at its start that may have changed.
pub(crate) fn shape(request: &BuildRequest, manifest: &Manifest) -> Option<String> {
    let spec = manifest.spec.as_json();
    let mut containers =
        ["initContainers", "containers"].into_iter().filter_map(|list| spec[list].as_array()).flatten();
    let reads_at_start = !secret_names(spec).is_empty()
        || !config_maps_in(spec.as_object()?).is_empty()
        || containers.any(|container| container["imagePullPolicy"] == "Always");
    if reads_at_start || request.is_repeat || !request.is_trusted {
        return None;
    }
    Some(sha256_of_json(&(&request.environment, spec))[..40].to_owned())
}

/// The same pod for no build in particular, which may wait for `life` before it begins one.
pub(crate) fn as_spare(request: &BuildRequest, manifest: &Manifest, shape: &str, life: Duration) -> Manifest {
    let mut spare = manifest.clone();
    spare.metadata.generate_name = Some(format!("build-{:.40}-", request.environment));
    let labels = spare.metadata.labels.get_or_insert_default();
    labels.remove(KEY);
    labels.insert(SPARE.into(), shape.into());
    let deadline = spare.spec.as_json()["activeDeadlineSeconds"].as_i64().unwrap_or_default();
    let active_deadline_seconds = Some(deadline.saturating_add(seconds(life)));
    spare.spec.merge(PodSpec { active_deadline_seconds, ..PodSpec::default() });
    spare
}

fn seconds(duration: Duration) -> i64 {
    duration.as_secs().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use meitner_cluster::podspec::Fetcher;
    use meitner_storage_client::Credentials;
    use meitner_wire::auth::Keyring;
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::request::{Need, PackageView};

    #[test]
    fn a_high_limit_on_disk_is_not_reserved() {
        let request = |resources: Value| {
            let mut spec = PodSpecBuilder::new(BUILDER, "image");
            spec.merge_given_resources(&resources);
            request_disk(&mut spec);
            spec.as_json()["containers"][0]["resources"]["requests"][DISK].clone()
        };
        assert_eq!(request(json!({"limits": {DISK: "16Gi"}})), "1Gi");
        assert_eq!(request(json!({"limits": {DISK: "16Gi"}, "requests": {DISK: "8Gi"}})), "8Gi");
        assert_eq!(request(json!({"limits": {DISK: "500Mi"}})), Value::Null);
    }

    /// A key that changes builds every Package again when Meitner is upgraded, so `golden.json` changes only on
    /// purpose. `UPDATE_GOLDEN=1` writes it anew.
    #[test]
    fn keys_and_pods_are_those_of_the_last_version() {
        let settings = Settings {
            scope: Default::default(),
            fetcher: Fetcher {
                image: "meitner:1".into(),
                pull_policy: "IfNotPresent".into(),
                pull_secrets: vec!["platform-pull".into()],
                resources: json!({"requests": {"cpu": "10m"}}),
                architecture: None,
            },
            keyring: Keyring::new(b"master", None),
            storage: meitner_storage_client::Client::new("http://127.0.0.1:1", Credentials::None).unwrap(),
            storage_url: "http://127.0.0.1:1".into(),
            parallel: 1,
            timeout: Duration::from_secs(60),
            resources: json!({"limits": {"memory": "1Gi"}}),
            spare_life: Duration::from_secs(300),
            audit_interval: Duration::from_secs(60),
            package_registry: None,
            insecure_registries: Vec::new(),
        };
        let builder = json!({
            "image": "builder:1",
            "container": {"env": [{"name": "A", "value": "1"}]},
            "podspec": {"nodeSelector": {"disk": "ssd"}, "containers": [{"name": "node", "workingDir": "/tmp"}]},
        });
        let pinned = json!({"key": "k", "builder": builder, "imagepullsecret": "pull"});
        let package = json!({
            "metadata": {"name": "web", "namespace": "n", "labels": {meitner_crds::names::REPOSITORY: "shop"}},
            "spec": {"source": {"literal": "YQ=="}, "environment": {"name": "node"}, "pinned": pinned},
        });
        let Need::Build { request, .. } = PackageView::of(from_value(package).unwrap()).need(None) else { panic!() };
        let grants = from_value(json!({"cacheClaim": "cache", "resources": {"limits": {"cpu": "2"}}})).unwrap();
        let pod = manifest(&request, &grants, settings.timeout, &settings, Vec::new());
        let spare = as_spare(&request, &pod, &shape(&request, &pod).unwrap(), settings.spare_life);
        let actual = json!({"pod": pod, "spare": spare});

        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/golden.json");
        if std::env::var_os("UPDATE_GOLDEN").is_some() {
            std::fs::write(path, format!("{actual:#}\n")).unwrap();
        }
        assert_eq!(actual, serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap());
    }
}
