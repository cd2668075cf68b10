//! Installs the bundled environments, once for each user.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use meitner_crds::{Bundle, Function};
use meitner_fetcher::{ProcessGroup, close_executable};
use meitner_wire::digest::sha256_of_json;
use parking_lot::Mutex;
use tokio::process::Command;
use tokio::time::Instant;

use crate::language::{Language, NODE_APPS, NeedsCluster, Runner, STATIC, Tool};
use crate::message::{Message, Output};

/// The hidden subcommand by which this program is the environment for executables.
pub const BINARY_SUBCOMMAND: &str = "env-binary";
/// The same for the environment for apps.
pub const APP_SUBCOMMAND: &str = "env-app";
/// The file that Node loads before an app.
const NODE_PRELOAD_FILE: &str = "loopback.cjs";
/// How long a failure is remembered, so that a hundred functions do not each try a failing installation.
const RETRY_DELAY: Duration = Duration::from_secs(10);

/// An environment that is installed and ready to run.
pub(crate) struct Toolchain {
    language: &'static Language,
    /// Its files, with the builder's `build` command.
    pub directory: PathBuf,
}

/// Why a function cannot run on this machine. The message says what to install.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ToolchainError {
    #[error(transparent)]
    NeedsCluster(#[from] NeedsCluster),
    #[error("`meitner-wasm` is not on the PATH; in Meitner's checkout, run `cargo install --path runtime/wasm`")]
    NoWasmHost,
    #[error("`{program}` is not on the PATH; install {requirement}")]
    NoProgram { program: &'static str, requirement: &'static str },
    #[error("`{} {}` gives {found:?}; install {}", .tool.program, .tool.version_argument, .tool.requirement)]
    TooOld { tool: Tool, found: String },
    #[error("cannot install the {name} environment, which needs {requirement}, and the network once:\n{output}")]
    Installation { name: &'static str, requirement: &'static str, output: String },
    #[error("cannot install its environment: {0}")]
    Io(#[from] io::Error),
}

type Outcome = Result<Arc<Toolchain>, Arc<ToolchainError>>;
/// A language's last outcome, and its time. The lock is held during an installation.
type Slot = tokio::sync::Mutex<Option<(Outcome, Instant)>>;

pub(crate) struct Toolchains {
    cache: PathBuf,
    slots: Mutex<HashMap<&'static Language, Arc<Slot>>>,
    output: Output,
}

impl Toolchains {
    pub fn new(cache: PathBuf, output: Output) -> Self {
        Self { cache, slots: Mutex::default(), output }
    }

    /// The toolchain that builds and runs a function, which is installed if this is its first use.
    pub async fn of(&self, function: &Function, bundle: &Bundle) -> Outcome {
        let language = Language::of(function, bundle).map_err(|error| Arc::new(error.into()))?;
        let slot = self.slots.lock().entry(language).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some((outcome, at)) = &*slot
            && (outcome.is_ok() || at.elapsed() < RETRY_DELAY)
        {
            return outcome.clone();
        }
        let outcome = self.prepare(language).await.map(Arc::new).map_err(Arc::new);
        *slot = Some((outcome.clone(), Instant::now()));
        outcome
    }

    async fn prepare(&self, language: &'static Language) -> Result<Toolchain, ToolchainError> {
        if language.runner == Runner::Wasm && wasm_host().is_none() {
            return Err(ToolchainError::NoWasmHost);
        }
        let version = match language.tool {
            Some(tool) => version(tool).await?,
            None => (0, 0),
        };
        let directory =
            self.cache.join(format!("{}-{:.16}", language.name, sha256_of_json(&(files(language), version))));
        if !directory.exists() {
            self.install(language, &directory).await?;
        }
        Ok(Toolchain { language, directory })
    }

    /// Installs an environment. Its directory appears whole or not at all, so two processes at once do no harm.
    async fn install(&self, language: &Language, directory: &Path) -> Result<(), ToolchainError> {
        std::fs::create_dir_all(&self.cache)?;
        let draft = tempfile::tempdir_in(&self.cache)?;
        for (name, text) in files(language) {
            let path = draft.path().join(name);
            let mut file = File::create(&path)?;
            file.write_all(text.as_bytes())?;
            close_executable(file, &path)?;
        }
        std::fs::set_permissions(draft.path().join("build"), PermissionsExt::from_mode(0o755))?;
        if let (Runner::Script { install, .. }, Some(tool)) = (&language.runner, language.tool) {
            let line = "installing this environment's dependencies, once".into();
            (self.output)(Message::Printed { label: language.name.into(), line });
            install_dependencies(language.name, install, tool.requirement, draft.path()).await?;
        }
        match std::fs::rename(draft.path(), directory) {
            Err(_) if directory.exists() => Ok(()),
            renamed => Ok(renamed?),
        }
    }
}

impl Toolchain {
    /// What serves a static site, whichever toolchain has built it. It has no files.
    pub fn static_host() -> Arc<Self> {
        Arc::new(Self { language: &STATIC, directory: PathBuf::new() })
    }

    /// The command that starts the environment's server, with a function's variables.
    pub fn server(&self, variables: Vec<(String, String)>) -> io::Result<Command> {
        let (program, argument) = match (&self.language.runner, self.language.tool) {
            (Runner::Wasm, _) => (wasm_host().ok_or(ErrorKind::NotFound)?, None),
            (Runner::Static, _) => (std::env::current_exe()?, Some(meitner_wire::site::SUBCOMMAND.into())),
            (Runner::App, _) => (std::env::current_exe()?, Some(APP_SUBCOMMAND.into())),
            (Runner::Script { file, .. }, Some(tool)) => (tool.program.into(), Some(self.directory.join(file))),
            (Runner::Script { .. } | Runner::Binary, _) => (std::env::current_exe()?, Some(BINARY_SUBCOMMAND.into())),
        };
        let mut command = Command::new(program);
        command.args::<_, PathBuf>(argument).envs(variables.iter().cloned());
        if self.moves_ports() {
            let own = variables.into_iter().rfind(|(name, _)| name == "NODE_OPTIONS").map(|(_, value)| value);
            let given = own.or_else(|| std::env::var("NODE_OPTIONS").ok()).unwrap_or_default();
            let path =
                self.directory.join(NODE_PRELOAD_FILE).to_string_lossy().replace('\\', r"\\").replace('"', "\\\"");
            command.env("NODE_OPTIONS", format!("--require \"{path}\" {given}"));
        }
        Ok(command)
    }

    /// Whether its functions are Python's, be they handlers or apps.
    pub fn is_python(&self) -> bool {
        self.language.name == "python"
    }

    /// Whether its functions are servers of their own.
    pub fn runs_apps(&self) -> bool {
        self.language.runner == Runner::App
    }

    /// Whether such a server is moved to `$PORT` when its own port is taken.
    pub fn moves_ports(&self) -> bool {
        *self.language == NODE_APPS
    }
}

/// What is installed for a language. An app needs only the builder's command.
fn files(language: &Language) -> Vec<(&'static str, &'static str)> {
    let mut files = language.files.to_vec();
    if language.runner == Runner::App {
        files.retain(|(name, _)| *name == "build");
        files.push((NODE_PRELOAD_FILE, meitner_env_app::NODE_PRELOAD));
    }
    files
}

/// The tool's major and minor version, if it is new enough.
async fn version(tool: Tool) -> Result<(u32, u32), ToolchainError> {
    let Tool { program, version_argument, requirement, min_version } = tool;
    let output = Command::new(program).arg(version_argument).stdin(Stdio::null()).output().await;
    let output = output.map_err(|_| ToolchainError::NoProgram { program, requirement })?;
    let text = String::from_utf8_lossy(&output.stdout);
    let mut numbers =
        text.split(|character: char| !character.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    match numbers.next().zip(numbers.next()) {
        Some(version) if version >= min_version => Ok(version),
        _ => Err(ToolchainError::TooOld { tool, found: text.trim().to_owned() }),
    }
}

async fn install_dependencies(
    name: &'static str,
    install: &'static str,
    requirement: &'static str,
    directory: &Path,
) -> Result<(), ToolchainError> {
    let mut words = install.split(' ');
    let program = words.next().unwrap_or_default();
    let mut command = Command::new(program);
    command.args(words).current_dir(directory).process_group(0);
    let child = match command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(ToolchainError::NoProgram { program, requirement });
        }
        spawned => spawned?,
    };
    let _group = ProcessGroup::of(&child);
    let ended = child.wait_with_output().await?;
    if ended.status.success() {
        return Ok(());
    }
    let output = String::from_utf8_lossy(&ended.stderr).trim().to_owned();
    Err(ToolchainError::Installation { name, requirement, output })
}

/// The WebAssembly host: beside this program, or on the PATH.
fn wasm_host() -> Option<PathBuf> {
    let beside = std::env::current_exe().ok().and_then(|own| Some(own.parent()?.to_owned()));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = beside.into_iter().chain(std::env::split_paths(&path));
    directories.map(|directory| directory.join(meitner_wire::wasm::PROGRAM)).find(|program| program.is_file())
}
