//! Commits signed with OpenPGP keys, as by `gpg` and by GitHub's merge button.
//!
//! The library checks signatures, and leaves it to us whether a key may sign: its flags, expiry and revocation.

use jiff::Timestamp;
use pgp::composed::{Deserializable, DetachedSignature, SignedPublicKey, SignedPublicSubKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::{PublicKey, PublicSubkey, Signature, SignatureType};
use pgp::types::{KeyDetails, Tag};

use crate::error::{KeyName, SignatureError, excerpt};

/// A primary key or a subkey that is meant for signing.
#[derive(Clone, Debug)]
pub(crate) struct SigningKey {
    /// Its owner's first user id.
    name: String,
    material: Material,
    /// When it expires, in seconds since 1970.
    expires: Option<i64>,
    is_revoked: bool,
}

#[derive(Clone, Debug)]
enum Material {
    Primary(PublicKey),
    Subkey(PublicSubkey),
}

/// Reads the signing keys of one armored block, which may hold the keys of several people.
pub(crate) fn parse(block: &str) -> Result<Vec<SigningKey>, String> {
    let cause = |error: pgp::errors::Error| excerpt(error.to_string().as_bytes());
    let mut keys = Vec::new();
    for certificate in SignedPublicKey::from_string_many(block).map_err(cause)?.0 {
        keys.extend(signing_keys(&certificate.map_err(cause)?));
    }
    Ok(keys)
}

/// Checks a signature against `keys`, and names the signer.
pub(crate) fn verify(
    keys: &[SigningKey],
    armored: &[u8],
    payload: &[u8],
    now: Timestamp,
) -> Result<String, SignatureError> {
    let (DetachedSignature { signature }, _) =
        DetachedSignature::from_armor_single_buf(armored).map_err(|_| SignatureError::Unreadable)?;
    let issuer = KeyName::OpenPgp(issuer(&signature));
    let listed: Vec<_> = keys.iter().filter(|key| key.is_issuer_of(&signature)).collect();
    if listed.is_empty() {
        return Err(SignatureError::NotListed(issuer));
    }
    // An older copy of the key, from before its revocation, does not undo that.
    if listed.iter().any(|key| key.is_revoked) {
        return Err(SignatureError::Revoked(issuer));
    }
    let Some(key) = listed.iter().find(|key| key.expires.is_none_or(|end| now.as_second() < end)) else {
        return Err(SignatureError::Expired(issuer));
    };
    if let Some(hash @ (HashAlgorithm::Md5 | HashAlgorithm::Sha1 | HashAlgorithm::Ripemd160)) = signature.hash_alg() {
        return Err(SignatureError::WeakHash(hash.to_string()));
    }
    let verified = match &key.material {
        Material::Primary(primary) => signature.verify(primary, payload),
        Material::Subkey(subkey) => signature.verify(subkey, payload),
    };
    verified.map_err(|_| SignatureError::Mismatch)?;
    Ok(key.name.clone())
}

impl SigningKey {
    /// Whether `signature` names this key as the one that made it.
    fn is_issuer_of(&self, signature: &Signature) -> bool {
        let (fingerprint, id) = match &self.material {
            Material::Primary(key) => (key.fingerprint(), key.legacy_key_id()),
            Material::Subkey(key) => (key.fingerprint(), key.legacy_key_id()),
        };
        signature.issuer_fingerprint().contains(&&fingerprint) || signature.issuer_key_id().contains(&&id)
    }
}

/// The key that a signature names, as `gpg` prints it.
fn issuer(signature: &Signature) -> String {
    match (signature.issuer_fingerprint().first(), signature.issuer_key_id().first()) {
        (Some(fingerprint), _) => hex::encode_upper(fingerprint),
        (None, Some(id)) => hex::encode_upper(id),
        (None, None) => "with no id".to_owned(),
    }
}

/// Those of one person's keys that may sign. A subkey ends no later than its primary key.
fn signing_keys(certificate: &SignedPublicKey) -> Vec<SigningKey> {
    let primary = &certificate.primary_key;
    let details = &certificate.details;
    let of_users = details.users.iter().flat_map(|user| {
        user.signatures.iter().filter(|signature| {
            signature.typ() != Some(SignatureType::CertRevocation)
                && signature.verify_certification(primary, Tag::UserId, &user.id).is_ok()
        })
    });
    let direct = details.direct_signatures.iter().filter(|signature| signature.verify_key(primary).is_ok());
    // `gpg` states a key's flags and expiry beside its user ids, and newer formats state them on the key itself.
    let statements: Vec<_> = newest(of_users).into_iter().chain(newest(direct)).collect();
    let owner = SigningKey {
        name: match details.users.first() {
            Some(user) => excerpt(user.id.id()),
            None => hex::encode_upper(primary.fingerprint()),
        },
        material: Material::Primary(primary.clone()),
        expires: statements.iter().filter_map(|statement| expiry(primary, statement)).min(),
        is_revoked: details.revocation_signatures.iter().any(|signature| signature.verify_key(primary).is_ok()),
    };
    let subkeys = certificate.public_subkeys.iter().filter_map(|subkey| signing_subkey(primary, &owner, subkey));
    let mut keys: Vec<_> = subkeys.collect();
    if statements.iter().any(|statement| statement.key_flags().sign()) {
        keys.push(owner);
    }
    keys
}

/// `subkey`, if the primary key lets it sign and it agrees to belong to the primary key.
fn signing_subkey(primary: &PublicKey, owner: &SigningKey, subkey: &SignedPublicSubKey) -> Option<SigningKey> {
    let (revocations, bindings): (Vec<_>, Vec<_>) = subkey
        .signatures
        .iter()
        .filter(|signature| signature.verify_subkey_binding(primary, &subkey.key).is_ok())
        .partition(|signature| signature.typ() == Some(SignatureType::SubkeyRevocation));
    let binding = newest(bindings.into_iter())?;
    if !binding.key_flags().sign() {
        return None;
    }
    binding.embedded_signature()?.verify_primary_key_binding(&subkey.key, primary).ok()?;
    Some(SigningKey {
        name: owner.name.clone(),
        material: Material::Subkey(subkey.key.clone()),
        expires: owner.expires.into_iter().chain(expiry(&subkey.key, binding)).min(),
        is_revoked: owner.is_revoked || !revocations.is_empty(),
    })
}

/// The statement that replaces the others.
fn newest<'a>(signatures: impl Iterator<Item = &'a Signature>) -> Option<&'a Signature> {
    signatures.max_by_key(|signature| signature.created().map(|time| time.as_secs()))
}

