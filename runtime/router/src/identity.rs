//! Who called, as a function is told. No client can send these headers, as the router drops every `X-Meitner-*`.

use http::{HeaderName, HeaderValue};

use crate::headers;

const AUTH: HeaderName = HeaderName::from_static("x-meitner-auth");
const CALLER: HeaderName = HeaderName::from_static("x-meitner-caller");
const CLAIMS: HeaderName = HeaderName::from_static("x-meitner-claims");

/// What a caller has proved itself with.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Proof {
    ApiKey,
    Jwt,
    /// The grant behind `MEITNER_URL`.
    Function,
    /// What the MCP server asks of its clients.
    Mcp,
}

/// A caller that the router has checked.
pub(crate) struct Identity {
    pub kind: Proof,
    /// The name of the key, the token's subject, or the calling function. The last two may have none.
    pub name: Option<String>,
    /// A token's claims, as JSON in ASCII.
    pub claims: Option<String>,
    /// The header that held an API key. It is put back if the request must be matched again.
    pub withheld: Option<(HeaderName, HeaderValue)>,
}

impl Identity {
    pub fn new(kind: Proof, name: Option<String>) -> Self {
        Self { kind, name, claims: None, withheld: None }
    }

    /// The headers that the function gets.
    pub fn headers(&self) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        let kind = match self.kind {
            Proof::ApiKey => "api-key",
            Proof::Jwt => "jwt",
            Proof::Function => "function",
            Proof::Mcp => "mcp",
        };
        let values = [(AUTH, Some(kind)), (CALLER, self.name.as_deref()), (CLAIMS, self.claims.as_deref())];
        values.into_iter().filter_map(|(name, value)| Some((name, headers::text(value?))))
    }
}
