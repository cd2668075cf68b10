//! An environment loads code through the port that serves it, so no client may reach those paths.

use percent_encoding::percent_decode_str;

/// How often a path is decoded, which is more than any chain of servers undoes.
const MAX_DECODINGS: usize = 4;

/// Whether any server might read `path` as `/specialize` or `/v2/specialize`.
pub(crate) fn is_reserved(path: &str) -> bool {
    if path == "/" {
        return false;
    }
    let mut spelling = path.to_lowercase().replace('\\', "/");
    for _ in 0..=MAX_DECODINGS {
        // To a URL parser, what follows two slashes is a host.
        let past_host = spelling.strip_prefix("//").and_then(|rest| rest.trim_start_matches('/').split_once('/'));
        if leads_there(&spelling) || past_host.is_some_and(|(_, rest)| leads_there(rest)) {
            return true;
        }
        let decoded = percent_decode_str(&spelling).decode_utf8_lossy().to_lowercase().replace('\\', "/");
        if decoded == spelling {
            return false;
        }
        spelling = decoded;
    }
    spelling.contains("specialize")
}

fn leads_there(path: &str) -> bool {
    let is_loader = |segment: &str| segment.split('.').next() == Some("specialize");
    let mut kept = Vec::new();
    for segment in path.split(['?', '#', '\0']).next().unwrap_or_default().split('/') {
        match segment.split(';').next().unwrap_or_default().trim() {
            "" | "." => {}
            ".." => _ = kept.pop(),
            name => kept.push(name),
        }
        // At any point, as servers that match by prefix do not all resolve what follows.
        if matches!(kept[..], [last] | ["v2", last] if is_loader(last)) {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::is_reserved;

    #[test]
    fn every_spelling_is_reserved() {
        let spellings = "/specialize /v2/specialize /V2/Specialize/ //v2//specialize /./specialize /a/../v2/specialize \
            /%73pecialize /v2%2Fspecialize /%2573pecialize /v2;x/specialize;y /specialize.json /v2\\specialize \
            //host/specialize /specialize%00 /specialize%20 /a/%2e%2e/specialize /specialize/../a /specialize%3Fx";
        for path in spellings.split_whitespace() {
            assert!(is_reserved(path), "{path}");
        }
    }

    #[test]
    fn paths_that_only_look_alike_are_free() {
        for path in ["/", "/docs/specialize", "/specialized", "/v2", "/v2/users", "/100%25"] {
            assert!(!is_reserved(path), "{path}");
        }
    }
}
