//! Reaching a cluster, with kubectl's flags.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, bail};
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::api::ListParams;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use meitner_crds::{Release, Repository, names};

#[derive(clap::Args)]
#[group(id = "cluster")]
#[command(next_help_heading = "Cluster")]
pub struct Args {
    /// The kubeconfig file. Default: $KUBECONFIG, then ~/.kube/config.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use.
    #[arg(long)]
    context: Option<String>,
    /// Default: the context's.
    #[arg(short, long)]
    namespace: Option<String>,
    /// A bearer token, in place of the kubeconfig's user.
    #[arg(long, env = "MEITNER_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

/// A cluster, and a Repository in it.
#[derive(clap::Args)]
pub struct Target {
    /// Default: the namespace's only one.
    #[arg(long, value_name = "NAME")]
    repository: Option<String>,
    #[command(flatten)]
    cluster: Args,
}

impl Target {
    pub async fn find(&self) -> anyhow::Result<(Client, Repository)> {
        let client = self.cluster.connect().await?;
        let repository = repository(&client, self.repository.as_deref()).await?;
        Ok((client, repository))
    }
}

impl Args {
    /// A client whose default namespace is the chosen one.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        Ok(Client::try_from(self.config().await?)?)
    }

    pub async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await.context("no cluster is configured")?,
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
fn proxy_for(server: &Uri, proxy: &str, no_proxy: &str) -> anyhow::Result<Option<Uri>> {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if is_loopback || Matcher::builder().all(proxy).no(no_proxy).build().intercept(server).is_none() {
        return Ok(None);
    }
    let url = if proxy.contains("://") { proxy.to_owned() } else { format!("http://{proxy}") };
    Ok(Some(url.parse().context("HTTPS_PROXY is not a URL")?))
}

/// The named Repository, or the namespace's only one.
pub async fn repository(client: &Client, name: Option<&str>) -> anyhow::Result<Repository> {
    let namespace = client.default_namespace();
    let api = Api::<Repository>::default_namespaced(client.clone());
    if let Some(name) = name {
        return api.get_opt(name).await?.with_context(|| format!("namespace {namespace} has no Repository {name}"));
    }
    let mut all = api.list(&ListParams::default()).await.context("cannot list Repositories")?.items;
    if all.len() > 1 {
        let names: Vec<_> = all.iter().map(ResourceExt::name_any).collect();
        bail!("namespace {namespace} has several Repositories; choose with --repository: {}", names.join(", "));
    }
    all.pop().with_context(|| format!("namespace {namespace} has no Repository; choose another with --namespace"))
}

/// Oldest first.
pub async fn releases(client: &Client, repository: &Repository) -> anyhow::Result<Vec<Release>> {
    let ours = ListParams::default().labels(&format!("{}={}", names::REPOSITORY, repository.name_any()));
    let mut releases =
        Api::<Release>::default_namespaced(client.clone()).list(&ours).await.context("cannot list Releases")?.items;
    releases.sort_by_key(|release| release.spec.sequence);
    Ok(releases)
}
