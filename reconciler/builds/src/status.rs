//! A Package's status, from what is known of its build. No I/O.

use jiff::Timestamp;
use meitner_crds::condition::{self, READY, STALLED, Statement};
use meitner_crds::{BuildState, PackageStatus};

use crate::job::Progress;
use crate::request::PackageView;

pub(crate) fn settled(item: &PackageView, key: &str, state: BuildState, message: &str) -> PackageStatus {
    let mut status =
        PackageStatus { buildstatus: state, message: message.into(), content_hash: key.into(), ..item.status() };
    if state == BuildState::Failed && !message.is_empty() {
        // Fission's tools show only the log.
        status.buildlog = format!("{message}\n");
    }
    status
}

pub(crate) fn queued(item: &PackageView) -> PackageStatus {
    PackageStatus {
        buildstatus: BuildState::Pending,
        message: "waiting for other builds to end".into(),
        ..item.status()
    }
}

pub(crate) fn of_build(item: &PackageView, progress: &Progress) -> PackageStatus {
    let key = &progress.record.key;
    let status = match &progress.outcome {
        None => PackageStatus {
            buildstatus: BuildState::Running,
            message: progress.message.clone(),
            buildlog: String::new(),
            ..item.status()
        },
        Some(Ok(_)) => settled(item, key, BuildState::Succeeded, ""),
        Some(Err(why)) => settled(item, key, BuildState::Failed, why),
    };
    PackageStatus {
        buildlog: if progress.log.tail.is_empty() { status.buildlog } else { progress.log.tail.clone() },
        log_url: progress.log.log_url.clone().unwrap_or_default(),
        log_bytes: Some(progress.log.log_bytes),
        builder_image_id: progress.image_id.clone(),
        build: Some(progress.record.clone()),
        ..status
    }
}

/// Adds the conditions. `None` if the Package says all this already.
pub(crate) fn news(item: &PackageView, mut status: PackageStatus, now: Timestamp) -> Option<PackageStatus> {
    let (holds, reason) = match status.buildstatus {
        BuildState::Succeeded => (Some(true), "Built"),
        BuildState::None => (Some(true), "NothingToBuild"),
        BuildState::Failed => (Some(false), "BuildFailed"),
        _ => (None, "Building"),
    };
    status.observed_generation = item.package.metadata.generation;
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
    (Some(&status) != item.package.status.as_ref())
        .then(|| PackageStatus { last_update_timestamp: Some(condition::time(now)), ..status })
}
