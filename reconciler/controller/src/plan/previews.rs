//! Which pull requests get a preview, and what it is called.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::{GitReference, Preview, PreviewSpec, Repository, RepositorySpec, dns_label, duration, names, owner};

use super::Trouble;
use crate::forge::Proposal;

const DEFAULT_MAX: u32 = 50;

/// By name. At the cap, a preview that exists keeps its place, and a fork takes none from anyone else.
pub fn wanted(
    repository: &Repository,
    proposals: &[Proposal],
    exists: impl Fn(&str) -> bool,
    now: Timestamp,
) -> BTreeMap<String, PreviewSpec> {
    let (settings, deployed) = (&repository.spec.previews, &repository.spec.reference.branch);
    let ttl = settings.ttl.as_deref().and_then(|text| duration::parse(text).ok());
    let is_wanted = |it: &&Proposal| {
        let is_labelled = settings.labels.is_empty() || it.labels.iter().any(|label| settings.labels.contains(label));
        let is_expired =
            ttl.zip(it.updated).is_some_and(|(ttl, updated)| updated.checked_add(ttl).is_ok_and(|end| end < now));
        let is_for_us = it.number.is_none() || (is_labelled && (deployed.is_empty() || it.base == *deployed));
        is_for_us && !is_expired && (settings.drafts || !it.is_draft) && (settings.forks || !it.is_fork)
    };
    let mut all: Vec<_> = proposals.iter().filter(is_wanted).map(|proposal| describe(repository, proposal)).collect();
    all.sort_by_key(|(name, spec)| (spec.fork, !exists(name), std::cmp::Reverse(spec.number)));
    all.into_iter().take(settings.max.unwrap_or(DEFAULT_MAX) as usize).collect()
}

fn describe(repository: &Repository, proposal: &Proposal) -> (String, PreviewSpec) {
    let (name, namespace) = (repository.name_any(), repository.namespace().unwrap_or_default());
    let own = proposal
        .number
        .map_or_else(|| format!("br-{}", dns_label(&proposal.branch, 19)), |number| format!("pr-{number}"));
    let spec = PreviewSpec {
        host: format!("{}.{}", dns_label(&format!("{own}-{name}-{namespace}"), 63), repository.spec.previews.domain()),
        repository: name.clone(),
        number: proposal.number,
        branch: proposal.branch.clone(),
        title: meitner_crds::condition::shorten(&proposal.title, 200),
        commit: proposal.commit.clone(),
        fork: proposal.is_fork,
        token_sha256: String::new(),
    };
    (format!("{name}-{own}"), spec)
}

pub fn matches(pattern: &str, branch: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == branch,
        Some((start, rest)) => branch
            .strip_prefix(start)
            .is_some_and(|tail| (0..=tail.len()).filter_map(|at| tail.get(at..)).any(|it| matches(rest, it))),
    }
}

pub fn url(repository: &Repository, preview: &Preview) -> String {
    let has_tls = repository
        .spec
        .previews
        .route
        .as_ref()
        .is_some_and(|route| !route.tls.is_empty() || route.provider == "gateway");
    format!("{}://{}", if has_tls { "https" } else { "http" }, preview.spec.host)
}

/// A whole id, because the author of a fork could make another commit with the same first digits.
pub fn awaits_approval(preview: &Preview) -> Option<Trouble> {
    let (namespace, name, commit) = (preview.namespace().unwrap_or_default(), preview.name_any(), &preview.spec.commit);
    (preview.spec.fork && owner::annotation(&preview.metadata, names::APPROVE) != Some(commit)).then(|| {
        let command = format!("kubectl -n {namespace} annotate --overwrite preview {name} {}={commit}", names::APPROVE);
        Trouble::permanent("AwaitingApproval", format!("a maintainer must approve this commit of a fork: {command}"))
    })
}

/// The Repository that a preview's worker follows: production's, but at the preview's commit.
pub fn subject(repository: &Repository, preview: &Preview) -> Repository {
    let RepositorySpec { url, path, secret_ref, verify, builds, .. } = repository.spec.clone();
    let reference = GitReference { commit: preview.spec.commit.clone(), ..GitReference::default() };
    let suspend = repository.spec.suspend || awaits_approval(preview).is_some();
    let spec = RepositorySpec {
        url,
        path,
        secret_ref,
        verify,
        builds,
        reference,
        suspend,
        keep_releases: Some(2),
        ..RepositorySpec::default()
    };
    let mut subject = Repository { spec, ..preview.as_repository() };
    subject.annotations_mut().retain(|key, _| key == names::SYNC);
    subject
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn numbers(settings: Value, existing: &str) -> Vec<u32> {
        let spec = json!({"ref": {"branch": "main"}, "previews": settings});
        let repository =
            serde_json::from_value(json!({"metadata": {"name": "shop", "namespace": "n"}, "spec": spec})).unwrap();
        let plain = |number| Proposal { number: Some(number), base: "main".into(), ..Proposal::default() };
        let proposals = [
            Proposal { updated: Some(Timestamp::UNIX_EPOCH), ..plain(1) },
            Proposal { labels: vec!["preview".into()], ..plain(2) },
            Proposal { is_draft: true, ..plain(3) },
            Proposal { is_fork: true, ..plain(4) },
            Proposal { base: "other".into(), ..plain(5) },
        ];
        wanted(&repository, &proposals, |name| name == existing, Timestamp::MAX)
            .into_values()
            .filter_map(|spec| spec.number)
            .collect()
    }

    #[test]
    fn each_setting_chooses() {
        assert_eq!(numbers(json!({}), ""), [1, 2]);
        assert_eq!(numbers(json!({"labels": ["preview", "other"]}), ""), [2]);
        assert_eq!(numbers(json!({"ttl": "24h"}), ""), [2]);
        assert_eq!(numbers(json!({"drafts": true, "forks": true}), ""), [1, 2, 3, 4]);
    }

    #[test]
    fn at_the_cap_a_preview_keeps_its_place_unless_it_is_a_forks() {
        assert_eq!(numbers(json!({"max": 1}), "shop-pr-1"), [1]);
        assert_eq!(numbers(json!({"max": 1, "forks": true}), "shop-pr-4"), [2]);
    }

    #[test]
    fn a_star_matches_any_text() {
        assert_eq!(["feature/a/b", "feature", "fix/é"].map(|branch| matches("f*/*", branch)), [true, false, true]);
    }
}
