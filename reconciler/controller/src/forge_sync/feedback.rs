//! Gathers the commit statuses and comments that the forge should show.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use meitner_cluster::PodView;
use meitner_crds::bundle::find;
use meitner_crds::{Preview, Release};
use reqwest::Client;
use tokio::time::Instant;

use super::ForgeSync;
use super::publisher::{Comment, PublishError};
use crate::forge::{CommitStatus, Forge, State};
use crate::lock;
use crate::plan::{feedback, previews};

const METRICS_PORT: u16 = 8080;
const METRICS_TIMEOUT: Duration = Duration::from_secs(5);

impl ForgeSync {
    /// Brings the forge's statuses and comments up to date, if there are credentials for that.
    pub(super) async fn give_feedback(&mut self) -> Result<(), PublishError> {
        if !self.forge.as_ref().is_some_and(Forge::has_credentials) {
            return Ok(());
        }
        let mut statuses = self.statuses_of(None);
        let mut comments = Vec::new();
        for preview in self.previews() {
            statuses.extend(self.statuses_of(Some(&preview)));
            comments.extend(self.due_comment(&preview).await);
        }
        let Some(forge) = &mut self.forge else { return Ok(()) };
        self.publisher.publish(forge, statuses, comments, Instant::now()).await
    }

    /// Tells the pull request that its preview goes. What the forge refuses must not keep the preview running.
    pub(super) async fn say_goodbye(&mut self, preview: &Preview) {
        let statuses = self.statuses_of(Some(preview));
        if let Some(forge) = &mut self.forge
            && forge.has_credentials()
        {
            self.publisher.withdraw(forge, statuses, preview.spec.number).await;
        }
    }

    /// The newest Release of each commit, by commit.
    fn releases_of(&self, preview: Option<&Preview>) -> BTreeMap<String, Arc<Release>> {
        let subject = preview.map_or_else(|| self.repository.name_any(), Preview::subject);
        let mut releases = self.context.releases.in_namespace(&self.namespace);
        releases.retain(|release| release.spec.repository == subject);
        releases.sort_by_key(|release| release.spec.sequence);
        releases.into_iter().map(|release| (release.spec.commit.clone(), release)).collect()
    }

    fn statuses_of(&self, preview: Option<&Preview>) -> Vec<CommitStatus> {
        if self.repository.spec.forge.as_ref().is_some_and(|forge| forge.commit_statuses == Some(false)) {
            return Vec::new();
        }
        let subject = preview.map_or_else(|| self.repository.name_any(), ResourceExt::name_any);
        let fork = preview.filter(|it| it.spec.fork).and_then(|it| it.spec.number);
        let conditions = match preview {
            Some(preview) => preview.status.clone().map(|status| status.conditions),
            None => self
                .context
                .repositories
                .get(&self.namespace, &subject)
                .and_then(|it| Some(it.status.clone()?.conditions)),
        };
        let refused = feedback::refusal(&conditions.unwrap_or_default());
        let mut verdicts = BTreeMap::from_iter(refused.map(|(commit, why)| (commit, (State::Failure, why))));
        verdicts.extend(self.releases_of(preview).into_iter().map(|(commit, it)| (commit, feedback::verdict(&it))));
        let statuses = verdicts.into_iter().map(|(commit, (state, description))| {
            let context = format!("meitner/{}/{subject}", self.namespace);
            let url = preview.map(|it| previews::url(&self.repository, it));
            CommitStatus { commit, context, state, description, url, fork }
        });
        statuses.collect()
    }

    /// The comment for a preview's pull request, if it is to be written now.
    async fn due_comment(&self, preview: &Preview) -> Option<Comment> {
        let number = preview.spec.number?;
        let release = self.releases_of(Some(preview)).remove(&preview.spec.commit);
        if release.is_none() && previews::awaits_approval(preview).is_none() {
            return None;
        }
        let url = previews::url(&self.repository, preview);
        let gist = feedback::comment(preview, &url, release.as_deref(), &[]);
        if !self.publisher.is_comment_due(number, &gist, Instant::now()) {
            return None;
        }
        let removed = self.removed_routes(release.as_deref()).await;
        Some(Comment { number, gist, text: feedback::comment(preview, &url, release.as_deref(), &removed) })
    }

    async fn removed_routes(&self, release: Option<&Release>) -> Vec<(String, u64)> {
        let production =
            lock(&self.context.live).get(&self.repository.uid().unwrap_or_default()).cloned().unwrap_or_default();
        let changes =
            release.and_then(|release| release.status.as_ref()).map(|status| &status.changes[..]).unwrap_or_default();
        let names = changes.iter().filter_map(|change| change.strip_prefix("removed HTTPTrigger "));
        let removed: Vec<_> =
            names.filter_map(|name| find(&production.http_triggers, name)).map(|trigger| &trigger.spec).collect();
        let metrics = if removed.is_empty() { String::new() } else { self.router_metrics().await };
        let counted = removed.into_iter().filter_map(|spec| {
            let path = serde_json::Value::from(if spec.prefix.is_empty() { &*spec.relativeurl } else { &spec.prefix });
            let (start, route) = (
                format!("fission_function_calls_total{{function_namespace=\"{}\",", self.namespace),
                spec.route().ok()?,
            );
            let is_it = |line: &&str| {
                route.methods.iter().any(|method| line.contains(&format!(",path={path},method=\"{method}\"")))
            };
            let counts = metrics
                .lines()
                .filter(|line| line.starts_with(&start))
                .filter(is_it)
                .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
            Some((route.to_string(), counts.sum()))
        });
        counted.collect()
    }

    async fn router_metrics(&self) -> String {
        let routers = Api::<Pod>::default_namespaced(self.context.client.clone())
            .list(&ListParams::default().labels("svc=router"))
            .await;
        let mut all = String::new();
        // Calls between components never go to a proxy. They are plain HTTP, and need no trust roots.
        let Ok(client) = Client::builder().no_proxy().tls_certs_only([]).timeout(METRICS_TIMEOUT).build() else {
            return all;
        };
        for ip in routers.into_iter().flatten().filter_map(|pod| PodView::of(pod).ip) {
            let url = format!("http://{}/metrics", SocketAddr::new(ip, METRICS_PORT));
            if let Ok(response) = client.get(url).send().await {
                all.extend(response.text().await);
            }
        }
        all
    }
}
