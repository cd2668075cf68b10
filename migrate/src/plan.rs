//! The steps of a handover, in the order in which no request is lost. Each can be repeated. No I/O.

use std::collections::BTreeSet;
use std::fmt;

/// The names of some namespaces.
pub type Namespaces = BTreeSet<String>;

/// One of the two sides of a handover.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Platform {
    /// Fission, which served the namespace first.
    Fission,
    /// Meitner.
    Meitner,
}

/// Which namespaces each platform serves. During its handover, a namespace is in both sets.
#[derive(Clone, Debug, PartialEq)]
pub struct Ownership {
    /// Those that Fission serves.
    pub fission: Namespaces,
    /// Those that have been handed over.
    pub meitner: Namespaces,
}

impl Ownership {
    /// Whether both platforms serve something, so that Meitner's routers must pass other requests on to Fission's.
    pub(crate) fn is_shared(&self) -> bool {
        !self.fission.is_empty() && !self.meitner.is_empty()
    }
}

/// One step of a handover. It prints as what it does.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Copies this many archives to Meitner's store.
    ImportArchives(usize),
    /// Waits until Meitner has pulled this many images of OCI Packages.
    AwaitImages(usize),
    /// Keeps Fission's admission webhooks off these namespaces.
    ExemptFromWebhooks(Namespaces),
    /// Writes what Meitner's components read at their next start.
    Record(Ownership),
    /// Restarts these components of Meitner, one after the other.
    Restart(&'static [&'static str]),
    /// Leads the Service `router` in Fission's namespace to this platform's routers.
    PointRouterAt(Platform),
    /// Restarts Fission for these namespaces only. With none, it scales Fission to zero.
    RestrictFission(Namespaces),
    /// Deletes what Fission ran in the namespace, and its finalizers.
    DeleteFissionWorkloads,
}

/// The components that answer requests. They may serve a namespace while Fission does.
const SERVING: &[&str] = &["executor", "router"];
/// The components that build and fire triggers. They must not act on a namespace while Fission does.
const ACTING: &[&str] = &["reconciler", "triggers"];

/// The steps that hand `namespace` to Meitner.
pub(crate) fn to_meitner(now: &Ownership, namespace: &str, archives: usize, images: usize) -> Vec<Step> {
    let mut both = now.clone();
    both.meitner.insert(namespace.to_owned());
    let mut after = both.clone();
    after.fission.remove(namespace);
    let mut steps =
        vec![Step::ImportArchives(archives), Step::ExemptFromWebhooks(both.meitner.clone()), Step::Record(both)];
    if images > 0 {
        // Only the reconciler pulls images, and no function of theirs starts before it has. So it begins early, which
        // is safe while no build runs, and the survey has seen to that.
        steps.extend([Step::Restart(&["reconciler"]), Step::AwaitImages(images)]);
    }
    steps.extend([
        Step::Restart(SERVING),
        Step::PointRouterAt(Platform::Meitner),
        Step::RestrictFission(after.fission.clone()),
        Step::Restart(ACTING),
        Step::DeleteFissionWorkloads,
    ]);
    if after.fission.is_empty() {
        // The routers have nothing left to fall back to.
        steps.extend([Step::Record(after), Step::Restart(&["router"])]);
    }
    steps
}

/// The steps that hand `namespace` back to Fission.
pub(crate) fn to_fission(now: &Ownership, namespace: &str) -> Vec<Step> {
    let mut after = now.clone();
    after.meitner.remove(namespace);
    after.fission.insert(namespace.to_owned());
    let mut steps = vec![Step::RestrictFission(after.fission.clone()), Step::ExemptFromWebhooks(after.meitner.clone())];
    if after.meitner.is_empty() {
        steps.push(Step::PointRouterAt(Platform::Fission));
    }
    steps.extend([
        Step::Record(after),
        Step::Restart(ACTING),
        Step::Restart(&["router"]),
        Step::Restart(&["executor"]),
    ]);
    steps
}

/// Reads a list of namespaces with commas between them.
pub(crate) fn split(list: &str) -> impl Iterator<Item = String> {
    list.split(',').filter(|name| !name.is_empty()).map(str::to_owned)
}

