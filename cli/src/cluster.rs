//! The flags that choose a cluster and a Repository. They are kubectl's.

use std::path::PathBuf;

use kube::Client;
use meitner_client::{ConnectOptions, repositories};
use meitner_crds::Repository;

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
        let repository = repositories::find(&client, self.repository.as_deref()).await?;
        Ok((client, repository))
    }
}

impl Args {
    /// Makes a client whose default namespace is the chosen one.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        Ok(self.options().client().await?)
    }

    pub fn options(&self) -> ConnectOptions {
        ConnectOptions {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            namespace: self.namespace.clone(),
            token: self.token.clone(),
        }
    }
}
