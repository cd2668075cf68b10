//! The pod of one build. No I/O.

use std::time::Duration;

use meitner_cluster::podspec::{self, merge, merge_container, merge_pod};
use meitner_crds::BuildGrants;
use meitner_crds::validate::{config_maps_in, secret_names};
use meitner_wire::digest::sha256_of_json;
use meitner_wire::fetcher::{BUILDER_PORT, CODE_DIR, Flags, SECRETS_DIR};
use meitner_wire::seal::PublicKey;
use serde_json::{Value, json};

use crate::Settings;
use crate::request::BuildRequest;

pub(crate) const OURS: &str = "meitner.dev/managed-by=builds";
/// Label: the build's key.
pub(crate) const KEY: &str = "meitner.dev/build";
/// Label, in its place, on a pod that waits for a build: its [`shape`].
pub(crate) const SPARE: &str = "meitner.dev/spare";
pub(crate) const BUILDER: &str = "builder";
/// For scheduling and pulling, and then again for storing the output.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(600);

const PROGRAM: &str = "/meitner/meitner-fetcher";
const CACHE_VARIABLES: [(&str, &str); 4] = [
    ("XDG_CACHE_HOME", "/cache"),
    ("NPM_CONFIG_CACHE", "/cache/npm"),
    ("PIP_CACHE_DIR", "/cache/pip"),
    ("GOMODCACHE", "/cache/go"),
];

pub(crate) fn manifest(
    request: &BuildRequest,
    grants: &BuildGrants,
    timeout: Duration,
    settings: &Settings,
    trusted: Vec<PublicKey>,
) -> Value {
    let mut pod = podspec::base(BUILDER, &request.builder.image);
    merge_container(&mut pod, &json!({"resources": settings.resources}));
    merge(&mut pod, &podspec::pull_secrets([request.pull_secret.as_str()]));
    merge_container(&mut pod, &json!(request.builder.container));
    merge_pod(&mut pod, &request.builder.podspec, &[&request.environment]);
    merge_container(&mut pod, &json!({"resources": grants.resources}));
    if !grants.cache_claim.is_empty() {
        let env = CACHE_VARIABLES.map(|(name, value)| json!({"name": name, "value": value}));
        merge(
            &mut pod,
            &json!({"volumes": [{"name": "meitner-cache", "persistentVolumeClaim": {"claimName": grants.cache_claim}}]}),
        );
        merge_container(
            &mut pod,
            &json!({"env": env, "volumeMounts": [{"name": "meitner-cache", "mountPath": "/cache"}]}),
        );
    }

    let tools = json!({"name": "meitner-tools", "mountPath": "/meitner"});
    let mounts =
        json!([tools, {"name": "packages", "mountPath": "/packages"}, {"name": "secrets", "mountPath": SECRETS_DIR}]);
    merge_container(&mut pod, &json!({"command": [PROGRAM], "args": ["builder", "/packages"], "volumeMounts": mounts}));
    let ours = json!({
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        // Ends the pod even if no manager is left to.
        "activeDeadlineSeconds": (timeout + 2 * START_TIMEOUT).as_secs(),
        "initContainers": [settings.fetcher.container("meitner-install", &["install".into(), PROGRAM.into()], json!([tools]))],
        "volumes": [
            {"name": "meitner-tools", "emptyDir": {}},
            {"name": "meitner-scratch", "emptyDir": {}},
            {"name": "packages", "emptyDir": {}},
            {"name": "secrets", "emptyDir": {"medium": "Memory"}},
        ],
    });
    merge(&mut pod, &ours);
    let flags = Flags { trusted, runtime_port: BUILDER_PORT, ..Flags::default() };
    settings.fetcher.add_to(&mut pod, &flags, json!([{"name": "meitner-scratch", "mountPath": CODE_DIR}]));

    let labels = json!({"meitner.dev/managed-by": "builds", KEY: request.key, "envName": request.environment, "envNamespace": request.namespace});
    let stem = format!("{:.40}", request.package);
    json!({"metadata": {"generateName": format!("build-{}-", stem.trim_end_matches(['.', '-'])), "labels": labels}, "spec": pod})
}

/// A digest of the pod, if one that started earlier is as good: it reads nothing at its start that may have changed.
pub(crate) fn shape(request: &BuildRequest, manifest: &Value) -> Option<String> {
    let spec = &manifest["spec"];
    let mut containers =
        ["initContainers", "containers"].into_iter().filter_map(|list| spec[list].as_array()).flatten();
    let is_timeless = !request.is_repeat
        && secret_names(spec).is_empty()
        && config_maps_in(spec.as_object()?).is_empty()
        && containers.all(|container| container["imagePullPolicy"] != "Always");
    (is_timeless && request.is_trusted).then(|| sha256_of_json(&(&request.environment, spec))[..40].to_owned())
}

pub(crate) fn as_spare(request: &BuildRequest, manifest: &Value, shape: &str, life: Duration) -> Value {
    let mut spare = manifest.clone();
    spare["metadata"]["generateName"] = json!(format!("build-{:.40}-", request.environment));
    spare["metadata"]["labels"].as_object_mut().map(|labels| labels.remove(KEY));
    spare["metadata"]["labels"][SPARE] = json!(shape);
    let deadline = &mut spare["spec"]["activeDeadlineSeconds"];
    *deadline = json!(deadline.as_u64().unwrap_or_default() + life.as_secs());
    spare
}
