//! Reads `.gitmodules`. libgit2's reader of this syntax follows `include.path` onto our disk, so it is not used.

/// The URL of the submodule at `path`.
pub(crate) fn url(text: &str, path: &str) -> Option<String> {
    let mut at_path = false;
    let mut url = None;
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if line.starts_with('[') {
            at_path = false;
            url = None;
        } else if let Some((key, text)) = line.split_once('=') {
            match key.trim().to_ascii_lowercase().as_str() {
                "path" => at_path = value(text).trim_start_matches("./").trim_end_matches('/') == path,
                "url" => url = Some(value(text)),
                _ => {}
            }
        }
        if at_path && url.is_some() {
            return url;
        }
    }
    None
}

/// Removes quotes, escapes and a trailing comment.
fn value(text: &str) -> String {
    let mut value = String::new();
    let mut quoted = false;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '\\' => value.extend(characters.next()),
            '#' | ';' if !quoted => break,
            _ => value.push(character),
        }
    }
    value.trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::url;

    #[test]
    fn finds_a_submodule_by_its_path() {
        let text = "[submodule \"b\"]\r\n\tpath = a\r\n\turl = ../a.git ; why\r\n\
                    [submodule \"a\"]\n# url = old\nURL=\"../c#.git\"\npath = \"lib/my b/\"\n[submodule \"c\"]\npath = c\n";
        assert_eq!(url(text, "a").unwrap(), "../a.git");
        assert_eq!(url(text, "lib/my b").unwrap(), "../c#.git");
        assert_eq!(url(text, "c"), None);
    }
}
