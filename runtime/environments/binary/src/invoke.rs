//! Runs the function's program for one request.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::ChildStdin;
use tokio::time::timeout;

use crate::cgi;
use crate::program::{Form, Program};
use crate::request_log;
use crate::standard_cgi::{self, InvalidOutput};

/// The most that a program may write. Its output is held in memory, because the exit code decides the status.
const MAX_OUTPUT_MIB: u64 = 256;
const MAX_CHUNKED_MIB: usize = 64;
/// How long a failure waits for the program's last words. Only a process that it has left behind can take so long.
const LOG_TIMEOUT: Duration = Duration::from_millis(100);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvokeError {
    #[error("cannot run the function: {0}")]
    Process(#[from] io::Error),
    #[error("cannot read the request's body: {0}")]
    Body(BoxError),
    #[error("a body with no Content-Length may have at most {MAX_CHUNKED_MIB} MiB")]
    BodyTooLarge,
    #[error(transparent)]
    InvalidOutput(#[from] InvalidOutput),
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

/// Runs the program for a request, in the form that it was loaded with.
pub(crate) async fn invoke(
    program: &Program,
    request: Request<Incoming>,
    log_prefix: &str,
) -> Result<Response<Full<Bytes>>, InvokeError> {
    let (head, body) = request.into_parts();
    let is_set = |name: &str| program.variables.contains_key(name) || std::env::var_os(name).is_some();
    match program.form {
        Form::Fission => {
            let variables = cgi::variables(&head, body.size_hint().exact(), is_set);
            Ok(cgi::response(StatusCode::OK, run(program, variables, body, log_prefix).await?))
        }
        Form::Cgi => {
            let (length, body) = with_length(body).await?;
            let output = run(program, standard_cgi::variables(&head, length, is_set), body, log_prefix).await?;
            Ok(standard_cgi::response(output)?)
        }
    }
}

/// CGI tells a program the length of its body, so one that came without is read first.
async fn with_length(body: Incoming) -> Result<(usize, Either<Incoming, Full<Bytes>>), InvokeError> {
    if let Some(length) = body.size_hint().exact() {
        return Ok((length as usize, Either::Left(body)));
    }
    let bytes = match Limited::new(body, MAX_CHUNKED_MIB << 20).collect().await {
        Ok(collected) => collected.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(InvokeError::BodyTooLarge),
        Err(error) => return Err(InvokeError::Body(error)),
    };
    Ok((bytes.len(), Either::Right(Full::new(bytes))))
}

/// Runs the program, and returns its stdout. Its stderr goes to the environment's log, each line after the prefix.
async fn run(
    program: &Program,
    variables: BTreeMap<String, OsString>,
    body: impl Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    log_prefix: &str,
) -> Result<Vec<u8>, InvokeError> {
    let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.extend([OsStr::new(":"), program.directory.as_os_str()]);

    let mut child = program
        .command()
        .envs(variables)
        .env("PATH", path)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(if log_prefix.is_empty() { Stdio::inherit() } else { Stdio::piped() })
        .process_group(0)
        .spawn()?;
    let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));

    let log = child.stderr.take().map(|pipe| tokio::spawn(request_log::copy(pipe, log_prefix.to_owned())));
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
    if status.success() {
        return Ok(output);
    }
    if let Some(log) = log {
        timeout(LOG_TIMEOUT, log).await.ok();
    }
    Err(InvokeError::Failed(status))
}

/// Writes the body to the program, which need not read it.
///
/// The rest is then discarded, which keeps the connection usable.
async fn feed(
    mut stdin: Option<ChildStdin>,
    mut body: impl Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
) -> Result<(), InvokeError> {
    while let Some(frame) = body.frame().await.transpose().map_err(|error| InvokeError::Body(error.into()))? {
        if let (Some(pipe), Ok(data)) = (&mut stdin, frame.into_data())
            && pipe.write_all(&data).await.is_err()
        {
            stdin = None;
        }
    }
    Ok(())
}
