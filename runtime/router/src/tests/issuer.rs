//! An OpenID Connect issuer on loopback, and the tokens that it signs.

use std::collections::HashMap;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as P256, EcdsaKeyPair, KeyPair};

use super::*;
use crate::WebClients;

pub const DISCOVERY: &str = "/.well-known/openid-configuration";

pub struct Issuer {
    pub url: String,
    /// The status and body for each path.
    pub pages: Arc<Mutex<HashMap<&'static str, (u16, String)>>>,
    /// The paths that were asked for.
    pub asked: Arc<Mutex<Vec<String>>>,
}

pub struct SigningKey {
    pub jwk: Value,
    key: EncodingKey,
}

impl SigningKey {
    pub fn new(id: &str) -> Self {
        let random = SystemRandom::new();
        let document = EcdsaKeyPair::generate_pkcs8(&P256, &random).unwrap();
        let pair = EcdsaKeyPair::from_pkcs8(&P256, document.as_ref(), &random).unwrap();
        let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
        let jwk = json!({"kty": "EC", "crv": "P-256", "kid": id, "x": BASE64.encode(x), "y": BASE64.encode(y)});
        Self { jwk, key: EncodingKey::from_ec_der(document.as_ref()) }
    }

    pub fn sign(&self, claims: &Value) -> String {
        let header = Header { kid: self.jwk["kid"].as_str().map(str::to_owned), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, claims, &self.key).unwrap()
    }
}

impl Issuer {
    pub fn start(keys: &[&Value]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let this = Self { url, pages: Arc::default(), asked: Arc::default() };
        let discovery = json!({"issuer": this.url, "jwks_uri": format!("{}/keys", this.url)});
        this.pages.lock().insert(DISCOVERY, (200, discovery.to_string()));
        this.publish(keys);
        let (pages, asked) = (this.pages.clone(), this.asked.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let mut socket = Socket::new(stream.unwrap());
                let path = socket.read_request().unwrap().start.replace("GET ", "");
                let (status, body) = pages.lock().get(path.as_str()).cloned().unwrap_or((404, String::new()));
                asked.lock().push(path);
                let head = format!("HTTP/1.1 {status} X\r\nLocation: /elsewhere\r\nConnection: close");
                socket.write(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
            }
        });
        this
    }

    pub fn publish(&self, keys: &[&Value]) {
        self.pages.lock().insert("/keys", (200, json!({"keys": keys}).to_string()));
    }

    /// The `jwt` of a route that takes its tokens.
    pub fn config(&self) -> Value {
        json!({"issuer": self.url, "audience": "shop"})
    }

    /// The claims of a good token, with these changes.
    pub fn claims(&self, changes: Value) -> Value {
        let mut claims = json!({"iss": self.url, "aud": ["mail", "shop"], "sub": "ada", "exp": now() + 600});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        claims
    }
}

pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// Clients that may reach loopback.
pub fn web() -> WebClients {
    #[expect(deprecated, reason = "the product uses ring too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = || reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    Arc::new(move |_| Ok(builder().tls_certs_only([]).build().unwrap()))
}
