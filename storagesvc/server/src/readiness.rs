//! `/healthz` and `/readyz`: the process lives, and its backend answers.

use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::{Store, StoreError};

const CHECK_TIMEOUT: Duration = Duration::from_secs(30);
const READY_INTERVAL: Duration = Duration::from_secs(30);
const UNREADY_INTERVAL: Duration = Duration::from_secs(2);

/// Why the store is not ready.
#[derive(Debug, thiserror::Error)]
enum NotReady {
    #[error("the backend has not answered yet")]
    Unchecked,
    #[error("the storage backend did not answer in {CHECK_TIMEOUT:?}")]
    TimedOut,
    #[error(transparent)]
    Store(StoreError),
}

/// Returns the probes' routes, and the endless work that keeps their answer true.
pub(crate) fn watch(store: Store) -> (Router, impl Future<Output = ()>) {
    let (report, state) = watch::channel(Err(NotReady::Unchecked));
    let ready = move || async move {
        match &*state.borrow() {
            Ok(()) => Ok("ok\n"),
            Err(cause) => Err((StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n"))),
        }
    };
    let router = Router::new().route("/healthz", get(|| async { "ok\n" })).route("/readyz", get(ready));
    (router, check_forever(store, report))
}

async fn check_forever(store: Store, report: watch::Sender<Result<(), NotReady>>) {
    // One write proves the settings. After it, reading is enough: a store that has filled up can still serve.
    let mut has_written = false;
    loop {
        let check = async { if has_written { store.notices().await.map(drop) } else { store.probe().await } };
        let state = match timeout(CHECK_TIMEOUT, check).await {
            Ok(result) => result.map_err(NotReady::Store),
            Err(_) => Err(NotReady::TimedOut),
        };
        has_written |= state.is_ok();
        match &state {
            Ok(()) if report.borrow().is_err() => tracing::info!("ready"),
            Ok(()) => {}
            Err(cause) => tracing::error!(%cause, "not ready"),
        }
        let pause = if state.is_ok() { READY_INTERVAL } else { UNREADY_INTERVAL };
        let _ = report.send_replace(state);
        sleep(pause).await;
    }
}
