//! Unpacks dependencies while a pod waits, so that the cold start which takes the pod need not.

use std::path::Path;

use meitner_wire::claim::Archive;
use meitner_wire::fetcher::ClaimError;
use tokio::task::JoinHandle;

use crate::place::Partial;
use crate::place_dependencies;

/// Dependencies that are unpacked, or on their way, before any function has asked for them.
pub(crate) struct Prefetch {
    sha256: Option<String>,
    unpacking: JoinHandle<Result<Partial, ClaimError>>,
}

impl Prefetch {
    /// Begins to unpack `dependencies` into a hidden directory of `code_dir`.
    pub fn start(dependencies: Archive, code_dir: &Path) -> Self {
        let directory = Partial::beside(&code_dir.join("dependencies"));
        let sha256 = dependencies.sha256.clone();
        let unpack = async move { place_dependencies(&dependencies, directory.path()).await.map(|()| directory) };
        Self { sha256, unpacking: tokio::spawn(unpack) }
    }

    /// Whether these are the `wanted` dependencies. Only a checksum can show that.
    pub fn is_of(&self, wanted: &Archive) -> bool {
        self.sha256.is_some() && self.sha256 == wanted.sha256
    }

    /// Waits for the files. After a failure there are none, and whoever needs them fetches them anew.
    pub async fn files(self) -> Option<Partial> {
        self.unpacking.await.ok()?.inspect_err(|failure| eprintln!("cannot prefetch: {failure}")).ok()
    }

    /// Deletes the files. A large tree takes seconds, which the sidecar's one thread does not have.
    pub async fn discard(self) {
        let files = self.files().await;
        tokio::task::spawn_blocking(|| drop(files)).await.ok();
    }
}
