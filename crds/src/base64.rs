//! Bytes in a resource.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use k8s_openapi::ByteString;
use serde::{Deserialize, Deserializer};

/// The schema's pattern for base64. It stands in for `format: byte`, which Kubernetes' validation rules decode with the
/// wrong alphabet.
pub(crate) const PATTERN: &str = r"^[A-Za-z0-9+/\s]*[=\s]*$";

const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
    .with_decode_allow_trailing_bits(true)
    .with_decode_padding_mode(DecodePaddingMode::Indifferent);

/// Decodes any text that [`PATTERN`] accepts, so that one odd object cannot fail every listing of its kind.
pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ByteString, D::Error> {
    let mut text = String::deserialize(deserializer)?;
    text.retain(|character| character != '=' && !character.is_ascii_whitespace());
    if text.len() % 4 == 1 {
        text.pop();
    }
    GeneralPurpose::new(&STANDARD, LENIENT).decode(text).map(ByteString).map_err(serde::de::Error::custom)
}
