use futures::FutureExt;
use http::StatusCode;
use meitner_wire::link::{GrantId, GrantUsage, SlotGrant};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::*;
use crate::error::Error;
use crate::tests::fixtures::{catalog, release};

/// A router that serves the one function of `shop-1`.
struct Fixture {
    leases: Leases,
    slots: Arc<Slots>,
    release: ReleaseId,
}

impl Fixture {
    fn new() -> Self {
        let release = release("shop-1", &[]);
        let leases = Leases::new(10);
        let slots = leases.slots(&release.functions().next().unwrap().target);
        leases.keep_only(&catalog(&[&release]));
        Self { leases, slots, release: release.id.clone() }
    }

    fn connect(&self) -> UnboundedReceiver<ToExecutor> {
        let (sender, receiver) = unbounded_channel();
        self.leases.greet("router", sender);
        receiver
    }

    /// One slot, on an instance to which nothing connects.
    fn lease(&self) -> SlotGrant {
        let target = self.slots.target().clone();
        let address = ([127, 0, 0, 1], 0).into();
        SlotGrant { id: GrantId(1), target, instance: "pod".into(), address, slots: 1, once: false }
    }

    fn pass_seconds(&self, count: u32) {
        (0..count).for_each(|_| self.leases.each_second());
    }
}

fn sent(executor: &mut UnboundedReceiver<ToExecutor>) -> Vec<ToExecutor> {
    std::iter::from_fn(|| executor.try_recv().ok()).collect()
}

#[test]
fn a_new_executor_is_told_what_is_held_served_and_needed_in_that_order() {
    let test = Fixture::new();
    test.leases.receive(ToRouter::Grant(test.lease()));
    let _running = test.slots.try_take().unwrap();
    let mut waiting = Box::pin(test.slots.take());
    assert!((&mut waiting).now_or_never().is_none());
    let expected = [
        ToExecutor::Hello { router: "router".into(), leases: vec![test.lease()] },
        ToExecutor::Serving { releases: vec![test.release.clone()] },
        ToExecutor::Demand { target: test.slots.target().clone(), slots: 2 },
    ];
    assert_eq!(sent(&mut test.connect()), expected);
}

#[test]
fn use_is_reported_once_and_an_idle_second_not_at_all() {
    let test = Fixture::new();
    let mut executor = test.connect();
    sent(&mut executor);
    test.leases.receive(ToRouter::Grant(test.lease()));
    drop(test.slots.try_take().unwrap());
    for status in [StatusCode::OK, StatusCode::NOT_FOUND, StatusCode::BAD_GATEWAY] {
        test.leases.tally(&test.release).count(status);
    }
    test.pass_seconds(2);
    let leases = vec![GrantUsage { lease: GrantId(1), peak: 1 }];
    let releases = vec![ReleaseUsage { release: test.release.clone(), requests: 3, errors: 1 }];
    assert_eq!(sent(&mut executor), [ToExecutor::Usage { leases, releases }]);
}

#[test]
fn a_target_that_leaves_returns_its_slots_after_its_last_request_and_takes_no_more() {
    let test = Fixture::new();
    let mut executor = test.connect();
    sent(&mut executor);
    test.leases.receive(ToRouter::Grant(test.lease()));
    let running = test.slots.try_take().unwrap();
    test.leases.keep_only(&Catalog::default());
    assert_eq!(sent(&mut executor), [ToExecutor::Serving { releases: Vec::new() }]);

    drop(running);
    let returned = ToExecutor::Return { lease: GrantId(1), keep: 0, why: Returned::Unneeded };
    assert_eq!(sent(&mut executor).last(), Some(&returned));
    test.pass_seconds(1);
    assert!(test.leases.state.lock().targets.is_empty());
    test.leases.receive(ToRouter::Grant(test.lease()));
    assert_eq!(sent(&mut executor), [returned]);
}

#[test]
fn with_no_executor_a_spare_instance_is_used_after_a_short_wait() {
    let test = Fixture::new();
    test.leases.receive(ToRouter::Spare { target: test.slots.target().clone(), lease: Some(test.lease()) });
    test.pass_seconds(SECONDS_BEFORE_SPARES - 1);
    assert!(test.slots.try_take().is_none());
    test.pass_seconds(1);
    assert!(test.slots.try_take().is_some());
}

#[test]
fn with_no_executor_and_no_instance_a_request_waits_out_a_failover_and_is_then_refused() {
    let test = Fixture::new();
    let mut waiting = Box::pin(test.slots.take());
    assert!((&mut waiting).now_or_never().is_none());
    test.pass_seconds(SECONDS_BEFORE_REFUSING - 1);
    assert!((&mut waiting).now_or_never().is_none());
    test.pass_seconds(1);
    assert!(matches!(waiting.now_or_never(), Some(Err(Error::Refused(Refusal::Unavailable, _)))));
}

#[test]
fn slots_outlive_the_link() {
    let test = Fixture::new();
    let (routers_end, executors_end) = Channel::pair();
    executors_end.sender.send(ToRouter::Grant(test.lease())).unwrap();
    drop(executors_end);
    test.leases.serve_link("router", routers_end, &KeyStore::default()).now_or_never().unwrap();
    test.pass_seconds(SECONDS_BEFORE_REFUSING);
    assert!(test.slots.try_take().is_some());
}
