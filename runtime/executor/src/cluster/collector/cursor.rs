//! Picks the new lines out of a kubelet's answer, which begins up to a second before the time that was asked for.

use jiff::Timestamp;

/// How far one answer has been read.
#[derive(Default)]
pub struct Cursor {
    last_at: i64,
    is_within_line: bool,
}

impl Cursor {
    /// Takes a line, or the next piece of a long one. It returns a line's time and text if that is after `position`.
    ///
    /// Each line's time is made later than the last one's, so a time is enough to say what has been read.
    pub fn accept<'a>(&mut self, piece: &'a str, position: i64) -> Option<(i64, &'a str)> {
        if std::mem::replace(&mut self.is_within_line, !piece.ends_with('\n')) {
            return None;
        }
        // The kubelet's own words, such as that the container is gone, have no time.
        let (time, text) = piece.split_once(' ')?;
        let at = i64::try_from(time.parse::<Timestamp>().ok()?.as_nanosecond()).ok()?;
        self.last_at = at.max(self.last_at + 1);
        if self.last_at > position { Some((self.last_at, text.trim_end_matches(['\n', '\r']))) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_answer_gives_only_what_the_first_did_not() {
        let pieces = [
            "1970-01-01T00:00:00.000000010Z one\n",
            "1970-01-01T00:00:00.000000010Z at the same time\n",
            "1970-01-01T00:00:00.000000020Z long",
            "1970-01-01T00:00:09Z is the rest of it\n",
            "unable to retrieve container logs\n",
            "1970-01-01T00:00:00.000000030Z last words",
        ];
        let read = |position| {
            let mut cursor = Cursor::default();
            Vec::from_iter(pieces.into_iter().filter_map(|piece| cursor.accept(piece, position)))
        };
        assert_eq!(read(0), [(10, "one"), (11, "at the same time"), (20, "long"), (30, "last words")]);
        assert_eq!(read(10), read(0)[1..]);
    }
}
