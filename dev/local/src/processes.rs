//! The executor's backend on a laptop: each instance is a child process.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use meitner_catalog::ServedFunction;
use meitner_crds::variables::{self, Source, Variable};
use meitner_crds::{Bundle, ExecutorType, Function};
use meitner_executor::{Backend, Instance, Notice, Notices, Planned, Sharing, StartError};
use meitner_fetcher::{ProcessGroup, load, place, write_files};
use meitner_wire::claim::{Archive, Load, Location};
use meitner_wire::wasm;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{Output, Toolchain};

const MAX_LINE_BYTES: u64 = 16 << 10;

pub struct Processes {
    scratch: PathBuf,
    notices: Notices,
    output: Output,
    /// By a function's revision: its tools and its archive, or why it cannot run here.
    supplies: Mutex<HashMap<String, Supply>>,
    running: Mutex<HashMap<String, AbortOnDropHandle<()>>>,
}

type Supply = Result<(Arc<Toolchain>, PathBuf), String>;

impl Processes {
    pub fn new(scratch: &Path, notices: Notices, output: Output) -> Self {
        Self { scratch: scratch.to_owned(), notices, output, supplies: Mutex::default(), running: Mutex::default() }
    }

    /// Call it for each function before a catalog names it.
    pub fn supply(&self, revision: String, supply: Supply) {
        lock(&self.supplies).insert(revision, supply);
    }

    async fn launch(
        &self,
        served: &ServedFunction,
        toolchain: &Toolchain,
        archive: PathBuf,
    ) -> Result<Instance, StartError> {
        let failed = |error: std::io::Error| StartError::unavailable(format!("cannot start a process: {error}"));
        let (target, spec) = (&served.target, &served.function.spec);
        let bundle = served.release.as_ref().map(|release| release.bundle.clone()).unwrap_or_default();
        let environment = bundle.environment(&spec.environment.name).filter(|_| !spec.is_wasm());
        let environment = environment.map(|it| it.spec.clone()).unwrap_or_default();
        let metadata = json!({"name": target.name, "namespace": target.namespace, "uid": target.revision});
        let request =
            Load { env_version: environment.protocol(), entrypoint: spec.package.function_name.clone(), metadata };

        let home =
            tempfile::Builder::new().prefix(&format!("{}-", target.name)).tempdir_in(&self.scratch).map_err(failed)?;
        let (code, port_file) = (home.path().join(request.default_target()), home.path().join(".port"));
        place(&Archive { location: Location::File(archive), sha256: None }, &code, environment.keeparchive).await?;
        let mut command = toolchain.server().map_err(failed)?;
        let variables = variables(&served.function, &bundle).into_iter();
        let variables = variables.filter_map(|(name, value)| Some((name.clone(), value.or(std::env::var(name).ok())?)));
        if spec.is_wasm() {
            let (files, manifest) = (home.path().join("files"), json!(served.wasm_manifest(variables.collect())));
            let path = format!("{}/{}", request.default_target(), wasm::MANIFEST);
            write_files(&files, &[(path, manifest.to_string().into())].into())?;
            command.env(wasm::FILES_ENV, files);
        } else {
            command.envs(variables);
        }
        command.envs([("RUNTIME_HOST", "127.0.0.1"), ("RUNTIME_PORT", "0"), ("RUNTIME_EXIT_WITH_STDIN", "1")]);
        command.env("RUNTIME_PORT_FILE", &port_file).env("USERFUNCVOL", home.path()).current_dir(home.path());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(failed)?;
        // Waiting for a child closes its input, which would tell it to exit.
        let (group, input) = (ProcessGroup::of(&child), child.stdin.take());
        child.stdout.take().map(|stream| tokio::spawn(print(stream, target.name.clone(), self.output.clone())));
        child.stderr.take().map(|stream| tokio::spawn(print(stream, target.name.clone(), self.output.clone())));

        let loaded = async {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port_in(&port_file).await));
            load(address, &request, &code).await.map(|()| address)
        };
        let address = tokio::select! {
            loaded = loaded => loaded?,
            status = child.wait() => return Err(StartError::broken(format!("its process ended: {}", status.map_err(failed)?))),
        };
        let name = home.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (notices, namespace, instance) = (self.notices.clone(), target.namespace.clone(), name.clone());
        let watch = tokio::spawn(async move {
            let _held = (group, input, home);
            let cause = child
                .wait()
                .await
                .map_or_else(|error| error.to_string(), |status| format!("its process ended: {status}"));
            notices.send(Notice::Died { namespace, name: instance, cause }).ok();
        });
        lock(&self.running).insert(name.clone(), AbortOnDropHandle::new(watch));
        Ok(Instance { name, address, target: target.clone(), inputs: String::new() })
    }
}

