//! Git's smart HTTP protocol.

use std::error::Error as _;
use std::net::Ipv4Addr;

use bytes::{Buf, Bytes};
use http::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use http::{HeaderValue, StatusCode};
use meitner_wire::cause::root_cause;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Certificate, Client, RequestBuilder, Response};
use tokio::runtime::Runtime;
use url::{Host, Url};

use super::{Connection, idle_timeout_error};
use crate::address::without_login;
use crate::credentials::{login_from_helper, login_in_url};
use crate::error::excerpt;
use crate::remote::Remote;
use crate::{Error, Policy};

const MAX_REDIRECTS: usize = 5;
/// Some forges offer the smart protocol only to agents named `git/…`.
const USER_AGENT: &str = concat!("git/2.0 (meitner ", env!("CARGO_PKG_VERSION"), ")");

pub(super) struct Http {
    remote: Remote,
    /// The URL as written, with its login if it has one.
    written: Url,
    server: Server,
    request: Vec<u8>,
    response: Option<Response>,
    unread: Bytes,
    runtime: Runtime,
}

/// The place that serves the repository, which a redirect replaces whole.
struct Server {
    base: Url,
    client: Client,
    authorization: Option<HeaderValue>,
}

/// A client for the server at `url` that follows no redirect, and goes only where `policy` allows.
///
/// It uses the proxy that the environment names, so it is not for calls between components.
pub fn http_client(policy: &Policy, url: &str, authorities: Option<&str>) -> Result<Client, Error> {
    let url = Url::parse(url).map_err(|error| Error::InvalidUrl(error.to_string()))?;
    client(policy, &url, Certificate::from_pem_bundle(authorities.unwrap_or_default().as_bytes()).unwrap_or_default())
}

fn client(policy: &Policy, base: &Url, authorities: Vec<Certificate>) -> Result<Client, Error> {
    // The resolver below never sees a host that is written as an address, nor one that a proxy looks up.
    match base.host() {
        Some(Host::Ipv4(ip)) => policy.admit(&ip.to_string(), ip.into())?,
        Some(Host::Ipv6(ip)) => policy.admit(&ip.to_string(), ip.into())?,
        Some(Host::Domain(name)) if name.trim_end_matches('.').rsplit('.').next() == Some("localhost") => {
            policy.admit(name, Ipv4Addr::LOCALHOST.into())?;
        }
        Some(Host::Domain(_)) | None => {}
    }
    // Fails only if the program has chosen a provider already.
    #[expect(deprecated, reason = "kube uses ring, and aws-lc would be a second cryptography library")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder()
        .user_agent(USER_AGENT)
        .redirect(reqwest::redirect::Policy::none())
        .dns_resolver(Resolver(policy.clone()))
        .read_timeout(policy.idle_timeout);
    // Plain HTTP must work on a machine that has no trust roots.
    let builder =
        if base.scheme() == "https" { builder.tls_certs_merge(authorities) } else { builder.tls_certs_only([]) };
    builder.build().map_err(|error| {
        Error::InvalidCredentials(format!("the certificate authorities cannot be used: {}", brief_cause(&error)))
    })
}

impl Server {
    fn new(remote: &Remote, written: &Url, base: &Url) -> Result<Self, Error> {
        let base = without_login(base);
        let client = client(remote.policy(), &base, remote.credentials().authorities())?;
        let given = remote.owner().and_then(|owner| remote.credentials().authorization(owner, &base));
        Ok(Self { authorization: given.or_else(|| login_in_url(written, &base)), base, client })
    }

    fn url(&self, suffix: &str) -> String {
        format!("{}/{suffix}", self.base.as_str().trim_end_matches('/'))
    }
}

impl Http {
    pub fn new(remote: &Remote, url: &Url) -> Result<Self, Error> {
        Ok(Self {
            remote: remote.clone(),
            written: url.clone(),
            server: Server::new(remote, url, url)?,
            request: Vec::new(),
            response: None,
            unread: Bytes::new(),
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        })
    }

