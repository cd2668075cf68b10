//! The loaded functions, and which request goes to which.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};
use std::time::Duration;

use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use meitner_env_binary::{Environment, LoadRequest, cgi};
use meitner_wire::fetcher::SECRETS_DIR;
use meitner_wire::wasm::{DIRECTORIES, FILES_ENV, FUNCTION_HEADER, MANIFEST, Manifest};
use wasmtime::error::Context;
use wasmtime::{bail, ensure};
use wasmtime_wasi_http::WasiBody;

use crate::compiler::{self, Compiler, Program};
use crate::engine::Machine;
use crate::failure::Failure;
use crate::sandbox::Sandbox;
use crate::{command, component};

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub type Reply = WasiBody;

pub struct Host {
    machine: Arc<Machine>,
    compiler: Compiler,
    code: PathBuf,
    files: PathBuf,
    /// By key. While a changed Secret takes effect there are two, and the last one serves.
    loaded: RwLock<HashMap<String, Vec<Function>>>,
}

#[derive(Clone)]
struct Function {
    manifest_path: Arc<Path>,
    sandbox: Arc<Sandbox>,
    program: compiler::Shared,
}

pub fn whole(status: StatusCode, body: Vec<u8>) -> Response<Reply> {
    cgi::response(status, body).map(|body| body.map_err(|never| match never {}).boxed_unsync())
}

impl Host {
    pub fn start(machine: Machine, code: PathBuf) -> Arc<Self> {
        let files = std::env::var_os(FILES_ENV).unwrap_or(SECRETS_DIR.into()).into();
        let compiler = Compiler::new(machine.engine.clone());
        let host = Arc::new(Self { machine: machine.into(), compiler, code, files, loaded: RwLock::default() });
        let swept = host.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(SWEEP_INTERVAL);
                swept.unload_removed();
            }
        });
        host
    }

    async fn call(&self, key: &str, request: Request<Incoming>) -> Result<Response<Reply>, Failure> {
        let found =
            self.loaded.read().unwrap_or_else(PoisonError::into_inner).get(key).and_then(|all| all.last().cloned());
        let Function { sandbox, program, .. } = found.ok_or(Failure::Unknown)?;
        match program.get().ok_or(Failure::Unknown)? {
            Program::Component(program) => component::call(program.clone(), sandbox, request).await,
            Program::Command(program) => command::call(program, &sandbox, request).await,
        }
    }

    async fn load(&self, request: Request<Incoming>) -> wasmtime::Result<()> {
        let path = LoadRequest::read(request.into_body()).await.map_err(wasmtime::Error::msg)?.filepath;
        let id = path.as_deref().and_then(Path::file_name).context("the request names no code")?;
        let (code, files) = (self.code.join(id), self.files.join(id));
        let manifest_path = Arc::<Path>::from(files.join(MANIFEST));
        // A parser's message could quote a secret.
        let manifest: Manifest =
            serde_json::from_slice(&std::fs::read(&manifest_path)?).ok().context("bad manifest")?;
        let module = module_in(&code, &manifest.module)?;
        let program = self.compiler.program(&module).await;
        let name = module.strip_prefix(&code).ok().and_then(Path::to_str).filter(|name| !name.is_empty());
        let program = program.with_context(|| name.unwrap_or("the package").to_owned())?;

        let own = DIRECTORIES.map(|name| (files.join(name), format!("/{name}")));
        let directories = [(code, "/".into())].into_iter().chain(own).filter(|(path, _)| path.is_dir()).collect();
        let sandbox = Arc::new(Sandbox { machine: self.machine.clone(), manifest, directories });
        let mut loaded = self.write();
        let versions = loaded.entry(sandbox.manifest.key.clone()).or_default();
        versions.retain(|version| version.manifest_path != manifest_path);
        versions.push(Function { manifest_path, sandbox, program });
        Ok(())
    }

    /// No request waits while the disk is asked about every function.
    fn unload_removed(&self) {
        let all =
            Vec::from_iter(self.loaded.read().unwrap_or_else(PoisonError::into_inner).values().flatten().cloned());
        for gone in all.iter().filter(|function| !function.manifest_path.exists()) {
            let (mut loaded, key) = (self.write(), &gone.sandbox.manifest.key);
            loaded.entry(key.clone()).or_default().retain(|version| version.manifest_path.exists());
            if loaded[key].is_empty() {
                loaded.remove(key);
            }
        }
    }

    fn write(&self) -> RwLockWriteGuard<'_, HashMap<String, Vec<Function>>> {
        self.loaded.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Environment for Host {
    type Body = Reply;

    async fn answer(&self, mut request: Request<Incoming>) -> Response<Reply> {
        let failed = |status, cause: String| whole(status, format!("{cause}\n").into());
        match (request.headers_mut().remove(FUNCTION_HEADER), request.method(), request.uri().path()) {
            (Some(key), ..) => {
                let answer = self.call(key.to_str().unwrap_or_default(), request).await;
                answer.unwrap_or_else(|failure| failed(failure.status(), failure.to_string()))
            }
            (None, &Method::POST, "/v2/specialize") => match self.load(request).await {
                Ok(()) => whole(StatusCode::OK, Vec::new()),
                Err(error) => failed(StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")),
            },
            _ => failed(StatusCode::NOT_FOUND, "the request names no function".into()),
        }
    }
}

/// A package that is one file is the module. With no name, so is the only `.wasm` file at the top of a directory.
fn module_in(code: &Path, name: &str) -> wasmtime::Result<PathBuf> {
    if code.is_file() {
        return Ok(code.to_owned());
    }
    let paths = code.read_dir()?.flatten().map(|entry| entry.path());
    let mut modules = Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == "wasm")));
    let module = match (name, modules.len()) {
        ("", 1) => modules.remove(0),
        ("", count) => bail!("the package has {count} .wasm files; name one in package.functionName"),
        _ => code.join(name),
    };
    let is_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        && module.canonicalize().is_ok_and(|real| code.canonicalize().is_ok_and(|code| real.starts_with(code)));
    ensure!(is_inside && module.is_file(), "the package has no file {name}");
    Ok(module)
}
