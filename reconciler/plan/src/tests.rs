//! Scenarios of one Repository, with each step taken at once. The reconciler's own tests add I/O and crashes.

mod gates;
mod holds;
mod promotion;
mod rollouts;
mod runs;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::condition::{self, READY};
use meitner_crds::track::Track;
use meitner_crds::{
    Bundle, Contents, Kind, Phase, Release, ReleaseSpec, ReleaseStatus, Repository, RepositoryStatus, RuntimeReport,
    Warmup, names,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::admit::{ClaimingTrigger, Neighbours};
use crate::gates::GateCall;
use crate::objects::Write;
use crate::observed::{ObservedObject, ObservedPackage};
use crate::*;

/// A cluster in which a function named `unbuildable` or `unloadable` is so, and all else succeeds at once.
struct Bench {
    world: World,
    commits: HashMap<String, Bundle>,
    rivals: Vec<ClaimingTrigger>,
    switches: Vec<String>,
    /// The Release and the function of each gate that has been called.
    calls: Vec<String>,
}

fn bundle(functions: &[impl AsRef<str>]) -> Bundle {
    let each = |make: fn(&str) -> Value| Value::from_iter(functions.iter().map(|name| make(name.as_ref())));
    let mut bundle: Bundle = serde_json::from_value(json!({
        "functions": each(|name| json!({"metadata": {"name": name}, "spec": {"package": {"packageref": {"name": name}}}})),
        "httpTriggers": each(|name| json!({"metadata": {"name": name}, "spec": {"relativeurl": format!("/{name}"), "method": "GET"}})),
        "packages": each(|name| json!(name)),
    }))
    .unwrap();
    bundle.sort();
    bundle
}

impl Bench {
    fn new() -> Self {
        let repository = json!({"metadata": {"name": "shop", "namespace": "n", "uid": "u", "generation": 1}, "spec": {}, "status": {}});
        let track = Track::Production(serde_json::from_value(repository).unwrap());
        let world = World { reserved_packages: Some(Vec::new()), ..World::new(track, Timestamp::UNIX_EPOCH) };
        Self { world, commits: HashMap::new(), rivals: Vec::new(), switches: Vec::new(), calls: Vec::new() }
    }

    fn push(&mut self, commit: &str, functions: &[impl AsRef<str>]) -> &mut Self {
        self.push_bundle(commit, bundle(functions))
    }

    fn push_bundle(&mut self, commit: &str, bundle: Bundle) -> &mut Self {
        self.commits.insert(commit.into(), bundle);
        self.world.fetch = Some(Ok(Fetch { commit: commit.into(), sync: String::new(), by_webhook: false }));
        self.settle()
    }

    fn annotate(&mut self, key: &str, value: Option<&str>) -> &mut Self {
        let annotations = self.repository().annotations_mut();
        annotations.remove(key);
        annotations.extend(value.map(|value| (key.into(), value.into())));
        self
    }

    fn repository(&mut self) -> &mut Repository {
        let (Track::Production(repository) | Track::Preview(repository, _)) = &mut self.world.track;
        Arc::make_mut(repository)
    }

    fn status(&mut self) -> &mut RepositoryStatus {
        self.repository().status.as_mut().unwrap()
    }

    fn next(&self) -> Option<Step> {
        deploy::next(&self.world, &|| Neighbours {
            repositories: vec![self.world.track.repository().clone()],
            triggers: self.rivals.clone(),
        })
    }

    fn settle(&mut self) -> &mut Self {
        for _ in 0..50 {
            let Some(step) = self.next() else {
                self.apply_objects();
                self.clean_up();
                if let Some(status) = status::of_track(&self.world, &objects::Plan::default()) {
                    *self.status() = status;
                }
                return self;
            };
            self.take(step);
        }
        panic!("it does not settle: {:?}", self.next());
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Hold(rollback) => self.status().rollback = rollback,
            Step::Annotate(request) => {
                _ = self.annotate(names::ROLLBACK, request.map(|it| json!(it).to_string()).as_deref())
            }
            Step::Load(release) => self.load(&release, false),
            Step::Switch(release) => {
                self.switches.push(release.spec.commit.clone());
                *self.status() = serving::after_switch(&self.world, &release);
            }
            Step::CallGate(release, status) => {
                self.calls.push(format!("{} {}", release.name_any(), status.gates.last().unwrap().function));
                self.world.gate_call = Some(GateCall { release: release.name_any(), outcome: None });
                *self.release(&release.name_any()) = *status;
            }
            Step::Serve(status) => *self.status() = *status,
            Step::Update(release, mut status) => {
                let is_broken = self.commits[&release.spec.commit].function("unloadable").is_some();
                status.runtime = Some(RuntimeReport {
                    activation: status.activation,
                    warmup: if is_broken { Warmup::Failed } else { Warmup::Loaded },
                    message: "SyntaxError".into(),
                    served: status.phase == Phase::Live,
                    ..RuntimeReport::default()
                });
                let reported = release.report().filter(|report| report.activation == status.activation);
                status.runtime.get_or_insert_default().rollout = reported.and_then(|report| report.rollout.clone());
                *self.release(&release.name_any()) = *status;
            }
            Step::Run(Job::Read { commit, settings, .. }) => {
                let sequence = self.world.releases.last().map_or(1, |last| last.spec.sequence + 1);
                let spec = ReleaseSpec {
                    sequence,
                    commit: commit.clone(),
                    settings,
                    contents: Some(Contents {
                        digest: json!(self.commits[&commit]).to_string(),
                        ..Contents::default()
                    }),
                    ..ReleaseSpec::default()
                };
                let mut release = Release::new(&format!("shop-{sequence}"), spec);
                release.status = Some(release::working(&self.world, &release, Phase::Building, "", ""));
                self.world.releases.push(Arc::new(release));
            }
            Step::Run(Job::Prepare(name) | Job::EnsurePackages(name)) => {
                let release = self.world.release(&name).unwrap().clone();
                self.load(&release, true);
                for name in &self.commits[&release.spec.commit].packages {
                    let mut package = json!({"metadata": {"name": name}, "spec": {"deployment": {"url": "x"}}});
                    if name == "unbuildable" {
                        package["spec"] = json!({"source": {"url": "x"}});
                        package["status"] = json!({"buildstatus": "failed", "message": "exit 1", "buildlog": "no gcc"});
                    }
                    Arc::make_mut(&mut self.world.packages)
                        .insert(name.clone(), Arc::new(ObservedPackage::of(serde_json::from_value(package).unwrap())));
                }
            }
        }
    }

    fn release(&mut self, name: &str) -> &mut ReleaseStatus {
        Arc::make_mut(self.world.releases.iter_mut().find(|it| it.name_any() == name).unwrap())
            .status
            .get_or_insert_default()
    }

    fn load(&mut self, release: &Release, is_prepared: bool) {
        let bundle = Arc::new(self.commits[&release.spec.commit].clone());
        self.world.bundles.insert(release.name_any(), BundleState::Loaded { bundle, is_prepared });
    }

    fn put(&mut self, kind: Kind, object: Value) {
        let object = ObservedObject::of(serde_json::from_value(object).unwrap());
        Arc::make_mut(self.world.objects.entry(kind).or_default()).insert(object.name().to_owned(), Arc::new(object));
    }

    fn apply_objects(&mut self) -> usize {
        let Some(live) = self.world.served() else { return 0 };
        let desired =
            objects::DesiredObjects::new(self.world.track.repository(), self.world.bundle(live).unwrap(), None);
        let writes = desired.plan(&self.world, false).writes;
        let desired = desired.all;
        for write in &writes {
            match write {
                Write::Apply { index, .. } => self.put(desired[*index].kind, desired[*index].manifest()),
                Write::Prune { kind, name, .. } => {
                    _ = Arc::make_mut(self.world.objects.get_mut(kind).unwrap()).remove(name)
                }
            }
        }
        writes.len()
    }

    fn clean_up(&mut self) {
        let releases: Vec<_> = retention::surplus_releases(&self.world).into_iter().cloned().collect();
        self.world.releases.retain(|release| !releases.contains(release));
        let packages: Vec<_> = retention::surplus_packages(&self.world).into_iter().cloned().collect();
        Arc::make_mut(&mut self.world.packages).retain(|_, package| !packages.contains(package));
    }

    fn ready(&self) -> (String, String) {
        let ready = condition::find(&self.world.status().conditions, READY).unwrap().clone();
        (ready.reason, ready.message)
    }
}

