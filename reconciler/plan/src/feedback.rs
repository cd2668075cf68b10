//! What the forge is told: a status for each commit, and a comment for each pull request.

use std::fmt::Write;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use meitner_crds::condition::{self, READY, STALLED, shorten};
use meitner_crds::{Phase, Preview, Release, Repository};

use super::{previews, short};
use crate::forge::{Secret, State};

/// Keeps a comment far under GitHub's 65,536 characters.
const MAX_BLOCK_BYTES: usize = 12_000;

/// Success only once the routers serve it. The description changes with the state alone, so each is posted once.
pub fn verdict(release: &Release) -> (State, String) {
    let conditions = release.status.as_ref().map(|status| &status.conditions[..]).unwrap_or_default();
    match release.phase() {
        Phase::Failed => {
            (State::Failure, condition::find(conditions, READY).map(|it| it.message.clone()).unwrap_or_default())
        }
        Phase::Cancelled => (State::Cancelled, "a newer commit took its place".into()),
        phase if phase == Phase::Superseded || condition::is_true(conditions, READY) => {
            (State::Success, format!("served as {}", release.name_any()))
        }
        _ => (State::Pending, "building and loading".into()),
    }
}

/// The commit that was refused for its signature, and why. It has no Release to speak for it.
pub fn refusal(conditions: &[Condition]) -> Option<(String, String)> {
    let refused = conditions.iter().find(|it| it.reason == "SignatureRefused")?;
    let (commit, why) = refused.message.strip_prefix("commit ")?.split_once(' ')?;
    Some((commit.to_owned(), format!("this commit {why}")))
}

/// What the Repository's `forge` cannot do with `secret`, where that is unlikely to be meant.
///
/// A Secret that serves only webhooks, or only the API, is a common choice and gets no warning.
pub fn missing_keys(repository: &Repository, secret: &Secret) -> Option<String> {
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

/// `removed` has each route that the commit removes, with production's count of requests for it.
pub fn comment(preview: &Preview, url: &str, release: Option<&Release>, removed: &[(String, u64)]) -> String {
    let commit = short(&preview.spec.commit);
    let Some(release) = release else {
        let conditions = preview.status.as_ref().map(|status| &status.conditions[..]).unwrap_or_default();
        let why = condition::find(conditions, STALLED).map(|stalled| block(&stalled.message)).unwrap_or_default();
        return format!("**Preview** of {commit} is waiting.\n{why}");
    };
    let (status, (state, cause)) = (release.status.clone().unwrap_or_default(), verdict(release));
    let mut text = match state {
        State::Success => format!("**Preview** of {commit} is ready: {url}\n"),
        State::Failure => format!(
            "**Preview** of {commit} failed.\n{}",
            block(format!("{cause}\n{}", tail(&status.build_log)).trim_end())
        ),
        State::Pending | State::Cancelled => format!("**Preview** of {commit} is on its way to {url}\n"),
    };
    let in_use: Vec<_> = removed
        .iter()
        .filter(|(_, count)| *count > 0)
        .map(|(route, count)| format!("{route}: {count} requests"))
        .collect();
    let sections = [
        ("**Removed, and in use in production** since its routers started", &in_use),
        ("Changes against production", &status.changes),
        ("Built for this commit", &status.new_builds),
        ("Builds reused", &status.reused_builds),
    ];
    for (title, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        write!(text, "\n{title}:\n{}", block(&lines.join("\n"))).ok();
    }
    text
}

fn tail(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(30)..].join("\n")
}

/// Nothing in `text` can close the fence. The indent keeps GitLab from reading a line as a command.
fn block(text: &str) -> String {
    let text =
        shorten(text, MAX_BLOCK_BYTES).replace(|character: char| character.is_control() && character != '\n', " ");
    let fence = "`".repeat(text.split(|character| character != '`').map(str::len).fold(2, usize::max) + 1);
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
