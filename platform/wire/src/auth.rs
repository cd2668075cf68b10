//! Who may call a platform service: Fission's HMAC scheme, and grants for pods that hold no key.
//!
//! Every key is derived from one master secret. During a rotation the old secret still verifies, and never signs.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use http::{HeaderMap, HeaderValue, Method};
use ring::{hkdf, hmac};

/// The variable that holds the master secret.
pub const SECRET_VARIABLE: &str = "FISSION_INTERNAL_AUTH_SECRET";
/// The variable that holds the previous master secret, during a rotation.
pub const OLD_SECRET_VARIABLE: &str = "FISSION_INTERNAL_AUTH_SECRET_OLD";

/// The header that says when a request was signed, in Unix seconds.
pub const TIMESTAMP_HEADER: &str = "x-fission-auth-timestamp";
/// The header that holds a request's HMAC, in hex.
pub const SIGNATURE_HEADER: &str = "x-fission-auth-signature";
/// The header that names the namespace whose key signed a request.
pub const NAMESPACE_HEADER: &str = "x-fission-auth-namespace";

const MAX_SKEW_SECONDS: u64 = 60;
const DOWNLOAD_GRANTS: &str = "download-grant";
const UPLOAD_GRANTS: &str = "upload-grant";

/// A service that takes signed requests. Each has its own key, so a signature for one is useless at another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// The archive store.
    Storage,
    /// The executor's port for routers and logs.
    Executor,
    /// The router's internal port, where functions are called by name.
    RouterInternal,
}

impl Service {
    fn key_info(self, namespace: Option<&str>) -> String {
        let name = match self {
            Self::Storage => "storagesvc",
            Self::Executor => "executor",
            Self::RouterInternal => "router-internal",
        };
        match namespace {
            Some(namespace) => format!("fission-internal-v1:{name}:{namespace}"),
            None => format!("fission-internal-v1:{name}"),
        }
    }
}

/// Whose key signed a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// One of Meitner's components, which may act for any namespace.
    Platform,
    /// Someone who may act for this namespace alone.
    Namespace(String),
}

/// Why a request or a grant is not accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
    /// This process was not given the master secret.
    #[error("{SECRET_VARIABLE} is not set: it comes from the key `secret` of the Secret fission-internal-auth")]
    NoSecret,
    /// The header of this name is missing or malformed.
    #[error("the header {0} is missing or malformed")]
    Header(&'static str),
    /// The signature's time is this many seconds from ours, which is too many.
    #[error("the signature's time is {0} s from ours, and {MAX_SKEW_SECONDS} s are allowed")]
    Skew(u64),
    /// No key of ours made the signature.
    #[error("the signature does not match")]
    Signature,
    /// The grant is malformed, or was made for something else.
    #[error("the grant is not valid for this request")]
    Grant,
    /// The grant was valid, and its time is over.
    #[error("the grant has expired")]
    Expired,
}

/// The master secret, and its predecessor during a rotation.
#[derive(Clone)]
pub struct Keyring {
    current: hkdf::Prk,
    old: Option<hkdf::Prk>,
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyring").field("rotating", &self.old.is_some()).finish_non_exhaustive()
    }
}

impl Keyring {
    /// Makes a keyring from the master secret. An empty `old` counts as none, as anybody could sign with it.
    pub fn new(secret: &[u8], old: Option<&[u8]>) -> Self {
        let extract = |secret| hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(secret);
        Self { current: extract(secret), old: old.filter(|old| !old.is_empty()).map(extract) }
    }

    /// Reads [`SECRET_VARIABLE`] and [`OLD_SECRET_VARIABLE`].
    pub fn from_env() -> Result<Self, AuthError> {
        let read = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(|v| v.into_encoded_bytes());
        let secret = read(SECRET_VARIABLE).ok_or(AuthError::NoSecret)?;
        Ok(Self::new(&secret, read(OLD_SECRET_VARIABLE).as_deref()))
    }

