//! `meitner serve hook`: what the chart does around an install, and cannot do in a template.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, Method};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use meitner_cluster::{Scope, SignedClient};
use meitner_crds::{Repository, names};
use meitner_storage_client::Credentials;
use meitner_wire::auth::{Keyring, Service};
use meitner_wire::digest::sha256;
use meitner_wire::{logs, traffic};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::workloads::json;
use crate::migrate::Fission;

#[derive(clap::Subcommand)]
pub enum Hook {
    /// Refuses the namespaces that Fission serves, and makes the internal key.
    Before {
        #[arg(long, value_delimiter = ',', value_name = "NAME,...")]
        namespaces: Vec<String>,
        /// The metadata of the key's Secret, as JSON. Without it, none is made.
        #[arg(long, value_parser = json)]
        key_metadata: Option<Value>,
    },
    /// Applies the first Repository.
    After {
        #[arg(long, value_parser = json)]
        repository: Value,
    },
    /// Checks that each component answers, and accepts the key.
    Test,
}

pub async fn run(hook: Hook) -> anyhow::Result<()> {
    match hook {
        Hook::Before { namespaces, key_metadata } => before(&Scope::new(&namespaces, &[]), key_metadata).await,
        Hook::After { repository } => after(repository).await,
        Hook::Test => test().await,
    }
}

async fn before(scope: &Scope, key_metadata: Option<Value>) -> anyhow::Result<()> {
    let client = Client::try_default().await?;
    if let Some(fission) = Fission::find(&client).await? {
        let taken = Vec::from_iter(fission.served().into_iter().filter(|namespace| scope.has(namespace)));
        ensure!(
            taken.is_empty(),
            "the Fission in {} still serves {}; see `meitner migrate`",
            fission.namespace,
            taken.join(", ")
        );
    }
    let Some(mut metadata) = key_metadata else { return Ok(()) };
    let (api, name) = (Api::<Secret>::default_namespaced(client), names::INTERNAL_AUTH_SECRET);
    if api.get_metadata_opt(name).await?.is_none() {
        metadata["name"] = json!(name);
        let key = BASE64_STANDARD.encode(BASE64_STANDARD.encode(rand::random::<[u8; 36]>()));
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"secret": key}});
        // Applied as Helm applies, or a key that is given in the values later would conflict with this one.
        api.patch(name, &PatchParams::apply("helm"), &Patch::Apply(secret)).await?;
    }
    Ok(())
}

async fn after(repository: Value) -> anyhow::Result<()> {
    let client = Client::try_default().await?;
    let [namespace, name] =
        ["namespace", "name"].map(|field| repository["metadata"][field].as_str().unwrap_or_default());
    let home: Namespace = serde_json::from_value(json!({"metadata": {"name": namespace}}))?;
    match Api::all(client.clone()).create(&PostParams::default(), &home).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => {}
        created => drop(created?),
    }
    let (api, options) =
        (Api::<Repository>::namespaced(client, namespace), PatchParams::apply("meitner-chart").force());
    let mut pauses = [Duration::from_secs(1); 30].into_iter();
    loop {
        match (api.patch(name, &options.clone().validation_strict(), &Patch::Apply(&repository)).await, pauses.next()) {
            // Its CRD is a moment old.
            (Err(kube::Error::Api(status)), Some(pause)) if status.code == 404 => sleep(pause).await,
            (applied, _) => return applied.map(drop).context("cannot apply the Repository"),
        }
    }
}

async fn test() -> anyhow::Result<()> {
    let keyring = Keyring::from_env()?;
    let checks = [
        (Service::RouterInternal, "http://router/readyz".to_owned()),
        (Service::RouterInternal, format!("http://router-internal:8889{}none", traffic::PATH)),
        (Service::Executor, format!("http://executor{}none/none", logs::PATH)),
        (Service::RouterInternal, "http://reconciler/api/openapi.json".to_owned()),
    ];
    for (service, url) in checks {
        let answer = SignedClient::new(keyring.clone(), service)
            .call(Method::GET, &url, HeaderMap::new(), Default::default())
            .await;
        match answer.with_context(|| url.clone())?.status() {
            status if status.is_success() => tracing::info!(url, "answers"),
            status => bail!("{url} answers {status}"),
        }
    }
    let storage = meitner_storage_client::Client::new("http://storagesvc", Credentials::Keys(keyring))?;
    let stored = storage.upload_bytes("helm-test", "the pruner will take this").await?;
    let read = storage.download(&stored.id).await?.chunk().await?.unwrap_or_default();
    ensure!(sha256(read) == stored.sha256, "storagesvc gave back other bytes than it took");
    tracing::info!("storagesvc stores and reads");
    Ok(())
}
