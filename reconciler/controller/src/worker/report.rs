//! Writing to the Repository or the Preview itself: its status, its Events and its rollback annotation.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Resource, ResourceExt};
use meitner_crds::condition::{self, READY, STALLED};
use meitner_crds::{Preview, PreviewStatus, Repository, RepositoryStatus, RollbackRequest, names};
use serde_json::json;

use super::{Stop, Worker, stop};
use crate::plan::{ReconcileError, previews, status};

impl Worker {
    pub(super) async fn report(&mut self, error: Option<ReconcileError>) -> Result<(), Stop> {
        let mut world = self.observe()?;
        world.last_error = error.or(world.last_error);
        let Some(status) = status::of_repository(&world, &self.object_plan(&world)) else { return Ok(()) };
        let ready = |status: &RepositoryStatus| {
            condition::find(&status.conditions, READY).map(|it| (it.reason.clone(), it.message.clone()))
        };
        let is_bad = condition::is_true(&status.conditions, STALLED)
            || world.last_error.is_some()
            || matches!(world.fetch, Some(Err(_)));
        let is_good = condition::is_true(&status.conditions, READY);
        let news = ready(&status).filter(|now| Some(now) != ready(&world.status()).as_ref());
        self.write_status(status).await?;
        match news {
            Some((reason, message)) if is_good => self.context.events.normal(self.object_ref(), &reason, &message),
            Some((reason, message)) if is_bad => self.context.events.warning(self.object_ref(), &reason, &message),
            _ => {}
        }
        Ok(())
    }

    fn object_ref(&self) -> ObjectReference {
        self.preview.as_ref().map_or_else(|| self.owner.object_ref(&()), |preview| preview.object_ref(&()))
    }

    /// A compare-and-swap on the Repository or the Preview as it was last looked at.
    pub(super) async fn write_status(&self, status: RepositoryStatus) -> Result<(), Stop> {
        if let Some(preview) = &self.preview {
            let preview = Preview {
                status: Some(PreviewStatus::new(previews::url(&self.owner, preview), status)),
                ..(**preview).clone()
            };
            let written = self
                .context
                .api::<Preview>(&self.namespace)
                .replace_status(&preview.name_any(), &PostParams::default(), &preview)
                .await;
            self.context.previews.put(written.map_err(stop("the Preview's status"))?);
            return Ok(());
        }
        let repository = Repository { status: Some(status), ..(*self.repository).clone() };
        let api = self.context.api::<Repository>(&self.namespace);
        let written = api.replace_status(&repository.name_any(), &PostParams::default(), &repository).await;
        self.context.repositories.put(written.map_err(stop("the Repository's status"))?);
        Ok(())
    }

    pub(super) async fn annotate(&self, request: Option<RollbackRequest>) -> Result<(), Stop> {
        let annotations = json!({names::ROLLBACK: request.map(|request| json!(request).to_string())});
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": self.repository.resource_version(), "annotations": annotations}}),
        );
        let api = self.context.api::<Repository>(&self.namespace);
        let written = api.patch(&self.repository.name_any(), &PatchParams::default(), &patch).await;
        self.context.repositories.put(written.map_err(stop("the Repository's annotation"))?);
        Ok(())
    }
}
