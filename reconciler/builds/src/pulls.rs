//! Pulls the image of each Package whose deployment is one, and says in its status how far that is.
//!
//! Each Package pulls for itself, with its own Secrets, into its own namespace's part of the store. Nothing is shared,
//! so nobody gets an image that the registry would not give them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use meitner_cluster::retry_delay;
use meitner_crds::{Archive, BuildState, ImageStatus, PackageStatus};
use meitner_wire::image::{Direction, Fault, Transfer, TransferError};
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, info_span};

use crate::context::BuildContext;
use crate::request::PackageView;
use crate::transfer;
use crate::work::PackageUpdate;

const PARALLEL_PULLS: usize = 6;
/// So that one namespace's slow registry leaves turns for the others.
const PARALLEL_PULLS_IN_NAMESPACE: usize = 2;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_DELAY_IN_OUTAGE: Duration = Duration::from_secs(60);
/// A refusal is tried again too, as the image may be pushed or its Secret made later.
const MAX_DELAY_AFTER_REFUSAL: Duration = Duration::from_secs(300);

/// What the last attempt at a pull gave. `None` until one has ended.
type Outcome = Option<Result<ImageStatus, TransferError>>;

/// The pulls that Packages wait for.
pub(crate) struct Pulls {
    context: Arc<BuildContext>,
    /// Wakes the manager.
    changed: watch::Sender<()>,
    /// By the Package's UID and its image's key.
    running: HashMap<(Option<String>, String), PullHandle>,
    turns: Arc<Semaphore>,
    namespace_turns: HashMap<String, Arc<Semaphore>>,
}

/// Dropping this cancels the pull.
struct PullHandle {
    outcome: watch::Receiver<Outcome>,
    _task: AbortOnDropHandle<()>,
}

struct Pull {
    context: Arc<BuildContext>,
    namespace: String,
    deployment: Archive,
    /// The digest that the same reference gave before, if the store has lost that archive.
    known_digest: Option<String>,
    turns: Arc<Semaphore>,
    namespace_turns: Arc<Semaphore>,
}

impl Pulls {
    pub fn new(context: Arc<BuildContext>, changed: watch::Sender<()>) -> Self {
        let turns = Arc::new(Semaphore::new(PARALLEL_PULLS));
        Self { context, changed, running: HashMap::new(), turns, namespace_turns: HashMap::new() }
    }

    /// Starts and cancels pulls, and adds to `updates` what their Packages should say.
    pub fn pass<'a>(&mut self, packages: &'a [Arc<PackageView>], updates: &mut Vec<PackageUpdate<'a>>) {
        let mut wanted = HashMap::new();
        for view in packages {
            let view: &'a PackageView = view;
            // A build writes the deployment and its status itself.
            if matches!(view.state, BuildState::Pending | BuildState::Running) {
                continue;
            }
            let status = if view.awaits_image {
                let id = (view.package.metadata.uid.clone(), view.package.spec.deployment.image_key());
                let pull = self.running.remove(&id).unwrap_or_else(|| self.start(view));
                let status = status_of_pull(view, &pull.outcome.borrow());
                wanted.insert(id, pull);
                status
            } else if let Some(status) = status_after_image(view) {
                status
            } else {
                continue;
            };
            if !updates.iter().any(|update| std::ptr::eq(update.package, view)) {
                updates.push(PackageUpdate { package: view, deployment: None, status });
            }
        }
        self.running = wanted;
        self.namespace_turns.retain(|_, turns| Arc::strong_count(turns) > 1);
    }

    fn start(&mut self, view: &PackageView) -> PullHandle {
        let deployment = view.package.spec.deployment.clone();
        let known = view.status().image.filter(|image| image.key == deployment.image_key());
        let namespace_turns = self.namespace_turns.entry(view.namespace().to_owned());
        let pull = Pull {
            context: self.context.clone(),
            namespace: view.namespace().to_owned(),
            deployment,
            known_digest: known.map(|image| image.digest),
            turns: self.turns.clone(),
            namespace_turns: namespace_turns
                .or_insert_with(|| Arc::new(Semaphore::new(PARALLEL_PULLS_IN_NAMESPACE)))
                .clone(),
        };
        let (sender, outcome) = watch::channel(None);
        let span = info_span!("pull", namespace = view.namespace(), package = view.name());
        let task = tokio::spawn(pull.run(sender, self.changed.clone()).instrument(span));
        PullHandle { outcome, _task: AbortOnDropHandle::new(task) }
    }
}

impl Pull {
    /// Tries until it has the image.
    async fn run(self, outcome: watch::Sender<Outcome>, changed: watch::Sender<()>) {
        for failures in 0_u32.. {
            let result = self.attempt().await;
            outcome.send_replace(Some(result.clone()));
            changed.send_replace(());
            let Err(error) = result else { return };
            info!(%error, "cannot pull the image");
            let longest = if error.fault == Fault::Unavailable { MAX_DELAY_IN_OUTAGE } else { MAX_DELAY_AFTER_REFUSAL };
            sleep(retry_delay(FIRST_RETRY_DELAY, longest, failures)).await;
        }
    }

