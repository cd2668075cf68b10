//! What one commit changes against another.

use std::collections::BTreeSet;
use std::fmt;

use meitner_crds::{Bundle, Member};
use serde_json::{Value, json};

/// What a commit does to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// The object is new.
    Added,
    /// The object differs.
    Changed,
    /// The object is gone.
    Removed,
}

/// One object that differs between two commits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The name of the object's kind.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// Its manifest in the earlier commit, if it was there.
    pub before: Option<Value>,
    /// Its manifest in the later commit, if it is there.
    pub after: Option<Value>,
}

impl Change {
    /// What happens to the object.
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

/// Lists what differs between two bundles, by kind and name. Changed code shows as a Function that names another
/// Package.
pub fn changes(before: &Bundle, after: &Bundle) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut compare = |member: Member<'_>, old: Option<Member<'_>>, new: Option<Member<'_>>| {
        if old == new {
            return;
        }
        let change = Change {
            kind: member.kind().to_owned(),
            name: member.name().to_owned(),
            before: old.map(Member::json),
            after: new.map(Member::json),
        };
        // An empty field and an absent one are stored alike.
        if change.before != change.after {
            changes.push(change);
        }
    };
    let mut remaining = 0;
    for new in after.members() {
        let old = before.counterpart(new);
        remaining += usize::from(old.is_some());
        compare(new, old, Some(new));
    }
    if remaining < before.members().count() {
        for old in before.members().filter(|old| after.counterpart(*old).is_none()) {
            compare(old, Some(old), None);
        }
    }
    changes.extend(secret_changes(before, after));
    changes.sort_by(|a, b| (&a.kind, &a.name).cmp(&(&b.kind, &b.name)));
    changes
}

/// The Secrets from Git that differ. In place of each value stands a digest of its ciphertext.
fn secret_changes(before: &Bundle, after: &Bundle) -> Vec<Change> {
    let names = BTreeSet::from_iter(before.secrets.iter().chain(&after.secrets).map(|secret| &secret.name));
    let change = |name: &String| {
        let [before, after] = [before, after].map(|bundle| {
            let secret = bundle.secrets.iter().find(|secret| secret.name == *name)?;
            Some(json!({"kind": "Secret", "metadata": {"name": name}, "encrypted": secret.keys}))
        });
        Change { kind: "Secret".into(), name: name.clone(), before, after }
    };
    names.into_iter().map(change).filter(|change| change.before != change.after).collect()
}
