//! The operations that the page uses.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::condition::time;
use meitner_crds::{Preview, Release, Repository, RollbackRequest, names, owner};
use meitner_wire::traffic::{self, SAMPLE_SECONDS, Sample};

use crate::routes::{Operation, Routes, json};
use crate::types::{Build, Point, Rollback, Route};
use crate::{Access, Problem, Source, User};

pub(crate) type Reply<T> = Result<Json<T>, Problem>;
/// A namespace and a name.
pub(crate) type Place = Path<(String, String)>;

const LIST_REPOSITORIES: &str = "list repositories.meitner.dev";

pub(crate) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    let op = Operation::new;
    routes
        .add(
            all_repositories::<S>,
            op(
                "listAllRepositories",
                "GET /repositories",
                LIST_REPOSITORIES,
                "The Repositories that the caller may list",
            )
            .gives(json::<Vec<Repository>>()),
        )
        .add(
            repositories::<S>,
            op(
                "listRepositories",
                "GET /namespaces/{namespace}/repositories",
                LIST_REPOSITORIES,
                "A namespace's Repositories",
            )
            .gives(json::<Vec<Repository>>()),
        )
        .add(
            repository::<S>,
            op(
                "getRepository",
                "GET /namespaces/{namespace}/repositories/{name}",
                "get repositories.meitner.dev",
                "A Repository",
            )
            .gives(json::<Repository>()),
        )
        .add(
            roll_back::<S>,
            op(
                "rollBack",
                "POST /namespaces/{namespace}/repositories/{name}/rollback",
                "patch repositories.meitner.dev",
                "Go back to an earlier Release",
            )
            .takes(json::<Rollback>())
            .gives(json::<RollbackRequest>()),
        )
        .add(
            releases::<S>,
            op(
                "listReleases",
                "GET /namespaces/{namespace}/releases",
                "list releases.meitner.dev",
                "A namespace's Releases, newest first",
            )
            .gives(json::<Vec<Release>>()),
        )
        .add(
            release::<S>,
            op("getRelease", "GET /namespaces/{namespace}/releases/{name}", "get releases.meitner.dev", "A Release")
                .gives(json::<Release>()),
        )
        .add(
            builds::<S>,
            op(
                "listBuilds",
                "GET /namespaces/{namespace}/releases/{name}/builds",
                "get releases.meitner.dev",
                "A Release's new builds",
            )
            .gives(json::<Vec<Build>>()),
        )
        .add(
            previews::<S>,
            op(
                "listPreviews",
                "GET /namespaces/{namespace}/previews",
                "list previews.meitner.dev",
                "A namespace's Previews",
            )
            .gives(json::<Vec<Preview>>()),
        )
        .add(
            routes_of::<S>,
            op(
                "listRoutes",
                "GET /namespaces/{namespace}/routes",
                "list httptriggers.fission.io",
                "A namespace's routes and their traffic",
            )
            .gives(json::<Vec<Route>>()),
        )
}

async fn all_repositories<S: Source>(
    State(source): State<Arc<S>>,
    Extension(user): Extension<User>,
) -> Reply<Vec<Arc<Repository>>> {
    let access = Access { verb: "list", resource: "repositories.meitner.dev", namespace: "", name: None };
    let mut all = source.repositories();
    if !source.permits(&user, access).await? {
        for namespace in BTreeSet::from_iter(all.iter().filter_map(|repository| repository.namespace())) {
            if !source.permits(&user, Access { namespace: &namespace, ..access }).await? {
                all.retain(|repository| repository.metadata.namespace.as_ref() != Some(&namespace));
            }
        }
    }
    Ok(Json(all))
}

fn within(source: &impl Source, namespace: &str) -> impl Iterator<Item = Arc<Repository>> {
    source.repositories().into_iter().filter(move |it| it.metadata.namespace.as_deref() == Some(namespace))
}

async fn repositories<S: Source>(
    State(source): State<Arc<S>>,
    Path(namespace): Path<String>,
) -> Json<Vec<Arc<Repository>>> {
    Json(within(&*source, &namespace).collect())
}

async fn repository<S: Source>(State(source): State<Arc<S>>, Path((namespace, name)): Place) -> Reply<Arc<Repository>> {
    within(&*source, &namespace)
        .find(|it| it.name_any() == name)
        .map(Json)
        .ok_or_else(|| Problem::missing("Repository", &name))
}

async fn roll_back<S: Source>(
    State(source): State<Arc<S>>,
    Extension(user): Extension<User>,
    Path((namespace, name)): Place,
    Json(Rollback { release, pin, reason }): Json<Rollback>,
) -> Reply<RollbackRequest> {
    let mut releases = source.releases(&namespace).await?;
    releases.retain(|release| release.spec.repository == name);
    let Json(repository) = repository(State(source.clone()), Path((namespace, name))).await?;
    let release = repository.rollback_target(&releases, release.as_deref()).map_err(Problem::invalid)?;
    let (by, at) = (user.username.unwrap_or_default(), Some(time(Timestamp::now())));
    let request = RollbackRequest { release, pin, by, reason, at };
    source.roll_back(&repository, &request).await?;
    Ok(Json(request))
}

async fn releases<S: Source>(State(source): State<Arc<S>>, Path(namespace): Path<String>) -> Reply<Vec<Release>> {
    let mut releases = source.releases(&namespace).await?;
    releases.sort_by_key(|release| std::cmp::Reverse((release.creation_timestamp(), release.spec.sequence)));
    Ok(Json(releases))
}

async fn release<S: Source>(State(source): State<Arc<S>>, Path((namespace, name)): Place) -> Reply<Release> {
    let found = source.releases(&namespace).await?.into_iter().find(|release| release.name_any() == name);
    found.map(Json).ok_or_else(|| Problem::missing("Release", &name))
}

async fn builds<S: Source>(State(source): State<Arc<S>>, place: Place) -> Reply<Vec<Build>> {
    let Json(release) = release(State(source.clone()), place).await?;
    source.builds(&release).await.map(Json)
}

async fn previews<S: Source>(State(source): State<Arc<S>>, Path(namespace): Path<String>) -> Reply<Vec<Preview>> {
    source.previews(&namespace).await.map(Json)
}

async fn routes_of<S: Source>(State(source): State<Arc<S>>, Path(namespace): Path<String>) -> Reply<Vec<Route>> {
    let (triggers, counts) = source.routes(&namespace).await?;
    let mut by_path = HashMap::<_, Vec<_>>::new();
    counts.values().flatten().for_each(|traffic| by_path.entry(traffic.path.as_str()).or_default().push(traffic));
    let routes = triggers.iter().map(|trigger| {
        let (spec, functions) = (&trigger.spec, trigger.spec.functionref.names());
        let its =
            by_path.get(spec.pattern()).into_iter().flatten().filter(|it| functions.contains(&it.function.as_str()));
        Route {
            name: trigger.name_any(),
            repository: owner::label(&trigger.metadata, names::REPOSITORY).map(str::to_owned),
            route: spec.route().map_or_else(|_| spec.pattern().to_owned(), |route| route.to_string()),
            points: traffic::sum(its.copied()).into_iter().map(point).collect(),
            functions: functions.iter().map(ToString::to_string).collect(),
        }
    });
    Ok(Json(routes.collect()))
}

fn point(sample: Sample) -> Point {
    let rate = |count: u32| count as f32 / SAMPLE_SECONDS as f32;
    Point {
        time: sample.start,
        calls_per_second: rate(sample.calls),
        failures_per_second: rate(sample.failures),
        milliseconds: 1000.0 * sample.seconds / sample.calls.max(1) as f32,
    }
}
