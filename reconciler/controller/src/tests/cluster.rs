//! A cluster with one Repository, a reconciler that is replaced when it crashes, and stand-ins for builds and the executor.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use meitner_cluster::{Change, Namespaced, Scope, Term, Watch};
use meitner_crds::condition::{self, READY};
use meitner_crds::stored::load_bundle;
use meitner_crds::track::TrackStatus;
use meitner_crds::{
    BuildState, Function, Package, Phase, Preview, Release, ReleasePart, Repository, RollbackRequest, RolloutAction,
    RolloutReport, RuntimeReport, Warmup,
};
use meitner_memory::MemoryCluster;
use meitner_store_protocol::StoreClient;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

use super::commits::Commits;
use super::faults::{Connection, Faults};
use super::gates::Calls;
use crate::{PreviewHosts, Reconciler, Settings};

const NAMESPACE: &str = "shop";
/// Longer than any wait of the reconciler's: for a Lease, an interval or a retry.
const QUIET_TIME: Duration = Duration::from_secs(21);
const BUILD_TIME: Duration = Duration::from_secs(2);
const LOAD_TIME: Duration = Duration::from_millis(500);

pub struct TestCluster {
    pub commits: Arc<Commits>,
    client: Client,
    faults: Faults,
    /// The first reconciler's connection, and its successor's.
    connections: [Arc<Connection>; 2],
    calls: Arc<Calls>,
    /// How far the planner's clock is ahead. Pausing tokio's does not move it.
    skipped: Arc<Mutex<Duration>>,
    history: Arc<Mutex<History>>,
    /// The stand-ins and the checks. One that has ended has panicked.
    tasks: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct History {
    switches: Vec<String>,
    steps: Vec<String>,
    /// The names of the Packages that have been built, and of the Releases that have been loaded.
    built: HashSet<String>,
    loaded: HashSet<String>,
}

/// How a story ends, less what differs from run to run, such as times and UIDs.
#[derive(Debug, PartialEq)]
pub struct Outcome {
    /// Each commit that has gone live, in order, after its track's name.
    pub switches: Vec<String>,
    /// Each weight that a rollout has had, and how it has ended, after its Release's name.
    pub steps: Vec<String>,
    /// Each call of a gate that has finished.
    pub calls: Vec<String>,
    /// How many Packages have been built, in any namespace.
    pub builds: usize,
    pub releases: Vec<(String, Phase)>,
    pub changes: BTreeMap<String, Vec<String>>,
    pub parts: usize,
    pub packages: Vec<String>,
    pub functions: Vec<String>,
    /// The namespace and the value of each decrypted Secret.
    pub secrets: Vec<String>,
    /// The `Ready` condition of production, and then of each preview.
    pub ready: Vec<String>,
}

impl TestCluster {
    pub async fn start(faults: Faults, store: Option<StoreClient>) -> Self {
        let memory = MemoryCluster::default();
        let client = memory.client(NAMESPACE);
        let key = |name| json!({"secretRef": {"name": name}});
        let previews = json!({"enabled": true, "decryption": key("preview-key")});
        let spec = json!({"interval": "5s", "keepReleases": 2, "decryption": key("key"), "previews": previews});
        let repository = serde_json::from_value(json!({"metadata": {"name": "shop"}, "spec": spec})).unwrap();
        Api::<Repository>::default_namespaced(client.clone())
            .create(&PostParams::default(), &repository)
            .await
            .unwrap();
        let commits = Arc::<Commits>::default();
        let connections = <[Arc<Connection>; 2]>::default();
        let history = Arc::<Mutex<History>>::default();
        let calls = Arc::<Calls>::default();
        let skipped = Arc::<Mutex<Duration>>::default();
        let tasks = vec![
            spawn_local(reconcile(memory, connections.clone(), commits.clone(), calls.clone(), skipped.clone(), store)),
            spawn_local(build(client.clone(), history.clone())),
            spawn_local(execute(client.clone(), history.clone())),
            spawn_local(judge(client.clone(), history.clone())),
            spawn_local(check_switches(client.clone(), history.clone())),
        ];
        Self { commits, client, faults, connections, calls, skipped, history, tasks }
    }

