//! Runs the whole executor against an API server in memory, and looks at what it writes.

mod server;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use meitner_catalog::Catalog;
use meitner_cluster::podspec::Fetcher;
use meitner_cluster::{Scope, Term};
use meitner_storage_client::Credentials;
use meitner_wire::auth::Keyring;
use meitner_wire::claim::Work;
use prometheus_client::registry::Registry;
use serde_json::{Value, from_value, json};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::watch;
use tokio::time::timeout;

use self::server::Server;
use super::plan::{Memo, Plan, Planner, batches};
use super::{Settings, WasmHost};
use crate::fixtures::{preview, release};
use crate::{Executor, InstanceSnapshot};

fn settings() -> Settings {
    let keyring = Keyring::new(b"master", None);
    Settings {
        fetcher: Fetcher {
            image: "meitner:1".into(),
            pull_policy: "IfNotPresent".into(),
            pull_secrets: vec!["platform-pull".into()],
            resources: json!({"requests": {"cpu": "10m"}}),
            architecture: None,
        },
        wasm: WasmHost { image: "meitner-wasm:1".into(), resources: json!({"limits": {"memory": "1Gi"}}) },
        static_resources: json!({"limits": {"memory": "512Mi"}}),
        storage: meitner_storage_client::Client::new("http://127.0.0.1:1", Credentials::Keys(keyring.clone())).unwrap(),
        keyring,
        publishing: super::Publishing { enabled: true, ingress_class: None },
        serves_mcp: false,
        scope: Scope::default(),
        router_alias: Some("fission".into()),
        terminated_logs: Default::default(),
        logs: None,
    }
}

/// Leads for a while, and returns what the executor knew in the end.
async fn run(server: &Server, catalog: Catalog, seconds: u64) -> Arc<InstanceSnapshot> {
    let executor = Executor::new(&mut Registry::default());
    let snapshot = executor.handle().snapshot;
    let term = Term::win(server.client(), "meitner-executor", "executor").await;
    let (_sender, catalog) = watch::channel(Arc::new(catalog));
    let leading = super::run(executor, server.client(), term, settings(), catalog, Arc::new(OnceLock::new()));
    timeout(Duration::from_secs(seconds), leading).await.unwrap_err();
    snapshot.borrow().clone()
}

fn function(name: &str, strategy: Value, mut spec: Value) -> Value {
    spec["InvokeStrategy"] = json!({"ExecutionStrategy": strategy});
    if spec["environment"].is_null() {
        spec["environment"] = json!({"name": "plain"});
    }
    if spec["package"].is_null() {
        spec["package"] = json!({"packageref": {"name": "small"}, "functionName": "main"});
    }
    json!({"metadata": {"name": name, "labels": {"team": "a", "svc": "router"}}, "spec": spec})
}

fn trigger(name: &str, mut spec: Value) -> Value {
    spec["relativeurl"] = json!(format!("/{name}/{{id}}"));
    spec["functionref"] = json!({"type": "name", "name": "pooled"});
    json!({"metadata": {"name": name}, "spec": spec})
}

