//! File names as text. Git and Linux hold bytes, which need not be UTF-8.

use std::borrow::Cow;

/// Stands before the two hex digits of a byte that is not text.
pub(crate) const ESCAPE: char = char::REPLACEMENT_CHARACTER;

/// A path as text, in which a byte that is not UTF-8 is U+FFFD and two hex digits. Different paths stay different.
pub fn path_to_text(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains(ESCAPE)
    {
        return text.into();
    }
    let escaped = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{ESCAPE}{byte:02X}")));
    let escaped_escape = escaped(ESCAPE.to_string().as_bytes());
    let chunks = bytes.utf8_chunks();
    chunks.map(|chunk| chunk.valid().replace(ESCAPE, &escaped_escape) + &escaped(chunk.invalid())).collect()
}

/// The inverse of [`path_to_text`].
pub fn path_to_bytes(text: &str) -> Vec<u8> {
    let mut parts = text.split(ESCAPE);
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let (digits, rest) = part.split_at_checked(2).unwrap_or(("", part));
        bytes.extend(u8::from_str_radix(digits, 16).ok());
        bytes.extend(rest.bytes());
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_has_a_text_of_its_own() {
        assert_eq!(path_to_text("café".as_bytes()), "café");
        assert_eq!(path_to_text(b"caf\xe9.txt"), "caf\u{fffd}E9.txt");
        for name in [b"caf\xe9".as_slice(), b"\xe8\xe9/a", "caf\u{fffd}E9".as_bytes(), b"plain"] {
            assert_eq!(path_to_bytes(&path_to_text(name)), name);
        }
    }
}
