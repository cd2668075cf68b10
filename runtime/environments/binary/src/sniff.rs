//! Guesses the type of a program's output as Fission's server does, which is by the WHATWG's MIME Sniffing Standard.

/// Only this much of the output is looked at.
const SNIFFED_BYTES: usize = 512;
const HTML_TAGS: [&str; 17] = [
    "!doctype html",
    "html",
    "head",
    "script",
    "iframe",
    "h1",
    "div",
    "font",
    "table",
    "a",
    "style",
    "title",
    "b",
    "body",
    "br",
    "p",
    "!--",
];
/// How output of each type starts. A `?` stands for any byte.
const SIGNATURES: &[(&[u8], &str)] = &[
    (b"%PDF-", "application/pdf"),
    (b"%!PS-Adobe-", "application/postscript"),
    (b"\xfe\xff??", "text/plain; charset=utf-16be"),
    (b"\xff\xfe??", "text/plain; charset=utf-16le"),
    (b"\xef\xbb\xbf?", "text/plain; charset=utf-8"),
    (b"\0\0\x01\0", "image/x-icon"),
    (b"\0\0\x02\0", "image/x-icon"),
    (b"BM????\0\0\0\0", "image/bmp"),
    (b"GIF87a", "image/gif"),
    (b"GIF89a", "image/gif"),
    (b"RIFF????WEBPVP", "image/webp"),
    (b"\x89PNG", "image/png"),
    (b"\xff\xd8\xff", "image/jpeg"),
    (b"FORM????AIFF", "audio/aiff"),
    (b"ID3", "audio/mpeg"),
    (b"OggS\0", "application/ogg"),
    (b"MThd\0\0\0\x06", "audio/midi"),
    (b"RIFF????AVI ", "video/avi"),
    (b"RIFF????WAVE", "audio/wave"),
    (b"\x1a\x45\xdf\xa3", "video/webm"),
    (b"\0\x01\0\0", "font/ttf"),
    (b"OTTO\0", "font/otf"),
    (b"ttcf", "font/collection"),
    (b"wOFF", "font/woff"),
    (b"wOF2", "font/woff2"),
    (b"\x1f\x8b\x08", "application/x-gzip"),
    (b"PK\x03\x04", "application/zip"),
    (b"Rar!\x1a\x07", "application/x-rar-compressed"),
    (b"\0asm", "application/wasm"),
];

pub(crate) fn content_type(output: &[u8]) -> &'static str {
    let start = &output[..output.len().min(SNIFFED_BYTES)];
    if is_html(output.trim_ascii_start()) {
        "text/html; charset=utf-8"
    } else if output.trim_ascii_start().starts_with(b"<?xml") {
        "text/xml; charset=utf-8"
    } else if let Some((_, content_type)) = SIGNATURES.iter().find(|(signature, _)| has_signature(start, signature)) {
        content_type
    } else if is_mp4(start) {
        "video/mp4"
    } else if str::from_utf8(output).is_ok() || !start.iter().copied().any(is_binary) {
        "text/plain; charset=utf-8"
    } else {
        "application/octet-stream"
    }
}

fn is_html(text: &[u8]) -> bool {
    let Some(text) = text.strip_prefix(b"<") else { return false };
    HTML_TAGS.iter().any(|tag| match text.split_at_checked(tag.len()) {
        Some((name, [next, ..])) => name.eq_ignore_ascii_case(tag.as_bytes()) && b" >\r\n\t".contains(next),
        _ => false,
    })
}

fn has_signature(start: &[u8], signature: &[u8]) -> bool {
    start.len() >= signature.len()
        && signature.iter().zip(start).all(|(wanted, byte)| *wanted == b'?' || wanted == byte)
}

/// Whether it starts with a file type box that lists one of MP4's brands.
fn is_mp4(start: &[u8]) -> bool {
    let Some(size) = start.first_chunk().map(|size| u32::from_be_bytes(*size) as usize) else { return false };
    let brands = start.get(4..size).and_then(|content| content.strip_prefix(b"ftyp"));
    brands.is_some_and(|brands| brands.chunks(4).any(|brand| brand.starts_with(b"mp4")))
}

fn is_binary(byte: u8) -> bool {
    matches!(byte, 0..=0x08 | 0x0b | 0x0e..=0x1a | 0x1c..=0x1f)
}

#[cfg(test)]
mod tests {
    use super::content_type;

    #[test]
    fn output_is_known_by_how_it_starts() {
        let cases: [(&[u8], &str); 10] = [
            (b"\n <H1>Hello</h1>", "text/html; charset=utf-8"),
            (b"<article>", "text/plain; charset=utf-8"),
            (b"<?xml version", "text/xml; charset=utf-8"),
            (b"RIFF\x24\0\0\0WEBPVP8 ", "image/webp"),
            (b"GIF89a\x01\0", "image/gif"),
            (b"\0\0\0\x14ftypisom\0\0\x02\0mp41", "video/mp4"),
            (b"BMW and OTTO", "text/plain; charset=utf-8"),
            (b"caf\xe9", "text/plain; charset=utf-8"),
            (b"\x02\xff\0", "application/octet-stream"),
            (b"", "text/plain; charset=utf-8"),
        ];
        for (output, expected) in cases {
            assert_eq!(content_type(output), expected, "{}", output.escape_ascii());
        }
    }
}
