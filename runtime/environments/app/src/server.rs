//! The server's processes: their start, their signals and their end.

use std::fmt::{self, Display};
use std::io;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, ExitCode, Stdio};
use std::time::Duration;

use rustix::fs::{Access, access};
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, kill_process, kill_process_group, test_kill_process_group, wait,
};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::timeout;

use crate::load::App;
use crate::output::{Output, say};
use crate::{settings, tree};

/// What a server gets unless the variable is set.
const DEFAULTS: [(&str, &str); 3] = [
    ("NODE_ENV", "production"),
    ("PYTHONUNBUFFERED", "1"),
    // Gunicorn and Uvicorn would take `X-Forwarded-Proto` only from loopback, and the router has no fixed address.
    ("FORWARDED_ALLOW_IPS", "*"),
];

/// A running command, in a process group of its own. Dropping it kills all that it has started.
pub(crate) struct Server {
    pub leader: Pid,
    pub output: Output,
    children_changed: unix::Signal,
    exit: Option<Exit>,
    /// A shell that kills the group when its input closes, in case this process is killed. A pod needs none.
    _watchdog: Option<ChildStdin>,
}

/// How a command ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exit(WaitStatus);

impl Server {
    /// Runs the app's command, and asks it to listen at `address`.
    pub fn spawn(app: &App, address: SocketAddr) -> io::Result<Self> {
        let children_changed = unix::signal(SignalKind::child())?;
        tree::adopt_orphans()?;
        let (stdout, stdout_writer) = io::pipe()?;
        let (stderr, stderr_writer) = io::pipe()?;
        let child = command(app, address).stdout(stdout_writer).stderr(stderr_writer).spawn()?;
        let leader = Pid::from_child(&child);
        let watchdog = if std::process::id() == 1 { None } else { watchdog(leader) };
        Ok(Self { leader, output: Output::follow(stdout, stderr), children_changed, exit: None, _watchdog: watchdog })
    }

    /// Waits for the command to end, and kills what it leaves behind. Meanwhile it reaps every orphan.
    pub async fn ended(&mut self) -> Exit {
        loop {
            self.reap();
            if let Some(exit) = self.exit {
                self.kill();
                self.output.flush().await;
                return exit;
            }
            self.children_changed.recv().await;
        }
    }

    /// Sends SIGTERM to the whole group and waits for all of it, as a shell neither passes the signal on nor waits.
    pub async fn terminate(&mut self) {
        kill_process_group(self.leader, Signal::TERM).ok();
        loop {
            self.reap();
            if test_kill_process_group(self.leader).is_err() {
                return self.output.flush().await;
            }
            timeout(Duration::from_millis(50), self.children_changed.recv()).await.ok();
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == self.leader {
                self.exit = Some(Exit(status));
            }
        }
    }

    fn kill(&self) {
        // Some tools start their children in groups of their own.
        let descendants = tree::descendants();
        kill_process_group(self.leader, Signal::KILL).ok();
        for pid in descendants {
            kill_process(pid, Signal::KILL).ok();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn command(app: &App, address: SocketAddr) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &app.command]).current_dir(&app.directory).stdin(Stdio::null()).process_group(0);
    for name in settings::NAMES {
        command.env_remove(name);
    }
    let variable = |name: &str| app.variables.get(name).cloned().or_else(|| std::env::var(name).ok());
    command.envs(&app.variables).envs(DEFAULTS.into_iter().filter(|(name, _)| variable(name).is_none()));
    for (name, value) in [("PORT", address.port().to_string()), ("HOST", address.ip().to_string())] {
        if let Some(given) = variable(name).filter(|given| *given != value) {
            say(format_args!("{name} is the platform's to set, so it is {value} and not {given}"));
        }
        command.env(name, value);
    }
    if variable("HOME").is_none_or(|home| access(home, Access::WRITE_OK).is_err()) {
        command.env("HOME", std::env::temp_dir());
    }
    command
}

fn watchdog(leader: Pid) -> Option<ChildStdin> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("read _; kill -s KILL -- -{}", leader.as_raw_nonzero())]).process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()?.stdin
}

impl Exit {
    /// The code that a shell would give.
    pub fn code(self) -> ExitCode {
        let code = self.0.exit_status().unwrap_or_else(|| 128 + self.0.terminating_signal().unwrap_or_default());
        u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from)
    }
}

impl Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.terminating_signal() {
            Some(signal) => write!(formatter, "was ended by signal {signal}"),
            None => write!(formatter, "exited with status {}", self.0.exit_status().unwrap_or_default()),
        }
    }
}
