//! Makes and deletes Previews, so that they follow the open pull requests.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use meitner_cluster::secret_data;
use meitner_crds::condition::{self, Statement};
use meitner_crds::{Preview, PreviewSpec, Repository, names};
use meitner_git::Reference;
use meitner_wire::digest::sha256;
use serde_json::json;

use super::ForgeSync;
use crate::forge::{Error, Proposal};
use crate::jobs::{FIELD_MANAGER, blocking};
use crate::plan::{ReconcileError, previews};
use crate::poller;

const POLICY: &str = "meitner-previews";
/// The Repository's condition that says why it lacks a preview. It is absent while none is lacking.
const PREVIEWS: &str = "Previews";

/// How a pass over the previews ended.
pub(super) struct Synced {
    /// Whether nothing is left to do before the next listing.
    pub is_complete: bool,
    /// Why each preview that was asked for and not made is missing.
    pub refusals: Vec<ReconcileError>,
}

impl From<ReconcileError> for Error {
    fn from(error: ReconcileError) -> Self {
        Self::Other(error.message)
    }
}

impl ForgeSync {
    /// Makes, updates and deletes Previews. A listing that fails deletes nothing.
    pub(super) async fn sync_previews(&mut self) -> Result<Synced, Error> {
        let (repository, present) = (self.repository.clone(), self.previews());
        let settings = &repository.spec.previews;
        let proposals = match &mut self.forge {
            _ if !settings.enabled => Vec::new(),
            Some(forge) if settings.branches.is_empty() => forge.open_proposals().await?,
            _ => self.branches().await?,
        };
        let find = |name: &str| present.iter().find(|preview| preview.name_any() == name).map(|it| &**it);
        let cluster =
            previews::Cluster { repositories: self.context.repositories.all(), previews: self.context.previews.all() };
        let previews::Plan { mut wanted, mut refusals } =
            previews::plan(&repository, &proposals, &cluster, Timestamp::now());
        let token_sha256 = self.token_sha256().await?;
        wanted.values_mut().for_each(|spec| spec.token_sha256.clone_from(&token_sha256));

        let mut changed: Vec<_> =
            wanted.iter().filter(|(name, spec)| find(name).is_none_or(|it| it.spec != **spec)).collect();
        if !changed.is_empty()
            && let Some(refusal) = self.prepare_namespace().await?
        {
            refusals.push(refusal);
            changed.clear();
        }
        let mut is_complete = true;
        for (name, spec) in changed {
            if let Err(error) = self.write_preview(name, spec, find(name)).await {
                let message = format!("cannot write Preview {name}: {}", meitner_cluster::describe(&error));
                refusals.push(ReconcileError::transient("PreviewRefused", message));
                is_complete = false;
            }
        }

        let surplus: Vec<_> = present.iter().filter(|preview| !wanted.contains_key(&preview.name_any())).collect();
        if !surplus.is_empty() && settings.enabled && !self.production_has_caught_up().await {
            return Ok(Synced { is_complete: false, refusals });
        }
        let api = self.context.api::<Preview>(&self.namespace);
        for preview in surplus {
            let is_unlisted = |number: &u32| {
                settings.enabled
                    && settings.branches.is_empty()
                    && proposals.iter().all(|it| it.number != Some(*number))
            };
            if let (Some(number), Some(forge)) = (preview.spec.number.filter(is_unlisted), &mut self.forge)
                && forge
                    .is_open(number)
                    .await
                    .or_else(|error| if matches!(error, Error::Refused(404, _)) { Ok(false) } else { Err(error) })?
            {
                continue;
            }
            self.say_goodbye(preview).await;
            meitner_cluster::delete(&api, &preview.name_any(), preview.uid().as_deref(), None).await?;
            self.context.previews.forget(&self.namespace, &preview.name_any());
        }
        Ok(Synced { is_complete, refusals })
    }

    /// Creates the Preview, or replaces the spec of `known`.
    async fn write_preview(&self, name: &str, spec: &PreviewSpec, known: Option<&Preview>) -> kube::Result<()> {
        let api = self.context.api::<Preview>(&self.namespace);
        let written = match known {
            Some(known) => {
                api.replace(name, &PostParams::default(), &Preview { spec: spec.clone(), ..known.clone() }).await
            }
            None => {
                let mut preview = Preview::new(name, spec.clone());
                preview.metadata.owner_references = Some(Vec::from_iter(self.repository.owner_ref(&())));
                preview.labels_mut().insert(names::REPOSITORY.into(), self.repository.name_any());
                api.create(&PostParams::default(), &preview).await
            }
        };
        match written {
            Err(kube::Error::Api(status)) if status.is_conflict() => self.signal.listing.notify_one(),
            written => self.context.previews.put(written?),
        }
        Ok(())
    }

