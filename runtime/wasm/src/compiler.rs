//! From a module's file to a program that is ready to instantiate.
//!
//! A child process compiles, so a module that exhausts the compiler takes no other function with it.

use std::collections::HashMap;
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::sync::{Arc, Weak};

use meitner_wire::digest::sha256;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::process::Command;
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;
use wasmtime::component::Component;
use wasmtime::{Engine, Module, Precompiled, bail, ensure, format_err};

use crate::{command, component, engine, limits};

pub const SUBCOMMAND: &str = "compile";
const MAX_MODULE_BYTES: u64 = 128 << 20;
const MAX_COMPILATIONS: usize = 2;
const MAGIC: &[u8] = b"\0asm";
/// What follows the magic number and the version in a component.
const COMPONENT_LAYER: &[u8] = &[1, 0];

pub enum Program {
    Component(component::Program),
    Command(command::Program),
}

/// A program that functions with equal modules share.
pub type SharedProgram = Arc<OnceCell<Program>>;

pub struct Compiler {
    engine: Engine,
    permits: Semaphore,
    /// The programs in use, by the module's digest.
    known: Mutex<HashMap<String, Weak<OnceCell<Program>>>>,
}

impl Compiler {
    pub fn new(engine: Engine) -> Self {
        Self { engine, permits: Semaphore::new(MAX_COMPILATIONS), known: Mutex::default() }
    }

    /// Compiles a module, unless an equal one is loaded. The cell that it returns is full.
    pub async fn program(&self, module: &Path) -> wasmtime::Result<SharedProgram> {
        let path = module.to_owned();
        let digest = spawn_blocking(move || read(&path).map(sha256)).await??;
        let shared = {
            let mut known = self.known.lock();
            known.retain(|_, program| program.strong_count() > 0);
            let shared = known.get(&digest).and_then(Weak::upgrade).unwrap_or_default();
            known.insert(digest, Arc::downgrade(&shared));
            shared
        };
        shared.get_or_try_init(|| self.compile(module)).await?;
        Ok(shared)
    }

    async fn compile(&self, module: &Path) -> wasmtime::Result<Program> {
        let _permit = self.permits.acquire().await?;
        let artifact = tempfile::NamedTempFile::new()?;
        let mut child = Command::new(std::env::current_exe()?);
        child.arg(SUBCOMMAND).args([module, artifact.path()]).stdin(Stdio::null()).kill_on_drop(true);
        let output = child.output().await?;
        match output.status.code() {
            Some(0) => {}
            Some(_) => bail!("{}", String::from_utf8_lossy(&output.stderr).trim()),
            None => bail!("the compiler ran out of memory, or crashed ({})", output.status),
        }
        let engine = self.engine.clone();
        spawn_blocking(move || open(&engine, artifact.path())).await?
    }
}

/// Maps a compiled file, and links it. The file stays mapped after it is deleted.
#[expect(unsafe_code, reason = "our own child has just written the file, where no function can reach it")]
fn open(engine: &Engine, artifact: &Path) -> wasmtime::Result<Program> {
    Ok(match Engine::detect_precompiled_file(artifact)? {
        Some(Precompiled::Component) => {
            Program::Component(component::link(&unsafe { Component::deserialize_file(engine, artifact) }?)?)
        }
        _ => Program::Command(command::link(&unsafe { Module::deserialize_file(engine, artifact) }?)?),
    })
}

/// Compiles a module into a file. This is the child process's whole work.
pub fn compile(module: &Path, artifact: &Path) -> wasmtime::Result<ExitCode> {
    let share = limits::host_bytes().map(|bytes| bytes / 2);
    setrlimit(Resource::Data, Rlimit { current: share, maximum: share })?;
    rustix::process::nice(10)?;
    let engine = Engine::new(&engine::config())?;
    let bytes = read(module)?;
    let is_component = bytes.get(6..8) == Some(COMPONENT_LAYER);
    let compiled = if is_component { engine.precompile_component(&bytes) } else { engine.precompile_module(&bytes) };
    std::fs::write(artifact, compiled.map_err(|error| format_err!("it is not valid WebAssembly: {error:#}"))?)?;
    Ok(ExitCode::SUCCESS)
}

fn read(module: &Path) -> wasmtime::Result<Vec<u8>> {
    ensure!(module.metadata()?.len() <= MAX_MODULE_BYTES, "it is over {} MiB", MAX_MODULE_BYTES >> 20);
    let bytes = std::fs::read(module)?;
    ensure!(Engine::detect_precompiled(&bytes).is_none(), "it is precompiled, and only WebAssembly itself is run");
    ensure!(bytes.starts_with(MAGIC), "it is not WebAssembly in the binary format");
    Ok(bytes)
}
