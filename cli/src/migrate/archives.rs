//! Copies a namespace's archives from Fission's store to ours.

use std::time::SystemTime;

use anyhow::{Context, ensure};
use http::{Method, Request, Uri};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use meitner_crds::{Archive, Package, names};
use meitner_storage_client::{ARCHIVE_PATH, IMPORTED_AS, archive_id};
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::digest::sha256;
use serde_json::json;

use meitner_client::controller::{Controller, accept, proxy};

/// Each with its Package and its field.
fn stored(packages: &[Package]) -> impl Iterator<Item = (&Package, &'static str, &Archive)> {
    let all = packages.iter().flat_map(|it| [(it, "source", &it.spec.source), (it, "deployment", &it.spec.deployment)]);
    all.filter(|(.., archive)| archive.literal.0.is_empty() && archive_id(&archive.url).is_some())
}

fn is_ours(archive: &Archive) -> bool {
    archive_id(&archive.url).is_some_and(|id| id.sha256().is_some())
}

pub fn to_import(packages: &[Package]) -> impl Iterator<Item = (&Package, &'static str, &Archive)> {
    stored(packages).filter(|(.., archive)| !is_ours(archive) && archive.url.contains(ARCHIVE_PATH))
}

/// Those whose address leads straight into Fission's bucket.
pub fn in_bucket(packages: &[Package]) -> impl Iterator<Item = &Package> {
    stored(packages).filter(|(.., archive)| !archive.url.contains(ARCHIVE_PATH)).map(|(package, ..)| package)
}

/// Those that were made since the handover.
pub fn only_ours(packages: &[Package]) -> impl Iterator<Item = &Package> {
    stored(packages)
        .filter(|(.., archive)| is_ours(archive) && !archive.url.contains(IMPORTED_AS))
        .map(|(package, ..)| package)
}

/// A URL goes on naming Fission's copy, and gains a parameter for ours, so both platforms can run the Package.
pub async fn import(controller: &Controller, fission: &str, packages: &[Package]) -> anyhow::Result<()> {
    let client = &controller.client;
    let secret = Api::<Secret>::namespaced(client.clone(), fission).get_opt(names::INTERNAL_AUTH_SECRET).await?;
    let keyring = secret.and_then(|secret| secret.data?.remove("secret")).map(|key| Keyring::new(&key.0, None));
    for (package, field, archive) in to_import(packages) {
        let (name, url) = (package.name_any(), archive.url.parse::<Uri>()?);
        let target = url.path_and_query().map_or("", |target| target.as_str());
        let mut request = Request::get(format!("{}{target}", proxy(fission, "storagesvc"))).body(Vec::new().into())?;
        if let Some(keyring) = &keyring {
            *request.headers_mut() =
                keyring.sign(Service::Storage, None, &Method::GET, target, &sha256(""), SystemTime::now());
        }
        let body = accept(client.send(request).await?)
            .await
            .with_context(|| format!("cannot read the {field} of Package {name}"))?;
        let stored = controller.upload(body.collect().await?.to_bytes().into()).await?;
        let sum = &archive.checksum.sum;
        ensure!(sum.is_empty() || *sum == stored.sha256, "the {field} of Package {name} does not match its checksum");
        let id = archive_id(&stored.url).context("storagesvc gave no id")?;
        let patch = Patch::Merge(json!({"spec": {field: {"url": format!("{}&{IMPORTED_AS}={id}", archive.url)}}}));
        Api::<Package>::default_namespaced(client.clone()).patch(&name, &PatchParams::default(), &patch).await?;
        eprintln!("  the {field} of Package {name}, {} KiB", stored.size.div_ceil(1024));
    }
    Ok(())
}
