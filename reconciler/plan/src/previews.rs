//! Which pull requests get a preview, and what it is called.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use meitner_crds::{
    ForgeKind, GitReference, Preview, PreviewSpec, Repository, RepositorySpec, dns_label, duration, names, owner,
};

use super::ReconcileError;
use crate::forge::Proposal;

const DEFAULT_MAX: u32 = 50;

/// Everything that may hold a preview's host or name.
pub struct Cluster {
    pub repositories: Vec<Arc<Repository>>,
    pub previews: Vec<Arc<Preview>>,
}

/// The Previews that a Repository should have.
#[derive(Default)]
pub struct Plan {
    /// By name.
    pub wanted: BTreeMap<String, PreviewSpec>,
    /// Why each further pull request or branch that the settings choose gets none.
    pub refusals: Vec<ReconcileError>,
}

/// Whether the Repository's previews are of pull requests, which only the forge's API can list.
pub fn follows_pull_requests(repository: &Repository) -> bool {
    let has_api = repository.spec.forge.as_ref().is_some_and(|forge| forge.kind != ForgeKind::Bitbucket);
    repository.spec.previews.enabled && repository.spec.previews.branches.is_empty() && has_api
}

/// Chooses among `proposals`. At the cap, a preview that exists keeps its place, and a fork takes none from anyone else.
pub fn plan(repository: &Repository, proposals: &[Proposal], cluster: &Cluster, now: Timestamp) -> Plan {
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
    let exists = |name: &str, spec: &PreviewSpec| {
        cluster.preview(repository, name).is_some_and(|known| spec.number.is_some() || known.spec.branch == spec.branch)
    };
    all.sort_by_cached_key(|(name, spec)| (spec.fork, !exists(name, spec), std::cmp::Reverse(spec.number)));
    let mut plan = Plan::default();
    for (name, spec) in all {
        if plan.wanted.len() >= settings.max.unwrap_or(DEFAULT_MAX) as usize {
            break;
        }
        match refusal(repository, &name, &spec, &plan.wanted, cluster) {
            Some(refusal) => plan.refusals.push(refusal),
            None => _ = plan.wanted.insert(name, spec),
        }
    }
    plan
}

/// Why a preview cannot be made, if its name or its host is another's.
///
/// Both join their parts with hyphens, which the parts may have too, so different parts can give the same text.
fn refusal(
    repository: &Repository,
    name: &str,
    spec: &PreviewSpec,
    chosen: &BTreeMap<String, PreviewSpec>,
    cluster: &Cluster,
) -> Option<ReconcileError> {
    let refuse = |reason, cause: String| {
        let subject = match spec.number {
            Some(number) => format!("pull request {number}"),
            None => format!("branch {}", spec.branch),
        };
        Some(ReconcileError::permanent(reason, format!("{subject} has no preview: {cause}")))
    };
    // A page of the listing can repeat a pull request, which is no clash.
    let is_rival = |other: &PreviewSpec| other.number != spec.number || other.branch != spec.branch;
    if let Some((_, other)) = chosen.iter().find(|(key, it)| is_rival(it) && (*key == name || it.host == spec.host)) {
        return refuse("NameTaken", format!("its name is that of branch {} when shortened; rename it", other.branch));
    }
    if let Some(other) = cluster.preview(repository, name)
        && other.spec.repository != spec.repository
    {
        return refuse("NameTaken", format!("the Preview {name} is of the Repository {}", other.spec.repository));
    }
    let owner = cluster.host_owner(repository, spec)?;
    let owner = format!("{}/{}", owner.namespace().unwrap_or_default(), owner.name_any());
    refuse("HostTaken", format!("{} belongs to the older Repository {owner}; set another previews.domain", spec.host))
}

/// All of a Repository's refusals as one statement: the first, and how many more there are.
pub fn summary(refusals: &[ReconcileError]) -> Option<ReconcileError> {
    let mut first = refusals.first()?.clone();
    if refusals.len() > 1 {
        first.message += &format!(" (and {} more)", refusals.len() - 1);
    }
    Some(first)
}

impl Cluster {
    /// The Preview of this name in the namespace of `repository`, whoever owns it.
    fn preview(&self, repository: &Repository, name: &str) -> Option<&Arc<Preview>> {
        let is_it = |it: &ObjectMeta| it.name.as_deref() == Some(name) && it.namespace == repository.metadata.namespace;
        self.previews.iter().find(|preview| is_it(&preview.metadata))
    }

    /// A Repository older than `repository` that has the host of `spec`.
    ///
    /// It has a pull request's host even before it has a pull request of that number, so that a URL that was
    /// handed out does not pass to another tenant later.
    fn host_owner(&self, repository: &Repository, spec: &PreviewSpec) -> Option<&Arc<Repository>> {
        let holders: Vec<_> = self.previews.iter().filter(|preview| preview.spec.host == spec.host).collect();
        let holds = |other: &Repository| {
            holders
                .iter()
                .any(|it| it.metadata.namespace == other.metadata.namespace && it.spec.repository == other.name_any())
        };
        let will_hold = |other: &Repository| {
            let proposal = Proposal { number: spec.number, ..Proposal::default() };
            spec.number.is_some() && follows_pull_requests(other) && describe(other, &proposal).1.host == spec.host
        };
        let mut older = self.repositories.iter().filter(|other| seniority(other) < seniority(repository));
        older.find(|other| holds(other) || will_hold(other))
    }
}

