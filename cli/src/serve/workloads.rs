//! The flags of the components that make pods.

use anyhow::Context;
use meitner_cluster::podspec::Fetcher;
use meitner_storage_client::Credentials;
use meitner_wire::auth::Keyring;

#[derive(clap::Args)]
pub struct Workloads {
    /// The image that holds meitner-fetcher.
    #[arg(long)]
    fetcher_image: String,
    #[arg(long, default_value = "IfNotPresent")]
    fetcher_pull_policy: String,
    /// A Secret, in each function's namespace, with which to pull it.
    #[arg(long, value_name = "NAME")]
    fetcher_pull_secret: Vec<String>,
    /// The fetcher's requests and limits, as JSON.
    #[arg(long, default_value = "{}", value_parser = json)]
    fetcher_resources: serde_json::Value,
    /// Keep pods on nodes of this architecture, such as amd64, because the image has no other.
    #[arg(long, value_name = "NAME")]
    fetcher_architecture: Option<String>,
    /// storagesvc, as pods of any namespace reach it.
    #[arg(long)]
    pub storage_url: String,
}

pub fn json(text: &str) -> serde_json::Result<serde_json::Value> {
    serde_json::from_str(text)
}

impl Workloads {
    pub fn fetcher(&self) -> Fetcher {
        Fetcher {
            image: self.fetcher_image.clone(),
            pull_policy: self.fetcher_pull_policy.clone(),
            pull_secrets: self.fetcher_pull_secret.clone(),
            resources: self.fetcher_resources.clone(),
            architecture: self.fetcher_architecture.clone(),
        }
    }

    pub fn storage(&self, keyring: &Keyring) -> anyhow::Result<meitner_storage_client::Client> {
        meitner_storage_client::Client::new(&self.storage_url, Credentials::Keys(keyring.clone()))
            .context("--storage-url")
    }
}
