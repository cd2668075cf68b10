//! Loads a program on a request of protocol v1 to v3, and passes every other request to it.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;

use crate::cgi;
use crate::invoke::{InvokeError, invoke};
use crate::program::{LoadError, Program};
use crate::request_log::{self, OFF, PREFIX_ENV};
use crate::server::{Environment, InvalidLoadRequest, LoadRequest, offer_to_take_variables};

/// The environment for executables, which holds at most one function.
pub(crate) struct Executables {
    volume: PathBuf,
    program: OnceLock<Program>,
}

/// Why a request failed. Its text goes to the log, and is the response's body.
#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("no function is loaded")]
    NotLoaded,
    #[error("a function is loaded already")]
    AlreadyLoaded,
    #[error(transparent)]
    InvalidLoadRequest(#[from] InvalidLoadRequest),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Invoke(#[from] InvokeError),
}

impl RequestError {
    fn status(&self) -> StatusCode {
        match self {
            Self::AlreadyLoaded | Self::InvalidLoadRequest(_) => StatusCode::BAD_REQUEST,
            Self::Invoke(InvokeError::BodyTooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NotLoaded | Self::Load(_) | Self::Invoke(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl Environment for Executables {
    type Body = Full<Bytes>;

    async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let is_from_router = request.headers().contains_key("x-fission-full-url");
        let has_prefix = self.program.get().is_some_and(wants_prefix);
        let prefix = if has_prefix { request_log::prefix(request.headers()) } else { String::new() };
        let outcome = match (request.method(), request.uri().path()) {
            (&Method::GET, "/healthz") if !is_from_router => Ok(Response::default()),
            (&Method::POST, "/specialize" | "/v2/specialize") => self.load(request).await.map(|()| Response::default()),
            _ => self.call(request, &prefix).await,
        };
        match outcome {
            Ok(response) => response,
            Err(error) => {
                eprint!("{}", String::from_utf8_lossy(&request_log::prefixed(&prefix, error.to_string().as_bytes())));
                cgi::response(error.status(), error.to_string().into_bytes())
            }
        }
    }
}

impl Executables {
    pub fn new(volume: PathBuf) -> Arc<Self> {
        offer_to_take_variables(&volume);
        Arc::new(Self { volume, program: OnceLock::new() })
    }

    async fn load(&self, request: Request<Incoming>) -> Result<(), RequestError> {
        if self.program.get().is_some() {
            return Err(RequestError::AlreadyLoaded);
        }
        let request = LoadRequest::read(request.into_body()).await?;
        let path = request.filepath.filter(|path| !path.as_os_str().is_empty());
        let path = path.unwrap_or_else(|| self.volume.join("user"));
        let program = Program::load(&path, &request.function_name, request.variables).await?;
        self.program.set(program).map_err(|_| RequestError::AlreadyLoaded)
    }

    async fn call(&self, request: Request<Incoming>, prefix: &str) -> Result<Response<Full<Bytes>>, RequestError> {
        let program = self.program.get().ok_or(RequestError::NotLoaded)?;
        Ok(invoke(program, request, prefix).await?)
    }
}

fn wants_prefix(program: &Program) -> bool {
    let given = program.variables.get(PREFIX_ENV).cloned().or_else(|| std::env::var(PREFIX_ENV).ok());
    given.as_deref() != Some(OFF)
}