pub(crate) fn join(namespaces: &Namespaces, separator: &str) -> String {
    Vec::from_iter(namespaces.iter().map(String::as_str)).join(separator)
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fission => "Fission",
            Self::Meitner => "Meitner",
        })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |all: &Namespaces| if all.is_empty() { "no namespace".into() } else { join(all, ", ") };
        match self {
            Self::ImportArchives(1) => write!(f, "copy 1 archive to Meitner's store"),
            Self::ImportArchives(count) => write!(f, "copy {count} archives to Meitner's store"),
            Self::AwaitImages(1) => write!(f, "wait for Meitner to pull 1 image"),
            Self::AwaitImages(count) => write!(f, "wait for Meitner to pull {count} images"),
            Self::ExemptFromWebhooks(namespaces) => {
                write!(f, "keep Fission's admission webhooks off {}", list(namespaces))
            }
            Self::Record(ownership) => {
                let rest = if ownership.is_shared() { ", and passes other requests to Fission" } else { "" };
                write!(f, "record that Meitner has taken over {}{rest}", list(&ownership.meitner))
            }
            Self::Restart(names) => write!(f, "restart Meitner's {}", names.join(" and ")),
            Self::PointRouterAt(Platform::Meitner) => write!(f, "lead Fission's Service `router` to Meitner's routers"),
            Self::PointRouterAt(Platform::Fission) => write!(f, "lead Fission's Service `router` to its own routers"),
            Self::RestrictFission(namespaces) if namespaces.is_empty() => write!(f, "scale Fission to zero"),
            Self::RestrictFission(namespaces) => {
                write!(f, "restart Fission for {}, with its archive pruner off", list(namespaces))
            }
            Self::DeleteFissionWorkloads => {
                write!(f, "delete Fission's pods, Deployments and finalizers in the namespace")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the steps change in a cluster whose namespaces are `a` and `b`.
    #[derive(Clone, Debug, PartialEq)]
    struct Cluster {
        fission: Namespaces,
        record: Ownership,
        /// The record as Meitner's routers read it when they started.
        routers: Ownership,
        /// The namespaces that Meitner's executor serves.
        executor: Namespaces,
        service: Platform,
    }

    impl Cluster {
        fn of_fission() -> Self {
            let record = Ownership { fission: split("a,b").collect(), meitner: Namespaces::new() };
            let fission = record.fission.clone();
            Self { fission, routers: record.clone(), record, executor: Namespaces::new(), service: Platform::Fission }
        }

        fn answers(&self, namespace: &str) -> bool {
            match self.service {
                Platform::Fission => self.fission.contains(namespace),
                Platform::Meitner if self.routers.meitner.contains(namespace) => self.executor.contains(namespace),
                Platform::Meitner => self.routers.is_shared() && self.fission.contains(namespace),
            }
        }

        /// Plans a handover and takes at most `limit` of its steps. Every namespace must answer after each.
        fn hand_over(&mut self, namespace: &str, target: Platform, limit: usize) {
            let now = Ownership { fission: self.fission.clone(), meitner: self.record.meitner.clone() };
            let steps = match target {
                Platform::Meitner => to_meitner(&now, namespace, 0, 0),
                Platform::Fission => to_fission(&now, namespace),
            };
            for step in steps.iter().take(limit) {
                match step {
                    Step::Record(ownership) => self.record = ownership.clone(),
                    Step::Restart(names) => names.iter().for_each(|name| self.restart(name)),
                    Step::PointRouterAt(platform) => self.service = *platform,
                    Step::RestrictFission(namespaces) => self.fission = namespaces.clone(),
                    Step::ImportArchives(_)
                    | Step::AwaitImages(_)
                    | Step::ExemptFromWebhooks(_)
                    | Step::DeleteFissionWorkloads => {}
                }
                assert!(self.answers("a") && self.answers("b"), "after \"{step}\": {self:?}");
            }
        }

        fn restart(&mut self, component: &str) {
            match component {
                "router" => self.routers = self.record.clone(),
                "executor" => self.executor = self.record.meitner.clone(),
                _ => {}
            }
        }
    }

    #[test]
    fn every_namespace_answers_throughout_even_if_a_handover_stops_and_is_run_again() {
        let there_and_back =
            [("a", Platform::Meitner), ("b", Platform::Meitner), ("b", Platform::Fission), ("a", Platform::Fission)];
        for stop_after in 0..=10 {
            let mut cluster = Cluster::of_fission();
            for (namespace, target) in there_and_back {
                cluster.hand_over(namespace, target, stop_after);
                cluster.hand_over(namespace, target, usize::MAX);
                assert_eq!(cluster.fission.contains(namespace), target == Platform::Fission);
                assert_eq!(cluster.executor.contains(namespace), target == Platform::Meitner);
            }
            assert_eq!(cluster, Cluster::of_fission());
        }
    }

    #[test]
    fn meitner_acts_on_a_namespace_only_once_fission_has_left_it() {
        let steps = to_meitner(&Cluster::of_fission().record, "a", 0, 0);
        let position = |wanted: Step| steps.iter().position(|step| *step == wanted).unwrap();
        assert!(position(Step::RestrictFission(split("b").collect())) < position(Step::Restart(ACTING)));
    }

    #[test]
    fn images_are_pulled_before_meitner_gets_a_request() {
        let steps = to_meitner(&Cluster::of_fission().record, "a", 0, 2);
        assert!(matches!(steps[2], Step::Record(_)));
        assert_eq!(steps[3..6], [Step::Restart(&["reconciler"]), Step::AwaitImages(2), Step::Restart(SERVING)]);
    }

    #[test]
    fn the_last_namespace_stops_fission_and_the_fallback() {
        let now = Ownership { fission: split("b").collect(), meitner: split("a").collect() };
        let steps = Vec::from_iter(to_meitner(&now, "b", 1, 0).iter().map(ToString::to_string));
        assert_eq!(steps[0], "copy 1 archive to Meitner's store");
        assert_eq!(steps[5], "scale Fission to zero");
        assert_eq!(steps[8..], ["record that Meitner has taken over a, b", "restart Meitner's router"]);
    }
}
