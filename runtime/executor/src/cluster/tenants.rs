//! Says that FissionTenants are ready, for the tools that wait for that. A namespace needs none to be served.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use meitner_cluster::{Cache, Scope, Term, Watch};
use meitner_crds::condition::{self, Health, READY};
use meitner_crds::{FissionTenant, FissionTenantStatus};
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::warn;

/// The least time between two passes, so that another controller's writes cannot keep this one busy.
const PAUSE: Duration = Duration::from_secs(1);
/// A write that has failed is tried again after this.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

/// Keeps the status of each tenant whose namespace is served. Never returns.
pub async fn maintain(client: Client, term: Term, scope: Scope) {
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    // The kind has no namespace, so a watch within the scope would see none.
    let watch = Watch::<FissionTenant>::all(&client);
    let tenants = Cache::start(watch, |tenant| tenant, move |_, _, _| notify.notify_one()).await;
    let api = Api::<FissionTenant>::all(client);
    loop {
        for tenant in tenants.all() {
            let Some(status) = new_status(&tenant, &scope, Timestamp::now()) else { continue };
            if !term.is_current() {
                break;
            }
            let name = tenant.name_any();
            match api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await {
                Ok(written) => tenants.put(written),
                Err(error) => warn!(name, %error, "cannot write the status of a FissionTenant"),
            }
        }
        timeout(RETRY_INTERVAL, changed.notified()).await.ok();
        sleep(PAUSE).await;
    }
}

/// The status to write, if any. A namespace that is not served may be a Fission's, which writes its own.
fn new_status(tenant: &FissionTenant, scope: &Scope, now: Timestamp) -> Option<FissionTenantStatus> {
    let generation = tenant.metadata.generation;
    let FissionTenantStatus { observed_generation, mut conditions } = tenant.status.clone().unwrap_or_default();
    let is_current = observed_generation == generation && condition::is_true(&conditions, READY);
    if is_current || !scope.has(&tenant.spec.namespace) {
        return None;
    }
    let mut message = format!("Meitner serves the namespace {}", tenant.spec.namespace);
    let ignored = tenant.spec.ignored_fields();
    if !ignored.is_empty() {
        message = format!("{message}; not acted on: {}", ignored.join(", "));
    }
    Health::Ready.state(&mut conditions, "Served", &message, generation, now);
    Some(FissionTenantStatus { observed_generation: generation, conditions })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenant() -> FissionTenant {
        let spec = json!({"namespace": "shop", "functionNamespace": "shop", "builderNamespace": "builds"});
        serde_json::from_value(json!({"metadata": {"name": "a", "generation": 1}, "spec": spec})).unwrap()
    }

    #[test]
    fn a_tenant_is_made_ready_once_for_each_generation() {
        let (mut tenant, scope, now) = (tenant(), Scope::default(), Timestamp::UNIX_EPOCH);
        tenant.status = new_status(&tenant, &scope, now);
        let ready = &tenant.status.as_ref().unwrap().conditions[0];
        assert_eq!(ready.status, "True");
        assert_eq!(ready.message, "Meitner serves the namespace shop; not acted on: builderNamespace");
        assert_eq!(new_status(&tenant, &scope, now), None);
        tenant.metadata.generation = Some(2);
        assert_eq!(new_status(&tenant, &scope, now).unwrap().observed_generation, Some(2));
    }

    #[test]
    fn a_tenant_of_a_namespace_that_is_not_served_is_left_alone() {
        let is_written = |served: &str| {
            let scope = Scope::new(&[served.to_owned()], &[]);
            new_status(&tenant(), &scope, Timestamp::UNIX_EPOCH).is_some()
        };
        assert_eq!([is_written("shop"), is_written("bank")], [true, false]);
    }
}
