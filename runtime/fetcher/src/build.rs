//! Runs one build command by Fission's convention: it reads `$SRC_PKG` and writes `$DEPLOY_PKG`.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use meitner_wire::claim::{Archive, Location};
use meitner_wire::fetcher::{ClaimError, DEFAULT_BUILD_COMMAND, shell_syntax};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::sync::mpsc;

use crate::{ProcessGroup, blocking, cannot, pack, place_over, place_with_dependencies};

/// How long output is read after the command has ended. A daemon that left the process group can hold the pipe for
/// ever.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_NAME_CHARS: usize = 100;

/// One run of a build command.
pub struct Build<'a> {
    /// The Package's name, which the source directory is named after.
    pub name: &'a str,
    /// The source archive: a zip is unpacked, anything else is the source itself.
    pub source: &'a Path,
    /// A zip whose files are unpacked beneath the source, or a directory whose files are moved there.
    pub dependencies: Option<&'a Path>,
    /// The command, which is split on whitespace and run without a shell.
    pub command: &'a str,
    /// Added to this process's variables.
    pub env: Vec<(OsString, OsString)>,
    /// Leave an output that is one file as it is.
    pub keep_archive: bool,
    /// An absolute path to work in, not used by an earlier build.
    pub dir: &'a Path,
}

impl Build<'_> {
    /// Sends the command's stdout and stderr to `log` as they come, and returns the deployment archive, a file in
    /// `dir`. The command and its children are killed when this is dropped.
    pub async fn run(&self, log: mpsc::Sender<Vec<u8>>) -> Result<PathBuf, ClaimError> {
        let mut words = split_command(self.command)?;
        // Fission's default is `/build`, and its own images have the script on the PATH instead.
        if words[0] == DEFAULT_BUILD_COMMAND && !Path::new(words[0]).exists() {
            words[0] = "build";
        }
        // Fixed names keep the paths that compilers record the same from one build to the next.
        let name: String = self.name.replace('/', "-").chars().take(MAX_NAME_CHARS).collect();
        let source = self.dir.join(format!("{name}-source"));
        let output = self.dir.join(format!("{name}-source-deploy"));
        let archive = |path: &Path| Archive { location: Location::File(path.into()), sha256: None };
        match self.dependencies {
            Some(unpacked) if unpacked.is_dir() => place_over(&archive(self.source), unpacked, &source).await?,
            zip => place_with_dependencies(&archive(self.source), zip.map(archive).as_ref(), &source, false).await?,
        }

        let status = self.execute(&words, &source, &output, log).await?;
        if !status.success() {
            let end = match (status.code(), status.signal()) {
                (Some(code), _) => format!("exited with status {code}"),
                (None, signal) => format!("was killed by signal {}", signal.unwrap_or_default()),
            };
            return Err(ClaimError::code(format!("the build command `{}` {end}", self.command)));
        }
        if !output.is_file() && !output.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(ClaimError::code(format!("the build command `{}` wrote nothing to $DEPLOY_PKG", self.command)));
        }
        if self.keep_archive && output.is_file() {
            return Ok(output);
        }
        let zip = self.dir.join(format!("{name}-source-deploy.zip"));
        blocking(move || pack(&output, &zip).map(|()| zip)).await
    }

    async fn execute(
        &self,
        words: &[&str],
        source: &Path,
        output: &Path,
        log: mpsc::Sender<Vec<u8>>,
    ) -> Result<ExitStatus, ClaimError> {
        let directory = if source.is_dir() { source } else { self.dir };
        let program = if words[0].contains('/') { directory.join(words[0]) } else { words[0].into() };
        let no_pipe = cannot("read the output of", &program);
        // One pipe for both streams keeps their lines in order.
        let (reader, writer) = io::pipe().map_err(&no_pipe)?;
        let mut reader = pipe::Receiver::from_owned_fd(reader.into()).map_err(&no_pipe)?;
        let mut child = Command::new(&program)
            .args(&words[1..])
            .current_dir(directory)
            .envs(self.env.iter().cloned())
            .env("SRC_PKG", source)
            .env("DEPLOY_PKG", output)
            .stdin(Stdio::null())
            .stdout(writer.try_clone().map_err(&no_pipe)?)
            .stderr(writer)
            .process_group(0)
            .spawn()
            .map_err(|error| not_started(words[0], &program, &error))?;
        let group = ProcessGroup::of(&child);

        let forward = async {
            let mut buffer = vec![0; 16 << 10];
            while let Ok(length @ 1..) = reader.read(&mut buffer).await {
                log.send(buffer[..length].to_vec()).await.ok();
            }
        };
        tokio::pin!(forward);
        let status = tokio::select! {
            status = child.wait() => {
                drop(group);
                tokio::time::timeout(DRAIN_TIMEOUT, forward).await.ok();
                status
            }
            () = &mut forward => child.wait().await,
        };
        status.map_err(cannot("wait for", &program))
    }
}

