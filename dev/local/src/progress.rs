//! Follows the Repository, its Previews and their Releases, and tells the user what has changed.

use std::collections::HashMap;
use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use kube::{Client, ResourceExt};
use meitner_cluster::{Cache, Key, Watch};
use meitner_crds::condition::{self, FETCHED, READY};
use meitner_crds::stored::load_bundle;
use meitner_crds::track::Track;
use meitner_crds::{Bundle, GateState, Phase, Preview, Release, Repository, RolloutState};
use meitner_plan::admit::AWAITING_APPROVAL;
use meitner_plan::rollout::ROLLING_OUT;
use meitner_plan::status::PREVIEWS;
use meitner_plan::{release, short};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tracing::debug;

use crate::message::{Message, Output};
use crate::secrets::LocalSecrets;
use crate::toolchain::Toolchains;
use crate::{repository, summary, tools, variables};

/// How long a deploy may stand still before the user is told what it waits for.
const STALL_TIME: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Progress {
    pub client: Client,
    pub toolchains: Arc<Toolchains>,
    pub secrets: Arc<LocalSecrets>,
    pub output: Output,
    /// Production's address.
    pub url: String,
    /// The port of the console, which serves MCP too.
    pub page_port: u16,
    /// Whether commits have ids that mean something to the user, which a directory's do not.
    pub is_git: bool,
}

/// What the user has been told of one track.
#[derive(Default)]
struct Told {
    /// The phase in which each Release was last seen.
    phases: HashMap<String, Phase>,
    /// How many gates each Release was last seen to have passed.
    gates: HashMap<String, usize>,
    /// When the deploy that is under way began.
    began: Option<Instant>,
    /// The Release that was last said to serve, unless there has been other news since.
    live: Option<String>,
    /// The bundle of the last Release that was said to serve.
    bundle: Option<Bundle>,
    /// The last Release whose functions were checked against this machine, and the first problem that was found.
    checked: Option<(String, Option<String>)>,
    fetch_error: Option<String>,
    previews_error: Option<String>,
    /// What was last said of a rollout that is under way.
    rollout: Option<String>,
    stall: Option<Stall>,
}

/// A `Ready` condition that is false, and has not changed.
struct Stall {
    message: String,
    since: Instant,
    is_told: bool,
}

impl Progress {
    /// Runs until dropped.
    pub async fn run(self) {
        let changed = Arc::new(Notify::new());
        let repositories = Cache::<Repository>::start(Watch::all(&self.client), identity, observer(&changed)).await;
        let previews = Cache::<Preview>::start(Watch::all(&self.client), identity, observer(&changed)).await;
        let releases = Cache::<Release>::start(Watch::all(&self.client), identity, observer(&changed)).await;
        // What earlier runs have finished is no news.
        let mut history = releases.all();
        history.retain(|release| !is_under_way(release.phase()));
        let mut told = HashMap::<String, Told>::new();
        loop {
            let mut tracks = Vec::new();
            for repository in repositories.all() {
                tracks.push(Track::Production(repository.clone()));
                tracks.extend(previews.all().into_iter().map(|preview| Track::Preview(repository.clone(), preview)));
            }
            told.retain(|uid, _| tracks.iter().any(|track| track.uid() == uid));
            for track in &tracks {
                let of_track = |all: Vec<Arc<Release>>| all.into_iter().filter(|release| release.track() == track.id());
                let told = told.entry(track.uid().to_owned()).or_insert_with(|| Told {
                    phases: of_track(history.clone()).map(|release| (uid(&release), release.phase())).collect(),
                    gates: of_track(history.clone()).map(|release| (uid(&release), passed_gates(&release))).collect(),
                    began: Some(Instant::now()),
                    ..Told::default()
                });
                let mut releases = Vec::from_iter(of_track(releases.all()));
                releases.sort_by_key(|release| release.spec.sequence);
                self.follow(track, &releases, told).await;
            }
            // A stall is news without any change.
            let _ = timeout(MAX_PAUSE, changed.notified()).await;
        }
    }

