//! A way to the controller API through a port-forward, for clusters whose API server cannot call pods.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{SinkExt, StreamExt};
use http::header::{CONNECTION, HOST, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::client::Body;
use kube::{Api, Client, ResourceExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;
use tower::BoxError;

use crate::Error;
use crate::controller::accept;

const RECONCILER_PORT: u16 = 8888;
/// Each message begins with its channel. The only other one carries errors, after which the connection ends anyway.
const DATA_CHANNEL: u8 = 0;
const BUFFER_BYTES: usize = 32 << 10;

type Tunnel = WebSocketStream<TokioIo<Upgraded>>;

/// Makes a client whose requests go to a reconciler's pod. It fails if the user may not forward a port there.
pub(crate) async fn to_reconciler(cluster: &Client, meitner_namespace: &str) -> Result<Client, Error> {
    let pods = Api::<Pod>::namespaced(cluster.clone(), meitner_namespace);
    let pods = pods.list(&ListParams::default().labels("svc=reconciler")).await?;
    let pod = pods.into_iter().find(is_ready);
    let pod = pod.ok_or_else(|| Error::NotFound(format!("no reconciler is ready in {meitner_namespace}")))?.name_any();
    let path = format!("/api/v1/namespaces/{meitner_namespace}/pods/{pod}/portforward?ports={RECONCILER_PORT}");
    open(cluster, &path).await?;
    let cluster = cluster.clone();
    let namespace = cluster.default_namespace().to_owned();
    Ok(Client::new(tower::service_fn(move |request| send(cluster.clone(), path.clone(), request)), namespace))
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none() && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

/// Sends one request, through a tunnel of its own.
async fn send(cluster: Client, path: String, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
    let (near, far) = tokio::io::duplex(BUFFER_BYTES);
    tokio::spawn(relay(open(&cluster, &path).await?, far));
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(near)).await?;
    tokio::spawn(connection);
    request.headers_mut().insert(HOST, HeaderValue::from_static("reconciler"));
    Ok(sender.send_request(request).await?)
}

async fn open(cluster: &Client, path: &str) -> Result<Tunnel, Error> {
    let request = Request::get(path)
        .header(CONNECTION, "Upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_VERSION, "13")
        .header(SEC_WEBSOCKET_KEY, BASE64_STANDARD.encode(rand::random::<[u8; 16]>()))
        .header(SEC_WEBSOCKET_PROTOCOL, "v4.channel.k8s.io")
        .body(Body::empty())?;
    let response = cluster.send(request).await?;
    let status = response.status();
    if status != StatusCode::SWITCHING_PROTOCOLS {
        accept(response).await?;
        return Err(Error::Refused { status, message: "the API server does not open a WebSocket".into() });
    }
    let upgraded = hyper::upgrade::on(response).await.map_err(kube::Error::HyperError)?;
    Ok(WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Client, None).await)
}

/// Copies both ways, until the pod's side ends or `stream` is dropped.
async fn relay(tunnel: Tunnel, stream: DuplexStream) -> Result<(), BoxError> {
    let (mut to_pod, mut from_pod) = tunnel.split();
    let (mut from_caller, mut to_caller) = tokio::io::split(stream);
    let upload = async {
        loop {
            let mut message = Vec::with_capacity(BUFFER_BYTES);
            message.push(DATA_CHANNEL);
            if from_caller.read_buf(&mut message).await? == 0 {
                return Ok(());
            }
            to_pod.send(Message::binary(message)).await?;
        }
    };
    let download = async {
        // A channel's first message only names the port.
        let mut has_named_port = false;
        while let Some(message) = from_pod.next().await {
            if let Message::Binary(bytes) = message?
                && let [DATA_CHANNEL, data @ ..] = &bytes[..]
            {
                if has_named_port {
                    to_caller.write_all(data).await?;
                }
                has_named_port = true;
            }
        }
        Ok(())
    };
    tokio::select! {
        // The pod may refuse an upload half way, and its answer must still arrive.
        Ok::<_, BoxError>(()) = upload => Ok(()),
        ended = download => ended,
    }
}
