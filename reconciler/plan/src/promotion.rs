//! Promotion: which commit a Repository takes from the one that it follows, and when.
//!
//! Taking a commit is one write to the follower's status. From there on the commit goes the way of any other.

use std::sync::Arc;

use kube::ResourceExt;
use meitner_crds::track::{Track, TrackStatus};
use meitner_crds::{Bundle, Follow, Phase, Promoted, PromotionStatus, Release, Repository, names, owner};

use crate::{ReadSettings, ReconcileError, Step, World, rollback, settings, short};

/// What is known of the Repository that another follows.
#[derive(Clone)]
pub struct Followed {
    /// The Repository.
    pub repository: Arc<Repository>,
    /// Its live Release, with that Release's resources, once both are known.
    pub live: Option<(Arc<Release>, Arc<Bundle>)>,
}

/// The write that takes a commit, or that brings the status of the promotion up to date.
pub(crate) fn next(world: &World) -> Option<Step> {
    let repository = world.production()?;
    let promotion = repository.spec.follow.as_ref().map(|follow| wanted(world, repository, follow));
    let status = world.status();
    if promotion == status.promotion {
        return None;
    }
    Some(Step::Serve(Box::new(TrackStatus { promotion, ..status })))
}

/// Why a Repository can take no commit until someone changes it, or the one that it follows.
pub(crate) fn refusal(world: &World) -> Option<ReconcileError> {
    let repository = world.production()?;
    let follow = repository.spec.follow.as_ref()?;
    if let Err(why) = follow.is_open(world.now) {
        return Some(ReconcileError::permanent("InvalidRepository", format!("follow.window is not valid: {why}")));
    }
    if world.followed.as_ref().is_some_and(|followed| followed.repository.allows_follower(repository)) {
        return None;
    }
    Some(not_allowed(repository, follow))
}

/// The same words serve for a Repository that is missing, so they tell nothing about another's namespace.
pub fn not_allowed(follower: &Repository, follow: &Follow) -> ReconcileError {
    let own = format!("{}/{}", follower.namespace().unwrap_or_default(), follower.name_any());
    let message = format!("there is no Repository {} whose followers list {own}", follow.name());
    ReconcileError::permanent("FollowRefused", message)
}

fn wanted(world: &World, repository: &Repository, follow: &Follow) -> PromotionStatus {
    let old = world.status().promotion.unwrap_or_default();
    let mut new = PromotionStatus { promoted: repository.promoted().cloned(), ..old.clone() };
    if let Some(error) = refusal(world) {
        new.waiting.clear();
        new.message = error.message;
    } else if let Some(offer) = offer(world, follow) {
        new.waiting.clear();
        let is_new = new.promoted.as_ref().is_none_or(|promoted| promoted.commit != offer.commit);
        if is_new && let Some(what) = awaited(world, repository, follow, &offer.commit) {
            new.message = format!("{} waits for {what}", short(&offer.commit));
            new.waiting = offer.commit;
        } else if is_new {
            new.promoted = Some(offer);
        }
        if new.waiting.is_empty() {
            new.message = at_rest(follow, new.promoted.as_ref());
        }
    } else if new.waiting.is_empty() {
        new.message = at_rest(follow, new.promoted.as_ref());
    }
    let was_promoted = new.promoted.as_ref().is_some_and(|promoted| promoted.commit == old.waiting);
    if !old.waiting.is_empty() && old.waiting != new.waiting && !was_promoted {
        new.skipped = old.waiting;
    }
    new
}

/// The message while no commit waits.
fn at_rest(follow: &Follow, promoted: Option<&Promoted>) -> String {
    match promoted {
        Some(promoted) => format!("{} from {}", short(&promoted.commit), promoted.from),
        None => format!("waiting for a commit to be live in {}", follow.name()),
    }
}

/// The followed Repository's commit, once every router serves it and no automatic rollback watches it any more.
///
/// To be live, it has passed its gates and its rollout.
fn offer(world: &World, follow: &Follow) -> Option<Promoted> {
    let Followed { repository, live } = world.followed.as_ref()?;
    let (release, bundle) = live.as_ref()?;
    let is_served = release.phase() == Phase::Live && release.report()?.served;
    let is_watched = release.status.as_ref()?.watch_until.as_ref().is_some_and(|until| world.now < until.0);
    // Otherwise the Repository's settings do not tell how the Release was built.
    let has_same_settings = release.spec.settings == settings::digest(&Track::Production(repository.clone()));
    // It stays live while a newer commit is on its way, or if there is nothing to go back to.
    let has_failed_its_watch = rollback::too_many_errors(repository, release).is_some();
    if !is_served || is_watched || has_failed_its_watch || !has_same_settings {
        return None;
    }
    let (built_by, build_context) = match repository.promoted() {
        Some(promoted) => (promoted.built_by.clone(), promoted.build_context.clone()),
        None => (repository.name_any(), ReadSettings::of(repository).build_context),
    };
    Some(Promoted {
        commit: release.spec.commit.clone(),
        from: follow.name(),
        built_by,
        build_context,
        sources: release.spec.sources.clone(),
        runtimes: bundle.runtimes.clone(),
    })
}

/// What keeps a commit from being taken now.
fn awaited(world: &World, repository: &Repository, follow: &Follow, commit: &str) -> Option<String> {
    let approval = owner::annotation(&repository.metadata, names::PROMOTE).unwrap_or_default();
    let is_approved = approval == commit || (approval.len() >= 7 && commit.starts_with(approval));
    if follow.manual && !is_approved {
        return Some("`meitner promote`".into());
    }
    if follow.is_open(world.now) != Ok(true) {
        return Some(format!("the window `{}`", follow.window));
    }
    if world.is_suspended() { Some("the end of the suspension".into()) } else { None }
}
