//! The latest plan of each target, and whether instances may still be started from it. No I/O.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use meitner_catalog::{Catalog, LoadedRelease, ServedFunction};
use meitner_wire::link::Target;

use crate::group::Policy;
use crate::ledger::PlannedTarget;
use crate::{Backend, Effect, Planned, Sharing, StartError};

/// The plans by target. A plan outlives its validity, as scaling a function down needs it too.
pub(crate) struct Plans<P> {
    entries: HashMap<Target, Entry<P>>,
    /// Counts the passes over the catalog.
    pass: u64,
    /// Whether something that any plan may be made from has changed since the last pass.
    have_inputs_changed: bool,
    /// The names of the Packages that have changed since then.
    changed_packages: HashSet<String>,
}

struct Entry<P> {
    inputs: String,
    sharing: Sharing,
    plan: P,
    is_valid: bool,
    /// The last pass that made the plan or carried it over. One that has missed a pass has missed its changes too.
    pass: u64,
}

impl<P: Clone> Plans<P> {
    pub fn new() -> Self {
        Self { entries: HashMap::new(), pass: 0, have_inputs_changed: false, changed_packages: HashSet::new() }
    }

    pub fn inputs_changed(&mut self) {
        self.have_inputs_changed = true;
    }

    pub fn package_changed(&mut self, name: String) {
        self.changed_packages.insert(name);
    }

    /// Whether something has changed since the last pass.
    pub fn are_outdated(&self) -> bool {
        self.have_inputs_changed || !self.changed_packages.is_empty()
    }

    /// Gives every function that is served, warming or on standby a plan.
    /// Only those that a change concerns are planned anew.
    pub fn follow<B: Backend<Plan = P>>(&mut self, catalog: &Catalog, backend: &B) -> Vec<PlannedTarget> {
        let may_carry_over = !take(&mut self.have_inputs_changed);
        let changed_packages = take(&mut self.changed_packages);
        self.pass += 1;

        let warming = Vec::from_iter(catalog.warming.iter().flat_map(LoadedRelease::functions));
        let functions = catalog.all_functions().map(|served| &**served).chain(&warming);
        let mut functions: HashMap<&Target, &ServedFunction> = functions.map(|it| (&it.target, it)).collect();
        let mut standby = catalog.standby_functions();
        standby.retain(|served| !functions.contains_key(&served.target));
        functions.extend(standby.iter().map(|served| (&served.target, served)));
        let on_standby: HashSet<&Target> = standby.iter().map(|served| &served.target).collect();
        let mut memo = B::Memo::default();
        let mut planned = Vec::with_capacity(functions.len());
        for (target, served) in functions {
            let (sharing, inputs) = if may_carry_over
                && let Some(entry) = self.entries.get_mut(target)
                && entry.pass + 1 == self.pass
                && let Some(plan) = backend.carry_over(&entry.plan, served, &changed_packages)
            {
                entry.plan = plan;
                entry.pass = self.pass;
                (Some(entry.sharing), Ok(entry.inputs.clone()))
            } else {
                let result = backend.plan(served, &mut memo);
                (result.as_ref().ok().map(|planned| planned.sharing), self.update(target, result))
            };
            let policy = sharing.map(|sharing| Policy::of(&served.function.spec, sharing));
            let is_on_standby = on_standby.contains(target);
            planned.push(PlannedTarget { target: target.clone(), policy, inputs, is_on_standby });
        }
        planned
    }

    /// Takes the result of planning. Returns the inputs that a new instance is made of, or why there can be none.
    fn update(&mut self, target: &Target, result: Result<Planned<P>, StartError>) -> Result<String, StartError> {
        let failure = match result {
            Ok(Planned { inputs, sharing, plan }) => {
                let entry = Entry { inputs: inputs.clone(), sharing, plan, is_valid: true, pass: self.pass };
                self.entries.insert(target.clone(), entry);
                return Ok(inputs);
            }
            Err(failure) => failure,
        };
        if let Some(last) = self.entries.get_mut(target) {
            last.is_valid &= failure.effect == Effect::Pending;
            if last.is_valid {
                return Ok(last.inputs.clone());
            }
        }
        Err(failure)
    }

