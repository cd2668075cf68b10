//! The messages that wait, by partition. No I/O.

use std::collections::{BTreeMap, VecDeque};

use meitner_triggers::queue::Message;

/// A partition with this much waiting is paused until it has run dry.
const FULL_BYTES: usize = 1 << 20;
/// What a message costs besides its body.
const OVERHEAD_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub struct Place {
    pub partition: i32,
    pub offset: i64,
}

#[derive(Default)]
pub struct Lanes {
    lanes: BTreeMap<i32, Lane>,
    /// Where the search for the next message begins, so that each partition gets its turn.
    turn: i32,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<(Message, Place)>,
    bytes: usize,
    is_busy: bool,
    is_paused: bool,
}

fn cost(message: &Message) -> usize {
    OVERHEAD_BYTES + message.body.len() + message.headers.iter().map(|(_, value)| value.len()).sum::<usize>()
}

impl Lanes {
    /// Returns whether to pause the partition.
    pub fn push(&mut self, place: Place, message: Message) -> bool {
        let lane = self.lanes.entry(place.partition).or_default();
        lane.bytes += cost(&message);
        lane.waiting.push_back((message, place));
        lane.bytes >= FULL_BYTES && !std::mem::replace(&mut lane.is_paused, true)
    }

    pub fn take(&mut self) -> Option<(Message, Place)> {
        let mut in_turn = self.lanes.range(self.turn..).chain(self.lanes.range(..self.turn));
        let partition = *in_turn.find(|(_, lane)| !lane.is_busy && !lane.waiting.is_empty())?.0;
        let lane = self.lanes.get_mut(&partition)?;
        let next = lane.waiting.pop_front()?;
        (lane.is_busy, lane.bytes, self.turn) = (true, lane.bytes - cost(&next.0), partition + 1);
        Some(next)
    }

    /// Returns whether to resume the partition.
    pub fn finish(&mut self, partition: i32) -> bool {
        let lane = self.lanes.entry(partition).or_default();
        lane.is_busy = false;
        lane.waiting.is_empty() && std::mem::take(&mut lane.is_paused)
    }

    /// A message in flight still holds the lane, in case the partition comes back.
    pub fn revoke(&mut self, partition: i32) {
        self.lanes.entry(partition).and_modify(|lane| *lane = Lane { is_busy: lane.is_busy, ..Lane::default() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(lanes: &mut Lanes, partition: i32, offset: i64, bytes: usize) -> bool {
        lanes.push(Place { partition, offset }, Message { body: vec![0; bytes].into(), headers: Vec::new() })
    }

    fn take(lanes: &mut Lanes) -> Option<(i32, i64)> {
        lanes.take().map(|(_, place)| (place.partition, place.offset))
    }

    #[test]
    fn a_partition_has_one_message_in_flight_also_across_a_rebalance() {
        let mut lanes = Lanes::default();
        [(0, 1), (0, 2), (1, 7)].into_iter().for_each(|(partition, offset)| _ = push(&mut lanes, partition, offset, 0));
        assert_eq!([take(&mut lanes), take(&mut lanes), take(&mut lanes)], [Some((0, 1)), Some((1, 7)), None]);
        lanes.revoke(0);
        push(&mut lanes, 0, 1, 0);
        assert_eq!(take(&mut lanes), None);
        lanes.finish(0);
        assert_eq!(take(&mut lanes), Some((0, 1)));
    }

    #[test]
    fn a_full_partition_is_paused_once_and_resumed_when_dry() {
        let mut lanes = Lanes::default();
        assert_eq!([1, 2, 3].map(|offset| push(&mut lanes, 0, offset, FULL_BYTES / 2)), [false, true, false]);
        assert_eq!([(); 3].map(|()| take(&mut lanes).is_some() && lanes.finish(0)), [false, false, true]);
    }
}
