//! The messages that wait, by partition. No I/O.

use std::collections::{BTreeMap, VecDeque};

use meitner_triggers::queue::Message;

/// A partition with this much waiting is paused until it has run dry.
const FULL_BYTES: usize = 1 << 20;
/// What a message costs besides its body.
const OVERHEAD_BYTES: usize = 256;

/// Where a record is in its topic.
#[derive(Clone, Copy)]
pub struct Position {
    pub partition: i32,
    pub offset: i64,
}

/// The messages that have been fetched. Each partition gives out one at a time, in order.
#[derive(Default)]
pub struct Partitions {
    queues: BTreeMap<i32, Queue>,
    /// Where the search for the next message begins, so that each partition gets its turn.
    turn: i32,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<(Message, Position)>,
    bytes: usize,
    is_busy: bool,
    is_paused: bool,
}

fn cost(message: &Message) -> usize {
    OVERHEAD_BYTES + message.body.len() + message.headers.iter().map(|(_, value)| value.len()).sum::<usize>()
}

impl Partitions {
    /// Adds a message, and returns whether to pause the partition.
    pub fn push(&mut self, position: Position, message: Message) -> bool {
        let queue = self.queues.entry(position.partition).or_default();
        queue.bytes += cost(&message);
        queue.waiting.push_back((message, position));
        if queue.is_paused || queue.bytes < FULL_BYTES {
            return false;
        }
        queue.is_paused = true;
        true
    }

    /// The next message of a partition that has none in flight.
    pub fn take(&mut self) -> Option<(Message, Position)> {
        let mut in_turn = self.queues.range(self.turn..).chain(self.queues.range(..self.turn));
        let partition = *in_turn.find(|(_, queue)| !queue.is_busy && !queue.waiting.is_empty())?.0;
        let queue = self.queues.get_mut(&partition)?;
        let (message, position) = queue.waiting.pop_front()?;
        queue.is_busy = true;
        queue.bytes -= cost(&message);
        self.turn = partition + 1;
        Some((message, position))
    }

    /// Ends a partition's message in flight, and returns whether to resume the partition.
    pub fn finish(&mut self, partition: i32) -> bool {
        let queue = self.queues.entry(partition).or_default();
        queue.is_busy = false;
        queue.waiting.is_empty() && std::mem::take(&mut queue.is_paused)
    }

    /// Drops what waits in a partition. A message in flight still keeps it busy, in case it comes back.
    pub fn revoke(&mut self, partition: i32) {
        self.queues.entry(partition).and_modify(|queue| *queue = Queue { is_busy: queue.is_busy, ..Queue::default() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(partitions: &mut Partitions, partition: i32, offset: i64, bytes: usize) -> bool {
        partitions.push(Position { partition, offset }, Message { body: vec![0; bytes].into(), headers: Vec::new() })
    }

    fn take(partitions: &mut Partitions) -> Option<(i32, i64)> {
        partitions.take().map(|(_, position)| (position.partition, position.offset))
    }

    #[test]
    fn a_partition_has_one_message_in_flight_also_across_a_rebalance() {
        let mut partitions = Partitions::default();
        [(0, 1), (0, 2), (1, 7)]
            .into_iter()
            .for_each(|(partition, offset)| _ = push(&mut partitions, partition, offset, 0));
        assert_eq!(
            [take(&mut partitions), take(&mut partitions), take(&mut partitions)],
            [Some((0, 1)), Some((1, 7)), None]
        );
        partitions.revoke(0);
        push(&mut partitions, 0, 1, 0);
        assert_eq!(take(&mut partitions), None);
        partitions.finish(0);
        assert_eq!(take(&mut partitions), Some((0, 1)));
    }

    #[test]
    fn a_full_partition_is_paused_once_and_resumed_when_dry() {
        let mut partitions = Partitions::default();
        assert_eq!([1, 2, 3].map(|offset| push(&mut partitions, 0, offset, FULL_BYTES / 2)), [false, true, false]);
        assert_eq!([(); 3].map(|()| take(&mut partitions).is_some() && partitions.finish(0)), [false, false, true]);
    }
}
