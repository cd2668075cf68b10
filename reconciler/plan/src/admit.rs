//! Whether a Release may go live here: it takes nothing that is another's, and deletes little without being told to.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kube::ResourceExt;
use kube::api::ObjectMeta;
use meitner_crds::bundle::find;
use meitner_crds::owner::{annotation, label};
use meitner_crds::{Bundle, HTTPTrigger, Kind, Release, Repository, names};

use crate::observed::{Claims, ObservedObject};
use crate::{ReconcileError, World, short};

/// The reason of a Release or a Preview that waits for a person.
pub const AWAITING_APPROVAL: &str = "AwaitingApproval";
/// From this many functions on, a commit that removes more than half of them needs approval.
const MANY_FUNCTIONS: usize = 10;

/// What the rest of the cluster claims.
#[derive(Default)]
pub struct Neighbours {
    /// Every Repository, this one too.
    pub repositories: Vec<Arc<Repository>>,
    /// The HTTPTriggers that this Repository does not own.
    pub triggers: Vec<ClaimingTrigger>,
}

/// An HTTPTrigger, and what it takes for itself.
#[derive(Clone)]
pub struct ClaimingTrigger {
    /// The trigger's namespace.
    pub namespace: String,
    /// The trigger's name.
    pub name: String,
    /// Its route and its hosts.
    pub claims: Claims,
}

/// The ways in which a Release can clash with the cluster. Each can end with no new commit.
#[derive(Clone, Copy)]
pub(crate) enum Conflict {
    Route,
    Ownership,
    Host,
    ServiceAccount,
}

impl ClaimingTrigger {
    /// `None` if the trigger has no valid route, and so claims nothing.
    pub fn of(trigger: &HTTPTrigger) -> Option<Self> {
        let namespace = trigger.namespace().unwrap_or_default();
        Some(Self { namespace, name: trigger.name_any(), claims: Claims::of(&trigger.spec)? })
    }
}

impl Conflict {
    /// The conflict that a failed Release's condition stands for, if it is one.
    pub fn from_reason(reason: &str) -> Option<Self> {
        [Self::Route, Self::Ownership, Self::Host, Self::ServiceAccount]
            .into_iter()
            .find(|conflict| conflict.reason() == reason)
    }

    fn reason(self) -> &'static str {
        match self {
            Self::Route => "RouteConflict",
            Self::Ownership => "OwnershipConflict",
            Self::Host => "HostNotAllowed",
            Self::ServiceAccount => "ServiceAccountNotGranted",
        }
    }

    fn error(self, message: String) -> ReconcileError {
        ReconcileError::permanent(self.reason(), message)
    }
}

/// The first object, route, host or service account of `bundle` that is not the Repository's. A preview claims none.
pub(crate) fn conflict(world: &World, bundle: &Bundle, neighbours: &dyn Fn() -> Neighbours) -> Option<ReconcileError> {
    let repository = world.production()?;
    if let Some(error) = ungranted_account(repository, bundle) {
        return Some(error);
    }
    let neighbours = neighbours();
    // As a rule, few of a namespace's objects are not the Repository's.
    for &kind in Kind::ALL {
        for object in world.objects_of(kind).filter(|object| !object.is_owned_by(world.track.uid())) {
            if bundle.member(kind, object.name()).is_some()
                && let Some(why) = why_not_ours(repository, bundle, object, &neighbours)
            {
                return Some(Conflict::Ownership.error(format!("{kind} {} {why}", object.name())));
            }
        }
    }
    route_conflict(repository, bundle, world.live_bundle(), &neighbours)
}

/// The first function that names a service account which the Repository does not grant.
fn ungranted_account(repository: &Repository, bundle: &Bundle) -> Option<ReconcileError> {
    for function in &bundle.functions {
        let account = &function.spec.service_account_name;
        if !account.is_empty() && !repository.spec.service_accounts.contains(account) {
            let name = function.name_any();
            let message =
                format!("Function {name} runs as {account}, which the Repository's serviceAccounts do not list");
            return Some(Conflict::ServiceAccount.error(message));
        }
    }
    None
}

/// Why the Repository may not write an object that exists, and does not have its mark.
fn why_not_ours(
    repository: &Repository,
    bundle: &Bundle,
    object: &ObservedObject,
    neighbours: &Neighbours,
) -> Option<String> {
    let metadata = &object.metadata;
    let name = repository.name_any();
    if object.owner.is_some() {
        if let Some(owner) = neighbours.repositories.iter().find(|other| other.metadata.uid == object.owner) {
            return Some(format!("belongs to Repository {}", owner.name_any()));
        }
        // A deleted Repository of the same name has left it.
        if label(metadata, names::REPOSITORY) == Some(&name) {
            return None;
        }
    }
    let is_offered = annotation(metadata, names::ADOPT) == Some(&name);
    let is_from_same_specs =
        !bundle.deployment_uid.is_empty() && annotation(metadata, names::FISSION_UID) == Some(&bundle.deployment_uid);
    if is_offered || is_from_same_specs {
        return None;
    }
    Some(format!("exists and is not this Repository's; delete it, or annotate it with {}={name}", names::ADOPT))
}

