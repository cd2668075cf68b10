//! Runs the function's program for one request.

use std::ffi::OsStr;
use std::io;
use std::process::{ExitStatus, Stdio};

use http::Request;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::ChildStdin;

use crate::cgi;
use crate::program::Program;

/// The most that a program may write. Its output is held in memory, because the exit code decides the status.
const MAX_OUTPUT_MIB: u64 = 256;

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvokeError {
    #[error("cannot run the function: {0}")]
    Process(#[from] io::Error),
    #[error("cannot read the request's body: {0}")]
    Body(#[from] hyper::Error),
    #[error("the function wrote more than {MAX_OUTPUT_MIB} MiB")]
    TooMuchOutput,
    #[error("the function failed with {0}")]
    Failed(ExitStatus),
}

/// Kills what the function started when its request is abandoned, as at the router's timeout.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            // This fails only if they have all ended.
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Runs the program, and returns its stdout. Its stderr goes to the environment's log.
pub(crate) async fn invoke(program: &Program, request: Request<Incoming>) -> Result<Vec<u8>, InvokeError> {
    let (head, body) = request.into_parts();
    let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.extend([OsStr::new(":"), program.directory.as_os_str()]);

    let mut child = program
        .command()
        .envs(cgi::variables(&head, body.size_hint().exact(), |name| std::env::var_os(name).is_some()))
        .env("PATH", path)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));

    let stdin = child.stdin.take();
    let stdout = child.stdout.take();
    let read = async {
        let limit = MAX_OUTPUT_MIB << 20;
        let mut output = Vec::new();
        if let Some(stdout) = stdout {
            stdout.take(limit + 1).read_to_end(&mut output).await?;
        }
        if output.len() as u64 > limit { Err(InvokeError::TooMuchOutput) } else { Ok(output) }
    };
    let ((), output) = tokio::try_join!(feed(stdin, body), read)?;
    let status = child.wait().await?;
    group.0 = None;
    if status.success() { Ok(output) } else { Err(InvokeError::Failed(status)) }
}

/// Writes the body to the program, which need not read it.
///
/// The rest is then discarded, which keeps the connection usable.
async fn feed(mut stdin: Option<ChildStdin>, mut body: Incoming) -> Result<(), InvokeError> {
    while let Some(frame) = body.frame().await {
        if let (Some(pipe), Ok(data)) = (&mut stdin, frame?.into_data())
            && pipe.write_all(&data).await.is_err()
        {
            stdin = None;
        }
    }
    Ok(())
}
