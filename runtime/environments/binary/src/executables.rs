//! The load requests of protocol v1 to v3, and everything else to the program.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;

use crate::invoke::invoke;
use crate::program::Program;
use crate::{Environment, LoadRequest, cgi};

pub(crate) struct Executables {
    volume: PathBuf,
    program: OnceLock<Program>,
}

impl Environment for Executables {
    type Body = Full<Bytes>;

    async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let outcome = match (request.method(), request.uri().path(), self.program.get()) {
            (&Method::GET, "/healthz", _) => Ok(Vec::new()),
            (&Method::POST, "/specialize" | "/v2/specialize", _) => self.load(request).await.map(|()| Vec::new()),
            (_, _, None) => Err((StatusCode::INTERNAL_SERVER_ERROR, "no function is loaded".to_owned())),
            (_, _, Some(program)) => {
                invoke(program, request).await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
            }
        };
        match outcome {
            Ok(body) => cgi::response(StatusCode::OK, body),
            Err((status, cause)) => {
                eprintln!("{cause}");
                cgi::response(status, cause.into_bytes())
            }
        }
    }
}

impl Executables {
    pub fn new(volume: PathBuf) -> Arc<Self> {
        Arc::new(Self { volume, program: OnceLock::new() })
    }

    async fn load(&self, request: Request<Incoming>) -> Result<(), (StatusCode, String)> {
        let taken = || (StatusCode::BAD_REQUEST, "a function is loaded already".to_owned());
        if self.program.get().is_some() {
            return Err(taken());
        }
        let request = LoadRequest::read(request.into_body()).await.map_err(|cause| (StatusCode::BAD_REQUEST, cause))?;
        let path = request.filepath.filter(|path| !path.as_os_str().is_empty());
        let program = Program::load(&path.unwrap_or_else(|| self.volume.join("user")), &request.function_name)
            .await
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
        self.program.set(program).map_err(|_| taken())
    }
}
