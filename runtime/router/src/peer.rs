//! Who is at the other end of a request.

use std::net::IpAddr;

use http::HeaderValue;

/// One of the router's two ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    /// Serves HTTP triggers, to anyone.
    Public,
    /// Serves any function by its name, to signed callers, and `MEITNER_URL` to functions.
    Internal,
}

/// The far end of a client's connection.
pub(crate) struct Peer {
    pub ip: IpAddr,
    /// The same, as text.
    pub address: HeaderValue,
    /// The port that it connected to.
    pub port: Port,
    /// The grant with which a function's relay began the connection. It has not been checked.
    pub grant: Option<String>,
}

/// On whose behalf a function is invoked.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    /// Its address, for `X-Forwarded-For`.
    pub address: &'a HeaderValue,
    /// Whether it is one of Meitner's components, which may tell the function what triggered the call.
    pub is_platform: bool,
}
