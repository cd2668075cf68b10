//! `/healthz` and `/readyz`: the process lives, and its backend answers.

use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::Store;

const CHECK_TIMEOUT: Duration = Duration::from_secs(30);
const WHILE_READY: Duration = Duration::from_secs(30);
const WHILE_UNREADY: Duration = Duration::from_secs(2);

/// The routes, and the endless work that keeps their answer true.
pub(crate) fn watch(store: Store) -> (Router, impl Future<Output = ()>) {
    let (report, state) = watch::channel(Err("the backend has not answered yet".to_owned()));
    let ready = move || async move {
        let state = state.borrow().clone();
        state.map(|()| "ok\n").map_err(|cause| (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")))
    };
    let router = Router::new().route("/healthz", get(|| async { "ok\n" })).route("/readyz", get(ready));
    (router, check_forever(store, report))
}

async fn check_forever(store: Store, report: watch::Sender<Result<(), String>>) {
    // One write proves the settings. After it, reading is enough: a store that has filled up can still serve.
    let mut has_written = false;
    loop {
        let check = async { if has_written { store.notices().await.map(drop) } else { store.probe().await } };
        let state = match timeout(CHECK_TIMEOUT, check).await {
            Ok(result) => result.map_err(|error| error.to_string()),
            Err(_) => Err(format!("the storage backend did not answer in {CHECK_TIMEOUT:?}")),
        };
        has_written |= state.is_ok();
        match &state {
            Ok(()) if report.borrow().is_err() => tracing::info!("ready"),
            Ok(()) => {}
            Err(cause) => tracing::error!(%cause, "not ready"),
        }
        let pause = if state.is_ok() { WHILE_READY } else { WHILE_UNREADY };
        let _ = report.send_replace(state);
        sleep(pause).await;
    }
}
