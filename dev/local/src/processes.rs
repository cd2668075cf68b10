//! The executor's backend on a laptop: each instance is a child process.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use meitner_catalog::{Catalog, ServedFunction};
use meitner_crds::{Bundle, ExecutorType};
use meitner_executor::{
    Backend, Instance, InstanceOutput, Notice, Notices, OutputSource, Planned, Sharing, StartError,
};
use meitner_fetcher::{ProcessGroup, load, place_over, place_with_dependencies, write_files};
use meitner_logs::LogWriter;
use meitner_wire::api_keys::{KeySource, KeysOrCause};
use meitner_wire::claim::{Archive, Load, Location};
use meitner_wire::digest::sha256_of_json;
use meitner_wire::fetcher::ClaimError;
use meitner_wire::logs::split_prefix;
use meitner_wire::wasm;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStdin};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::builder::{BuildError, LocalBuilder};
use crate::calls::Calls;
use crate::dependency_copies::{DependencyCopies, TakenCopy};
use crate::fixed_ports::FixedPorts;
use crate::message::{Message, Output};
use crate::running::Running;
use crate::scratch::ScratchDirectory;
use crate::secrets::LocalSecrets;
use crate::toolchain::{Toolchain, Toolchains};
use crate::{api_keys, python_packages, variables};

/// Output with no line end is passed on at this length.
const MAX_LINE_BYTES: u64 = 16 << 10;
/// The file in which an environment's server writes the port that it has chosen.
const PORT_FILE: &str = ".port";
/// The file in which an app's environment writes the address of a server that has ignored `$PORT`.
const FIXED_PORT_FILE: &str = ".fixed-port";

pub(crate) struct Processes {
    pub scratch: PathBuf,
    pub toolchains: Arc<Toolchains>,
    pub builder: Arc<LocalBuilder>,
    pub copies: Arc<DependencyCopies>,
    pub fixed_ports: FixedPorts,
    pub secrets: Arc<LocalSecrets>,
    pub calls: Calls,
    pub notices: Notices,
    pub output: Output,
    pub logs: LogWriter,
    /// Says which Release a printed line belongs to.
    pub catalog: watch::Receiver<Arc<Catalog>>,
    /// Each process, by the instance's name.
    pub running: Mutex<HashMap<String, Running>>,
}

/// What a function's process is started with.
#[derive(Clone)]
pub(crate) struct Launch {
    served: ServedFunction,
    variables: Vec<(String, String)>,
    /// A digest of the variables. When it changes, the process is replaced.
    inputs: String,
}

/// An environment's server. Dropping it ends the process and all that it has started, and deletes its files.
struct Server {
    child: Child,
    /// An app's environment has none. It must outlive its input, to end the processes that have left its group.
    _group: Option<ProcessGroup>,
    /// Its end tells the server to exit, even if this process is killed. Waiting for a child would close it.
    _input: Option<ChildStdin>,
    home: ScratchDirectory,
}

/// Takes what one process prints to the terminal and to the kept logs.
#[derive(Clone)]
struct Printer {
    function: String,
    terminal: Output,
    kept: Arc<Mutex<InstanceOutput>>,
}

impl Backend for Processes {
    type Plan = Launch;
    type Memo = ();

    fn plan(&self, function: &ServedFunction, (): &mut ()) -> Result<Planned<Self::Plan>, StartError> {
        let sharing = match function.function.spec.executor() {
            _ if function.function.spec.is_static() => Sharing::One,
            ExecutorType::Poolmgr => Sharing::Slots,
            ExecutorType::Wasm => Sharing::One,
            ExecutorType::Newdeploy | ExecutorType::Container => Sharing::Scaled,
        };
        let bundle = function.release.as_ref().map(|release| release.other_resources.clone()).unwrap_or_default();
        let variables = variables::of(&function.function, &bundle, &self.secrets);
        let variables = variables.ok_or_else(|| StartError::pending("its Secrets are not decrypted yet"))?;
        let inputs = sha256_of_json(&variables);
        Ok(Planned { inputs: inputs.clone(), sharing, plan: Launch { served: function.clone(), variables, inputs } })
    }

