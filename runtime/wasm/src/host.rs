//! The loaded functions, and which request goes to which.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use meitner_env_binary::{Environment, LoadRequest};
use meitner_wire::fetcher::SECRETS_DIR;
use meitner_wire::wasm::{DIRECTORIES, FILES_ENV, FUNCTION_HEADER, MANIFEST, Manifest, TIMEOUT_HEADER};
use parking_lot::RwLock;
use wasmtime::error::Context;
use wasmtime::{bail, ensure};
use wasmtime_wasi_http::WasiBody;

use crate::compiler::{self, Compiler, Program};
use crate::engine::Runtime;
use crate::error::CallError;
use crate::output::full_response;
use crate::sandbox::Sandbox;
use crate::{command, component};

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// The environment that serves many WebAssembly functions.
pub struct Host {
    runtime: Arc<Runtime>,
    compiler: Compiler,
    code: PathBuf,
    files: PathBuf,
    /// The versions of each function, by its key.
    ///
    /// While a changed Secret takes effect there are two, and the last one serves.
    loaded: RwLock<HashMap<String, Vec<Function>>>,
}

#[derive(Clone)]
struct Function {
    manifest_path: Arc<Path>,
    sandbox: Arc<Sandbox>,
    program: compiler::SharedProgram,
}

impl Host {
    pub fn start(runtime: Runtime, code: PathBuf) -> Arc<Self> {
        let files = std::env::var_os(FILES_ENV).unwrap_or(SECRETS_DIR.into()).into();
        let compiler = Compiler::new(runtime.engine.clone());
        let host = Arc::new(Self { runtime: runtime.into(), compiler, code, files, loaded: RwLock::default() });
        let swept = host.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(SWEEP_INTERVAL);
                swept.unload_removed();
            }
        });
        host
    }

    async fn call(&self, key: &str, mut request: Request<Incoming>) -> Result<Response<WasiBody>, CallError> {
        let found = self.loaded.read().get(key).and_then(|all| all.last().cloned());
        let Function { sandbox, program, .. } = found.ok_or(CallError::NotLoaded)?;
        let seconds = take_timeout(request.headers_mut(), sandbox.manifest.timeout_seconds);
        match program.get().ok_or(CallError::NotLoaded)? {
            Program::Component(program) => component::call(program.clone(), sandbox, request, seconds).await,
            Program::Command(program) => command::call(program, &sandbox, request, seconds).await,
        }
    }

    async fn load(&self, request: Request<Incoming>) -> wasmtime::Result<()> {
        let path = LoadRequest::read(request.into_body()).await?.filepath;
        let id = path.as_deref().and_then(Path::file_name).context("the request names no code")?;
        let code = self.code.join(id);
        let files = self.files.join(id);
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
        let sandbox = Arc::new(Sandbox { runtime: self.runtime.clone(), manifest, directories });
        let mut loaded = self.loaded.write();
        let versions = loaded.entry(sandbox.manifest.key.clone()).or_default();
        versions.retain(|version| version.manifest_path != manifest_path);
        versions.push(Function { manifest_path, sandbox, program });
        Ok(())
    }

    /// Unloads the functions whose manifests are gone. No request waits while the disk is asked about all of them.
    fn unload_removed(&self) {
        let all = Vec::from_iter(self.loaded.read().values().flatten().cloned());
        for gone in all.iter().filter(|function| !function.manifest_path.exists()) {
            let key = &gone.sandbox.manifest.key;
            let mut loaded = self.loaded.write();
            loaded.entry(key.clone()).or_default().retain(|version| version.manifest_path.exists());
            if loaded[key].is_empty() {
                loaded.remove(key);
            }
        }
    }
}

impl Environment for Host {
    type Body = WasiBody;

    async fn answer(&self, mut request: Request<Incoming>) -> Response<WasiBody> {
        let failed = |status, cause: String| full_response(status, format!("{cause}\n").into());
        match (request.headers_mut().remove(FUNCTION_HEADER), request.method(), request.uri().path()) {
            (Some(key), ..) => {
                let answer = self.call(key.to_str().unwrap_or_default(), request).await;
                answer.unwrap_or_else(|failure| failed(failure.status(), failure.to_string()))
            }
            (None, &Method::POST, "/v2/specialize") => match self.load(request).await {
                Ok(()) => full_response(StatusCode::OK, Vec::new()),
                Err(error) => failed(StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")),
            },
            _ => failed(StatusCode::NOT_FOUND, "the request names no function".into()),
        }
    }
}

/// How many seconds a request's instance may live, if its function allows `own`. The function does not see the header.
fn take_timeout(headers: &mut HeaderMap, own: u64) -> u64 {
    let given = headers.remove(TIMEOUT_HEADER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    own.max(given.unwrap_or(0))
}

/// Finds a package's module.
///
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

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    #[test]
    fn the_routers_timeout_counts_where_it_is_longer_than_the_functions() {
        for (given, expected) in [("300", 300), ("5", 60), ("soon", 60)] {
            let mut headers = HeaderMap::new();
            headers.insert(TIMEOUT_HEADER, HeaderValue::from_static(given));
            assert_eq!(take_timeout(&mut headers, 60), expected);
            assert!(headers.is_empty());
        }
    }
}
