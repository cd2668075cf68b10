//! Runs one build to its end. It waits for room, and begins again in a new pod if the cluster takes one away.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use meitner_cluster::admission::{self, Rejection};
use meitner_cluster::{Ending, PodAddress, PodProblem, PodView, room};
use meitner_crds::validate::secret_names;
use meitner_crds::{Archive, BuildGrants, BuildRecord, LITERAL_LIMIT, Repository};
use meitner_storage_client::archive_id;
use meitner_wire::digest::sha256;
use meitner_wire::fetcher::{BuildOutput, BuildProgress, ClaimError, Fault, Phase};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{debug, info};

use crate::claim;
use crate::context::BuildContext;
use crate::log_pace::LogPace;
use crate::pod::{self, Manifest};
use crate::publish::{Publication, Publisher};
use crate::request::BuildRequest;
use crate::setback::{Attempts, Setback};
use crate::spares::Spares;

/// How often a full quota is tried again.
const QUOTA_INTERVAL: Duration = Duration::from_secs(1);
/// A claim that has waited this long for its pod is made anew, as its grants run out.
const CLAIM_LIFE: Duration = Duration::from_secs(60);
/// A pod may take this long to start before the status says what it waits for.
const USUAL_START: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A fetcher that is silent for this long is given up.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the kubelet and the fetcher may take to catch up with each other.
const CAUSE_WAIT: Duration = Duration::from_secs(3);

/// What a job tells the manager, which writes it into the Packages that wait.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    pub message: String,
    /// Whether it waits for the cluster to give it a pod. It then takes no other namespace's turn.
    pub is_held_up: bool,
    pub record: BuildRecord,
    /// The ID of the builder's image, once its pod runs.
    pub image_id: Option<String>,
    pub log: BuildProgress,
    /// What came of pushing it to the package registry, if that was tried.
    pub publication: Option<Publication>,
    /// The deployment archive or the error, once the job has ended.
    pub outcome: Option<Result<Archive, ClaimError>>,
}

/// One build, with all its attempts.
pub(crate) struct Job {
    pub context: Arc<BuildContext>,
    pub spares: Arc<Spares>,
    pub request: BuildRequest,
    pub progress: watch::Sender<Progress>,
    /// Wakes the manager.
    pub changed: watch::Sender<()>,
}

impl Job {
    pub async fn run(self) {
        info!(namespace = self.request.namespace, package = self.request.package, "building");
        let outcome = self.deployment().await;
        debug!(succeeded = outcome.is_ok(), "the build has ended");
        self.report(|progress| progress.outcome = Some(outcome));
    }

    async fn deployment(&self) -> Result<Archive, ClaimError> {
        if let Some(publisher) = Publisher::of(self) {
            return publisher.run().await;
        }
        let output = self.build().await?;
        Ok(self.archive_of(output).await)
    }

    /// How a Package names an output that is in the store.
    pub async fn archive_of(&self, output: BuildOutput) -> Archive {
        self.inline(&output).await.unwrap_or(Archive::stored(output.url, output.sha256))
    }

    pub async fn build(&self) -> Result<BuildOutput, ClaimError> {
        let mut tried_pods = Vec::new();
        let mut attempts = Attempts::default();
        loop {
            let setback = match self.attempt(&mut tried_pods).await {
                Ok(output) => return Ok(output),
                Err(setback) => setback,
            };
            let is_held_up = matches!(setback, Setback::Interrupted(_));
            let (delay, cause) = attempts.after(setback)?;
            info!(cause, "starting the build again");
            self.report(|progress| {
                progress.message = format!("starting again: {cause}");
                progress.is_held_up = is_held_up;
                progress.record =
                    BuildRecord { key: self.request.key.clone(), retries: attempts.retries, ..BuildRecord::default() };
            });
            if let Some(pod) = tried_pods.last() {
                self.context.abandon_pod(pod).await;
            }
            sleep(delay).await;
        }
    }

