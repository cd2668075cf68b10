//! Moves one image between a registry and the store.
//!
//! A child process talks to the registry. Whatever a tenant's registry answers can then end only that process, the
//! memory that a large image takes is given back, and dropping a transfer stops it at once.

use std::io::{self, Write};
use std::process::Stdio;
use std::time::Duration;

use meitner_crds::ImageStatus;
use meitner_storage_client::Error as StorageError;
use meitner_wire::image::{ARCHIVE, Answer, SUBCOMMAND, Transfer, TransferError};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

use crate::claim::read_secret;
use crate::context::BuildContext;
use crate::setback::Setback;

const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// The keys under which Kubernetes keeps logins for registries.
const LOGIN_KEYS: [&str; 2] = [".dockerconfigjson", ".dockercfg"];

/// Is the child process: reads one transfer from the input, carries it out, and writes the answer.
pub async fn serve_transfer() -> io::Result<()> {
    let transfer: Transfer = serde_json::from_reader(io::stdin())?;
    let answer = carry_out(&transfer).await;
    serde_json::to_writer(io::stdout(), &answer)?;
    io::stdout().flush()
}

#[cfg(feature = "oci")]
async fn carry_out(transfer: &Transfer) -> Answer {
    meitner_oci::carry_out(transfer).await
}

#[cfg(not(feature = "oci"))]
async fn carry_out(_: &Transfer) -> Answer {
    Err(TransferError::invalid("this meitner was compiled without OCI packages; build it with `--features cluster`"))
}

/// Carries out a transfer, and stores the image's files as an archive of `namespace`. The result has no key yet.
pub(crate) async fn run(
    context: &BuildContext,
    namespace: &str,
    transfer: &Transfer,
) -> Result<ImageStatus, TransferError> {
    let Ok(answer) = timeout(TRANSFER_TIMEOUT, ask_child(transfer)).await else {
        return Err(TransferError::unavailable(format!("it took over {} minutes", TRANSFER_TIMEOUT.as_secs() / 60)));
    };
    let digest = answer?;
    let archive = transfer.directory.join(ARCHIVE);
    let stored = context.settings.storage.upload_file(namespace, &archive).await.map_err(storage_error)?;
    Ok(ImageStatus { digest, url: stored.url, sha256: stored.sha256, ..ImageStatus::default() })
}

async fn ask_child(transfer: &Transfer) -> Answer {
    let request = serde_json::to_vec(transfer).map_err(io::Error::from)?;
    let mut child = Command::new(std::env::current_exe()?)
        .args(["serve", SUBCOMMAND])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(&request).await?;
    }
    let output = child.wait_with_output().await?;
    serde_json::from_slice::<Answer>(&output.stdout).unwrap_or_else(|_| {
        Err(TransferError::unavailable(format!("the process that reads it ended with {}", output.status)))
    })
}

/// Only an archive that is too large, or gone, is beyond the store's recovery.
pub(crate) fn storage_error(error: StorageError) -> TransferError {
    match &error {
        StorageError::Refused { status, .. } if status.as_u16() == 413 => TransferError::invalid(error.to_string()),
        StorageError::Missing(_) => TransferError::invalid(error.to_string()),
        _ => TransferError::unavailable(error.to_string()),
    }
}

/// The logins in a pull Secret, or `None` if there is no such Secret.
pub(crate) async fn read_logins(
    context: &BuildContext,
    namespace: &str,
    name: &str,
) -> Result<Option<String>, TransferError> {
    let secret = read_secret(context, namespace, name).await.map_err(|setback| match setback {
        Setback::Failed(error) => TransferError::invalid(error.message),
        Setback::Interrupted(cause) => TransferError::unavailable(format!("cannot read Secret {name}: {cause}")),
    })?;
    let Some(secret) = secret else { return Ok(None) };
    let data = secret.data.unwrap_or_default();
    match LOGIN_KEYS.iter().find_map(|key| data.get(*key)) {
        Some(logins) => Ok(Some(String::from_utf8_lossy(&logins.0).into_owned())),
        None => Err(TransferError::invalid(format!("Secret {name} has no key {}", LOGIN_KEYS[0]))),
    }
}