    /// Says in the Repository's status why previews are missing or stale. Returns whether the status is up to date.
    pub(super) async fn report_previews(&mut self, synced: &Result<Synced, Error>) -> bool {
        let problem = match synced {
            Ok(synced) => previews::summary(&synced.refusals),
            Err(error) => Some(ReconcileError::transient(
                "ForgeFailed",
                format!("{}; previews stay as they are", self.describe(error)),
            )),
        };
        if let (Ok(_), Some(refusal)) = (synced, &problem) {
            self.warn(refusal.reason, refusal.message.clone());
        }
        let name = self.repository.name_any();
        let Some(known) = self.context.repositories.get(&self.namespace, &name) else { return false };
        let mut repository = (*known).clone();
        let Some(status) = &mut repository.status else { return problem.is_none() };
        match &problem {
            Some(ReconcileError { reason, message, .. }) => {
                let statement = Statement { kind: PREVIEWS, holds: Some(false), reason, message };
                condition::set(
                    &mut status.conditions,
                    statement,
                    self.repository.metadata.generation,
                    Timestamp::now(),
                );
            }
            None => condition::remove(&mut status.conditions, PREVIEWS),
        }
        if repository.status == known.status {
            return true;
        }
        // The worker writes the rest of the status. Both compare and swap, so neither undoes the other's write.
        let api = self.context.api::<Repository>(&self.namespace);
        api.replace_status(&name, &PostParams::default(), &repository).await.is_ok()
    }

    async fn branches(&self) -> Result<Vec<Proposal>, Error> {
        let (mirror, credentials) = poller::open(&self.context, &self.repository).await?;
        let (settings, deployed) =
            (self.repository.spec.previews.clone(), self.repository.spec.reference.branch.clone());
        let list = move || {
            let pattern = if settings.branches.is_empty() { "*" } else { &settings.branches };
            let mut branches = mirror.other_branches(&credentials)?;
            branches.retain(|branch, _| *branch != deployed && previews::matches(pattern, branch));
            let proposals = branches.into_iter().map(|(branch, commit)| {
                let fetched = settings
                    .ttl
                    .as_ref()
                    .map(|_| mirror.fetch(&Reference::Commit(commit.clone()), &credentials))
                    .transpose()?;
                Ok(Proposal { branch, commit, updated: fetched.map(|it| it.time), ..Proposal::default() })
            });
            proposals.collect()
        };
        Ok(blocking(list).await?)
    }

    /// A merged preview's builds go with it, unless production's Release names them first.
    async fn production_has_caught_up(&self) -> bool {
        let Ok(fetched) = poller::fetch(&self.context, &self.repository, false).await else { return true };
        let (releases, name) = (self.context.releases.in_namespace(&self.namespace), self.repository.name_any());
        let is_read =
            releases.iter().any(|release| release.spec.repository == name && release.spec.commit == fetched.commit.id);
        let is_held = self
            .context
            .repositories
            .get(&self.namespace, &name)
            .is_some_and(|it| it.annotations().contains_key(names::ROLLBACK));
        if !is_read {
            self.signal.fetch.notify_one();
        }
        is_read || is_held
    }

    async fn token_sha256(&self) -> Result<String, Error> {
        let settings = &self.repository.spec.previews;
        let Some(secret) = settings.token_secret_ref.as_ref().filter(|_| settings.enabled) else {
            return Ok(String::new());
        };
        let data = secret_data(&self.context.client, &self.namespace, &secret.name).await.map_err(Error::Other)?;
        let token = data.get("token").map(|token| token.trim_ascii()).filter(|token| !token.is_empty());
        token.map(sha256).ok_or_else(|| Error::Other(format!("Secret {} has no key token", secret.name)))
    }

    /// Makes the namespace in which previews run, or returns why they cannot run there.
    ///
    /// A namespace of that name that is someone else's is never used: previews would get its Secrets.
    async fn prepare_namespace(&self) -> Result<Option<ReconcileError>, Error> {
        let (name, owner) =
            (self.repository.preview_namespace(), format!("{}/{}", self.namespace, self.repository.name_any()));
        let namespaces = Api::<Namespace>::all(self.context.client.clone());
        let annotations = Some([(names::PREVIEWS_OF.into(), owner.clone())].into());
        let new = Namespace {
            metadata: ObjectMeta { name: Some(name.clone()), annotations, ..ObjectMeta::default() },
            ..Namespace::default()
        };
        match namespaces.get_opt(&name).await? {
            None => _ = namespaces.create(&PostParams::default(), &new).await?,
            Some(known) if known.annotations().get(names::PREVIEWS_OF) == Some(&owner) => {}
            Some(known) => {
                let message = match known.annotations().get(names::PREVIEWS_OF) {
                    Some(other) => format!("namespace {name} holds the previews of {other}; rename this Repository"),
                    None => format!(
                        "namespace {name} exists; to run previews there, annotate it {}={owner}",
                        names::PREVIEWS_OF
                    ),
                };
                return Ok(Some(ReconcileError::permanent("NamespaceTaken", message)));
            }
        }
        let platform = json!({"matchLabels": {"kubernetes.io/metadata.name": self.context.client.default_namespace()}});
        let of_platform = |components| json!([{"namespaceSelector": platform, "podSelector": {"matchExpressions": [{"key": "svc", "operator": "In", "values": components}]}}]);
        let policy = json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": POLICY},
            "spec": {
                "podSelector": {},
                "policyTypes": ["Ingress", "Egress"],
                "ingress": [{"from": of_platform(["router", "executor"])}],
                "egress": [{"to": of_platform(["router", "storagesvc"])}, {"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}]}],
            },
        });
        self.context
            .api::<NetworkPolicy>(&name)
            .patch(POLICY, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(policy))
            .await?;
        Ok(None)
    }
}
