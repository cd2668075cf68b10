//! What a host is told of a WebAssembly function.

use meitner_catalog::ServedFunction;
use meitner_crds::EnvironmentSpec;
use serde_json::json;

use super::variables::Variables;
use super::{Memo, Plan, Planner};
use crate::StartError;

impl Planner {
    pub(super) fn plan_wasm(&self, served: &ServedFunction, memo: &mut Memo) -> Result<Plan, StartError> {
        // Both are asked for before either fails, so that all Secrets are read at once.
        let payload = self.payload(served, &EnvironmentSpec::default());
        let variables = self.variables(served);
        let mut payload = payload?;
        let Variables { values, digests } = variables?;
        let values = values.into_iter().map(|(name, value)| (name, String::from_utf8_lossy(&value.0).into())).collect();
        payload.manifest = Some(json!(served.wasm_manifest(values).with_calls(&self.calls.access(&served.grant()))));
        self.plan_hosted(served, payload, digests, memo)
    }
}
