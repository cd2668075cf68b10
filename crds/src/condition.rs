//! Status conditions, as kstatus and `kubectl wait` read them.

use jiff::Timestamp;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// The type of the condition that says whether an object works as its spec asks.
pub const READY: &str = "Ready";
/// The type of the condition that is present while Meitner works on an object.
pub const RECONCILING: &str = "Reconciling";
/// The type of the condition that is present while an object needs an edit.
pub const STALLED: &str = "Stalled";
/// The type of a track's condition that says whether the last fetch succeeded.
pub const FETCHED: &str = "Fetched";
/// The type of a Repository's condition under `meitner dev`, which is false while a function of its live Release cannot
/// run on that machine. Each line of its message is about one such function.
pub const RUNNABLE: &str = "Runnable";

/// The longest message. It is well under Kubernetes' limit of 32,768, as a status holds several.
const MAX_MESSAGE_BYTES: usize = 8192;

/// What a condition says, apart from when it was said.
#[derive(Clone, Copy, Debug)]
pub struct Statement<'a> {
    /// The condition's type, such as [`READY`].
    pub kind: &'a str,
    /// The condition's status. `None` is `Unknown`.
    pub holds: Option<bool>,
    /// The cause, as one word for programs.
    pub reason: &'a str,
    /// The cause, for people.
    pub message: &'a str,
}

/// The three conditions of kstatus, as one statement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    /// The object works as its spec asks.
    Ready,
    /// Meitner is working on the object.
    Reconciling,
    /// The object needs an edit.
    Stalled,
    /// None of the three holds, because the object is no longer in use.
    Retired,
}

impl Health {
    /// Sets and removes the three conditions so that they say this.
    pub fn state(
        self,
        conditions: &mut Vec<Condition>,
        reason: &str,
        message: &str,
        generation: Option<i64>,
        now: Timestamp,
    ) {
        let say = |kind, holds| Statement { kind, holds: Some(holds), reason, message };
        set(conditions, say(READY, self == Self::Ready), generation, now);
        for (kind, health) in [(RECONCILING, Self::Reconciling), (STALLED, Self::Stalled)] {
            if self == health {
                // A failure's details are long, and once is enough.
                let message = message.lines().next().unwrap_or_default();
                set(conditions, Statement { message, ..say(kind, true) }, generation, now);
            } else {
                remove(conditions, kind);
            }
        }
    }
}

/// The `Ready` condition of `new`, if it is false and was not so for the same reason before. That is worth an Event.
pub fn new_trouble<'a>(old: &[Condition], new: &'a [Condition]) -> Option<&'a Condition> {
    let ready = find(new, READY)?;
    let is_known = find(old, READY).is_some_and(|before| before.reason == ready.reason);
    if ready.status == "False" && !is_known { Some(ready) } else { None }
}

/// Adds or updates a condition. Its time moves only when its status does, so saying the same again changes nothing.
pub fn set(conditions: &mut Vec<Condition>, statement: Statement<'_>, generation: Option<i64>, now: Timestamp) {
    let status = match statement.holds {
        Some(true) => "True",
        Some(false) => "False",
        None => "Unknown",
    };
    let since = find(conditions, statement.kind)
        .filter(|old| old.status == status)
        .map_or_else(|| time(now), |old| old.last_transition_time.clone());
    let condition = Condition {
        type_: statement.kind.to_owned(),
        status: status.to_owned(),
        reason: statement.reason.to_owned(),
        message: shorten(statement.message, MAX_MESSAGE_BYTES),
        observed_generation: generation,
        last_transition_time: since,
    };
    match conditions.iter_mut().find(|old| old.type_ == statement.kind) {
        Some(old) => *old = condition,
        None => conditions.push(condition),
    }
}

/// Removes the condition of one type.
pub fn remove(conditions: &mut Vec<Condition>, kind: &str) {
    conditions.retain(|condition| condition.type_ != kind);
}

/// Looks a condition up by its type.
pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

/// Whether the condition of one type is present and true.
pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(|condition| condition.status == "True")
}

/// Rounds a time down to whole seconds, as the API server does, so that a status equals itself read back.
pub fn time(now: Timestamp) -> Time {
    Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
}

/// Cuts `text` to at most `max_bytes`, marking the cut.
pub fn shorten(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()))])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let ready = |holds, message| Statement { kind: READY, holds: Some(holds), reason: "Because", message };
        let mut conditions = Vec::new();
        set(&mut conditions, ready(false, "one"), Some(1), at(10));
        set(&mut conditions, ready(false, "two"), Some(1), at(20));
        assert_eq!((conditions[0].last_transition_time.0, conditions[0].message.as_str()), (at(10), "two"));
        set(&mut conditions, ready(true, "three"), Some(1), at(30));
        assert_eq!((conditions.len(), conditions[0].last_transition_time.0), (1, at(30)));
    }

    #[test]
    fn shortening_splits_no_character() {
        assert_eq!(shorten("ééééé", 8), "éé…");
        assert_eq!(shorten("ééééé", 10), "ééééé");
    }
}
