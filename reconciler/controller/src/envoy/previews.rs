//! Makes and deletes Previews, so that they follow the open pull requests.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use meitner_cluster::secret_data;
use meitner_crds::{Preview, names};
use meitner_git::Reference;
use meitner_wire::digest::sha256;
use serde_json::json;

use super::Envoy;
use crate::forge::{Error, Proposal};
use crate::jobs::{FIELD_MANAGER, blocking};
use crate::plan::{Trouble, previews};
use crate::poller;

const POLICY: &str = "meitner-previews";

impl From<Trouble> for Error {
    fn from(trouble: Trouble) -> Self {
        Self::Other(trouble.message)
    }
}

impl Envoy {
    /// Returns whether nothing is left to do. A listing that fails deletes nothing.
    pub(super) async fn sync_previews(&mut self) -> Result<bool, Error> {
        let (repository, present) = (self.repository.clone(), self.previews());
        let settings = &repository.spec.previews;
        let proposals = match &mut self.forge {
            _ if !settings.enabled => Vec::new(),
            Some(forge) if settings.branches.is_empty() => forge.open_proposals().await?,
            _ => self.branches().await?,
        };
        let find = |name: &str| present.iter().find(|preview| preview.name_any() == name);
        let mut wanted = previews::wanted(&repository, &proposals, |name| find(name).is_some(), Timestamp::now());
        let token_sha256 = self.token_sha256().await?;
        wanted.values_mut().for_each(|spec| spec.token_sha256.clone_from(&token_sha256));

        let api = self.site.api::<Preview>(&self.namespace);
        let changed: Vec<_> =
            wanted.iter().filter(|(name, spec)| find(name).is_none_or(|it| it.spec != **spec)).collect();
        if !changed.is_empty() {
            self.prepare_namespace().await?;
        }
        for (name, spec) in changed {
            let preview = match find(name) {
                Some(known) => {
                    api.replace(name, &PostParams::default(), &Preview { spec: spec.clone(), ..(**known).clone() })
                        .await
                }
                None => {
                    let mut preview = Preview::new(name, spec.clone());
                    preview.metadata.owner_references = Some(Vec::from_iter(repository.owner_ref(&())));
                    preview.labels_mut().insert(names::REPOSITORY.into(), repository.name_any());
                    api.create(&PostParams::default(), &preview).await
                }
            };
            match preview {
                Err(kube::Error::Api(status)) if status.is_conflict() => self.poke.listing.notify_one(),
                preview => self.site.previews.put(preview?),
            }
        }

        let surplus: Vec<_> = present.iter().filter(|preview| !wanted.contains_key(&preview.name_any())).collect();
        if !surplus.is_empty() && settings.enabled && !self.production_has_caught_up().await {
            return Ok(false);
        }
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
            self.say_goodbye(preview).await?;
            meitner_cluster::delete(&api, &preview.name_any(), preview.uid().as_deref(), None).await?;
            self.site.previews.forget(&self.namespace, &preview.name_any());
        }
        Ok(true)
    }

    async fn branches(&self) -> Result<Vec<Proposal>, Error> {
        let (mirror, credentials) = poller::open(&self.site, &self.repository).await?;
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
        let Ok(fetched) = poller::fetch(&self.site, &self.repository, false).await else { return true };
        let (releases, name) = (self.site.releases.in_namespace(&self.namespace), self.repository.name_any());
        let is_read =
            releases.iter().any(|release| release.spec.repository == name && release.spec.commit == fetched.commit.id);
        let is_held = self
            .site
            .repositories
            .get(&self.namespace, &name)
            .is_some_and(|it| it.annotations().contains_key(names::ROLLBACK));
        if !is_read {
            self.poke.fetch.notify_one();
        }
        is_read || is_held
    }

    async fn token_sha256(&self) -> Result<String, Error> {
        let settings = &self.repository.spec.previews;
        let Some(secret) = settings.token_secret_ref.as_ref().filter(|_| settings.enabled) else {
            return Ok(String::new());
        };
        let data = secret_data(&self.site.client, &self.namespace, &secret.name).await.map_err(Error::Other)?;
        let token = data.get("token").map(|token| token.trim_ascii()).filter(|token| !token.is_empty());
        token.map(sha256).ok_or_else(|| Error::Other(format!("Secret {} has no key token", secret.name)))
    }

    /// A namespace of that name that is someone else's is never used: previews would get its Secrets.
    async fn prepare_namespace(&self) -> Result<(), Error> {
        let (name, owner) =
            (self.repository.preview_namespace(), format!("{}/{}", self.namespace, self.repository.name_any()));
        let namespaces = Api::<Namespace>::all(self.site.client.clone());
        let annotations = Some([(names::PREVIEWS_OF.into(), owner.clone())].into());
        let new = Namespace {
            metadata: ObjectMeta { name: Some(name.clone()), annotations, ..ObjectMeta::default() },
            ..Namespace::default()
        };
        match namespaces.get_opt(&name).await? {
            None => _ = namespaces.create(&PostParams::default(), &new).await?,
            Some(known) if known.annotations().get(names::PREVIEWS_OF) == Some(&owner) => {}
            Some(_) => {
                return Err(Error::Other(format!(
                    "namespace {name} exists; to run previews there, annotate it {}={owner}",
                    names::PREVIEWS_OF
                )));
            }
        }
        let platform = json!({"matchLabels": {"kubernetes.io/metadata.name": self.site.client.default_namespace()}});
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
        self.site
            .api::<NetworkPolicy>(&name)
            .patch(POLICY, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(policy))
            .await?;
        Ok(())
    }
}
