//! A Package's status, from what is known of its build. No I/O.

use jiff::Timestamp;
use meitner_crds::condition::{self, READY, STALLED, Statement};
use meitner_crds::{BuildState, PackageStatus};

use crate::job::Progress;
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
pub(crate) fn of_build(view: &PackageView, progress: &Progress) -> PackageStatus {
    let key = &progress.record.key;
    let status = match &progress.outcome {
        None => PackageStatus {
            buildstatus: BuildState::Running,
            message: progress.message.clone(),
            buildlog: String::new(),
            ..view.status()
        },
        Some(Ok(_)) => settled(view, key, BuildState::Succeeded, ""),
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

/// Completes a status with its conditions. `None` if the Package says all this already.
pub(crate) fn to_write(view: &PackageView, mut status: PackageStatus, now: Timestamp) -> Option<PackageStatus> {
    let (holds, reason) = match status.buildstatus {
        BuildState::Succeeded => (Some(true), "Built"),
        BuildState::None => (Some(true), "NothingToBuild"),
        BuildState::Failed => (Some(false), "BuildFailed"),
        _ => (None, "Building"),
    };
    status.observed_generation = view.package.metadata.generation;
    for kind in [READY, "BuildSucceeded"] {
        condition::set(
            &mut status.conditions,
            Statement { kind, holds, reason, message: &status.message },
            status.observed_generation,
            now,
        );
    }
    if holds == Some(false) {
        let stalled = Statement { kind: STALLED, holds: Some(true), reason, message: &status.message };
        condition::set(&mut status.conditions, stalled, status.observed_generation, now);
    } else {
        condition::remove(&mut status.conditions, STALLED);
    }
    if view.package.status.as_ref() == Some(&status) {
        return None;
    }
    Some(PackageStatus { last_update_timestamp: Some(condition::time(now)), ..status })
}
