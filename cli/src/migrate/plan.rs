//! The steps of a handover, in the order in which no request is lost. Each can be repeated. No I/O.

use std::collections::BTreeSet;
use std::fmt;

pub type Namespaces = BTreeSet<String>;

/// Who serves what.
#[derive(Clone, Debug, PartialEq)]
pub struct Division {
    pub fission: Namespaces,
    /// Those that have been handed over.
    pub meitner: Namespaces,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    ImportArchives(usize),
    /// Keeps Fission's admission webhooks off these namespaces.
    Exempt(Namespaces),
    /// What our components read at their next start.
    Record(Division),
    Restart(&'static [&'static str]),
    /// Whose routers the Service `router` in Fission's namespace leads to.
    PointAtMeitner(bool),
    Confine(Namespaces),
    Sweep,
}

const SERVING: &[&str] = &["executor", "router"];
/// These must not act on a namespace while Fission does.
const ACTING: &[&str] = &["reconciler", "triggers"];

pub fn forward(now: &Division, namespace: &str, archives: usize) -> Vec<Step> {
    let mut both = now.clone();
    both.meitner.insert(namespace.to_owned());
    let mut after = both.clone();
    after.fission.remove(namespace);
    let last = after.fission.is_empty().then(|| [Step::Record(after.clone()), Step::Restart(&["router"])]);
    let steps = [
        Step::ImportArchives(archives),
        Step::Exempt(both.meitner.clone()),
        Step::Record(both),
        Step::Restart(SERVING),
    ];
    let then = [Step::PointAtMeitner(true), Step::Confine(after.fission), Step::Restart(ACTING), Step::Sweep];
    steps.into_iter().chain(then).chain(last.into_iter().flatten()).collect()
}

pub fn back(now: &Division, namespace: &str) -> Vec<Step> {
    let mut after = now.clone();
    after.meitner.remove(namespace);
    after.fission.insert(namespace.to_owned());
    let mut steps = vec![Step::Confine(after.fission.clone()), Step::Exempt(after.meitner.clone())];
    steps.extend(after.meitner.is_empty().then_some(Step::PointAtMeitner(false)));
    steps.extend([
        Step::Record(after),
        Step::Restart(ACTING),
        Step::Restart(&["router"]),
        Step::Restart(&["executor"]),
    ]);
    steps
}

fn list(namespaces: &Namespaces) -> String {
    if namespaces.is_empty() { "no namespace".into() } else { Vec::from_iter(namespaces.iter().cloned()).join(", ") }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ImportArchives(count) => {
                write!(f, "copy {} to Meitner's store", crate::specs::count(*count, "archive"))
            }
            Self::Exempt(namespaces) => write!(f, "keep Fission's admission webhooks off {}", list(namespaces)),
            Self::Record(Division { meitner, fission }) => {
                let rest = if fission.is_empty() || meitner.is_empty() {
                    ""
                } else {
                    ", and passes other requests to Fission"
                };
                write!(f, "record that Meitner has taken over {}{rest}", list(meitner))
            }
            Self::Restart(names) => write!(f, "restart Meitner's {}", names.join(" and ")),
            Self::PointAtMeitner(true) => write!(f, "lead Fission's Service `router` to Meitner's routers"),
            Self::PointAtMeitner(false) => write!(f, "lead Fission's Service `router` to its own routers"),
            Self::Confine(namespaces) if namespaces.is_empty() => write!(f, "scale Fission to zero"),
            Self::Confine(namespaces) => {
                write!(f, "restart Fission for {}, with its archive pruner off", list(namespaces))
            }
            Self::Sweep => write!(f, "delete Fission's pods, Deployments and finalizers in the namespace"),
        }
    }
}