    /// A key for one purpose, unrelated to any other purpose's and to Fission's service keys.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        expand(&self.current, &purpose_info(purpose))
    }

    /// What [`Self::derive`] gave before the rotation in progress.
    pub fn derive_old(&self, purpose: &str) -> Option<[u8; 32]> {
        self.old.as_ref().map(|old| expand(old, &purpose_info(purpose)))
    }

    /// The headers that authenticate a request. With a namespace, the caller acts for that namespace alone.
    pub fn sign(
        &self,
        service: Service,
        namespace: Option<&str>,
        method: &Method,
        path_and_query: &str,
        body_sha256: &str,
        now: SystemTime,
    ) -> HeaderMap {
        let timestamp = unix_seconds(now);
        let signature =
            self.tag(&service.key_info(namespace), &signed_text(method, path_and_query, body_sha256, timestamp));
        let mut headers = HeaderMap::new();
        headers.insert(TIMESTAMP_HEADER, timestamp.into());
        // A namespace that no header can carry is left out, and the request then fails to verify.
        for (name, value) in [(SIGNATURE_HEADER, Some(signature.as_str())), (NAMESPACE_HEADER, namespace)] {
            if let Some(Ok(value)) = value.map(HeaderValue::from_str) {
                headers.insert(name, value);
            }
        }
        headers
    }

    /// Authenticates a request whose body is at hand. For a streamed body, see [`Signature`].
    pub fn verify(
        &self,
        service: Service,
        headers: &HeaderMap,
        method: &Method,
        path_and_query: &str,
        body_sha256: &str,
        now: SystemTime,
    ) -> Result<Caller, AuthError> {
        Signature::from_headers(headers, now)?.verify(self, service, method, path_and_query, body_sha256)
    }

    /// Makes a grant to read one archive. It does not expire, because a Deployment's pods may start at any time.
    pub fn download_grant(&self, archive_id: &str) -> String {
        self.tag(&purpose_info(DOWNLOAD_GRANTS), archive_id)
    }

    /// Checks that [`Self::download_grant`] made the grant for this archive.
    pub fn verify_download_grant(&self, grant: &str, archive_id: &str) -> Result<(), AuthError> {
        if self.accepts(&purpose_info(DOWNLOAD_GRANTS), archive_id, grant) { Ok(()) } else { Err(AuthError::Grant) }
    }

    /// Makes a grant to add archives to one namespace until `expiry`, and to read none.
    pub fn upload_grant(&self, namespace: &str, expiry: SystemTime) -> String {
        let terms = format!("{namespace}.{}", unix_seconds(expiry));
        format!("{terms}.{}", self.tag(&purpose_info(UPLOAD_GRANTS), &terms))
    }

    /// Checks a grant from [`Self::upload_grant`], and returns the namespace that it is for.
    pub fn verify_upload_grant<'a>(&self, grant: &'a str, now: SystemTime) -> Result<&'a str, AuthError> {
        let (terms, tag) = grant.rsplit_once('.').ok_or(AuthError::Grant)?;
        let (namespace, expiry) = terms.rsplit_once('.').ok_or(AuthError::Grant)?;
        if !self.accepts(&purpose_info(UPLOAD_GRANTS), terms, tag) {
            return Err(AuthError::Grant);
        }
        let expiry: u64 = expiry.parse().map_err(|_| AuthError::Grant)?;
        if unix_seconds(now) > expiry { Err(AuthError::Expired) } else { Ok(namespace) }
    }

    /// The keyring as it was before the rotation in progress.
    pub(crate) fn previous(&self) -> Option<Self> {
        Some(Self { current: self.old.clone()?, old: None })
    }

    pub(crate) fn tag(&self, key_info: &str, text: &str) -> String {
        hex::encode(hmac::sign(&mac_key(&self.current, key_info), text.as_bytes()))
    }

    pub(crate) fn accepts(&self, key_info: &str, text: &str, tag: &str) -> bool {
        let Ok(tag) = hex::decode(tag) else { return false };
        let mut masters = std::iter::once(&self.current).chain(&self.old);
        masters.any(|master| hmac::verify(&mac_key(master, key_info), text.as_bytes(), &tag).is_ok())
    }
}

