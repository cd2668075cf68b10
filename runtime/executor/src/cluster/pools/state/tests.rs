use meitner_cluster::Ending;
use meitner_cluster::podspec::PodSpecBuilder;
use meitner_wire::claim::Location;

use super::*;
use crate::cluster::template::Template;

const SECOND: Duration = Duration::from_secs(1);

/// One pool, in a cluster whose pods run as soon as they are created.
struct Bench {
    state: State,
    plan: Arc<PodPlan>,
    pods: Vec<Arc<PodView>>,
    created: i64,
    now: Instant,
}

impl Bench {
    fn new(tenancy: Tenancy, size: u32) -> Self {
        let spec = PodSpecBuilder::new("runtime", "image");
        let template = Template { labels: Default::default(), annotations: Default::default(), spec };
        let plan = Arc::new(PodPlan {
            namespace: "n".into(),
            stem: "pool".into(),
            digest: "digest".into(),
            template,
            copies: Vec::new(),
            tenancy,
        });
        let mut bench = Self { state: State::default(), plan, pods: Vec::new(), created: 0, now: Instant::now() };
        bench.resize(size);
        bench.pass(Duration::ZERO);
        bench
    }

    fn resize(&mut self, size: u32) {
        self.state.set_sizes(vec![(self.plan.clone(), size)]);
    }

    /// Carries out one pass after some time, and returns the names of the pods that are left.
    fn pass(&mut self, after: Duration) -> Vec<String> {
        self.now += after;
        let changes = self.state.decide(&self.pods, self.now);
        self.pods.retain(|pod| !changes.delete.contains(pod));
        for plan in changes.create {
            self.created += 1;
            let executor = if plan.tenancy == Tenancy::Host { "wasm" } else { "poolmgr" };
            let labels = [(labels::POOL, plan.digest.as_str()), (labels::FREE, "true"), (labels::EXECUTOR, executor)];
            self.pods.push(Arc::new(PodView {
                name: self.created.to_string(),
                uid: self.created.to_string(),
                labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
                created: Timestamp::from_second(self.created).unwrap(),
                ip: Some([127, 0, 0, 1].into()),
                running: true,
                ..PodView::default()
            }));
        }
        self.pods.iter().map(|pod| pod.name.clone()).collect()
    }

    fn take(&mut self, claim: &str) -> Option<String> {
        self.state.take(&self.pods, &self.plan, claim, self.now).map(|taken| taken.pod.name.clone())
    }

    fn wait(&mut self, claim: &str) {
        self.state.pool(&self.plan).wait(claim, self.now);
    }

    fn break_pod(&mut self, index: usize, problem: PodProblem) {
        let pod = Arc::make_mut(&mut self.pods[index]);
        pod.running = false;
        pod.problem = Some(problem);
    }

    fn error(&self) -> Option<String> {
        self.state.pool_error(&self.pods, &self.plan, self.now).map(|error| error.message)
    }
}

fn crash() -> PodProblem {
    PodProblem::Ended { container: None, ending: Ending::Exited(1), cause: "it crashed".into(), log: String::new() }
}

#[test]
fn a_pod_is_taken_once_and_replaced_after_a_pause() {
    let mut bench = Bench::new(Tenancy::Single, 2);
    assert_eq!([bench.take("a"), bench.take("b"), bench.take("c")], [Some("1".into()), Some("2".into()), None]);
    assert_eq!(bench.state.next_pass(bench.now), bench.now + REFILL_DELAY);
    assert_eq!(bench.pass(REFILL_DELAY / 2), ["1", "2"]);
    assert_eq!(bench.pass(REFILL_DELAY / 2), ["1", "2", "3", "4"]);
}

#[test]
fn a_claim_that_waits_gets_a_pod_with_no_pause() {
    let mut bench = Bench::new(Tenancy::Single, 1);
    bench.take("a");
    bench.wait("b");
    assert_eq!(bench.pass(Duration::ZERO), ["1", "2", "3"]);
}