    /// Lets the run's faults happen from here on. What comes before only sets the scene.
    pub fn begin_faults(&self) {
        let [first, successor] = &self.connections;
        *first.writes.lock() = 0;
        *first.faults.lock() = self.faults;
        *successor.faults.lock() = Faults { crash_after_writes: None, ..self.faults };
    }

    pub fn has_crashed(&self) -> bool {
        self.connections[0].crashed.is_cancelled()
    }

    pub async fn push(&self, branch: &str, commit: &str, functions: &[(&str, &str)]) {
        self.commits.push(branch, commit, functions);
        self.settle().await;
    }

    pub async fn roll_back(&self) {
        self.patch(RollbackRequest::default().as_patch()).await;
    }

    /// Gives the Repository a `rollout`.
    pub async fn roll_out(&self, policy: Value) {
        self.patch(json!({"spec": {"rollout": policy}})).await;
    }

    pub async fn steer(&self, action: RolloutAction) {
        let repository = list::<Repository>(&self.client).await.remove(0);
        self.patch(repository.steer(action, "ada".into(), String::new()).unwrap().as_patch()).await;
    }

    /// Has the Repository follow a new one, `staging/staging`, and wait for a person.
    pub async fn follow_staging(&self) {
        let spec = json!({"interval": "5s", "followers": ["shop/shop"]});
        let staging = serde_json::from_value(json!({"metadata": {"name": "staging"}, "spec": spec})).unwrap();
        let api = Api::<Repository>::namespaced(self.client.clone(), "staging");
        api.create(&PostParams::default(), &staging).await.unwrap();
        let follow = json!({"namespace": "staging", "repository": "staging", "manual": true});
        self.patch(json!({"spec": {"follow": follow, "previews": null}})).await;
    }

    /// Lets the time pass for which a gate waits after a crash.
    pub async fn skip_an_hour(&self) {
        *self.skipped.lock() += Duration::from_hours(1);
        self.settle().await;
    }

    pub async fn patch(&self, merge: Value) {
        let api = Api::<Repository>::default_namespaced(self.client.clone());
        api.patch("shop", &PatchParams::default(), &Patch::Merge(merge)).await.unwrap();
        self.settle().await;
    }

    /// Creates or replaces the Secret with a key.
    pub async fn give_key(&self, name: &str, key: &str) {
        let secret = json!({"metadata": {"name": name}, "data": {"age.agekey": ByteString(key.into())}});
        let secret: Secret = serde_json::from_value(secret).unwrap();
        let api = Api::<Secret>::default_namespaced(self.client.clone());
        api.patch(name, &PatchParams::apply("test"), &Patch::Apply(secret)).await.unwrap();
        self.settle().await;
    }

    async fn secrets(&self) -> Vec<String> {
        let decrypted = ListParams::default().labels(meitner_crds::names::DECRYPTED_BY);
        let all = Api::<Secret>::all(self.client.clone()).list(&decrypted).await.unwrap();
        let mut secrets = Vec::from_iter(all.into_iter().map(|secret| {
            let value = String::from_utf8_lossy(&secret.data.as_ref().unwrap()["TOKEN"].0);
            format!("{}: {value}", secret.namespace().unwrap())
        }));
        secrets.sort();
        secrets
    }

    /// Waits until the reconciler has stopped writing, which also shows that it writes nothing with nothing to do.
    async fn settle(&self) {
        let writes = || self.connections.iter().map(|connection| *connection.writes.lock()).sum::<usize>();
        for _ in 0..10 {
            let before = writes();
            sleep(QUIET_TIME).await;
            assert!(!self.tasks.iter().any(JoinHandle::is_finished), "a check has failed, with {:?}", self.faults);
            if writes() == before {
                return;
            }
        }
        panic!("the reconciler does not stop writing, with {:?}", self.faults);
    }

