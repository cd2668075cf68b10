//! Runs one build to its end. A failure of the platform is tried again in a new pod; a failure of the code is not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::PostParams;
use kube::{Api, Client, Resource};
use meitner_cluster::PodAddress;
use meitner_cluster::{Cache, PodProblem, PodView, describe};
use meitner_crds::validate::secret_names;
use meitner_crds::{BuildGrants, BuildRecord, LITERAL_LIMIT, Package, Repository, duration};
use meitner_storage_client::archive_id;
use meitner_wire::claim::{Archive, Blob, BuildClaim, Claim, Location, Upload, Work};
use meitner_wire::digest::sha256;
use meitner_wire::fetcher::{BuildOutput, BuildProgress, ClaimError, Fault, Phase, SECRETS_DIR};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::Settings;
use crate::pod::{self, START_TIMEOUT};
use crate::request::{BuildRequest, PackageView};
use crate::spares::Spares;

const MAX_RETRIES: u32 = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A fetcher that is silent for this long is given up.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the kubelet and the fetcher may take to catch up with each other.
const CAUSE_WAIT: Duration = Duration::from_secs(3);
const CA_VARIABLES: [&str; 5] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO"];

pub(crate) struct BuildContext {
    pub client: Client,
    pub settings: Settings,
    pub fetchers: meitner_cluster::FetcherClient,
    pub pods: Cache<Pod, PodView>,
    pub spares: Spares,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    pub message: String,
    pub record: BuildRecord,
    pub image_id: String,
    pub log: BuildProgress,
    pub outcome: Option<Result<meitner_crds::Archive, String>>,
}

pub(crate) struct Job {
    pub context: Arc<BuildContext>,
    pub request: BuildRequest,
    /// All Packages, for finding one that has the request's source.
    pub packages: Cache<Package, PackageView>,
    pub progress: watch::Sender<Progress>,
    pub changed: watch::Sender<()>,
}

impl Job {
    pub async fn run(self) {
        let mut given_up = Vec::new();
        let outcome = loop {
            let retries = self.progress.borrow().record.retries;
            match self.attempt(&mut given_up).await {
                Err(failure) if failure.is_retryable() && retries < MAX_RETRIES => {
                    self.report(|progress| {
                        progress.message = format!("starting again: {failure}");
                        progress.record = BuildRecord {
                            key: self.request.key.clone(),
                            retries: retries + 1,
                            ..BuildRecord::default()
                        };
                    });
                    sleep(Duration::from_secs(1 << retries)).await;
                }
                outcome => break outcome,
            }
        };
        let outcome = match outcome {
            Ok(output) => {
                Ok(self.inline(&output).await.unwrap_or(meitner_crds::Archive::stored(output.url, output.sha256)))
            }
            Err(failure) => Err(failure.message),
        };
        self.report(|progress| progress.outcome = Some(outcome));
    }

    /// A small output goes into the Package itself, so that starting it needs no storagesvc.
    async fn inline(&self, output: &BuildOutput) -> Option<meitner_crds::Archive> {
        let download = self.context.settings.storage.download(&archive_id(&output.url)?).await.ok();
        let mut download =
            download.filter(|it| it.size.is_some_and(|size| (1..LITERAL_LIMIT as u64).contains(&size)))?;
        let mut bytes = Vec::new();
        while let Some(chunk) = download.chunk().await.ok()? {
            bytes.extend(chunk);
        }
        (sha256(&bytes) == output.sha256).then(|| meitner_crds::Archive::literal(bytes))
    }

    async fn attempt(&self, given_up: &mut Vec<String>) -> Result<BuildOutput, ClaimError> {
        let (request, settings) = (&self.request, &self.context.settings);
        let grants = match request.repository.as_ref().filter(|_| request.is_trusted) {
            Some(name) => {
                self.api::<Repository>().get_opt(name).await.map_err(api_failure)?.unwrap_or_default().spec.builds
            }
            None => BuildGrants::default(),
        };
        let timeout = grants.timeout.as_deref().and_then(|text| duration::parse(text).ok()).unwrap_or(settings.timeout);
        let claim = self.claim(&grants, timeout).await?;
        let mut running = self.context.pods.in_namespace(&request.namespace).into_iter();
        let manifest = pod::manifest(request, &grants, timeout, settings, self.context.fetchers.public_keys());
        let pod = match running
            .find(|pod| pod.label(pod::KEY) == request.key && !pod.terminating && !given_up.contains(&pod.uid))
        {
            Some(pod) => (*pod).clone(),
            None => match self.context.take_spare(request, &manifest).await {
                Some(spare) => spare,
                None => self.create(manifest.clone()).await?,
            },
        };
        given_up.push(pod.uid.clone());
        self.report(|progress| (progress.record.pod, progress.record.pod_uid) = (pod.name.clone(), pod.uid.clone()));
        let address = self.started(&pod).await?;
        self.context.fetchers.claim(&address, &claim).await?;
        self.report(|progress| progress.message = format!("running in pod {}", pod.name));
        let output = self.follow(&pod, &address).await;
        self.context.want_spare(request, &manifest);
        output
    }

