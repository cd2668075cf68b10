//! Calls to the API of a `meitner dev` on this machine.

use http::header::CONTENT_TYPE;
use http::{Method, Request, Response};
use kube::client::Body;
use kube::{Client, Config};
use meitner_crds::Repository;

use crate::Error;
use crate::controller::read_json;

/// Sends a request to a path below `/api/v1` of the page on this port, and returns the answer as it is.
pub(crate) async fn send(port: u16, method: Method, path: &str, body: Vec<u8>) -> Result<Response<Body>, Error> {
    let origin = format!("http://127.0.0.1:{port}").parse().map_err(http::Error::from)?;
    let request = Request::builder().method(method).uri(format!("/api/v1/{path}"));
    let request = request.header(CONTENT_TYPE, "application/json").body(body.into())?;
    let mut config = Config::new(origin);
    // A write must not be made twice.
    config.default_retry = false;
    Client::try_from(config)?.send(request).await.map_err(|error| Error::NoDev(port, Box::new(error)))
}

/// Reads its one Repository.
pub(crate) async fn repository(port: u16) -> Result<Repository, Error> {
    let mut all: Vec<Repository> = read_json(send(port, Method::GET, "repositories", Vec::new()).await?).await?;
    all.pop().ok_or_else(|| Error::NotFound("`meitner dev` has no Repository yet".into()))
}