/// The command's words. There is no shell, so what only a shell would understand is refused.
fn split_command(command: &str) -> Result<Vec<&str>, ClaimError> {
    if let Some(character) = shell_syntax(command) {
        let advice = "it runs without a shell, so put it in a script";
        return Err(ClaimError::code(format!("the build command may not contain {character:?}: {advice}")));
    }
    let words: Vec<_> = command.split_whitespace().collect();
    if words.is_empty() {
        return Err(ClaimError::code("the build command is empty"));
    }
    Ok(words)
}

fn not_started(word: &str, program: &Path, error: &io::Error) -> ClaimError {
    let cause = match error.kind() {
        ErrorKind::NotFound if program.is_absolute() && program.exists() => {
            "names an interpreter in its #! line that the builder does not have (or has Windows line ends)".into()
        }
        ErrorKind::NotFound if word.contains('/') => "does not exist".into(),
        ErrorKind::NotFound => format!("is not on the builder's PATH (for a script in the source, write ./{word})"),
        ErrorKind::PermissionDenied => "is not executable".into(),
        _ => format!("cannot be started: {error}"),
    };
    ClaimError::code(format!("the build command `{word}` {cause}"))
}

#[cfg(test)]
mod tests {
    use meitner_wire::fetcher::Fault;
    use tempfile::TempDir;

    use super::*;
    use crate::unpack::tests::Entry::{self, File};
    use crate::unpack::tests::zip_of;

    /// The deployment archive, and the log.
    type Outcome = (Result<Vec<u8>, ClaimError>, String);

    async fn build(command: &str, script: &str, keep_archive: bool) -> Outcome {
        build_files(command, &[File("build.sh", 0o644, script)], keep_archive).await
    }

    async fn build_files(command: &str, files: &[Entry<'_>], keep_archive: bool) -> Outcome {
        let scratch = TempDir::new().unwrap();
        let source = scratch.path().join("source.zip");
        std::fs::write(&source, zip_of(files)).unwrap();
        let env = vec![("GREETING".into(), "hello".into())];
        let (sender, mut receiver) = mpsc::channel(100);
        let build = Build {
            name: "shop",
            source: &source,
            dependencies: None,
            command,
            env,
            keep_archive,
            dir: scratch.path(),
        };
        let output = build.run(sender).await.map(|path| std::fs::read(path).unwrap());
        let mut log = Vec::new();
        while let Some(chunk) = receiver.recv().await {
            log.extend(chunk);
        }
        (output, String::from_utf8(log).unwrap())
    }

    #[tokio::test]
    async fn the_log_keeps_its_order_and_a_background_child_holds_nothing_up() {
        let script = r#"sleep 600 & echo $GREETING; echo warning >&2; echo done; echo jar > "$DEPLOY_PKG""#;
        assert_eq!(build("sh build.sh", script, true).await, (Ok(b"jar\n".into()), "hello\nwarning\ndone\n".into()));
        assert!(build("sh build.sh", script, false).await.0.unwrap().starts_with(b"PK\x03\x04"));
    }

    #[test]
    fn builds_side_by_side_can_run_the_scripts_that_they_unpack() {
        let builds = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            for _ in 0..50 {
                let script = File("build.sh", 0o755, "#!/bin/sh\nexec ./step.sh\n");
                let step = File("step.sh", 0o755, "#!/bin/sh\necho jar > \"$DEPLOY_PKG\"\n");
                let outcome = runtime.block_on(build_files("./build.sh", &[step, script], true));
                assert_eq!(outcome, (Ok(b"jar\n".into()), String::new()));
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(builds);
            }
        });
    }

    #[tokio::test]
    async fn each_mistake_is_named() {
        let cases = [
            ("sh build.sh", "exit 3", "`sh build.sh` exited with status 3"),
            ("sh build.sh", "kill -9 $$", "was killed by signal 9"),
            ("sh build.sh", "true", "wrote nothing to $DEPLOY_PKG"),
            ("sh build.sh", r#"mkdir "$DEPLOY_PKG""#, "wrote nothing to $DEPLOY_PKG"),
            ("./build.sh", "", "`./build.sh` is not executable"),
            ("./other.sh", "", "`./other.sh` does not exist"),
            ("build.sh", "", "write ./build.sh"),
            ("make && make install", "", "may not contain '&'"),
            (" ", "", "is empty"),
        ];
        for (command, script, expected) in cases {
            let failure = build(command, script, false).await.0.unwrap_err();
            assert!(failure.fault == Fault::Code && failure.message.contains(expected), "{command}: {failure}");
        }
    }
}
