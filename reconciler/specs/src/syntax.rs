//! The YAML that specs may use, and why a document is not valid.
//!
//! The parser says what it expected, which is seldom what the writer did wrong.

use serde_saphyr::NonFiniteFloatPolicy;

use crate::limits;
use crate::line::Line;

/// How the parser reads a spec, and where it gives up.
pub(crate) fn parser_options() -> serde_saphyr::Options {
    let mut options = serde_saphyr::Options::default();
    // As kubectl has it: `defaultMode: 0644`.
    options.legacy_octal_numbers = true;
    options.with_snippet = false;
    // A key such as `null`, and a value such as the commit id `1234e56789`, are text.
    options.null_as_string = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::PassThrough;
    if let Some(budget) = &mut options.budget {
        budget.max_depth = limits::NESTING;
        budget.max_aliases = limits::ALIASES;
        budget.enforce_alias_anchor_ratio = false;
        budget.max_nodes = limits::DOCUMENT_NODES;
        budget.max_events = 2 * limits::DOCUMENT_NODES;
        budget.max_total_scalar_bytes = limits::SPEC_FILE_BYTES as usize;
    }
    options
}

/// What to tell the writer. `line` is where the parser stopped, and `above` is its document up to there.
pub(crate) fn hint(error: &serde_saphyr::Error, line: &str, above: &[Line]) -> String {
    if error.budget_breach().is_some() {
        return format!(
            "a document may have {} values, {} levels and {} aliases",
            limits::DOCUMENT_NODES,
            limits::NESTING,
            limits::ALIASES
        );
    }
    match error.original_error() {
        serde_saphyr::Error::DuplicateMappingKey { .. } => {
            return "remove one, or put `---` before it if a new object begins here".to_owned();
        }
        serde_saphyr::Error::UnknownAnchor { .. } => {
            if let Some(name) = alias_on(line) {
                return format!(
                    "no anchor &{name} is above it in this document, and an anchor does not reach past `---`; \
                     if *{name} is text, put it in quotes"
                );
            }
        }
        _ => {}
    }
    let previous = above.iter().rfind(|line| !line.trim().is_empty());
    let mut cause = line_mistake(line);
    if cause.is_none() && is_invalid_alone(line) {
        cause = value_mistake(value_on(line));
    }
    let cause = cause
        .or_else(|| line_mistake(previous?).map(|mistake| format!("on the line above, {mistake}")))
        .or_else(|| unclosed_bracket(above));
    cause.unwrap_or_else(|| "check the indentation and the quotes here and on the line above".to_owned())
}

/// Names the first character of `text` that looks like a space, or like nothing, and is text to YAML.
pub(crate) fn odd_space(text: &str) -> Option<String> {
    let is_odd = |character: &char| !character.is_ascii() && (character.is_whitespace() || *character == '\u{200b}');
    let character = text.chars().find(is_odd)?;
    let name = if matches!(character, '\u{a0}' | '\u{202f}') { "a no-break space" } else { "an unusual space" };
    Some(format!("YAML reads {name} (U+{:04X}) as text; type a plain space in its place", u32::from(character)))
}

/// What follows the dashes and the key of a line.
fn value_on(line: &str) -> &str {
    let item = line.trim_start_matches(' ').trim_start_matches("- ");
    let is_quoted = |text: &str| text.starts_with(['"', '\'']) && text.ends_with(['"', '\'']);
    let is_key = |text: &str| is_quoted(text) || !text.contains([' ', '"', '\'', '{', '[']);
    match item.split_once(": ") {
        Some((key, value)) if is_key(key) => value.trim_matches(' '),
        _ => item.trim_matches(' '),
    }
}

/// The name in the first alias of a line, as in `*shared`. A schedule such as `*/5 * * * *` has none.
fn alias_on(line: &str) -> Option<&str> {
    let words = line.split([' ', ',', '{', '}', '[', ']']);
    let name = words.filter_map(|word| word.strip_prefix('*')).next()?;
    if name.starts_with(|first: char| first.is_alphanumeric() || first == '_') { Some(name) } else { None }
}

/// Whether the line itself is at fault, and not its indentation or what precedes it.
fn is_invalid_alone(line: &str) -> bool {
    match serde_saphyr::from_str_with_options::<serde_json::Value>(line.trim_start(), parser_options()) {
        Ok(_) => false,
        Err(error) if matches!(error.original_error(), serde_saphyr::Error::UnknownAnchor { .. }) => {
            alias_on(line).is_none()
        }
        Err(_) => true,
    }
}

/// A mistake that the parser may notice only on the next line.
fn line_mistake(line: &str) -> Option<String> {
    let item = line.trim_start_matches([' ', '-']);
    if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| line.starts_with(marker)) {
        Some("this looks like a merge conflict".to_owned())
    } else if line.starts_with("```") {
        Some("this looks like the fence of a code block in Markdown; remove it".to_owned())
    } else if line.trim_start_matches(' ').starts_with('\t') {
        Some("YAML is indented with spaces, not tabs".to_owned())
    } else if item.starts_with('#') {
        None
    } else if line.contains("{{") && is_invalid_alone(line) {
        let advice = "render it first or list the file in .specignore; if the braces are text, put the value in quotes";
        Some(format!("`{{{{ }}}}` looks like a template, and specs are not templates: {advice}"))
    } else {
        // After the key and its colon, such a space is part of the value.
        odd_space(item.split(": ").next().unwrap_or(item))
    }
}

/// Points at the last value that opens a bracket which nothing in `lines` closes.
fn unclosed_bracket(lines: &[Line]) -> Option<String> {
    let mut closed = 0;
    for (distance, line) in lines.iter().rev().enumerate() {
        closed += line.matches([']', '}']).count();
        let opened = line.matches(['[', '{']).count();
        if opened > closed && value_on(line).starts_with(['[', '{', '&', '!']) {
            let place = if distance == 0 { "on the line".to_owned() } else { format!("{} lines", distance + 1) };
            return Some(format!("the bracket {place} above is not closed; if it is text, put the value in quotes"));
        }
        closed = closed.saturating_sub(opened);
    }
    None
}

/// Why a value needs quotes, or what is wrong with those that it has.
fn value_mistake(value: &str) -> Option<String> {
    let first = value.chars().next()?;
    let meaning = match first {
        '*' => "as an alias",
        '&' => "as an anchor",
        '!' => "as a tag",
        '|' | '>' => "as the start of a block of lines",
        '@' | '`' | '%' | ',' | ']' | '}' => "as reserved",
        '-' | '?' | ':' if value.len() == 1 || value[1..].starts_with([' ', '\t']) => "as structure",
        '"' if value.contains('\\') => {
            return Some("in double quotes a backslash begins an escape; use single quotes".to_owned());
        }
        '"' | '\'' => return Some(format!("a value that begins with {first} must end with it; quote all of it")),
        '[' | '{' => {
            let rule = "inside brackets or braces, a value that holds any of `[]{},` needs quotes";
            return Some(format!("each bracket must be closed, and {rule}; so does text that begins with `{first}`"));
        }
        _ if value.contains(": ") || value.ends_with(':') => {
            let rule = "a colon before a space or the end of the line makes a key";
            return Some(format!("{rule}: put the value in quotes, or check the indentation if this is a key"));
        }
        _ => return None,
    };
    Some(format!("YAML reads `{first}` at the start of a value {meaning}, so put the value in quotes"))
}
