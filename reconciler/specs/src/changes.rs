//! What one commit changes against another.

use std::collections::BTreeMap;
use std::fmt;

use meitner_crds::Bundle;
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
    let mut all = BTreeMap::new();
    for (is_after, object) in [(false, before), (true, after)]
        .into_iter()
        .flat_map(|(side, bundle)| bundle.objects().into_iter().map(move |object| (side, object)))
    {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
        let change =
            all.entry((kind.clone(), name.clone())).or_insert(Change { kind, name, before: None, after: None });
        *(if is_after { &mut change.after } else { &mut change.before }) = Some(object);
    }
    all.into_values().filter(|change| change.before != change.after).collect()
}
