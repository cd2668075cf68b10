//! One encrypted value: `ENC[AES256_GCM,data:…,iv:…,tag:…,type:…]`.

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, Payload};
use aes_gcm::aes::Aes256;
use aes_gcm::{AesGcm, KeyInit};
use base64::prelude::{BASE64_STANDARD, Engine};

const PREFIX: &str = "ENC[AES256_GCM,data:";
const TAG_BYTES: usize = 16;

/// The key that encrypts a file's values.
pub(crate) struct DataKey(AesGcm<Aes256, U32>);

pub(crate) fn is_encrypted(text: &str) -> bool {
    text.starts_with(PREFIX)
}

/// Whether a value is a comment in a list, which sops writes as an item.
pub(crate) fn is_comment(text: &str) -> bool {
    is_encrypted(text) && text.ends_with(",type:comment]")
}

impl DataKey {
    pub fn new(key: [u8; 32]) -> Self {
        Self(AesGcm::new(&key.into()))
    }

    /// Encrypts a text. `place` is authenticated with it, so that it cannot be moved to another.
    pub fn encrypt(&self, plain: &str, place: &str) -> String {
        let iv: [u8; 32] = rand::random();
        let payload = Payload { msg: plain.as_bytes(), aad: place.as_bytes() };
        let sealed = self.0.encrypt(&iv.into(), payload).expect("a value is far below GCM's 64 GiB");
        let (data, tag) = sealed.split_at(plain.len());
        let [data, iv, tag] = [data, &iv, tag].map(|part| BASE64_STANDARD.encode(part));
        format!("{PREFIX}{data},iv:{iv},tag:{tag},type:str]")
    }

    /// Decrypts a value, and gives its bytes and the name of its type.
    pub fn decrypt<'a>(&self, text: &'a str, place: &str) -> Option<(Vec<u8>, &'a str)> {
        let (data, rest) = text.strip_prefix(PREFIX)?.strip_suffix(']')?.split_once(",iv:")?;
        let (iv, rest) = rest.split_once(",tag:")?;
        let (tag, kind) = rest.split_once(",type:")?;
        let iv: [u8; 32] = BASE64_STANDARD.decode(iv).ok()?.try_into().ok()?;
        let tag: [u8; TAG_BYTES] = BASE64_STANDARD.decode(tag).ok()?.try_into().ok()?;
        let mut sealed = BASE64_STANDARD.decode(data).ok()?;
        sealed.extend(tag);
        Some((self.0.decrypt(&iv.into(), Payload { msg: &sealed, aad: place.as_bytes() }).ok()?, kind))
    }
}
