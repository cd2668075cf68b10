//! Deletes the archives that nothing needs.
//!
//! A pass lists the archives, waits out the grace period, and deletes those that nothing needed before or after the
//! wait and that nobody has uploaded again. It never compares two clocks, and never trusts an object's own time,
//! which S3 sets to the *start* of a multipart upload. Passes may overlap, so replicas need no leader.

mod cluster;
mod roots;

use std::time::Duration;

pub use self::cluster::{ClusterRoots, ListError};
pub use self::roots::Roots;
use crate::{Entry, Store, StoreError};

/// What is needed is asked again after this many deletions, so that the answer stays fresh in a long pass.
const BATCH: usize = 200;

/// Why a pass ended early.
#[derive(Debug, thiserror::Error)]
pub enum PruneError {
    /// The [`Roots`] gave no answer.
    #[error("cannot tell which archives are needed: {0}")]
    Roots(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The store could not list or delete.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Deletes from a store what its roots do not need.
pub struct Pruner<R> {
    /// The store to prune.
    pub store: Store,
    /// What says which archives are needed.
    pub roots: R,
    /// The time that an uploader has to refer to its archive.
    pub grace: Duration,
    /// Whether to report only, and delete nothing.
    pub dry_run: bool,
}

impl<R: Roots> Pruner<R> {
    /// Makes one pass, and returns the archives that it deleted, or would have. Any error ends the pass.
    #[tracing::instrument(name = "prune", skip_all)]
    pub async fn pass(&self) -> Result<Vec<Entry>, PruneError> {
        let orphans = self.orphans(&self.store.list(None).await?).await?;
        if orphans.is_empty() {
            return Ok(orphans);
        }
        tokio::time::sleep(self.grace).await;
        let mut pruned = Vec::new();
        for batch in orphans.chunks(BATCH) {
            for entry in self.orphans(batch).await? {
                if self.dry_run {
                    tracing::info!(id = %entry.id, bytes = entry.size(), "dry run: would delete an unused archive");
                } else if self.store.delete_unless_renewed(&entry).await? {
                    tracing::info!(id = %entry.id, bytes = entry.size(), "deleted an unused archive");
                } else {
                    continue;
                }
                pruned.push(entry);
            }
        }
        Ok(pruned)
    }

    async fn orphans(&self, archives: &[Entry]) -> Result<Vec<Entry>, PruneError> {
        let needed = self.roots.needed().await.map_err(|error| PruneError::Roots(error.into()))?;
        Ok(archives.iter().filter(|entry| !needed.contains(&entry.id)).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::io::{self, ErrorKind};

    use meitner_storage_client::ArchiveId;
    use parking_lot::Mutex;
    use tempfile::TempDir;

    use super::*;

    const GRACE: Duration = Duration::from_secs(60);

    /// Gives its answers in turn.
    struct Script(Mutex<Vec<io::Result<Vec<ArchiveId>>>>);

    impl Roots for Script {
        type Error = io::Error;

        async fn needed(&self) -> io::Result<HashSet<ArchiveId>> {
            self.0.lock().remove(0).map(HashSet::from_iter)
        }
    }

    async fn store_with<const N: usize>(contents: [&str; N]) -> (TempDir, Store, [ArchiveId; N]) {
        let directory = TempDir::new().unwrap();
        let store = Store::directory(directory.path()).unwrap();
        let mut ids = Vec::new();
        for content in contents {
            ids.push(store.put("shop", content.as_bytes()).await.unwrap());
        }
        (directory, store, ids.try_into().unwrap())
    }

    fn pruner(store: &Store, answers: Vec<io::Result<Vec<ArchiveId>>>) -> Pruner<Script> {
        Pruner { store: store.clone(), roots: Script(Mutex::new(answers)), grace: GRACE, dry_run: false }
    }

    async fn held(store: &Store) -> HashSet<ArchiveId> {
        store.list(None).await.unwrap().into_iter().map(|entry| entry.id).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn only_what_was_unneeded_and_untouched_for_the_whole_grace_goes() {
        let (_directory, store, [before, after, renewed, orphan]) =
            store_with(["before", "after", "renewed", "-"]).await;
        let pruner = pruner(&store, vec![Ok(vec![before.clone()]), Ok(vec![after.clone()])]);
        let uploads = async {
            tokio::time::sleep(GRACE / 2).await;
            store.put("shop", &b"renewed"[..]).await.unwrap();
            store.put("shop", &b"new"[..]).await.unwrap()
        };
        let (pruned, new) = tokio::join!(pruner.pass(), uploads);
        assert_eq!(pruned.unwrap().into_iter().map(|entry| entry.id).collect::<Vec<_>>(), [orphan]);
        assert_eq!(held(&store).await, HashSet::from([before, after, renewed, new]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_listing_deletes_nothing() {
        let (_directory, store, ids) = store_with(["orphan"]).await;
        for answers in
            [vec![Err(ErrorKind::PermissionDenied.into())], vec![Ok(vec![]), Err(ErrorKind::PermissionDenied.into())]]
        {
            assert!(matches!(pruner(&store, answers).pass().await, Err(PruneError::Roots(_))));
            assert_eq!(held(&store).await, HashSet::from(ids.clone()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_dry_run_reports_and_deletes_nothing() {
        let (_directory, store, ids) = store_with(["orphan"]).await;
        let pruner = Pruner { dry_run: true, ..pruner(&store, vec![Ok(vec![]), Ok(vec![])]) };
        assert_eq!(pruner.pass().await.unwrap().len(), 1);
        assert_eq!(held(&store).await, HashSet::from(ids));
    }

    #[tokio::test(start_paused = true)]
    async fn foreign_files_are_spared_and_fissions_orphans_are_not() {
        let (directory, store, [ours]) = store_with(["orphan"]).await;
        let uuid = "0b0e8d4c-59f7-4f0c-9d52-6a1c3f7e2b90";
        let foreign =
            ["notes.txt".into(), format!("backup/{uuid}"), format!("_tenant_/copy/{ours}"), format!("{ours}.bak")];
        for name in foreign.iter().map(String::as_str).chain([uuid]) {
            let path = directory.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "data").unwrap();
        }
        assert_eq!(pruner(&store, vec![Ok(vec![]), Ok(vec![])]).pass().await.unwrap().len(), 2);
        assert!(foreign.iter().all(|name| directory.path().join(name).exists()));
        assert!(!directory.path().join(uuid).exists());
    }
}
