//! What the forge is told: a status for each commit, and a comment for each pull request.

use std::collections::BTreeMap;

use meitner_crds::condition::{self, READY, STALLED, shorten};
use meitner_crds::{Phase, Preview, Release, Repository};

use crate::{gates, previews, release, rollout, short};

/// The most text in one block of a comment, which keeps the comment far under GitHub's 65,536 characters.
const MAX_BLOCK_BYTES: usize = 12_000;
/// How many of a failed build's last lines a comment shows.
const LOG_LINES: usize = 30;

/// The state of a commit, as a forge shows it.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum CommitState {
    /// It is being built or loaded.
    Pending,
    /// Routers serve it, or have.
    Success,
    /// It cannot go live.
    Failure,
    /// It was passed over.
    Cancelled,
}

/// A route that a pull request removes.
pub struct RemovedRoute {
    /// Its methods and path.
    pub route: String,
    /// How many requests production has had for it.
    pub requests: u64,
}

/// The state and the description of a Release's commit. The description changes only with the state, the
/// gate and a rollout's steps, as each change is posted.
pub fn verdict(release: &Release) -> (CommitState, String) {
    let is_served = condition::is_true(release::conditions(release), READY);
    let (reason, message) = release::ready(release).map_or(("", ""), |ready| (&ready.reason, &ready.message));
    match release.phase() {
        Phase::Failed => (CommitState::Failure, message.into()),
        Phase::Cancelled if reason == rollout::CANCELLED => (CommitState::Cancelled, message.into()),
        Phase::Cancelled => (CommitState::Cancelled, rollout::REPLACED.into()),
        Phase::Warming if reason == rollout::ROLLING_OUT => (CommitState::Pending, format!("rolling out: {message}")),
        Phase::Warming if reason == gates::RUNNING_GATES => match release.gate_runs().last() {
            Some(run) => (CommitState::Pending, format!("running {}", run.title())),
            None => (CommitState::Pending, message.into()),
        },
        phase if phase == Phase::Superseded || is_served => {
            (CommitState::Success, format!("served as {}", release.metadata.name.as_deref().unwrap_or_default()))
        }
        _ => (CommitState::Pending, "building and loading".into()),
    }
}

/// The commits that a follower has made no Release of, each with its state and description.
pub fn unpromoted(repository: &Repository) -> Vec<(String, (CommitState, String))> {
    let promotion = repository.status.as_ref().and_then(|status| status.promotion.clone()).unwrap_or_default();
    let mut verdicts = vec![
        (promotion.skipped, (CommitState::Cancelled, "it was not promoted".to_owned())),
        (promotion.waiting, (CommitState::Pending, promotion.message)),
    ];
    verdicts.retain(|(commit, _)| !commit.is_empty());
    verdicts
}

/// What the Repository's `forge` cannot do with `secret`, where that is unlikely to be meant.
///
/// A Secret that serves only webhooks, or only the API, is a common choice and gets no warning.
pub fn missing_keys(repository: &Repository, secret: &BTreeMap<String, Vec<u8>>) -> Option<String> {
    let name = &repository.spec.forge.as_ref()?.secret_ref.name;
    let has = |key| secret.get(key).is_some_and(|value| !value.trim_ascii().is_empty());
    if has("token") || (has("appId") && has("privateKey")) {
        return None;
    }
    let no_feedback = "no status or comment is posted";
    if name.is_empty() {
        Some(format!("forge has no secretRef, so webhooks are refused and {no_feedback}"))
    } else if has("appId") || has("privateKey") {
        Some(format!("Secret {name} has only one of appId and privateKey, so {no_feedback}"))
    } else if !has("webhookSecret") {
        Some(format!("Secret {name} has neither webhookSecret nor token, so webhooks are refused and {no_feedback}"))
    } else if previews::follows_pull_requests(repository) {
        Some(format!("Secret {name} has no token, so {no_feedback}"))
    } else {
        None
    }
}

/// The comment on a preview's pull request, in Markdown. `release` is that of its newest commit.
pub fn comment(preview: &Preview, url: &str, release: Option<&Release>, removed: &[RemovedRoute]) -> String {
    let commit = short(&preview.spec.commit);
    let Some(release) = release else {
        let stalled = preview.status.as_ref().and_then(|status| condition::find(&status.conditions, STALLED));
        let why = stalled.map(|stalled| block(&stalled.message)).unwrap_or_default();
        return format!("**Preview** of {commit} is waiting.\n{why}");
    };
    let status = release.status.clone().unwrap_or_default();
    let mut text = match verdict(release) {
        (CommitState::Success, _) => format!("**Preview** of {commit} is ready: {url}\n"),
        (CommitState::Failure, cause) => {
            let details = format!("{cause}\n{}", tail(&status.build_log));
            format!("**Preview** of {commit} failed.\n{}", block(details.trim_end()))
        }
        (CommitState::Pending | CommitState::Cancelled, _) => {
            format!("**Preview** of {commit} is on its way to {url}\n")
        }
    };
    let in_use = removed.iter().filter(|removed| removed.requests > 0);
    let in_use = in_use.map(|RemovedRoute { route, requests }| format!("{route}: {requests} requests")).collect();
    let sections = [
        ("**Removed, and in use in production** since its routers started", in_use),
        ("Changes against production", status.changes),
        ("Built for this commit", status.new_builds),
        ("Builds reused", status.reused_builds),
    ];
    for (title, lines) in sections {
        if !lines.is_empty() {
            text += &format!("\n{title}:\n{}", block(&lines.join("\n")));
        }
    }
    text
}

fn tail(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
}

/// Puts text in a fenced block that nothing in it can close. The indent keeps GitLab from reading a line as a command.
fn block(text: &str) -> String {
    let is_unprintable = |character: char| character.is_control() && character != '\n';
    let text = shorten(text, MAX_BLOCK_BYTES).replace(is_unprintable, " ");
    let longest_run = text.split(|character| character != '`').map(str::len).fold(2, usize::max);
    let fence = "`".repeat(longest_run + 1);
    format!("{fence}text\n {}\n{fence}\n", text.replace('\n', "\n "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    fn warning(name: &str, keys: &[&str], has_previews: bool) -> String {
        let spec = json!({"forge": {"secretRef": {"name": name}}, "previews": {"enabled": has_previews}});
        let repository = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let secret = keys.iter().map(|key| (key.to_string(), b"value".to_vec())).collect();
        super::missing_keys(&repository, &secret).unwrap_or_default()
    }

    #[test]
    fn a_forge_that_lacks_keys_says_what_it_cannot_do() {
        assert!(warning("", &[], false).starts_with("forge has no secretRef"));
        assert!(warning("s", &["password"], false).contains("neither webhookSecret nor token"));
        assert!(warning("s", &["appId", "webhookSecret"], false).contains("only one of"));
        assert!(warning("s", &["webhookSecret"], true).contains("has no token"));
        assert_eq!(warning("s", &["webhookSecret"], false), "");
        assert_eq!(warning("s", &["token"], true), "");
        assert_eq!(warning("s", &["appId", "privateKey"], true), "");
    }

    #[test]
    fn text_cannot_leave_its_block() {
        assert_eq!(super::block("a\n```\n@all\r/merge"), "````text\n a\n ```\n @all /merge\n````\n");
    }
}
