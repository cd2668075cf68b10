//! Sticky routing: requests with one key go to one instance, so that it can cache what belongs to that key.
//!
//! Each instance has a rank for each key (rendezvous hashing). Routers that hold the same instances so agree without a
//! word, and an instance that comes or goes moves only its own share of the keys.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use http::HeaderName;
use http::request::Parts;
use meitner_crds::FunctionSpec;

/// Where a function's requests have their key.
pub(crate) enum Sticky {
    Header(HeaderName),
    Query(String),
}

impl Sticky {
    pub fn of(spec: &FunctionSpec) -> Option<Self> {
        let sticky = spec.state_settings()?.sticky?;
        if sticky.is_header() { sticky.name.parse().ok().map(Self::Header) } else { Some(Self::Query(sticky.name)) }
    }

    /// The hash of a request's key, unless it has none.
    pub fn key_of(&self, head: &Parts) -> Option<u64> {
        let hash_of = |key: &[u8]| if key.is_empty() { None } else { Some(hash(key)) };
        match self {
            Self::Header(name) => hash_of(head.headers.get(name)?.as_bytes()),
            Self::Query(name) => {
                let mut pairs = form_urlencoded::parse(head.uri.query()?.as_bytes());
                let (_, value) = pairs.find(|(given, _)| given == name.as_str())?;
                hash_of(value.as_bytes())
            }
        }
    }
}

/// An instance's rank for a key. The highest takes the request.
pub(crate) fn rank(key: u64, instance: &str) -> u64 {
    hash((key, instance))
}

/// A hash with no random seed, so that it is the same in every router.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

#[cfg(test)]
mod tests {
    use http::Request;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_key_is_read_from_where_the_function_says() {
        let key = |source: &str, path: &str, header: &str| {
            let spec = from_value(json!({"state": {"sticky": {"source": source, "name": "Cart"}}})).unwrap();
            let (head, ()) = Request::get(path).header("cart", header).body(()).unwrap().into_parts();
            Sticky::of(&spec).unwrap().key_of(&head)
        };
        assert_eq!(key("header", "/?Cart=x", "a b"), key("queryparam", "/?n=1&Cart=a%20b", "y"));
        assert_ne!(key("header", "/", "a"), key("header", "/", "b"));
        assert_eq!((key("header", "/?Cart=a", ""), key("queryparam", "/", "a")), (None, None));
    }
}
