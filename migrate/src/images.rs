//! Waits until Meitner has pulled the images of a namespace's OCI Packages, so that it can serve them at once.

use std::time::Duration;

use kube::{Api, Client};
use meitner_crds::Package;
use tokio::time::{Instant, sleep};

use crate::Error;

const WAIT_TIMEOUT: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A failure in a status may be that of an earlier handover, until the restarted reconciler has tried again.
const RETRY_WAIT: Duration = Duration::from_secs(30);

/// Waits for each of the Packages of these names, in the client's default namespace.
pub(crate) async fn wait_for(client: &Client, names: &[String]) -> Result<(), Error> {
    let api = Api::<Package>::default_namespaced(client.clone());
    let began = Instant::now();
    for name in names {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        while let Some(package) = api.get_opt(name).await?.filter(Package::awaits_image) {
            let has_failed = package.has_failed_to_pull();
            let message = package.status.unwrap_or_default().message;
            if has_failed && began.elapsed() > RETRY_WAIT {
                return Err(Error::Object { action: format!("use Package {name}"), source: message.into() });
            }
            if Instant::now() > deadline {
                return Err(Error::TimedOut { what: format!("Package {name}: {message}"), waited: WAIT_TIMEOUT });
            }
            sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}
