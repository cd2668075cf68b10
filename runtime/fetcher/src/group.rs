//! A child and all that it starts.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// Kills the group when dropped, and also when this process is killed.
pub struct ProcessGroup {
    leader: Option<Pid>,
    /// A shell that acts when its input closes. In a pod there may be none, and none is needed.
    watchdog: Option<Child>,
}

impl ProcessGroup {
    /// The group of `leader`, which must have been started with `process_group(0)`.
    pub fn of(leader: &Child) -> Self {
        let watchdog = leader.id().and_then(|id| {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", &format!("read _; kill -s KILL -- -{id}")]).process_group(0).kill_on_drop(true);
            shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
        });
        Self { leader: leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)), watchdog }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(watchdog) = &mut self.watchdog {
            watchdog.start_kill().ok();
        }
        if let Some(leader) = self.leader {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}
