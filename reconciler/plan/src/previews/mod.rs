//! Which pull requests get a preview, and what it is called.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use kube::core::ObjectMeta;
use meitner_crds::condition::shorten;
use meitner_crds::{ForgeKind, Preview, PreviewSpec, Repository, dns_label, names, owner};

use crate::ReconcileError;
use crate::admit::AWAITING_APPROVAL;

const DEFAULT_MAX: u32 = 50;
const MAX_TITLE_BYTES: usize = 200;

/// A pull request or a branch, which may get a preview.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Proposal {
    /// The pull request's number. Absent for a branch.
    pub number: Option<u32>,
    /// The branch that holds the commit.
    pub branch: String,
    /// The branch that a pull request would be merged into.
    pub base: String,
    /// The pull request's title.
    pub title: String,
    /// The id of its newest commit.
    pub commit: String,
    /// The pull request's labels.
    pub labels: Vec<String>,
    /// Whether the pull request is a draft.
    pub is_draft: bool,
    /// Whether someone with no push access could have made the commit.
    pub is_fork: bool,
    /// When it last changed.
    pub updated: Option<Timestamp>,
}

/// How previews get their hosts.
#[derive(Clone, Copy, Debug, Default)]
pub enum PreviewHosts {
    /// `pr-7-<repository>-<namespace>.<domain>`, as many Repositories share a cluster's domain.
    #[default]
    Shared,
    /// `<branch>.<domain>`, where there is only one Repository.
    ByBranch {
        /// The router's port, for the previews' URLs.
        port: u16,
    },
}

/// Everything that may hold a preview's host or name.
#[derive(Default)]
pub struct Cluster {
    /// Every Repository.
    pub repositories: Vec<Arc<Repository>>,
    /// Every Preview.
    pub previews: Vec<Arc<Preview>>,
    /// How their hosts are made.
    pub hosts: PreviewHosts,
}

/// The Previews that a Repository should have.
#[derive(Default)]
pub struct Plan {
    /// Their specs, by name.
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
    let chosen = proposals.iter().filter(|proposal| is_chosen(repository, proposal, now));
    let mut all: Vec<_> = chosen.map(|proposal| describe(repository, proposal, cluster.hosts)).collect();
    let exists = |name: &str, spec: &PreviewSpec| {
        cluster.preview(repository, name).is_some_and(|known| spec.number.is_some() || known.spec.branch == spec.branch)
    };
    all.sort_by_cached_key(|(name, spec)| (spec.fork, !exists(name, spec), std::cmp::Reverse(spec.number)));
    let mut plan = Plan::default();
    for (name, spec) in all {
        if plan.wanted.len() >= repository.spec.previews.max.unwrap_or(DEFAULT_MAX) as usize {
            break;
        }
        match refusal(repository, &name, &spec, &plan.wanted, cluster) {
            Some(refusal) => plan.refusals.push(refusal),
            None => {
                plan.wanted.insert(name, spec);
            }
        }
    }
    plan
}

/// Whether the Repository's settings ask for a preview of this proposal.
fn is_chosen(repository: &Repository, proposal: &Proposal, now: Timestamp) -> bool {
    let settings = &repository.spec.previews;
    if (proposal.is_draft && !settings.drafts) || (proposal.is_fork && !settings.forks) {
        return false;
    }
    if let Some(ttl) = settings.ttl()
        && let Some(updated) = proposal.updated
        && updated.checked_add(ttl).is_ok_and(|end| end < now)
    {
        return false;
    }
    if proposal.number.is_none() {
        return true;
    }
    let deployed = &repository.spec.reference.branch;
    let is_labelled = settings.labels.is_empty() || proposal.labels.iter().any(|label| settings.labels.contains(label));
    is_labelled && (deployed.is_empty() || proposal.base == *deployed)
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
            let (_, of_other) = describe(other, &proposal, self.hosts);
            spec.number.is_some() && follows_pull_requests(other) && of_other.host == spec.host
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

/// The name and the spec of a proposal's Preview.
fn describe(repository: &Repository, proposal: &Proposal, hosts: PreviewHosts) -> (String, PreviewSpec) {
    let name = repository.name_any();
    let own = match proposal.number {
        Some(number) => format!("pr-{number}"),
        None => format!("br-{}", dns_label(&proposal.branch, 19)),
    };
    let label = match hosts {
        PreviewHosts::Shared => format!("{own}-{name}-{}", repository.namespace().unwrap_or_default()),
        PreviewHosts::ByBranch { .. } => proposal.branch.clone(),
    };
    let spec = PreviewSpec {
        host: format!("{}.{}", dns_label(&label, 63), repository.spec.previews.domain()),
        repository: name.clone(),
        number: proposal.number,
        branch: proposal.branch.clone(),
        title: shorten(&proposal.title, MAX_TITLE_BYTES),
        commit: proposal.commit.clone(),
        fork: proposal.is_fork,
        token_sha256: String::new(),
    };
    (format!("{name}-{own}"), spec)
}

/// Whether the Repository's settings ask for a preview of this branch.
pub fn follows_branch(repository: &Repository, branch: &str) -> bool {
    let pattern = &repository.spec.previews.branches;
    branch != repository.spec.reference.branch && (pattern.is_empty() || matches(pattern, branch))
}

/// Whether a branch matches a pattern in which `*` is any text.
fn matches(pattern: &str, branch: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == branch };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(between) = branch.strip_prefix(start).and_then(|tail| tail.strip_suffix(end)) else { return false };
    // The first place of each piece leaves the most room for the next, so no other needs trying.
    middle.split('*').try_fold(between, |tail, piece| Some(tail.split_once(piece)?.1)).is_some()
}

impl PreviewHosts {
    /// The address of a preview, for people to open.
    pub fn url(self, repository: &Repository, preview: &Preview) -> String {
        let host = &preview.spec.host;
        let route = repository.spec.previews.route.as_ref();
        let has_tls = route.is_some_and(|route| !route.tls.is_empty() || route.provider == "gateway");
        match self {
            Self::ByBranch { port } => format!("http://{host}:{port}"),
            Self::Shared if has_tls => format!("https://{host}"),
            Self::Shared => format!("http://{host}"),
        }
    }
}

/// Says how to approve a fork's commit, unless it is approved.
///
/// An approval is the whole id, because the fork's author could make another commit with the same first digits.
pub fn awaits_approval(preview: &Preview) -> Option<ReconcileError> {
    let commit = &preview.spec.commit;
    if !preview.spec.fork || owner::annotation(&preview.metadata, names::APPROVE) == Some(commit) {
        return None;
    }
    let command = format!(
        "kubectl -n {} annotate --overwrite preview {} {}={commit}",
        preview.namespace().unwrap_or_default(),
        preview.name_any(),
        names::APPROVE
    );
    let message = format!("a maintainer must approve this commit of a fork: {command}");
    Some(ReconcileError::permanent(AWAITING_APPROVAL, message))
}

#[cfg(test)]
mod tests;
