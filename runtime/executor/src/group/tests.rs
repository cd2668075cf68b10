use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// A group, with routers that do as they are told and a backend that starts what it is asked to.
struct Bench {
    group: Group,
    now: Instant,
    routers: BTreeSet<String>,
    held: BTreeMap<(String, GrantId), u32>,
    recalls: Vec<(String, GrantId, u32)>,
    starting: u32,
    started: u16,
    stopped: Vec<String>,
    refused: Vec<String>,
    scale_downs: u32,
}

impl Bench {
    fn new(spec: serde_json::Value, sharing: Sharing) -> Self {
        let now = Instant::now();
        let mut group = Group::unknown(Target { namespace: "n".into(), name: "f".into(), revision: "r".into() }, now);
        group.policy = Policy::of(&serde_json::from_value(spec).unwrap(), sharing);
        group.departed = None;
        group.set_inputs(Ok("one".into()), now);
        let (held, recalls, stopped, refused) = Default::default();
        Self {
            group,
            now,
            routers: ["a".into(), "b".into()].into(),
            held,
            recalls,
            starting: 0,
            started: 0,
            stopped,
            refused,
            scale_downs: 0,
        }
    }

    fn after(&mut self, time: Duration) -> &mut Self {
        self.now += time;
        let mut actions = Vec::new();
        self.group
            .step(&Context { now: self.now, connected: &self.routers, may_grant: true, may_stop: true }, &mut actions);
        for action in actions {
            match action {
                Action::Send(router, ToRouter::Grant(lease)) => _ = self.held.insert((router, lease.id), lease.slots),
                Action::Send(router, ToRouter::Recall { lease, keep, .. }) => self.recalls.push((router, lease, keep)),
                Action::Send(_, ToRouter::Refuse { message, .. }) => self.refused.push(message),
                Action::Start { .. } => self.starting += 1,
                Action::Stop(instance) => {
                    assert!(self.held.keys().all(|(_, lease)| *lease != instance.id()), "stopped while held");
                    self.stopped.push(instance.name);
                }
                Action::ScaleDown(_) => self.scale_downs += 1,
                Action::Send(..) | Action::Check(_) | Action::Prove(..) => {}
            }
        }
        self
    }

    fn demand(&mut self, router: &str, slots: u32) -> &mut Self {
        self.group.demand(router, slots, self.now);
        self.after(Duration::ZERO)
    }

    fn finish_starts(&mut self) -> &mut Self {
        for _ in 0..std::mem::take(&mut self.starting) {
            self.started += 1;
            let (target, inputs) = (self.group.target.clone(), self.group.inputs.clone().unwrap());
            let instance = Instance {
                name: self.started.to_string(),
                address: ([10, 0, 0, 1], self.started).into(),
                target,
                inputs,
            };
            self.group.started(&instance.inputs.clone(), Ok(instance), self.now);
        }
        self.after(Duration::ZERO)
    }

    fn obey_recalls(&mut self) -> &mut Self {
        for (router, lease, keep) in std::mem::take(&mut self.recalls) {
            self.held.entry((router.clone(), lease)).and_modify(|slots| *slots = keep.min(*slots));
            self.held.retain(|_, slots| *slots > 0);
            self.group.returned(&router, lease, keep, Returned::Recalled, &mut Vec::new());
        }
        self.after(Duration::ZERO)
    }

    fn slots_of(&self, router: &str) -> u32 {
        self.held.iter().filter(|((holder, _), _)| holder == router).map(|(_, slots)| slots).sum()
    }
}

fn pooled(spec: serde_json::Value) -> Bench {
    Bench::new(spec, Sharing::Slots)
}

/// One instance, which router `a` holds and has no more requests for.
fn warm(spec: serde_json::Value, sharing: Sharing) -> Bench {
    let mut bench = Bench::new(spec, sharing);
    bench.demand("a", 1).finish_starts().demand("a", 0);
    bench
}

#[test]
fn a_burst_starts_one_instance_and_then_doubles() {
    let mut bench = pooled(serde_json::json!({}));
    bench.demand("a", 100);
    let rounds = [(); 4].map(|()| {
        let starting = bench.after(Duration::from_millis(100)).starting;
        bench.finish_starts();
        starting
    });
    assert_eq!(rounds, [1, 1, 2, 4]);
}

