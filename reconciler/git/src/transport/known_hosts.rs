//! OpenSSH's `known_hosts` format.

use ring::hmac;
use ssh_key::known_hosts::{HostPatterns, KnownHosts, Marker};
use ssh_key::{Algorithm, HashAlg, PublicKey};

use crate::Error;
use crate::signers::matches_patterns;

/// The keys that one server may present.
pub(super) struct HostKeys {
    name: String,
    trusted: Vec<PublicKey>,
}

impl HostKeys {
    /// Collects the keys that `known_hosts` has for a server. Like OpenSSH, it skips the lines that it cannot read.
    pub fn find(known_hosts: &str, host: &str, port: u16) -> Result<Self, Error> {
        let name = if port == 22 { host.to_owned() } else { format!("[{host}]:{port}") };
        let entries: Vec<_> =
            KnownHosts::new(known_hosts).flatten().filter(|it| names(it.host_patterns(), &name)).collect();
        let marked = |marker| entries.iter().filter(move |it| it.marker() == marker).map(|it| it.public_key());
        let revoked = |key: &PublicKey| marked(Some(&Marker::Revoked)).any(|it| it.key_data() == key.key_data());
        let trusted: Vec<_> = marked(None).filter(|key| !revoked(key)).cloned().collect();
        if trusted.is_empty() {
            return Err(Error::Untrusted(format!(
                "known_hosts has no key for {name}; add the output of `ssh-keyscan -p {port} {host}` once you have checked it"
            )));
        }
        Ok(Self { name, trusted })
    }

    /// The algorithms to offer, so that a server with several keys presents one that is known.
    pub fn algorithms(&self) -> String {
        let name = |key: &PublicKey| match key.algorithm() {
            Algorithm::Rsa { .. } => "rsa-sha2-512,rsa-sha2-256".to_owned(),
            other => other.to_string(),
        };
        self.trusted.iter().map(name).collect::<Vec<_>>().join(",")
    }

    pub fn check(&self, presented: &[u8]) -> Result<(), Error> {
        let name = &self.name;
        match PublicKey::from_bytes(presented) {
            Ok(key) if self.trusted.iter().any(|it| it.key_data() == key.key_data()) => Ok(()),
            Ok(key) => Err(Error::Untrusted(format!(
                "the host key of {name} is {}, which is not the one in known_hosts",
                key.fingerprint(HashAlg::Sha256)
            ))),
            Err(error) => Err(Error::Untrusted(format!("the host key of {name} cannot be read: {error}"))),
        }
    }
}

fn names(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::Patterns(patterns) => matches_patterns(patterns.iter().map(String::as_str), name),
        HostPatterns::HashedName { salt, hash } => {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt), name.as_bytes(), hash).is_ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{run, ssh_key};

    #[test]
    fn finds_plain_wildcard_and_hashed_names() {
        let dir = tempfile::tempdir().unwrap();
        let (ours, other) = (ssh_key(dir.path(), "ours", "ed25519"), ssh_key(dir.path(), "other", "ecdsa"));
        let wire = |line: &str| PublicKey::from_openssh(line).unwrap().to_bytes().unwrap();
        std::fs::write(dir.path().join("hosts"), format!("[git.test]:2222 {ours}\n")).unwrap();
        run(dir.path(), "ssh-keygen", &["-H", "-f", "hosts"]);
        let hashed = std::fs::read_to_string(dir.path().join("hosts")).unwrap();
        assert!(hashed.starts_with("|1|"));

        for text in [hashed, format!("unreadable\n[*.test]:2222 {ours}"), format!("a,[GIT.test]:2222 {ours}")] {
            let keys = HostKeys::find(&text, "git.test", 2222).unwrap();
            assert_eq!(keys.algorithms(), "ssh-ed25519");
            assert_eq!(keys.check(&wire(&ours)), Ok(()));
            assert!(keys.check(&wire(&other)).unwrap_err().to_string().contains("SHA256:"));
            assert!(HostKeys::find(&text, "git.test", 22).is_err());
        }
        for text in [format!("*.test,!git.test {ours}"), format!("git.test {ours}\n@revoked * {ours}")] {
            assert!(HostKeys::find(&text, "git.test", 22).is_err(), "{text}");
        }
    }
}
