//! age's X25519 keys, and where a user keeps them.

use std::path::PathBuf;
use std::str::FromStr;
use std::{env, fmt, fs};

use bech32::{Bech32, Hrp};
use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

use crate::Error;

const PUBLIC_PREFIX: Hrp = Hrp::parse_unchecked("age");
const PRIVATE_PREFIX: Hrp = Hrp::parse_unchecked("age-secret-key-");

/// A public key, written `age1…`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Recipient(pub(crate) [u8; 32]);

/// The private keys of one key file. There is at least one.
#[derive(Clone)]
pub struct Keys(pub(crate) Vec<[u8; 32]>);

/// Whose Secrets a key is for. Previews never decrypt with production's.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Audience {
    /// The specs, and every overlay but the previews'.
    Production,
    /// The overlay `preview`.
    Previews,
}

impl Recipient {
    pub(crate) fn of(private: [u8; 32]) -> Self {
        Self(x25519(private, X25519_BASEPOINT_BYTES))
    }

    /// Reads recipients with commas or white space between them.
    pub fn list(text: &str) -> Result<Vec<Self>, Error> {
        text.split(',').flat_map(str::split_whitespace).map(str::parse).collect()
    }
}

impl FromStr for Recipient {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        // The text is not repeated, as it may be a private key.
        let invalid = || Error::Invalid("a recipient is no X25519 public key of age, which is written age1…".into());
        decode(text, PUBLIC_PREFIX).map(Self).ok_or_else(invalid)
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bech32::encode_lower_to_fmt::<Bech32, _>(f, PUBLIC_PREFIX, &self.0).map_err(|_| fmt::Error)
    }
}

impl Keys {
    /// Reads a file that `age-keygen` wrote. Comments, and keys of other kinds, are passed over.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        let text = String::from_utf8_lossy(file);
        let lines = text.trim_start_matches('\u{feff}').lines();
        let keys = Vec::from_iter(lines.filter_map(|line| decode(line.trim(), PRIVATE_PREFIX)));
        if keys.is_empty() {
            return Err(Error::Invalid("it holds no X25519 key of age, which is written AGE-SECRET-KEY-1…".into()));
        }
        Ok(Self(keys))
    }

    /// Reads this user's keys: production's where sops looks for them, and previews' in a file of their own.
    pub fn of_user(audience: Audience) -> Result<Self, Error> {
        let (variable, default) = match audience {
            Audience::Production => ("SOPS_AGE_KEY_FILE", default_file()),
            Audience::Previews => ("MEITNER_PREVIEW_AGE_KEY_FILE", None),
        };
        let Some(path) = env::var_os(variable).map(PathBuf::from).or(default) else {
            return Err(Error::Invalid(format!("there is no key; set {variable} to the file that holds it")));
        };
        let naming = |cause: String| Error::Invalid(format!("cannot use the key file {}: {cause}", path.display()));
        let file = fs::read(&path).map_err(|error| naming(error.to_string()))?;
        Self::parse(&file).map_err(|error| naming(error.to_string()))
    }

    /// The public half of each key.
    pub fn recipients(&self) -> Vec<Recipient> {
        self.0.iter().copied().map(Recipient::of).collect()
    }

    /// Whether a key is among these and among the others.
    pub fn overlap(&self, others: &Self) -> bool {
        let theirs = others.recipients();
        self.recipients().iter().any(|recipient| theirs.contains(recipient))
    }
}

/// The key file that sops reads when no variable names one, if it exists.
fn default_file() -> Option<PathBuf> {
    let in_home = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let config = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(in_home)))?;
    let path = config.join("sops/age/keys.txt");
    if path.exists() { Some(path) } else { None }
}

fn decode(text: &str, prefix: Hrp) -> Option<[u8; 32]> {
    let (found, bytes) = bech32::decode(text).ok()?;
    if found == prefix { bytes.try_into().ok() } else { None }
}
