//! Copies a namespace's archives from Fission's store to Meitner's.
//!
//! A Package's URL goes on naming Fission's copy, and gains a parameter for Meitner's, so both platforms can run it.

use std::time::SystemTime;

use http::{Method, Request, Uri};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use meitner_client::controller::{Controller, accept, proxy};
use meitner_crds::{Archive, Package, names};
use meitner_storage_client::{ARCHIVE_PATH, IMPORTED_AS, archive_id};
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::digest::sha256;
use serde_json::json;

use crate::error::{BoxError, Error};

/// An archive that has been copied.
pub struct Imported {
    /// The name of its Package.
    pub package: String,
    /// `source` or `deployment`.
    pub field: &'static str,
    /// Its size.
    pub bytes: usize,
}

/// Where an archive is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place {
    /// Only Fission's storagesvc has it.
    Fission,
    /// Its address leads straight into Fission's bucket.
    Bucket,
    /// Only Meitner has it, as it was made since the handover.
    Meitner,
    /// It has been imported.
    Both,
}

impl Place {
    /// Where an archive is, unless it is in its Package or at an address of neither platform.
    fn of(archive: &Archive) -> Option<Self> {
        if !archive.literal.0.is_empty() {
            return None;
        }
        // Only Meitner names archives after their content.
        let has_meitner_id = archive_id(&archive.url)?.is_named_after_content();
        Some(if has_meitner_id && archive.url.contains(IMPORTED_AS) {
            Self::Both
        } else if has_meitner_id {
            Self::Meitner
        } else if archive.url.contains(ARCHIVE_PATH) {
            Self::Fission
        } else {
            Self::Bucket
        })
    }
}

/// One of the two archives of a Package.
pub(crate) struct PackageArchive<'a> {
    pub package: &'a Package,
    field: &'static str,
    archive: &'a Archive,
}

/// The archives of `packages` that are kept in `place`.
pub(crate) fn kept_in(place: Place, packages: &[Package]) -> impl Iterator<Item = PackageArchive<'_>> {
    let all = packages.iter().flat_map(|package| {
        [
            PackageArchive { package, field: "source", archive: &package.spec.source },
            PackageArchive { package, field: "deployment", archive: &package.spec.deployment },
        ]
    });
    all.filter(move |it| Place::of(it.archive) == Some(place))
}

/// The archives that Meitner still needs a copy of.
pub(crate) fn to_import(packages: &[Package]) -> impl Iterator<Item = PackageArchive<'_>> {
    kept_in(Place::Fission, packages)
}

/// Copies each archive that only Fission has, and notes the copy in its Package.
pub(crate) async fn import(
    controller: &Controller,
    fission_namespace: &str,
    packages: &[Package],
    report: impl Fn(Imported),
) -> Result<(), Error> {
    let client = &controller.client;
    let secrets = Api::<Secret>::namespaced(client.clone(), fission_namespace);
    let key = secrets.get_opt(names::INTERNAL_AUTH_SECRET).await?.and_then(|secret| secret.data?.remove("secret"));
    let keyring = key.map(|key| Keyring::new(&key.0, None));
    for PackageArchive { package, field, archive } in to_import(packages) {
        let package = package.name_any();
        let content = download(client, fission_namespace, keyring.as_ref(), &archive.url)
            .await
            .map_err(|source| Error::Object { action: format!("read the {field} of Package {package}"), source })?;
        let bytes = content.len();
        let uploaded = controller.upload(content).await?;
        if !archive.checksum.sum.is_empty() && archive.checksum.sum != uploaded.sha256 {
            return Err(Error::Checksum { package, field });
        }
        let id = archive_id(&uploaded.url).ok_or(Error::NoArchiveId)?;
        let patch = Patch::Merge(json!({"spec": {field: {"url": format!("{}&{IMPORTED_AS}={id}", archive.url)}}}));
        Api::<Package>::default_namespaced(client.clone()).patch(&package, &PatchParams::default(), &patch).await?;
        report(Imported { package, field, bytes });
    }
    Ok(())
}

/// Reads an archive from Fission's storagesvc, through the API server's proxy.
async fn download(
    client: &Client,
    fission_namespace: &str,
    keyring: Option<&Keyring>,
    url: &str,
) -> Result<Vec<u8>, BoxError> {
    let url = url.parse::<Uri>()?;
    let target = url.path_and_query().map_or("", |target| target.as_str());
    let path = format!("{}{target}", proxy(fission_namespace, "storagesvc"));
    let mut request = Request::get(path).body(Vec::new().into())?;
    if let Some(keyring) = keyring {
        *request.headers_mut() =
            keyring.sign(Service::Storage, None, &Method::GET, target, &sha256(""), SystemTime::now());
    }
    let body = accept(client.send(request).await?).await?;
    Ok(body.collect().await?.to_bytes().into())
}

#[cfg(test)]
mod tests {
    use meitner_storage_client::ArchiveId;

    use super::*;

    #[test]
    fn an_archives_url_tells_where_it_is_kept() {
        let place = |url: &str| Place::of(&Archive::stored(url.into(), String::new()));
        let id = ArchiveId::new(Some("shop"), &sha256("code")).unwrap();
        let in_fission = "http://storagesvc.fission/v1/archive?id=0b2e4f6a-1c3d-4e5f-8a9b-0c1d2e3f4a5b";
        assert_eq!(place(in_fission), Some(Place::Fission));
        assert_eq!(place(&format!("{in_fission}&{IMPORTED_AS}={id}")), Some(Place::Both));
        assert_eq!(place(&format!("http://storagesvc.meitner/v1/archive?id={id}")), Some(Place::Meitner));
        assert_eq!(place("https://example.com/code.zip"), None);
        assert_eq!(Place::of(&Archive { url: in_fission.into(), ..Archive::literal(b"code".into()) }), None);
    }
}