/// One of each kind of pod and route, with and without users' parts.
fn everything(server: &Server) -> Catalog {
    let packages = "/apis/fission.io/v1/namespaces/n/packages";
    server.insert(&format!("{packages}/small"), json!({"spec": {"deployment": {"literal": "Y29kZQ=="}}}));
    let url = "http://storagesvc/v1/archive?id=0b8f4d5e-8a51-4c0e-9f55-0c1d2e3f4a5b";
    server.insert(&format!("{packages}/large"), json!({"spec": {"deployment": {"url": url}}}));
    server.insert("/api/v1/namespaces/n/secrets/db", json!({"data": {"password": "c2VjcmV0"}}));

    let plain =
        json!({"metadata": {"name": "plain"}, "spec": {"version": 3, "poolsize": 1, "runtime": {"image": "node:1"}}});
    let runtime = json!({
        "image": "python:1",
        "container": {"env": [{"name": "A", "value": "1"}], "envFrom": [{"configMapRef": {"name": "settings"}}]},
        "podspec": {
            "nodeSelector": {"disk": "ssd"},
            "containers": [{"name": "fetcher", "resources": {"limits": {"cpu": "1"}}}, {"name": "proxy", "image": "proxy:1"}],
        },
    });
    let custom = json!({"metadata": {"name": "custom", "labels": {"tier": "gold"}}, "spec": {
        "version": 3,
        "runtime": runtime,
        "allowedFunctionsPerContainer": "infinite",
        "allowAccessToExternalNetwork": true,
        "terminationGracePeriod": 7,
        "imagepullsecret": "pull",
        "resources": {"requests": {"memory": "64Mi"}},
    }});
    let (poolmgr, wasm) = (json!({"ExecutorType": "poolmgr"}), json!({"ExecutorType": "wasm"}));
    let newdeploy = json!({"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 3});
    let metric = json!({"type": "Pods", "pods": {"metric": {"name": "load"}, "target": {"type": "AverageValue", "averageValue": 5}}});
    let container = json!({
        "ExecutorType": "container",
        "MinScale": 2,
        "TargetCPUPercent": 50,
        "hpaMetrics": [metric],
        "hpaBehavior": {"scaleDown": {"stabilizationWindowSeconds": 10}},
    });
    let files = json!({"secrets": [{"name": "db"}], "configmaps": [{"name": "settings", "mountPath": "/own/"}]});
    let mut deployed = files.clone();
    deployed["resources"] = json!({"limits": {"cpu": "0", "memory": "128Mi"}, "requests": {"cpu": 0.5}});
    deployed["podspec"] = json!({"aFieldOfALaterKubernetes": true});
    let mut image = files.clone();
    image["podspec"] = json!({"containers": [{"image": "app:1", "ports": [{"containerPort": 8080}]}]});
    let functions = json!([
        function("pooled", poolmgr.clone(), files),
        function("shared", poolmgr.clone(), json!({"environment": {"name": "custom"}})),
        function("with-variables", poolmgr, json!({"env": [{"name": "B", "value": "2"}]})),
        function("deployed", newdeploy.clone(), deployed),
        function("image", container, image),
        function("module", wasm.clone(), json!({"env": [{"name": "B", "value": "2"}]})),
    ]);
    let ingress = json!({"hostnames": ["a.example", "b.example"], "tls": "certificate", "annotations": {"x": "y"}});
    let gateway =
        json!({"provider": "gateway", "hostnames": ["c.example"], "gateway": {"parentRefs": [{"name": "edge"}]}});
    let triggers = json!([
        trigger("old-style", json!({"createingress": true})),
        trigger("ingress", json!({"routeConfig": ingress})),
        trigger("gateway", json!({"routeConfig": gateway})),
    ]);
    let config_maps = json!([{"metadata": {"name": "settings"}, "data": {"colour": "red"}}]);
    let production = release(
        "shop-1",
        json!({"environments": [plain, custom], "configMaps": config_maps, "functions": functions, "httpTriggers": triggers}),
    );
    let stored = function("stored", newdeploy, json!({"package": {"packageref": {"name": "large"}}}));
    let functions = json!([stored, function("module", wasm, json!({}))]);
    let preview = preview("shop.pr-7-1", json!({"environments": [plain], "functions": functions}));
    let mut catalog = Catalog::of_releases(vec![production, preview], Vec::new());
    add_previews(&mut catalog, "n", "shop");
    catalog
}

fn add_previews(catalog: &mut Catalog, namespace: &str, repository: &str) {
    let settings = json!({"enabled": true, "domain": format!("{namespace}.example"), "route": {}});
    catalog.preview_settings.insert((namespace.into(), repository.into()), from_value(settings).unwrap());
}

/// A digest that changes replaces running pods when Meitner is upgraded, so `golden.json` changes only on purpose.
/// `UPDATE_GOLDEN=1` writes it anew.
#[tokio::test(start_paused = true)]
async fn objects_and_digests_are_those_of_the_last_version() {
    let server = Server::default();
    let catalog = everything(&server);
    let given = server.objects();
    let snapshot = run(&server, catalog, 2).await;

    let mut actual = server.objects();
    actual.retain(|path, _| !given.contains_key(path) && !path.contains("/leases/"));
    for (target, function) in &snapshot.functions {
        assert_eq!(function.failure, None, "{target}");
        actual.insert(format!("inputs of {target}"), json!(function.inputs));
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/cluster/tests/golden.json");
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(path, format!("{:#}\n", json!(actual))).unwrap();
    }
    let golden: BTreeMap<String, Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(Vec::from_iter(actual.keys()), Vec::from_iter(golden.keys()));
    for (key, object) in &actual {
        assert_eq!(*object, golden[key], "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_that_does_not_come_delays_its_own_pods_deletion_and_no_new_pod() {
    const EMPTY_HOST: &str = "/api/v1/namespaces/n/pods/empty-host";
    let pods_after = async |seconds| {
        let server = Server::default();
        let labels = json!({super::labels::POOL: "old", super::labels::EXECUTOR: "wasm"});
        server.insert(EMPTY_HOST, json!({"metadata": {"labels": labels}}));
        // It takes two passes to fill a pool of this size.
        let spec = json!({"version": 3, "poolsize": 20, "runtime": {"image": "node:1"}});
        let live = release("shop-1", json!({"environments": [{"metadata": {"name": "e"}, "spec": spec}]}));
        run(&server, Catalog::of_releases(vec![live], Vec::new()), seconds).await;
        let objects = server.objects();
        (objects.keys().filter(|path| path.contains("/pods/poolmgr-e-")).count(), objects.contains_key(EMPTY_HOST))
    };
    assert_eq!(pods_after(1).await, (20, true));
    assert_eq!(pods_after(5).await, (20, false));
}

#[tokio::test(start_paused = true)]
async fn functions_with_variables_join_their_environments_batch_and_each_claim_has_only_its_own() {
    let server = Server::default();
    let package = json!({"spec": {"deployment": {"literal": "Y29kZQ=="}}});
    server.insert("/apis/fission.io/v1/namespaces/n/packages/small", package);
    let poolmgr = json!({"ExecutorType": "poolmgr"});
    let with_variable = |name: &str, variable: &str| {
        function(name, poolmgr.clone(), json!({"env": [{"name": variable, "value": "1"}]}))
    };
    let functions = json!([
        with_variable("a", "A"),
        with_variable("b", "B"),
        with_variable("c", "NODE_OPTIONS"),
        function("d", poolmgr.clone(), json!({})),
    ]);
    let plain = json!({"metadata": {"name": "plain"}, "spec": {"version": 3, "runtime": {"image": "node:1"}}});
    let release = release("shop-1", json!({"environments": [plain], "functions": functions}));
    let (notices, _noticed) = unbounded_channel();
    let planner = Planner::start(&server.client(), &settings(), Vec::new(), notices).await;
    let plans =
        Vec::from_iter(release.functions().map(|it| Arc::new(planner.plan(&it, &mut Memo::default()).unwrap())));

    let describe = |plan: &Arc<Plan>| {
        let claim = plan.payload.as_ref().unwrap().claim(&plan.function, &plan.inputs, plan.pods.tenancy);
        let Work::Function(function) = claim.work else { panic!("the claim loads no function") };
        format!("{}:{}", plan.function.target.name, Vec::from_iter(function.load.variables.into_keys()).join(","))
    };
    let batches = batches(&plans);
    assert_eq!(batches.len(), 1);
    assert_eq!(Vec::from_iter(batches[0].iter().map(describe)), ["d:", "a:A", "b:B"]);
}

#[tokio::test(start_paused = true)]
async fn only_a_function_with_state_gets_the_variables_and_the_token_file() {
    let server = Server::default();
    let package = json!({"spec": {"deployment": {"literal": "Y29kZQ=="}}});
    server.insert("/apis/fission.io/v1/namespaces/n/packages/small", package);
    let poolmgr = json!({"ExecutorType": "poolmgr"});
    let functions = json!([
        function("deployed", json!({"ExecutorType": "newdeploy"}), json!({"state": {}})),
        function("pooled", poolmgr.clone(), json!({"state": {"keyspace": "carts"}})),
        function("stateless", poolmgr, json!({})),
    ]);
    let plain = json!({"metadata": {"name": "plain"}, "spec": {"version": 3, "runtime": {"image": "node:1"}}});
    let release = release("shop-1", json!({"environments": [plain], "functions": functions}));
    let (notices, _noticed) = unbounded_channel();
    let planner = Planner::start(&server.client(), &settings(), Vec::new(), notices).await;
    let plan = |name: &str| planner.plan(&release.function(name).unwrap(), &mut Memo::default()).unwrap();
    let pod = |plan: &Plan| plan.pods.template.spec.as_json().to_string();

    assert!(!pod(&plan("stateless")).contains("FISSION_STATE"));
    for name in ["deployed", "pooled"] {
        let pod = pod(&plan(name));
        assert!(pod.contains("FISSION_STATE_URL") && pod.contains("/userfunc/.fission-state-token"), "{pod}");
    }
    assert!(pod(&plan("deployed")).contains("besideCode"));

    let waiting = plan("pooled").in_waiting_pod().unwrap();
    assert_eq!(waiting.pods.digest, plan("stateless").pods.digest);
    let claim = waiting.payload.as_ref().unwrap().claim(&waiting.function, &waiting.inputs, waiting.pods.tenancy);
    let Work::Function(claim) = claim.work else { panic!("the claim loads no function") };
    assert_eq!(Vec::from_iter(claim.load.variables.into_keys()), ["FISSION_STATE_TOKEN_PATH", "FISSION_STATE_URL"]);
    let token: Value = serde_json::from_slice(&claim.beside_code[".fission-state-token"].0).unwrap();
    assert_eq!([&token["namespace"], &token["keyspace"]], ["n", "carts"]);
}