#[test]
fn a_pool_that_shrinks_loses_its_newest_free_pods_and_none_that_is_claimed() {
    let mut bench = Bench::new(Tenancy::Single, 3);
    bench.take("a");
    bench.resize(1);
    assert_eq!(bench.pass(SECOND), ["1", "2"]);
    bench.resize(0);
    assert_eq!(bench.pass(SECOND), ["1"]);
}

#[test]
fn a_large_pool_fills_over_several_passes() {
    let mut bench = Bench::new(Tenancy::Single, 20);
    assert_eq!([bench.pods.len(), bench.pass(Duration::ZERO).len()], [CREATIONS_PER_PASS, 20]);
}

#[test]
fn a_pool_whose_pods_crash_says_why_and_tries_ever_less_often() {
    let mut bench = Bench::new(Tenancy::Single, 1);
    for longest_delay in [1, 2, 4, 8].map(Duration::from_secs) {
        bench.break_pod(0, crash());
        assert!(bench.pass(Duration::ZERO).is_empty());
        assert!(bench.pass(longest_delay / 3).is_empty());
        assert_eq!(bench.error().as_deref(), Some("it crashed"));
        assert_eq!(bench.pass(longest_delay).len(), 1);
        assert_eq!(bench.error(), None);
    }
}

#[test]
fn a_pool_has_an_error_only_when_none_of_its_pods_can_start() {
    let mut bench = Bench::new(Tenancy::Single, 2);
    bench.break_pod(0, PodProblem::Misconfigured("bad image".into()));
    bench.break_pod(1, PodProblem::Waiting("not scheduled".into()));
    assert_eq!((bench.take("a"), bench.error()), (None, None));
    bench.break_pod(1, PodProblem::Misconfigured("bad image".into()));
    assert_eq!(bench.error().as_deref(), Some("bad image"));
}

#[test]
fn a_pod_that_seems_dead_stays_until_the_kubelet_says_why_or_time_is_up() {
    let mut bench = Bench::new(Tenancy::Single, 2);
    for uid in [bench.take("a").unwrap(), bench.take("b").unwrap()] {
        bench.state.suspects.insert(uid.clone(), bench.now + 30 * SECOND);
        bench.state.discarded.insert(uid);
    }
    bench.resize(0);
    assert_eq!(bench.pass(SECOND), ["1", "2"]);
    bench.break_pod(0, crash());
    assert_eq!(bench.pass(SECOND), ["2"]);
    assert!(bench.pass(30 * SECOND).is_empty());
}

#[test]
fn a_deletion_is_asked_for_again_only_after_it_has_failed() {
    let mut bench = Bench::new(Tenancy::Single, 1);
    bench.resize(0);
    let deletions = |bench: &mut Bench| bench.state.decide(&bench.pods, bench.now).delete.len();
    assert_eq!([deletions(&mut bench), deletions(&mut bench)], [1, 0]);
    bench.state.deleting.clear();
    assert_eq!(deletions(&mut bench), 1);
}

#[test]
fn an_infinite_environment_has_one_pod_for_all() {
    let mut bench = Bench::new(Tenancy::Infinite, 1);
    assert_eq!([bench.take("a"), bench.take("b")], [Some("1".into()), Some("1".into())]);
    assert_eq!(bench.pass(SECOND), ["1"]);
}

#[test]
fn a_host_takes_each_function_once_and_goes_a_while_after_it_has_emptied() {
    let mut bench = Bench::new(Tenancy::Host, 0);
    bench.wait("a");
    assert_eq!(bench.pass(Duration::ZERO), ["1"]);
    assert_eq!([bench.take("a"), bench.take("b"), bench.take("a")], [Some("1".into()), Some("1".into()), None]);
    assert_eq!(bench.pass(Duration::ZERO), ["1", "2"]);
    assert_eq!(bench.take("a").as_deref(), Some("2"));

    bench.state.pool(&bench.plan).waiting.clear();
    bench.state.claimed.get_mut("2").unwrap().pending.clear();
    assert_eq!(bench.pass(HOST_LINGER / 2), ["1", "2"]);
    assert_eq!(bench.pass(HOST_LINGER), ["1"]);
}