    /// A target's inputs and plan.
    pub fn get(&self, target: &Target) -> Option<(String, P)> {
        self.entries.get(target).map(|entry| (entry.inputs.clone(), entry.plan.clone()))
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.entries.keys()
    }

    /// Returns whether the target had a plan.
    pub fn remove(&mut self, target: &Target) -> bool {
        self.entries.remove(target).is_some()
    }
}

#[cfg(test)]
mod tests {
    use meitner_wire::api_keys::{KeySource, KeysOrCause};
    use parking_lot::Mutex;

    use super::*;
    use crate::Instance;
    use crate::fixtures::{functions, release};

    /// A backend whose plan is the name of a function's Package. It notes which functions it has planned.
    #[derive(Default)]
    struct Counting(Mutex<Vec<String>>);

    impl Backend for Counting {
        type Plan = String;
        type Memo = ();

        fn plan(&self, served: &ServedFunction, (): &mut ()) -> Result<Planned<String>, StartError> {
            self.0.lock().push(served.target.name.clone());
            match served.function.spec.package.packageref.name.as_str() {
                "unbuilt" => Err(StartError::pending("it is not built yet")),
                package => Ok(Planned { inputs: String::new(), sharing: Sharing::Slots, plan: package.into() }),
            }
        }

        fn carry_over(&self, plan: &String, _: &ServedFunction, changed: &HashSet<String>) -> Option<String> {
            if changed.contains(plan) { None } else { Some(plan.clone()) }
        }

        async fn start(&self, _: String, _: u32) -> Result<Instance, StartError> {
            unreachable!()
        }

        async fn check(&self, _: &Instance) -> bool {
            unreachable!()
        }

        fn stop(&self, _: &Instance) {}

        fn api_keys(&self, _: &KeySource) -> Option<KeysOrCause> {
            None
        }
    }

    /// The functions that a pass over a Release of these plans anew.
    fn planned_anew(plans: &mut Plans<String>, all: &[(&str, &str)]) -> Vec<String> {
        let backend = Counting::default();
        let catalog = Catalog::of_releases(vec![release("shop-1", functions(all))], Vec::new());
        assert_eq!(plans.follow(&catalog, &backend).len(), all.len());
        let mut names = backend.0.into_inner();
        names.sort();
        names
    }

    #[test]
    fn only_the_functions_that_a_change_concerns_are_planned_anew() {
        let mut plans = Plans::new();
        let first = [("a", "one"), ("b", "two"), ("c", "three")];
        assert_eq!(planned_anew(&mut plans, &first), ["a", "b", "c"]);
        plans.package_changed("two".into());
        assert_eq!(planned_anew(&mut plans, &first), ["b"]);
        plans.inputs_changed();
        assert_eq!(planned_anew(&mut plans, &first), ["a", "b", "c"]);

        let second = [("a", "one"), ("b", "two"), ("c", "unbuilt")];
        assert_eq!(planned_anew(&mut plans, &second), ["c"]);
        assert_eq!(planned_anew(&mut plans, &second), ["c"]);
        // The first `c` has been away, and has not heard of what changed meanwhile.
        assert_eq!(planned_anew(&mut plans, &first), ["c"]);
    }

    fn planned() -> (Plans<()>, Target) {
        let target = Target { namespace: "n".into(), name: "f".into(), revision: "r".into() };
        let mut plans = Plans::new();
        plans.update(&target, Ok(Planned { inputs: "old value".into(), sharing: Sharing::Slots, plan: () })).unwrap();
        (plans, target)
    }

    #[test]
    fn a_plan_stays_while_something_is_read_again() {
        let (mut plans, target) = planned();
        assert_eq!(plans.update(&target, Err(StartError::pending("Secret s is being read"))).unwrap(), "old value");
    }

    #[test]
    fn a_deleted_secret_reaches_no_new_instance_even_while_its_successor_is_read() {
        let (mut plans, target) = planned();
        assert!(plans.update(&target, Err(StartError::unavailable("there is no Secret s"))).is_err());
        assert!(plans.update(&target, Err(StartError::pending("Secret s is being read"))).is_err());
    }
}
