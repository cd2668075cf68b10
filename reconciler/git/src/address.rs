//! Git's ways of naming a repository.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::Error;

const MAX_LENGTH: usize = 2048;

/// Where a repository is. It prints without the user name and password that an HTTP URL may hold.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Address {
    Http(Url),
    Ssh(SshAddress),
    Local(PathBuf),
    /// What `meitner apply` has sent. Its commits are imported into the cache, and never fetched.
    Upload,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SshAddress {
    pub user: String,
    pub host: String,
    pub port: u16,
    /// The path as `git-upload-pack` gets it: absolute, or relative to the user's home.
    pub path: String,
}

/// Where a forge would show the repository at `url`: its origin, and its path with no `.git`.
pub fn web_address(url: &str) -> Result<(String, String), Error> {
    let (origin, path) = match Address::parse(url)? {
        Address::Http(url) => (url.origin().ascii_serialization(), url.path().to_owned()),
        Address::Ssh(ssh) => (format!("https://{}", ssh.host), ssh.path),
        Address::Local(_) | Address::Upload => {
            return Err(Error::InvalidUrl("only an HTTP or SSH URL has a forge".into()));
        }
    };
    Ok((origin, path.trim_matches('/').trim_end_matches(".git").to_owned()))
}

impl Address {
    /// Reads a URL, an scp-like address or a path. Errors never quote `text`, which may hold a token.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let invalid = |why: &str| Error::InvalidUrl(why.to_owned());
        if text.is_empty() || text.len() > MAX_LENGTH || text.chars().any(char::is_control) {
            return Err(invalid("it must have 1 to 2048 characters, none of them a control character"));
        }
        if !text.contains("://") {
            return match split_scp(text) {
                Some((login, _)) if text[login.len()..].starts_with("::") => Err(invalid("remote helpers are not run")),
                Some((login, path)) => {
                    let (user, host) = login.rsplit_once('@').unwrap_or(("", login));
                    ssh(user, host, 22, path)
                }
                None => Ok(Self::Local(text.into())),
            };
        }
        let url = Url::parse(text).map_err(|error| invalid(&error.to_string()))?;
        match url.scheme() {
            "http" | "https" if url.query().is_some() || url.fragment().is_some() => {
                Err(invalid("it must have no ?query or #fragment"))
            }
            "http" | "https" => Ok(Self::Http(url)),
            "ssh" | "git+ssh" => {
                let path = decode(url.path());
                let path = if path.starts_with("/~") { &path[1..] } else { &path };
                ssh(&decode(url.username()), url.host_str().unwrap_or_default(), url.port().unwrap_or(22), path)
            }
            "upload" => Ok(Self::Upload),
            "file" => url.to_file_path().map(Self::Local).map_err(|()| invalid("a file:// URL takes no host")),
            _ => Err(invalid("it must begin with https://, http://, ssh:// or user@host:")),
        }
    }

    /// Resolves a URL found inside this repository. As in Git, `../lib.git` is a sibling of the repository.
    pub fn join(&self, text: &str) -> Result<Self, Error> {
        if !text.starts_with("./") && !text.starts_with("../") {
            return Self::parse(text);
        }
        Ok(match self {
            Self::Http(url) => {
                let mut url = url.clone();
                url.set_path(&join_path(url.path(), text)?);
                Self::Http(url)
            }
            Self::Ssh(at) => ssh(&at.user, &at.host, at.port, &join_path(&at.path, text)?)?,
            Self::Upload => return Err(Error::InvalidUrl("a relative URL needs a Git server to start from".into())),
            Self::Local(path) => Self::Local(join_path(&std::path::absolute(path)?.to_string_lossy(), text)?.into()),
        })
    }

    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Http(url) => url.host_str().map(|host| host.trim_matches(['[', ']'])),
            Self::Ssh(ssh) => Some(&ssh.host),
            Self::Local(_) | Self::Upload => None,
        }
    }
}