    /// Runs the build in one pod, which it adds to `tried_pods`.
    async fn attempt(&self, tried_pods: &mut Vec<PodView>) -> Result<BuildOutput, Setback> {
        let Self { context, request, .. } = self;
        let began = Instant::now();
        let grants = self.grants().await?;
        let timeout = grants.timeout().unwrap_or(context.settings.timeout);
        let mut claim = claim::make(context, request, &grants, timeout).await?;
        let manifest = pod::manifest(request, &grants, timeout, &context.settings, context.fetchers.public_keys());

        let pod = self.find_or_create_pod(&manifest, tried_pods).await?;
        tried_pods.push(pod.clone());
        self.report(|progress| {
            progress.record.pod.clone_from(&pod.name);
            progress.record.pod_uid.clone_from(&pod.uid);
        });
        let started = self.wait_for_start(&pod).await;
        if let (Some(tried), Some(scheduled)) = (tried_pods.last_mut(), context.pods.get(&pod.namespace, &pod.name)) {
            tried.node.clone_from(&scheduled.node);
        }
        let address = started?;
        self.wait_for_fetcher(&pod, &address).await?;
        if began.elapsed() > CLAIM_LIFE {
            claim = claim::make(context, request, &grants, timeout).await?;
        }
        context.fetchers.claim(&address, &claim).await.map_err(|error| match error.fault {
            Fault::Platform => Setback::Interrupted(error.message),
            _ => Setback::Failed(error),
        })?;
        debug!(pod = pod.name, "the build has begun");
        self.report(|progress| {
            progress.message = format!("running in pod {}", pod.name);
            progress.is_held_up = false;
        });

        let mut log = BuildProgress::default();
        let output = self.wait_for_output(&pod, &address, &mut log).await;
        self.report(|progress| progress.log = log);
        self.spares.want(request, &manifest, context.settings.spare_life);
        output
    }

    /// What the Repository allows its builds. A fork's build gets none of it.
    async fn grants(&self) -> Result<BuildGrants, Setback> {
        match &self.request.repository {
            Some(name) if self.request.is_trusted => {
                let repository = self.context.api::<Repository>(&self.request.namespace).get_opt(name).await?;
                Ok(repository.unwrap_or_default().spec.builds)
            }
            _ => Ok(BuildGrants::default()),
        }
    }

    /// The pod in which an earlier leader began this build; else a spare one; else a new one, once its quota has room.
    async fn find_or_create_pod(&self, manifest: &Manifest, tried_pods: &[PodView]) -> Result<PodView, Setback> {
        let Self { context, request, .. } = self;
        for pod in context.pods.in_namespace(&request.namespace) {
            if pod.label(pod::KEY) == request.key && !pod.terminating && tried_pods.iter().all(|it| it.uid != pod.uid) {
                return Ok((*pod).clone());
            }
        }
        if let Some(spare) = Spares::take(context, request, manifest).await {
            return Ok(spare);
        }
        for name in secret_names(manifest.spec.as_json()) {
            claim::read_secret(context, &request.namespace, name).await?;
        }
        let mut manifest = manifest.clone();
        manifest.spec.build().map_err(|it| ClaimError::code(format!("the builder's pod spec is not valid: {it}")))?;
        if let Some(last) = tried_pods.last().filter(|pod| !pod.node.is_empty()) {
            manifest.spec.avoid_nodes(std::slice::from_ref(&last.node));
        }
        let mut room = room::Requests::default();
        loop {
            match context.create_pod(&request.namespace, manifest.clone()).await {
                Err(error) if Rejection::of(&error) == Rejection::NoRoom => {
                    self.hold_up(format!("waiting for room: {}", admission::cause(&error)));
                }
                created => return Ok(created?),
            }
            if room.is_due(Instant::now()) {
                context.make_room(&request.namespace).await;
            }
            sleep(QUOTA_INTERVAL).await;
        }
    }

