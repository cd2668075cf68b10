//! What one commit changes against another.

use std::fmt;

use meitner_crds::{Bundle, Member};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Added,
    Changed,
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub kind: String,
    pub name: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

impl Change {
    pub fn verb(&self) -> Verb {
        match (&self.before, &self.after) {
            (None, _) => Verb::Added,
            (_, None) => Verb::Removed,
            _ => Verb::Changed,
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.verb() {
            Verb::Added => "added",
            Verb::Changed => "changed",
            Verb::Removed => "removed",
        };
        write!(f, "{verb} {} {}", self.kind, self.name)
    }
}

/// Sorted by kind and name. Changed code shows as a Function that names another Package.
pub fn changes(before: &Bundle, after: &Bundle) -> Vec<Change> {
    let present = after.members().map(|new| (new, before.counterpart(new), Some(new)));
    let removed = before.members().filter(|old| after.counterpart(*old).is_none()).map(|old| (old, Some(old), None));
    let differing = present.chain(removed).filter(|(_, old, new)| old != new).map(|(member, old, new)| Change {
        kind: member.kind().to_owned(),
        name: member.name().to_owned(),
        before: old.map(Member::json),
        after: new.map(Member::json),
    });
    // An empty field and an absent one are stored alike.
    let mut changes: Vec<_> = differing.filter(|change| change.before != change.after).collect();
    changes.sort_by(|a, b| (&a.kind, &a.name).cmp(&(&b.kind, &b.name)));
    changes
}
