//! The functions that have no pod of their own, and the hosts that they share.

use meitner_catalog::ServedFunction;
use meitner_crds::{EnvironmentSpec, names};
use meitner_wire::fetcher::Flags;
use serde_json::json;

use super::draft::Draft;
use super::payload::Payload;
use super::pool::{PlannedPool, Pool, PoolKind};
use super::{Memo, Plan, Planner, Tenancy, short_digest};
use crate::StartError;
use crate::backend::Sharing;
use crate::cluster::labels;
use crate::cluster::template::{Template, shared_mounts};

impl Planner {
    pub(super) fn plan_static(&self, served: &ServedFunction, memo: &mut Memo) -> Result<Plan, StartError> {
        let mut payload = self.payload(served, &EnvironmentSpec::default())?;
        payload.manifest = Some(json!(served.site_manifest()));
        self.plan_hosted(served, payload, Vec::new(), memo)
    }

    /// `digests` are those of the Secrets and ConfigMaps that the payload's manifest was made from.
    pub(super) fn plan_hosted(
        &self,
        served: &ServedFunction,
        payload: Payload,
        digests: Vec<String>,
        memo: &mut Memo,
    ) -> Result<Plan, StartError> {
        let kind = if served.function.spec.is_static() { PoolKind::StaticHosts } else { PoolKind::WasmHosts };
        let hosts = memo.pool(served, kind, || self.hosts(served))?;
        Ok(Plan {
            function: served.clone(),
            inputs: short_digest(&(hosts.inputs, payload.digest(), digests)),
            // An idle preview has no pods.
            sharing: if labels::preview_of(served).is_some() { Sharing::Slots } else { Sharing::Resident },
            pods: hosts.pods,
            archive_id: payload.archive_id.clone(),
            payload: Some(payload),
            waiting_pods: None,
        })
    }

    /// The pool of the hosts for such a function in its namespace.
    ///
    /// The host is ours, so unlike a function's pod it is replaced when Meitner is upgraded.
    fn hosts(&self, served: &ServedFunction) -> PlannedPool {
        let (stem, mut template) = if served.function.spec.is_static() {
            ("static", Template::of_static_host(&self.static_resources, &self.fetcher))
        } else {
            ("wasm", Template::of_wasm_host(&self.wasm, &self.fetcher))
        };
        template.labels.extend(labels::preview_of(served).map(|preview| (names::SANDBOX.into(), preview.into())));
        let flags = Flags { trusted: self.trusted.clone(), infinite: true, ..Flags::default() };
        template.spec.add_fetcher(&self.fetcher, &flags, shared_mounts());
        let draft = Draft { template, copies: Vec::new(), digest: String::new(), references: Vec::new() };
        let pods = draft.finish(served.target.namespace.clone(), stem.into(), Tenancy::Host);
        Ok(Pool { inputs: pods.digest.clone(), pods })
    }
}
