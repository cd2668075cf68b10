//! One line, and its form on the wire and in the store: its fields with tabs between them, the text last.
//!
//! There is a line for each request, so the form is one that is written and read with no allocation.

use std::fmt::Write;
use std::time::SystemTime;

/// Begins the text of a line that is Meitner's own, among a function's output.
pub const NOTICE_PREFIX: &str = "meitner: ";
/// A longer field is cut.
const MAX_FIELD_BYTES: usize = 8 << 10;

/// A line of a function's output, or the record of a request. A field that does not apply is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Line<'a> {
    /// The namespace that the function runs in.
    pub namespace: &'a str,
    /// Such as `shop` or `shop.pr-7`.
    pub track: &'a str,
    /// The function's name.
    pub function: &'a str,
    /// Nanoseconds since the Unix epoch.
    pub at: i64,
    /// The Release's name.
    pub release: &'a str,
    /// The request's id.
    pub request: &'a str,
    /// The id of the job or the run that a try belongs to.
    pub job: &'a str,
    /// The pod that printed it.
    pub pod: &'a str,
    /// The name of the request's HTTPTrigger.
    pub route: &'a str,
    /// The request's method.
    pub method: &'a str,
    /// The request's path.
    pub path: &'a str,
    /// The answer's status. It is 0 for output.
    pub status: u16,
    /// The time to the head of the answer.
    pub micros: u64,
    /// What was printed, or why the request failed.
    pub text: &'a str,
}

impl<'a> Line<'a> {
    /// Whether it is the record of a request.
    pub fn is_request(&self) -> bool {
        self.status != 0
    }

    /// Whether it is the record of a request that failed.
    pub fn has_failed(&self) -> bool {
        self.status >= 500
    }

    /// The line as a person reads it.
    pub fn message(&self) -> String {
        if !self.is_request() {
            return self.text.to_owned();
        }
        let Self { method, path, status, text, .. } = self;
        let separator = if text.is_empty() { "" } else { ": " };
        format!("{method} {path} {status} in {} ms{separator}{text}", self.micros / 1000)
    }

    /// Adds the line, with its end, to `out`.
    pub fn write_to(&self, out: &mut String) {
        for field in [self.namespace, self.track, self.function] {
            push_field(out, field, b'\t');
        }
        // Writing to a string cannot fail.
        let _ = write!(out, "{}\t", self.at);
        for field in [self.release, self.request, self.job, self.pod, self.route, self.method, self.path] {
            push_field(out, field, b'\t');
        }
        let _ = write!(out, "{}\t{}\t", self.status, self.micros);
        push_field(out, self.text, b'\n');
    }

    /// Reads what [`Self::write_to`] wrote, less its end.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.splitn(14, '\t');
        Some(Self {
            namespace: fields.next()?,
            track: fields.next()?,
            function: fields.next()?,
            at: fields.next()?.parse().ok()?,
            release: fields.next()?,
            request: fields.next()?,
            job: fields.next()?,
            pod: fields.next()?,
            route: fields.next()?,
            method: fields.next()?,
            path: fields.next()?,
            status: fields.next()?.parse().ok()?,
            micros: fields.next()?.parse().ok()?,
            text: fields.next()?,
        })
    }

    /// An empty line of what [`source_of`] has returned.
    pub(crate) fn of_source(source: &'a str) -> Self {
        let mut fields = source.split('\t');
        let mut next = || fields.next().unwrap_or_default();
        Self { namespace: next(), track: next(), function: next(), ..Self::default() }
    }
}

/// The start of a written line that holds its namespace, its track and its function.
pub(crate) fn source_of(line: &str) -> Option<&str> {
    let (end, _) = line.bytes().enumerate().filter(|(_, byte)| *byte == b'\t').nth(2)?;
    Some(&line[..end])
}

/// Adds a field and the byte that ends it. Within the field, that byte and a line's end become spaces.
fn push_field(out: &mut String, field: &str, end: u8) {
    let field = &field[..field.floor_char_boundary(MAX_FIELD_BYTES)];
    if field.bytes().any(|byte| byte == end || byte == b'\n') {
        out.push_str(&field.replace([char::from(end), '\n'], " "));
    } else {
        out.push_str(field);
    }
    out.push(char::from(end));
}

/// The present time, as a line has it.
pub fn now() -> i64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    i64::try_from(elapsed.as_nanos()).unwrap_or(i64::MAX)
}

/// A hash that never changes, as stored indexes hold it: FNV-1a, mixed as MurmurHash3 does at its end.
pub(crate) fn hash(text: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let mut hash = text.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    for factor in [0xff51_afd7_ed55_8ccd, 0xc4ce_b9fe_1a85_ec53] {
        hash = (hash ^ (hash >> 33)).wrapping_mul(factor);
    }
    hash ^ (hash >> 33)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_field_can_pass_for_another_or_for_another_line() {
        let line = Line { namespace: "n", function: "f", at: 7, request: "a\tb", text: "x\ty\nz", ..Line::default() };
        let mut written = String::new();
        line.write_to(&mut written);
        assert_eq!(source_of(&written), Some("n\t\tf"));
        let read = Line::parse(written.strip_suffix('\n').unwrap());
        assert_eq!(read, Some(Line { request: "a b", text: "x\ty z", ..line }));
    }

    #[test]
    fn a_long_text_is_cut_between_characters() {
        let (text, mut written) = ("€".repeat(MAX_FIELD_BYTES), String::new());
        Line { text: &text, ..Line::default() }.write_to(&mut written);
        assert_eq!(Line::parse(written.trim_end()).unwrap().text, "€".repeat(MAX_FIELD_BYTES / 3));
    }
}
