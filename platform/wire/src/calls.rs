//! How a function reaches what is under `MEITNER_URL`.
//!
//! The router's internal port serves it, to whoever brings a [`Grant`]. A grant gets there in one of two ways:
//!
//! | The function runs | `MEITNER_URL` is | The grant |
//! |---|---|---|
//! | Beside a fetcher | [`relay_url`], which a pod can have before it is claimed | Begins each connection that the fetcher relays, as a [`preamble`] |
//! | Anywhere else | [`Access::url`] | Is the start of each path |

use std::fmt;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce};
use ring::{hkdf, rand};
use serde::{Deserialize, Serialize};

use crate::auth::{AuthError, Keyring, purpose_info};
use crate::digest::sha256;

/// The variable that every function has.
pub const URL_VARIABLE: &str = "MEITNER_URL";
/// The loopback port of the fetcher's relay. Servers seldom choose it, and it is below the ephemeral ports.
pub const RELAY_PORT: u16 = 28889;
/// How a path that holds a grant begins.
pub const GRANT_PATH: &str = "/grant/";
/// How a [`preamble`] begins. No HTTP method does.
pub const PREAMBLE_START: [u8; 4] = *b"\0MGR";

const PURPOSE: &str = "call-grant";
/// No name has it, and it needs no escape in a URL.
const SEPARATOR: char = '~';

/// Says which function calls, and so what it may reach. It holds until the internal key is replaced.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Grant {
    /// The namespace that the function runs in.
    pub namespace: String,
    /// Its track, such as `shop` or `shop.pr-7`. A plain function has none, and reaches its whole namespace.
    pub track: Option<String>,
    /// Its name. Functions that share a process cannot be told apart, and have none.
    pub function: Option<String>,
}

impl Grant {
    /// The grant as text that only a holder of the key can make.
    pub fn sign(&self, keyring: &Keyring) -> String {
        let [track, function] = [&self.track, &self.function].map(|name| name.as_deref().unwrap_or_default());
        signed(&format!("{}{SEPARATOR}{track}{SEPARATOR}{function}", self.namespace), keyring)
    }

    /// Reads what [`Self::sign`] made.
    pub fn verify(text: &str, keyring: &Keyring) -> Result<Self, AuthError> {
        let (terms, tag) = text.rsplit_once(SEPARATOR).ok_or(AuthError::Grant)?;
        if !keyring.accepts(&purpose_info(PURPOSE), terms, tag) {
            return Err(AuthError::Grant);
        }
        let unless_empty = |name: &str| if name.is_empty() { None } else { Some(name.to_owned()) };
        match Vec::from_iter(terms.split(SEPARATOR))[..] {
            [namespace, track, function] => Ok(Self {
                namespace: namespace.to_owned(),
                track: unless_empty(track),
                function: unless_empty(function),
            }),
            _ => Err(AuthError::Grant),
        }
    }
}

fn signed(terms: &str, keyring: &Keyring) -> String {
    format!("{terms}{SEPARATOR}{}", keyring.tag(&purpose_info(PURPOSE), terms))
}

/// What a fetcher tells of its grant. That is enough to renew the grant, and not to use it.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct HeldGrant {
    terms: String,
    sha256: String,
}

/// Whether a [`HeldGrant`] will outlast a rotation of the internal key.
#[derive(Debug, PartialEq)]
pub enum Standing {
    /// The current key has signed it.
    Current,
    /// The previous key has. These bytes give its holder, and nobody else, a new one: see [`open_renewal`].
    Renewable(Vec<u8>),
    /// Neither has.
    Void,
}

impl HeldGrant {
    /// Describes a signed grant.
    pub fn of(grant: &str) -> Self {
        let (terms, _) = grant.rsplit_once(SEPARATOR).unwrap_or_default();
        Self { terms: terms.to_owned(), sha256: sha256(grant) }
    }

    /// Finds which of the keyring's keys has signed it.
    pub fn standing(&self, keyring: &Keyring) -> Standing {
        let new = signed(&self.terms, keyring);
        if sha256(&new) == self.sha256 {
            return Standing::Current;
        }
        let old = keyring.previous().map(|previous| signed(&self.terms, &previous));
        let renewal = old.filter(|old| sha256(old) == self.sha256).and_then(|old| seal_renewal(&old, new));
        renewal.map_or(Standing::Void, Standing::Renewable)
    }
}

