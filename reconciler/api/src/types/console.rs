//! The bodies of the calls that the console makes. Times are in RFC 3339, except in plots, where they are Unix seconds.
//!
//! A path that begins with `…` is under `/api/v1/namespaces/{namespace}`.
//!
//! | Call | Takes | Gives |
//! |---|---|---|
//! | `GET /api/v1/user?namespace=` | | [`Identity`] |
//! | `GET …/overview` | | [`Overview`] |
//! | `GET …/inventory?repository=&preview=` | | [`Inventory`] |
//! | `GET …/metrics?repository=&preview=&function=&route=&minutes=` | | [`Metrics`] |
//! | `GET …/releases`, `…/releases/{name}` | | Releases, with author, changes and gates. `spec.repository` is the track |
//! | `GET …/releases/{name}/builds` | | Each [`Build`](super::Build), with the name of its Package |
//! | `GET …/packages/{name}/log?follow=` | | A build's whole log, one [`Line`](super::Line) on each line |
//! | `GET …/workflows/{name}?release=` | | The Workflow, as the Release of a run has it |
//! | `POST …/functions/{name}/invoke?preview=` | [`Invocation`](super::Invocation) | [`Outcome`](super::Outcome) |
//! | `POST …/repositories/{name}/rollback` | [`Rollback`](super::Rollback) | The request |
//! | `POST …/repositories/{name}/resume` | `{}` | [`Resumed`] |
//! | `POST …/repositories/{name}/rollout` | [`Steering`](super::Steering) | The request |
//! | `POST …/repositories/{name}/promote` | [`Promotion`] | [`Promotion`] |
//!
//! `preview` is the name of a Preview, such as `shop-pr-7`. Without it, a call is about production.

use meitner_crds::condition::Time;
use meitner_crds::track::Share;
use meitner_crds::{Phase, PromotionStatus, RollbackStatus, RolloutReport, RolloutStatus};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Route;

/// Who the caller is.
#[derive(JsonSchema, Serialize)]
pub struct Identity {
    /// Their name, as the cluster knows it.
    pub username: String,
    /// Whether this is `meitner dev`, and not a cluster.
    pub dev: bool,
    /// What they may do in the namespace that was asked about. Absent if none was.
    pub rights: Option<Rights>,
}

/// What a user may do with all of a namespace's objects.
#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rights {
    /// Read Repositories, Releases, functions and their traffic.
    pub view: bool,
    /// Roll back, resume, promote, and steer a rollout.
    pub deploy: bool,
    /// Call a function.
    pub invoke: bool,
    /// Read logs.
    pub read_logs: bool,
    /// Read jobs and dead letters.
    pub read_jobs: bool,
    /// Read functions' state.
    pub read_state: bool,
    /// Read workflows' runs.
    pub read_runs: bool,
    /// Change jobs, state and runs.
    pub change_work: bool,
}

/// How something is doing, in one word.
#[derive(Clone, Copy, Debug, Eq, JsonSchema, PartialEq, Serialize)]
pub enum HealthState {
    /// It works as its spec asks.
    Ready,
    /// A commit or a change is on its way.
    Working,
    /// A new Release has part of the traffic.
    RollingOut,
    /// A rollback decides what is live, and Git does not.
    RolledBack,
    /// The Repository is suspended.
    Suspended,
    /// It serves, but lately with errors.
    Failing,
    /// The newest commit, or the object, needs an edit.
    Stalled,
    /// Git is unreadable, so there may be newer commits.
    CannotFetch,
    /// A function cannot run.
    CannotRun,
    /// Nothing that is up to date says.
    Unknown,
}

/// How something is doing, and why.
#[derive(Clone, Debug, JsonSchema, PartialEq, Serialize)]
pub struct Health {
    /// The word for a badge.
    pub state: HealthState,
    /// The cause, for people. It may have several lines, or be empty.
    pub message: String,
}

/// What serves in a namespace, what is on its way, and what is failing.
///
/// It is read from the API server for each call. If that does not answer, the call fails with 502 or 504. In a namespace
/// with 200 or more functions and triggers, calls share one reading of those for up to 5 s, unless a Repository changes.
#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// When its functions and triggers were read, by the server's clock.
    pub read_at: Time,
    /// Why statuses or counts may be out of date, such as that no router answers. While there is one, no track is `Ready`.
    pub stale: Vec<String>,
    /// The Repositories, by name.
    pub repositories: Vec<RepositoryOverview>,
    /// Production's functions, routes and triggers that are `Failing`, `Stalled` or `CannotRun`.
    pub problems: Vec<Trouble>,
}

