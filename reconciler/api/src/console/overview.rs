//! What serves in a namespace, what is on its way, and what is failing.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use kube::ResourceExt;
use meitner_crds::condition::{self, READY, time};
use meitner_crds::track::{Track, TrackId};
use meitner_crds::{Preview, Release, Repository};

use super::problems::{ProblemCache, Problems};
use super::{health, inventory};
use crate::operation::{JsonResult, Operation, json};
use crate::routes::{Routes, in_time, require_lists};
use crate::types::console::{
    Health, HealthState, Overview, PreviewOverview, ReleaseSummary, RepositoryOverview, RolloutProgress, TrackOverview,
    Trouble,
};
use crate::{Source, User, objects};

/// What has been read of a namespace, besides its Repositories.
#[derive(Default)]
struct Reading {
    releases: HashMap<TrackId, Vec<Release>>,
    previews: Vec<Arc<Preview>>,
    problems: Vec<Trouble>,
    stale: Vec<String>,
}

pub(super) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    let operation = Operation::new(
        "getOverview",
        "GET /namespaces/{namespace}/overview",
        "list repositories.meitner.dev",
        "What serves, what is on its way, and what is failing. The caller must be allowed to list each kind",
    );
    let cache = Arc::new(ProblemCache::default());
    let handler =
        move |State(source): State<Arc<S>>, Extension(user): Extension<User>, Path(namespace): Path<String>| {
            get(source, cache.clone(), user, namespace)
        };
    routes.add(handler, operation.returns(json::<Overview>()))
}

async fn get<S: Source>(
    source: Arc<S>,
    cache: Arc<ProblemCache>,
    user: User,
    namespace: String,
) -> JsonResult<Overview> {
    in_time(async {
        let resources = [&["releases.meitner.dev", "previews.meitner.dev"][..], &inventory::RESOURCES[..]].concat();
        require_lists(&*source, &user, &namespace, &resources).await?;
        let client = source.client();
        // The cache of Repositories is not used, as it would go on answering while the API server does not.
        let (mut repositories, releases, previews, mut stale) = tokio::try_join!(
            objects::list::<Repository>(client, &namespace),
            objects::list::<Release>(client, &namespace),
            objects::list::<Preview>(client, &namespace),
            source.outages(),
        )?;
        repositories.sort_by_key(ResourceExt::name_any);
        let version = Vec::from_iter(repositories.iter().filter_map(ResourceExt::resource_version)).join(",");
        let read = inventory::read(&*source, &namespace, None);
        let Problems { found, stale: doubts, read_at } = cache.get(&namespace, version, read).await?;
        stale.extend(doubts);
        let previews = previews.into_iter().map(Arc::new).collect();
        let mut reading = Reading { previews, problems: found, stale, ..Reading::default() };
        for release in releases {
            reading.releases.entry(release.track()).or_default().push(release);
        }
        let repositories = repositories.into_iter().map(|it| reading.repository(Arc::new(it))).collect();
        let Reading { problems, stale, .. } = reading;
        Ok(Json(Overview { read_at: time(read_at), stale, repositories, problems }))
    })
    .await
}

impl Reading {
    fn repository(&self, repository: Arc<Repository>) -> RepositoryOverview {
        let name = repository.name_any();
        let production = Track::Production(repository.clone());
        let releases = self.releases_of(&production);
        let status = production.status();
        let policy = repository.spec.rollout.clone().unwrap_or_default();
        let rollout = status.rollout.map(|status| {
            let release = releases.iter().find(|release| release.name_any() == status.release);
            RolloutProgress {
                under_way: status.is_under_way(),
                steps: policy.weights().into_iter().collect(),
                hold_seconds: policy.hold().as_secs(),
                report: release.and_then(|release| release.report()?.rollout.clone()),
                status,
            }
        });
        let previews = self.previews.iter().filter(|preview| preview.spec.repository == name);
        RepositoryOverview {
            url: without_login(&repository.spec.url),
            track: self.track(&production, self.worst_problem(&name)),
            suspended: repository.spec.suspend,
            rollback: status.rollback,
            rollback_target: repository.rollback_target(releases, None).ok(),
            rollout,
            promotion: status.promotion,
            previews: previews.map(|preview| self.preview(&repository, preview)).collect(),
            name,
        }
    }

    fn preview(&self, repository: &Arc<Repository>, preview: &Arc<Preview>) -> PreviewOverview {
        let served = preview.status.as_ref().filter(|status| !status.live_release.is_empty());
        PreviewOverview {
            name: preview.name_any(),
            track_name: preview.subject(),
            number: preview.spec.number,
            title: preview.spec.title.clone(),
            branch: preview.spec.branch.clone(),
            commit: preview.spec.commit.clone(),
            url: served.map(|status| status.url.clone()),
            track: self.track(&Track::Preview(repository.clone(), preview.clone()), None),
        }
    }

