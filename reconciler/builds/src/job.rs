//! Runs one build to its end. A failure of the platform is tried again in a new pod; a failure of the code is not.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use meitner_cluster::{Ending, PodAddress, PodProblem, PodView, retry_delay};
use meitner_crds::validate::secret_names;
use meitner_crds::{Archive, BuildGrants, BuildRecord, LITERAL_LIMIT, Repository};
use meitner_storage_client::archive_id;
use meitner_wire::digest::sha256;
use meitner_wire::fetcher::{BuildOutput, BuildProgress, ClaimError, Fault, Phase};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{debug, info};

use crate::claim::{self, api_error};
use crate::context::BuildContext;
use crate::log_pace::LogPace;
use crate::pod::{self, Manifest, START_TIMEOUT};
use crate::request::BuildRequest;
use crate::spares::Spares;

const MAX_RETRIES: u32 = 3;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(8);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A fetcher that is silent for this long is given up.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the kubelet and the fetcher may take to catch up with each other.
const CAUSE_WAIT: Duration = Duration::from_secs(3);

/// What a job tells the manager, which writes it into the Packages that wait.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    pub message: String,
    pub record: BuildRecord,
    /// The ID of the builder's image, once its pod runs.
    pub image_id: Option<String>,
    pub log: BuildProgress,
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
        let outcome = match self.build().await {
            Ok(output) => Ok(self.inline(&output).await.unwrap_or(Archive::stored(output.url, output.sha256))),
            Err(error) => Err(error),
        };
        debug!(succeeded = outcome.is_ok(), "the build has ended");
        self.report(|progress| progress.outcome = Some(outcome));
    }

    async fn build(&self) -> Result<BuildOutput, ClaimError> {
        let mut tried_pods = Vec::new();
        let mut retries = 0;
        loop {
            let error = match self.attempt(&mut tried_pods).await {
                Err(error) if error.is_retryable() && retries < MAX_RETRIES => error,
                outcome => return outcome,
            };
            info!(%error, "starting the build again");
            let delay = retry_delay(FIRST_RETRY_DELAY, MAX_RETRY_DELAY, retries);
            retries += 1;
            self.report(|progress| {
                progress.message = format!("starting again: {error}");
                progress.record = BuildRecord { key: self.request.key.clone(), retries, ..BuildRecord::default() };
            });
            sleep(delay).await;
        }
    }

    /// Runs the build in one pod, whose UID it adds to `tried_pods`.
    async fn attempt(&self, tried_pods: &mut Vec<String>) -> Result<BuildOutput, ClaimError> {
        let Self { context, request, .. } = self;
        let grants = self.grants().await?;
        let timeout = grants.timeout().unwrap_or(context.settings.timeout);
        let claim = claim::make(context, request, &grants, timeout).await?;
        let manifest = pod::manifest(request, &grants, timeout, &context.settings, context.fetchers.public_keys());

        let pod = self.find_or_create_pod(&manifest, tried_pods).await?;
        tried_pods.push(pod.uid.clone());
        self.report(|progress| {
            progress.record.pod.clone_from(&pod.name);
            progress.record.pod_uid.clone_from(&pod.uid);
        });
        let address = self.wait_for_start(&pod).await?;
        context.fetchers.claim(&address, &claim).await?;
        debug!(pod = pod.name, "the build has begun");
        self.report(|progress| progress.message = format!("running in pod {}", pod.name));

        let mut log = BuildProgress::default();
        let output = self.wait_for_output(&pod, &address, &mut log).await;
        self.report(|progress| progress.log = log);
        self.spares.want(request, &manifest, context.settings.spare_life);
        output
    }

    /// What the Repository allows its builds. A fork's build gets none of it.
    async fn grants(&self) -> Result<BuildGrants, ClaimError> {
        match &self.request.repository {
            Some(name) if self.request.is_trusted => {
                let repository = self.context.api::<Repository>(&self.request.namespace).get_opt(name).await;
                Ok(repository.map_err(api_error)?.unwrap_or_default().spec.builds)
            }
            _ => Ok(BuildGrants::default()),
        }
    }

    /// The pod in which an earlier leader began this build; else a spare one; else a new one.
    async fn find_or_create_pod(&self, manifest: &Manifest, tried_pods: &[String]) -> Result<PodView, ClaimError> {
        let Self { context, request, .. } = self;
        for pod in context.pods.in_namespace(&request.namespace) {
            if pod.label(pod::KEY) == request.key && !pod.terminating && !tried_pods.contains(&pod.uid) {
                return Ok((*pod).clone());
            }
        }
        if let Some(spare) = Spares::take(context, request, manifest).await {
            return Ok(spare);
        }
        for name in secret_names(manifest.spec.as_json()) {
            claim::read_secret(context, &request.namespace, name).await?;
        }
        let pod = manifest
            .to_pod()
            .map_err(|error| ClaimError::code(format!("the builder's pod spec is not valid: {error}")))?;
        context.create_pod(&request.namespace, &pod).await.map_err(api_error)
    }

    async fn wait_for_start(&self, pod: &PodView) -> Result<PodAddress, ClaimError> {
        let deadline = Instant::now() + START_TIMEOUT;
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
                return Err(if pod.has_ended() { ClaimError::platform(cause) } else { ClaimError::code(cause) });
            }
            let cause = pod.problem.as_ref().map_or_else(|| "it is being scheduled".into(), PodProblem::message);
            if Instant::now() > deadline {
                let seconds = START_TIMEOUT.as_secs();
                return Err(ClaimError::code(format!("pod {} did not start in {seconds} s: {cause}", pod.name)));
            }
            if Timestamp::now().duration_since(pod.created).as_secs() > 5 {
                self.report(|progress| progress.message = format!("waiting for pod {}: {cause}", pod.name));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Follows the build's log until it ends, asking less often as it takes longer. `log` is the last that it has seen.
    async fn wait_for_output(
        &self,
        pod: &PodView,
        address: &PodAddress,
        log: &mut BuildProgress,
    ) -> Result<BuildOutput, ClaimError> {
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
                Err(error) if answered_at.elapsed() > SILENCE_TIMEOUT => return Err(error),
                Err(error) => debug!(%error, "cannot ask how far the build is"),
            }
            if let Some(error) = crash(&*self.current(pod)?)
                && crashed_at.get_or_insert_with(Instant::now).elapsed() > CAUSE_WAIT
            {
                return Err(error);
            }
            sleep((began.elapsed() / 20).clamp(Duration::from_millis(10), Duration::from_millis(500))).await;
        }
    }

    /// The fetcher sees only that its builder went away. The kubelet may know why.
    async fn explain(&self, pod: &PodView, error: ClaimError) -> ClaimError {
        if !matches!(error.fault, Fault::Platform | Fault::RuntimeDied) {
            return error;
        }
        sleep(CAUSE_WAIT).await;
        match self.current(pod) {
            Ok(pod) => crash(&pod).unwrap_or(ClaimError::platform(error.message)),
            Err(deleted) => deleted,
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

    /// The pod as the cache has it now.
    fn current(&self, pod: &PodView) -> Result<Arc<PodView>, ClaimError> {
        match self.context.pods.get(&pod.namespace, &pod.name) {
            Some(current) if !current.terminating => Ok(current),
            _ => Err(ClaimError::platform(format!("pod {} was deleted", pod.name))),
        }
    }

    fn report(&self, change: impl FnOnce(&mut Progress)) {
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
        Ending::Exited(_) | Ending::PodFailed => Some(ClaimError::platform(problem.message())),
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