#[test]
fn a_host_that_lingers_does_not_put_off_the_next_pass() {
    let mut bench = Bench::new(Tenancy::Host, 0);
    bench.wait("a");
    bench.pass(Duration::ZERO);
    assert!(bench.take("a").is_some());
    assert_eq!(bench.state.next_pass(bench.now), bench.now + PASS_INTERVAL);
}

#[test]
fn waiting_pods_give_way_for_as_long_as_room_is_wanted() {
    let mut bench = Bench::new(Tenancy::Single, 3);
    bench.take("a");
    bench.state.crowd("other", bench.now);
    assert_eq!(bench.pass(Duration::ZERO), ["1", "2", "3"]);
    bench.state.crowd("n", bench.now);
    assert_eq!(bench.pass(SECOND), ["1"]);
    assert_eq!(bench.pass(2 * room::INTERVAL), ["1", "4", "5", "6"]);
}

#[test]
fn a_full_quota_is_tried_every_second_while_a_claim_waits() {
    let mut bench = Bench::new(Tenancy::Single, 1);
    bench.take("a");
    for _ in 0..8 {
        bench.now += 60 * SECOND;
        bench.state.pool(&bench.plan).fail(StartError::no_room("exceeded quota"), bench.now);
    }
    bench.wait("b");
    assert_eq!(bench.pass(SECOND), ["1", "2"]);
}

#[test]
fn an_evicted_pod_is_not_the_environments_fault() {
    let mut bench = Bench::new(Tenancy::Single, 1);
    let evicted =
        PodProblem::Ended { container: None, ending: Ending::Evicted, cause: "low".into(), log: String::new() };
    bench.break_pod(0, evicted);
    for _ in 0..2 {
        assert!(bench.state.pool_error(&bench.pods, &bench.plan, bench.now).unwrap().is_the_platforms());
        bench.pass(Duration::ZERO);
    }
}

#[test]
fn a_claim_takes_no_pod_of_a_lost_node_and_one_of_an_unready_node_last() {
    let mut bench = Bench::new(Tenancy::Single, 3);
    bench.state.lose_node("lost", &bench.pods[..1], bench.now);
    Arc::make_mut(&mut bench.pods[1]).is_node_unready = true;
    assert_eq!([bench.take("a"), bench.take("b"), bench.take("c")], [Some("3".into()), Some("2".into()), None]);
    assert_eq!(bench.state.lost_nodes(bench.now), ["lost"]);
    assert!(bench.state.lost_nodes(bench.now + LOST_NODE_TTL).is_empty());
}

#[test]
fn a_deployments_pod_is_hurried_only_when_it_is_both_deleted_and_unused() {
    let mut state = State::default();
    let pod = |uid: &str, terminating| Arc::new(PodView { uid: uid.into(), terminating, ..PodView::default() });
    state.unused.extend(["idle".into(), "done".into()]);
    let deleted = state.decide(&[pod("idle", false), pod("serving", true), pod("done", true)], Instant::now()).delete;
    assert_eq!(deleted, [pod("done", true)]);
}

#[test]
fn each_waiting_pod_is_asked_once_for_the_dependencies_that_were_loaded_last() {
    let asked_after_loading = |bench: &mut Bench, sha256: &str| {
        let archive = Archive { location: Location::Url(String::new()), sha256: Some(sha256.into()) };
        bench.state.pool(&bench.plan).last_dependencies = Some(archive);
        let changes = bench.state.decide(&bench.pods, bench.now);
        Vec::from_iter(changes.prefetch.iter().map(|(pod, _)| pod.name.clone()))
    };
    let mut bench = Bench::new(Tenancy::Single, 3);
    bench.take("a");
    assert_eq!(asked_after_loading(&mut bench, "one"), ["2", "3"]);
    assert!(asked_after_loading(&mut bench, "one").is_empty());

    bench.take("b");
    assert_eq!(asked_after_loading(&mut bench, "two"), ["3"]);

    bench.wait("c");
    assert!(asked_after_loading(&mut bench, "three").is_empty());
    assert!(asked_after_loading(&mut Bench::new(Tenancy::Infinite, 1), "one").is_empty());
}
