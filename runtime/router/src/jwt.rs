//! Fission's optional login: one user, and HS256 tokens.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use meitner_wire::digest::sha256_of_json;
use ring::hmac;
use serde_json::{Value, json};

use crate::error::Error;

/// For the clocks of routers on different nodes.
const LEEWAY_SECONDS: f64 = 5.0;

pub struct Login {
    /// A digest, so that comparing leaks nothing through timing.
    credentials: String,
    key: hmac::Key,
    issuer: String,
    lifetime: Duration,
}

impl Login {
    pub fn new(username: &str, password: &str, signing_key: &[u8], issuer: String, lifetime: Duration) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, signing_key);
        Self { credentials: sha256_of_json(&(username, password)), key, issuer, lifetime }
    }

    pub(crate) fn issue(&self, body: &[u8], now: SystemTime) -> Result<String, Error> {
        let given: Value = serde_json::from_slice(body).map_err(|_| Error::BadRequest("the body is not JSON"))?;
        if sha256_of_json(&(&given["username"], &given["password"])) != self.credentials {
            return Err(Error::Unauthorized("the username or password is wrong"));
        }
        let now = seconds(now);
        let claims = json!({"exp": now + self.lifetime.as_secs(), "nbf": now, "iss": self.issuer});
        let text = format!("{}.{}", BASE64.encode(r#"{"alg":"HS256","typ":"JWT"}"#), BASE64.encode(claims.to_string()));
        Ok(format!("{text}.{}", BASE64.encode(hmac::sign(&self.key, text.as_bytes()))))
    }

    /// The token's header is never read: the algorithm is ours to choose.
    pub(crate) fn verify(&self, headers: &HeaderMap, now: SystemTime) -> Result<(), Error> {
        let token = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let claims = self.claims(token.ok_or(Error::Unauthorized("a bearer token is needed"))?);
        let claims = claims.ok_or(Error::Unauthorized("the token is not valid"))?;
        let now = seconds(now) as f64;
        let is_early = claims["nbf"].as_f64().is_some_and(|start| now + LEEWAY_SECONDS < start);
        if is_early || claims["exp"].as_f64().is_some_and(|end| now >= end) {
            return Err(Error::Unauthorized("the token has expired, or is not valid yet"));
        }
        Ok(())
    }

    fn claims(&self, token: &str) -> Option<Value> {
        let (text, signature) = token.rsplit_once('.')?;
        hmac::verify(&self.key, text.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        serde_json::from_slice(&BASE64.decode(text.split_once('.')?.1).ok()?).ok()
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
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
    fn a_wrong_password_gets_no_token() {
        assert!(login(b"key").issue(br#"{"username": "admin", "password": "shut"}"#, UNIX_EPOCH).is_err());
    }
}
