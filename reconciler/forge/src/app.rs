//! A GitHub App's proof of itself.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde_json::json;

use crate::Error;

pub(super) struct App {
    /// The App's number or its client ID. GitHub takes either.
    id: String,
    key: RsaKeyPair,
}

impl App {
    pub fn new(id: String, pem: &str) -> Result<Self, Error> {
        let text: String = pem.lines().filter(|line| !line.starts_with("-----")).map(str::trim).collect();
        let der = STANDARD.decode(text).unwrap_or_default();
        let key = RsaKeyPair::from_der(&der).or_else(|_| RsaKeyPair::from_pkcs8(&der));
        Ok(Self { id, key: key.map_err(|_| Error::Settings("privateKey is not an RSA key in PEM".into()))? })
    }

    /// A token signed by the App. It begins a minute ago, for GitHub's clock, and lasts under the ten minutes that GitHub allows.
    pub fn jwt(&self, now: Timestamp) -> Result<String, Error> {
        let claims = json!({"iat": now.as_second() - 60, "exp": now.as_second() + 480, "iss": self.id});
        let text = [json!({"alg": "RS256", "typ": "JWT"}), claims]
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        self.key
            .sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), text.as_bytes(), &mut signature)
            .map_err(|_| Error::Settings("cannot sign with privateKey".into()))?;
        Ok(format!("{text}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}
