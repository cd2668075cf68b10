//! What a build without the feature `openpgp` does with OpenPGP keys and signatures: it refuses them.

use jiff::Timestamp;

use crate::error::SignatureError;

/// No key can be read.
#[derive(Clone, Debug)]
pub(crate) enum SigningKey {}

pub(crate) fn parse(_block: &str) -> Result<Vec<SigningKey>, String> {
    Err("this meitner was compiled without `--features cluster`".into())
}

pub(crate) fn verify(_: &[SigningKey], _: &[u8], _: &[u8], _: Timestamp) -> Result<String, SignatureError> {
    Err(SignatureError::Unreadable)
}
