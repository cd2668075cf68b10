//! Finding a cluster, as kubectl does.

use std::net::IpAddr;
use std::path::PathBuf;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::Error;

/// kubectl's flags for choosing a cluster. What is absent comes from the kubeconfig.
#[derive(Clone, Default)]
pub struct ConnectOptions {
    /// The kubeconfig file, in place of `$KUBECONFIG` and `~/.kube/config`.
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context.
    pub context: Option<String>,
    /// The namespace to work in.
    pub namespace: Option<String>,
    /// A bearer token, in place of the kubeconfig's user.
    pub token: Option<String>,
}

impl ConnectOptions {
    /// Makes a client whose default namespace is the chosen one.
    pub async fn client(&self) -> Result<Client, Error> {
        Ok(Client::try_from(self.config().await?)?)
    }

    pub(crate) async fn config(&self) -> Result<Config, Error> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = if let Some(path) = &self.kubeconfig {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
        } else if self.context.is_some() {
            Config::from_kubeconfig(&options).await?
        } else {
            Config::infer().await.map_err(|error| Error::NoCluster(Box::new(error)))?
        };
        // A kubeconfig's own proxy-url is used as it is, even for a server on loopback.
        if let Some(proxy) = variable(["HTTPS_PROXY", "https_proxy"])
            && config.proxy_url.is_some()
            && config.proxy_url == proxy.parse().ok()
        {
            let no_proxy = variable(["NO_PROXY", "no_proxy"]).unwrap_or_default();
            config.proxy_url = proxy_for(&config.cluster_url, &proxy, &no_proxy)?;
        }
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        if let Some(token) = &self.token {
            config.auth_info = AuthInfo { token: Some(token.trim().into()), ..AuthInfo::default() };
        }
        Ok(config)
    }
}

/// The first of these environment variables that has a value.
fn variable(names: [&str; 2]) -> Option<String> {
    names.into_iter().filter_map(|name| std::env::var(name).ok()).find(|value| !value.is_empty())
}

/// The proxy through which kubectl would reach `server`, given the values of `HTTPS_PROXY` and `NO_PROXY`.
///
/// kube alone sends loopback to the proxy, exempts no subdomain of a listed name, and refuses a proxy with no scheme.
fn proxy_for(server: &Uri, proxy: &str, no_proxy: &str) -> Result<Option<Uri>, Error> {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if is_loopback || Matcher::builder().all(proxy).no(no_proxy).build().intercept(server).is_none() {
        return Ok(None);
    }
    let url = if proxy.contains("://") { proxy.to_owned() } else { format!("http://{proxy}") };
    Ok(Some(url.parse().map_err(Error::Proxy)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_is_passed_by_for_loopback_and_for_listed_domains() {
        let proxy = |server: &str| proxy_for(&server.parse().unwrap(), "proxy.test:3128", "corp.test").unwrap();
        assert_eq!(proxy("https://api.other.test").unwrap(), "http://proxy.test:3128/");
        for server in ["https://localhost:6443", "https://127.0.0.1", "https://[::1]:6443", "https://api.corp.test"] {
            assert_eq!(proxy(server), None, "{server}");
        }
    }
}
