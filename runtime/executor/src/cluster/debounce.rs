//! When the status of a plain Function may be written. No I/O.
//!
//! `fission function update` reads a Function and writes it back once, so it fails if the status is written in between.
//! Scripts run it right after they have created, updated or called the function, which is just when its status changes.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use meitner_catalog::Key;
use tokio::time::Instant;

/// A status is written once its function has not changed for this long.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// That of a function which keeps changing is written this often.
const MAX_DELAY: Duration = Duration::from_secs(10);

/// Tells whether a function has changed: the generation of its object, and the version of its instances.
pub type Version = (Option<i64>, u64);

/// The statuses that are out of date.
#[derive(Default)]
pub struct Debounce(HashMap<Key, Pending>);

struct Pending {
    version: Version,
    first_change: Instant,
    last_change: Instant,
    is_due: bool,
}

impl Debounce {
    /// Whether a status that is out of date should be written now. It then stays due until the function changes again.
    pub fn is_due(&mut self, key: &Key, version: Version, now: Instant) -> bool {
        let fresh = || Pending { version, first_change: now, last_change: now, is_due: false };
        let pending = self.0.entry(key.clone()).or_insert_with(fresh);
        if pending.version != version {
            let first_change = if pending.is_due { now } else { pending.first_change };
            *pending = Pending { first_change, ..fresh() };
        }
        pending.is_due = now - pending.last_change >= QUIET_TIME || now - pending.first_change >= MAX_DELAY;
        pending.is_due
    }

    /// Forgets all other functions.
    pub fn retain(&mut self, out_of_date: &BTreeSet<Key>) {
        self.0.retain(|key, _| out_of_date.contains(key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a write is due, if the function has these versions at seconds 0, 1 and so on.
    fn due_at(versions: impl IntoIterator<Item = Version>) -> Vec<u64> {
        let (mut debounce, key, start) = (Debounce::default(), ("n".to_owned(), "a".to_owned()), Instant::now());
        let due = (0_u64..)
            .zip(versions)
            .filter(|(second, version)| debounce.is_due(&key, *version, start + Duration::from_secs(*second)));
        due.map(|(second, _)| second).collect()
    }

    #[test]
    fn each_change_of_the_object_or_of_its_instances_puts_the_write_off() {
        let (created, called, updated) = ((Some(1), 1), (Some(1), 2), (Some(2), 2));
        assert_eq!(due_at([created, created, called, called, updated, updated, updated, updated]), [6, 7]);
    }

    #[test]
    fn a_function_that_keeps_changing_is_written_now_and_then() {
        assert_eq!(due_at((0..25).map(|version| (Some(1), version))), [10, 21]);
    }

    #[test]
    fn a_status_that_was_up_to_date_waits_anew() {
        let (mut debounce, key, start) = (Debounce::default(), ("n".to_owned(), "a".to_owned()), Instant::now());
        assert!(!debounce.is_due(&key, (Some(1), 1), start));
        debounce.retain(&BTreeSet::new());
        assert!(!debounce.is_due(&key, (Some(1), 1), start + MAX_DELAY));
    }
}
