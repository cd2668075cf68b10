//! What a rollout's status says to people.

use std::time::Duration;

use jiff::SignedDuration;
use meitner_crds::{PassedStep, RolloutReport, RolloutState, RolloutStatus, names};

/// Such as `aborted by ada: too slow`. Who and why may be empty.
pub(crate) fn done_by(deed: &str, by: &str, reason: &str) -> String {
    let mut text = deed.to_owned();
    if !by.is_empty() {
        text += &format!(" by {by}");
    }
    if !reason.is_empty() {
        text += &format!(": {reason}");
    }
    text
}

pub(super) fn hold(hold: Duration) -> String {
    format!("held for {:#}", SignedDuration::try_from(hold).unwrap_or(SignedDuration::MAX))
}

/// The message of a rollout that is under way. `unreadable` is what is wrong with the annotation that steers it.
pub(super) fn progress(rollout: &RolloutStatus, wait: &str, unreadable: Option<serde_json::Error>) -> String {
    let mut message = format!("{}% of traffic, {wait}", rollout.weight);
    if let Some(last) = rollout.passed.last() {
        message += &format!("; at {}% it was {}", last.weight, last.message);
    }
    if let Some(error) = unreadable {
        message += &format!("; the annotation {} is ignored: {error}", names::ROLLOUT);
    }
    message
}

/// The column of `kubectl get`.
pub(super) fn summary(rollout: &RolloutStatus) -> String {
    let RolloutStatus { release, state, weight, .. } = rollout;
    match state {
        RolloutState::Progressing => format!("{release} at {weight}%"),
        RolloutState::Completed => format!("{release} completed"),
        _ => format!("{release} {} at {weight}%", state.as_str().to_lowercase()),
    }
}

/// The note on a step that is over.
pub(super) fn passed(weight: u32, report: Option<&RolloutReport>) -> PassedStep {
    let Some(report) = report else {
        return PassedStep { weight, judged: false, message: "not judged, as the executor has not reported".into() };
    };
    let mut others = report.not_judged.join(", ");
    let unnamed = report.changed.saturating_sub(report.judged).saturating_sub(report.not_judged.len() as u32);
    if unnamed > 0 {
        others += &format!(" and {unnamed} more");
    }
    let message = match (report.changed, report.judged) {
        (0, _) => "not judged, as no function has changed".into(),
        (_, 0) => format!("not judged, with too few calls of {others} to compare"),
        (changed, judged) if judged < changed => format!("judged, but with too few calls of {others} to compare"),
        _ => "judged".into(),
    };
    PassedStep { weight, judged: report.judged > 0, message }
}

/// The message of a rollout that is completed.
pub(super) fn outcome(passed: &[PassedStep]) -> String {
    let judged = Vec::from_iter(passed.iter().filter(|step| step.judged).map(|step| format!("{}%", step.weight)));
    if judged.is_empty() { "not judged".into() } else { format!("judged at {}", judged.join(", ")) }
}
