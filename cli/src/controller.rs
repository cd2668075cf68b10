//! Calls to the controller API, through the API server's proxy.

use anyhow::{Context, anyhow, bail};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response};
use http_body_util::BodyExt;
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::PostParams;
use kube::client::{Body, ConfigExt};
use kube::{Api, Client, Config};
use meitner_api::types::{Stored, TOKEN_HEADER};
use serde::de::DeserializeOwned;
use tower::{Layer, ServiceExt};

use crate::cluster;

const OPERATOR: &str = "meitner-operator";

#[derive(clap::Args)]
#[group(id = "controller")]
pub struct Args {
    #[command(flatten)]
    pub cluster: cluster::Args,
    /// Where Meitner is installed.
    #[arg(long, env = "MEITNER_NAMESPACE", default_value = "meitner", value_name = "NAME", help_heading = "Cluster")]
    pub meitner_namespace: String,
}

pub struct Controller {
    pub client: Client,
    /// Ends in the namespace's own path.
    base: String,
    authorization: HeaderValue,
}

impl Args {
    pub async fn connect(&self) -> anyhow::Result<Controller> {
        let (mut config, home) = (self.cluster.config().await?, &self.meitner_namespace);
        // A call must not be made twice.
        config.default_retry = false;
        let client = Client::try_from(config.clone())?;
        let authorization = match own_token(&config).await? {
            Some(value) => value,
            None => borrowed_token(&client, home).await?,
        };
        let base = format!("{}/api/v1/namespaces/{}", proxy(home, "reconciler"), client.default_namespace());
        Ok(Controller { client, base, authorization })
    }
}

/// The path at which the API server passes calls on to port 80 of a Service.
pub fn proxy(namespace: &str, service: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/services/{service}:80/proxy")
}

impl Controller {
    pub async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> anyhow::Result<Body> {
        let request = Request::builder().method(method).uri(format!("{}/{path}", self.base));
        let request = request.header(TOKEN_HEADER, &self.authorization).header(CONTENT_TYPE, "application/json");
        accept(self.client.send(request.body(body.into())?).await?).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: Vec<u8>) -> anyhow::Result<T> {
        Ok(serde_json::from_slice(&self.send(Method::POST, path, body).await?.collect().await?.to_bytes())?)
    }

    pub async fn upload(&self, archive: Vec<u8>) -> anyhow::Result<Stored> {
        self.post("archives", archive).await.context("cannot upload")
    }
}

/// The controller's errors and the API server's both have a `message`.
pub async fn accept(response: Response<Body>) -> anyhow::Result<Body> {
    let (status, body) = (response.status(), response.into_body());
    if status.is_success() {
        return Ok(body);
    }
    let bytes = body.collect().await?.to_bytes();
    let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
    match json["message"].as_str() {
        Some(message) if json["details"]["kind"] == "services" => bail!("{message}; is --meitner-namespace right?"),
        Some(message) => bail!("{message}"),
        None => bail!("{status}: {}", String::from_utf8_lossy(&bytes).trim()),
    }
}

/// What kubectl would send, be it from a file, a plugin or the kubeconfig itself.
async fn own_token(config: &Config) -> anyhow::Result<Option<HeaderValue>> {
    let Some(layer) = config.auth_layer()? else { return Ok(None) };
    let echo = tower::service_fn(async |request: Request<Body>| Ok::<_, tower::BoxError>(Response::new(request)));
    let sent = layer.layer(echo).oneshot(Request::new(Body::empty())).await.map_err(|error| anyhow!(error))?;
    Ok(sent.body().headers().get(AUTHORIZATION).cloned())
}

/// A client certificate cannot be passed on.
async fn borrowed_token(client: &Client, home: &str) -> anyhow::Result<HeaderValue> {
    let spec = TokenRequestSpec { expiration_seconds: Some(3600), ..TokenRequestSpec::default() };
    let request = TokenRequest { spec, ..TokenRequest::default() };
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), home);
    let made = accounts.create_token_request(OPERATOR, &PostParams::default(), &request).await;
    let made = made.with_context(|| {
        format!("your kubeconfig has no token, and none can be made for {home}/{OPERATOR}; give --token")
    })?;
    Ok(format!("Bearer {}", made.status.context("the API server made no token")?.token).parse()?)
}
