//! SHA-256, as lowercase hex.

use std::io;

use ring::digest::{Context, SHA256};
use serde::Serialize;

/// A running SHA-256. Writing to it hashes the bytes.
#[derive(Clone)]
pub struct Sha256(Context);

impl Sha256 {
    /// Begins a digest of no bytes.
    pub fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    /// Adds bytes to it.
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// The digest of all that was added.
    pub fn finish(self) -> String {
        hex::encode(self.0.finish())
    }
}

impl Default for Sha256 {
    fn default() -> Self {
        Self::new()
    }
}

impl io::Write for Sha256 {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The SHA-256 of some bytes.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(ring::digest::digest(&SHA256, bytes.as_ref()))
}

/// The SHA-256 of a value's JSON. Stable as long as the value holds no unordered map.
pub fn sha256_of_json(value: &impl Serialize) -> String {
    sha256(serde_json::to_vec(value).expect("hashed values have string keys only"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_hash_like_the_whole() {
        let mut running = Sha256::new();
        running.update(b"a");
        running.update(b"bc");
        assert_eq!(running.finish(), sha256("abc"));
        assert_eq!(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    }
}
