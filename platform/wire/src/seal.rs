//! A claim is signed by the platform and encrypted to its pod.
//!
//! A pod holds only public keys, so nothing in it can claim another pod. The pod's UID enters both the signature and
//! the encryption key and never crosses the pod network: whoever else answers at the pod's address cannot read a claim.
//!
//! While the master key rotates, a claim is signed with the new key and the old, and new pods trust both. So old and
//! new signers and pods work in any mix. A free pod that trusts only a retired key answers [`Fault::Refused`].
//!
//! A sealed claim is `version | count | count × Ed25519 signature | recipient key | sender key | ciphertext`, with
//! X25519, HKDF-SHA256 and ChaCha20-Poly1305.

use std::fmt;

use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use ring::{aead, agreement, digest, hkdf, rand};
use serde::{Deserialize, Serialize};

use crate::auth::Keyring;
use crate::claim::Claim;
use crate::fetcher::{ClaimError, Fault};

/// The most that a fetcher reads of a sealed claim: room for ten Secrets or ConfigMaps of the largest size.
pub const MAX_SEALED_BYTES: usize = 16 << 20;

const VERSION: u8 = 1;
const SIGNATURE_BYTES: usize = 64;

/// An Ed25519 or X25519 public key, written in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PublicKey([u8; 32]);

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl std::str::FromStr for PublicKey {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

impl TryFrom<String> for PublicKey {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// The bearer token for a pod's fetcher. It proves that the caller knows the UID, and does not reveal it.
pub fn pod_token(pod_uid: &str) -> String {
    hex::encode(digest::digest(&digest::SHA256, format!("meitner-pod-v1:{pod_uid}").as_bytes()))
}

/// Signs and encrypts claims, on the platform's side.
pub struct ClaimSigner {
    keys: Vec<(Ed25519KeyPair, PublicKey)>,
}

impl ClaimSigner {
    /// Derives the signing keys: one, or two during a rotation.
    pub fn new(keyring: &Keyring) -> Self {
        let seeds = std::iter::once(keyring.derive("claims")).chain(keyring.derive_old("claims"));
        let keys = seeds.map(|seed| {
            let pair = Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are an Ed25519 seed");
            let public = pair.public_key().as_ref().try_into().expect("an Ed25519 public key has 32 bytes");
            (pair, PublicKey(public))
        });
        Self { keys: keys.collect() }
    }

    /// What new pods should trust: [`crate::fetcher::Flags::trusted`].
    pub fn public_keys(&self) -> Vec<PublicKey> {
        self.keys.iter().map(|(_, public)| *public).collect()
    }

    /// Seals `claim` to the key in the pod's [`crate::fetcher::State`].
    pub fn seal(&self, claim: &Claim, pod_uid: &str, recipient: &PublicKey) -> Result<Vec<u8>, ClaimError> {
        let unusable = |_| ClaimError::new(Fault::Refused, "the pod's key is not usable");
        let mut text = serde_json::to_vec(claim).map_err(|error| ClaimError::code(format!("bad claim: {error}")))?;
        let sender = OneTimeKey::generate()?;
        let keys = [recipient.0, sender.public.0].concat();
        let cipher = sender.agree(recipient, pod_uid, &keys).map_err(unusable)?;
        cipher.seal_in_place_append_tag(only_nonce(), aead::Aad::empty(), &mut text).map_err(unusable)?;

        let signed = [keys, text].concat();
        let summary = summarize(pod_uid, &signed);
        let mut sealed = vec![VERSION, self.keys.len() as u8];
        for (pair, _) in &self.keys {
            sealed.extend_from_slice(pair.sign(summary.as_ref()).as_ref());
        }
        sealed.extend_from_slice(&signed);
        if sealed.len() > MAX_SEALED_BYTES {
            let limit = MAX_SEALED_BYTES >> 20;
            return Err(ClaimError::code(format!(
                "the Secrets and ConfigMaps together are over {limit} MiB in base64"
            )));
        }
        Ok(sealed)
    }
}

/// Verifies and decrypts claims, on the pod's side.
pub struct ClaimOpener {
    trusted: Vec<PublicKey>,
    pod_uid: String,
    key: OneTimeKey,
}

impl ClaimOpener {
    /// An opener for the pod with this UID, which takes claims from the `trusted` signers.
    pub fn new(trusted: Vec<PublicKey>, pod_uid: String) -> Result<Self, ClaimError> {
        Ok(Self { trusted, pod_uid, key: OneTimeKey::generate()? })
    }

    /// The key that the next claim must be sealed to.
    pub fn key(&self) -> PublicKey {
        self.key.public
    }

    /// Verifies and decrypts a claim.
    ///
    /// Only an authentic, current claim uses up the key, so a recorded claim can be neither replayed nor decrypted.
    pub fn open(&mut self, sealed: &[u8]) -> Result<Claim, ClaimError> {
        let refused =
            || ClaimError::new(Fault::Refused, "the claim is not signed for this pod by a key that it trusts");
        let [VERSION, count @ 1..=2, rest @ ..] = sealed else { return Err(refused()) };
        let (signatures, signed) = rest.split_at_checked(usize::from(*count) * SIGNATURE_BYTES).ok_or_else(refused)?;
        let summary = summarize(&self.pod_uid, signed);
        let made = |key: &PublicKey, signature| {
            UnparsedPublicKey::new(&ED25519, key.0).verify(summary.as_ref(), signature).is_ok()
        };
        if !signatures.chunks(SIGNATURE_BYTES).any(|signature| self.trusted.iter().any(|key| made(key, signature))) {
            return Err(refused());
        }

        let (recipient, rest) = signed.split_first_chunk().ok_or_else(refused)?;
        let (sender, text) = rest.split_first_chunk().ok_or_else(refused)?;
        if PublicKey(*recipient) != self.key.public {
            return Err(ClaimError::new(Fault::StaleKey, "the claim is sealed to a key that is used up"));
        }
        let key = std::mem::replace(&mut self.key, OneTimeKey::generate()?);
        let keys = [*recipient, *sender].concat();
        let cipher = key.agree(&PublicKey(*sender), &self.pod_uid, &keys).map_err(|_| refused())?;
        let mut text = text.to_vec();
        let plain = cipher.open_in_place(only_nonce(), aead::Aad::empty(), &mut text).map_err(|_| refused())?;
        // A parser's message could quote a secret.
        serde_json::from_slice(plain).map_err(|_| ClaimError::new(Fault::Refused, "this fetcher cannot read the claim"))
    }
}

struct OneTimeKey {
    private: agreement::EphemeralPrivateKey,
    public: PublicKey,
}

impl OneTimeKey {
    fn generate() -> Result<Self, ClaimError> {
        let generate = || {
            let private = agreement::EphemeralPrivateKey::generate(&agreement::X25519, &rand::SystemRandom::new())?;
            let public = PublicKey(private.compute_public_key()?.as_ref().try_into()?);
            Ok(Self { private, public })
        };
        generate().map_err(|_: ring::error::Unspecified| ClaimError::platform("the system gave no random bytes"))
    }

    fn agree(
        self,
        peer: &PublicKey,
        pod_uid: &str,
        keys: &[u8],
    ) -> Result<aead::LessSafeKey, ring::error::Unspecified> {
        let peer = agreement::UnparsedPublicKey::new(&agreement::X25519, peer.0);
        agreement::agree_ephemeral(self.private, &peer, |shared| {
            let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, pod_uid.as_bytes()).extract(shared);
            Ok(aead::LessSafeKey::new(secret.expand(&[b"meitner-claim-v1", keys], &aead::CHACHA20_POLY1305)?.into()))
        })?
    }
}

/// Each key encrypts one message.
fn only_nonce() -> aead::Nonce {
    aead::Nonce::assume_unique_for_key([0; aead::NONCE_LEN])
}

fn summarize(pod_uid: &str, signed: &[u8]) -> digest::Digest {
    let mut context = digest::Context::new(&digest::SHA256);
    context.update(format!("meitner-claim-v1:{pod_uid}\n").as_bytes());
    context.update(signed);
    context.finish()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::claim::{Archive, FunctionClaim, Load, Location, Work};

    fn signer(secret: &str, old: Option<&str>) -> ClaimSigner {
        ClaimSigner::new(&Keyring::new(secret.as_bytes(), old.map(str::as_bytes)))
    }

    fn pod(signer: &ClaimSigner) -> ClaimOpener {
        ClaimOpener::new(signer.public_keys(), "uid".into()).unwrap()
    }

    fn claim() -> Claim {
        let function = FunctionClaim {
            archive: Archive { location: Location::Literal("code".into()), sha256: None },
            dependencies: None,
            keep_archive: false,
            target: None,
            secrets: [("shop/db/password".into(), "hunter2".into())].into(),
            configs: BTreeMap::new(),
            beside_code: BTreeMap::new(),
            load: Load {
                env_version: 3,
                entrypoint: "main".into(),
                metadata: serde_json::Value::Null,
                variables: Default::default(),
            },
            timeout_seconds: 1,
            calls: None,
        };
        Claim { id: "one".into(), labels: BTreeMap::new(), work: Work::Function(function) }
    }

    #[test]
    fn a_claim_opens_once_and_shows_nothing_on_the_way() {
        let signer = signer("master", None);
        let mut pod = pod(&signer);
        let sealed = signer.seal(&claim(), "uid", &pod.key()).unwrap();
        assert!(!String::from_utf8_lossy(&sealed).contains("password"));
        assert!(!format!("{:?}", claim()).contains("hunter2"));
        assert_eq!(pod.open(&sealed), Ok(claim()));
        assert_eq!(pod.open(&sealed).unwrap_err().fault, Fault::StaleKey);
    }

    #[test]
    fn another_signer_or_another_pods_claim_is_refused() {
        let (ours, theirs) = (signer("master", None), signer("other", None));
        let mut pod = pod(&ours);
        for sealed in [theirs.seal(&claim(), "uid", &pod.key()), ours.seal(&claim(), "other-uid", &pod.key())] {
            assert_eq!(pod.open(&sealed.unwrap()).unwrap_err().fault, Fault::Refused);
        }
    }

    #[test]
    fn a_damaged_claim_is_refused_and_does_not_use_up_the_key() {
        let signer = signer("master", None);
        let mut pod = pod(&signer);
        let sealed = signer.seal(&claim(), "uid", &pod.key()).unwrap();
        for at in 0..sealed.len() {
            let mut flipped = sealed.clone();
            flipped[at] ^= 1;
            assert_eq!(pod.open(&flipped).unwrap_err().fault, Fault::Refused, "byte {at}");
            assert_eq!(pod.open(&sealed[..at]).unwrap_err().fault, Fault::Refused, "length {at}");
        }
        assert!(pod.open(&sealed).is_ok());
    }

    #[test]
    fn neighbouring_steps_of_a_rotation_accept_each_other() {
        let steps = [signer("a", None), signer("b", Some("a")), signer("b", None)];
        for (made_by, claimed_by, accepted) in [(0, 1, true), (1, 0, true), (1, 2, true), (2, 1, true), (0, 2, false)] {
            let mut pod = pod(&steps[made_by]);
            let sealed = steps[claimed_by].seal(&claim(), "uid", &pod.key()).unwrap();
            assert_eq!(pod.open(&sealed).is_ok(), accepted, "pod of step {made_by}, claim of step {claimed_by}");
        }
    }
}
