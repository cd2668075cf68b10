//! The record of which namespaces have been handed over. Meitner's components read it as variables when they start.
//!
//! It is a ConfigMap that Helm does not own, so that no upgrade undoes a handover.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};

use crate::Error;
use crate::plan::{Namespaces, Ownership, join, split};

/// The name of the ConfigMap, in Meitner's namespace.
pub(crate) const NAME: &str = "meitner-migration";
/// The Service that leads to Fission's routers, wherever the Service `router` leads.
pub(crate) const FALLBACK_SERVICE: &str = "router-fission";
const MIGRATED: &str = "MEITNER_MIGRATED_NAMESPACES";

/// Reads which namespaces have been handed over.
pub(crate) async fn read(client: &Client, meitner_namespace: &str) -> Result<Namespaces, Error> {
    let record = Api::<ConfigMap>::namespaced(client.clone(), meitner_namespace).get_opt(NAME).await?;
    let migrated = record.and_then(|record| record.data?.remove(MIGRATED)).unwrap_or_default();
    Ok(split(&migrated).collect())
}

/// The data of the ConfigMap that records `ownership`.
pub(crate) fn data(ownership: &Ownership, fission_namespace: &str) -> BTreeMap<&'static str, String> {
    let mut data = BTreeMap::from([(MIGRATED, join(&ownership.meitner, ","))]);
    if !ownership.meitner.is_empty() {
        data.insert("MEITNER_ROUTER_ALIAS", fission_namespace.to_owned());
    }
    if ownership.is_shared() {
        data.insert("MEITNER_FALLBACK_ROUTER", format!("{FALLBACK_SERVICE}.{fission_namespace}:80"));
    }
    data
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn routers_fall_back_to_fission_only_while_both_serve() {
        let recorded = |fission, meitner| {
            json!(data(&Ownership { fission: split(fission).collect(), meitner: split(meitner).collect() }, "fission"))
        };
        assert_eq!(recorded("a,b", ""), json!({MIGRATED: ""}));
        assert_eq!(
            recorded("b", "a"),
            json!({MIGRATED: "a", "MEITNER_ROUTER_ALIAS": "fission", "MEITNER_FALLBACK_ROUTER": "router-fission.fission:80"})
        );
        assert_eq!(recorded("", "a,b"), json!({MIGRATED: "a,b", "MEITNER_ROUTER_ALIAS": "fission"}));
    }
}
