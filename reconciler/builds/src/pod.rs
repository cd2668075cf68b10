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

#[cfg(test)]
mod tests {
    use meitner_cluster::podspec::Fetcher;
    use meitner_storage_client::Credentials;
    use meitner_wire::auth::Keyring;
    use serde_json::from_value;

    use super::*;
    use crate::request::{Need, PackageView};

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
            },
            keyring: Keyring::new(b"master", None),
            storage: meitner_storage_client::Client::new("http://127.0.0.1:1", Credentials::None).unwrap(),
            storage_url: "http://127.0.0.1:1".into(),
            parallel: 1,
            timeout: Duration::from_secs(60),
            resources: json!({"limits": {"memory": "1Gi"}}),
            spare_life: Duration::from_secs(300),
            audit_interval: Duration::from_secs(60),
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
