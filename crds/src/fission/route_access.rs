//! Who may call a route, and how often: an HTTPTrigger's `auth` and `rateLimit`.
//!
//! The API server drops a field that it does not know unless the client asks for strict validation. So every field of
//! `auth` that restricts is required, and the loss of an optional one admits nobody who was to be kept out.

use std::time::Duration;

use http::{HeaderName, Uri};
use kube::core::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::validate::{Violations, common, is_subdomain};
use crate::{HTTPTrigger, duration, is_default, names};

/// The longest period of a rate limit.
const MAX_PERIOD: Duration = Duration::from_hours(24);
/// Where `kubectl apply` records a manifest as it was written.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Who may call a route. With both fields, either is enough. With neither, nobody may.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteAuth {
    /// Admits requests that bring one of the keys in a Secret.
    #[serde(skip_serializing_if = "is_default")]
    pub api_key: Option<ApiKeyAuth>,
    /// Admits requests that bring a bearer token from an issuer.
    #[serde(skip_serializing_if = "is_default")]
    pub jwt: Option<JwtAuth>,
}

/// The API keys of a route.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiKeyAuth {
    /// A Secret in the trigger's namespace. Each of its values is a key, and that value's name is the caller's.
    #[serde(skip_serializing_if = "is_default")]
    pub secret: String,
    /// The header that holds the key. Default: `X-API-Key`, or else `Authorization` with the scheme `Bearer`.
    #[serde(skip_serializing_if = "is_default")]
    pub header: String,
}

/// The JSON Web Tokens that a route accepts.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JwtAuth {
    /// What a token's `iss` must be, letter for letter.
    #[serde(skip_serializing_if = "is_default")]
    pub issuer: String,
    /// What a token's `aud` must be, or contain.
    #[serde(skip_serializing_if = "is_default")]
    pub audience: String,
    /// Where the issuer's public keys are. Default: what OpenID Connect discovery finds at the issuer's URL.
    #[serde(skip_serializing_if = "is_default")]
    pub jwks_url: String,
}

/// How often one caller may call a route.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RateLimit {
    /// How many requests a caller may make in each period. They may come all at once.
    #[serde(skip_serializing_if = "is_default")]
    pub requests: i32,
    /// The period, such as `1s` or `1m`, of at most `24h`.
    #[serde(skip_serializing_if = "is_default")]
    pub per: String,
    /// What counts as one caller: a `client`'s address, which is the default, or the `key` or token that `auth` admitted.
    #[serde(skip_serializing_if = "is_default")]
    pub by: RateLimitBy,
}

string_enum! {
    /// What a [`RateLimit`] counts as one caller.
    RateLimitBy {
        /// A client's address.
        Client = "client",
        /// An API key's name, or a token's subject.
        Key = "key",
    }
}

impl RouteAuth {
    pub(super) fn check(&self, found: &mut Violations) {
        if self.api_key.is_none() && self.jwt.is_none() {
            found.add("/spec/auth", "auth is empty").hint("set apiKey or jwt in it, or remove it to open the route");
        }
        if let Some(keys) = &self.api_key {
            keys.check(found);
        }
        if let Some(jwt) = &self.jwt {
            jwt.check(found);
        }
    }
}

impl ApiKeyAuth {
    fn check(&self, found: &mut Violations) {
        let at = "/spec/auth/apiKey/secret";
        if self.secret.is_empty() {
            found.add(at, "apiKey names no Secret").hint("write apiKey: {secret: NAME}");
        } else if self.secret == names::INTERNAL_AUTH_SECRET {
            found.add(at, common::PLATFORM_KEY);
        } else if !is_subdomain(&self.secret) {
            found.add(at, "this is not the name of a Secret").hint("the keys themselves belong in the Secret");
        }
        if !self.header.is_empty() && self.header.parse::<HeaderName>().is_err() {
            found.add("/spec/auth/apiKey/header", format!("{:?} is not the name of a header", self.header));
        }
    }
}

impl JwtAuth {
    fn check(&self, found: &mut Violations) {
        if self.issuer.is_empty() {
            found.add("/spec/auth/jwt/issuer", "jwt needs an issuer").hint("set issuer to the tokens' `iss`");
        } else if self.jwks_url.is_empty() && !is_web_url(&self.issuer) {
            let message = format!("the keys of {:?} cannot be discovered, as it is no http or https URL", self.issuer);
            found.add("/spec/auth/jwt/issuer", message).hint("write the whole URL, or set jwksUrl");
        }
        if self.audience.is_empty() {
            let hint = "set audience to the tokens' `aud`, or the issuer's tokens for any other service would pass";
            found.add("/spec/auth/jwt/audience", "jwt needs an audience").hint(hint);
        }
        if !self.jwks_url.is_empty() && !is_web_url(&self.jwks_url) {
            found.add("/spec/auth/jwt/jwksUrl", "jwksUrl must be an http or https URL, with no user or password");
        }
    }
}

fn is_web_url(text: &str) -> bool {
    let Ok(url) = text.parse::<Uri>() else { return false };
    let has_plain_host = url.authority().is_some_and(|it| !it.host().is_empty() && !it.as_str().contains('@'));
    has_plain_host && matches!(url.scheme_str(), Some("http" | "https"))
}

impl RateLimit {
    /// The value of `per`, if it is valid.
    pub fn period(&self) -> Option<Duration> {
        duration::parse(&self.per).ok().filter(|period| !period.is_zero() && *period <= MAX_PERIOD)
    }

