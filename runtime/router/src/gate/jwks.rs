//! Fetches an issuer's JSON Web Key Set, from a URL or by OpenID Connect discovery.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::header::ACCEPT;
use jsonwebtoken::{Algorithm, DecodingKey};
use meitner_crds::JwtAuth;
use meitner_crds::condition::shorten;
use meitner_wire::cause::root_cause;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

/// The time for each of the two requests.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 256 << 10;
const MAX_KEYS: usize = 100;

/// Makes the client for a URL that a tenant wrote, or says why it may not be fetched.
///
/// The client must follow no redirect, and must connect only to addresses that tenants may reach. It may block.
pub type WebClients = Arc<dyn Fn(&str) -> Result<reqwest::Client, String> + Send + Sync>;

/// Where an issuer's keys are.
#[derive(Clone, Eq, Hash, PartialEq)]
pub(super) enum KeyLocation {
    /// At this URL.
    Given(String),
    /// At the URL that this issuer's discovery document names.
    Discovered(String),
}

/// One of an issuer's signing keys.
pub(super) struct PublicKey {
    id: Option<String>,
    /// The key, and never the token, decides which these are.
    algorithms: Vec<Algorithm>,
    pub decoding: DecodingKey,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot get the issuer's keys from {}: {cause}", shorten(.url, 200))]
pub(super) struct FetchError {
    pub url: String,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("{0}")]
    Forbidden(String),
    #[error("it must be https: previews, and issuers that use https, may not name plain http")]
    NotHttps,
    #[error("{}", root_cause(.0))]
    Request(#[from] reqwest::Error),
    #[error("it answered {0}{hint}", hint = if .0.is_redirection() { ", and redirects are not followed" } else { "" })]
    Status(StatusCode),
    #[error("it did not answer in {} s", TIMEOUT.as_secs())]
    TimedOut,
    #[error("its answer is over {} KiB", MAX_BYTES >> 10)]
    TooLarge,
    /// The answer is not quoted, as a tenant may not be allowed to read it.
    #[error("its answer is not the JSON that was expected")]
    Malformed,
    #[error("it names the issuer {:?}, which the route must spell in the same way", shorten(.0, 200))]
    OtherIssuer(String),
    #[error("it has no RSA, P-256, P-384 or Ed25519 key for signatures")]
    NoKeys,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
}

/// Each key is read by itself, so that one of an unknown kind hides no other.
#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

impl KeyLocation {
    pub fn of(config: &JwtAuth) -> Self {
        if config.jwks_url.is_empty() {
            Self::Discovered(config.issuer.clone())
        } else {
            Self::Given(config.jwks_url.clone())
        }
    }
}

pub(super) async fn fetch(
    location: &KeyLocation,
    web: Option<&WebClients>,
    mut allows_plain_http: bool,
) -> Result<Vec<PublicKey>, FetchError> {
    let url = match location {
        KeyLocation::Given(url) => url.clone(),
        KeyLocation::Discovered(issuer) => {
            let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
            let found: Discovery = get(&url, web, allows_plain_http).await?;
            if found.issuer != *issuer {
                return Err(FetchError { url, cause: Cause::OtherIssuer(found.issuer) });
            }
            allows_plain_http = !is_https(issuer);
            found.jwks_uri
        }
    };
    let set: KeySet = get(&url, web, allows_plain_http).await?;
    let keys = Vec::from_iter(set.keys.iter().filter_map(PublicKey::of).take(MAX_KEYS));
    if keys.is_empty() { Err(FetchError { url, cause: Cause::NoKeys }) } else { Ok(keys) }
}

async fn get<T: DeserializeOwned>(
    url: &str,
    web: Option<&WebClients>,
    allows_plain_http: bool,
) -> Result<T, FetchError> {
    let read = async {
        if !allows_plain_http && !is_https(url) {
            return Err(Cause::NotHttps);
        }
        let web = web.cloned().ok_or_else(|| Cause::Forbidden("this router fetches nothing".into()))?;
        let owned = url.to_owned();
        let client = tokio::task::spawn_blocking(move || web(&owned)).await;
        let client = client.unwrap_or_else(|error| Err(error.to_string())).map_err(Cause::Forbidden)?;
        let mut response = client.get(url).header(ACCEPT, "application/json, */*").send().await?;
        if response.status() != StatusCode::OK {
            return Err(Cause::Status(response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > MAX_BYTES {
                return Err(Cause::TooLarge);
            }
            body.extend_from_slice(&chunk);
        }
        serde_json::from_slice(&body).map_err(|_| Cause::Malformed)
    };
    let result = timeout(TIMEOUT, read).await.unwrap_or(Err(Cause::TimedOut));
    result.map_err(|cause| FetchError { url: url.to_owned(), cause })
}

fn is_https(url: &str) -> bool {
    url.split_once(':').is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("https"))
}

impl PublicKey {
    /// Reads a JWK. A shared secret is none, as anyone who can fetch it could sign with it.
    fn of(jwk: &Value) -> Option<Self> {
        use Algorithm::{ES256, ES384, EdDSA, PS256, PS384, PS512, RS256, RS384, RS512};
        let text = |field: &str| jwk[field].as_str();
        // Some issuers pad their numbers.
        let number = |field: &str| Some(text(field)?.trim_end_matches('='));
        if text("use").is_some_and(|purpose| purpose != "sig") {
            return None;
        }
        let (mut algorithms, decoding) = match (text("kty")?, text("crv")) {
            ("RSA", _) => (
                vec![RS256, RS384, RS512, PS256, PS384, PS512],
                DecodingKey::from_rsa_components(number("n")?, number("e")?),
            ),
            ("EC", Some("P-256")) => (vec![ES256], DecodingKey::from_ec_components(number("x")?, number("y")?)),
            ("EC", Some("P-384")) => (vec![ES384], DecodingKey::from_ec_components(number("x")?, number("y")?)),
            ("OKP", Some("Ed25519")) => (vec![EdDSA], DecodingKey::from_ed_components(number("x")?)),
            _ => return None,
        };
        if let Some(named) = text("alg") {
            let named: Algorithm = named.parse().ok()?;
            algorithms.retain(|algorithm| *algorithm == named);
        }
        Some(Self { id: text("kid").map(str::to_owned), algorithms, decoding: decoding.ok()? })
    }

    /// Whether it could have signed a token with this header.
    pub fn may_verify(&self, algorithm: Algorithm, id: Option<&str>) -> bool {
        self.algorithms.contains(&algorithm) && self.id.as_deref().zip(id).is_none_or(|(own, named)| own == named)
    }
}
