//! Installs the bundled environments, once for each user.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use meitner_crds::{Bundle, Function};
use meitner_fetcher::ProcessGroup;
use meitner_wire::digest::sha256_of_json;
use parking_lot::Mutex;
use tokio::process::Command;
use tokio::time::Instant;

use crate::language::{Interpreter, Language, NeedsCluster, WASM};
use crate::message::{Message, Output};

/// The hidden subcommand by which this program is the environment for executables.
pub const BINARY_SUBCOMMAND: &str = "env-binary";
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
    #[error("`{program} --version` gives {found:?}; install {requirement}")]
    TooOld { program: &'static str, found: String, requirement: &'static str },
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
        if *language == WASM && wasm_host().is_none() {
            return Err(ToolchainError::NoWasmHost);
        }
        let version = match &language.interpreter {
            Some(interpreter) => version(interpreter).await?,
            None => (0, 0),
        };
        let directory =
            self.cache.join(format!("{}-{:.16}", language.name, sha256_of_json(&(language.files, version))));
        if !directory.exists() {
            self.install(language, &directory).await?;
        }
        Ok(Toolchain { language, directory })
    }

    /// Installs an environment. Its directory appears whole or not at all, so two processes at once do no harm.
    async fn install(&self, language: &Language, directory: &Path) -> Result<(), ToolchainError> {
        std::fs::create_dir_all(&self.cache)?;
        let draft = tempfile::tempdir_in(&self.cache)?;
        for (name, text) in language.files {
            std::fs::write(draft.path().join(name), text)?;
        }
        std::fs::set_permissions(draft.path().join("build"), PermissionsExt::from_mode(0o755))?;
        if let Some(interpreter) = &language.interpreter {
            let line = "installing this environment's dependencies, once".into();
            (self.output)(Message::Printed { label: language.name.into(), line });
            install_dependencies(language.name, interpreter, draft.path()).await?;
        }
        match std::fs::rename(draft.path(), directory) {
            Err(_) if directory.exists() => Ok(()),
            renamed => Ok(renamed?),
        }
    }
}

impl Toolchain {
    /// The command that starts the environment's server.
    pub fn server(&self) -> io::Result<Command> {
        if *self.language == WASM {
            return Ok(Command::new(wasm_host().ok_or(ErrorKind::NotFound)?));
        }
        let (program, argument) = match &self.language.interpreter {
            Some(interpreter) => (interpreter.program.into(), self.directory.join(interpreter.server)),
            None => (std::env::current_exe()?, BINARY_SUBCOMMAND.into()),
        };
        let mut command = Command::new(program);
        command.arg(argument);
        Ok(command)
    }
}

/// The interpreter's major and minor version, if it is new enough.
async fn version(interpreter: &Interpreter) -> Result<(u32, u32), ToolchainError> {
    let &Interpreter { program, requirement, min_version, .. } = interpreter;
    let output = Command::new(program).arg("--version").stdin(Stdio::null()).output().await;
    let output = output.map_err(|_| ToolchainError::NoProgram { program, requirement })?;
    let text = String::from_utf8_lossy(&output.stdout);
    let mut numbers =
        text.split(|character: char| !character.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    match numbers.next().zip(numbers.next()) {
        Some(version) if version >= min_version => Ok(version),
        _ => Err(ToolchainError::TooOld { program, found: text.trim().to_owned(), requirement }),
    }
}

async fn install_dependencies(
    name: &'static str,
    interpreter: &Interpreter,
    directory: &Path,
) -> Result<(), ToolchainError> {
    let requirement = interpreter.requirement;
    let mut words = interpreter.install.split(' ');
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