    async fn create(&self, manifest: Value) -> Result<PodView, ClaimError> {
        for name in secret_names(&manifest) {
            self.secret(name).await?;
        }
        let pod: Pod = serde_json::from_value(manifest)
            .map_err(|error| ClaimError::code(format!("the builder's pod spec is not valid: {error}")))?;
        let pod = self.api::<Pod>().create(&PostParams::default(), &pod).await.map_err(api_failure)?;
        self.context.pods.put(pod.clone());
        Ok(PodView::of(pod))
    }

    async fn started(&self, pod: &PodView) -> Result<PodAddress, ClaimError> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            let now = self.current(pod)?;
            // After a failover the builder may have finished, and its fetcher still have the result.
            let has_built =
                matches!(&now.problem, Some(PodProblem::Ended { container: Some(name), .. }) if name == pod::BUILDER);
            if let Some(ip) = now.ip.filter(|_| now.running || has_built) {
                self.report(|progress| {
                    progress.image_id = now.image_ids.get(pod::BUILDER).cloned().unwrap_or_default()
                });
                return Ok(PodAddress::new(ip, &pod.uid));
            }
            if let Some(cause) = now.start_error(Timestamp::now()) {
                return Err(if now.has_ended() { ClaimError::platform(cause) } else { ClaimError::code(cause) });
            }
            let cause = now.problem.as_ref().map_or_else(|| "it is being scheduled".into(), PodProblem::message);
            if Instant::now() > deadline {
                return Err(ClaimError::code(format!(
                    "pod {} did not start in {} s: {cause}",
                    pod.name,
                    START_TIMEOUT.as_secs()
                )));
            }
            if Timestamp::now().duration_since(now.created).as_secs() > 5 {
                self.report(|progress| progress.message = format!("waiting for pod {}: {cause}", pod.name));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn follow(&self, pod: &PodView, address: &PodAddress) -> Result<BuildOutput, ClaimError> {
        let (began, mut heard, mut ended) = (Instant::now(), Instant::now(), None);
        loop {
            match self.context.fetchers.state(address).await {
                Ok(mut state) => {
                    heard = Instant::now();
                    let log = state.build.unwrap_or_default();
                    self.report(|progress| progress.log = log.clone());
                    match (state.holds.pop().map(|held| held.phase), log.output) {
                        (Some(Phase::Done), Some(output)) => return Ok(output),
                        (Some(Phase::Failed(failure)), _)
                            if matches!(failure.fault, Fault::Platform | Fault::RuntimeDied) =>
                        {
                            sleep(CAUSE_WAIT).await;
                            return Err(crash(&*self.current(pod)?).unwrap_or(ClaimError::platform(failure.message)));
                        }
                        (Some(Phase::Failed(failure)), _) => return Err(failure),
                        _ => {}
                    }
                }
                Err(failure) if heard.elapsed() > SILENCE_TIMEOUT => return Err(failure),
                Err(_) => {}
            }
            if let Some(failure) = crash(&*self.current(pod)?)
                && ended.get_or_insert_with(Instant::now).elapsed() > CAUSE_WAIT
            {
                return Err(failure);
            }
            sleep((began.elapsed() / 20).clamp(Duration::from_millis(10), Duration::from_millis(500))).await;
        }
    }

    async fn claim(&self, grants: &BuildGrants, timeout: Duration) -> Result<Claim, ClaimError> {
        let (request, settings) = (&self.request, &self.context.settings);
        let source = self.source().await?;
        let stored = settings
            .storage
            .granted_url(&source.url, &request.namespace)
            .map_err(|error| ClaimError::code(error.to_string()))?;
        let location = match (source.literal.0, stored) {
            (bytes, _) if !bytes.is_empty() => Location::Literal(Blob(bytes)),
            (_, Some(url)) => Location::Stored(url),
            (_, None) => Location::Url(source.url),
        };
        let mut env: BTreeMap<_, _> =
            grants.env.iter().map(|(name, value)| (name.clone(), Blob::from(value.as_str()))).collect();
        let (mut secrets, mut masked) = (BTreeMap::new(), Vec::new());
        for reference in &grants.secrets {
            for (key, value) in self.granted(&reference.name).await? {
                secrets.insert(format!("{}/{}/{key}", request.namespace, reference.name), value.clone());
                masked.push(value.clone());
                env.extend((!value.0.contains(&0)).then_some((key, value)));
            }
        }
        if let Some(reference) = &grants.ca_secret_ref {
            let certificate = self.granted(&reference.name).await?.remove("ca.crt");
            secrets.insert(
                "ca.crt".into(),
                certificate.ok_or_else(|| ClaimError::code(format!("Secret {} has no key ca.crt", reference.name)))?,
            );
            env.extend(CA_VARIABLES.map(|name| (name.to_owned(), Blob::from(format!("{SECRETS_DIR}/ca.crt")))));
        }
        let grant = settings.keyring.upload_grant(&request.namespace, SystemTime::now() + timeout + 2 * START_TIMEOUT);
        let work = Work::Build(BuildClaim {
            name: request.package.clone(),
            source: Archive { location, sha256: Some(source.checksum.sum).filter(|sum| !sum.is_empty()) },
            command: request.command.clone(),
            keep_archive: request.keep_archive,
            env,
            secrets,
            masked,
            upload: Upload { storage_url: settings.storage_url.clone(), namespace: request.namespace.clone(), grant },
            timeout_seconds: timeout.as_secs(),
        });
        Ok(Claim { id: request.key.clone(), labels: BTreeMap::new(), work })
    }

    /// Reads the source that the request's key was made from, from any Package that has it now.
    ///
    /// The result goes to every Package of that key, and the one that began the build may have changed or gone.
    async fn source(&self) -> Result<meitner_crds::Archive, ClaimError> {
        let candidates = self.packages.in_namespace(&self.request.namespace);
        for candidate in candidates.iter().filter(|item| item.has_source_of(&self.request)) {
            let Some(package) = self.api::<Package>().get_opt(candidate.name()).await.map_err(api_failure)? else {
                continue;
            };
            // The cache may be behind the API server.
            if PackageView::of(package.clone()).has_source_of(&self.request) {
                return Ok(package.spec.source);
            }
        }
        Err(ClaimError::platform("the Package's source changed while its build began"))
    }

    async fn granted(&self, name: &str) -> Result<BTreeMap<String, Blob>, ClaimError> {
        let secret = self
            .secret(name)
            .await?
            .ok_or_else(|| ClaimError::code(format!("the Repository grants Secret {name}, which does not exist")))?;
        Ok(secret.data.into_iter().flatten().map(|(key, value)| (key, Blob(value.0))).collect())
    }

    async fn secret(&self, name: &str) -> Result<Option<Secret>, ClaimError> {
        let secret = self.api::<Secret>().get_opt(name).await.map_err(api_failure)?;
        secret
            .iter()
            .try_for_each(meitner_cluster::admit_secret)
            .map_err(|error| ClaimError::code(error.to_string()))?;
        Ok(secret)
    }

    fn current(&self, pod: &PodView) -> Result<Arc<PodView>, ClaimError> {
        let now = self.context.pods.get(&pod.namespace, &pod.name).filter(|now| !now.terminating);
        now.ok_or_else(|| ClaimError::platform(format!("pod {} was deleted", pod.name)))
    }

    fn api<K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.context.client.clone(), &self.request.namespace)
    }

    fn report(&self, change: impl FnOnce(&mut Progress)) {
        let before = self.progress.borrow().clone();
        self.progress.send_modify(change);
        if *self.progress.borrow() != before {
            self.changed.send_replace(());
        }
    }
}

/// A builder that has sent its output exits with 0, which is no crash.
fn crash(pod: &PodView) -> Option<ClaimError> {
    match pod.problem.as_ref()? {
        PodProblem::Ended { cause, .. } if cause.contains("OOMKilled") => {
            Some(ClaimError::code(format!("{cause}; raise its memory limit")))
        }
        problem @ PodProblem::Ended { cause, .. } if !cause.ends_with("status 0") => {
            Some(ClaimError::platform(problem.message()))
        }
        _ => None,
    }
}

fn api_failure(error: kube::Error) -> ClaimError {
    match &error {
        kube::Error::Api(status) if status.is_invalid() => ClaimError::code(describe(&error)),
        _ => ClaimError::platform(describe(&error)),
    }
}
