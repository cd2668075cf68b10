//! Which Release a track should serve.

use std::sync::Arc;

use kube::ResourceExt;
use meitner_crds::{Bundle, Phase, Release};

use crate::release::is_undescribed;
use crate::{BundleState, Fetch, World, rollback};

/// What a track is heading for.
#[derive(Clone, Copy)]
pub enum Goal<'a> {
    /// This Release should be live. It may be already, and it may have failed.
    Release(&'a Arc<Release>),
    /// This commit has no Release yet, or a sync asks that it be read again.
    Unread(&'a Fetch),
    /// Nothing is to change: the track is suspended, no commit is known, or a rollback cannot be followed.
    Nothing,
}

impl<'a> Goal<'a> {
    /// The goal of a track. A rollback comes before a suspension, and that before Git.
    pub fn of(world: &'a World) -> Self {
        match rollback::request(world) {
            Some(Ok(request)) => return world.release(&request.release).map_or(Self::Nothing, Self::Release),
            Some(Err(_)) => return Self::Nothing,
            None if world.is_suspended() => return Self::Nothing,
            None => {}
        }
        let release = world.commit().and_then(|commit| world.release_of(&commit));
        match (release, world.fetched()) {
            (Some(release), None) => Self::Release(release),
            (Some(release), Some(fetch)) if fetch.sync == world.status().last_handled_sync => Self::Release(release),
            (_, Some(fetch)) => Self::Unread(fetch),
            (None, None) => Self::Nothing,
        }
    }

    /// The Release that should be live, if it exists.
    pub fn release(self) -> Option<&'a Arc<Release>> {
        match self {
            Self::Release(release) => Some(release),
            Self::Unread(_) | Self::Nothing => None,
        }
    }
}

impl World {
    /// The Release that stands for a commit under the present settings, unless the commit must be read again.
    pub fn release_of(&self, commit: &str) -> Option<&Arc<Release>> {
        let settings = self.settings();
        let release = self.releases.iter().rfind(|it| it.spec.commit == commit && it.spec.settings == settings)?;
        let is_usable = if is_undescribed(release) && !self.is_live(release) {
            false
        } else if release.phase() == Phase::Failed {
            // A commit that failed and comes back is tried again.
            self.releases.last() == Some(release)
        } else {
            let is_lost = matches!(self.bundles.get(&release.name_any()), Some(BundleState::Lost(_)));
            release.spec.contents.is_some() && !is_lost
        };
        is_usable.then_some(release)
    }

    /// What previews are compared with: what production serves or, before its first switch, is about to.
    ///
    /// It is absent while that is being found out, so that a preview does not list every function as added.
    pub fn baseline(&self) -> Option<Arc<Bundle>> {
        let goal = Goal::of(self);
        let is_known = match self.live().or(goal.release()) {
            Some(release) => match self.bundle(release) {
                Some(bundle) => return Some(bundle.clone()),
                None => !self.needs_loading(release),
            },
            None if matches!(goal, Goal::Unread(_)) => self.last_error.is_some(),
            None => self.fetch.is_some() || self.is_suspended(),
        };
        is_known.then(Arc::default)
    }
}
