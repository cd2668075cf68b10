//! What keeps an archive from being pruned.

use std::collections::HashSet;

use meitner_storage_client::ArchiveId;

/// Knows which archives are needed.
pub trait Roots {
    /// Why it cannot tell.
    type Error: std::error::Error + Send + Sync + 'static;

    /// Lists the needed archives. It gives the whole answer or an error, never a part.
    fn needed(&self) -> impl Future<Output = Result<HashSet<ArchiveId>, Self::Error>> + Send;
}