/// Orders Repositories from the oldest on, as routers do when two previews claim one host.
fn seniority(repository: &Repository) -> impl Ord {
    let metadata = &repository.metadata;
    (metadata.creation_timestamp.as_ref().map(|time| time.0), &metadata.namespace, &metadata.name)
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
pub fn awaits_approval(preview: &Preview) -> Option<ReconcileError> {
    let (namespace, name, commit) = (preview.namespace().unwrap_or_default(), preview.name_any(), &preview.spec.commit);
    (preview.spec.fork && owner::annotation(&preview.metadata, names::APPROVE) != Some(commit)).then(|| {
        let command = format!("kubectl -n {namespace} annotate --overwrite preview {name} {}={commit}", names::APPROVE);
        ReconcileError::permanent(
            "AwaitingApproval",
            format!("a maintainer must approve this commit of a fork: {command}"),
        )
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
        let previews =
            vec![preview("n", existing, PreviewSpec { repository: "shop".into(), ..PreviewSpec::default() })];
        let cluster = Cluster { repositories: Vec::new(), previews };
        plan(&repository, &proposals, &cluster, Timestamp::MAX)
            .wanted
            .into_values()
            .filter_map(|it| it.number)
            .collect()
    }

    fn preview(namespace: &str, name: &str, spec: PreviewSpec) -> Arc<Preview> {
        let mut preview = Preview::new(name, spec);
        preview.metadata.namespace = Some(namespace.into());
        Arc::new(preview)
    }

    fn repository(namespace: &str, name: &str, year: u32) -> Repository {
        let metadata =
            json!({"name": name, "namespace": namespace, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
        let spec = json!({"forge": {"kind": "gitea"}, "previews": {"enabled": true}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn branch(name: &str) -> Proposal {
        Proposal { branch: name.into(), ..Proposal::default() }
    }

    fn pull(number: u32) -> Proposal {
        Proposal { number: Some(number), ..Proposal::default() }
    }

    /// A cluster of `repositories`, in which each of `existing` has its Preview.
    fn cluster(repositories: &[&Repository], existing: &[(&Repository, Proposal)]) -> Cluster {
        let previews = existing.iter().map(|(repository, proposal)| {
            let (name, spec) = describe(repository, proposal);
            preview(&repository.namespace().unwrap(), &name, spec)
        });
        Cluster {
            repositories: repositories.iter().map(|it| Arc::new((*it).clone())).collect(),
            previews: previews.collect(),
        }
    }

    /// The refusal of the only proposal, which then has no preview.
    fn refused(repository: &Repository, proposal: Proposal, cluster: &Cluster) -> Option<String> {
        let plan = plan(repository, &[proposal], cluster, Timestamp::MAX);
        assert_eq!(plan.wanted.len() + plan.refusals.len(), 1);
        summary(&plan.refusals).map(|it| format!("{}: {}", it.reason, it.message))
    }

    #[test]
    fn the_older_repository_has_the_host_whichever_opens_a_pull_request_first() {
        let older = repository("prod", "shop-api", 2020);
        let mut later = repository("api-prod", "shop", 2021);
        let both = cluster(&[&older, &later], &[(&later, pull(1))]);
        assert_eq!(refused(&older, pull(1), &both), None);
        assert_eq!(
            refused(&later, pull(1), &both).unwrap(),
            "HostTaken: pull request 1 has no preview: pr-1-shop-api-prod.localhost belongs to the older Repository \
             prod/shop-api; set another previews.domain"
        );
        later.spec.previews.domain = "other.test".into();
        assert_eq!(refused(&later, pull(1), &both), None);
    }

    #[test]
    fn at_one_age_the_namespace_decides_and_a_repository_without_previews_holds_nothing() {
        let mut first = repository("api-prod", "shop", 2020);
        let second = repository("prod", "shop-api", 2020);
        assert_eq!(refused(&first, pull(1), &cluster(&[&first, &second], &[])), None);
        assert!(refused(&second, pull(1), &cluster(&[&first, &second], &[])).is_some());
        first.spec.previews.enabled = false;
        assert_eq!(refused(&second, pull(1), &cluster(&[&first, &second], &[])), None);
    }

    #[test]
    fn a_branchs_name_cannot_take_an_older_repositorys_host() {
        let older = repository("api-prod", "shop", 2020);
        let later = repository("prod", "api", 2021);
        let both = cluster(&[&older, &later], &[(&older, branch("fix")), (&later, branch("fix-shop"))]);
        assert!(refused(&later, branch("fix-shop"), &both).unwrap().starts_with("HostTaken: branch fix-shop"));
        assert_eq!(refused(&later, branch("fix"), &both), None);
        assert_eq!(refused(&older, branch("fix"), &both), None);
    }

    #[test]
    fn a_preview_object_stays_with_the_repository_that_made_it() {
        let shop = repository("n", "shop", 2020);
        let other = repository("n", "shop-br-x", 2021);
        let both = cluster(&[&shop, &other], &[(&other, pull(1))]);
        assert!(refused(&shop, branch("x-pr-1"), &both).unwrap().ends_with("is of the Repository shop-br-x"));
    }

    #[test]
    fn a_branch_named_like_anothers_shortened_name_does_not_replace_it() {
        let shop = repository("n", "shop", 2020);
        let proposals = [branch("feature/a"), branch(&dns_label("feature/a", 19))];
        for existing in &proposals {
            let plan = plan(&shop, &proposals, &cluster(&[&shop], &[(&shop, existing.clone())]), Timestamp::MAX);
            assert_eq!(Vec::from_iter(plan.wanted.values().map(|spec| &spec.branch)), [&existing.branch]);
            assert_eq!(plan.refusals[0].reason, "NameTaken");
        }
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