/// One Repository: its production, and its previews.
#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RepositoryOverview {
    /// Its name.
    pub name: String,
    /// Where it is fetched from, without any user or password.
    pub url: String,
    /// What production serves.
    #[serde(flatten)]
    pub track: TrackOverview,
    /// Whether `spec.suspend` is set. `resume` ends that, and a rollback.
    pub suspended: bool,
    /// The rollback that holds, whatever `health` says.
    pub rollback: Option<RollbackStatus>,
    /// The Release that a rollback with no name would go to.
    pub rollback_target: Option<String>,
    /// The rollout that is under way, or else the last one.
    pub rollout: Option<RolloutProgress>,
    /// What it has taken from the Repository that it follows. A commit in `waiting` can be promoted.
    pub promotion: Option<PromotionStatus>,
    /// Every Preview, whether or not it has ever built.
    pub previews: Vec<PreviewOverview>,
}

/// What production and a preview have in common.
#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TrackOverview {
    /// How it is doing. That is about its newest commit, even while an older one serves.
    pub health: Health,
    /// The last Release that had all traffic.
    pub live: Option<ReleaseSummary>,
    /// The newest Release, which may be the live one.
    pub newest: Option<ReleaseSummary>,
    /// The Releases that routers serve, each with its part of the traffic.
    pub serving: Vec<Share>,
}

/// One pull request or branch.
#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PreviewOverview {
    /// The name of the Preview, such as `shop-pr-7`.
    pub name: String,
    /// What its Releases have in `spec.repository`, such as `shop.pr-7`.
    pub track_name: String,
    /// The pull request's number. Absent for a branch.
    pub number: Option<u32>,
    /// The pull request's title.
    pub title: String,
    /// The head branch.
    pub branch: String,
    /// The head commit.
    pub commit: String,
    /// Where it is served. Absent until a push has gone live.
    pub url: Option<String>,
    /// What it serves. The `changes` of its Releases are against production.
    #[serde(flatten)]
    pub track: TrackOverview,
}

/// A Release, in short.
#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseSummary {
    /// Its name.
    pub name: String,
    /// Counts its track's Releases from 1.
    pub sequence: u32,
    /// The commit's id.
    pub commit: String,
    /// The first line of the commit's message.
    pub subject: String,
    /// The commit's author.
    pub author: String,
    /// Where it is in its life.
    pub phase: Phase,
    /// What it waits for, or why it failed.
    pub message: String,
    /// What the commit changes against what production served when it was read.
    pub changes: Vec<String>,
    /// When it was made.
    pub created_at: Option<Time>,
    /// When it last went live.
    pub live_since: Option<Time>,
}

/// A rollout, with the steps that it takes.
#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutProgress {
    /// Where it stands.
    #[serde(flatten)]
    pub status: RolloutStatus,
    /// Whether it can still be paused, advanced and aborted.
    pub under_way: bool,
    /// The percentage of each step before 100.
    pub steps: Vec<u32>,
    /// How long a step lasts.
    pub hold_seconds: u64,
    /// How the new Release does against the live one.
    pub report: Option<RolloutReport>,
}

/// An object that does not work as it should.
#[derive(Clone, JsonSchema, Serialize)]
pub struct Trouble {
    /// `Function`, `HTTPTrigger`, `TimeTrigger`, `MessageQueueTrigger` or `KubernetesWatchTrigger`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// The Repository that it comes from, if it is from Git.
    pub repository: Option<String>,
    /// An HTTPTrigger's methods, host and path.
    pub route: Option<String>,
    /// What is wrong.
    pub health: Health,
}

/// The functions, routes and triggers of production, or of one preview.
#[derive(Default, JsonSchema, Serialize)]
pub struct Inventory {
    /// The Functions, by name.
    pub functions: Vec<FunctionSummary>,
    /// The HTTPTriggers, by name.
    pub routes: Vec<RouteSummary>,
    /// The timers, queue triggers and watch triggers. A preview has no timers.
    pub triggers: Vec<TriggerSummary>,
    /// Why the counts may be too low, such as that no router answers.
    pub stale: Vec<String>,
}

