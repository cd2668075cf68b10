//! What proves us to a server and the server to us, and which hosts may see it.

use std::fmt;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use url::Url;

use crate::Error;
use crate::address::{Address, SshAddress, decode};

/// The user name that goes with a token. GitHub asks for this one; GitLab, Gitea and Forgejo take any.
const TOKEN_USER: &str = "x-access-token";
/// The only user name with which Bitbucket Cloud takes an access token.
const BITBUCKET_TOKEN_USER: &str = "x-token-auth";

/// The credentials of one repository. The default is anonymous.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    username: Option<String>,
    password: Option<String>,
    token: Option<String>,
    bearer_token: Option<String>,
    identity: Option<String>,
    known_hosts: Option<String>,
    authorities: Option<String>,
    of_user: bool,
}

impl Credentials {
    /// Reads a Secret's data, under the key names that Flux uses. Other keys are left alone.
    pub fn from_secret<K: AsRef<str>, V: AsRef<[u8]>>(data: impl IntoIterator<Item = (K, V)>) -> Result<Self, Error> {
        let mut found = Self::default();
        for (key, value) in data {
            let key = key.as_ref();
            let field = match key {
                "username" => &mut found.username,
                "password" => &mut found.password,
                "token" => &mut found.token,
                "bearerToken" => &mut found.bearer_token,
                "identity" => &mut found.identity,
                "known_hosts" => &mut found.known_hosts,
                "ca.crt" | "caFile" => &mut found.authorities,
                _ => continue,
            };
            let text = str::from_utf8(value.as_ref())
                .map_err(|_| Error::InvalidCredentials(format!("the key {key} does not hold text")))?;
            // `kubectl create secret --from-file` keeps the file's last line end.
            let text = text.trim_end_matches(['\r', '\n']);
            *field = if text.is_empty() { None } else { Some(text.to_owned()) };
        }
        found.check()?;
        Ok(found)
    }

    /// What the user's own `git` would use: credential helpers, the SSH agent, `~/.ssh` and `http.sslCAInfo`.
    pub fn of_user() -> Self {
        let known_hosts = [ssh_directory().join("known_hosts"), "/etc/ssh/ssh_known_hosts".into()];
        let known_hosts: Vec<_> = known_hosts.iter().filter_map(|file| std::fs::read_to_string(file).ok()).collect();
        let authorities = std::env::var_os("GIT_SSL_CAINFO")
            .map(PathBuf::from)
            .or_else(|| git2::Config::open_default().and_then(|config| config.get_path("http.sslCAInfo")).ok());
        Self {
            known_hosts: Some(known_hosts.join("\n")),
            authorities: authorities.and_then(|file| std::fs::read_to_string(file).ok()),
            of_user: true,
            ..Self::default()
        }
    }

    fn check(&self) -> Result<(), Error> {
        let invalid = |why: &str| Err(Error::InvalidCredentials(why.to_owned()));
        if *self == Self::default() {
            return invalid("the Secret has none of the keys password, token, bearerToken, identity and ca.crt");
        }
        if self.identity.as_ref().is_some_and(|key| !key.contains("PRIVATE KEY-----")) {
            return invalid("identity must be an SSH private key, in OpenSSH or PEM format");
        }
        if self.authorities.is_some() && self.authorities().is_empty() {
            return invalid("ca.crt must hold certificates in PEM format");
        }
        if self.bearer_token.as_ref().is_some_and(|token| HeaderValue::from_str(token).is_err()) {
            return invalid("bearerToken must be one line");
        }
        Ok(())
    }

    pub(crate) fn authorities(&self) -> Vec<reqwest::Certificate> {
        let pem = self.authorities.as_deref().unwrap_or_default();
        reqwest::Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default()
    }

    pub(crate) fn known_hosts(&self) -> &str {
        self.known_hosts.as_deref().unwrap_or_default()
    }

    pub(crate) fn is_of_user(&self) -> bool {
        self.of_user
    }

    pub(crate) fn can_use_ssh(&self) -> bool {
        self.of_user || self.identity.is_some()
    }

    /// The `Authorization` header for `target`, if credentials given for `owner` may go there.
    pub(crate) fn authorization(&self, owner: &Address, target: &Url) -> Option<HeaderValue> {
        if !belongs_to(owner, target) {
            return None;
        }
        if let Some(token) = &self.bearer_token {
            return sensitive(&format!("Bearer {token}"));
        }
        // With an SSH URL, `password` unlocks the key and is not for any server.
        let password = if matches!(owner, Address::Http(_)) { self.password.as_ref() } else { None };
        let token_user = if target.host_str() == Some("bitbucket.org") { BITBUCKET_TOKEN_USER } else { TOKEN_USER };
        basic(self.username.as_deref().unwrap_or(token_user), password.or(self.token.as_ref())?)
    }

