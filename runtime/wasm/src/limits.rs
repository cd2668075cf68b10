//! How much memory one request may have, and all of them together.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use meitner_wire::wasm::MEMORY_ENV;
use wasmtime::ResourceLimiter;

use crate::error::CallError;

pub const TABLE_ELEMENTS: usize = 200_000;

/// The container's limit, if it has one.
pub fn host_bytes() -> Option<u64> {
    std::env::var(MEMORY_ENV).ok()?.parse().ok()
}

/// The memory that is left for instances. Without it, many that each keep to their limit could get the host killed.
pub struct Budget(AtomicU64);

impl Budget {
    /// Half of the host's memory. The rest is for compiled code, the compiler and buffers.
    pub fn of_host() -> Arc<Self> {
        Arc::new(Self(host_bytes().map_or(u64::MAX, |bytes| bytes / 2).into()))
    }
}

/// One request's part of the budget, given back when dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    limit: u64,
    used: u64,
}

impl Reservation {
    pub fn new(budget: Arc<Budget>, limit: u64) -> Self {
        Self { budget, limit, used: 0 }
    }

    pub fn take(&mut self, bytes: usize) -> Result<(), CallError> {
        let bytes = bytes as u64;
        if bytes > self.limit - self.used {
            return Err(CallError::Memory(self.limit));
        }
        self.budget
            .0
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes))
            .map_err(|_| CallError::HostFull)?;
        self.used += bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.0.fetch_add(self.used, Relaxed);
    }
}

/// Charges an instance's growth, and traps where it is refused.
///
/// Told that it has no memory, a guest would fail in words of its own, or in none.
impl ResourceLimiter for Reservation {
    fn memory_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        if most.is_some_and(|most| desired > most) {
            return Ok(false);
        }
        self.take(desired - current)?;
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.take((desired - current).saturating_mul(size_of::<usize>()))?;
        Ok(desired <= TABLE_ELEMENTS)
    }
}
