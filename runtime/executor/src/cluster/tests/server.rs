//! An API server that keeps what it is sent. Its watches and logs stay silent, and its pods never start.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use http::{Method, Request, Response};
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};

/// The objects by their path, as they were sent.
#[derive(Clone, Default)]
pub struct Server(Arc<Mutex<BTreeMap<String, Value>>>);

impl Server {
    pub fn client(&self) -> Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let server = server.clone();
            async move {
                let (head, body) = request.into_parts();
                if head.uri.path().ends_with("/log") || head.uri.query().is_some_and(|it| it.contains("watch=true")) {
                    std::future::pending::<()>().await;
                }
                let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
                let (code, answer) = match server.answer(&head.method, head.uri.path(), body) {
                    Some(answer) => (200, answer),
                    None => (404, json!({"status": "Failure", "code": 404, "reason": "NotFound"})),
                };
                let body = Body::from(answer.to_string().into_bytes());
                Ok::<_, Infallible>(Response::builder().status(code).body(body).unwrap())
            }
        });
        Client::new(service, "platform")
    }

    pub fn insert(&self, path: &str, object: Value) {
        self.0.lock().insert(path.to_owned(), object);
    }

    pub fn objects(&self) -> BTreeMap<String, Value> {
        self.0.lock().clone()
    }

    fn answer(&self, method: &Method, path: &str, body: Value) -> Option<Value> {
        let mut objects = self.0.lock();
        let is_object = path.split_once("/namespaces/").is_some_and(|(_, rest)| rest.split('/').count() > 2);
        let path = match *method {
            Method::GET if !is_object => {
                let plural = path.rsplit('/').next();
                let items = objects.iter().filter(|(path, _)| path.rsplit('/').nth(1) == plural);
                let items = Vec::from_iter(items.map(|(path, object)| with_identity(path, object)));
                return Some(json!({"metadata": {"resourceVersion": "1"}, "items": items}));
            }
            Method::GET => path.to_owned(),
            Method::DELETE => return objects.remove(path).map(|object| with_identity(path, &object)),
            Method::POST => {
                let metadata = &body["metadata"];
                let name = match (metadata["name"].as_str(), metadata["generateName"].as_str()) {
                    (None, Some(stem)) => format!("{stem}{:.5}", metadata["labels"]["meitner.dev/pool"].as_str()?),
                    (name, _) => name?.to_owned(),
                };
                let mut path = format!("{path}/{name}");
                while metadata["name"].is_null() && objects.contains_key(&path) {
                    path.push('x');
                }
                objects.insert(path.clone(), body);
                path
            }
            // An apply or a replacement sends the whole object. Other patches change nothing here.
            _ => {
                if body.get("kind").is_some() {
                    objects.insert(path.to_owned(), body);
                }
                path.to_owned()
            }
        };
        objects.get(&path).map(|object| with_identity(&path, object))
    }
}

/// Adds what a real server would: the name, the namespace, a UID and a version.
fn with_identity(path: &str, object: &Value) -> Value {
    let segments = Vec::from_iter(path.rsplit('/'));
    let mut object = object.clone();
    object["metadata"]["name"] = json!(segments[0]);
    object["metadata"]["namespace"] = json!(segments[2]);
    object["metadata"]["uid"] = json!(format!("uid-of-{}", segments[0]));
    object["metadata"]["resourceVersion"] = json!("1");
    object
}
