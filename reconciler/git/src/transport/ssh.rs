//! `git-upload-pack` over SSH.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use ssh2::{Channel, MethodType, Session};

use super::known_hosts::HostKeys;
use super::{Connection, idle_timeout_error};
use crate::Error;
use crate::address::SshAddress;
use crate::credentials::ssh_directory;
use crate::error::excerpt;
use crate::remote::Remote;

const USER_KEYS: [&str; 3] = ["id_ed25519", "id_ecdsa", "id_rsa"];
const CLOSE_TIMEOUT_MS: u32 = 1000;
/// libssh2's `LIBSSH2_ERROR_KEX_FAILURE`.
const NO_COMMON_ALGORITHM: ssh2::ErrorCode = ssh2::ErrorCode::Session(-5);

pub(super) struct Ssh {
    remote: Remote,
    session: Session,
    channel: Channel,
}

impl Ssh {
    pub fn connect(remote: &Remote, address: &SshAddress) -> Result<Self, Error> {
        let failed = |error: ssh2::Error| explain(remote, &error.into());
        let host_keys = HostKeys::find(remote.credentials().known_hosts(), &address.host, address.port)?;
        let mut session = Session::new().map_err(failed)?;
        session.set_timeout(remote.policy().idle_timeout.as_millis().try_into().unwrap_or(u32::MAX));
        session.method_pref(MethodType::HostKey, &host_keys.algorithms()).map_err(failed)?;
        session.set_tcp_stream(dial(remote, address)?);
        session.handshake().map_err(|error| match error.code() {
            NO_COMMON_ALGORITHM => Error::Untrusted(format!(
                "the key exchange with {} failed; known_hosts may hold no key of a type that the server has",
                remote.address
            )),
            _ => failed(error),
        })?;
        host_keys.check(session.host_key().map(|(key, _)| key).unwrap_or_default())?;
        log_in(&session, remote, address)?;

        let mut channel = session.channel_session().map_err(failed)?;
        channel.exec(&format!("git-upload-pack {}", quote(&address.path))).map_err(failed)?;
        Ok(Self { remote: remote.clone(), session, channel })
    }
}

fn dial(remote: &Remote, address: &SshAddress) -> Result<TcpStream, Error> {
    let mut last = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for socket in remote.policy().resolve(&address.host, address.port)?.iter().take(4) {
        match TcpStream::connect_timeout(socket, remote.policy().idle_timeout) {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream).map_err(|error| explain(remote, &error)),
            Err(error) => last = error,
        }
    }
    Err(explain(remote, &last))
}

fn log_in(session: &Session, remote: &Remote, address: &SshAddress) -> Result<(), Error> {
    let user = &address.user;
    let shown = &remote.address;
    if let Some((key, passphrase)) = remote.owner().and_then(|owner| remote.credentials().identity(owner, address)) {
        return session.userauth_pubkey_memory(user, None, &format!("{key}\n"), passphrase).map_err(|error| {
            Error::Unauthorized(format!("{shown} did not accept the key in identity: {}", error.message()))
        });
    }
    if !remote.credentials().is_of_user() {
        return Err(Error::Unauthorized(format!("{shown} needs an SSH key, and there is no identity for its host")));
    }
    let from_file = |name: &&str| session.userauth_pubkey_file(user, None, &ssh_directory().join(name), None).is_ok();
    let by_agent = log_in_by_agent(session, user).unwrap_or_else(|error| {
        tracing::debug!(%error, "cannot use the SSH agent");
        false
    });
    if by_agent || USER_KEYS.iter().any(from_file) {
        return Ok(());
    }
    Err(Error::Unauthorized(format!("{shown} accepted no key from the SSH agent or ~/.ssh; add one with ssh-add")))
}

fn log_in_by_agent(session: &Session, user: &str) -> Result<bool, ssh2::Error> {
    let mut agent = session.agent()?;
    agent.connect()?;
    agent.list_identities()?;
    Ok(agent.identities()?.iter().any(|key| agent.userauth(user, key).is_ok()))
}

/// Quotes as Git does, which is the one form that `git-shell` reads.
fn quote(path: &str) -> String {
    format!("'{}'", path.replace('\'', r"'\''").replace('!', r"'\!'"))
}

fn explain(remote: &Remote, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::TimedOut => idle_timeout_error(&remote.address, remote.policy()),
        _ => Error::Unreachable(format!("cannot reach {}: {error}", remote.address)),
    }
}

impl Connection for Ssh {
    fn is_stateless(&self) -> bool {
        false
    }

    fn send(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.channel.write_all(bytes).map_err(|error| explain(&self.remote, &error))
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        let count = self.channel.read(buffer).map_err(|error| explain(&self.remote, &error))?;
        if count > 0 {
            return Ok(count);
        }
        // libgit2 reads only what it expects, so the server has ended early and says why on stderr.
        let mut words = [0; 1024];
        let length = self.channel.stderr().read(&mut words).unwrap_or_default();
        Err(Error::NotFound(format!("{} ended the fetch: {}", self.remote.address, excerpt(&words[..length]))))
    }
}

impl Drop for Ssh {
    fn drop(&mut self) {
        // Closing the channel waits for the server, which may be the one that hung.
        self.session.set_timeout(CLOSE_TIMEOUT_MS);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_stays_one_word() {
        assert_eq!(super::quote("a b';$(c)!"), r"'a b'\'';$(c)'\!''");
    }
}
