//! Finds Packages whose archives the store has lost or found damaged, and has them made again.

use meitner_crds::{Archive, BuildState, ImageStatus, Package, PackageStatus};
use meitner_storage_client::{Error, archive_id};
use tokio::time::sleep;
use tracing::warn;

use crate::context::BuildContext;
use crate::packages;
use crate::work::PackageUpdate;

pub(crate) async fn audit_forever(context: &BuildContext) {
    loop {
        sleep(context.settings.audit_interval).await;
        if let Err(error) = audit(context).await {
            warn!(%error, "cannot look for lost archives");
        }
    }
}

async fn audit(context: &BuildContext) -> Result<(), Error> {
    let views = context.packages.all();
    let storage = &context.settings.storage;
    let stored = storage.list().await?;
    let is_lost = async |archive: &Archive| match archive_id(&archive.url) {
        Some(id) if !stored.contains(&id) => storage.exists(&id).await.map(|exists| !exists),
        _ => Ok(false),
    };
    for view in views.iter().filter(|view| matches!(view.state, BuildState::Succeeded | BuildState::None)) {
        let spec = &view.package.spec;
        let Some(code) = view.package.code() else { continue };
        if !is_lost(&code).await? || !context.term.is_current() {
            continue;
        }
        warn!(namespace = view.namespace(), package = view.name(), "the store has lost its archive");
        if view.has_source() && !is_lost(&spec.source).await? {
            let message = "the store has lost its archive".into();
            let status = PackageStatus { buildstatus: BuildState::Pending, message, ..view.status() };
            packages::write(context, PackageUpdate { package: view, deployment: None, status }).await;
        } else if spec.deployment.is_image() {
            // Its digest stays, so the same image is pulled again even if its tag has moved.
            let image = view.status().image.map(|image| ImageStatus { url: String::new(), ..image });
            let status = PackageStatus { image, ..view.status() };
            packages::write(context, PackageUpdate { package: view, deployment: None, status }).await;
        } else if spec.pinned.is_some() {
            // The reconciler makes a missing Package anew, from Git.
            let api = context.api::<Package>(view.namespace());
            let uid = view.package.metadata.uid.as_deref();
            if let Err(error) = meitner_cluster::delete(&api, view.name(), uid, None).await {
                warn!(namespace = view.namespace(), package = view.name(), %error, "cannot delete the Package");
            }
        }
    }
    Ok(())
}
