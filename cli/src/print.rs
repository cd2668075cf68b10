//! Writing to a terminal or a pipe.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use jiff::Timestamp;

#[derive(clap::Args)]
pub struct Output {
    /// For programs to read.
    #[arg(short, long, value_parser = ["json"])]
    output: Option<String>,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.output.is_some()
    }
}

/// Prints a value as indented JSON.
pub fn json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    line(serde_json::to_string_pretty(value)?);
    Ok(())
}

/// Prints a line, with control characters replaced, as the text may be anybody's.
///
/// A reader that has gone, as `head` does, is no error.
pub fn line(text: impl Display) {
    let text = text
        .to_string()
        .replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), "\u{fffd}");
    writeln!(std::io::stdout(), "{text}").ok();
}

/// Prints anybody's data. A pipe gets the very bytes, and a terminal gets no control characters.
pub fn bytes(data: &[u8]) -> std::io::Result<()> {
    if !std::io::stdout().is_terminal() {
        return std::io::stdout().write_all(data);
    }
    line(String::from_utf8_lossy(data).trim_end());
    Ok(())
}

/// Prints each label that has a value, with the values aligned.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) {
    for (label, value) in fields {
        if let Some(value) = value {
            let label = format!("{label}:");
            line(format!("{label:10} {value}"));
        }
    }
}

/// Prints rows in aligned columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) {
    let rows = Vec::from_iter(rows);
    let mut widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    // The last column needs no padding, and may be wider than `format!` can pad.
    if let Some(last) = widths.last_mut() {
        *last = 0;
    }
    for row in rows {
        line(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>().trim_end());
    }
}

/// How long ago something happened, in the largest unit of which at least two have passed.
pub fn age(since: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(since).as_secs().max(0);
    let (size, unit) =
        [(86400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}
