//! Reads a build's source and Secrets, and makes the claim that tells its pod what to do.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Secret;
use meitner_cluster::admit_secret;
use meitner_crds::{BuildGrants, Package};
use meitner_wire::claim::{Archive, Blob, BuildClaim, Claim, Location, Upload, Work};
use meitner_wire::fetcher::{ClaimError, SECRETS_DIR};

use crate::context::BuildContext;
use crate::pod::START_TIMEOUT;
use crate::request::{BuildRequest, PackageView};
use crate::setback::Setback;

/// The variables by which the usual tools find a certificate authority.
const CA_VARIABLES: [&str; 5] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO"];

pub(crate) async fn make(
    context: &BuildContext,
    request: &BuildRequest,
    grants: &BuildGrants,
    timeout: Duration,
) -> Result<Claim, Setback> {
    let settings = &context.settings;
    let namespace = &request.namespace;
    let mut build = BuildClaim {
        name: request.package.clone(),
        source: locate(context, namespace, read_source(context, request).await?)?,
        dependencies: locate_dependencies(context, request)?,
        command: request.command.clone(),
        keep_archive: request.keep_archive,
        env: grants.env.iter().map(|(name, value)| (name.clone(), Blob::from(value.as_str()))).collect(),
        secrets: BTreeMap::new(),
        masked: Vec::new(),
        upload: Upload {
            storage_url: settings.storage_url.clone(),
            namespace: namespace.clone(),
            grant: settings.keyring.upload_grant(namespace, SystemTime::now() + timeout + 2 * START_TIMEOUT),
        },
        timeout_seconds: timeout.as_secs(),
    };
    for reference in &grants.secrets {
        for (key, value) in read_granted(context, namespace, &reference.name).await? {
            build.secrets.insert(format!("{namespace}/{}/{key}", reference.name), value.clone());
            build.masked.push(value.clone());
            // No variable can hold a zero byte.
            if !value.0.contains(&0) {
                build.env.insert(key, value);
            }
        }
    }
    if let Some(reference) = &grants.ca_secret_ref {
        let Some(certificate) = read_granted(context, namespace, &reference.name).await?.remove("ca.crt") else {
            return Err(ClaimError::code(format!("Secret {} has no key ca.crt", reference.name)).into());
        };
        build.secrets.insert("ca.crt".into(), certificate);
        build.env.extend(CA_VARIABLES.map(|name| (name.to_owned(), Blob::from(format!("{SECRETS_DIR}/ca.crt")))));
    }
    Ok(Claim { id: request.key.clone(), labels: BTreeMap::new(), work: Work::Build(build) })
}

/// Reads the source that the request's key was made from, from any Package that has it now.
///
/// The result goes to every Package of that key, and the one that began the build may have changed or gone.
async fn read_source(context: &BuildContext, request: &BuildRequest) -> Result<meitner_crds::Archive, Setback> {
    let api = context.api::<Package>(&request.namespace);
    for candidate in context.packages.in_namespace(&request.namespace) {
        // The cache may be behind the API server, so what is read is checked again.
        if candidate.has_source_of(request)
            && let Some(package) = api.get_opt(candidate.name()).await?
            && PackageView::of(package.clone()).has_source_of(request)
        {
            return Ok(package.spec.source);
        }
    }
    Err(ClaimError::platform("the Package's source changed while its build began").into())
}

/// Says where a pod can fetch the dependencies that a build needs.
fn locate_dependencies(context: &BuildContext, request: &BuildRequest) -> Result<Option<Archive>, Setback> {
    let Some(name) = &request.dependencies else { return Ok(None) };
    match context.packages.get(&request.namespace, name).and_then(|view| view.package.code()) {
        Some(code) => locate(context, &request.namespace, code).map(Some),
        None => {
            Err(ClaimError::platform(format!("its dependencies, in Package {name}, went away while its build began"))
                .into())
        }
    }
}

/// Says where a pod can fetch one of a Package's archives.
fn locate(context: &BuildContext, namespace: &str, source: meitner_crds::Archive) -> Result<Archive, Setback> {
    let stored = context.settings.storage.granted_url(&source.url, namespace);
    let stored = stored.map_err(|error| ClaimError::code(error.to_string()))?;
    let location = if source.literal.0.is_empty() {
        stored.map_or(Location::Url(source.url), Location::Stored)
    } else {
        Location::Literal(Blob(source.literal.0))
    };
    Ok(Archive { location, sha256: Some(source.checksum.sum).filter(|sum| !sum.is_empty()) })
}

/// Reads the keys of a Secret that the Repository grants to its builds.
async fn read_granted(context: &BuildContext, namespace: &str, name: &str) -> Result<BTreeMap<String, Blob>, Setback> {
    let Some(secret) = read_secret(context, namespace, name).await? else {
        return Err(ClaimError::code(format!("the Repository grants Secret {name}, which does not exist")).into());
    };
    Ok(secret.data.into_iter().flatten().map(|(key, value)| (key, Blob(value.0))).collect())
}

/// Reads a Secret, and fails if it is one that no build may have.
pub(crate) async fn read_secret(
    context: &BuildContext,
    namespace: &str,
    name: &str,
) -> Result<Option<Secret>, Setback> {
    let secret = context.api::<Secret>(namespace).get_opt(name).await?;
    if let Some(secret) = &secret {
        admit_secret(secret).map_err(|error| ClaimError::code(error.to_string()))?;
    }
    Ok(secret)
}
