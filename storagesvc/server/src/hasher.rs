//! A SHA-256 that works on another thread, one batch behind its caller.
//!
//! Without SHA instructions, hashing is most of a transfer's time. This lets it run beside the socket, the disk and an
//! upload's other hash.

use std::mem;

use meitner_wire::digest::Sha256;
use tokio::task::{JoinHandle, spawn_blocking};

const BATCH_BYTES: usize = 256 * 1024;

/// Hashes a stream of bytes. It is of no more use once a call has been dropped half way.
#[derive(Default)]
pub(crate) struct Hasher {
    batch: Vec<u8>,
    /// Gives the hash of everything before `batch`, and its buffer to use again.
    earlier: Option<JoinHandle<(Sha256, Vec<u8>)>>,
}

impl Hasher {
    pub async fn update(&mut self, bytes: &[u8]) {
        self.batch.extend_from_slice(bytes);
        if self.batch.len() < BATCH_BYTES {
            return;
        }
        let (mut hash, spare) = self.catch_up().await;
        let mut batch = mem::replace(&mut self.batch, spare);
        self.earlier = Some(spawn_blocking(move || {
            hash.update(&batch);
            batch.clear();
            (hash, batch)
        }));
    }

    pub async fn finish(mut self) -> String {
        let (mut hash, _) = self.catch_up().await;
        hash.update(&self.batch);
        hash.finish()
    }

    async fn catch_up(&mut self) -> (Sha256, Vec<u8>) {
        let Some(earlier) = self.earlier.take() else { return Default::default() };
        match earlier.await {
            Ok(caught_up) => caught_up,
            // Hashing does not panic, so the runtime is ending, and is about to drop this task.
            Err(_) => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use meitner_wire::digest::sha256;

    use super::*;

    #[tokio::test]
    async fn pieces_of_any_size_hash_like_the_whole() {
        let bytes = Vec::from_iter((0..3 * BATCH_BYTES + 7).map(|at| (at % 251) as u8));
        for length in [0, 1, BATCH_BYTES - 1, BATCH_BYTES, 2 * BATCH_BYTES, bytes.len()] {
            for piece_bytes in [1000, BATCH_BYTES, BATCH_BYTES + 1, bytes.len()] {
                let mut hasher = Hasher::default();
                for piece in bytes[..length].chunks(piece_bytes) {
                    hasher.update(piece).await;
                }
                assert_eq!(hasher.finish().await, sha256(&bytes[..length]), "{length} bytes, {piece_bytes} at a time");
            }
        }
    }
}
