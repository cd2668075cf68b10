//! Deleting an archive without losing an upload of the same content, on whichever replica it arrives.
//!
//! S3 cannot delete "only if not written since", and equal content has an equal ETag. So each side writes before it
//! reads what the other writes:
//!
//! ```text
//! deletion:  post a notice ─► is the archive unchanged? ─► delete it ─► withdraw the notice
//! upload:    write the archive ─► wait until the notices of that moment are gone ─► write it again if it is gone too
//! ```
//!
//! Either the deletion sees the new archive and spares it, or the upload outlasts it and mends the loss before it
//! is acknowledged. This needs no clock and no leader, only reads that see finished writes.

use std::time::Duration;

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt, PutPayload};
use tokio::time::{Instant, sleep, timeout};

use super::{Entry, Store, StoreError, key};

pub(super) const NOTICES: &str = "_deleting_";
/// A deletion is given up after this long.
const DELETION_TIMEOUT: Duration = Duration::from_secs(10);
/// A notice that stays this long was left by a process that died.
const NOTICE_LIFETIME: Duration = Duration::from_secs(20);
const NOTICE_POLL_INTERVAL: Duration = Duration::from_millis(50);

impl Store {
    /// Deletes the archive unless it has been uploaded again since `seen`. Tells whether it did.
    pub(crate) async fn delete_unless_renewed(&self, seen: &Entry) -> Result<bool, StoreError> {
        let deletion = async {
            let notice = self.post_notice().await?;
            let unchanged = match self.objects.head(&key(&seen.id)).await {
                Ok(current) => same_upload(&seen.meta, &current),
                Err(object_store::Error::NotFound { .. }) => false,
                Err(error) => return Err(error.into()),
            };
            if unchanged {
                self.remove(&key(&seen.id)).await?;
            }
            // After a failure the notice stays, since the backend may yet act on the request.
            self.remove(&notice).await?;
            Ok(unchanged)
        };
        let late = |_| StoreError::Backend(format!("deleting {} took over {DELETION_TIMEOUT:?}", seen.id));
        timeout(DELETION_TIMEOUT, deletion).await.map_err(late)?
    }

    /// Waits for the deletions now in progress to end.
    pub(super) async fn wait_for_deletions(&self) -> Result<(), StoreError> {
        let notices = self.notices().await?;
        let deadline = Instant::now() + NOTICE_LIFETIME;
        for notice in &notices {
            loop {
                match self.objects.head(notice).await {
                    Ok(_) if Instant::now() < deadline => sleep(NOTICE_POLL_INTERVAL).await,
                    Ok(_) => self.remove(notice).await?,
                    Err(object_store::Error::NotFound { .. }) => break,
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(())
    }

    /// Announces a deletion to the uploads of every replica.
    pub(super) async fn post_notice(&self) -> Result<Path, StoreError> {
        let notice = Path::from(format!("{NOTICES}/{:032x}", rand::random::<u128>()));
        self.objects.put(&notice, PutPayload::new()).await?;
        Ok(notice)
    }

    /// Lists the deletions in progress. This is also the cheapest request that shows the backend to be alive.
    pub(crate) async fn notices(&self) -> Result<Vec<Path>, StoreError> {
        match self.objects.list(Some(&NOTICES.into())).map_ok(|meta| meta.location).try_collect().await {
            // With credentials that may not list, no pruner runs either.
            Err(error) if error.to_string().contains("<Code>AccessDenied</Code>") => Ok(Vec::new()),
            result => Ok(result?),
        }
    }
}

/// Whether two looks at an archive saw the same upload of it.
///
/// S3 gives milliseconds in a listing and seconds in a header. In a directory, each upload has an ETag of its own.
fn same_upload(seen: &ObjectMeta, current: &ObjectMeta) -> bool {
    let identity = |meta: &ObjectMeta| {
        (meta.last_modified.timestamp(), meta.e_tag.as_deref().map(|tag| tag.trim_matches('"').to_owned()))
    };
    identity(seen) == identity(current)
}