    /// Waits for as long as the pod may yet start.
    async fn wait_for_start(&self, pod: &PodView) -> Result<PodAddress, Setback> {
        let began = Instant::now();
        let mut room = room::Requests::default();
        loop {
            let pod = self.current(pod)?;
            // After a failover the builder may have finished, and its fetcher still have the result.
            let has_built =
                matches!(&pod.problem, Some(PodProblem::Ended { container: Some(name), .. }) if name == pod::BUILDER);
            if let Some(ip) = pod.ip
                && (pod.running || has_built)
            {
                self.report(|progress| progress.image_id = pod.image_ids.get(pod::BUILDER).cloned());
                return Ok(PodAddress::new(ip, &pod.uid));
            }
            if let Some(cause) = pod.start_error(Timestamp::now()) {
                return Err(if pod.has_ended() { ClaimError::platform(cause) } else { ClaimError::code(cause) }.into());
            }
            if pod.is_stranded(Timestamp::now()) {
                return Err(Setback::Interrupted(format!("node {} did not start pod {}", pod.node, pod.name)));
            }
            let has_no_room = matches!(pod.problem, Some(PodProblem::NoRoom(_)));
            if has_no_room && room.is_due(Instant::now()) {
                self.context.make_room(&pod.namespace).await;
            }
            if began.elapsed() > USUAL_START {
                let message = format!("waiting for pod {}: {}", pod.name, pod.waits_for());
                if pod.node.is_empty() || began.elapsed() > CLAIM_LIFE {
                    self.hold_up(message);
                } else {
                    self.report(|progress| progress.message = message);
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Waits until a pod that has started answers. A network that enforces policies may refuse a new pod's connections
    /// for some seconds, and would refuse those of the next pod too.
    async fn wait_for_fetcher(&self, pod: &PodView, address: &PodAddress) -> Result<(), Setback> {
        let began = Instant::now();
        while let Err(error) = self.context.fetchers.state(address).await {
            if began.elapsed() > SILENCE_TIMEOUT || self.current(pod)?.has_ended() {
                return Err(Setback::Interrupted(error.message));
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    pub fn hold_up(&self, message: String) {
        self.report(|progress| {
            progress.message = message;
            progress.is_held_up = true;
        });
    }

    /// Follows the build's log until it ends, asking less often as it takes longer. `log` is the last that it has seen.
    async fn wait_for_output(
        &self,
        pod: &PodView,
        address: &PodAddress,
        log: &mut BuildProgress,
    ) -> Result<BuildOutput, Setback> {
        let began = Instant::now();
        let mut pace = LogPace::new(began);
        let mut answered_at = began;
        let mut crashed_at = None;
        loop {
            match self.context.fetchers.state(address).await {
                Ok(mut state) => {
                    answered_at = Instant::now();
                    *log = state.build.unwrap_or_default();
                    if pace.take_turn(answered_at) {
                        self.report(|progress| progress.log = log.clone());
                    }
                    match (state.holds.pop().map(|held| held.phase), log.output.clone()) {
                        (Some(Phase::Done), Some(output)) => return Ok(output),
                        (Some(Phase::Failed(error)), _) => return Err(self.explain(pod, error).await),
                        _ => {}
                    }
                }
                Err(error) if answered_at.elapsed() > SILENCE_TIMEOUT => {
                    return Err(Setback::Interrupted(error.message));
                }
                Err(error) => debug!(%error, "cannot ask how far the build is"),
            }
            if let Some(error) = crash(&*self.current(pod)?)
                && crashed_at.get_or_insert_with(Instant::now).elapsed() > CAUSE_WAIT
            {
                return Err(error.into());
            }
            sleep((began.elapsed() / 20).clamp(Duration::from_millis(10), Duration::from_millis(500))).await;
        }
    }

    /// The fetcher sees only that its builder went away, or that a transfer failed. The kubelet or the store may know why.
    async fn explain(&self, pod: &PodView, error: ClaimError) -> Setback {
        if !matches!(error.fault, Fault::Platform | Fault::RuntimeDied) {
            return error.into();
        }
        sleep(CAUSE_WAIT).await;
        match self.current(pod).map(|pod| crash(&pod)) {
            Ok(Some(crash)) => crash.into(),
            Ok(None) if self.context.settings.storage.list().await.is_err() => Setback::Interrupted(error.message),
            Ok(None) => ClaimError::platform(error.message).into(),
            Err(taken_away) => taken_away,
        }
    }

    /// The output as a literal, if it is small. It then goes into the Package, so starting it needs no storagesvc.
    async fn inline(&self, output: &BuildOutput) -> Option<Archive> {
        let unreadable = |error: &meitner_storage_client::Error| debug!(%error, "cannot read the output back");
        let download = self.context.settings.storage.download(&archive_id(&output.url)?).await;
        let mut download = download.inspect_err(unreadable).ok()?;
        if !(1..LITERAL_LIMIT as u64).contains(&download.size?) {
            return None;
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = download.chunk().await.inspect_err(unreadable).ok()? {
            bytes.extend(chunk);
        }
        if sha256(&bytes) == output.sha256 { Some(Archive::literal(bytes)) } else { None }
    }

    /// The pod as the cache has it now, unless the cluster has taken it away.
    fn current(&self, pod: &PodView) -> Result<Arc<PodView>, Setback> {
        match self.context.pods.get(&pod.namespace, &pod.name) {
            Some(current) if current.was_evicted() => Err(Setback::Interrupted(current.waits_for())),
            Some(current) if !current.terminating => Ok(current),
            _ => Err(Setback::Interrupted(format!("pod {} was deleted", pod.name))),
        }
    }

    pub fn report(&self, change: impl FnOnce(&mut Progress)) {
        let before = self.progress.borrow().clone();
        self.progress.send_modify(change);
        if *self.progress.borrow() != before {
            self.changed.send_replace(());
        }
    }
}

/// The error of a pod that has ended before its time.
fn crash(pod: &PodView) -> Option<ClaimError> {
    let problem @ PodProblem::Ended { ending, cause, .. } = pod.problem.as_ref()? else { return None };
    match ending {
        // This is how a builder ends that has sent its output.
        Ending::Exited(0) => None,
        Ending::OutOfMemory => Some(ClaimError::code(format!("{cause}; raise its memory limit"))),
        Ending::Exited(_) | Ending::PodFailed | Ending::Evicted => Some(ClaimError::platform(problem.message())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn crash_of(status: Value) -> Option<ClaimError> {
        crash(&PodView::of(from_value(json!({"metadata": {}, "status": status})).unwrap()))
    }

    fn builder_ended(end: Value) -> Option<ClaimError> {
        crash_of(json!({"containerStatuses": [{"name": "builder", "state": {"terminated": end}}]}))
    }

    #[test]
    fn a_build_that_runs_out_of_memory_is_not_tried_again() {
        let error = builder_ended(json!({"exitCode": 137, "reason": "OOMKilled"})).unwrap();
        assert_eq!(error.message, "container builder ran out of memory (OOMKilled); raise its memory limit");
        assert!(!error.is_retryable());
    }

    #[test]
    fn a_killed_builder_and_an_evicted_pod_are_tried_again_whatever_their_messages_say() {
        assert!(builder_ended(json!({"exitCode": 137, "reason": "Error"})).unwrap().is_retryable());
        for message in ["a neighbour was OOMKilled", "the drain ended with status 0"] {
            let evicted = json!({"phase": "Failed", "reason": "Evicted", "message": message});
            assert!(crash_of(evicted).unwrap().is_retryable(), "{message}");
        }
    }

    #[test]
    fn a_builder_that_has_finished_has_not_crashed() {
        assert_eq!(builder_ended(json!({"exitCode": 0, "reason": "Completed"})), None);
    }
}