    async fn follow(&self, track: &Track, releases: &[Arc<Release>], told: &mut Told) {
        self.tell_errors(track, told);
        told.phases.retain(|known, _| releases.iter().any(|release| uid(release) == *known));
        told.gates.retain(|known, _| told.phases.contains_key(known));
        for release in releases.iter().filter(|release| !release::is_undescribed(release)) {
            self.tell_phase(track, release, told);
            self.approve(track, release).await;
        }
        self.tell_rollout(track, told);
        let live = releases.iter().find(|release| release.metadata.name.as_deref() == track.live_release());
        if let Some(live) = live
            && condition::is_true(&track.status().conditions, READY)
            && release::ready(live).is_some_and(|ready| ready.status == "True")
            && told.live != live.metadata.name
        {
            self.tell_live(track, live, told).await;
        }
        self.tell_stall(track, releases, told);
        if let (Track::Production(repository), Some((_, problem))) = (track, &told.checked)
            && let Err(error) = repository::report_runnable(&self.client, repository, problem.as_deref()).await
        {
            debug!(%error, "cannot write the Runnable condition yet");
        }
    }

    /// Tells of a source that cannot be read, and of a branch that gets no preview.
    fn tell_errors(&self, track: &Track, told: &mut Told) {
        let conditions = track.status().conditions;
        let error = |kind| Some(condition::find(&conditions, kind).filter(|it| it.status == "False")?.message.clone());
        if let Some(cause) = news(&mut told.fetch_error, error(FETCHED)) {
            (self.output)(Message::CannotRead(cause));
        } else if let Some(cause) = news(&mut told.previews_error, error(PREVIEWS))
            && told.fetch_error.is_none()
        {
            (self.output)(Message::Warning(cause));
        }
    }

    /// Tells of a Release that sets out, passes a gate or fails.
    fn tell_phase(&self, track: &Track, release: &Release, told: &mut Told) {
        let phase = release.phase();
        let before = told.phases.insert(uid(release), phase);
        let sets_out = before.is_none_or(|before| !is_under_way(before) && is_under_way(phase));
        if sets_out && track.status().rollback.is_none() {
            told.began = Some(Instant::now());
            let spec = &release.spec;
            let title =
                if self.is_git { format!("{} ({})", short(&spec.commit), spec.subject) } else { spec.subject.clone() };
            (self.output)(Message::Reading(title));
            // The message of a Release with mistakes has its warnings too.
            if spec.contents.is_some() {
                for warning in release.status.iter().flat_map(|status| &status.warnings) {
                    (self.output)(Message::Warning(warning.clone()));
                }
            }
        }
        let passed = passed_gates(release);
        let known = told.gates.insert(uid(release), passed).unwrap_or(0);
        for run in release.gate_runs().iter().take(passed).skip(known) {
            (self.output)(Message::GatePassed { release: release.name_any(), gate: run.title() });
        }
        if phase == Phase::Failed && before != Some(Phase::Failed) {
            let cause = release::ready(release).map(|ready| ready.message.trim_end().to_owned()).unwrap_or_default();
            (self.output)(Message::Failed { cause, serving: track.live_release().map(str::to_owned) });
            told.began = None;
            told.live = None;
        }
    }

    /// Tells of each step of a rollout, and of its end.
    fn tell_rollout(&self, track: &Track, told: &mut Told) {
        let Some(rollout) = track.status().rollout else { return };
        if !rollout.is_under_way() {
            if told.rollout.take().is_some()
                && matches!(rollout.state, RolloutState::Completed | RolloutState::Cancelled)
            {
                (self.output)(Message::RolloutEnded { summary: rollout.summary, outcome: rollout.message });
            }
            return;
        }
        let is_news = news(&mut told.rollout, Some(format!("{}: {}", rollout.release, rollout.message))).is_some();
        if is_news && rollout.since.is_some() {
            (self.output)(Message::RollingOut { release: rollout.release, progress: rollout.message });
        }
    }