#[test]
fn a_resident_instance_is_shared_out_unasked_and_once_for_each_table() {
    let mut bench = Bench::new(serde_json::json!({"requestsPerPod": 8}), Sharing::Resident);
    bench.after(SECOND).finish_starts();
    assert_eq!([bench.slots_of("a"), bench.slots_of("b")], [4, 4]);
    let ((router, lease), _) = bench.held.pop_first().unwrap();
    bench.group.returned(&router, lease, 0, Returned::Unneeded, &mut Vec::new());
    assert_eq!(bench.after(1000 * SECOND).slots_of("a"), 0);
    bench.group.reset_offers("a");
    assert_eq!((bench.after(SECOND).slots_of("a"), bench.started), (4, 1));
}

#[test]
fn the_first_resident_instance_stays_though_a_later_one_was_used_last() {
    let spec = serde_json::json!({"requestsPerPod": 1, "concurrency": 2, "idletimeout": 10});
    let mut bench = Bench::new(spec, Sharing::Resident);
    bench.after(SECOND).finish_starts().demand("a", 2).after(SECOND).finish_starts().demand("a", 0);
    let second = bench.group.leases().nth(1).unwrap();
    bench.after(5 * SECOND);
    bench.group.used(second, bench.now);
    assert!(bench.after(9 * SECOND).obey_recalls().stopped.is_empty());
    assert_eq!(bench.after(2 * SECOND).obey_recalls().stopped, ["2"]);
}

#[test]
fn an_idle_slot_moves_to_the_router_that_needs_it() {
    let mut bench = warm(serde_json::json!({}), Sharing::Slots);
    bench.demand("b", 1).obey_recalls();
    assert_eq!((bench.slots_of("a"), bench.slots_of("b"), bench.starting), (0, 1, 0));
}

#[test]
fn a_slot_that_does_not_come_back_is_made_up_for() {
    let mut bench = warm(serde_json::json!({}), Sharing::Slots);
    assert_eq!(bench.demand("b", 1).after(SECOND).starting, 1);
}

#[test]
fn two_routers_take_turns_on_a_single_slot() {
    let mut bench = pooled(serde_json::json!({"concurrency": 1}));
    bench.demand("a", 5).demand("b", 5).finish_starts();
    assert_eq!([(); 4].map(|()| bench.after(SECOND).obey_recalls().slots_of("a")), [0, 1, 0, 1]);
}

#[test]
fn an_idle_instance_stops_only_when_its_holder_has_let_go() {
    let mut bench = warm(serde_json::json!({"idletimeout": 10}), Sharing::Slots);
    assert!(bench.after(9 * SECOND).recalls.is_empty());
    assert!(bench.after(2 * SECOND).stopped.is_empty());
    assert_eq!(bench.obey_recalls().stopped, ["1"]);
}

#[test]
fn a_request_that_crosses_the_recall_keeps_its_instance() {
    let mut bench = warm(serde_json::json!({"idletimeout": 10}), Sharing::Slots);
    let lease = bench.after(11 * SECOND).recalls[0].1;
    bench.group.used(lease, bench.now);
    assert!(bench.obey_recalls().after(9 * SECOND).stopped.is_empty());
}

#[test]
fn retained_instances_stay() {
    let mut bench = warm(serde_json::json!({"retainPods": 1}), Sharing::Slots);
    assert!(bench.after(1000 * SECOND).obey_recalls().stopped.is_empty());
}

#[test]
fn an_outdated_instance_serves_until_its_replacement_does() {
    let mut bench = warm(serde_json::json!({}), Sharing::Slots);
    bench.group.set_inputs(Ok("two".into()), bench.now);
    assert_eq!(bench.after(SECOND).obey_recalls().slots_of("a"), 1);
    assert_eq!(bench.finish_starts().obey_recalls().stopped, ["1"]);
    assert_eq!(bench.starting, 0);
}

#[test]
fn a_start_that_hangs_on_old_inputs_holds_up_nothing() {
    let mut bench = Bench::new(serde_json::json!({}), Sharing::Scaled);
    bench.demand("a", 1).group.set_inputs(Ok("two".into()), Instant::now());
    assert_eq!(bench.after(SECOND).starting, 2);
    bench.group.started("one", Err(StartError::timed_out("late")), bench.now);
    assert!(bench.group.backoff.is_none());
}

#[test]
fn a_failed_start_refuses_the_waiting_requests_and_is_not_repeated_at_once() {
    let mut bench = pooled(serde_json::json!({}));
    bench.demand("a", 3).starting = 0;
    bench.group.started("one", Err(StartError::broken("syntax")), bench.now);
    assert_eq!(bench.after(Duration::ZERO).demand("a", 1).refused, ["syntax", "syntax"]);
    assert_eq!(bench.starting, 0);
    assert_eq!(bench.after(2 * SECOND).demand("a", 1).starting, 1);
}

