//! Runs the function's program for one request.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::{ExitStatus, Stdio};

use http::Request;
use http::request::Parts;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::ChildStdin;

use crate::program::Program;

/// The output is held in memory, because the exit code decides the status.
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
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Returns the program's stdout. Its stderr goes to the environment's log.
pub(crate) async fn invoke(program: &Program, request: Request<Incoming>) -> Result<Vec<u8>, InvokeError> {
    let (head, body) = request.into_parts();
    let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.extend([OsStr::new(":"), program.directory.as_os_str()]);

    let mut child = program
        .command()
        // A header must not replace a variable that the function's spec sets.
        .envs(header_variables(&head).into_iter().filter(|(name, _)| std::env::var_os(name).is_none()))
        .env("REQUEST_METHOD", head.method.as_str())
        .env("REQUEST_URI", head.uri.to_string())
        .env("QUERY_STRING", head.uri.query().unwrap_or_default())
        .env("CONTENT_LENGTH", body.size_hint().exact().map_or("-1".to_owned(), |length| length.to_string()))
        .env("PATH", path)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));

    let (stdin, stdout) = (child.stdin.take(), child.stdout.take());
    let read = async {
        let (limit, mut output) = (MAX_OUTPUT_MIB << 20, Vec::new());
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

/// A program need not read its input. The rest is then discarded, which keeps the connection usable.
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

/// Each header under Fission's name (`HTTP_USER-AGENT`) and under CGI's, which a shell can read.
fn header_variables(head: &Parts) -> BTreeMap<String, OsString> {
    let mut variables = BTreeMap::new();
    for name in head.headers.keys() {
        let upper = name.as_str().to_ascii_uppercase();
        let cgi = upper.replace('-', "_");
        let poses_as_router = upper.contains('_') && (cgi.starts_with("X_FISSION_") || cgi.starts_with("X_MEITNER_"));
        // HTTP_PROXY would redirect the function's own requests.
        if upper == "PROXY" || poses_as_router {
            continue;
        }
        let value = OsStr::from_bytes(head.headers[name].as_bytes());
        variables.insert(format!("HTTP_{upper}"), value.to_owned());
        if cgi != upper {
            variables.insert(format!("HTTP_{cgi}"), value.to_owned());
        }
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(headers: &[(&str, &str)]) -> Vec<String> {
        let request = headers.iter().fold(Request::builder(), |request, (name, value)| request.header(*name, *value));
        let (head, ()) = request.body(()).unwrap().into_parts();
        header_variables(&head).iter().map(|(name, value)| format!("{name}={}", value.display())).collect()
    }

    #[test]
    fn a_header_has_both_names_and_its_first_value() {
        assert_eq!(variables(&[("X-Tag", "a"), ("X-Tag", "b")]), ["HTTP_X-TAG=a", "HTTP_X_TAG=a"]);
    }

    #[test]
    fn a_caller_cannot_set_the_proxy_or_the_routers_variables() {
        assert!(variables(&[("Proxy", "http://127.0.0.1:1"), ("X_Fission_Params_User", "root")]).is_empty());
    }
}
