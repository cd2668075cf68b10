//! Calls to the controller API, through the API server's proxy or else a port-forward.

use std::pin::pin;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::PostParams;
use kube::client::{Body, ConfigExt};
use kube::{Api, Client, Config};
use meitner_api::types::{Invocation, Outcome, Stored, TOKEN_HEADER};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tower::{Layer, ServiceExt};

use crate::{ConnectOptions, Error, forward};

/// The service account whose token a user with a client certificate borrows.
const OPERATOR: &str = "meitner-operator";
/// How long the proxy may be silent before a port-forward is tried.
const PROXY_PATIENCE: Duration = Duration::from_secs(2);
/// How much longer it is waited for, if there can be no port-forward.
const PROXY_TIMEOUT: Duration = Duration::from_secs(10);

/// A client of the controller API, for one namespace.
pub struct Controller {
    /// The client of the API server.
    pub client: Client,
    /// The client through which calls go.
    way: Client,
    /// What the paths of the controller API begin with, on that way.
    root: String,
    authorization: HeaderValue,
}

impl Controller {
    /// Gets a token for the Meitner that is installed in `meitner_namespace`.
    pub async fn connect(options: &ConnectOptions, meitner_namespace: &str) -> Result<Self, Error> {
        let mut config = options.config().await?;
        // An invocation must not be made twice.
        config.default_retry = false;
        let client = Client::try_from(config.clone())?;
        let authorization = match own_token(&config).await? {
            Some(value) => value,
            None => borrowed_token(&client, meitner_namespace).await?,
        };
        let (way, root) = find_way(&client, meitner_namespace).await?;
        Ok(Self { client, way, root, authorization })
    }

    /// Stores an archive, which a Package or a Repository must name within a minute.
    pub async fn upload(&self, archive: Vec<u8>) -> Result<Stored, Error> {
        self.post("archives", archive).await.map_err(|error| Error::Upload(Box::new(error)))
    }

    /// Calls a function, which needs no route. An error status of its own is an outcome like any other.
    pub async fn invoke(&self, function: &str, invocation: &Invocation) -> Result<Outcome, Error> {
        self.post(&format!("functions/{function}/invoke"), serde_json::to_vec(invocation)?).await
    }

    /// Sends a request to a path below the namespace's, and returns the answer as it is.
    pub(crate) async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Response<Body>, Error> {
        let path = format!("/api/v1/namespaces/{}/{path}", self.client.default_namespace());
        self.call(method, &path, body).await
    }

    /// Fails unless the API can be reached, and accepts the user.
    pub(crate) async fn check_access(&self) -> Result<(), Error> {
        accept(self.call(Method::GET, "/api/v1/repositories", Vec::new()).await?).await.map(drop)
    }

    /// Fetches one of the console's files, with no token.
    pub(crate) async fn fetch_file(&self, path: &str) -> Result<Response<Body>, Error> {
        let request = Request::get(format!("{}{path}", self.root)).body(Body::empty())?;
        Ok(self.way.send(request).await?)
    }

    /// Sends a request to any path of the API, and returns the answer as it is.
    pub(crate) async fn call(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Response<Body>, Error> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.root))
            .header(TOKEN_HEADER, &self.authorization)
            .header(CONTENT_TYPE, "application/json")
            .body(body.into())?;
        Ok(self.way.send(request).await?)
    }

    async fn post<T: DeserializeOwned>(&self, path: &str, body: Vec<u8>) -> Result<T, Error> {
        read_json(self.send(Method::POST, path, body).await?).await
    }
}

