//! Pulls an image's files into an archive, and pushes an archive as an image.
//!
//! It is meant for a process of its own, which ends after one transfer. Tenants choose the registry and the image, and
//! the libraries that read them hold whole answers and names in memory, so they must not share the reconciler's.

#![warn(missing_docs)]

mod errors;
mod files;
mod layer;
mod logins;
mod registry;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::time::Duration;

use meitner_wire::image::{ARCHIVE, Answer, Direction, Fault, Transfer, TransferError};
use oci_client::secrets::RegistryAuth;
use oci_client::{Reference, RegistryOperation};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::files::{Files, Limits};
use crate::layer::Layer;
use crate::registry::Registry;

const MAX_MEMORY_BYTES: u64 = 1 << 30;
const LIMITS: Limits = Limits { bytes: 2 << 30, entries: 500_000 };
/// How long a registry may stay silent.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const SLOWEST_UPLOAD_BYTES_PER_SECOND: u64 = 512 * 1024;

type Result<T> = std::result::Result<T, TransferError>;

/// Carries out a transfer. It limits the whole process's memory, and blocks its thread.
pub async fn carry_out(transfer: &Transfer) -> Answer {
    // Fails only where a lower limit is set already.
    setrlimit(Resource::Data, Rlimit { current: Some(MAX_MEMORY_BYTES), maximum: Some(MAX_MEMORY_BYTES) }).ok();
    let image = parse(&transfer.image)?;
    let mut logins = logins::find(&transfer.docker_configs, &image)?;
    if let Some(alias) = &transfer.alias {
        logins.extend(logins::find(&transfer.docker_configs, &parse(alias)?)?);
    }
    for login in logins {
        match attempt(transfer, &image, login).await {
            Err(error) if error.fault == Fault::Denied => {}
            answer => return answer,
        }
    }
    attempt(transfer, &image, RegistryAuth::Anonymous).await
}

fn parse(image: &str) -> Result<Reference> {
    Reference::try_from(image).map_err(|error| TransferError::invalid(error.to_string()))
}

async fn attempt(transfer: &Transfer, image: &Reference, login: RegistryAuth) -> Answer {
    match &transfer.direction {
        Direction::Pull { digest: None, sub_path } => pull(transfer, image.clone(), login, sub_path).await,
        Direction::Pull { digest: Some(digest), sub_path } => {
            pull(transfer, image.clone_with_digest(digest.clone()), login, sub_path).await
        }
        Direction::Push { zip } => push(transfer, image.clone(), login, zip).await,
    }
}

async fn pull(transfer: &Transfer, image: Reference, login: RegistryAuth, sub_path: &str) -> Answer {
    let registry = Registry::new(image, login, &transfer.insecure_hosts, SILENCE_TIMEOUT)?;
    registry.log_in(RegistryOperation::Pull).await?;
    let (layers, digest) = registry.manifest().await?;
    registry::check_layers(&layers, LIMITS.bytes)?;
    let mut files = Files::new(&transfer.directory, LIMITS)?;
    for layer in &layers {
        files.add_layer(BufReader::new(registry.download(layer, &transfer.directory).await?))?;
    }
    files.write_zip(Path::new(sub_path), File::create(transfer.directory.join(ARCHIVE))?)?;
    Ok(digest)
}

async fn push(transfer: &Transfer, image: Reference, login: RegistryAuth, zip: &Path) -> Answer {
    let layer = Layer::of_zip(File::open(zip)?, &transfer.directory, LIMITS)?;
    // The cluster that pushes runs what a pull would give, so that every cluster has the same bytes.
    let mut files = Files::new(&transfer.directory, LIMITS)?;
    files.add_layer(BufReader::new(layer.gzip.reopen()?))?;
    files.write_zip(Path::new(""), File::create(transfer.directory.join(ARCHIVE))?)?;

    // A registry is silent for as long as an upload takes.
    let timeout = SILENCE_TIMEOUT + Duration::from_secs(layer.size / SLOWEST_UPLOAD_BYTES_PER_SECOND);
    let registry = Registry::new(image, login, &transfer.insecure_hosts, timeout)?;
    registry.log_in(RegistryOperation::Push).await?;
    registry.push(&layer).await
}
