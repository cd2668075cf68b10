//! Writing to a terminal or a pipe.

use std::fmt::Display;
use std::io::Write;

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

/// Prints rows in aligned columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) {
    let rows = Vec::from_iter(rows);
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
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