/// A request's signature, found fresh when the request began. It is verified once the body has been hashed, however
/// long that took.
pub struct Signature {
    timestamp: u64,
    tag: String,
    namespace: Option<String>,
}

impl Signature {
    /// Reads a request's signature, and checks its time.
    pub fn from_headers(headers: &HeaderMap, now: SystemTime) -> Result<Self, AuthError> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).filter(|value| !value.is_empty());
        let tag = text(SIGNATURE_HEADER).ok_or(AuthError::Header(SIGNATURE_HEADER))?;
        let timestamp = text(TIMESTAMP_HEADER).and_then(|value| value.parse::<u64>().ok());
        let timestamp = timestamp.ok_or(AuthError::Header(TIMESTAMP_HEADER))?;
        let skew = timestamp.abs_diff(unix_seconds(now));
        if skew > MAX_SKEW_SECONDS {
            return Err(AuthError::Skew(skew));
        }
        Ok(Self { timestamp, tag: tag.to_owned(), namespace: text(NAMESPACE_HEADER).map(str::to_owned) })
    }

    /// Checks the signature against the request, and says whose key made it.
    pub fn verify(
        &self,
        keyring: &Keyring,
        service: Service,
        method: &Method,
        path_and_query: &str,
        body_sha256: &str,
    ) -> Result<Caller, AuthError> {
        let text = signed_text(method, path_and_query, body_sha256, self.timestamp);
        let signed_for = |namespace| keyring.accepts(&service.key_info(namespace), &text, &self.tag);
        match self.namespace.as_deref() {
            Some(namespace) if signed_for(Some(namespace)) => Ok(Caller::Namespace(namespace.to_owned())),
            _ if signed_for(None) => Ok(Caller::Platform),
            _ => Err(AuthError::Signature),
        }
    }
}

fn signed_text(method: &Method, path_and_query: &str, body_sha256: &str, timestamp: u64) -> String {
    format!("{method}\n{path_and_query}\n{body_sha256}\n{}", timestamp - timestamp % 60)
}

pub(crate) fn purpose_info(purpose: &str) -> String {
    format!("meitner-v1:{purpose}")
}

fn mac_key(master: &hkdf::Prk, info: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, &expand(master, info))
}

fn expand(master: &hkdf::Prk, info: &str) -> [u8; 32] {
    let mut key = [0; 32];
    master
        .expand(&[info.as_bytes()], hkdf::HKDF_SHA256)
        .and_then(|output| output.fill(&mut key))
        .expect("HKDF-SHA256 can always give 32 bytes");
    key
}

fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::digest::sha256;

    const TARGET: &str = "/v1/archive?id=a%2Fb";

    fn at(seconds: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds)
    }

    fn keys(secret: &str) -> Keyring {
        Keyring::new(secret.as_bytes(), None)
    }

    fn sign(keyring: &Keyring, namespace: Option<&str>, now: SystemTime) -> HeaderMap {
        keyring.sign(Service::Storage, namespace, &Method::POST, TARGET, &sha256("body"), now)
    }

    fn verify(keyring: &Keyring, headers: &HeaderMap, now: SystemTime) -> Result<Caller, AuthError> {
        keyring.verify(Service::Storage, headers, &Method::POST, TARGET, &sha256("body"), now)
    }

    /// The expected values were computed with Python's `hmac` module.
    #[test]
    fn signatures_match_an_independent_implementation() {
        let signature = |namespace| sign(&keys("master"), namespace, at(59))[SIGNATURE_HEADER].clone();
        assert_eq!(signature(None), "aca4818f0f1c4e7cfd909929e89fbeea31b3fbb5fd649e0655b2f1fe673b0cd0");
        assert_eq!(signature(Some("shop")), "d090df5b2e91280e3b9e1a2e7e0f993320191f8f0b5ba5ba0b90e957171d1dcc");
    }

    #[test]
    fn a_signature_covers_service_method_target_and_body() {
        let keyring = keys("master");
        let headers = sign(&keyring, None, at(0));
        assert_eq!(verify(&keyring, &headers, at(0)), Ok(Caller::Platform));
        for (service, method, target, body) in [
            (Service::Executor, Method::POST, TARGET, "body"),
            (Service::Storage, Method::DELETE, TARGET, "body"),
            (Service::Storage, Method::POST, "/v1/archive?id=c", "body"),
            (Service::Storage, Method::POST, TARGET, "other"),
        ] {
            let result = keyring.verify(service, &headers, &method, target, &sha256(body), at(0));
            assert_eq!(result, Err(AuthError::Signature));
        }
        assert_eq!(verify(&keyring, &HeaderMap::new(), at(0)), Err(AuthError::Header(SIGNATURE_HEADER)));
    }

    #[test]
    fn a_namespace_cannot_pass_for_another_or_for_the_platform() {
        let keyring = keys("master");
        let mut headers = sign(&keyring, Some("shop"), at(0));
        assert_eq!(verify(&keyring, &headers, at(0)), Ok(Caller::Namespace("shop".into())));
        headers.insert(NAMESPACE_HEADER, HeaderValue::from_static("bank"));
        assert_eq!(verify(&keyring, &headers, at(0)), Err(AuthError::Signature));
        headers.remove(NAMESPACE_HEADER);
        assert_eq!(verify(&keyring, &headers, at(0)), Err(AuthError::Signature));
    }

    #[test]
    fn clocks_may_differ_by_a_minute_either_way() {
        let keyring = keys("master");
        let headers = sign(&keyring, None, at(100));
        assert!(verify(&keyring, &headers, at(40)).is_ok());
        assert!(verify(&keyring, &headers, at(160)).is_ok());
        assert_eq!(verify(&keyring, &headers, at(39)), Err(AuthError::Skew(61)));
        assert_eq!(verify(&keyring, &headers, at(161)), Err(AuthError::Skew(61)));
    }

    #[test]
    fn the_old_secret_verifies_and_never_signs() {
        let rotating = Keyring::new(b"new", Some(b"old"));
        assert!(verify(&rotating, &sign(&keys("old"), Some("shop"), at(0)), at(0)).is_ok());
        assert!(rotating.verify_download_grant(&keys("old").download_grant("a"), "a").is_ok());
        assert_eq!(sign(&rotating, None, at(0)), sign(&keys("new"), None, at(0)));
        assert_eq!(rotating.derive_old("claims"), Some(keys("old").derive("claims")));
        assert!(verify(&keys("new"), &sign(&keys("old"), None, at(0)), at(0)).is_err());
        assert!(verify(&Keyring::new(b"new", Some(b"")), &sign(&keys(""), None, at(0)), at(0)).is_err());
    }

    #[test]
    fn grants_hold_only_on_their_own_terms() {
        let keyring = keys("master");
        assert_eq!(keyring.verify_download_grant(&keyring.download_grant("a"), "b"), Err(AuthError::Grant));

        let grant = keyring.upload_grant("shop", at(10));
        assert_eq!(keyring.verify_upload_grant(&grant, at(10)), Ok("shop"));
        assert_eq!(keyring.verify_upload_grant(&grant, at(11)), Err(AuthError::Expired));
        let download = format!("shop.1900000000.{}", keyring.download_grant("shop.1900000000"));
        for altered in [grant.replace("shop", "bank"), grant.replace(".18", ".19"), download, String::new()] {
            assert_eq!(keyring.verify_upload_grant(&altered, at(0)), Err(AuthError::Grant));
        }
    }
}
