//! Whether a Release may go live here: it takes nothing that is another's, and deletes little without being told to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kube::ResourceExt;
use meitner_crds::owner::{annotation, label, repository_uid};
use meitner_crds::{Bundle, Release, Repository, names};

use super::{ReconcileError, World, short};
use crate::observed::{Claims, ObservedObject};

const ROUTE: &str = "RouteConflict";
const OWNERSHIP: &str = "OwnershipConflict";
const HOST: &str = "HostNotAllowed";

/// What the rest of the cluster claims.
#[derive(Default)]
pub struct Neighbours {
    pub repositories: Vec<Arc<Repository>>,
    /// The namespace, name and claims of each trigger that this Repository does not own.
    pub triggers: Vec<(String, String, Claims)>,
}

pub fn is_conflict(reason: &str) -> bool {
    [ROUTE, OWNERSHIP, HOST].contains(&reason)
}

pub fn conflict(world: &World, bundle: &Bundle, neighbours: &Neighbours) -> Option<ReconcileError> {
    let taken = bundle.members().find_map(|member| {
        let (kind, name) = (member.kind(), member.name());
        let why = why_not_ours(world, bundle, world.objects.get(kind)?.get(name)?, neighbours)?;
        Some(ReconcileError::permanent(OWNERSHIP, format!("{kind} {name} {why}")))
    });
    taken.or_else(|| routes(world, bundle, neighbours))
}

fn why_not_ours(world: &World, bundle: &Bundle, object: &ObservedObject, neighbours: &Neighbours) -> Option<String> {
    let (metadata, ours) = (&object.metadata, world.repository.name_any());
    let marked = repository_uid(metadata);
    if let Some(owner) =
        neighbours.repositories.iter().find(|it| marked.is_some() && it.metadata.uid.as_deref() == marked)
    {
        return (marked != Some(world.uid())).then(|| format!("belongs to Repository {}", owner.name_any()));
    }
    let may_adopt = marked == Some(world.uid())
        || (marked.is_some() && label(metadata, names::REPOSITORY) == Some(&ours))
        || annotation(metadata, names::ADOPT) == Some(&ours)
        || (!bundle.deployment_uid.is_empty()
            && annotation(metadata, names::FISSION_UID) == Some(&bundle.deployment_uid));
    (!may_adopt)
        .then(|| format!("exists and is not this Repository's; delete it, or annotate it with {}={ours}", names::ADOPT))
}

fn routes(world: &World, bundle: &Bundle, neighbours: &Neighbours) -> Option<ReconcileError> {
    let (namespace, allowed) = (world.repository.namespace().unwrap_or_default(), &world.repository.spec.hosts);
    let claims_of = |bundle: &Bundle| {
        Vec::from_iter(bundle.http_triggers.iter().filter_map(|it| Some((it.name_any(), Claims::of(&it.spec)?))))
    };
    // A rival that appeared after a route went live must not block every later commit.
    let live = world.live().and_then(|live| world.bundle(live)).map(|live| claims_of(live)).unwrap_or_default();
    let held_routes: HashSet<_> = live.iter().flat_map(|(_, claims)| claims.route.claims()).collect();
    let held_hosts: HashSet<_> = live.iter().flat_map(|(_, claims)| &claims.hosts).collect();

    let is_replaced =
        |at: &str, name: &str| at == namespace && meitner_crds::bundle::find(&bundle.http_triggers, name).is_some();
    let (mut rival_routes, mut rival_hosts) = (HashMap::new(), HashMap::new());
    for (at, name, claims) in neighbours.triggers.iter().filter(|(at, name, _)| !is_replaced(at, name)) {
        rival_routes.extend(claims.route.claims().map(|claim| (claim, (at, name))));
        rival_hosts.extend(claims.hosts.iter().filter(|_| *at != namespace).map(|host| (host, (at, name))));
    }
    let host_trouble = |host: &String| {
        if !allowed.is_empty() {
            let what = if host.is_empty() { "has no host".into() } else { format!("claims the host {host}") };
            return (!covers(allowed, host))
                .then(|| format!("{what}, and the Repository's hosts are {}", allowed.join(", ")));
        }
        (!host.is_empty() && !held_hosts.contains(host)).then_some(())?;
        let lister = neighbours.repositories.iter().find(|other| covers(&other.spec.hosts, host));
        let lister = lister.map(|it| format!("Repository {}/{}", it.namespace().unwrap_or_default(), it.name_any()));
        let rival = lister.or_else(|| rival_hosts.get(host).map(|(at, name)| format!("HTTPTrigger {at}/{name}")))?;
        Some(format!("claims the host {host}, which belongs to {rival}"))
    };
    claims_of(bundle).into_iter().find_map(|(name, claims)| {
        let mut new = claims.route.claims().filter(|claim| !held_routes.contains(claim));
        let clash = new.find_map(|claim| {
            let (at, rival) = rival_routes.get(&claim)?;
            Some(ReconcileError::permanent(
                ROUTE,
                format!("HTTPTrigger {namespace}/{name} claims {claim}, which belongs to HTTPTrigger {at}/{rival}"),
            ))
        });
        clash.or_else(|| {
            Some(ReconcileError::permanent(
                HOST,
                format!("HTTPTrigger {name} {}", claims.hosts.iter().find_map(host_trouble)?),
            ))
        })
    })
}

fn covers(patterns: &[String], host: &str) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_prefix("*.") {
        Some(domain) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain)),
        None => pattern.eq_ignore_ascii_case(host),
    })
}

/// Says what to do, if the commit removes every function, or more than half of ten or more.
pub fn awaits_approval(world: &World, release: &Release, bundle: &Bundle) -> Option<String> {
    let before: Vec<_> = match world.live().and_then(|live| world.bundle(live)) {
        Some(live) => live.functions.iter().map(ResourceExt::name_any).collect(),
        // With the live Release lost, its plain copies say what there is to lose.
        None => world
            .objects
            .get("Function")?
            .values()
            .filter(|it| repository_uid(&it.metadata) == Some(world.uid()))
            .map(|it| it.name().to_owned())
            .collect(),
    };
    let removed = before.iter().filter(|name| bundle.function(name).is_none()).count();
    let is_large = (removed > 0 && bundle.functions.is_empty()) || (before.len() >= 10 && 2 * removed > before.len());
    let approval = annotation(&world.repository.metadata, names::APPROVE).unwrap_or_default();
    let is_approved = approval.len() >= 7 && release.spec.commit.starts_with(approval);
    (is_large && !world.is_preview && !is_approved && world.status().rollback.is_none()).then(|| {
        let (namespace, name) = (world.repository.namespace().unwrap_or_default(), world.repository.name_any());
        let command = format!(
            "kubectl -n {namespace} annotate --overwrite repo {name} {}={}",
            names::APPROVE,
            short(&release.spec.commit)
        );
        format!("it removes {removed} of {} functions; to go ahead: {command}", before.len())
    })
}
