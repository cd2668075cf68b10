//! During a migration, what matches no route here goes on to Fission's router, as it came.

use std::time::Duration;

use http::header::HOST;
use http::request::Parts;
use http::{Request, Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio_util::task::TaskTracker;

use crate::body::Body;
use crate::error::Error;
use crate::headers;
use crate::proxy::tunnel;

/// How long an answer may be silent. It is generous, as Fission's router has its own limit on a function's time.
const SILENCE_LIMIT: Duration = Duration::from_secs(3600);

/// A client of Fission's router.
pub(crate) struct Fallback {
    address: String,
    client: Client<HttpConnector, Incoming>,
}

impl Fallback {
    pub fn new(address: String) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(Duration::from_secs(5)));
        // A fresh connection never leads to a router that is being replaced.
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_max_idle_per_host(0).http1_max_headers(headers::MAX_COUNT);
        Self { address, client: client.build(connector) }
    }

    pub async fn pass(&self, mut head: Parts, body: Incoming, tasks: &TaskTracker) -> Result<Response<Body>, Error> {
        let upgrade = head.extensions.remove::<OnUpgrade>();
        if let Some(authority) = head.uri.authority() {
            head.headers.insert(HOST, headers::text(authority.as_str()));
        }
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let uri = Uri::builder().scheme("http").authority(self.address.as_str()).path_and_query(target).build();
        head.uri = uri.map_err(|_| Error::BadRequest("the path is not valid"))?;
        head.version = Version::HTTP_11;
        let mut response = self.client.request(Request::from_parts(head, body)).await.map_err(Error::Fallback)?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS
            && let Some(client) = upgrade
        {
            tasks.spawn(tunnel(client, hyper::upgrade::on(&mut response)));
        } else {
            headers::remove_hop_by_hop(response.headers_mut());
        }
        Ok(response.map(|source| Body::stream(source, SILENCE_LIMIT, None, None)))
    }
}
