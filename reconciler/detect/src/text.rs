//! Reads text as editors and shells save it.

/// Decodes UTF-8, or UTF-16 with a byte order mark, as PowerShell writes it. The mark is dropped, and lines end in `\n`.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    };
    text.replace("\r\n", "\n")
}

/// The lines that are neither empty nor a `#` comment, trimmed.
pub(crate) fn meaningful_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// The text between the quotes that `source` begins with.
pub(crate) fn quoted(source: &str) -> Option<&str> {
    let quote = source.chars().next().filter(|first| "'\"`".contains(*first))?;
    Some(source[1..].split_once(quote)?.0)
}

/// The literal text that a JavaScript or JSON file gives to `key`, as in `outDir: "build"`.
pub(crate) fn setting<'a>(source: &'a str, key: &str) -> Option<&'a str> {
    source.lines().filter(|line| !line.trim_start().starts_with("//")).find_map(|line| {
        let rest = line.split_once(key)?.1.trim_start_matches(['"', '\'', ' ']);
        quoted(rest.strip_prefix(':')?.trim_start())
    })
}
