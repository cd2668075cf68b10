//! Which segments to delete, and which to merge. No I/O.

use std::collections::{BTreeMap, BinaryHeap};

use super::segment::Segment;

const HOUR: i64 = 3600 * 1_000_000_000;
const DAY: i64 = 24 * HOUR;
/// How many segments of like size are merged at a time, and the ratio between two classes of size.
const FAN_IN: u64 = 8;
/// All smaller segments are of one class.
const SMALLEST_CLASS_BYTES: u64 = 4 << 10;
const MAX_RESERVE_BYTES: u64 = 1 << 30;

/// The space on a volume, of which logs leave a reserve free for archives and the durable store.
#[derive(Clone, Copy)]
pub(super) struct Volume {
    pub size: u64,
    pub free: u64,
}

impl Volume {
    fn reserve(&self) -> u64 {
        (self.size / 8).min(MAX_RESERVE_BYTES)
    }

    /// How much logs may take, which take `used` now. It shrinks as others fill the volume.
    pub fn share(&self, used: u64) -> u64 {
        (used + self.free).saturating_sub(self.reserve())
    }

    /// Whether a segment may be written. Half of the reserve is lent until the next maintenance.
    pub fn has_room_for(&self, size: u64) -> bool {
        self.free >= size + self.reserve() / 2
    }
}

/// Returns the segments to keep, and those to delete: all before `cutoff`, and then the oldest of the largest stream.
pub(super) fn trim(segments: Vec<Segment>, cutoff: i64, max_bytes: u64) -> (Vec<Segment>, Vec<Segment>) {
    let (mut recent, mut doomed): (Vec<_>, Vec<_>) = segments.into_iter().partition(|it| it.newest >= cutoff);
    let mut total = size_of_all(&recent);
    recent.sort_by_key(|segment| std::cmp::Reverse(segment.newest));
    let mut by_stream = BTreeMap::<(String, String), Vec<Segment>>::new();
    for segment in recent {
        by_stream.entry((segment.namespace.clone(), segment.stream.clone())).or_default().push(segment);
    }
    let mut streams = Vec::from_iter(by_stream.into_values());
    let mut largest = BinaryHeap::from_iter(streams.iter().enumerate().map(|(index, it)| (size_of_all(it), index)));
    while total > max_bytes
        && let Some((size, index)) = largest.pop()
    {
        if let Some(oldest) = streams[index].pop() {
            total -= oldest.size;
            largest.push((size - oldest.size, index));
            doomed.push(oldest);
        }
    }
    (streams.concat(), doomed)
}

/// The sets of segments that should each become one, oldest first. A set is of one day, so that it expires as a whole.
///
/// Of the present day, a process merges only what it wrote, so that replicas do not make copies of the same lines. Of a
/// past day, replicas choose the same sets, and so write the same object.
pub(super) fn merges(mut segments: Vec<Segment>, writer: u64, now: i64, max_bytes: u64) -> Vec<Vec<Segment>> {
    segments.sort_by_key(|segment| (segment.newest, segment.id));
    let mut groups = BTreeMap::<(String, String, i64, Option<u32>), Vec<Segment>>::new();
    for segment in segments.into_iter().filter(|segment| segment.size < max_bytes / 2) {
        let day = segment.newest / DAY;
        let is_past = day < (now - HOUR) / DAY;
        if is_past || segment.writer == writer {
            let class = (segment.size / SMALLEST_CLASS_BYTES).max(1).ilog(FAN_IN);
            let key =
                (segment.namespace.clone(), segment.stream.clone(), day, if is_past { None } else { Some(class) });
            groups.entry(key).or_default().push(segment);
        }
    }
    let mut sets = Vec::new();
    for ((.., class), group) in groups {
        let (mut set, mut size) = (Vec::new(), 0);
        for segment in group {
            if size + segment.size > max_bytes {
                sets.push(std::mem::take(&mut set));
                size = 0;
            }
            size += segment.size;
            set.push(segment);
        }
        let least = if class.is_some() { FAN_IN } else { 2 };
        if set.len() as u64 >= least || size >= max_bytes / 2 {
            sets.push(set);
        }
    }
    sets
}

pub(super) fn size_of_all(segments: &[Segment]) -> u64 {
    segments.iter().map(|segment| segment.size).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn segment(stream: &str, newest: i64, size: u64) -> Segment {
        Segment { stream: stream.into(), newest, size, ..Segment::default() }
    }

    #[test]
    fn the_cap_takes_the_oldest_lines_of_the_largest_stream() {
        let flood = (10..20).map(|newest| segment("flood", newest, 100));
        let all = Vec::from_iter(flood.chain([segment("", 1, 50), segment("", 5, 50)]));
        let (kept, doomed) = trim(all, 2, 850);
        assert_eq!(doomed, [segment("", 1, 50), segment("flood", 10, 100), segment("flood", 11, 100)]);
        assert_eq!(size_of_all(&kept), 850);
    }

    #[test]
    fn logs_give_way_on_a_volume_that_fills() {
        let volume = |free| Volume { size: 8000, free };
        assert_eq!([5000, 700, 0].map(|free| volume(free).share(900)), [4900, 600, 0]);
        assert_eq!([600, 599].map(|free| volume(free).has_room_for(100)), [true, false]);
    }

    #[test]
    fn todays_segments_are_merged_in_eights_by_their_writer_and_a_past_days_by_anyone() {
        let some = |count: i64| Vec::from_iter((0..count).map(|index| segment("", DAY + index, 1000)));
        let sizes =
            |count, writer, now, most| Vec::from_iter(merges(some(count), writer, now, most).iter().map(Vec::len));
        assert!(sizes(7, 0, DAY, 1 << 20).is_empty() && sizes(8, 1, DAY, 1 << 20).is_empty());
        assert_eq!(sizes(8, 0, DAY, 1 << 20), [8]);
        assert_eq!(sizes(2, 1, 3 * DAY, 1 << 20), [2]);
        assert_eq!(sizes(11, 0, DAY, 5000), [5, 5]);
    }
}
