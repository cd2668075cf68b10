use futures::FutureExt;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::*;

fn slots(queue_depth: usize) -> (Arc<Slots>, UnboundedReceiver<ToExecutor>) {
    let (sender, sent) = unbounded_channel();
    let outbox = Outbox::default();
    outbox.connect(sender, Vec::new);
    let target = Target { namespace: "n".into(), name: "f".into(), revision: "r".into() };
    (Arc::new(Slots::new(target, Arc::new(outbox), Arc::new(WaitingRoom::new(queue_depth)))), sent)
}

fn grant(slots: &Slots, id: u16, count: u32, once: bool) {
    let (target, address) = (slots.target.clone(), ([127, 0, 0, 1], id).into());
    slots.grant(SlotGrant { id: GrantId(id.into()), target, instance: id.to_string(), address, slots: count, once });
}

fn take(slots: &Arc<Slots>) -> Slot {
    slots.take().now_or_never().unwrap().unwrap()
}

fn returns(sent: &mut UnboundedReceiver<ToExecutor>) -> Vec<(u32, Returned)> {
    let all = std::iter::from_fn(|| sent.try_recv().ok());
    all.filter_map(|it| if let ToExecutor::Return { keep, why, .. } = it { Some((keep, why)) } else { None }).collect()
}

#[test]
fn the_least_loaded_instance_is_taken() {
    let (slots, _) = slots(1);
    grant(&slots, 1, 5, false);
    grant(&slots, 2, 5, false);
    let taken = [take(&slots), take(&slots), take(&slots)];
    assert_eq!(taken.each_ref().map(|slot| slot.instance.address.port()), [1, 2, 1]);
}

#[test]
fn a_recalled_slot_goes_back_only_when_its_request_has_ended() {
    let (slots, mut sent) = slots(1);
    grant(&slots, 1, 3, false);
    let slot = take(&slots);
    slots.recall(GrantId(1), 0);
    assert_eq!(returns(&mut sent), [(1, Returned::Recalled)]);
    drop(slot);
    assert_eq!(returns(&mut sent), [(0, Returned::Recalled)]);
}

#[test]
fn a_lease_for_one_request_serves_one() {
    let (slots, mut sent) = slots(1);
    grant(&slots, 1, 1, true);
    drop(take(&slots));
    assert_eq!(returns(&mut sent), [(0, Returned::Spent)]);
    assert!(slots.take().now_or_never().is_none());
}

#[test]
fn a_full_queue_refuses_at_once_and_a_client_that_leaves_frees_its_place() {
    let (slots, _) = slots(1);
    let mut first = Box::pin(slots.take());
    assert!((&mut first).now_or_never().is_none());
    assert!(matches!(slots.take().now_or_never(), Some(Err(Error::QueueFull))));
    drop(first);
    assert!(slots.take().now_or_never().is_none());
}

#[test]
fn a_slot_that_reaches_a_client_as_it_leaves_is_not_lost() {
    let (slots, _) = slots(1);
    let mut waiting = Box::pin(slots.take());
    assert!((&mut waiting).now_or_never().is_none());
    grant(&slots, 1, 1, false);
    drop(waiting);
    assert_eq!(take(&slots).instance.address.port(), 1);
}

#[test]
fn requests_that_wait_for_a_replaced_target_are_routed_again() {
    let (slots, _) = slots(1);
    let mut waiting = Box::pin(slots.take());
    assert!((&mut waiting).now_or_never().is_none());
    slots.set_retired(true);
    assert!(matches!(waiting.now_or_never(), Some(Err(Error::Rerouted))));
}

#[test]
fn routers_agree_on_a_sticky_keys_instance_and_a_new_one_takes_only_its_share() {
    let places = |instances: &[u16]| {
        let (slots, _) = slots(1);
        for id in instances {
            grant(&slots, *id, 1, false);
        }
        Vec::from_iter((0..100).map(|key| slots.try_take_for(key).unwrap().instance.address.port()))
    };
    let (before, after) = (places(&[1, 2, 3]), places(&[1, 2, 3, 4]));
    assert_eq!(before, places(&[3, 1, 2]));
    assert!([1, 2, 3, 4].iter().all(|instance| after.contains(instance)));
    assert!(before.iter().zip(&after).all(|(before, after)| before == after || *after == 4));
}

#[test]
fn a_sticky_key_takes_another_instance_while_its_own_is_full() {
    let (slots, _) = slots(1);
    grant(&slots, 1, 1, false);
    grant(&slots, 2, 1, false);
    let (first, second) = (slots.try_take_for(7).unwrap(), slots.try_take_for(7).unwrap());
    assert_ne!(first.instance.address, second.instance.address);
    assert!(slots.try_take_for(7).is_none());
}