    /// Asks for the list of references. As in Git, only this first request follows redirects.
    fn list_references(&mut self) -> Result<Response, Error> {
        let mut may_ask_helper = self.remote.credentials().is_of_user();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.call(self.server.client.get(self.server.url("info/refs?service=git-upload-pack")))?;
            if response.status().is_redirection() {
                self.server = Server::new(&self.remote, &self.written, &self.redirected(&response)?)?;
            } else if response.status() == StatusCode::UNAUTHORIZED
                && std::mem::take(&mut may_ask_helper)
                && let Some(login) = login_from_helper(&self.server.base)
            {
                self.server.authorization = Some(login);
            } else {
                return self.accept(response, "application/x-git-upload-pack-advertisement");
            }
        }
        Err(Error::Unreachable(format!("{} redirects more than {MAX_REDIRECTS} times", self.remote.address)))
    }

    fn redirected(&self, response: &Response) -> Result<Url, Error> {
        let address = &self.remote.address;
        let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        let target = location.and_then(|location| response.url().join(location).ok());
        let Some((mut target, path)) =
            target.and_then(|url| Some((url.clone(), url.path().strip_suffix("/info/refs")?.to_owned())))
        else {
            return Err(Error::Unauthorized(format!("{address} redirects to a page that is not Git, such as a login")));
        };
        if target.scheme() != "https" && target.scheme() != self.server.base.scheme() {
            return Err(Error::Untrusted(format!("{address} redirects to {}, not to https", target.scheme())));
        }
        target.set_path(&path);
        target.set_query(None);
        target.set_fragment(None);
        Ok(target)
    }

    fn upload_pack(&mut self) -> Result<Response, Error> {
        let request = self.server.client.post(self.server.url("git-upload-pack"));
        let request = request.header(CONTENT_TYPE, "application/x-git-upload-pack-request");
        let body = std::mem::take(&mut self.request);
        self.accept(self.call(request.body(body))?, "application/x-git-upload-pack-result")
    }

    fn call(&self, mut request: RequestBuilder) -> Result<Response, Error> {
        if let Some(authorization) = &self.server.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        self.runtime.block_on(async { request.send().await }).map_err(|error| explain(&self.remote, &error))
    }

    /// Passes on a response of the expected type, and turns any other into an error.
    ///
    /// The body of a refusal is never quoted, since a server may echo the request's headers in it.
    fn accept(&self, response: Response, content_type: &str) -> Result<Response, Error> {
        let url = &self.server.base;
        let status = response.status();
        let typed =
            response.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(content_type.as_bytes()));
        let anonymous = self.server.authorization.is_none();
        Err(match status {
            StatusCode::OK if typed => return Ok(response),
            StatusCode::OK => Error::NotFound(format!("{url} does not speak Git's smart HTTP protocol")),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if anonymous => {
                Error::Unauthorized(format!("{url} wants credentials ({status}), and there are none for its host"))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Error::Unauthorized(format!("{url} refused the credentials ({status})"))
            }
            StatusCode::NOT_FOUND => Error::NotFound(format!("{url} does not exist, or is private ({status})")),
            _ => Error::Unreachable(format!("{url} answered {status}")),
        })
    }
}

impl Connection for Http {
    fn is_stateless(&self) -> bool {
        true
    }

    fn send(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.request.extend_from_slice(bytes);
        self.response = None;
        self.unread.clear();
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        let response = match self.response.take() {
            Some(response) => response,
            None if self.request.is_empty() => self.list_references()?,
            None => self.upload_pack()?,
        };
        let response = self.response.insert(response);
        while self.unread.is_empty() {
            match self.runtime.block_on(response.chunk()).map_err(|error| explain(&self.remote, &error))? {
                Some(chunk) => self.unread = chunk,
                None => return Ok(0),
            }
        }
        let count = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

struct Resolver(Policy);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let policy = self.0.clone();
        Box::pin(async move {
            let addresses = tokio::task::spawn_blocking(move || policy.resolve(name.as_str(), 0)).await??;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

fn explain(remote: &Remote, error: &reqwest::Error) -> Error {
    let address = &remote.address;
    if let Some(ours) = std::iter::successors(error.source(), |&cause| cause.source()).find_map(|it| it.downcast_ref())
    {
        return Error::clone(ours);
    }
    if error.is_timeout() {
        return idle_timeout_error(address, remote.policy());
    }
    match brief_cause(error) {
        // rustls's error arrives inside nested `io::Error`s, which hide it from `source`.
        cause if cause.contains("invalid peer certificate") => Error::Untrusted(format!(
            "{address} is not trusted ({cause}); a private certificate authority goes in the Secret's ca.crt"
        )),
        cause => Error::Unreachable(format!("cannot reach {address}: {cause}")),
    }
}

fn brief_cause(error: &reqwest::Error) -> String {
    excerpt(root_cause(error).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_names_are_refused_with_no_lookup_so_that_no_proxy_is_asked_for_them() {
        for url in ["http://localhost", "http://LocalHost.", "http://git.localhost"] {
            assert!(matches!(http_client(&Policy::cluster(), url, None), Err(Error::Forbidden(_))), "{url}");
        }
        assert!(http_client(&Policy::cluster(), "http://localhost.test", None).is_ok());
    }
}