/// The calls of the last ten minutes.
#[derive(Clone, Copy, Debug, Default, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Recent {
    /// Calls with any answer.
    pub calls: u64,
    /// Answers with a status of 500 or above.
    pub failures: u64,
    /// Those of the last minute. With any, the function or the route is `Failing`.
    pub failures_last_minute: u64,
    /// The mean time to an answer's head.
    pub mean_milliseconds: f32,
}

/// A Function, and how it is doing.
#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FunctionSummary {
    /// Its name.
    pub name: String,
    /// The Repository that it comes from, if it is from Git.
    pub repository: Option<String>,
    /// The name of its Environment. It is empty for a function that is an image.
    pub environment: String,
    /// How it is doing.
    pub health: Health,
    /// The pods that have it loaded. Absent where that is not reported: in a preview, and under `meitner dev`.
    pub active_pods: Option<u32>,
    /// When the revision that serves now took over, where that is reported.
    pub deployed_at: Option<Time>,
    /// Its calls, through any route or by name.
    pub recent: Recent,
}

/// An HTTPTrigger, and how it is doing.
#[derive(JsonSchema, Serialize)]
pub struct RouteSummary {
    /// What it is. Its `route` is the value for the parameter `route` of `metrics`.
    #[serde(flatten)]
    pub route: Route,
    /// How it is doing.
    pub health: Health,
    /// Its calls.
    pub recent: Recent,
}

/// A trigger that is not a route.
#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TriggerSummary {
    /// `TimeTrigger`, `MessageQueueTrigger` or `KubernetesWatchTrigger`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// The Repository that it comes from, if it is from Git.
    pub repository: Option<String>,
    /// What sets it off: a schedule, a broker and a topic, or a kind of object.
    pub source: String,
    /// The Function that it calls.
    pub function: Option<String>,
    /// The Workflow that it starts a run of, in its place.
    pub workflow: Option<String>,
    /// How it is doing. It is `Failing` if its last call failed.
    pub health: Health,
    /// When it last made a call.
    pub last_run: Option<Time>,
    /// A timer's next tick.
    pub next_run: Option<Time>,
    /// The latest failure, which later successes leave here.
    pub last_error: Option<String>,
    /// When that failure happened.
    pub last_error_time: Option<Time>,
}

/// Rate, errors and latency over time. `minutes` is 60 by default, and at most 360.
#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Metrics {
    /// The time that one point covers: 60 for up to an hour, and 600 beyond.
    pub step_seconds: u64,
    /// A point for every step, oldest first. The last is still being counted.
    pub points: Vec<MetricsPoint>,
    /// All the points as one.
    pub total: MetricsPoint,
    /// The Releases that went live in that time, oldest first.
    pub deploys: Vec<Deploy>,
    /// When the youngest router started. Routers count in memory, so earlier points may be too low.
    pub complete_since: Option<u64>,
    /// Why the counts may be too low, such as that no router answers.
    pub stale: Vec<String>,
}

/// The calls of one step. Percentiles are estimates of the time to an answer's head, and are absent with no calls.
#[derive(Debug, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MetricsPoint {
    /// When the step began.
    pub time: u64,
    /// Calls with any answer.
    pub calls: u64,
    /// Answers with a status of 500 or above.
    pub failures: u64,
    /// `calls`, as a rate.
    pub calls_per_second: f32,
    /// `failures`, as a rate.
    pub failures_per_second: f32,
    /// The median, in milliseconds.
    pub p50: Option<f32>,
    /// The 95th percentile, in milliseconds.
    pub p95: Option<f32>,
    /// The 99th percentile, in milliseconds.
    pub p99: Option<f32>,
}

/// A Release that went live.
#[derive(JsonSchema, Serialize)]
pub struct Deploy {
    /// When it last did.
    pub time: u64,
    /// The name of the Release.
    pub release: String,
    /// The commit's id.
    pub commit: String,
    /// The first line of the commit's message.
    pub subject: String,
}

/// A request to promote the commit that waits, and the answer to it.
#[derive(Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Promotion {
    /// In a request, how the id of the waiting commit must begin. In the answer, its whole id.
    pub commit: Option<String>,
}

/// The answer to a request to follow Git again.
#[derive(JsonSchema, Serialize)]
pub struct Resumed {
    /// Whether there was a rollback or a suspension to end.
    pub resumed: bool,
}
