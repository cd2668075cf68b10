//! HTTP/1 as bytes on a socket, so that a test sees exactly what a proxy sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::DEADLINE;

/// One end of a connection.
pub struct Socket(BufReader<TcpStream>);

/// A request or an answer. Names are in lower case, and bytes outside ASCII are escaped.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    /// The method and the target, or the status.
    pub start: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub trailers: Vec<(String, String)>,
}

impl Message {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn connect(address: SocketAddr) -> Self {
        Self::new(TcpStream::connect(address).unwrap())
    }

    /// The peer may have refused the message already, and hung up.
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).ok();
    }

    pub fn read_bytes(&mut self, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).ok()?;
        Some(bytes)
    }

    /// A request's head, with its body left unread.
    pub fn read_head(&mut self) -> Option<Message> {
        let line = self.read_line()?;
        let start = line.rsplit_once(' ')?.0.to_owned();
        Some(Message { start, headers: self.read_fields()?, ..Message::default() })
    }

    pub fn read_request(&mut self) -> Option<Message> {
        let mut request = self.read_head()?;
        self.read_framed_body(&mut request)?;
        Some(request)
    }

    /// The final answer to a request with this method. Interim ones are passed over.
    pub fn read_answer(&mut self, method: &str) -> Option<Message> {
        let start = self.read_line()?.split(' ').nth(1)?.to_owned();
        let mut answer = Message { start, headers: self.read_fields()?, ..Message::default() };
        match answer.start.as_str() {
            "100" | "103" => return self.read_answer(method),
            "101" | "204" | "304" => {}
            _ if method == "HEAD" => {}
            _ => {
                if !self.read_framed_body(&mut answer)? {
                    self.0.read_to_end(&mut answer.body).ok()?;
                }
            }
        }
        Some(answer)
    }

    /// Returns whether the head says where the body ends.
    fn read_framed_body(&mut self, message: &mut Message) -> Option<bool> {
        if message.header("transfer-encoding") == Some("chunked") {
            while let size @ 1.. = usize::from_str_radix(&self.read_line()?, 16).ok()? {
                message.body.extend(self.read_bytes(size)?);
                self.read_line()?;
            }
            message.trailers = self.read_fields()?;
            return Some(true);
        }
        let Some(length) = message.header("content-length") else { return Some(false) };
        message.body = self.read_bytes(length.parse().ok()?)?;
        Some(true)
    }

    fn read_fields(&mut self) -> Option<Vec<(String, String)>> {
        let mut fields = Vec::new();
        loop {
            let line = self.read_line()?;
            let Some((name, value)) = line.split_once(':') else { return Some(fields) };
            fields.push((name.to_lowercase(), value.trim().to_owned()));
        }
    }

    fn read_line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).ok()?;
        Some(line.strip_suffix(b"\r\n")?.escape_ascii().to_string())
    }
}