    pub async fn outcome(&self) -> Outcome {
        let releases = list::<Release>(&self.client).await;
        let changes = releases.iter().map(|release| (release.name_any(), release.status.clone().unwrap().changes));
        let mut statuses = Vec::from_iter(list::<Repository>(&self.client).await.remove(0).status);
        statuses
            .extend(list::<Preview>(&self.client).await.into_iter().map(|it| TrackStatus::from(it.status.unwrap())));
        let ready = statuses.iter().map(|status| condition::find(&status.conditions, READY).unwrap());
        let switches = self.history.lock().switches.clone();
        let steps = self.history.lock().steps.clone();
        let calls = self.calls.finished.lock().clone();
        let builds = self.history.lock().built.len();
        Outcome {
            switches,
            steps,
            calls,
            builds,
            releases: releases.iter().map(|release| (release.name_any(), release.phase())).collect(),
            changes: changes.collect(),
            parts: list::<ReleasePart>(&self.client).await.len(),
            packages: list::<Package>(&self.client).await.iter().map(ResourceExt::name_any).collect(),
            functions: list::<Function>(&self.client).await.iter().map(ResourceExt::name_any).collect(),
            secrets: self.secrets().await,
            ready: ready.map(|ready| format!("{}: {}", ready.reason, ready.message)).collect(),
        }
    }
}

async fn list<K: Namespaced>(client: &Client) -> Vec<K> {
    Api::default_namespaced(client.clone()).list(&ListParams::default()).await.unwrap().items
}

/// The API of a kind, in the namespace of an object.
fn beside<K: Namespaced>(client: &Client, object: &impl ResourceExt) -> Api<K> {
    Api::namespaced(client.clone(), &object.namespace().unwrap())
}

/// Each version of each object of a kind.
fn versions<K: Namespaced + Send + 'static>(client: &Client) -> impl futures::Stream<Item = K> + Unpin + use<K> {
    Watch::all(client).changes().filter_map(|change| {
        std::future::ready(match change {
            Change::Listed(object) | Change::Written(object) => Some(object),
            _ => None,
        })
    })
}

/// Runs a reconciler on each connection in turn, until it crashes.
async fn reconcile(
    memory: MemoryCluster,
    connections: [Arc<Connection>; 2],
    commits: Arc<Commits>,
    calls: Arc<Calls>,
    skipped: Arc<Mutex<Duration>>,
    store: Option<StoreClient>,
) {
    let scratch = tempfile::tempdir().unwrap();
    for (number, connection) in connections.iter().enumerate() {
        let client = connection.client(&memory);
        let skipped = skipped.clone();
        let settings = Settings {
            source: commits.clone(),
            archives: commits.clone(),
            scratch: scratch.path().to_owned(),
            preview_hosts: PreviewHosts::Shared,
            runtimes: Default::default(),
            key_store: crate::KeyStore::Cluster,
            gates: calls.clone(),
            store: store.clone(),
            clock: Arc::new(move || Timestamp::now() + *skipped.lock()),
        };
        let process = async {
            let reconciler = Reconciler::start(client.clone(), Scope::default(), &mut Registry::default()).await;
            let term = Term::win(client, "reconciler", &format!("reconciler-{number}")).await;
            reconciler.lead(term, settings).await;
        };
        connection.crashed.run_until_cancelled(process).await;
    }
}

/// Builds each Package, unless its function is named `unbuildable`. Nothing may be built twice.
async fn build(client: Client, history: Arc<Mutex<History>>) {
    let mut packages = versions::<Package>(&client);
    while let Some(package) = packages.next().await {
        if package.build_state() != BuildState::Pending {
            continue;
        }
        sleep(BUILD_TIME).await;
        let api = beside::<Package>(&client, &package);
        let name = package.name_any();
        if package.spec.buildcmd == "unbuildable" {
            let failed = Patch::Merge(json!({"status": {"buildstatus": "failed", "message": "exit 1"}}));
            api.patch_status(&name, &PatchParams::default(), &failed).await.unwrap();
        } else {
            assert!(history.lock().built.insert(name.clone()), "{name} is built twice");
            let built = Patch::Merge(json!({"spec": {"deployment": {"url": "built"}}}));
            api.patch(&name, &PatchParams::default(), &built).await.unwrap();
        }
    }
}

