//! Who may use the server, and the tools of which namespaces. Tokens follow Fission's rules.

use std::time::{SystemTime, UNIX_EPOCH};

use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, StatusCode};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::Deserialize;
use tracing::debug;

/// How early a token may be used, as clocks differ.
const LEEWAY_SECONDS: f64 = 5.0;
/// Stands for every namespace.
const ALL: &str = "*";

/// Who may list and call tools.
pub enum Access {
    /// Whoever has a token that this key has signed, in the namespaces that the token names.
    Tokens(Vec<u8>),
    /// Whoever can connect.
    Open,
    /// Whoever can connect and asks for a local host. The socket must be on loopback.
    Local,
}

/// What a client that has been admitted may do.
#[derive(Debug, PartialEq)]
pub(crate) struct Rights {
    /// The subject of its token.
    pub subject: Option<String>,
    pub namespaces: Vec<String>,
}

#[derive(Deserialize)]
struct Claims {
    exp: Option<f64>,
    nbf: Option<f64>,
    iat: Option<f64>,
    sub: Option<String>,
    allowed_namespaces: Option<Namespaces>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Namespaces {
    One(String),
    Many(Vec<String>),
}

impl Access {
    /// The rights of a request, or the status and the words of its refusal.
    pub(crate) fn admit(&self, headers: &HeaderMap, now: SystemTime) -> Result<Rights, (StatusCode, &'static str)> {
        match self {
            Self::Tokens(key) => verify(key, headers, now).map_err(|cause| (StatusCode::UNAUTHORIZED, cause)),
            Self::Local if !has_local_host(headers) => Err((StatusCode::FORBIDDEN, "connect to this as localhost")),
            Self::Local | Self::Open => Ok(Rights { subject: None, namespaces: vec![ALL.to_owned()] }),
        }
    }
}

impl Rights {
    pub fn allow(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|allowed| allowed == ALL || allowed == namespace)
    }
}

/// Another site's name can be made to lead to loopback, but its pages still send that name.
fn has_local_host(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let name = host.split(':').next().unwrap_or_default().to_ascii_lowercase();
    name == "127.0.0.1" || name == "localhost" || name.ends_with(".localhost")
}

fn verify(key: &[u8], headers: &HeaderMap, now: SystemTime) -> Result<Rights, &'static str> {
    let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, token)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return Err("a bearer token is needed");
    };
    let mut validation = Validation::new(Algorithm::HS256);
    validation.algorithms = vec![Algorithm::HS256, Algorithm::HS384, Algorithm::HS512];
    validation.required_spec_claims.clear();
    validation.validate_aud = false;
    // The library has one leeway for both ends, and a token must end on time.
    validation.validate_exp = false;
    let claims = match jsonwebtoken::decode::<Claims>(token.trim(), &DecodingKey::from_secret(key), &validation) {
        Ok(decoded) => decoded.claims,
        Err(error) => {
            debug!(%error, "a token is not valid");
            return Err("the token is not valid");
        }
    };

    let (Some(end), Some(subject)) = (claims.exp, claims.sub.filter(|subject| !subject.is_empty())) else {
        return Err("the token needs the claims exp and sub");
    };
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    if now >= end || [claims.nbf, claims.iat].into_iter().flatten().any(|start| now + LEEWAY_SECONDS < start) {
        return Err("the token has expired, or is not valid yet");
    }
    let namespaces = match claims.allowed_namespaces {
        None => Vec::new(),
        Some(Namespaces::One(name)) => vec![name],
        Some(Namespaces::Many(names)) => names,
    };
    Ok(Rights { subject: Some(subject), namespaces })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use jsonwebtoken::{EncodingKey, Header};
    use serde_json::{Value, json};

    use super::*;

    /// The rights of a token at the second 1000, for a server whose key is `key`.
    fn rights(algorithm: Algorithm, signed_with: &str, claims: &Value) -> Option<Rights> {
        let key = EncodingKey::from_secret(signed_with.as_bytes());
        let token = jsonwebtoken::encode(&Header::new(algorithm), claims, &key).unwrap();
        let headers = HeaderMap::from_iter([(AUTHORIZATION, format!("Bearer {token}").parse().unwrap())]);
        Access::Tokens(b"key".to_vec()).admit(&headers, UNIX_EPOCH + Duration::from_secs(1000)).ok()
    }

    #[test]
    fn a_token_opens_the_namespaces_that_it_names() {
        let cases = [
            (json!(null), [false, false]),
            (json!("shop"), [true, false]),
            (json!(["blog"]), [false, true]),
            (json!("*"), [true, true]),
            (json!(["other", "*"]), [true, true]),
        ];
        for (namespaces, expected) in cases {
            let claims = json!({"sub": "agent", "exp": 1001, "aud": "any", "allowed_namespaces": namespaces});
            let rights = rights(Algorithm::HS512, "key", &claims).unwrap();
            assert_eq!(["shop", "blog"].map(|namespace| rights.allow(namespace)), expected, "{claims}");
            assert_eq!(rights.subject.as_deref(), Some("agent"));
        }
    }

    #[test]
    fn a_token_needs_the_key_a_subject_and_an_end() {
        let good = json!({"sub": "agent", "exp": 1001});
        assert!(rights(Algorithm::HS256, "key", &good).is_some());
        assert_eq!(rights(Algorithm::HS256, "other", &good), None);
        for claims in [
            json!({"sub": "agent"}),
            json!({"exp": 1001}),
            json!({"sub": "", "exp": 1001}),
            json!({"sub": "agent", "exp": 1000}),
            json!({"sub": "agent", "exp": 2000, "nbf": 1100}),
            json!({"sub": "agent", "exp": 1001, "allowed_namespaces": ["shop", 7]}),
        ] {
            assert_eq!(rights(Algorithm::HS256, "key", &claims), None, "{claims}");
        }
        assert!(Access::Tokens(b"key".to_vec()).admit(&HeaderMap::new(), UNIX_EPOCH).is_err());
    }

    #[test]
    fn a_local_server_takes_only_local_hosts() {
        let is_admitted = |host: &str| {
            let headers = HeaderMap::from_iter([(HOST, host.parse().unwrap())]);
            Access::Local.admit(&headers, UNIX_EPOCH).is_ok()
        };
        assert_eq!(["127.0.0.1:1", "localhost", "idea.localhost:1"].map(is_admitted), [true; 3]);
        assert_eq!(["site.test:1", "localhost.site.test", "notlocalhost", ""].map(is_admitted), [false; 4]);
    }
}
