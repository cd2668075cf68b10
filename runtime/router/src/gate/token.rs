//! Checks a JSON Web Token against its issuer's public keys.

use std::fmt::Write;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, Validation};
use meitner_crds::JwtAuth;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::issuer::Issuer;
use super::jwks::PublicKey;
use crate::error::Error;
use crate::identity::{Identity, Proof};

const MAX_TOKEN_BYTES: usize = 16 << 10;
/// How far the issuer's clock may be from ours.
const LEEWAY_SECONDS: u64 = 30;
/// How many keys are tried for a token that names none.
const MAX_TRIES: usize = 4;
const NOT_VALID: Error = Error::Unauthorized("the token is not valid");

/// One route's `jwt`.
pub(super) struct TokenCheck {
    issuer: Arc<Issuer>,
    /// Its algorithm is replaced with each token's, if a key allows that.
    validation: Validation,
}

/// All of a token's header that counts. Keys and URLs in it are never used.
#[derive(Deserialize)]
struct Header {
    alg: Algorithm,
    kid: Option<String>,
    /// Extensions that a reader must understand. We know none.
    crit: Option<Value>,
}

pub(super) fn has_three_parts(token: &str) -> bool {
    token.split('.').count() == 3
}

impl TokenCheck {
    pub fn new(config: &JwtAuth, issuer: Arc<Issuer>) -> Self {
        let mut validation = Validation::new(Algorithm::RS256);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[&config.issuer]);
        validation.set_audience(&[&config.audience]);
        validation.validate_nbf = true;
        validation.leeway = LEEWAY_SECONDS;
        Self { issuer, validation }
    }

    pub async fn identify(&self, token: &str) -> Result<Identity, Error> {
        let header = header_of(token).ok_or(NOT_VALID)?;
        let mut claims = self.verify(token, &header, &self.issuer.keys().await?)?;
        if claims.is_none() {
            // The issuer may have begun to use a new key.
            claims = self.verify(token, &header, &self.issuer.newest_keys().await?)?;
        }
        let claims = claims.ok_or(Error::Unauthorized("none of the issuer's keys has signed the token"))?;
        let subject = claims.get("sub").and_then(Value::as_str).map(str::to_owned);
        Ok(Identity { claims: Some(ascii_json(claims)), ..Identity::new(Proof::Jwt, subject) })
    }

    /// The token's claims, or `None` if none of the keys has signed it.
    fn verify(&self, token: &str, header: &Header, keys: &[PublicKey]) -> Result<Option<Map<String, Value>>, Error> {
        let mut validation = self.validation.clone();
        validation.algorithms = vec![header.alg];
        for key in keys.iter().filter(|key| key.may_verify(header.alg, header.kid.as_deref())).take(MAX_TRIES) {
            let error = match jsonwebtoken::decode(token, &key.decoding, &validation) {
                Ok(decoded) => return Ok(Some(decoded.claims)),
                Err(error) => error,
            };
            return Err(match error.kind() {
                ErrorKind::InvalidSignature => continue,
                ErrorKind::ExpiredSignature => Error::Unauthorized("the token has expired"),
                ErrorKind::ImmatureSignature => Error::Unauthorized("the token is not valid yet"),
                ErrorKind::InvalidIssuer => Error::Unauthorized("the token is from another issuer"),
                ErrorKind::InvalidAudience => Error::Unauthorized("the token is for another audience"),
                ErrorKind::MissingRequiredClaim(_) => Error::Unauthorized("the token lacks one of exp, iss and aud"),
                _ => NOT_VALID,
            });
        }
        Ok(None)
    }
}

/// `None` for what no public key could have signed, which includes the algorithms `none` and `HS256`.
fn header_of(token: &str) -> Option<Header> {
    if token.len() > MAX_TOKEN_BYTES {
        return None;
    }
    let header: Header = serde_json::from_slice(&BASE64.decode(token.split('.').next()?).ok()?).ok()?;
    let is_symmetric = matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512);
    if is_symmetric || header.crit.is_some() { None } else { Some(header) }
}

/// JSON with all but printable ASCII escaped, as servers disagree on what other bytes in a header mean.
fn ascii_json(claims: Map<String, Value>) -> String {
    let mut json = String::new();
    for character in Value::Object(claims).to_string().chars() {
        if matches!(character, ' '..='~') {
            json.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            write!(json, "\\u{unit:04x}").expect("a String takes any text");
        }
    }
    json
}
