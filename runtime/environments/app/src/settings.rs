//! The environment's own variables. A pod has none of them; `meitner dev` sets them.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::str::FromStr;

use meitner_wire::fetcher::{CODE_DIR, RUNTIME_PORT};

/// The variable that names a file for the server's address, which is written only if the server ignores `$PORT`.
pub const FIXED_PORT_FILE_ENV: &str = "RUNTIME_FIXED_PORT_FILE";
/// All of them, which the server does not inherit.
pub(crate) const NAMES: [&str; 5] =
    ["RUNTIME_HOST", "RUNTIME_PORT", "RUNTIME_PORT_FILE", "RUNTIME_EXIT_WITH_STDIN", FIXED_PORT_FILE_ENV];

pub(crate) struct Settings {
    /// The address at which the app must answer. An unspecified one means every address of the machine.
    pub host: IpAddr,
    /// The port at which it must answer, or zero for any.
    pub port: u16,
    /// Where to write that port.
    pub port_file: Option<PathBuf>,
    pub fixed_port_file: Option<PathBuf>,
    pub exits_with_stdin: bool,
    /// The directory for code, which the pod's fetcher shares.
    pub volume: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[error("{name} has the invalid value {value:?}")]
pub(crate) struct InvalidSetting {
    name: &'static str,
    value: String,
}

impl Settings {
    pub fn read() -> Result<Self, InvalidSetting> {
        Ok(Self {
            host: setting("RUNTIME_HOST")?.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
            port: setting("RUNTIME_PORT")?.unwrap_or(RUNTIME_PORT),
            port_file: setting("RUNTIME_PORT_FILE")?,
            fixed_port_file: setting(FIXED_PORT_FILE_ENV)?,
            exits_with_stdin: setting::<String>("RUNTIME_EXIT_WITH_STDIN")?.is_some(),
            volume: setting("USERFUNCVOL")?.unwrap_or_else(|| CODE_DIR.into()),
        })
    }

    /// Where the request to load is taken. It names a command to run, so no other machine may send it.
    pub fn loopback(&self) -> IpAddr {
        if self.host.is_loopback() { self.host } else { Ipv4Addr::LOCALHOST.into() }
    }
}

/// Reads a variable of the process. An empty one counts as unset.
fn setting<T: FromStr>(name: &'static str) -> Result<Option<T>, InvalidSetting> {
    match std::env::var(name) {
        Ok(value) if !value.is_empty() => value.parse().map(Some).map_err(|_| InvalidSetting { name, value }),
        _ => Ok(None),
    }
}
