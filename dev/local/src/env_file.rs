//! Reads a `.env` file. Nothing in a value is expanded, so a password may hold a `$`.

use std::collections::BTreeMap;

/// A mistake in the file. It quotes nothing, as any part of a line may be a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line} {cause}")]
pub(crate) struct Mistake {
    line: usize,
    cause: &'static str,
}

/// The variables of a file. Of two with one name, the later counts.
pub(crate) fn parse(text: &str) -> Result<BTreeMap<String, String>, Mistake> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut variables = BTreeMap::new();
    let mut rest = text.as_str();
    loop {
        rest = rest.trim_start_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
        if rest.is_empty() {
            return Ok(variables);
        }
        if rest.starts_with('#') {
            rest = end_of_line(rest).1;
            continue;
        }
        let line = || text[..text.len() - rest.len()].matches('\n').count() + 1;
        let (name, value, after) = assignment(rest).map_err(|cause| Mistake { line: line(), cause })?;
        variables.insert(name.to_owned(), value);
        rest = after;
    }
}

/// Reads `NAME=value` from the start of a text, and gives the name, the value and what follows.
fn assignment(text: &str) -> Result<(&str, String, &str), &'static str> {
    const NO_ASSIGNMENT: &str = "is not NAME=value";
    let (name, rest) = text.strip_prefix("export ").unwrap_or(text).split_once('=').ok_or(NO_ASSIGNMENT)?;
    let name = name.trim_matches([' ', '\t']);
    if name.is_empty() || !name.chars().all(|it| it.is_ascii_alphanumeric() || "_.-".contains(it)) {
        return Err(NO_ASSIGNMENT);
    }
    let start = rest.trim_start_matches([' ', '\t']);
    let (value, after) = match start.chars().next() {
        Some(quote @ ('"' | '\'')) => quoted(&start[1..], quote)?,
        Some('“' | '‘') => return Err("has a typographic quote; write \" or '"),
        _ => {
            let (line, after) = end_of_line(rest);
            let comment = [" #", "\t#"].into_iter().filter_map(|mark| line.find(mark)).min();
            (line[..comment.unwrap_or(line.len())].trim().to_owned(), after)
        }
    };
    if value.contains('\0') {
        return Err("has a NUL, which no variable can hold");
    }
    Ok((name, value, after))
}

/// Reads a value up to its closing quote, over any number of lines. Only double quotes have escapes.
fn quoted(text: &str, quote: char) -> Result<(String, &str), &'static str> {
    let mut value = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        if character == quote {
            let (rest_of_line, after) = end_of_line(characters.as_str());
            let is_done = rest_of_line.trim().is_empty() || rest_of_line.trim().starts_with('#');
            return if is_done { Ok((value, after)) } else { Err("goes on after its closing quote") };
        }
        if character != '\\' || quote != '"' {
            value.push(character);
            continue;
        }
        match characters.next() {
            Some('n') => value.push('\n'),
            Some('r') => value.push('\r'),
            Some(escaped @ ('"' | '\\')) => value.push(escaped),
            other => value.extend(['\\'].into_iter().chain(other)),
        }
    }
    Err("has no closing quote")
}

fn end_of_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_as_they_are_written() {
        for (written, value) in [
            ("\u{feff}# a=b\r\n\r\nexport A = two words # why\r\n", "two words"),
            ("A=pa$$word#1=", "pa$$word#1="),
            ("A= # nothing", ""),
            ("A=1\nA='$B\\n \"'", "$B\\n \""),
            ("A=\"one\\n\\\"two\\\"\r\nC:\\dir\" # why", "one\n\"two\"\nC:\\dir"),
        ] {
            assert_eq!(parse(written).unwrap(), [("A".to_owned(), value.to_owned())].into(), "{written}");
        }
    }

    #[test]
    fn a_mistake_is_given_by_its_line_alone() {
        for (written, message) in [
            ("A=1\n\nhunter2\nB=2", "line 3 is not NAME=value"),
            ("A='1\n2'\nB=\"hunter2", "line 3 has no closing quote"),
            ("A='it's'", "line 1 goes on after its closing quote"),
        ] {
            assert_eq!(parse(written).unwrap_err().to_string(), message);
        }
    }
}
