//! The list of keys whose commits may deploy, and commits signed with SSH keys.

use globset::GlobBuilder;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use ssh_key::{HashAlg, PublicKey, SshSig};

use crate::Error;
use crate::error::{KeyName, SignatureError};
use crate::openpgp;

/// Git signs under this name, so that a signature made for another purpose does not pass.
const NAMESPACE: &str = "git";
pub(crate) const KEY_BEGINS: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
pub(crate) const KEY_ENDS: &str = "-----END PGP PUBLIC KEY BLOCK-----";
const SIGNATURE_BEGINS: &str = "-----BEGIN PGP SIGNATURE-----";

/// The keys whose commits may deploy.
#[derive(Clone, Debug)]
pub struct Signers {
    ssh: Vec<Signer>,
    openpgp: Vec<openpgp::SigningKey>,
}

#[derive(Clone, Debug)]
struct Signer {
    name: String,
    key: PublicKey,
    signs_commits: bool,
    valid_after: Timestamp,
    valid_before: Timestamp,
}

/// Why a line of the list cannot be used. Its text completes the sentence "the line …".
#[derive(Debug, thiserror::Error)]
enum LineError {
    #[error("has no SSH public key, and begins no armored OpenPGP public key")]
    NoKey,
    #[error("has the option {0:?}, which is not supported")]
    UnknownOption(String),
    #[error("has the time {0:?}, which is not YYYYMMDD[HHMM[SS]]")]
    Time(String),
    #[error("begins an OpenPGP block with no key that may sign")]
    NoSigningKey,
    #[error("begins an OpenPGP block that cannot be read: {0}")]
    UnreadableBlock(String),
    #[error("begins an OpenPGP block that has no end")]
    UnendedBlock,
}

impl Signers {
    /// Reads lines of OpenSSH's `allowed_signers` format, plain SSH public keys, and armored OpenPGP public keys.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let mut signers = Self { ssh: Vec::new(), openpgp: Vec::new() };
        let mut lines = (1..).zip(text.lines().map(str::trim));
        while let Some((number, line)) = lines.next() {
            let invalid = |why: LineError| Error::InvalidCredentials(format!("line {number} of the signers {why}"));
            if line == KEY_BEGINS {
                signers.openpgp.extend(openpgp_block(lines.by_ref().map(|(_, line)| line)).map_err(invalid)?);
            } else if !line.is_empty() && !line.starts_with('#') {
                signers.ssh.push(Signer::parse(line).map_err(invalid)?);
            }
        }
        if signers.ssh.is_empty() && signers.openpgp.is_empty() {
            return Err(Error::InvalidCredentials("the list of signers has no key".into()));
        }
        Ok(signers)
    }

    /// Checks a commit's signature, and names the signer.
    ///
    /// A key's validity is judged at `now`, not at the commit's date, which whoever holds the key chooses.
    pub(crate) fn verify(&self, signature: &[u8], payload: &[u8], now: Timestamp) -> Result<String, SignatureError> {
        if signature.starts_with(SIGNATURE_BEGINS.as_bytes()) {
            return openpgp::verify(&self.openpgp, signature, payload, now);
        }
        let signature = SshSig::from_pem(signature).map_err(|_| SignatureError::UnknownFormat)?;
        let key_name = KeyName::Ssh(signature.public_key().fingerprint(HashAlg::Sha256).to_string());
        let mut listed =
            self.ssh.iter().filter(|it| it.signs_commits && it.key.key_data() == signature.public_key()).peekable();
        if listed.peek().is_none() {
            return Err(SignatureError::NotListed(key_name));
        }
        let signer = listed
            .find(|signer| (signer.valid_after..=signer.valid_before).contains(&now))
            .ok_or(SignatureError::NotValidNow(key_name))?;
        signer.key.verify(NAMESPACE, payload, &signature).map_err(|_| SignatureError::Mismatch)?;
        Ok(signer.name.clone())
    }
}

impl Signer {
    fn parse(line: &str) -> Result<Self, LineError> {
        let words = split_unquoted(line, char::is_whitespace);
        let key_at = |at: usize| Some((at, PublicKey::from_openssh(&words.get(at..at + 2)?.join(" ")).ok()?));
        let (at, key) = (0..=2).find_map(key_at).ok_or(LineError::NoKey)?;
        let name = match (at, words.get(2)) {
            (0, Some(_)) => words[2..].join(" "),
            (0, None) => key.fingerprint(HashAlg::Sha256).to_string(),
            _ => words[0].trim_matches('"').to_owned(),
        };
        let mut signer =
            Self { name, key, signs_commits: true, valid_after: Timestamp::MIN, valid_before: Timestamp::MAX };
        for option in split_unquoted(if at == 2 { words[1] } else { "" }, |c| c == ',') {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let value = value.trim_matches('"');
            match name.to_ascii_lowercase().as_str() {
                "namespaces" => signer.signs_commits = matches_patterns(value.split(','), NAMESPACE),
                "valid-after" => signer.valid_after = time(value)?,
                "valid-before" => signer.valid_before = time(value)?,
                _ => return Err(LineError::UnknownOption(name.to_owned())),
            }
        }
        Ok(signer)
    }
}

/// Reads an armored block from its second line to its last.
fn openpgp_block<'a>(lines: impl Iterator<Item = &'a str>) -> Result<Vec<openpgp::SigningKey>, LineError> {
    let mut block = format!("{KEY_BEGINS}\n");
    for line in lines {
        block.extend([line, "\n"]);
        if line == KEY_ENDS {
            return match openpgp::parse(&block) {
                Ok(keys) if keys.is_empty() => Err(LineError::NoSigningKey),
                Ok(keys) => Ok(keys),
                Err(cause) => Err(LineError::UnreadableBlock(cause)),
            };
        }
    }
    Err(LineError::UnendedBlock)
}

fn split_unquoted(text: &str, separates: impl Fn(char) -> bool) -> Vec<&str> {
    let mut quoted = false;
    let at_separator = |c: char| {
        quoted ^= c == '"';
        !quoted && separates(c)
    };
    text.split(at_separator).filter(|word| !word.is_empty()).collect()
}

/// Reads `YYYYMMDD[HHMM[SS]][Z]`, always as UTC.
fn time(text: &str) -> Result<Timestamp, LineError> {
    let digits = text.trim_end_matches('Z');
    let invalid = || LineError::Time(text.to_owned());
    if !matches!(digits.len(), 8 | 12 | 14) {
        return Err(invalid());
    }
    let time = DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}"));
    time.and_then(|time| TimeZone::UTC.to_timestamp(time)).map_err(|_| invalid())
}

/// Matches a text against one of OpenSSH's pattern lists. `*` and `?` are wildcards, and a match of a pattern that
/// begins with `!` refuses the text.
pub(crate) fn matches_patterns<'a>(patterns: impl Iterator<Item = &'a str>, text: &str) -> bool {
    let matches = |pattern: &str| {
        if !pattern.contains(['*', '?']) {
            return pattern.eq_ignore_ascii_case(text);
        }
        let glob = globset::escape(pattern).replace("[*]", "*").replace("[?]", "?");
        GlobBuilder::new(&glob).case_insensitive(true).build().is_ok_and(|glob| glob.compile_matcher().is_match(text))
    };
    let (vetoes, others): (Vec<_>, Vec<_>) = patterns.partition(|pattern| pattern.starts_with('!'));
    others.into_iter().any(matches) && !vetoes.into_iter().any(|pattern| matches(&pattern[1..]))
}
