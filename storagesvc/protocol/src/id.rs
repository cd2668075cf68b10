//! The ids of jobs, events and runs: 32 hex digits.

use meitner_wire::digest::sha256;

/// An id that nobody can guess, so that knowing it is the right to look its work up.
pub fn new_id() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

/// The id of what follows from `parent`. It is the same on each try, so that a repeated step makes nothing twice.
pub fn derived_id(parent: &str, purpose: &str) -> String {
    let mut id = sha256(format!("{parent}/{purpose}"));
    id.truncate(32);
    id
}
