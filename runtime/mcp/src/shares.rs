//! A limit that all clients have together, of which each owner can take only a share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

/// Permits for something that is scarce.
pub(crate) struct Shares {
    total: Arc<Semaphore>,
    share: usize,
    /// An owner's semaphore lasts while its permits are held or waited for.
    owners: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// Part of a share and of the total, until it is dropped.
pub(crate) struct Permit {
    _of_share: Option<OwnedSemaphorePermit>,
    _of_total: OwnedSemaphorePermit,
}

impl Shares {
    pub fn new(total: usize, share: usize) -> Self {
        Self { total: Arc::new(Semaphore::new(total)), share, owners: Mutex::default() }
    }

    /// Waits for one permit. An owner that has used its share waits for that first, and so is in nobody's way.
    pub async fn acquire(&self, owner: &str) -> Result<Permit, AcquireError> {
        let of_share = self.share_of(owner).acquire_owned().await?;
        Ok(Permit { _of_share: Some(of_share), _of_total: self.total.clone().acquire_owned().await? })
    }

    /// Takes permits if they are free now. With no owner, only the total counts.
    pub fn try_acquire(&self, owner: Option<&str>, count: u32) -> Option<Permit> {
        let of_share = owner.map(|owner| self.share_of(owner).try_acquire_many_owned(count)).transpose().ok()?;
        Some(Permit { _of_share: of_share, _of_total: self.total.clone().try_acquire_many_owned(count).ok()? })
    }

    fn share_of(&self, owner: &str) -> Arc<Semaphore> {
        let mut owners = self.owners.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(share) = owners.get(owner).and_then(Weak::upgrade) {
            return share;
        }
        owners.retain(|_, share| share.strong_count() > 0);
        let share = Arc::new(Semaphore::new(self.share));
        owners.insert(owner.to_owned(), Arc::downgrade(&share));
        share
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    #[test]
    fn an_owner_gets_its_share_and_all_together_the_total() {
        let shares = Shares::new(3, 2);
        let _shop = shares.try_acquire(Some("shop"), 2).unwrap();
        assert!(shares.try_acquire(Some("shop"), 1).is_none());
        assert!(shares.try_acquire(Some("blog"), 2).is_none());
        assert!(shares.try_acquire(Some("blog"), 1).is_some());
        assert!(Shares::new(3, 2).try_acquire(None, 3).is_some());
    }

    #[test]
    fn an_owner_that_waits_for_its_share_holds_up_no_other() {
        let (shares, mut context) = (Shares::new(2, 1), Context::from_waker(Waker::noop()));
        let first = shares.try_acquire(Some("shop"), 1).unwrap();
        let mut second = pin!(shares.acquire("shop"));
        assert!(second.as_mut().poll(&mut context).is_pending());
        assert!(pin!(shares.acquire("blog")).poll(&mut context).is_ready());
        drop(first);
        assert!(second.poll(&mut context).is_ready());
    }
}