/// A client that reaches the controller API, and the API's path on it.
///
/// A firewall between the control plane and pods leaves the proxy silent, while a port-forward goes through the kubelet.
/// A harmless call finds out, because an invocation that timed out could not be sent again.
async fn find_way(client: &Client, meitner_namespace: &str) -> Result<(Client, String), Error> {
    let root = proxy(meitner_namespace, "reconciler");
    let mut probe = pin!(client.send(Request::get(format!("{root}/api/openapi.json")).body(Body::empty())?));
    let early = timeout(PROXY_PATIENCE, &mut probe).await.ok().transpose()?;
    if early.as_ref().is_some_and(|answer| !answer.status().is_server_error()) {
        return Ok((client.clone(), root));
    }
    let refusal = match forward::to_reconciler(client, meitner_namespace).await {
        Ok(forwarded) => return Ok((forwarded, String::new())),
        Err(refusal) => refusal,
    };
    // A proxy that answers at all gives the call itself its own words.
    if early.is_some() || timeout(PROXY_TIMEOUT, probe).await.is_ok() {
        return Ok((client.clone(), root));
    }
    Err(Error::Unreachable(Box::new(refusal)))
}

/// The path at which the API server passes calls on to port 80 of a Service.
pub fn proxy(namespace: &str, service: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/services/{service}:80/proxy")
}

/// Returns the body of a successful answer, and turns any other answer into an error.
pub async fn accept(response: Response<Body>) -> Result<Body, Error> {
    let status = response.status();
    if status.is_success() {
        return Ok(response.into_body());
    }
    let body = response.into_body().collect().await?.to_bytes();
    Err(Error::Refused { status, message: refusal_message(status, &body) })
}

/// Parses the body of a successful answer.
pub(crate) async fn read_json<T: DeserializeOwned>(response: Response<Body>) -> Result<T, Error> {
    Ok(serde_json::from_slice(&accept(response).await?.collect().await?.to_bytes())?)
}

/// The words of an error's body. The controller's errors and the API server's both have a `message`.
fn refusal_message(status: StatusCode, body: &[u8]) -> String {
    let json: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    match json["message"].as_str() {
        Some(message) if json["details"]["kind"] == "services" => format!("{message}; is --meitner-namespace right?"),
        Some(message) => message.to_owned(),
        None => format!("{status}: {}", String::from_utf8_lossy(body).trim()),
    }
}

/// The token that kubectl would send, be it from a file, a plugin or the kubeconfig itself.
async fn own_token(config: &Config) -> Result<Option<HeaderValue>, Error> {
    let Some(layer) = config.auth_layer()? else { return Ok(None) };
    let echo = tower::service_fn(async |request: Request<Body>| Ok::<_, tower::BoxError>(Response::new(request)));
    let sent = layer.layer(echo).oneshot(Request::new(Body::empty())).await.map_err(Error::Credentials)?;
    Ok(sent.body().headers().get(AUTHORIZATION).cloned())
}

/// A token of the [`OPERATOR`], for a user whose client certificate cannot be passed on through the proxy.
async fn borrowed_token(client: &Client, meitner_namespace: &str) -> Result<HeaderValue, Error> {
    let no_token = |source| Error::NoToken { account: format!("{meitner_namespace}/{OPERATOR}"), source };
    let spec = TokenRequestSpec { expiration_seconds: Some(3600), ..TokenRequestSpec::default() };
    let request = TokenRequest { spec, ..TokenRequest::default() };
    let answer = Api::<ServiceAccount>::namespaced(client.clone(), meitner_namespace)
        .create_token_request(OPERATOR, &PostParams::default(), &request)
        .await
        .map_err(|error| no_token(Some(Box::new(error))))?;
    let token = answer.status.ok_or_else(|| no_token(None))?.token;
    Ok(HeaderValue::try_from(format!("Bearer {token}")).map_err(http::Error::from)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_given_in_its_senders_words() {
        let message = |body: &str| refusal_message(StatusCode::NOT_FOUND, body.as_bytes());
        assert_eq!(message(r#"{"message": "there is no Release a"}"#), "there is no Release a");
        assert_eq!(
            message(r#"{"message": "not found", "details": {"kind": "services"}}"#),
            "not found; is --meitner-namespace right?"
        );
        assert_eq!(message("no such page\n"), "404 Not Found: no such page");
    }
}