#[test]
fn a_deployment_scales_down_after_it_has_drained() {
    let mut bench = warm(serde_json::json!({"idletimeout": 10}), Sharing::Scaled);
    assert_eq!(bench.after(11 * SECOND).scale_downs, 0);
    assert_eq!(bench.obey_recalls().after(SECOND).scale_downs, 1);
}

#[test]
fn a_deployment_with_a_least_size_starts_unasked_and_never_drains() {
    let mut bench =
        Bench::new(serde_json::json!({"InvokeStrategy": {"ExecutionStrategy": {"MinScale": 2}}}), Sharing::Scaled);
    bench.after(SECOND).finish_starts().after(1000 * SECOND).obey_recalls();
    assert_eq!((bench.group.fresh(), bench.scale_downs), (1, 1));
}

#[test]
fn an_evicted_instance_serves_until_its_replacement_does_even_at_the_limit() {
    for sharing in [Sharing::Slots, Sharing::Scaled, Sharing::One] {
        let mut bench = warm(serde_json::json!({"concurrency": 1}), sharing);
        bench.group.evicted("1", bench.now + 15 * SECOND);
        assert!(bench.after(10 * SECOND).recalls.is_empty() && bench.starting == 1);
        assert_eq!(bench.finish_starts().obey_recalls().stopped, ["1"]);
        assert_eq!((bench.group.fresh(), bench.starting), (1, 0));
    }
}

#[test]
fn an_evicted_instance_with_no_replacement_drains_in_time_for_its_last_requests() {
    let mut bench = warm(serde_json::json!({}), Sharing::Slots);
    bench.group.evicted("1", bench.now + 15 * SECOND);
    bench.after(10 * SECOND).group.evicted("1", Instant::now() + 100 * SECOND);
    assert_eq!(bench.after(5 * SECOND).obey_recalls().stopped, ["1"]);
}

#[test]
fn idle_instances_give_way_the_longest_idle_first_and_what_a_user_keeps_does_not() {
    let specs = [
        (serde_json::json!({"retainPods": 1}), Sharing::Slots),
        (serde_json::json!({"InvokeStrategy": {"ExecutionStrategy": {"MinScale": 1}}}), Sharing::Scaled),
        (serde_json::json!({}), Sharing::Resident),
        (serde_json::json!({}), Sharing::Scaled),
        (serde_json::json!({}), Sharing::Slots),
        (serde_json::json!({}), Sharing::Slots),
    ];
    let mut benches = specs.map(|(spec, sharing)| warm(spec, sharing));
    let now = benches[5].now + 10 * SECOND;
    let busy = benches[5].group.leases().next().unwrap();
    benches[5].group.used(busy, now);
    let mut stopped_after = |count| {
        give_way(benches.iter_mut().map(|bench| &mut bench.group).collect(), count, now);
        benches.each_mut().map(|bench| bench.after(10 * SECOND).obey_recalls().stopped.len())
    };
    assert_eq!(stopped_after(1), [0, 0, 0, 1, 0, 0]);
    assert_eq!(stopped_after(9), [0, 0, 0, 1, 1, 0]);
    assert_eq!(benches[3].scale_downs, 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn limits_hold_in_any_order_and_no_router_starves(
        most in 1..4_u32,
        slots in 1..6_u32,
        steps in prop::collection::vec((0..5_u8, 0..20_u32), 1..60),
    ) {
        let mut bench = pooled(serde_json::json!({"concurrency": most, "requestsPerPod": slots, "idletimeout": 1}));
        for (what, amount) in steps {
            match what {
                0 => bench.demand("a", amount),
                1 => bench.demand("b", amount),
                2 => bench.finish_starts(),
                3 => bench.obey_recalls(),
                _ => bench.after(amount * Duration::from_millis(100)),
            };
            prop_assert!(bench.group.members.len() as u32 + bench.starting <= most);
            for lease in bench.group.leases() {
                prop_assert!(bench.held.iter().filter(|((_, id), _)| *id == lease).map(|(_, held)| held).sum::<u32>() <= slots);
            }
        }
        bench.demand("a", 50).demand("b", 1);
        prop_assert!((0..6).any(|_| bench.after(SECOND).finish_starts().obey_recalls().slots_of("b") > 0));
    }
}
