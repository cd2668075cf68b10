//! The fetcher's side of a build: source in, log and output out.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use meitner_storage_client::{Client, Credentials};
use meitner_wire::claim::BuildClaim;
use meitner_wire::fetcher::{BuildOutput, BuildProgress, ClaimError, Fault};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::cannot;
use crate::download::{fetch, storage_failure};
use crate::frames::{self, BuildRequest, DATA, DEPENDENCIES, END, LOG, REQUEST};
use crate::log::BuildLog;
use crate::runtime::connect_when_up;

/// A verdict must not wait long for a store that is down.
const LOG_UPLOAD_TIMEOUT: Duration = Duration::from_secs(20);

/// Carries out `claim`, with `dir` for scratch files. The build manager bounds the wait for the builder to start.
pub(crate) async fn build(
    claim: &BuildClaim,
    builder: SocketAddr,
    dir: &Path,
    progress: &watch::Sender<BuildProgress>,
) -> Result<(), ClaimError> {
    let source = dir.join("source");
    let dependencies = dir.join("dependencies");
    let output = dir.join("output");
    let log_file = dir.join("log");
    let upload = &claim.upload;
    let store = Client::new(&upload.storage_url, Credentials::Grant(upload.grant.clone())).map_err(storage_failure)?;
    let mut log = BuildLog::create(&log_file, &claim.masked, progress)?;

    let verdict = async {
        let no_source =
            |failure: ClaimError| ClaimError::new(failure.fault, format!("cannot fetch the source: {failure}"));
        fetch(&claim.source, &source).await.map_err(no_source)?;
        if let Some(archive) = &claim.dependencies {
            let missing =
                |error: ClaimError| ClaimError::new(error.fault, format!("cannot fetch the dependencies: {error}"));
            fetch(archive, &dependencies).await.map_err(missing)?;
        }
        let stream = connect_when_up(builder).await;
        log.note(&format!("running `{}`", claim.command));
        let seconds = claim.timeout_seconds;
        let late = |_| ClaimError::code(format!("the build did not finish in {seconds} s (builds.timeoutSeconds)"));
        timeout(Duration::from_secs(seconds), run_in_builder(stream, claim, &source, &dependencies, &output, &mut log))
            .await
            .map_err(late)??;
        let not_stored =
            |failure: ClaimError| ClaimError::new(failure.fault, format!("cannot store the output: {failure}"));
        store.upload_file(&upload.namespace, &output).await.map_err(storage_failure).map_err(not_stored)
    };
    let verdict = verdict.await.map_err(|failure| ClaimError::new(failure.fault, log.mask(&failure.message)));
    match &verdict {
        Ok(stored) => log.note(&format!("built {} bytes, SHA-256 {}", stored.size, stored.sha256)),
        Err(failure) => log.note(&failure.message),
    }

    let stored_log = timeout(LOG_UPLOAD_TIMEOUT, store.upload_file(&upload.namespace, &log_file)).await;
    let log_url = match stored_log {
        Ok(Ok(stored)) => Some(stored.url),
        Ok(Err(error)) => {
            eprintln!("cannot store the log: {error}");
            None
        }
        Err(_) => {
            eprintln!("cannot store the log in time");
            None
        }
    };
    progress.send_modify(|progress| {
        progress.log_url = log_url;
        progress.output = verdict
            .as_ref()
            .ok()
            .map(|stored| BuildOutput { url: stored.url.clone(), sha256: stored.sha256.to_string() });
    });
    verdict.map(drop)
}

async fn run_in_builder(
    stream: TcpStream,
    claim: &BuildClaim,
    source: &Path,
    dependencies: &Path,
    output: &Path,
    log: &mut BuildLog<'_>,
) -> Result<(), ClaimError> {
    let died = |error| ClaimError::new(Fault::RuntimeDied, format!("the builder went away: {error}"));
    let request = BuildRequest {
        name: claim.name.clone(),
        command: claim.command.clone(),
        keep_archive: claim.keep_archive,
        has_dependencies: claim.dependencies.is_some(),
        env: claim.env.clone(),
        secrets: claim.secrets.clone(),
    };
    let mut stream = BufReader::new(stream);
    let send_request = async {
        frames::send(&mut stream, REQUEST, &serde_json::to_vec(&request)?).await?;
        if request.has_dependencies {
            frames::send_file(&mut stream, DEPENDENCIES, dependencies).await?;
        }
        frames::send_file(&mut stream, DATA, source).await?;
        frames::send(&mut stream, END, &[]).await
    };
    send_request.await.map_err(died)?;

    let mut file = tokio::fs::File::create(output).await.map_err(cannot("write", output))?;
    loop {
        match frames::receive(&mut stream).await.map_err(died)? {
            (LOG, text) => log.write(&text),
            (DATA, data) => file.write_all(&data).await.map_err(cannot("write", output))?,
            (_, verdict) => {
                file.flush().await.map_err(cannot("write", output))?;
                let failure: Option<ClaimError> =
                    serde_json::from_slice(&verdict).map_err(|error| died(error.into()))?;
                return failure.map_or(Ok(()), Err);
            }
        }
    }
}