    /// The private key for `target` and its passphrase, if credentials given for `owner` may go there.
    pub(crate) fn identity(&self, owner: &Address, target: &SshAddress) -> Option<(&str, Option<&str>)> {
        if owner.host() != Some(&target.host) {
            return None;
        }
        Some((self.identity.as_deref()?, self.password.as_deref()))
    }
}

/// Whether a password for `owner` may go to `target`: to the same origin, or to HTTPS on that host's standard port.
fn belongs_to(owner: &Address, target: &Url) -> bool {
    let standard_https = target.scheme() == "https" && target.port().is_none();
    match owner {
        Address::Http(url) if url.origin() == target.origin() => true,
        Address::Http(url) => standard_https && url.port().is_none() && url.host() == target.host(),
        Address::Ssh(ssh) => standard_https && target.host_str() == Some(&ssh.host),
        Address::Local(_) | Address::Upload => false,
    }
}

/// The `Authorization` header for `target` from the login written in `url`.
pub(crate) fn login_in_url(url: &Url, target: &Url) -> Option<HeaderValue> {
    let has_login = url.password().is_some() || !url.username().is_empty();
    if !has_login || !belongs_to(&Address::Http(url.clone()), target) {
        return None;
    }
    basic(&decode(url.username()), &decode(url.password().unwrap_or_default()))
}

/// Asks the user's credential helpers, which keep logins by host.
pub(crate) fn login_from_helper(target: &Url) -> Option<HeaderValue> {
    let config = git2::Config::open_default().ok()?;
    let (username, password) = git2::CredentialHelper::new(target.as_str()).config(&config).execute()?;
    basic(&username, &password)
}

pub(crate) fn ssh_directory() -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(".ssh")
}

fn basic(username: &str, password: &str) -> Option<HeaderValue> {
    sensitive(&format!("Basic {}", STANDARD.encode(format!("{username}:{password}"))))
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(data: &[(&str, &str)], owner: &str, target: &str) -> Option<String> {
        let credentials = Credentials::from_secret(data.iter().copied()).unwrap();
        let value = credentials.authorization(&Address::parse(owner).unwrap(), &target.parse().unwrap());
        value.map(|value| value.to_str().unwrap().to_owned())
    }

    #[test]
    fn each_key_gives_its_header() {
        let url = "https://git.test/a.git";
        assert_eq!(header(&[("username", "a"), ("password", "b\n")], url, url).unwrap(), "Basic YTpi");
        assert_eq!(header(&[("username", "a"), ("token", "b")], url, url).unwrap(), "Basic YTpi");
        assert_eq!(header(&[("bearerToken", "b")], url, url).unwrap(), "Bearer b");
    }

    #[test]
    fn a_token_gets_the_user_that_its_forge_asks_for() {
        let login = |data: &[(&str, &str)], url| {
            let header = header(data, url, url).unwrap();
            String::from_utf8(STANDARD.decode(header.strip_prefix("Basic ").unwrap()).unwrap()).unwrap()
        };
        assert_eq!(login(&[("token", "t")], "https://github.com/a/b.git"), "x-access-token:t");
        assert_eq!(login(&[("token", "t")], "https://ada@bitbucket.org/a/b.git"), "x-token-auth:t");
        assert_eq!(login(&[("token", "t"), ("username", "ada")], "https://bitbucket.org/a/b.git"), "ada:t");
    }

    #[test]
    fn a_token_stays_with_its_host() {
        for (owner, target, sent) in [
            ("https://git.test/a", "https://git.test/b", true),
            ("http://git.test/a", "https://git.test/a", true),
            ("git@git.test:a", "https://git.test/b", true),
            ("https://git.test/a", "http://git.test/a", false),
            ("https://git.test/a", "https://git.test:8443/a", false),
            ("https://git.test:8443/a", "https://git.test/a", false),
            ("https://git.test/a", "https://git.test.other.test/a", false),
        ] {
            assert_eq!(header(&[("token", "t")], owner, target).is_some(), sent, "{owner} -> {target}");
        }
    }

    #[test]
    fn a_passphrase_is_never_sent() {
        assert_eq!(header(&[("password", "unlocks the key")], "git@git.test:a", "https://git.test/b"), None);
    }

    #[test]
    fn a_useless_secret_names_the_key_and_not_its_value() {
        for (key, hint) in [("pasword", "none of the keys"), ("identity", "private key"), ("ca.crt", "PEM")] {
            let error = Credentials::from_secret([(key, "s3cret")]).unwrap_err().to_string();
            assert!(error.contains(hint) && !error.contains("s3cret"), "{error}");
        }
    }
}