    async fn attempt(&self) -> Result<ImageStatus, TransferError> {
        let Self { context, namespace, deployment, .. } = self;
        if let Some(mistake) = deployment.image_error() {
            return Err(TransferError::invalid(mistake));
        }
        let oci = deployment.image().unwrap_or_default();
        let _own_turn = self.namespace_turns.acquire().await;
        let _turn = self.turns.acquire().await;

        // As for a pod, a missing Secret matters only if the registry wants a login.
        let mut docker_configs = Vec::new();
        let mut notes = String::new();
        for secret in &oci.image_pull_secrets {
            match transfer::read_logins(context, namespace, &secret.name).await? {
                Some(logins) => docker_configs.push(logins),
                None => notes.push_str(&format!("; there is no Secret {} in namespace {namespace}", secret.name)),
            }
        }
        if notes.is_empty() {
            notes.push_str("; check imagePullSecrets");
        }
        let reachable = context.settings.package_registry.as_ref().and_then(|it| it.reachable_name(&oci.image));
        let scratch = tempfile::tempdir()?;
        let digest = if oci.digest.is_empty() { self.known_digest.clone() } else { Some(oci.digest) };
        let request = Transfer {
            alias: reachable.is_some().then(|| oci.image.clone()),
            image: reachable.unwrap_or(oci.image),
            docker_configs,
            insecure_hosts: context.settings.insecure_registries.clone(),
            directory: scratch.path().to_owned(),
            direction: Direction::Pull { digest, sub_path: oci.sub_path },
        };
        match transfer::run(context, namespace, &request).await {
            Ok(image) => Ok(ImageStatus { key: deployment.image_key(), ..image }),
            Err(error) if error.fault == Fault::Denied => {
                Err(TransferError::new(error.fault, format!("{error}{notes}")))
            }
            Err(error) => Err(error),
        }
    }
}

/// The status of a Package that waits for its image. The archive of its last image stays until there is a new one.
fn status_of_pull(view: &PackageView, outcome: &Outcome) -> PackageStatus {
    let status = view.status();
    let deployment = &view.package.spec.deployment;
    let name = match deployment.image() {
        Some(oci) if oci.digest.is_empty() => oci.image,
        Some(oci) => format!("{}@{}", oci.image, oci.digest),
        None => "its image".to_owned(),
    };
    let last = ImageStatus { failed_key: String::new(), ..status.image.clone().unwrap_or_default() };
    let (image, message) = match outcome {
        // A new leader tries again, and the failure stands meanwhile.
        None if status.has_failed_to_pull(deployment) => return status,
        None => (last, format!("pulling {name}")),
        Some(Ok(image)) => (image.clone(), String::new()),
        Some(Err(error)) if error.fault == Fault::Unavailable => (last, format!("waiting to pull {name}: {error}")),
        Some(Err(error)) => {
            (ImageStatus { failed_key: deployment.image_key(), ..last }, format!("cannot pull {name}: {error}"))
        }
    };
    let message = if view.state == BuildState::Failed { status.message.clone() } else { message };
    PackageStatus { image: Some(image), message, buildstatus: view.state, ..status }
}

/// The status of a Package whose image has been replaced by hand with an archive. `None` for any other Package.
fn status_after_image(view: &PackageView) -> Option<PackageStatus> {
    let status = view.package.status.as_ref()?;
    if status.image.is_none() || view.package.spec.deployment.is_image() || !view.has_deployment {
        return None;
    }
    Some(PackageStatus { image: None, buildstatus: BuildState::None, message: String::new(), ..status.clone() })
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use meitner_crds::{Package, condition};
    use serde_json::{from_value, json};

    use super::*;
    use crate::status;

    fn package() -> Package {
        let spec = json!({"deployment": {"oci": {"image": "r.test/a:1"}}});
        from_value(json!({"metadata": {"name": "p"}, "spec": spec, "status": {"buildstatus": "none"}})).unwrap()
    }

    /// The Package once an outcome is written into it.
    fn after(package: Package, outcome: Outcome) -> Package {
        let view = PackageView::of(package.clone());
        let status = status::to_write(&view, status_of_pull(&view, &outcome), Timestamp::UNIX_EPOCH);
        Package { status: status.or(package.status.clone()), ..package }
    }

    fn ready(package: &Package) -> String {
        let ready = condition::find(&package.status.as_ref().unwrap().conditions, condition::READY).unwrap();
        format!("{} {}: {}", ready.status, ready.reason, ready.message)
    }

    #[test]
    fn an_outage_waits_and_a_refusal_fails_until_the_image_is_there() {
        let waiting = after(package(), Some(Err(TransferError::unavailable("down"))));
        assert_eq!(ready(&waiting), "Unknown Pulling: waiting to pull r.test/a:1: down");
        assert!(!waiting.has_failed_to_pull());

        let failed = after(waiting, Some(Err(TransferError::new(Fault::Missing, "absent"))));
        assert_eq!(ready(&failed), "False PullFailed: cannot pull r.test/a:1: absent");
        assert!(failed.has_failed_to_pull());
        assert_eq!(after(failed.clone(), None), failed);

        let key = failed.spec.deployment.image_key();
        let pulled = after(failed, Some(Ok(ImageStatus { key, url: "http://store/a".into(), ..Default::default() })));
        assert_eq!(ready(&pulled), "True NothingToBuild: ");
        assert!(!pulled.awaits_image() && !pulled.has_failed_to_pull());
    }

    #[test]
    fn an_image_is_forgotten_when_an_archive_takes_its_place() {
        let mut package = after(package(), Some(Err(TransferError::invalid("wrong"))));
        assert_eq!(status_after_image(&PackageView::of(package.clone())), None);
        package.spec.deployment = Archive::literal(b"code".into());
        let status = status_after_image(&PackageView::of(package)).unwrap();
        assert_eq!((status.image, status.message.as_str()), (None, ""));
    }
}