impl Backend for Processes {
    type Plan = (ServedFunction, Arc<Toolchain>, PathBuf);
    type Memo = ();

    fn plan(&self, function: &ServedFunction, (): &mut ()) -> Result<Planned<Self::Plan>, StartError> {
        let supply = lock(&self.supplies).get(&function.target.revision).cloned();
        let (toolchain, archive) =
            supply.unwrap_or_else(|| Err("it has not been built".into())).map_err(StartError::broken)?;
        let sharing = match function.function.spec.executor() {
            ExecutorType::Poolmgr => Sharing::Slots,
            ExecutorType::Wasm => Sharing::One,
            ExecutorType::Newdeploy | ExecutorType::Container => Sharing::Scaled,
        };
        Ok(Planned { inputs: String::new(), sharing, plan: (function.clone(), toolchain, archive) })
    }

    async fn start(&self, (function, toolchain, archive): Self::Plan, _size: u32) -> Result<Instance, StartError> {
        let limit = function.function.spec.start_timeout();
        let launched = timeout(limit, self.launch(&function, &toolchain, archive)).await;
        launched.unwrap_or_else(|_| Err(StartError::timed_out(format!("it did not load in {} s", limit.as_secs()))))
    }

    async fn check(&self, instance: &Instance) -> bool {
        TcpStream::connect(instance.address).await.is_ok()
    }

    fn stop(&self, instance: &Instance) {
        lock(&self.running).remove(&instance.name);
    }
}

/// What a function would have in a cluster, and lacks here.
pub fn remarks(function: &Function, bundle: &Bundle) -> Vec<String> {
    let spec = &function.spec;
    let files = (spec.secrets.len() + spec.configmaps.len() > 0)
        .then(|| "its files under /secrets and /configs exist only in a cluster".to_owned());
    let unset = variables(function, bundle)
        .into_iter()
        .filter(|(name, value)| value.is_none() && std::env::var_os(name).is_none());
    files
        .into_iter()
        .chain(unset.map(|(name, _)| format!("{name} comes from the cluster; here, set such variables in your shell")))
        .collect()
}

/// Later ones win. Those that only a cluster knows have no value, and are inherited from the shell.
fn variables(function: &Function, bundle: &Bundle) -> Vec<(String, Option<String>)> {
    let data = |source: &Source<'_>| bundle.config_map(source.name).filter(|_| !source.is_secret)?.data.as_ref();
    let shared = bundle.environment(&function.spec.environment.name).map(|it| &it.spec.runtime.container.0);
    let of_environment =
        |list| shared.and_then(|it| it.get(list)?.as_array()).into_iter().flatten().filter_map(Value::as_object);
    let env_from = of_environment("envFrom").chain(function.spec.env_from.iter().map(|it| &it.0));
    let env = of_environment("env").chain(function.spec.env.iter().map(|it| &it.0));
    let resolved = variables::read(env_from, env).flat_map(|variable| match variable {
        Variable::Given { name, value } => vec![(name.into(), Some(value.into()))],
        Variable::OfPod { name } => vec![(name.into(), None)],
        Variable::Key { name, key, source } => vec![(name.into(), data(&source).and_then(|all| all.get(key).cloned()))],
        Variable::AllKeys { prefix, source } => match data(&source) {
            Some(all) => all.iter().map(|(key, value)| (format!("{prefix}{key}"), Some(value.clone()))).collect(),
            None => vec![(format!("what is in {}", source.name), None)],
        },
    });
    resolved.collect()
}

async fn port_in(file: &Path) -> u16 {
    loop {
        if let Some(port) = std::fs::read_to_string(file).ok().and_then(|text| text.strip_suffix('\n')?.parse().ok()) {
            return port;
        }
        sleep(Duration::from_millis(3)).await;
    }
}

async fn print(stream: impl AsyncRead + Unpin, label: String, output: Output) {
    let (mut stream, mut line) = (BufReader::new(stream), Vec::new());
    while let Ok(1..) = (&mut stream).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await {
        let text = String::from_utf8_lossy(&line);
        output(&label, text.strip_prefix(&wasm::log_prefix(&label)).unwrap_or(&text).trim_end());
        line.clear();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