    pub(super) fn check(&self, has_auth: bool, found: &mut Violations) {
        if self.requests < 1 {
            found.add("/spec/rateLimit/requests", "a rate limit needs requests, of 1 or more");
        }
        if self.period().is_none() {
            found.add("/spec/rateLimit/per", "a rate limit needs per, a duration such as 1s or 1m, of at most 24h");
        }
        if self.by == RateLimitBy::Key && !has_auth {
            found.add("/spec/rateLimit/by", "a route with no auth has no keys").hint("add auth, or limit by client");
        }
    }
}

impl HTTPTrigger {
    /// Whether its author meant to keep some callers out, however well that was written.
    pub fn is_restricted(&self) -> bool {
        self.spec.auth.is_some() || dropped_auth(&self.metadata).is_some()
    }
}

/// Whether a field that no schema knows was likely meant to restrict a route, so that it must not be ignored.
pub fn resembles_auth(field: &str) -> bool {
    let mut letters = Vec::from_iter(field.bytes().filter(u8::is_ascii_alphabetic).map(|it| it.to_ascii_lowercase()));
    let words = ["auth", "jwt", "jwks", "apikey", "oidc"];
    if words.iter().any(|word| letters.windows(word.len()).any(|part| part == word.as_bytes())) {
        return !matches!(letters.as_slice(), b"author" | b"authors");
    }
    // What is left are slips of one letter, and letters in the wrong order. `path` is a mistake of another kind.
    if letters == b"path" {
        return false;
    }
    letters.sort_unstable();
    let shared = b"ahtu".iter().filter(|letter| letters.contains(letter)).count();
    matches!((letters.len(), shared), (3 | 4, 3) | (4 | 5, 4))
}

/// The field of an applied manifest that was meant as `auth`, and that kubectl or the API server dropped.
pub(super) fn dropped_auth(metadata: &ObjectMeta) -> Option<String> {
    let applied: Value = serde_json::from_str(metadata.annotations.as_ref()?.get(LAST_APPLIED)?).ok()?;
    // A whole `auth` in the right place was stored, and has since been removed on purpose.
    let in_spec = applied["spec"].as_object().into_iter().flatten().filter(|(key, it)| *key != "auth" || it.is_null());
    let mut fields = applied.as_object().into_iter().flatten().chain(in_spec);
    fields.find(|(key, _)| resembles_auth(key)).map(|(key, _)| key.clone())
}

/// Reads a null as an empty `auth`, which admits nobody.
pub(super) fn null_as_empty<'de, D: Deserializer<'de>>(from: D) -> Result<Option<RouteAuth>, D::Error> {
    crate::or_default(from).map(Some)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::validate::Validate;

    fn trigger(mut spec: Value, applied: Value) -> HTTPTrigger {
        json_patch::merge(&mut spec, &json!({"prefix": "/", "functionref": {"name": "f"}}));
        let metadata = json!({"name": "t", "annotations": {LAST_APPLIED: applied.to_string()}});
        from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn faults(spec: Value) -> Vec<String> {
        trigger(spec, json!({})).violations().into_iter().map(|it| it.pointer).collect()
    }

    #[test]
    fn whatever_restricts_is_required() {
        let jwt = json!({"issuer": "https://id.example.com/", "audience": "shop"});
        let limit = json!({"requests": 5, "per": "1m", "by": "key"});
        assert_eq!(faults(json!({"auth": {"apiKey": {"secret": "keys"}, "jwt": jwt}, "rateLimit": limit})), [""; 0]);
        for (spec, pointer) in [
            (json!({"auth": null}), "/spec/auth"),
            (json!({"auth": {"apikeys": {"secret": "keys"}}}), "/spec/auth"),
            (json!({"auth": {"apiKey": {}}}), "/spec/auth/apiKey/secret"),
            (json!({"auth": {"apiKey": {"secret": "fission-internal-auth"}}}), "/spec/auth/apiKey/secret"),
            (json!({"auth": {"apiKey": {"secret": "keys", "header": "a b"}}}), "/spec/auth/apiKey/header"),
            (json!({"auth": {"jwt": {"issuer": "https://id.example.com"}}}), "/spec/auth/jwt/audience"),
            (json!({"auth": {"jwt": {"issuer": "id.example.com", "audience": "a"}}}), "/spec/auth/jwt/issuer"),
            (json!({"auth": {"jwt": {"issuer": "i", "audience": "a", "jwksUrl": "/k"}}}), "/spec/auth/jwt/jwksUrl"),
            (json!({"rateLimit": {"per": "1s"}}), "/spec/rateLimit/requests"),
            (json!({"rateLimit": {"requests": 1, "per": "0"}}), "/spec/rateLimit/per"),
            (json!({"rateLimit": limit}), "/spec/rateLimit/by"),
        ] {
            assert_eq!(faults(spec.clone()), [pointer], "{spec}");
        }
    }

    #[test]
    fn slips_of_the_hand_are_told_from_other_fields() {
        for field in ["auht", "Auth", "aut", "uath", "auuth", "aith", "authentication", "requireAuth", "api_key"] {
            assert!(resembles_auth(field), "{field}");
        }
        for field in ["path", "host", "author", "url", "timeout", "status", "metadata", "data", "http", "methods"] {
            assert!(!resembles_auth(field), "{field}");
        }
    }

    #[test]
    fn what_kubectl_was_given_and_dropped_still_restricts() {
        for applied in [json!({"spec": {"auht": {}}}), json!({"spec": {"auth": null}}), json!({"auth": {}})] {
            let trigger = trigger(json!({}), applied);
            assert!(trigger.is_restricted() && trigger.validate().is_err());
        }
        let opened_by_a_patch = trigger(json!({}), json!({"spec": {"auth": {"apiKey": {"secret": "keys"}}}}));
        assert!(!opened_by_a_patch.is_restricted() && opened_by_a_patch.validate().is_ok());
    }
}
