//! The console's view of `meitner dev`. Whoever can reach its loopback port is the user.

use std::path::PathBuf;
use std::sync::Arc;

use http::header::HOST;
use http::{HeaderMap, StatusCode};
use kube::Client;
use meitner_api::{Access, LocalSource, Problem, Source, User};
use meitner_cluster::{Cache, SignedClient};
use meitner_crds::Repository;
use meitner_router::Router;
use meitner_store_protocol::StoreClient;
use meitner_wire::history::{History, Selection};
use meitner_wire::traffic::Counts;

use crate::build_log_file::BuildLogFiles;

pub(crate) struct LocalPage {
    pub client: Client,
    pub repositories: Cache<Repository>,
    pub router: Arc<Router>,
    pub store: StoreClient,
    /// Calls functions at `origin`, which is the router's internal port.
    pub invoker: SignedClient,
    pub origin: String,
    pub build_logs: BuildLogFiles,
}

impl LocalSource for LocalPage {
    fn build_log(&self, package: &str) -> PathBuf {
        self.build_logs.path(package)
    }
}

impl Source for LocalPage {
    const IS_DEV: bool = true;

    /// Refuses other hosts. Another site's name can be made to lead to loopback, but its pages still send that name.
    async fn identify(&self, headers: &HeaderMap) -> Result<User, Problem> {
        let host = headers.get(HOST).and_then(|host| host.to_str().ok()?.rsplit_once(':'));
        match host {
            Some(("localhost" | "127.0.0.1", _)) => Ok(User { username: Some("you".into()), ..User::default() }),
            _ => Err(Problem(StatusCode::FORBIDDEN, "open this page as localhost".into())),
        }
    }

    async fn permits(&self, _: &User, _: Access<'_>) -> Result<bool, Problem> {
        Ok(true)
    }

    fn client(&self) -> &Client {
        &self.client
    }

    fn repositories(&self) -> Vec<Arc<Repository>> {
        self.repositories.all()
    }

    fn store(&self) -> Option<&StoreClient> {
        Some(&self.store)
    }

    fn routers(&self) -> (&SignedClient, &str) {
        (&self.invoker, &self.origin)
    }

    /// Every component is in this process, and stops with it.
    async fn outages(&self) -> Result<Vec<String>, Problem> {
        Ok(Vec::new())
    }

    async fn history(&self, selection: &Selection) -> Vec<History> {
        vec![self.router.history(selection)]
    }

    async fn traffic(&self, namespace: &str) -> Counts {
        [("dev".to_owned(), self.router.traffic(namespace))].into()
    }
}