    async fn start(&self, plan: Launch, _size: u32) -> Result<Instance, StartError> {
        let served = &plan.served;
        let bundle = served.release.as_ref().map(|release| release.other_resources.clone()).unwrap_or_default();
        let toolchain = self.toolchains.of(&served.function, &bundle).await;
        let toolchain = toolchain.map_err(|why| StartError::unsupported(why.to_string()))?;
        let package = &served.function.spec.package.packageref.name;
        let archives = match self.builder.archives_to_run(package, &served.target.name, &toolchain).await {
            Ok(archives) => archives,
            Err(BuildError::Fetcher(error)) => return Err(error.into()),
            Err(error @ BuildError::Image) => return Err(StartError::unsupported(error.to_string())),
            Err(error) => return Err(StartError::unavailable(error.to_string())),
        };
        let limit = served.function.spec.start_timeout();
        let toolchain = if served.function.spec.is_static() { Toolchain::static_host() } else { toolchain };
        let launch = || async {
            let launched = timeout(limit, self.launch(&plan, &bundle, &toolchain, archives.clone())).await;
            launched.unwrap_or_else(|_| Err(StartError::timed_out(format!("it did not load in {} s", limit.as_secs()))))
        };
        if toolchain.runs_apps() {
            self.fixed_ports.start(served, toolchain.moves_ports(), launch).await
        } else {
            launch().await
        }
    }

    async fn check(&self, instance: &Instance) -> bool {
        TcpStream::connect(instance.address).await.is_ok()
    }

    fn api_keys(&self, source: &KeySource) -> Option<KeysOrCause> {
        api_keys::of(source, &self.secrets)
    }

    fn stop(&self, instance: &Instance) {
        if let Some(running) = self.running.lock().remove(&instance.name) {
            running.stop(&instance.target.name, &self.output);
        }
    }
}