    /// Describes a track. `problem` is what is wrong with its objects, though its own status may be fine.
    fn track(&self, track: &Track, problem: Option<Health>) -> TrackOverview {
        let releases = self.releases_of(track);
        let doubt = self.stale.first().map(|why| Health::new(HealthState::Unknown, why));
        let live = track.live_release().and_then(|name| releases.iter().find(|release| release.name_any() == name));
        TrackOverview {
            health: health::of_track(track).unless_ready(problem).unless_ready(doubt),
            live: live.map(summary),
            newest: releases.iter().max_by_key(|release| release.spec.sequence).map(summary),
            serving: track.serving(),
        }
    }

    fn worst_problem(&self, repository: &str) -> Option<Health> {
        let own = self.problems.iter().filter(|it| it.repository.as_deref() == Some(repository));
        let worst = own.min_by_key(|it| it.health.state != HealthState::CannotRun)?;
        // Of a track, Stalled would say that its newest commit is not served.
        let state =
            if worst.health.state == HealthState::CannotRun { HealthState::CannotRun } else { HealthState::Failing };
        Some(Health::new(state, format!("{} {}: {}", worst.kind, worst.name, worst.health.message)))
    }

    fn releases_of(&self, track: &Track) -> &[Release] {
        self.releases.get(&track.id()).map_or(&[][..], Vec::as_slice)
    }
}

fn summary(release: &Release) -> ReleaseSummary {
    let status = release.status.as_ref();
    let ready = status.and_then(|status| condition::find(&status.conditions, READY));
    ReleaseSummary {
        name: release.name_any(),
        sequence: release.spec.sequence,
        commit: release.spec.commit.clone(),
        subject: release.spec.subject.clone(),
        author: release.spec.author.clone(),
        phase: release.phase(),
        message: ready.map(|ready| ready.message.clone()).unwrap_or_default(),
        changes: status.map(|status| status.changes.clone()).unwrap_or_default(),
        created_at: release.creation_timestamp(),
        live_since: status.and_then(|status| status.live_since.clone()),
    }
}

/// Takes any user and password out of a URL, which may end up in a screenshot.
fn without_login(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let authority = rest.split('/').next().unwrap_or_default();
    let host_start = authority.rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host_start..])
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::{from_value, json};

    use super::*;

    fn state_of_shop(reading: Reading) -> HealthState {
        let mut repository = Repository::new("shop", Default::default());
        let conditions = &mut repository.status.get_or_insert_default().conditions;
        condition::Health::Ready.state(conditions, "Serving", "", None, Timestamp::UNIX_EPOCH);
        reading.repository(repository.into()).track.health.state
    }

    #[test]
    fn a_repository_is_not_ready_over_stale_data_or_its_own_objects_problems() {
        let with_problem = |repository: &str, state| {
            let health = Health::new(state, "");
            let repository = Some(repository.to_owned());
            let problem = Trouble { kind: "Function".into(), name: "f".into(), repository, route: None, health };
            state_of_shop(Reading { problems: vec![problem], ..Reading::default() })
        };
        assert_eq!(with_problem("blog", HealthState::CannotRun), HealthState::Ready);
        assert_eq!(with_problem("shop", HealthState::CannotRun), HealthState::CannotRun);
        assert_eq!(with_problem("shop", HealthState::Stalled), HealthState::Failing);
        let stale = Reading { stale: vec!["no router answers".into()], ..Reading::default() };
        assert_eq!(state_of_shop(stale), HealthState::Unknown);
    }

    #[test]
    fn a_preview_that_never_built_is_listed_with_no_link() {
        let spec = json!({"repository": "shop", "commit": "abc"});
        let preview = json!({"metadata": {"name": "shop-pr-1"}, "spec": spec, "status": {"url": "http://a.test"}});
        let reading = Reading { previews: vec![from_value(preview).unwrap()], ..Reading::default() };
        let previews = reading.repository(Repository::new("shop", Default::default()).into()).previews;
        assert_eq!((previews[0].track_name.as_str(), previews[0].url.as_deref()), ("shop.pr-1", None));
    }

    #[test]
    fn a_url_is_shown_without_its_login() {
        assert_eq!(without_login("https://me:p@ss@git.test/a@b.git"), "https://git.test/a@b.git");
        assert_eq!(without_login("git@git.test:a.git"), "git@git.test:a.git");
    }
}
