//! Finds Packages whose archives the store has lost or found damaged, and has them made again.

use kube::Api;
use meitner_crds::{Archive, BuildState, Package, PackageStatus};
use meitner_storage_client::{Error, archive_id};
use tokio::time::sleep;
use tracing::warn;

use crate::manager::Manager;

pub(crate) async fn audit_forever(manager: &Manager) {
    loop {
        sleep(manager.context.settings.audit_interval).await;
        if let Err(error) = audit(manager).await {
            warn!(%error, "cannot look for lost archives");
        }
    }
}

async fn audit(manager: &Manager) -> Result<(), Error> {
    let (items, storage) = (manager.packages.all(), &manager.context.settings.storage);
    let stored = storage.list().await?;
    let is_lost = async |archive: &Archive| match archive_id(&archive.url).filter(|id| !stored.contains(id)) {
        Some(id) => storage.exists(&id).await.map(|exists| !exists),
        None => Ok(false),
    };
    for item in items.iter().filter(|item| matches!(item.state, BuildState::Succeeded | BuildState::None)) {
        let (metadata, spec) = (&item.package.metadata, &item.package.spec);
        if !is_lost(&spec.deployment).await? || !manager.term.is_current() {
            continue;
        }
        warn!(namespace = item.namespace(), package = item.name(), "the store has lost its archive");
        if item.has_source() && !is_lost(&spec.source).await? {
            let message = "the store has lost its archive".into();
            manager
                .write(item, None, PackageStatus { buildstatus: BuildState::Pending, message, ..item.status() })
                .await;
        } else if spec.pinned.is_some() {
            // The reconciler makes a missing Package anew, from Git.
            let api = Api::<Package>::namespaced(manager.context.client.clone(), item.namespace());
            meitner_cluster::delete(&api, item.name(), metadata.uid.as_deref(), None).await.ok();
        }
    }
    Ok(())
}