    /// Approves a Release that a cluster would hold back, and says so.
    async fn approve(&self, track: &Track, release: &Release) {
        let repository = track.repository();
        let commit = &release.spec.commit;
        let waits = release::ready(release).is_some_and(|ready| ready.reason == AWAITING_APPROVAL);
        if !waits || repository.annotations().get(meitner_crds::names::APPROVE) == Some(commit) {
            return;
        }
        match repository::approve(&self.client, repository, commit).await {
            Ok(()) => (self.output)(Message::Warning(
                "this removes so many functions that a cluster would wait for approval".into(),
            )),
            Err(error) => debug!(%error, "cannot approve a commit yet"),
        }
    }

    async fn tell_live(&self, track: &Track, live: &Release, told: &mut Told) {
        let name = live.name_any();
        let bundle = match load_bundle(&self.client, live).await {
            Ok(bundle) => bundle,
            Err(error) => return debug!(release = name, %error, "cannot read the live Release"),
        };
        if told.checked.as_ref().is_none_or(|(checked, _)| *checked != name) {
            told.checked = Some((name.clone(), self.check_functions(&bundle).await));
        }
        let took = told.began.take().map(|began| began.elapsed()).unwrap_or_default();
        (self.output)(match track.status().rollback {
            Some(_) => Message::RolledBack(name.clone()),
            None => Message::Live { release: name.clone(), took },
        });
        let url = track.preview().and_then(|preview| preview.status.as_ref()).map_or(&self.url, |status| &status.url);
        for message in summary::of_switch(told.bundle.as_ref(), &bundle, url) {
            (self.output)(message);
        }
        if let Some(message) = tools::of_switch(track, told.bundle.as_ref(), &bundle, self.page_port) {
            (self.output)(message);
        }
        told.live = Some(name);
        told.bundle = Some(bundle);
    }

    /// Tells what each function lacks on this machine, and returns a line for each that cannot run.
    async fn check_functions(&self, bundle: &Bundle) -> Option<String> {
        let mut problems = Vec::new();
        for function in &bundle.functions {
            let name = function.name_any();
            if let Err(why) = self.toolchains.of(function, bundle).await {
                problems.push(format!("Function {name}: {why}"));
                (self.output)(Message::CannotRun { function: name, why: why.to_string() });
                continue;
            }
            for remark in variables::remarks(function, bundle, &self.secrets) {
                (self.output)(Message::Note { function: name.clone(), remark });
            }
        }
        if problems.is_empty() { None } else { Some(problems.join("\n")) }
    }

    /// Tells what a track waits for, once it has stood still for a while with no failure to explain it.
    fn tell_stall(&self, track: &Track, releases: &[Arc<Release>], told: &mut Told) {
        let conditions = track.status().conditions;
        let ready =
            condition::find(&conditions, READY).filter(|ready| ready.status != "True" && ready.reason != ROLLING_OUT);
        let Some(ready) = ready else {
            told.stall = None;
            return;
        };
        let mut failures = releases.iter().filter(|it| it.phase() == Phase::Failed).filter_map(|it| release::ready(it));
        if told.fetch_error.is_some() || failures.any(|failure| failure.reason == ready.reason) {
            told.stall = None;
            return;
        }
        told.stall.take_if(|stall| stall.message != ready.message);
        let stall = told.stall.get_or_insert_with(|| Stall {
            message: ready.message.clone(),
            since: Instant::now(),
            is_told: false,
        });
        if !stall.is_told && stall.since.elapsed() >= STALL_TIME {
            stall.is_told = true;
            (self.output)(Message::Waiting(ready.message.clone()));
        }
    }
}

fn observer<T>(changed: &Arc<Notify>) -> impl Fn(&Key, Option<&T>, Option<&T>) + use<T> {
    let changed = changed.clone();
    move |_, _, _| changed.notify_one()
}

fn uid(release: &Release) -> String {
    release.uid().unwrap_or_default()
}

fn passed_gates(release: &Release) -> usize {
    release.gate_runs().iter().filter(|run| run.state == GateState::Passed).count()
}

fn is_under_way(phase: Phase) -> bool {
    matches!(phase, Phase::Building | Phase::Warming)
}

/// Remembers the present error, and returns it if it is another than the last.
fn news(last: &mut Option<String>, present: Option<String>) -> Option<String> {
    if *last == present {
        return None;
    }
    last.clone_from(&present);
    present
}
