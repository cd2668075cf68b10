//! Reads text as editors and shells save it.

/// Decodes UTF-8, or UTF-16 with a byte order mark, as PowerShell writes it. The mark is dropped, and lines end in `\n`.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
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
