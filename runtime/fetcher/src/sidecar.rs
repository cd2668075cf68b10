//! What a pod holds, and the work that a claim sets off.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use meitner_wire::calls::RELAY_PORT;
use meitner_wire::claim::{Archive, Claim, FunctionClaim, Work};
use meitner_wire::digest::sha256;
use meitner_wire::fetcher::{
    BUSY_MARK, BuildProgress, ClaimError, Fault, Flags, HeldClaim, Phase, Startup, State, VARIABLES_MARK,
};
use meitner_wire::seal::{ClaimOpener, pod_token};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{SetOnce, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::calls::Relay;
use crate::child::{self, ChildServer};
use crate::place::{path_under, remove};
use crate::prefetch::Prefetch;
use crate::runtime::{connect_when_up, specialize};
use crate::{cannot, place_over, place_with_dependencies, relay, write_files};

/// How often a loaded runtime is looked at, which is shorter than any restart of a container.
const RUNTIME_WATCH_INTERVAL: Duration = Duration::from_millis(200);
const STARTUP_RETRY_INTERVAL: Duration = Duration::from_secs(3);
const MAX_TIMEOUT_SECONDS: u64 = 24 * 60 * 60;
/// Tells a restarted fetcher that the runtime beside it may already be loaded.
const LOADED_MARK: &str = ".meitner-loaded";

/// The claims that one pod has taken.
pub struct Sidecar {
    flags: Flags,
    token: String,
    opener: Mutex<ClaimOpener>,
    holds: Mutex<BTreeMap<String, Hold>>,
    prefetch: Mutex<Option<Prefetch>>,
    pub(crate) calls: Arc<Relay>,
    /// Whether the pod is as it was before its first proof. It is locked during each.
    is_clean: tokio::sync::Mutex<bool>,
    /// Set when the executor has said that the pod may stop.
    pub(crate) released: SetOnce<()>,
}

/// One of those claims, and how far its work is.
struct Hold {
    labels: BTreeMap<String, String>,
    phase: watch::Receiver<Phase>,
    build: Option<watch::Receiver<BuildProgress>>,
}

impl Sidecar {
    /// Makes the sidecar of the pod with this UID, and begins on the startup claim if there is one.
    pub fn start(flags: Flags, pod_uid: &str) -> Result<Arc<Self>, ClaimError> {
        let opener = Mutex::new(ClaimOpener::new(flags.trusted.clone(), pod_uid.into())?);
        let sidecar = Arc::new(Self {
            flags,
            token: pod_token(pod_uid),
            opener,
            holds: Mutex::default(),
            prefetch: Mutex::default(),
            calls: Arc::default(),
            is_clean: true.into(),
            released: SetOnce::new(),
        });
        let json = match &sidecar.flags.startup {
            None => return Ok(sidecar),
            Some(Startup::Inline(json)) => json.clone().into_bytes(),
            Some(Startup::File(path)) => std::fs::read(path).map_err(cannot("read", path))?,
        };
        let claim = serde_json::from_slice(&json).map_err(|error: serde_json::Error| {
            ClaimError::platform(format!(
                "the startup claim is not valid at line {}, column {}",
                error.line(),
                error.column()
            ))
        });
        let Claim { id, labels, work: Work::Function(function) } = claim? else {
            return Err(ClaimError::platform("the startup claim must be a function's"));
        };
        let (report, phase) = watch::channel(Phase::Working);
        sidecar.holds.lock().insert(id, Hold { labels, phase, build: None });
        tokio::spawn(sidecar.clone().keep_loaded(function, report));
        Ok(sidecar)
    }

    /// Whether a caller's bearer token is this pod's.
    pub(crate) fn admits(&self, token: &[u8]) -> bool {
        // Comparing digests leaks nothing through timing.
        sha256(token) == sha256(&self.token)
    }

    /// The state, less what the pod holds.
    pub(crate) fn key(&self) -> State {
        let takes_variables = Some(self.has_mark(VARIABLES_MARK));
        State {
            key: self.opener.lock().key(),
            holds: Vec::new(),
            build: None,
            grant: None,
            busy: false,
            takes_variables,
        }
    }

    fn has_mark(&self, name: &str) -> bool {
        self.flags.code_dir.join(name).symlink_metadata().is_ok()
    }

    pub(crate) fn state(&self) -> State {
        let brief = self.key();
        let holds = self.holds.lock();
        let held = |(id, hold): (&String, &Hold)| HeldClaim {
            id: id.clone(),
            labels: hold.labels.clone(),
            phase: hold.phase.borrow().clone(),
        };
        let build = holds.values().find_map(|hold| Some(hold.build.as_ref()?.borrow().clone()));
        let busy = self.has_mark(BUSY_MARK);
        State { grant: self.calls.held(), holds: holds.iter().map(held).collect(), build, busy, ..brief }
    }

    /// Whether the pod can serve. It says no more than that the startup claim failed, as this answer needs no token.
    pub(crate) async fn readiness(&self) -> Result<(), &'static str> {
        if self.flags.startup.is_some() {
            return match self.holds.lock().values().next().map(|hold| hold.phase.borrow().clone()) {
                Some(Phase::Done) => Ok(()),
                Some(Phase::Failed(_)) => Err("the function failed to load; the fetcher's log says why"),
                _ => Err("the function is loading"),
            };
        }
        // A loaded runtime may be too busy to accept, and that is no reason to take it out of service.
        let loaded = self.holds.lock().values().any(|hold| *hold.phase.borrow() == Phase::Done);
        match self.runtime_listens().await {
            Some(true) => Ok(()),
            None if loaded => Ok(()),
            _ => Err("the runtime is not listening"),
        }
    }

    /// Opens a claim, and returns when its function is loaded or its build has begun.
    pub(crate) async fn claim(self: &Arc<Self>, sealed: &[u8]) -> Result<(), ClaimError> {
        let claim = self.opener.lock().open(sealed)?;
        if claim.work == Work::Forget {
            return self.forget(&claim.id);
        }
        if let Work::Proof(function) = &claim.work {
            return self.prove(&claim.id, function).await;
        }
        if let Work::Prefetch(dependencies) = claim.work {
            return self.begin_prefetch(dependencies);
        }
        let is_build = matches!(claim.work, Work::Build(_));
        let mut phase = self.take(claim)?;
        if is_build {
            return Ok(());
        }
        match phase.wait_for(|phase| *phase != Phase::Working).await.as_deref() {
            Ok(Phase::Failed(failure)) => Err(failure.clone()),
            Ok(_) => Ok(()),
            Err(_) => Err(ClaimError::platform("the fetcher lost track of the claim")),
        }
    }

    /// Begins to unpack dependencies in a free pod, in place of any others that it has.
    fn begin_prefetch(&self, dependencies: Archive) -> Result<(), ClaimError> {
        let holds = self.holds.lock();
        if !holds.is_empty() {
            return Err(ClaimError::new(Fault::Taken, "the pod is taken"));
        }
        let mut prefetch = self.prefetch.lock();
        if let Some(other) = prefetch.take_if(|prefetch| !prefetch.is_of(&dependencies)) {
            tokio::spawn(other.discard());
        }
        prefetch.get_or_insert_with(|| Prefetch::start(dependencies, &self.flags.code_dir));
        Ok(())
    }

    /// Loads a function into a child of the runtime, and then removes all trace of it.
    ///
    /// If some trace stays, the next proof is refused, as what one function has left could make another load.
    async fn prove(&self, id: &str, function: &FunctionClaim) -> Result<(), ClaimError> {
        let mut is_clean = self.is_clean.lock().await;
        let limit = Duration::from_secs(function.timeout_seconds.min(MAX_TIMEOUT_SECONDS));
        let parent = timeout(limit, child::parent_of(self.runtime(), &self.flags.code_dir)).await;
        let parent = parent.map_err(|_| ClaimError::platform("the runtime did not start to listen"))??;
        let prefetch = self.prefetch.lock().take();
        if let Some(prefetch) = prefetch {
            prefetch.discard().await;
        }
        let directories = [&self.flags.code_dir, &self.flags.secrets_dir, &self.flags.configs_dir];
        {
            let mut holds = self.holds.lock();
            if !*is_clean || holds.keys().any(|held| held != id) {
                return Err(ClaimError::new(Fault::Taken, "the pod is taken"));
            }
            // What is there before the first proof is the pod's own, such as an init container's, and must not be deleted.
            if !directories.into_iter().all(|directory| child::is_empty(directory)) {
                let fault = if holds.is_empty() { Fault::Unsupported } else { Fault::Taken };
                return Err(ClaimError::new(fault, "the pod's directories are not empty"));
            }
            let (_, phase) = watch::channel(Phase::Done);
            holds.insert(id.to_owned(), Hold { labels: BTreeMap::new(), phase, build: None });
        }
        *is_clean = false;
        let server = ChildServer::start(parent, limit).await?;
        let loaded = self.load_into(server.address, function).await;
        self.calls.revoke();
        *is_clean = server.stop().await;
        directories.into_iter().for_each(|directory| child::empty(directory));
        loaded
    }

    fn forget(&self, id: &str) -> Result<(), ClaimError> {
        if self.flags.infinite && self.holds.lock().remove(id).is_some() {
            remove(&path_under(&self.flags.secrets_dir, id)?);
            remove(&path_under(&self.flags.code_dir, id)?);
        }
        Ok(())
    }

    /// Begins a claim's work, unless it is a repeat. The work has a task of its own, so it outlives a claimant that
    /// hangs up.
    fn take(self: &Arc<Self>, Claim { id, labels, work }: Claim) -> Result<watch::Receiver<Phase>, ClaimError> {
        let mut holds = self.holds.lock();
        let shared = self.flags.infinite && self.flags.startup.is_none() && matches!(work, Work::Function(_));
        match holds.get(&id) {
            // A shared pod is not replaced when one function fails in it, so that function may try again.
            Some(hold) if shared && matches!(*hold.phase.borrow(), Phase::Failed(_)) => {}
            Some(hold) => return Ok(hold.phase.clone()),
            None if !shared && !holds.is_empty() => return Err(ClaimError::new(Fault::Taken, "the pod is taken")),
            None => {}
        }
        let (report, phase) = watch::channel(Phase::Working);
        let (progress, build) = watch::channel(BuildProgress::default());
        let build = if matches!(work, Work::Build(_)) { Some(build) } else { None };
        holds.insert(id, Hold { labels, phase: phase.clone(), build });
        let sidecar = self.clone();
        tokio::spawn(async move {
            let result = match &work {
                Work::Function(function) => sidecar.load(function).await.inspect_err(|failure| eprintln!("{failure}")),
                Work::Build(build) => relay::build(build, sidecar.runtime(), &sidecar.flags.code_dir, &progress).await,
                Work::Proof(_) | Work::Prefetch(_) | Work::Forget => Ok(()),
            };
            report.send_replace(result.map_or_else(Phase::Failed, |()| Phase::Done));
        });
        Ok(phase)
    }

    async fn load(&self, function: &FunctionClaim) -> Result<(), ClaimError> {
        self.load_into(self.runtime(), function).await
    }

    async fn load_into(&self, runtime: SocketAddr, function: &FunctionClaim) -> Result<(), ClaimError> {
        let seconds = function.timeout_seconds.min(MAX_TIMEOUT_SECONDS);
        let deadline = Instant::now() + Duration::from_secs(seconds);
        let late = |fault, what: &str| ClaimError::new(fault, format!("{what} in {seconds} s"));
        let target = function.target.as_deref().unwrap_or(function.load.default_target());
        let code = path_under(&self.flags.code_dir, target)?;

        let placed = timeout_at(deadline, self.place_code(function, &code)).await;
        placed.map_err(|_| late(Fault::Platform, "the archive did not arrive"))??;
        // A function that makes no calls must still load if something of its own has the port.
        if let Some(access) = &function.calls
            && let Err(error) = self.calls.open(RELAY_PORT, access).await
        {
            eprintln!("MEITNER_URL will not work: cannot listen on port {RELAY_PORT}: {error}");
        }
        write_files(&self.flags.secrets_dir, &function.secrets)?;
        write_files(&self.flags.configs_dir, &function.configs)?;
        write_files(&self.flags.code_dir, &function.beside_code)?;
        let stream = timeout_at(deadline, connect_when_up(runtime)).await;
        let stream = stream.map_err(|_| late(Fault::RuntimeDied, "the runtime did not start to listen"))?;
        if !function.load.variables.is_empty() && !self.has_mark(VARIABLES_MARK) {
            return Err(ClaimError::platform("the pod's runtime does not take variables with a claim"));
        }
        let loaded = timeout_at(deadline, specialize(stream, &function.load, &code, deadline - Instant::now())).await;
        loaded.map_err(|_| late(Fault::RuntimeDied, "the runtime did not finish loading"))?
    }

    /// Puts a function's files at `target`, over prefetched dependencies if those are its own.
    async fn place_code(&self, function: &FunctionClaim, target: &Path) -> Result<(), ClaimError> {
        let dependencies = function.dependencies.as_ref();
        let prefetch = self.prefetch.lock().take();
        if let Some(prefetch) = prefetch {
            if dependencies.is_none_or(|wanted| !prefetch.is_of(wanted)) {
                tokio::spawn(prefetch.discard());
            } else if let Some(files) = prefetch.files().await {
                return place_over(&function.archive, files.path(), target).await;
            }
        }
        place_with_dependencies(&function.archive, dependencies, target, function.keep_archive).await
    }

    /// Loads the startup claim whenever the runtime is empty. In a Deployment, containers restart one by one.
    async fn keep_loaded(self: Arc<Self>, function: FunctionClaim, report: watch::Sender<Phase>) {
        let mark = self.flags.code_dir.join(LOADED_MARK);
        let mut was_loaded = mark.exists() && self.runtime_listens().await != Some(false);
        loop {
            let result = match self.load(&function).await {
                // Most runtimes refuse to load twice.
                Err(failure) if failure.fault == Fault::Code && was_loaded => Ok(()),
                result => result,
            };
            was_loaded = false;
            let Err(failure) = result else {
                if let Err(error) = std::fs::write(&mark, "") {
                    eprintln!("cannot write {}: {error}", mark.display());
                }
                report.send_replace(Phase::Done);
                self.runtime_gone().await;
                eprintln!("the runtime stopped; the function will be loaded again when it is back");
                std::fs::remove_file(&mark).ok();
                report.send_replace(Phase::Working);
                continue;
            };
            eprintln!("{failure}");
            let is_final = failure.fault == Fault::Code;
            report.send_replace(Phase::Failed(failure));
            if is_final {
                self.runtime_gone().await;
            }
            sleep(STARTUP_RETRY_INTERVAL).await;
        }
    }

    /// Returns when no function can need the sidecar. In a pod that is stopping, the last requests may still make calls.
    pub async fn unneeded(&self) {
        if self.calls.is_open() {
            self.runtime_gone().await;
        }
    }

    async fn runtime_gone(&self) {
        while self.runtime_listens().await != Some(false) {
            sleep(RUNTIME_WATCH_INTERVAL).await;
        }
    }

    /// Whether the runtime takes a connection, or `None` if it neither accepts nor refuses.
    async fn runtime_listens(&self) -> Option<bool> {
        match timeout(Duration::from_millis(500), TcpStream::connect(self.runtime())).await.ok()? {
            Ok(_) => Some(true),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => Some(false),
            Err(_) => None,
        }
    }

    fn runtime(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.flags.runtime_port).into()
    }
}