/// Reports each warming Release as loaded, and each live one as served.
async fn execute(client: Client, history: Arc<Mutex<History>>) {
    let mut releases = versions::<Release>(&client);
    while let Some(release) = releases.next().await {
        if !matches!(release.phase(), Phase::Warming | Phase::Live) {
            continue;
        }
        let report = RuntimeReport {
            activation: release.status.as_ref().unwrap().activation,
            warmup: Warmup::Loaded,
            served: release.phase() == Phase::Live,
            ..RuntimeReport::default()
        };
        if release.report().is_none_or(|known| known.served != report.served) {
            sleep(LOAD_TIME).await;
            if !report.served {
                history.lock().loaded.insert(release.name_any());
            }
            let patch = Patch::Merge(json!({"status": {"runtime": report}}));
            let api = beside::<Release>(&client, &release);
            api.patch_status(&release.name_any(), &PatchParams::default(), &patch).await.unwrap();
        }
    }
}

/// Notes each step of a rollout, and reports that routers are at it. The commit named `failing` does worse than before.
async fn judge(client: Client, history: Arc<Mutex<History>>) {
    let api = Api::<Release>::default_namespaced(client.clone());
    let mut repositories = versions::<Repository>(&client);
    while let Some(repository) = repositories.next().await {
        let status = repository.status.unwrap_or_default();
        let Some(rollout) = status.rollout else { continue };
        assert_eq!(status.serving.iter().map(|share| share.weight).sum::<u32>(), 100);
        let reached = if rollout.is_under_way() { rollout.weight.to_string() } else { rollout.state.to_string() };
        let step = format!("{} {reached}", rollout.release);
        if history.lock().steps.last() == Some(&step) {
            continue;
        }
        history.lock().steps.push(step);
        if rollout.is_under_way() {
            sleep(LOAD_TIME).await;
            let mut report = RolloutReport { weight: rollout.weight, routed: true, ..RolloutReport::default() };
            if api.get(&rollout.release).await.unwrap().spec.commit == "failing" {
                report.failure = "Function a fails".into();
            }
            let patch = Patch::Merge(json!({"status": {"runtime": {"rollout": report}}}));
            api.patch_status(&rollout.release, &PatchParams::default(), &patch).await.unwrap();
        }
    }
}

/// Notes each switch, and checks that its Release is whole: stored, built and loaded.
async fn check_switches(client: Client, history: Arc<Mutex<History>>) {
    let productions =
        versions::<Repository>(&client).map(|it| (it.metadata, it.status.unwrap_or_default().live_release));
    let previews = versions::<Preview>(&client).map(|it| (it.metadata, it.status.unwrap_or_default().live_release));
    let mut pointers = futures::stream::select(productions, previews);
    let mut known = HashMap::new();
    while let Some((track, live)) = pointers.next().await {
        if known.insert(track.name, live.clone()).unwrap_or_default() == live || live.is_empty() {
            continue;
        }
        let release = Api::<Release>::namespaced(client.clone(), &track.namespace.unwrap()).get(&live).await.unwrap();
        for name in load_bundle(&client, &release).await.unwrap().packages {
            let package = beside::<Package>(&client, &release).get(&name).await.unwrap();
            assert!(!package.spec.deployment.is_empty(), "{live} went live before {name} was built");
        }
        let namespace = release.spec.sandbox.as_ref().map_or(NAMESPACE, |sandbox| &sandbox.namespace);
        for name in &release.spec.secrets {
            let secret = Api::<Secret>::namespaced(client.clone(), namespace).get_opt(name).await.unwrap();
            assert!(secret.is_some(), "{live} went live before {name} was decrypted");
        }
        let mut history = history.lock();
        assert!(history.loaded.remove(&live), "{live} went live before it was loaded");
        history.switches.push(format!("{}: {}", release.track(), release.spec.commit));
    }
}
