//! Fission's optional login: one user, and HS256 tokens.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;
use http::header::AUTHORIZATION;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use meitner_wire::digest::sha256_of_json;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::debug;

use crate::error::Error;

/// How early a token may be used, as the clocks of routers on different nodes differ.
const LEEWAY_SECONDS: f64 = 5.0;

/// Issues tokens to the one user, and checks them.
pub struct Login {
    /// A digest of the username and password, so that comparing leaks nothing through timing.
    credentials: String,
    encoding_key: EncodingKey,
    decoding_key: DecodingKey,
    validation: Validation,
    issuer: String,
    lifetime: Duration,
}

/// When a token is good, in Unix seconds. Whoever has the key may make one with no start or no end.
#[derive(Deserialize)]
struct Validity {
    nbf: Option<f64>,
    exp: Option<f64>,
}

impl Login {
    /// A login whose tokens name `issuer`, and are good for `lifetime`.
    pub fn new(username: &str, password: &str, signing_key: &[u8], issuer: String, lifetime: Duration) -> Self {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.required_spec_claims.clear();
        validation.validate_aud = false;
        // The library has one leeway for both ends, and a token must end on time. `verify` checks them.
        validation.validate_exp = false;
        Self {
            credentials: sha256_of_json(&(username, password)),
            encoding_key: EncodingKey::from_secret(signing_key),
            decoding_key: DecodingKey::from_secret(signing_key),
            validation,
            issuer,
            lifetime,
        }
    }

    /// Makes a token, if the body of the request has the right username and password.
    pub(crate) fn issue(&self, body: &[u8], now: SystemTime) -> Result<String, Error> {
        let given: Value = serde_json::from_slice(body).map_err(|_| Error::BadRequest("the body is not JSON"))?;
        if sha256_of_json(&(&given["username"], &given["password"])) != self.credentials {
            return Err(Error::Unauthorized("the username or password is wrong"));
        }
        let now = seconds(now);
        let claims = json!({"exp": now + self.lifetime.as_secs(), "nbf": now, "iss": self.issuer});
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.encoding_key).map_err(Error::Signing)
    }

    /// Checks a request's bearer token.
    pub(crate) fn verify(&self, headers: &HeaderMap, now: SystemTime) -> Result<(), Error> {
        let token = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let token = token.ok_or(Error::Unauthorized("a bearer token is needed"))?;
        let decoded = jsonwebtoken::decode(token, &self.decoding_key, &self.validation).map_err(|error| {
            debug!(%error, "a token is not valid");
            Error::Unauthorized("the token is not valid")
        })?;
        let Validity { nbf, exp } = decoded.claims;
        let now = seconds(now) as f64;
        if nbf.is_some_and(|start| now + LEEWAY_SECONDS < start) || exp.is_some_and(|end| now >= end) {
            return Err(Error::Unauthorized("the token has expired, or is not valid yet"));
        }
        Ok(())
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

    use super::*;

    const CREDENTIALS: &[u8] = br#"{"username": "admin", "password": "open"}"#;

    fn login(key: &[u8]) -> Login {
        Login::new("admin", "open", key, "fission".into(), Duration::from_secs(120))
    }

    fn passes(token: &str, second: u64) -> bool {
        let headers = HeaderMap::from_iter([(AUTHORIZATION, format!("Bearer {token}").parse().unwrap())]);
        login(b"key").verify(&headers, UNIX_EPOCH + Duration::from_secs(second)).is_ok()
    }

    #[test]
    fn a_token_is_good_for_its_lifetime_only() {
        let token = login(b"key").issue(CREDENTIALS, UNIX_EPOCH + Duration::from_secs(1000)).unwrap();
        assert_eq!([900, 1000, 1119, 1120].map(|second| passes(&token, second)), [false, true, true, false]);
    }

    #[test]
    fn another_key_or_no_signature_is_refused() {
        assert!(!passes(&login(b"other").issue(CREDENTIALS, UNIX_EPOCH).unwrap(), 1));
        assert!(!passes(&format!("{}.{}.", BASE64.encode(r#"{"alg":"none"}"#), BASE64.encode("{}")), 1));
    }

    #[test]
    fn a_token_from_another_issuer_with_the_key_needs_no_particular_claims() {
        for claims in [json!({}), json!({"aud": "shop", "sub": "ada", "exp": 1.5})] {
            let token = jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(b"key")).unwrap();
            assert!(passes(&token, 1), "{claims}");
        }
    }

    #[test]
    fn a_wrong_password_gets_no_token() {
        assert!(login(b"key").issue(br#"{"username": "admin", "password": "shut"}"#, UNIX_EPOCH).is_err());
    }
}
