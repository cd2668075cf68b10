//! A line of text in which a column is found at once. Minified JSON is one line, with any number of mistakes.

use std::ops::Deref;

const STRIDE: usize = 512;

#[derive(Clone)]
pub(crate) struct Line {
    text: Box<str>,
    /// The byte at which each further `STRIDE` characters begin.
    marks: Box<[usize]>,
}

impl Line {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), marks: text.char_indices().step_by(STRIDE).skip(1).map(|(at, _)| at).collect() }
    }

    /// The byte at which the character `column` begins, or else the end.
    pub fn offset(&self, column: usize) -> usize {
        let strides = (column / STRIDE).min(self.marks.len());
        let from = self.marks[..strides].last().copied().unwrap_or(0);
        self.text[from..].char_indices().nth(column - strides * STRIDE).map_or(self.text.len(), |(at, _)| from + at)
    }
}

impl Deref for Line {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_count_characters_on_both_sides_of_a_mark() {
        let text = "a\u{e9}\u{1f600}".repeat(STRIDE);
        let line = Line::new(&text);
        for (column, (at, _)) in text.char_indices().enumerate() {
            assert_eq!(line.offset(column), at);
        }
        assert_eq!([3 * STRIDE, 9 * STRIDE].map(|column| line.offset(column)), [text.len(); 2]);
        assert_eq!(Line::new("").offset(1), 0);
    }
}
