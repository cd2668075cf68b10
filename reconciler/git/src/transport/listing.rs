//! Makes a server's list of references valid UTF-8, as git2 panics at a name that is not. No spec could ask for one.

/// A buffer that replaces invalid bytes. All others keep their places, because each line states its length.
#[derive(Default)]
pub(super) struct Listing {
    bytes: Vec<u8>,
    /// How many bytes have been checked. The rest may be the start of a character.
    ready: usize,
}

impl Listing {
    pub fn is_ready(&self) -> bool {
        self.ready > 0
    }

    pub fn add(&mut self, bytes: &[u8]) {
        let end = bytes.iter().rposition(u8::is_ascii).map_or(self.ready, |last| self.bytes.len() + last + 1);
        self.bytes.extend(bytes);
        while let Err(error) = str::from_utf8(&self.bytes[self.ready..end]) {
            self.ready += error.valid_up_to();
            self.bytes[self.ready] = b'?';
        }
        self.ready = end;
    }

    pub fn take(&mut self, buffer: &mut [u8]) -> usize {
        let count = self.ready.min(buffer.len());
        buffer[..count].copy_from_slice(self.bytes.drain(..count).as_slice());
        self.ready -= count;
        count
    }
}

#[cfg(test)]
mod tests {
    use super::Listing;

    #[test]
    fn only_invalid_bytes_change_wherever_the_stream_is_cut() {
        let sent = [b"caf\xe9 ", "café €".as_bytes(), b"\xe2\x82\n0000"].concat();
        for size in 1..sent.len() {
            let (mut listing, mut buffer) = (Listing::default(), [0; 64]);
            sent.chunks(size).for_each(|chunk| listing.add(chunk));
            let count = listing.take(&mut buffer);
            assert_eq!(str::from_utf8(&buffer[..count]), Ok("caf? café €??\n0000"));
        }
    }
}
