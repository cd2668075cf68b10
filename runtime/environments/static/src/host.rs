//! The loaded sites, and which request goes to which.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use meitner_env_binary::{Environment, InvalidLoadRequest, LoadRequest};
use meitner_wire::wasm::{FUNCTION_HEADER, MANIFEST};
use parking_lot::RwLock;

use crate::cache::Cache;
use crate::lookup::{Found, look_up};
use crate::negotiate;
use crate::reply::{self, Body};
use crate::site::{OpenError, Site};

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// The environment that serves many static sites.
pub(crate) struct Host {
    /// The directory that has each site's package, under the id of its claim.
    packages: PathBuf,
    /// The same for the directory that holds its manifest.
    manifests: PathBuf,
    /// The versions of each site, by its key.
    ///
    /// While a changed Package takes effect there are two, and the last one serves.
    loaded: RwLock<HashMap<String, Vec<Version>>>,
    cache: Cache,
}

#[derive(Clone)]
struct Version {
    manifest_path: PathBuf,
    site: Arc<Site>,
}

/// Why a site is not loaded.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error(transparent)]
    Request(#[from] InvalidLoadRequest),
    #[error("the request names no package")]
    NoPackage,
    #[error("cannot read the site's manifest: {0}")]
    Manifest(#[from] io::Error),
    #[error(transparent)]
    Site(#[from] OpenError),
}

impl Host {
    pub fn new(packages: PathBuf, manifests: PathBuf) -> Self {
        Self { packages, manifests, loaded: RwLock::default(), cache: Cache::new() }
    }

    /// A host that unloads each site whose manifest is removed.
    pub fn start(packages: PathBuf, manifests: PathBuf) -> Arc<Self> {
        let host = Arc::new(Self::new(packages, manifests));
        let swept = host.clone();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(SWEEP_INTERVAL);
                swept.unload_removed();
            }
        });
        host
    }

    /// Loads the site whose package is at `package`. Only the last part of that path counts.
    pub fn load(&self, package: Option<&Path>) -> Result<(), LoadError> {
        let id = package.and_then(Path::file_name).ok_or(LoadError::NoPackage)?;
        let manifest_path = self.manifests.join(id).join(MANIFEST);
        let manifest = serde_json::from_slice(&std::fs::read(&manifest_path)?).map_err(io::Error::from)?;
        let site = Arc::new(Site::open(&self.packages.join(id), &manifest)?);
        let mut loaded = self.loaded.write();
        let versions = loaded.entry(manifest.key).or_default();
        versions.retain(|version| version.manifest_path != manifest_path);
        versions.push(Version { manifest_path, site });
        Ok(())
    }

    /// Unloads the sites whose manifests are gone. No request waits while the disk is asked about all of them.
    pub fn unload_removed(&self) {
        let all = self.loaded.read().clone();
        let is_present = |version: &Version| version.manifest_path.exists();
        for (key, _) in all.iter().filter(|(_, versions)| !versions.iter().all(is_present)) {
            let mut loaded = self.loaded.write();
            let versions = loaded.entry(key.clone()).or_default();
            versions.retain(is_present);
            if versions.is_empty() {
                loaded.remove(key);
            }
        }
    }

    /// Answers a request for a file of the site with this key.
    pub async fn call(&self, key: &str, request: &Parts) -> Response<Body> {
        let site = self.loaded.read().get(key).and_then(|versions| Some(versions.last()?.site.clone()));
        let Some(site) = site else {
            return reply::text(StatusCode::SERVICE_UNAVAILABLE, "the site is not loaded here");
        };
        if request.method != Method::GET && request.method != Method::HEAD {
            let mut response = reply::text(StatusCode::METHOD_NOT_ALLOWED, "a static site takes only GET and HEAD");
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        self.serve(&site, request).await.unwrap_or_else(|error| {
            eprintln!("{key}: cannot read {}: {error}", request.uri.path());
            reply::text(StatusCode::INTERNAL_SERVER_ERROR, "the file cannot be read")
        })
    }

    async fn serve(&self, site: &Arc<Site>, request: &Parts) -> io::Result<Response<Body>> {
        let mut response = match look_up(&self.cache, site, request).await? {
            Found::File(asset) => return reply::file(&self.cache, &asset, request).await,
            Found::Directory { location } => return Ok(reply::redirect(location)),
            Found::Fallback(asset) => reply::file(&self.cache, &asset, request).await?,
            Found::Nothing { page: Some(asset) } => reply::not_found(&self.cache, &asset, request).await?,
            Found::Nothing { page: None } => reply::text(StatusCode::NOT_FOUND, "not found"),
        };
        if site.fallback.is_some() {
            response.headers_mut().append(http::header::VARY, negotiate::NAVIGATION_HEADERS);
        }
        Ok(response)
    }

    async fn specialize(&self, body: Incoming) -> Result<(), LoadError> {
        self.load(LoadRequest::read(body).await?.filepath.as_deref())
    }
}

impl Environment for Host {
    type Body = Body;

    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        match (head.headers.get(FUNCTION_HEADER), &head.method, head.uri.path()) {
            (Some(key), ..) => self.call(key.to_str().unwrap_or_default(), &head).await,
            (None, &Method::POST, "/v2/specialize") => match self.specialize(body).await {
                Ok(()) => reply::text(StatusCode::OK, "loaded"),
                Err(error) => reply::text(StatusCode::UNPROCESSABLE_ENTITY, &error.to_string()),
            },
            _ => reply::text(StatusCode::NOT_FOUND, "the request names no site"),
        }
    }
}
