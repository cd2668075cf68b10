//! `meitner serve hook`: what the chart does around an install, and cannot do in a template.

use kube::Client;
use meitner_chart_hooks as hooks;
use meitner_cluster::Scope;
use meitner_wire::auth::Keyring;
use serde_json::Value;

use super::workloads::json;

#[derive(clap::Subcommand)]
pub enum Hook {
    /// Refuses the namespaces that Fission serves, and makes the internal key.
    Before {
        /// The namespaces that this installation serves.
        #[arg(long, value_delimiter = ',', value_name = "NAME,...")]
        namespaces: Vec<String>,
        /// The metadata of the key's Secret, as JSON. Without it, none is made.
        #[arg(long, value_parser = json)]
        key_metadata: Option<Value>,
    },
    /// Applies the first Repository.
    After {
        /// The Repository, as JSON.
        #[arg(long, value_parser = json)]
        repository: Value,
    },
    /// Checks that each component answers, and accepts the key.
    Test,
}

pub async fn run(hook: Hook) -> anyhow::Result<()> {
    match hook {
        Hook::Before { namespaces, key_metadata } => {
            hooks::before_install(Client::try_default().await?, &Scope::new(&namespaces, &[]), key_metadata).await?;
        }
        Hook::After { repository } => hooks::after_install(Client::try_default().await?, &repository).await?,
        Hook::Test => hooks::test_install(Keyring::from_env()?).await?,
    }
    Ok(())
}