/// Encrypts a grant with the one that it replaces. A pod trusts only the keys of its own time, so no claim could bring it.
fn seal_renewal(old: &str, new: String) -> Option<Vec<u8>> {
    let nonce: [u8; NONCE_LEN] = rand::generate(&rand::SystemRandom::new()).ok()?.expose();
    let mut text = new.into_bytes();
    renewal_key(old)?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut text).ok()?;
    Some([&nonce[..], &text].concat())
}

/// The grant in a renewal, if that was made for the holder of `old`.
pub fn open_renewal(old: &str, renewal: &[u8]) -> Option<String> {
    let (nonce, text) = renewal.split_first_chunk::<NONCE_LEN>()?;
    let mut text = text.to_vec();
    let new = renewal_key(old)?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut text).ok()?;
    String::from_utf8(new.to_vec()).ok()
}

fn renewal_key(grant: &str) -> Option<LessSafeKey> {
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, b"meitner-grant-renewal-v1").extract(grant.as_bytes());
    Some(LessSafeKey::new(secret.expand(&[], &CHACHA20_POLY1305).ok()?.into()))
}

/// All that it takes to make one function's calls.
#[derive(Clone, Deserialize, Eq, PartialEq, Serialize)]
pub struct Access {
    /// The host and port of the routers' internal port.
    pub router: String,
    /// A signed [`Grant`].
    pub grant: String,
}

impl Access {
    /// The value of [`URL_VARIABLE`] for a function with no fetcher beside it.
    pub fn url(&self) -> String {
        format!("http://{}{GRANT_PATH}{}", self.router, self.grant)
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").field("router", &self.router).finish_non_exhaustive()
    }
}

/// The value of [`URL_VARIABLE`] for a function with a fetcher beside it.
pub fn relay_url() -> String {
    format!("http://127.0.0.1:{RELAY_PORT}")
}

/// What a relay sends before its client's bytes: [`PREAMBLE_START`], the grant's length in two bytes, and the grant.
pub fn preamble(grant: &str) -> Vec<u8> {
    let length = u16::try_from(grant.len()).unwrap_or(u16::MAX);
    [&PREAMBLE_START, &length.to_be_bytes()[..], grant.as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(track: Option<&str>) -> Grant {
        Grant { namespace: "shop".into(), track: track.map(str::to_owned), function: Some("web".into()) }
    }

    #[test]
    fn a_grant_holds_only_on_its_own_terms() {
        let keyring = Keyring::new(b"master", None);
        for track in [None, Some("shop.pr-7")] {
            assert_eq!(Grant::verify(&grant(track).sign(&keyring), &keyring), Ok(grant(track)));
        }
        let text = grant(Some("shop.pr-7")).sign(&keyring);
        let of_an_archive = format!("shop~~web~{}", keyring.download_grant("shop~~web"));
        for altered in [text.replace(".pr-7", ""), text.replace("web", "api"), of_an_archive, String::new()] {
            assert_eq!(Grant::verify(&altered, &keyring), Err(AuthError::Grant));
        }
    }

    #[test]
    fn a_grant_outlasts_a_rotation_until_the_old_key_is_dropped() {
        let old = Keyring::new(b"old", None);
        let rotating = Keyring::new(b"new", Some(b"old"));
        let new = Keyring::new(b"new", None);
        assert!(Grant::verify(&grant(None).sign(&old), &rotating).is_ok());
        assert!(Grant::verify(&grant(None).sign(&old), &new).is_err());

        let text = grant(None).sign(&old);
        let held = HeldGrant::of(&text);
        assert_eq!([held.standing(&old), held.standing(&new)], [Standing::Current, Standing::Void]);
        let Standing::Renewable(renewal) = held.standing(&rotating) else { panic!() };
        assert_eq!(open_renewal(&text, &renewal), Some(grant(None).sign(&new)));
        assert_eq!(open_renewal(&grant(Some("shop")).sign(&old), &renewal), None);
        let of_another = HeldGrant { terms: "bank~~web".into(), ..held };
        assert_eq!(of_another.standing(&rotating), Standing::Void);
    }
}
