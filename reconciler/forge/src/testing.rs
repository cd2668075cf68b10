//! A forge on loopback that gives the answers which a test has set, and 404 otherwise.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::State as Shared;
use axum::http::{HeaderMap, Method, Response, Uri};
use meitner_git::Policy;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{CommitStatus, Forge};
use meitner_plan::feedback::CommitState;

/// A Secret with a plain token.
pub const TOKEN: &[(&str, &str)] = &[("token", "secret")];

/// A request that the forge has had.
pub struct Call {
    /// Its method and path, such as `GET /api/user`.
    pub route: String,
    pub authorization: Option<String>,
    pub body: Value,
}

#[derive(Default)]
struct Script {
    /// By route.
    answers: HashMap<String, Response<String>>,
    calls: Vec<Call>,
}

/// Serves the repository `a/b`, with its API under `/api`.
pub struct MockForge {
    pub origin: String,
    script: Arc<Mutex<Script>>,
}

impl MockForge {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Self { origin: format!("http://{}", listener.local_addr().unwrap()), script: Arc::default() };
        let router = axum::Router::new().fallback(serve).with_state(mock.script.clone());
        tokio::spawn(async { axum::serve(listener, router).await });
        mock
    }

    /// A client for it, with the keys of its Secret.
    pub fn forge(&self, kind: &str, secret: &[(&str, &str)]) -> Forge {
        let settings = json!({"kind": kind, "apiUrl": format!("{}/api", self.origin)});
        let spec = json!({"url": format!("{}/a/b.git", self.origin), "forge": settings});
        let repository = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let mut forge = Forge::of(&repository, Policy::workstation()).unwrap().unwrap();
        forge
            .use_secret(secret.iter().map(|(key, value)| (key.to_string(), value.as_bytes().into())).collect())
            .unwrap();
        forge
    }

    pub fn answer(&self, route: &str, status: u16, body: Value) {
        let response = Response::builder().status(status).body(body.to_string());
        self.script.lock().unwrap().answers.insert(route.into(), response.unwrap());
    }

    pub fn redirect(&self, route: &str, status: u16, location: &str) {
        let response = Response::builder().status(status).header("location", location).body(String::new());
        self.script.lock().unwrap().answers.insert(route.into(), response.unwrap());
    }

    /// The requests since the last look.
    pub fn calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.script.lock().unwrap().calls)
    }

    /// The routes of the writes since the last look.
    pub fn writes(&self) -> Vec<String> {
        self.calls().into_iter().map(|call| call.route).filter(|route| !route.starts_with("GET")).collect()
    }
}

async fn serve(
    Shared(script): Shared<Arc<Mutex<Script>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response<String> {
    let route = format!("{method} {}", uri.path());
    let mut script = script.lock().unwrap();
    let answer = script.answers.get(&route).cloned();
    let authorization = headers.get("authorization").map(|value| value.to_str().unwrap().to_owned());
    script.calls.push(Call { route, authorization, body: serde_json::from_str(&body).unwrap_or_default() });
    answer.unwrap_or_else(|| Response::builder().status(404).body("{}".into()).unwrap())
}

/// A status of production's.
pub fn status(commit: &str, state: CommitState) -> CommitStatus {
    let context = "meitner/n/shop".into();
    CommitStatus { commit: commit.into(), context, state, description: "why".into(), url: None, fork: None }
}