/// Splits `[user@]host:path`. Git reads a colon that follows a slash as part of a local path.
fn split_scp(text: &str) -> Option<(&str, &str)> {
    let colon = text.find("]:").map(|bracket| bracket + 1).or_else(|| text.find(':'))?;
    let login = &text[..colon];
    if login.contains('/') { None } else { Some((login, &text[colon + 1..])) }
}

fn ssh(user: &str, host: &str, port: u16, path: &str) -> Result<Address, Error> {
    let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
    if host.is_empty() || path.is_empty() || path.starts_with('-') || path.contains('@') && user.is_empty() {
        return Err(Error::InvalidUrl("write an SSH address as user@host:path or ssh://user@host:port/path".into()));
    }
    let user = if user.is_empty() { "git" } else { user };
    Ok(Address::Ssh(SshAddress { user: user.to_owned(), host, port, path: path.to_owned() }))
}

fn join_path(base: &str, relative: &str) -> Result<String, Error> {
    let mut parts: Vec<&str> = base.split('/').filter(|part| !part.is_empty()).collect();
    for part in relative.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop().ok_or_else(|| Error::InvalidUrl("it has more ../ than there are levels".into()))?),
            name => parts.push(name),
        }
    }
    Ok(format!("{}{}", if base.starts_with('/') { "/" } else { "" }, parts.join("/")))
}

pub(crate) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

pub(crate) fn without_login(url: &Url) -> Url {
    let mut url = url.clone();
    // Both fail only for a URL with no host, which has no login to remove.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Upload => f.write_str("the upload"),
            Self::Http(url) => without_login(url).fmt(f),
            Self::Ssh(SshAddress { user, host, port: 22, path }) => write!(f, "{user}@{host}:{path}"),
            Self::Ssh(SshAddress { user, host, port, path }) => {
                write!(f, "ssh://{user}@{host}:{port}/{}", path.trim_start_matches('/'))
            }
            Self::Local(path) => path.display().fmt(f),
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form_and_hides_logins() {
        for (text, shown) in [
            ("https://bot:s3cret@git.test/a/b.git", "https://git.test/a/b.git"),
            ("https://s3cret@git.test/a/b.git", "https://git.test/a/b.git"),
            ("git@Git.Test:a/b.git", "git@git.test:a/b.git"),
            ("git.test:a/b.git", "git@git.test:a/b.git"),
            ("git@[::1]:a.git", "git@::1:a.git"),
            ("ssh://me:s3cret@git.test:2222/a%20b.git", "ssh://me@git.test:2222/a b.git"),
            ("ssh://git.test/~me/a.git", "git@git.test:~me/a.git"),
            ("file:///srv/a.git", "/srv/a.git"),
            ("./with:colon", "./with:colon"),
        ] {
            assert_eq!(Address::parse(text).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn refuses_the_rest_without_quoting_it() {
        for text in [
            "",
            "ext::s3cret",
            "ftp://s3cret@git.test/a",
            "https://bot:s3cret@/",
            "https://git.test/a?token=s3cret",
            "bot:s3cret@git.test/a.git",
            "git@git.test:-s3cret",
            "https://git.test/s3cret\n",
        ] {
            let error = Address::parse(text).unwrap_err();
            assert!(!error.is_transient() && !error.to_string().contains("s3cret"), "{text}: {error}");
        }
    }

    #[test]
    fn relative_urls_start_at_the_repository() {
        for (base, relative, joined) in [
            ("https://git.test/acme/shop.git", "../lib.git", "https://git.test/acme/lib.git"),
            ("https://git.test/acme/shop/", "../../x/lib", "https://git.test/x/lib"),
            ("git@git.test:acme/shop.git", "./lib", "git@git.test:acme/shop.git/lib"),
            ("/srv/shop.git", "../lib.git", "/srv/lib.git"),
        ] {
            assert_eq!(Address::parse(base).unwrap().join(relative).unwrap().to_string(), joined);
        }
        assert!(Address::parse("https://git.test/a").unwrap().join("../../other.test/b").is_err());
    }
}