impl Processes {
    /// Unpacks a function, starts its environment's server, and has it load the function, as a pod's fetcher would.
    async fn launch(
        &self,
        Launch { served, variables, inputs }: &Launch,
        bundle: &Bundle,
        toolchain: &Toolchain,
        (archive, dependencies): (Archive, Option<Archive>),
    ) -> Result<Instance, StartError> {
        let target = &served.target;
        let spec = &served.function.spec;
        let environment = if spec.is_hosted() { None } else { bundle.environment(&spec.environment.name) };
        let environment = environment.map(|it| it.spec.clone()).unwrap_or_default();
        let request = Load {
            env_version: environment.protocol(),
            entrypoint: spec.package.function_name.clone(),
            metadata: json!({"name": target.name, "namespace": target.namespace, "uid": target.revision}),
            // Here each process is started for its function, and so has them from the start.
            variables: Default::default(),
        };
        let home = ScratchDirectory::new(&self.scratch, &format!("{}-", target.name)).map_err(cannot_start)?;
        let code = home.path().join(request.default_target());
        let _copy = self.place(&archive, dependencies.as_ref(), toolchain, &code, environment.keeparchive).await?;

        let mut variables = variables.clone();
        if spec.is_hosted() {
            // A module gets its variables from its manifest, and a host gets none of them.
            let manifest = if spec.is_static() {
                json!(served.site_manifest())
            } else {
                json!(served.wasm_manifest(variables.into_iter().collect()).with_calls(&self.calls.access(served)))
            };
            let files = home.path().join("files");
            let path = format!("{}/{}", request.default_target(), wasm::MANIFEST);
            write_files(&files, &[(path, manifest.to_string().into())].into())?;
            variables = vec![(wasm::FILES_ENV.into(), files.to_string_lossy().into_owned())];
        } else {
            let of_state = self.calls.prepare_state(served, home.path())?;
            variables = [self.calls.variables(served), of_state, variables].concat();
        }
        let printer = self.printer(served);
        let mut server = self.spawn(&printer, toolchain, variables, home).map_err(cannot_start)?;
        let loaded = async {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port_in(&server.home.path().join(PORT_FILE)).await));
            load(address, &request, &code, spec.start_timeout()).await.map(|()| address)
        };
        let address = tokio::select! {
            loaded = loaded => loaded?,
            cause = ended(&mut server.child) => return Err(StartError::broken(cause)),
        };

        let name = server.home.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let instance = Instance { name: name.clone(), address, target: target.clone(), inputs: inputs.clone() };
        let fixed = std::fs::read_to_string(server.home.path().join(FIXED_PORT_FILE)).ok();
        let port = fixed.and_then(|text| Some(self.fixed_ports.hold(&instance, text.parse().ok()?)));
        let notices = self.notices.clone();
        let namespace = target.namespace.clone();
        let home = server.home.path().to_owned();
        let owner = tokio::spawn(async move {
            let cause = ended(&mut server.child).await;
            drop((server, port));
            printer.kept.lock().notice(&printer.function, &cause);
            // With no executor left, nobody needs to know.
            let _ = notices.send(Notice::Died { namespace, name, cause });
        });
        self.running.lock().insert(instance.name.clone(), Running::new(owner, &home, &environment));
        Ok(instance)
    }

    /// Puts code and its dependencies at `target`. It returns the copy of the dependencies, if it has taken one.
    async fn place(
        &self,
        code: &Archive,
        dependencies: Option<&Archive>,
        toolchain: &Toolchain,
        target: &Path,
        keep_archive: bool,
    ) -> Result<Option<TakenCopy>, ClaimError> {
        match dependencies {
            Some(packages) if toolchain.is_python() => python_packages::place_with_link(code, packages, target).await?,
            Some(Archive { location: Location::File(file), .. }) => {
                let copy = self.copies.take(file).await?;
                place_over(code, &copy.files(), target).await?;
                return Ok(Some(copy));
            }
            _ => place_with_dependencies(code, dependencies, target, keep_archive).await?,
        }
        Ok(None)
    }

    fn printer(&self, served: &ServedFunction) -> Printer {
        let source = OutputSource {
            namespace: served.target.namespace.clone(),
            preview: served.release.as_ref().and_then(|release| release.preview_key()).map(|key| key.track.to_string()),
            pod: String::new(),
            revision: Some(served.target.revision.clone()),
        };
        let kept = InstanceOutput::new(self.logs.clone(), self.catalog.clone(), source);
        Printer {
            function: served.target.name.clone(),
            terminal: self.output.clone(),
            kept: Arc::new(Mutex::new(kept)),
        }
    }

    /// Starts an environment's server on a port of its own choice.
    fn spawn(
        &self,
        printer: &Printer,
        toolchain: &Toolchain,
        variables: Vec<(String, String)>,
        home: ScratchDirectory,
    ) -> io::Result<Server> {
        let mut child = toolchain
            .server(variables)?
            .envs([("RUNTIME_HOST", "127.0.0.1"), ("RUNTIME_PORT", "0"), ("RUNTIME_EXIT_WITH_STDIN", "1")])
            .env("RUNTIME_PORT_FILE", home.path().join(PORT_FILE))
            .env(meitner_env_app::FIXED_PORT_FILE_ENV, home.path().join(FIXED_PORT_FILE))
            .env("USERFUNCVOL", home.path())
            .current_dir(home.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()?;
        if let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) {
            tokio::spawn(printer.clone().print(stdout));
            tokio::spawn(printer.clone().print(stderr));
        }
        let group = if toolchain.runs_apps() { None } else { Some(ProcessGroup::of(&child)) };
        Ok(Server { _group: group, _input: child.stdin.take(), child, home })
    }
}

fn cannot_start(error: io::Error) -> StartError {
    StartError::unavailable(format!("cannot start a process: {error}"))
}

/// Waits for a process to end, and says how it did.
async fn ended(child: &mut Child) -> String {
    match child.wait().await {
        Ok(status) => format!("its process ended: {status}"),
        Err(error) => format!("its process is lost: {error}"),
    }
}

/// Waits until a server has written its whole port.
async fn port_in(file: &Path) -> u16 {
    loop {
        if let Some(port) = std::fs::read_to_string(file).ok().and_then(|text| text.strip_suffix('\n')?.parse().ok()) {
            return port;
        }
        sleep(Duration::from_millis(3)).await;
    }
}

impl Printer {
    async fn print(self, stream: impl AsyncRead + Unpin) {
        let host_prefix = wasm::log_prefix(&self.function);
        let mut stream = BufReader::new(stream);
        let mut bytes = Vec::new();
        while let Ok(1..) = (&mut stream).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await {
            let text = String::from_utf8_lossy(&bytes);
            let printed = text.strip_prefix(&host_prefix).unwrap_or(&text).trim_end();
            self.kept.lock().push(&self.function, meitner_logs::now(), printed);
            (self.terminal)(Message::Printed {
                label: self.function.clone(),
                line: split_prefix(printed).1.to_owned(),
            });
            bytes.clear();
        }
    }
}
