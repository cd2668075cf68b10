//! The web page's view of `meitner dev`. Whoever can reach its loopback port is the user.

use std::sync::Arc;

use http::header::HOST;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use kube::ResourceExt;
use meitner_api::types::Build;
use meitner_api::{Access, Problem, Source, User};
use meitner_catalog::Catalog;
use meitner_crds::condition::{self, Health, READY};
use meitner_crds::{
    HTTPTrigger, Phase, Preview, PreviewSpec, PreviewStatus, Release, Repository, RepositoryStatus, RollbackRequest,
};
use meitner_router::Router;
use meitner_specs::Options;
use meitner_wire::traffic::Counts;
use tokio::sync::{mpsc, watch};

use super::journal::Journal;

pub struct Console {
    pub options: Options,
    /// The router's.
    pub port: u16,
    pub journal: Journal,
    pub catalog: watch::Receiver<Arc<Catalog>>,
    pub router: Arc<Router>,
    pub rollbacks: mpsc::UnboundedSender<RollbackRequest>,
}

impl Source for Console {
    /// Another site's name can be made to lead to loopback, but its pages still send that name.
    async fn identify(&self, headers: &HeaderMap) -> Result<User, Problem> {
        let host = headers.get(HOST).and_then(|host| host.to_str().ok()?.rsplit_once(':'));
        match host {
            Some(("localhost" | "127.0.0.1", _)) => Ok(User { username: Some("you".into()), ..User::default() }),
            _ => Err(Problem(StatusCode::FORBIDDEN, "open this page as localhost".into())),
        }
    }

    async fn permits(&self, _: &User, access: Access<'_>) -> Result<bool, Problem> {
        Ok(["", &self.options.namespace].contains(&access.namespace))
    }

    fn client(&self) -> &kube::Client {
        unreachable!("every method that would use a client is replaced here")
    }

    async fn traffic(&self, namespace: &str) -> Counts {
        [(String::new(), self.router.traffic(namespace))].into()
    }

    fn repositories(&self) -> Vec<Arc<Repository>> {
        let entries = self.journal.entries();
        let own = || entries.iter().map(|entry| &entry.release).filter(|release| release.spec.sandbox.is_none());
        let live = own().find(|release| release.phase() == Phase::Live).map(ResourceExt::name_any).unwrap_or_default();
        let said = |release: &Release| {
            let ready = release.status.as_ref().and_then(|status| condition::find(&status.conditions, READY));
            format!("{}: {}", release.name_any(), ready.and_then(|it| it.message.lines().next()).unwrap_or_default())
        };
        let (health, message) = match own().next_back().map(|newest| (newest.phase(), said(newest))) {
            Some((Phase::Failed, message)) => (Health::Stalled, message),
            Some((Phase::Building | Phase::Warming, message)) => (Health::Reconciling, message),
            Some(_) => (Health::Ready, format!("{live} is serving")),
            None => (Health::Reconciling, "reading".into()),
        };
        let mut status = RepositoryStatus { live_release: live, ..RepositoryStatus::default() };
        health.state(&mut status.conditions, "Local", &message, None, Timestamp::now());
        let mut repository =
            Repository { status: Some(status), ..Repository::new(&self.options.repository, Default::default()) };
        repository.metadata.namespace = Some(self.options.namespace.clone());
        vec![Arc::new(repository)]
    }

    async fn releases(&self, _: &str) -> Result<Vec<Release>, Problem> {
        Ok(self.journal.entries().iter().map(|entry| entry.release.clone()).collect())
    }

    async fn previews(&self, _: &str) -> Result<Vec<Preview>, Problem> {
        let catalog = self.catalog.borrow();
        let previews = catalog.live.iter().filter(|live| live.sandbox().is_some()).map(|live| {
            let branch = &live.release.spec.repository;
            let mut status = PreviewStatus {
                url: format!("http://{}:{}", live.access.as_ref().map_or("", |it| &it.host), self.port),
                ..Default::default()
            };
            Health::Ready.state(&mut status.conditions, "Serving", "", None, Timestamp::now());
            let spec = PreviewSpec {
                repository: self.options.repository.clone(),
                branch: branch.clone(),
                ..Default::default()
            };
            Preview { status: Some(status), ..Preview::new(branch, spec) }
        });
        Ok(previews.collect())
    }

    async fn builds(&self, release: &Release) -> Result<Vec<Build>, Problem> {
        let entries = self.journal.entries();
        let entry = entries.iter().find(|entry| entry.release.metadata.name == release.metadata.name);
        Ok(entry.map(|entry| entry.builds.clone()).unwrap_or_default())
    }

    async fn routes(&self, namespace: &str) -> Result<(Vec<HTTPTrigger>, Counts), Problem> {
        let triggers = self.catalog.borrow().http_triggers.values().map(|served| (*served.trigger).clone()).collect();
        Ok((triggers, self.traffic(namespace).await))
    }

    async fn roll_back(&self, _: &Repository, request: &RollbackRequest) -> Result<(), Problem> {
        self.rollbacks.send(request.clone()).map_err(Problem::unavailable)
    }
}
