//! What the build manager asks of the child process that talks to an image registry.
//!
//! The process reads one [`Transfer`] from its input, and writes an [`Answer`] to its output, both as JSON.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The subcommand of `meitner serve` that carries out one transfer.
pub const SUBCOMMAND: &str = "image-transfer";
/// The file in which a transfer leaves the image's files, as a zip. Equal images give equal bytes.
pub const ARCHIVE: &str = "archive.zip";

/// One pull or one push. It has no `Debug`, as it holds passwords.
#[derive(Clone, Deserialize, Serialize)]
pub struct Transfer {
    /// The image's reference, such as `registry.example.com/team/code:v1`.
    pub image: String,
    /// Another reference to the same image, whose logins are tried too.
    pub alias: Option<String>,
    /// The contents of the pull Secrets, each in the form of Docker's `config.json` or `.dockercfg`.
    pub docker_configs: Vec<String>,
    /// The registries that are reached by plain HTTP, as `host[:port]`.
    pub insecure_hosts: Vec<String>,
    /// A directory for [`ARCHIVE`] and for scratch files.
    pub directory: PathBuf,
    /// What to do.
    pub direction: Direction,
}

/// Which way an image goes.
#[derive(Clone, Deserialize, Serialize)]
pub enum Direction {
    /// From the registry.
    Pull {
        /// The digest to pull, in place of the reference's tag.
        digest: Option<String>,
        /// The directory of the image to take. Empty for all of it.
        sub_path: String,
    },
    /// To the registry, as one layer.
    Push {
        /// The archive whose files make the image.
        zip: PathBuf,
    },
}

/// The image's digest, or why the transfer failed.
pub type Answer = Result<String, TransferError>;

/// Why a transfer failed.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct TransferError {
    /// What kind of failure it is.
    pub fault: Fault,
    /// The cause, for a status.
    pub message: String,
}

/// The kinds of failure, by what can mend them.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Fault {
    /// The registry, the network or the platform is in trouble, which says nothing about the image.
    Unavailable,
    /// The registry has no such image.
    Missing,
    /// The registry does not accept the login.
    Denied,
    /// The reference or the image cannot be used.
    Invalid,
}

impl TransferError {
    /// An error of any kind.
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self { fault, message: message.into() }
    }

    /// An error of the kind [`Fault::Unavailable`].
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Fault::Unavailable, message)
    }

    /// An error of the kind [`Fault::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Fault::Invalid, message)
    }
}

impl From<std::io::Error> for TransferError {
    fn from(error: std::io::Error) -> Self {
        // An error that is not the system's comes from a decompressor or a parser.
        match error.raw_os_error() {
            Some(_) => Self::unavailable(format!("the reconciler cannot use its disk or start a process: {error}")),
            None => Self::invalid(format!("its content is damaged: {error}")),
        }
    }
}