/// When `statement` says that `key` expires, in seconds since 1970.
fn expiry(key: &impl KeyDetails, statement: &Signature) -> Option<i64> {
    let lifetime = statement.key_expiration_time()?.as_secs()?;
    Some(i64::from(key.created_at().as_secs()) + i64::from(lifetime))
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use crate::testing::{Repo, run};
    use crate::{Credentials, Mirror, Policy, Reference, Signers};

    /// A repository whose commits the real `git` signs with the real `gpg`.
    struct Fixture {
        home: TempDir,
        repo: Repo,
    }

    impl Fixture {
        fn new() -> Self {
            let home = tempfile::tempdir().unwrap();
            run(home.path(), "git", &["init", "-qb", "main", "repo"]);
            let repo = Repo(home.path().join("repo"));
            // Git passes no options to `gpg`, and the tests share their environment.
            let script = format!("#!/bin/sh\nexec gpg --homedir '{}' \"$@\"\n", home.path().display());
            run(home.path(), "sh", &["-c", "printf %s \"$0\" >gpg && chmod 700 . gpg", &script]);
            repo.git(&["config", "gpg.program", &format!("{}/gpg", home.path().display())]);
            repo.git(&["config", "commit.gpgSign", "true"]);
            Self { home, repo }
        }

        fn gpg(&self, arguments: &[&str]) -> String {
            let shared = ["gpg", "--batch", "--pinentry-mode=loopback", "--passphrase="];
            run(self.home.path(), "sh", &[&shared, arguments].concat())
        }

        /// Makes a key, and returns its fingerprint.
        fn key(&self, name: &str, algorithm: &str, usage: &str, expires: &str) -> String {
            let said = self.gpg(&["--status-fd=1", "--quick-generate-key", name, algorithm, usage, expires]);
            said.lines().find(|line| line.contains("KEY_CREATED")).unwrap().split(' ').nth(3).unwrap().to_owned()
        }

        fn export(&self, keys: &[&str]) -> String {
            self.gpg(&[&["--armor", "--export"], keys].concat())
        }

        fn commit(&self, key: &str) -> String {
            self.repo.git(&["config", "user.signingKey", key]);
            self.repo.commit("v", key)
        }

        /// The signer's name or the refusal, in the year 2090.
        fn verify(&self, commit: &str, signers: &str) -> String {
            let url = self.repo.0.to_str().unwrap();
            let mirror = Mirror::open(self.home.path().join("cache"), url, Policy::workstation()).unwrap();
            mirror.fetch(&Reference::Commit(commit.into()), &Credentials::default()).unwrap();
            let now = "2090-01-01T00:00:00Z".parse().unwrap();
            mirror.verify(commit, &Signers::parse(signers).unwrap(), now).unwrap_or_else(|error| error.to_string())
        }
    }

    impl Drop for Fixture {
        fn drop(&mut self) {
            run(self.home.path(), "gpgconf", &["--homedir", self.home.path().to_str().unwrap(), "--kill", "all"]);
        }
    }

    #[test]
    fn only_commits_signed_by_listed_keys_pass() {
        let it = Fixture::new();
        let ssh = crate::testing::ssh_key(it.home.path(), "ssh", "ed25519");
        let stranger = it.key("stranger", "ed25519", "sign", "never");
        for algorithm in ["rsa2048", "ed25519", "nistp256"] {
            let key = it.key(algorithm, algorithm, "sign", "2095-01-01");
            let commit = it.commit(&key);
            assert_eq!(it.verify(&commit, &it.export(&[&stranger, &key])), algorithm);
            let mixed = format!("{}\n{ssh}\n# The bot\n{}\n", it.export(&[&stranger]), it.export(&[&key]));
            assert_eq!(it.verify(&commit, &mixed.replace('\n', "\r\n")), algorithm);
            for others in [&it.export(&[&stranger]), &ssh] {
                assert!(it.verify(&commit, others).ends_with(&format!("{key}, which is not listed")));
            }

            let altered = it.repo.git(&["cat-file", "commit", &commit]).replace("Write v", "Write w") + "\n";
            std::fs::write(it.home.path().join("altered"), altered).unwrap();
            let altered = it.repo.git(&["hash-object", "-wt", "commit", "../altered"]);
            it.repo.git(&["update-ref", "refs/heads/altered", &altered]);
            assert!(it.verify(&altered, &mixed).ends_with("does not match its signature"));
        }
    }

    #[test]
    fn a_subkey_signs_until_it_or_its_primary_key_expires() {
        let it = Fixture::new();
        for (name, primary_ends, subkey_ends, verdict) in [
            ("lasting", "never", "never", "lasting"),
            ("primary", "2080-01-01", "never", "which has expired"),
            ("subkey", "never", "2080-01-01", "which has expired"),
        ] {
            let key = it.key(name, "ed25519", "cert", primary_ends);
            it.gpg(&["--quick-add-key", &key, "ed25519", "sign", subkey_ends]);
            assert!(it.verify(&it.commit(&key), &it.export(&[&key])).ends_with(verdict), "{name}");
        }
    }

    #[test]
    fn a_revoked_key_and_a_weak_hash_are_refused() {
        let it = Fixture::new();
        let key = it.key("revoked", "ed25519", "sign", "never");
        let commit = it.commit(&key);
        let before = it.export(&[&key]);
        let revocation = it.home.path().join(format!("openpgp-revocs.d/{key}.rev"));
        std::fs::write(&revocation, std::fs::read_to_string(&revocation).unwrap().replace(":-----", "-----")).unwrap();
        it.gpg(&["--import", revocation.to_str().unwrap()]);
        assert!(it.verify(&commit, &format!("{before}\n{}", it.export(&[&key]))).ends_with("which is revoked"));

        let key = it.key("weak", "rsa2048", "sign", "never");
        std::fs::write(it.home.path().join("gpg.conf"), "digest-algo SHA1\n").unwrap();
        assert!(it.verify(&it.commit(&key), &it.export(&[&key])).ends_with("which is too weak"));
    }

    #[test]
    fn a_list_that_cannot_be_used_names_the_line() {
        let it = Fixture::new();
        let key = it.key("certifier", "ed25519", "cert", "never");
        let block = it.export(&[&key]);
        for (text, cause) in [
            (block.clone(), "no key that may sign"),
            (block.replace(crate::signers::KEY_ENDS, ""), "no end"),
            (format!("{}\n\n!\n{}", crate::signers::KEY_BEGINS, crate::signers::KEY_ENDS), "OpenPGP block"),
            (it.gpg(&["--armor", "--export-secret-keys", &key]), "public key"),
        ] {
            let error = Signers::parse(&format!("# Keys\n{text}")).unwrap_err().to_string();
            assert!(error.contains("line 2") && error.contains(cause), "{error}");
        }
    }
}
