//! Posts commit statuses and comments, each when it has changed.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use meitner_cluster::PodView;
use meitner_crds::bundle::find;
use meitner_crds::{Preview, Release};
use meitner_git::Policy;

use super::Envoy;
use crate::forge::{CommitStatus, Error, State};
use crate::lock;
use crate::plan::{feedback, previews};

const METRICS_PORT: u16 = 8080;
const METRICS_TIMEOUT: Duration = Duration::from_secs(5);

impl Envoy {
    pub(super) async fn give_feedback(&mut self) -> Result<(), Error> {
        if !self.can_post {
            return Ok(());
        }
        let (previews, mut statuses) = (self.previews(), self.statuses_of(None));
        statuses.extend(previews.iter().flat_map(|preview| self.statuses_of(Some(preview))));
        let current: HashSet<_> =
            statuses.iter().map(|status| (status.context.clone(), status.commit.clone())).collect();
        // A Release can be deleted before its end has been posted.
        let unended =
            self.statuses.extract_if(|key, _| !current.contains(key)).filter(|(_, state)| *state == State::Pending);
        let description = || "it was passed over".to_owned();
        statuses.extend(unended.map(|((context, commit), _)| CommitStatus {
            commit,
            context,
            state: State::Cancelled,
            description: description(),
            url: None,
            fork: None,
        }));
        for status in statuses {
            self.post(status).await?;
        }
        for preview in &previews {
            self.comment_on(preview).await?;
        }
        Ok(())
    }

    pub(super) async fn say_goodbye(&mut self, preview: &Preview) -> Result<(), Error> {
        for status in self.statuses_of(Some(preview)).into_iter().filter(|status| status.state == State::Pending) {
            self.post(CommitStatus {
                state: State::Cancelled,
                description: "its preview was removed".into(),
                ..status
            })
            .await?;
        }
        self.comments.retain(|number, _| Some(*number) != preview.spec.number);
        // A comment that cannot be edited must not keep a preview running.
        self.set_comment(preview, "**Preview** removed.").await.ok();
        Ok(())
    }

    /// The newest Release of each commit, by commit.
    fn releases_of(&self, preview: Option<&Preview>) -> BTreeMap<String, Arc<Release>> {
        let subject = preview.map_or_else(|| self.repository.name_any(), Preview::subject);
        let mut releases = self.site.releases.in_namespace(&self.namespace);
        releases.retain(|release| release.spec.repository == subject);
        releases.sort_by_key(|release| release.spec.sequence);
        releases.into_iter().map(|release| (release.spec.commit.clone(), release)).collect()
    }

    fn statuses_of(&self, preview: Option<&Preview>) -> Vec<CommitStatus> {
        let subject = preview.map_or_else(|| self.repository.name_any(), ResourceExt::name_any);
        let fork = preview.filter(|it| it.spec.fork).and_then(|it| it.spec.number);
        let conditions = match preview {
            Some(preview) => preview.status.clone().map(|status| status.conditions),
            None => {
                self.site.repositories.get(&self.namespace, &subject).and_then(|it| Some(it.status.clone()?.conditions))
            }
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

    async fn post(&mut self, status: CommitStatus) -> Result<(), Error> {
        let key = (status.context.clone(), status.commit.clone());
        let known = self.statuses.get(&key).copied();
        if let Some(forge) = self.forge.as_mut().filter(|_| self.can_post && known != Some(status.state)) {
            match forge.set_status(&status, known.is_none()).await {
                // The forge has dropped the commit, after a force-push.
                Err(Error::Refused(404 | 422, _)) | Ok(()) => _ = self.statuses.insert(key, status.state),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn comment_on(&mut self, preview: &Preview) -> Result<(), Error> {
        let (release, url) =
            (self.releases_of(Some(preview)).remove(&preview.spec.commit), previews::url(&self.repository, preview));
        let gist = feedback::comment(preview, &url, release.as_deref(), &[]);
        let is_news = release.is_some() || previews::awaits_approval(preview).is_some();
        if let Some(number) = preview.spec.number.filter(|number| is_news && self.comments.get(number) != Some(&gist)) {
            let removed = self.removed_routes(release.as_deref()).await;
            self.set_comment(preview, &feedback::comment(preview, &url, release.as_deref(), &removed)).await?;
            self.comments.insert(number, gist);
        }
        Ok(())
    }

    async fn set_comment(&mut self, preview: &Preview, text: &str) -> Result<(), Error> {
        let marker = format!("<!-- meitner {}/{} -->", self.namespace, self.repository.name_any());
        match (self.forge.as_mut().filter(|_| self.can_post), preview.spec.number) {
            (Some(forge), Some(number)) => forge.set_comment(number, &marker, text).await,
            _ => Ok(()),
        }
    }

    async fn removed_routes(&self, release: Option<&Release>) -> Vec<(String, u64)> {
        let production =
            lock(&self.site.live).get(&self.repository.uid().unwrap_or_default()).cloned().unwrap_or_default();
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
        let routers = Api::<Pod>::default_namespaced(self.site.client.clone())
            .list(&ListParams::default().labels("svc=router"))
            .await;
        let mut all = String::new();
        for ip in routers.into_iter().flatten().filter_map(|pod| PodView::of(pod).ip) {
            let url = format!("http://{}/metrics", SocketAddr::new(ip, METRICS_PORT));
            let read = async {
                meitner_git::http_client(&Policy::cluster(), &url, None)
                    .ok()?
                    .get(&url)
                    .timeout(METRICS_TIMEOUT)
                    .send()
                    .await
                    .ok()?
                    .text()
                    .await
                    .ok()
            };
            all.extend(read.await);
        }
        all
    }
}
