//! The WorkflowRuns of a commit. Each name starts one run, when the first Release that has it is live.
//!
//! Making the object starts the run, so one that is deleted must not be healed. `status.startedRuns` has the names that
//! have been made.

use kube::ResourceExt;
use meitner_crds::bundle::find;
use meitner_crds::{Bundle, Kind};

use crate::World;

/// How many names a status keeps, beyond which the oldest that the live Release lacks are forgotten.
const MAX_REMEMBERED: usize = 200;

/// Whether the Repository has made a WorkflowRun of this name.
pub(crate) fn has_started(world: &World, name: &str) -> bool {
    let status = world.production().and_then(|repository| repository.status.as_ref());
    status.is_some_and(|status| status.started_runs.iter().any(|started| started == name))
}

/// The names that `status.startedRuns` should have, the oldest first.
pub(crate) fn started(world: &World) -> Vec<String> {
    let mut names = world.status().started_runs;
    for run in world.objects_of(Kind::WorkflowRun) {
        if run.is_owned_by(world.track.uid()) && !has_started(world, run.name()) {
            names.push(run.name().to_owned());
        }
    }
    let Some(live) = world.live_bundle() else { return names };
    let mut excess = names.len().saturating_sub(MAX_REMEMBERED);
    names.retain(|name| {
        let is_in_use = find(&live.workflow_runs, name).is_some() || world.object(Kind::WorkflowRun, name).is_some();
        if excess == 0 || is_in_use {
            return true;
        }
        excess -= 1;
        false
    });
    names
}

/// Warns of each WorkflowRun that a commit changes or brings back, as that starts nothing.
pub(crate) fn warnings(world: &World, bundle: &Bundle) -> Vec<String> {
    let live = world.live_bundle().map_or(&[][..], |live| &live.workflow_runs);
    let mut warnings = Vec::new();
    for run in &bundle.workflow_runs {
        let name = run.name_any();
        if has_started(world, &name) && find(live, &name).is_none_or(|known| known.spec != run.spec) {
            warnings
                .push(format!("WorkflowRun {name} has been started before; give it a new name to start another run"));
        }
    }
    warnings
}
