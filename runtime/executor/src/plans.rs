//! The latest plan of each target, and whether instances may still be started from it. No I/O.

use std::collections::HashMap;

use meitner_wire::link::Target;

use crate::{Effect, Planned, StartError};

/// The plans by target. A plan outlives its validity, as scaling a function down needs it too.
pub(crate) struct Plans<P>(HashMap<Target, Entry<P>>);

struct Entry<P> {
    inputs: String,
    plan: P,
    is_valid: bool,
}

impl<P: Clone> Plans<P> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    /// Takes the result of planning. Returns the inputs that a new instance is made of, or why there can be none.
    pub fn update(&mut self, target: &Target, result: Result<Planned<P>, StartError>) -> Result<String, StartError> {
        let failure = match result {
            Ok(Planned { inputs, plan, .. }) => {
                self.0.insert(target.clone(), Entry { inputs: inputs.clone(), plan, is_valid: true });
                return Ok(inputs);
            }
            Err(failure) => failure,
        };
        if let Some(last) = self.0.get_mut(target) {
            last.is_valid &= failure.effect == Effect::Pending;
            if last.is_valid {
                return Ok(last.inputs.clone());
            }
        }
        Err(failure)
    }

    /// A target's inputs and plan.
    pub fn get(&self, target: &Target) -> Option<(String, P)> {
        self.0.get(target).map(|entry| (entry.inputs.clone(), entry.plan.clone()))
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.0.keys()
    }

    /// Returns the targets that were removed.
    pub fn remove_if(&mut self, is_unknown: impl Fn(&Target) -> bool) -> Vec<Target> {
        self.0.extract_if(|target, _| is_unknown(target)).map(|(target, _)| target).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Sharing;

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