/// The first route or host of `bundle` that the Repository may not take.
fn route_conflict(
    repository: &Repository,
    bundle: &Bundle,
    live: Option<&Arc<Bundle>>,
    neighbours: &Neighbours,
) -> Option<ReconcileError> {
    let namespace = repository.namespace().unwrap_or_default();
    // What is live stays ours: a rival that appeared later must not block every further commit.
    let live = live.map_or(&[][..], |live| &live.http_triggers);
    let held = LazyCell::new(|| Vec::from_iter(live.iter().filter_map(|trigger| Claims::of(&trigger.spec))));
    let held_routes = LazyCell::new(|| HashSet::<_>::from_iter(held.iter().flat_map(|claims| claims.route.claims())));
    let held_hosts = LazyCell::new(|| HashSet::<_>::from_iter(held.iter().flat_map(|claims| &claims.hosts)));

    let mut rival_routes = HashMap::new();
    let mut rival_hosts = HashMap::new();
    for rival in &neighbours.triggers {
        if rival.namespace != namespace {
            rival_hosts.extend(rival.claims.hosts.iter().map(|host| (host, rival)));
        } else if find(&bundle.http_triggers, &rival.name).is_some() {
            // The Release adopts it.
            continue;
        }
        rival_routes.extend(rival.claims.route.claims().map(|claim| (claim, rival)));
    }

    let allowed = &repository.spec.hosts;
    let are_hosts_listed = !allowed.is_empty() || neighbours.repositories.iter().any(|it| !it.spec.hosts.is_empty());
    if neighbours.triggers.is_empty() && !are_hosts_listed {
        return None;
    }
    for trigger in &bundle.http_triggers {
        // One that is live holds all that it claims. Only a list of hosts, which may be new, can refuse it.
        if allowed.is_empty() && find(live, trigger.metadata.name.as_deref().unwrap_or_default()) == Some(trigger) {
            continue;
        }
        let Some(ClaimingTrigger { name, claims, .. }) = ClaimingTrigger::of(trigger) else { continue };
        for claim in claims.route.claims() {
            if let Some(rival) = rival_routes.get(&claim)
                && !held_routes.contains(&claim)
            {
                let rival = format!("HTTPTrigger {}/{}", rival.namespace, rival.name);
                let message = format!("HTTPTrigger {namespace}/{name} claims {claim}, which belongs to {rival}");
                return Some(Conflict::Route.error(message));
            }
        }
        for host in &claims.hosts {
            let refusal = if !allowed.is_empty() {
                why_not_listed(allowed, host)
            } else if host.is_empty() || held_hosts.contains(host) {
                None
            } else {
                why_taken(host, neighbours, rival_hosts.get(host).copied())
            };
            if let Some(why) = refusal {
                return Some(Conflict::Host.error(format!("HTTPTrigger {name} {why}")));
            }
        }
    }
    None
}

/// Why a Repository that lists its hosts may not use this one.
fn why_not_listed(allowed: &[String], host: &str) -> Option<String> {
    if covers(allowed, host) {
        return None;
    }
    let what = if host.is_empty() { "has no host".into() } else { format!("claims the host {host}") };
    Some(format!("{what}, and the Repository's hosts are {}", allowed.join(", ")))
}

/// Why a Repository that lists no hosts may not use this one. `rival` is a trigger of another namespace that has it.
fn why_taken(host: &str, neighbours: &Neighbours, rival: Option<&ClaimingTrigger>) -> Option<String> {
    let owner = match neighbours.repositories.iter().find(|other| covers(&other.spec.hosts, host)) {
        Some(other) => format!("Repository {}/{}", other.namespace().unwrap_or_default(), other.name_any()),
        None => rival.map(|rival| format!("HTTPTrigger {}/{}", rival.namespace, rival.name))?,
    };
    Some(format!("claims the host {host}, which belongs to {owner}"))
}

/// Whether one of `patterns` is this host, or a wildcard for its first label.
fn covers(patterns: &[String], host: &str) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_prefix("*.") {
        Some(domain) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
        None => pattern.eq_ignore_ascii_case(host),
    })
}

/// Says how to approve a Release that removes every function, or more than half of many, and is not approved yet.
pub(crate) fn awaits_approval(world: &World, release: &Release, bundle: &Bundle) -> Option<String> {
    let repository = world.production()?;
    let approval = annotation(&repository.metadata, names::APPROVE).unwrap_or_default();
    let is_approved = approval.len() >= 7 && release.spec.commit.starts_with(approval);
    if is_approved || world.status().rollback.is_some() {
        return None;
    }
    let before: Vec<_> = match world.live_bundle() {
        Some(live) => live.functions.iter().map(|function| &function.metadata).collect(),
        // With the live Release lost, its plain copies say what there is to lose.
        None => world
            .objects_of(Kind::Function)
            .filter(|function| function.is_owned_by(world.track.uid()))
            .map(|function| &function.metadata)
            .collect(),
    };
    // The app that is detected once the specs are gone stands for none of their functions, even one of its name.
    let is_detected = |function: &ObjectMeta| annotation(function, names::DETECTED).is_some();
    let is_kept = |old: &ObjectMeta| {
        let new = bundle.function(old.name.as_deref().unwrap_or_default());
        new.is_some_and(|new| is_detected(old) || !is_detected(&new.metadata))
    };
    let removed = before.iter().filter(|old| !is_kept(old)).count();
    let removes_all = removed > 0 && bundle.functions.iter().all(|function| is_detected(&function.metadata));
    let removes_most = before.len() >= MANY_FUNCTIONS && 2 * removed > before.len();
    if !removes_all && !removes_most {
        return None;
    }
    let command = format!(
        "kubectl -n {} annotate --overwrite repo {} {}={}",
        world.track.namespace(),
        repository.name_any(),
        names::APPROVE,
        short(&release.spec.commit)
    );
    Some(format!("it removes {removed} of {} functions; to go ahead: {command}", before.len()))
}
