//! Tells the names that a bundler made from a file's content, which browsers may keep for good. No I/O.
//!
//! A hashed name that is missed costs a conditional request. An ordinary name that is taken for one stays stale in
//! browsers for a year. So a name that could be either is ordinary.

/// Directories in which a framework gives every file a new name when it changes.
const HASHED_DIRECTORIES: [&str; 3] = ["_next/static/", "_astro/", "_app/immutable/"];
/// Directories in which bundlers put their output, often beside files that people named.
const BUNDLE_DIRECTORIES: [&str; 3] = ["assets", "static", "_nuxt"];
const CODE_EXTENSIONS: [&str; 4] = ["js", "mjs", "css", "wasm"];
/// The pairs of consonants that can begin an English word.
const ONSETS: &str = "bl br ch cl cr dr dw fl fr gl gr kn ph pl pr sc sh sk sl sm sn sp sq st sw th tr tw wh wr";

/// Whether the file at this path from a site's root has a hash of its content in its name.
pub(crate) fn is_hashed(path: &str) -> bool {
    let path = path.strip_suffix(".map").unwrap_or(path);
    let (directory, file) = path.rsplit_once('/').unwrap_or(("", path));
    let Some((stem, extension)) = file.rsplit_once('.').filter(|(_, it)| !matches!(*it, "html" | "htm")) else {
        return false;
    };
    if HASHED_DIRECTORIES.iter().any(|it| path.starts_with(it) || path.contains(&format!("/{it}"))) {
        return true;
    }
    let stem = [".chunk", ".bundle", ".min"].iter().find_map(|end| stem.strip_suffix(end)).unwrap_or(stem);
    let is_code = CODE_EXTENSIONS.contains(&extension);
    let is_among_bundles = directory.split('/').any(|part| BUNDLE_DIRECTORIES.contains(&part));
    has_hexadecimal_hash(stem, is_code, is_among_bundles) || (is_among_bundles && has_rollup_hash(stem, is_code))
}

/// webpack's `main.3f2a1b9c.js` and `0f3c9a1e5b7d2c4e6a80.png`, and the names of Parcel and of Vite up to version 4.
fn has_hexadecimal_hash(stem: &str, is_code: bool, is_among_bundles: bool) -> bool {
    let token = stem.rsplit(['.', '-']).next().unwrap_or(stem);
    let is_hexadecimal = token.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    // A date, or a word and a number, changes between digits and letters once at most, unless it has a month.
    let changes = token.as_bytes().windows(2).filter(|it| it[0].is_ascii_digit() != it[1].is_ascii_digit()).count();
    let looks_random = is_hexadecimal && changes >= 2 && !token.contains("feb") && !token.contains("dec");
    // An image may be named after the id of a product or a person.
    looks_random
        && match token.len() {
            20 => true,
            8 | 10 => is_code || (is_among_bundles && token != stem),
            16 | 32 => is_code,
            _ => false,
        }
}

/// Vite's `index-BxK3a_9Z.js`: eight characters of URL-safe Base64, in which there is no word.
fn has_rollup_hash(stem: &str, is_code: bool) -> bool {
    let Some((name, token)) = stem.len().checked_sub(8).and_then(|at| stem.split_at_checked(at)) else { return false };
    let is_base64 = token.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_');
    let has_both_cases = token.contains(char::is_uppercase) && token.contains(char::is_lowercase);
    let has_number = token.as_bytes().windows(4).any(|four| four.iter().all(u8::is_ascii_digit));
    // Few people call a script `index-something.js`, and Vite calls every entry point so.
    let least_word_letters = if is_code && name == "index-" { 6 } else { 4 };
    (name.ends_with(['-', '.']) || (name.is_empty() && is_code))
        && is_base64
        && has_both_cases
        && !has_number
        && letters_in_words(token) < least_word_letters
}

/// How many letters of an ASCII text are in parts that could be words. A part may begin with a capital.
fn letters_in_words(text: &str) -> usize {
    let parts = text.as_bytes().chunk_by(|before, letter| before.is_ascii_alphabetic() && letter.is_ascii_lowercase());
    parts.filter(|part| is_pronounceable(&String::from_utf8_lossy(part).to_lowercase())).map(<[u8]>::len).sum()
}

fn is_pronounceable(word: &str) -> bool {
    let clusters = Vec::from_iter(word.split(['a', 'e', 'i', 'o', 'u', 'y']));
    let [onset, later @ ..] = &clusters[..] else { return false };
    let can_begin = onset.len() < 2 || onset.get(..2).is_some_and(|pair| ONSETS.contains(pair));
    let can_follow =
        |it: &&str| it.len() < 3 || (it.len() < 5 && (it.contains(['h', 's', 't']) || it.ends_with(['l', 'r'])));
    word.len() > 1 && !later.is_empty() && can_begin && later.iter().all(can_follow)
}

#[cfg(test)]
mod tests {
    use super::is_hashed;

    #[test]
    fn the_names_that_bundlers_make_are_hashed() {
        let names = "assets/index-DiwrgTda.css assets/index-n_ryQ3BS.css assets/react-CHdo91hT.svg
            assets/index-BxK3a-9Z.js assets/index-BxK3a-9Z.js.map docs/assets/About-C6Dx7pxG.js assets/index-d526a0c5.js
            assets/chunks/framework.B7dXq2_k.js _nuxt/DlAUqK2U.js assets/logo-35ef61ed.svg main.3f2a1b9c.js
            static/js/453.ed3810f9.chunk.js static/css/main.f855e6bc.css main.0f3c9a1e5b7d2c4e6a80.bundle.js
            0f3c9a1e5b7d2c4e6a80.png _next/static/chunks/webpack-1a2b.js _next/static/media/logo.svg
            _astro/hoisted.Sometext.js _app/immutable/entry/start.js";
        assert_eq!(Vec::from_iter(names.split_whitespace().filter(|name| !is_hashed(name))), [""; 0]);
    }

    #[test]
    fn the_names_that_people_choose_are_not() {
        let names = "index.html app.js assets/app.js assets/app-settings.js assets/jquery-Carousel.js LICENSE
            assets/index-DarkMode.css assets/index-fallback.js assets/Roboto-SemiBold.woff2 assets/Inter-BoldItal.ttf
            assets/logo-myLogoV2.svg assets/hero-iPhone15.png assets/flyer-A4Poster.pdf assets/photo-DSC01234.jpg
            assets/IMG-20240101.jpg assets/report-Jan_2024.pdf assets/banner-v2_final.png assets/hero-1920x108.png
            assets/app-20240101.js assets/app-1feb2024.js assets/menu-cafe2024.pdf assets/lib-deadbeef.js
            assets/jquery-3.7.1.min.js assets/icon-Light-2x.png assets/MyWidget.js assets/données-été.js
            assets/550e8400-e29b-41d4-a716-446655440a0b.png products/shoe-ab12cd34.jpg videos/clip-dQw4w9Wg.mp4
            avatars/205e460b479e2e5b48aec07710c08d50.png assets/page-BxK3a_9Z.html _astro/index.html my_astro/a.js
            _next/data/build/index.json _nuxt/builds/latest.json sw.js";
        assert_eq!(Vec::from_iter(names.split_whitespace().filter(|name| is_hashed(name))), [""; 0]);
    }
}
