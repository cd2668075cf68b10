//! A Package's status, from what is known of its build. No I/O.

use jiff::Timestamp;
use meitner_crds::condition::{self, READY, STALLED, Statement};
use meitner_crds::{BuildState, OCI_PUBLISHED, PackageStatus};

use crate::job::Progress;
use crate::publish::Publication;
use crate::request::PackageView;

/// The status of a Package for which nothing is left to do under this `key`.
pub(crate) fn settled(view: &PackageView, key: &str, state: BuildState, message: &str) -> PackageStatus {
    let mut status =
        PackageStatus { buildstatus: state, message: message.into(), content_hash: key.into(), ..view.status() };
    if state == BuildState::Failed && !message.is_empty() {
        // Fission's tools show only the log.
        status.buildlog = format!("{message}\n");
    }
    status
}

/// The status of a Package whose build has not begun.
pub(crate) fn queued(view: &PackageView, message: &str) -> PackageStatus {
    PackageStatus { buildstatus: BuildState::Pending, message: message.into(), ..view.status() }
}

/// The status of a Package whose build runs or has ended.
pub(crate) fn of_build(view: &PackageView, progress: &Progress, now: Timestamp) -> PackageStatus {
    let key = &progress.record.key;
    let status = match &progress.outcome {
        None => PackageStatus {
            buildstatus: BuildState::Running,
            message: progress.message.clone(),
            buildlog: String::new(),
            ..view.status()
        },
        Some(Ok(_)) => {
            with_publication(settled(view, key, BuildState::Succeeded, ""), progress.publication.as_ref(), now)
        }
        Some(Err(error)) => settled(view, key, BuildState::Failed, &error.message),
    };
    PackageStatus {
        buildlog: if progress.log.tail.is_empty() { status.buildlog } else { progress.log.tail.clone() },
        log_url: progress.log.log_url.clone().unwrap_or_default(),
        log_bytes: Some(progress.log.log_bytes),
        builder_image_id: progress.image_id.clone().unwrap_or_default(),
        build: Some(progress.record.clone()),
        ..status
    }
}

/// Says in the status of a new build whether the package registry has it.
fn with_publication(mut status: PackageStatus, publication: Option<&Publication>, now: Timestamp) -> PackageStatus {
    status.image = None;
    let (holds, reason, message) = match publication {
        Some(Publication::Published { reference, image }) => {
            status.image = Some(image.clone());
            (true, "OCIPublished", format!("published as {reference}"))
        }
        Some(Publication::Degraded(cause)) => {
            (false, "OCIPublishDegraded", format!("the build was not pushed, and is only in the store: {cause}"))
        }
        None => {
            condition::remove(&mut status.conditions, OCI_PUBLISHED);
            return status;
        }
    };
    let statement = Statement { kind: OCI_PUBLISHED, holds: Some(holds), reason, message: &message };
    condition::set(&mut status.conditions, statement, None, now);
    status
}

/// The status of a Package that takes the result of `other`'s build.
pub(crate) fn copied(view: &PackageView, other: &PackageView) -> PackageStatus {
    let mut status = other.status();
    let mut conditions = view.status().conditions;
    condition::remove(&mut conditions, OCI_PUBLISHED);
    conditions.extend(condition::find(&status.conditions, OCI_PUBLISHED).cloned());
    status.conditions = conditions;
    status
}

/// Completes a status with its conditions. `None` if the Package says all this already.
pub(crate) fn to_write(view: &PackageView, mut status: PackageStatus, now: Timestamp) -> Option<PackageStatus> {
    let (holds, reason) = match status.buildstatus {
        BuildState::Succeeded => (Some(true), "Built"),
        BuildState::None => (Some(true), "NothingToBuild"),
        BuildState::Failed => (Some(false), "BuildFailed"),
        _ => (None, "Building"),
    };
    status.observed_generation = view.package.metadata.generation;
    let message = status.message.clone();
    let mut built = Statement { kind: "BuildSucceeded", holds, reason, message: &message };
    let mut ready = Statement { kind: READY, ..built };
    let deployment = &view.package.spec.deployment;
    if holds == Some(true) && status.awaits_image(deployment) {
        built.message = "";
        ready = if status.has_failed_to_pull(deployment) {
            Statement { holds: Some(false), reason: "PullFailed", ..ready }
        } else {
            Statement { holds: None, reason: "Pulling", ..ready }
        };
    }
    for statement in [ready, built] {
        condition::set(&mut status.conditions, statement, status.observed_generation, now);
    }
    if let Some(published) = status.conditions.iter_mut().find(|it| it.type_ == OCI_PUBLISHED) {
        published.observed_generation = status.observed_generation;
    }
    if ready.holds == Some(false) {
        let stalled = Statement { kind: STALLED, holds: Some(true), ..ready };
        condition::set(&mut status.conditions, stalled, status.observed_generation, now);
    } else {
        condition::remove(&mut status.conditions, STALLED);
    }
    if view.package.status.as_ref() == Some(&status) {
        return None;
    }
    Some(PackageStatus { last_update_timestamp: Some(condition::time(now)), ..status })
}
