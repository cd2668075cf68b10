//! Writes the executor's report on each live or warming Release into that Release's status.

use std::time::Duration;

use kube::Client;
use meitner_cluster::{Term, put_status};
use meitner_crds::{Release, condition};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::Reports;

const MAX_MESSAGE_BYTES: usize = 8192;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Writes each report as it changes. The reconciler switches on them, so they wait for no other status. Never returns.
pub async fn write_reports(client: &Client, term: &Term, mut reports: watch::Receiver<Reports>) {
    let mut written = Reports::new();
    loop {
        let current = reports.borrow_and_update().clone();
        written.retain(|id, _| current.contains_key(id));
        for (id, mut report) in current {
            report.message = condition::shorten(&report.message, MAX_MESSAGE_BYTES);
            if !term.is_current() || written.get(&id) == Some(&report) {
                continue;
            }
            let key = (id.namespace.clone(), id.name.clone());
            if put_status::<Release>(client, &key, "/status/runtime", json!(report)).await.is_some() {
                written.insert(id, report);
            }
        }
        timeout(RETRY_DELAY, reports.changed()).await.ok();
    }
}
