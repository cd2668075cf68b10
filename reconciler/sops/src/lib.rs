//! Kubernetes Secrets in the YAML files of [sops](https://getsops.io), encrypted with [age](https://age-encryption.org).
//!
//! A file has one data key, which is encrypted to each recipient. That key encrypts each value by itself, and a MAC of
//! all values. Names stay readable, so a [`SopsFile`] can be checked and listed with no key.
//!
//! No error and no `Debug` output of this crate holds a value or a private key.

#![warn(missing_docs)]

mod age;
mod cipher;
mod config;
mod edit;
mod error;
mod file;
mod keys;
#[cfg(test)]
mod tests;
mod yaml;

pub use crate::config::{CONFIG_FILE, configured_recipients};
pub use crate::edit::Editor;
pub use crate::error::Error;
pub use crate::file::{Listing, SUFFIX, SopsFile, Values, is_sops_file};
pub use crate::keys::{Audience, Keys, Recipient};
