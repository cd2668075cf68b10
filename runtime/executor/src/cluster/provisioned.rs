//! What a Function's status and its pods' labels say of provisioned concurrency, in Fission's words. No I/O.

use jiff::Timestamp;
use meitner_crds::FunctionStatus;
use meitner_crds::condition::{self, Statement};

use crate::{Instance, InstanceSnapshot, ProvisionedSnapshot};

/// Label: `true` on a pod that is kept for provisioned concurrency.
pub const LABEL: &str = "fission.io/provisioned";
const CONDITION: &str = "Provisioned";

/// Whether an instance's pod should have [`LABEL`].
pub fn is_kept(instance: &Instance, snapshot: &InstanceSnapshot) -> bool {
    let provisioned = snapshot.functions.get(&instance.target).and_then(|function| function.provisioned.as_ref());
    provisioned.is_some_and(|provisioned| provisioned.ready.contains(&instance.name))
}

/// Sets the counts and the condition. A function without provisioned concurrency has neither.
pub fn state(status: &mut FunctionStatus, provisioned: Option<&ProvisionedSnapshot>, now: Timestamp) {
    let (asked, target, ready) = provisioned.map_or((0, 0, 0), |it| (it.asked, it.target, it.ready.len() as u32));
    status.provisioned_spec_target = asked;
    status.provisioned_target = target;
    status.provisioned_ready = ready;
    if provisioned.is_none() {
        return condition::remove(&mut status.conditions, CONDITION);
    }
    let (reason, message) = if asked == 0 {
        ("ProvisionedDisabled", "the target is 0 at this time".to_owned())
    } else if target == 0 {
        ("ProvisionedDisabled", "this installation has provisioned concurrency turned off".to_owned())
    } else if target < asked {
        (
            "ProvisionedClamped",
            format!("it asks for {asked} pods, and the installation or its own limits allow {target}"),
        )
    } else if ready < target {
        ("ProvisionedWarming", String::new())
    } else {
        ("ProvisionedSatisfied", String::new())
    };
    let statement =
        Statement { kind: CONDITION, holds: Some(target > 0 && ready >= target), reason, message: &message };
    condition::set(&mut status.conditions, statement, status.observed_generation, now);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_condition_has_fissions_reasons_and_goes_with_the_field() {
        let mut status = FunctionStatus::default();
        for (asked, target, ready, expected) in [
            (2, 2, 1, "False ProvisionedWarming"),
            (2, 2, 2, "True ProvisionedSatisfied"),
            (0, 0, 0, "False ProvisionedDisabled"),
            (2, 0, 0, "False ProvisionedDisabled"),
            (9, 2, 1, "False ProvisionedClamped"),
            (9, 2, 2, "True ProvisionedClamped"),
        ] {
            let provisioned = ProvisionedSnapshot { asked, target, ready: vec![String::new(); ready] };
            state(&mut status, Some(&provisioned), Timestamp::UNIX_EPOCH);
            assert_eq!(format!("{} {}", status.conditions[0].status, status.conditions[0].reason), expected);
        }
        assert_eq!((status.provisioned_spec_target, status.provisioned_target, status.provisioned_ready), (9, 2, 2));
        state(&mut status, None, Timestamp::UNIX_EPOCH);
        assert_eq!(status, FunctionStatus::default());
    }
}