#[test]
fn deleting_waits_for_the_routers_to_switch_but_not_for_ever() {
    let mut bench = Bench::new();
    bench.push("one", &["a"]);
    assert!(!retention::awaits_deploy(&bench.world));

    bench.release("shop-1").runtime.as_mut().unwrap().served = false;
    assert!(retention::awaits_deploy(&bench.world));
    bench.world.now += std::time::Duration::from_secs(10);
    assert!(!retention::awaits_deploy(&bench.world));
}

#[test]
fn a_rollback_holds_until_the_next_commit_and_needs_no_git() {
    let mut bench = Bench::new();
    bench.push("one", &["a"]).push("two", &["a", "b"]).world.fetch =
        Some(Err(ReconcileError::transient("GitUnreachable", "down")));
    assert_eq!(bench.annotate(names::ROLLBACK, Some("")).settle().ready().0, "RolledBack");
    bench.push("two", &["a", "b"]).push("three", &["a"]);
    assert_eq!(bench.switches, ["one", "two", "one", "three"]);
}

#[test]
fn a_pinned_rollback_outlasts_new_commits() {
    let mut bench = Bench::new();
    bench
        .push("one", &["a"])
        .push("two", &["a"])
        .annotate(names::ROLLBACK, Some(r#"{"pin": true}"#))
        .settle()
        .push("three", &["a"]);
    assert_eq!(bench.switches, ["one", "two", "one"]);
    assert_eq!(bench.annotate(names::ROLLBACK, None).settle().switches.last().unwrap(), "three");
}

#[test]
fn a_second_rollback_goes_further_back_and_not_forward() {
    let mut bench = Bench::new();
    bench.push("one", &["a"]).push("two", &["a"]).push("three", &["a"]).annotate(names::ROLLBACK, Some("")).settle();
    assert_eq!(bench.world.previous().unwrap().spec.commit, "one");
}

#[test]
fn too_many_errors_roll_back_by_themselves() {
    let mut bench = Bench::new();
    bench.repository().spec.auto_rollback = Some(Default::default());
    let report = bench.push("one", &["a"]).push("two", &["a"]).release("shop-2").runtime.as_mut().unwrap();
    (report.requests, report.errors) = (100, 11);
    assert!(bench.settle().ready().1.contains("11 of 100"));
    assert_eq!(bench.switches, ["one", "two", "one"]);
}

#[test]
fn a_large_deletion_waits_for_approval_of_that_commit() {
    let mut bench = Bench::new();
    let ten: Vec<_> = (0..10).map(|n| format!("f{n}")).collect();
    assert_eq!(bench.push("aaaaaaa1", &ten).push("bbbbbbb2", &ten[..4]).ready().0, "AwaitingApproval");
    assert_eq!(bench.annotate(names::APPROVE, Some("aaaaaaa")).settle().ready().0, "AwaitingApproval");
    assert_eq!(bench.annotate(names::APPROVE, Some("bbbbbbb")).settle().ready().0, "Serving");
}

#[test]
fn the_app_that_is_detected_in_place_of_the_specs_waits_for_approval() {
    let mut detected = bundle(&["app"]);
    detected.functions[0].annotations_mut().insert(names::DETECTED.into(), "true".into());
    for described in ["app", "web"] {
        let mut bench = Bench::new();
        bench.push("aaaaaaa1", &[described]);
        assert_eq!(bench.push_bundle("bbbbbbb2", detected.clone()).ready().0, "AwaitingApproval");
        assert_eq!(bench.annotate(names::APPROVE, Some("bbbbbbb")).settle().ready().0, "Serving");
        bench.push_bundle("ccccccc3", detected.clone()).push("ddddddd4", &[described]);
        assert_eq!(bench.switches, ["aaaaaaa1", "bbbbbbb2", "ccccccc3", "ddddddd4"]);
    }
}

#[test]
fn a_route_conflict_names_both_sides_and_ends_with_the_rival() {
    let mut bench = Bench::new();
    let same = ClaimingTrigger::of(&bundle(&["a"]).http_triggers[0]).unwrap();
    bench.rivals.push(ClaimingTrigger { namespace: "other".into(), name: "theirs".into(), ..same });
    assert!(
        bench.push("one", &["a"]).ready().1.contains("n/a claims GET /a, which belongs to HTTPTrigger other/theirs")
    );
    bench.rivals.clear();
    assert_eq!(bench.settle().switches, ["one"]);
}

#[test]
fn anothers_object_is_neither_taken_nor_pruned() {
    let mut bench = Bench::new();
    bench.put(Kind::Function, json!({"metadata": {"name": "theirs", "labels": {names::REPOSITORY: "shop"}, "annotations": {names::OWNER: "u/a"}}}));
    assert!(bench.push("one", &["a"]).world.objects[&Kind::Function].contains_key("theirs"));
    bench.put(Kind::Function, json!({"metadata": {"name": "b"}}));
    assert_eq!(bench.push("two", &["a", "b"]).ready().0, "OwnershipConflict");
}

#[test]
fn the_objects_of_a_commit_are_taken_from_the_last_where_they_are_the_same() {
    let mut bench = Bench::new();
    let world = &bench.push("one", &["b", "c", "d", "f"]).world;
    let repository = world.track.repository();
    let earlier = objects::DesiredObjects::new(repository, world.live_bundle().unwrap(), None);
    let mut next = bundle(&["a", "b", "d", "e", "f"]);
    next.functions[2].spec.package.function_name = "other".into();
    let next = Arc::new(next);
    let desired = objects::DesiredObjects::new(repository, &next, Some(&earlier));
    assert_eq!(desired.all, objects::DesiredObjects::new(repository, &next, None).all);
    let shared = desired.all.iter().filter(|it| earlier.all.iter().any(|known| Arc::ptr_eq(known, it)));
    assert_eq!(shared.count(), 5);
    let changed = desired.changed_since_earlier(world);
    assert_eq!(changed, desired.changed(world));
    assert_eq!(Vec::from_iter(changed.iter().map(|it| it.name.as_str())), ["a", "d", "e", "a", "e"]);
}

#[test]
fn a_failed_fetch_changes_nothing() {
    let mut bench = Bench::new();
    bench.push("one", &["a"]).world.fetch = Some(Err(ReconcileError::transient("GitUnreachable", "down")));
    assert_eq!(bench.settle().ready(), ("GitUnreachable".into(), "down (shop-1 at one is serving)".into()));
    assert_eq!((bench.world.objects[&Kind::Function].len(), bench.world.packages.len()), (1, 1));
}

#[test]
fn a_failed_build_or_load_leaves_the_live_release_serving_and_gives_its_words() {
    let mut bench = Bench::new();
    let (reason, message) = bench.push("one", &["a"]).push("two", &["a", "unbuildable"]).ready();
    assert_eq!(reason, "BuildFailed");
    assert!(message.ends_with("exit 1 (shop-1 at one is serving)"), "{message}");
    assert_eq!(bench.release("shop-2").build_log, "no gcc");
    let (reason, message) = bench.push("three", &["a", "unloadable"]).ready();
    assert_eq!(reason, "LoadFailed");
    assert_eq!(message, "shop-3 at three: SyntaxError (shop-1 at one is serving)");
    assert_eq!(bench.switches, ["one"]);
}

#[test]
fn a_run_of_failures_keeps_the_release_that_a_rollback_would_choose() {
    let mut bench = Bench::new();
    bench.push("one", &["a"]).push("two", &["a"]);
    for number in 0..15 {
        bench.push(&number.to_string(), &["unbuildable"]);
    }
    assert_eq!(bench.world.releases.len(), 10);
    assert_eq!(bench.annotate(names::ROLLBACK, Some("")).settle().switches, ["one", "two", "one"]);
}

#[test]
fn previews_are_compared_with_the_first_commit_before_it_is_live() {
    let mut bench = Bench::new();
    assert!(bench.world.baseline().is_none());
    let baseline = bench.push("one", &["unbuildable"]).world.baseline().unwrap();
    assert!(baseline.function("unbuildable").is_some());
    let baseline = bench.push("two", &["a"]).push("three", &["unloadable"]).world.baseline().unwrap();
    assert!(baseline.function("a").is_some());
}

#[test]
fn a_preview_has_none_of_productions_rollbacks_claims_or_deletions() {
    let mut bench = Bench::new();
    bench.push("one", &["a"]).push("two", &["a", "b"]).push("three", &["a"]).annotate(names::ROLLBACK, Some(""));
    bench.rivals.extend(ClaimingTrigger::of(&bundle(&["a"]).http_triggers[0]));
    let status = json!({"liveRelease": "shop-3", "observedGeneration": 1});
    let preview = json!({"metadata": {"name": "shop-pr-1", "generation": 1}, "spec": {}, "status": status});
    bench.world.track =
        Track::Preview(bench.world.track.repository().clone(), serde_json::from_value(preview).unwrap());
    assert_eq!(bench.next(), None);
    assert_eq!(retention::surplus_releases(&bench.world).len(), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn a_second_plan_is_empty(history in prop::collection::vec((prop::collection::btree_set("[a-f]", 1..5), 0..4_u8), 1..16)) {
        let mut bench = Bench::new();
        for (number, (functions, event)) in history.into_iter().enumerate() {
            bench.push(&number.to_string(), &Vec::from_iter(functions));
            match event {
                0 if bench.world.previous().is_some() => _ = bench.annotate(names::ROLLBACK, Some("")),
                1 => bench.world.packages = Arc::default(),
                2 => bench.world.objects.values_mut().for_each(|objects| *objects = Arc::default()),
                _ => {}
            }
            bench.settle();
            prop_assert_eq!(bench.next(), None);
            prop_assert_eq!(bench.apply_objects(), 0);
            prop_assert_eq!(status::of_track(&bench.world, &objects::Plan::default()), None);
            let live = bench.world.bundle(bench.world.served().unwrap()).unwrap();
            prop_assert!(live.packages.iter().eq(bench.world.objects[&Kind::Function].keys()));
            prop_assert!(live.packages.iter().all(|name| bench.world.packages.contains_key(name)));
            prop_assert!(bench.world.releases.len() <= 10);
            prop_assert_eq!(bench.world.releases.iter().filter(|it| it.phase() == Phase::Live).count(), 1);
        }
    }
}
