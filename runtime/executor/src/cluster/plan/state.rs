//! Gives a function that has `state` the variables and the file of Fission's state API.
//!
//! They go the way of the function's own variables, so the pods of other functions do not have them.

use std::collections::BTreeMap;

use meitner_catalog::ServedFunction;
use meitner_crds::FunctionSpec;
use meitner_wire::calls::relay_url;
use meitner_wire::claim::Blob;
use meitner_wire::fetcher::CODE_DIR;
use meitner_wire::state;

use crate::cluster::template::Template;

/// The variables, for a function with a fetcher beside it.
pub(super) fn variables(spec: &FunctionSpec) -> Vec<(String, String)> {
    if spec.state_settings().is_none() {
        return Vec::new();
    }
    state::variables(&relay_url(), CODE_DIR).into()
}

/// The files that go beside its code.
pub(super) fn files(served: &ServedFunction) -> BTreeMap<String, Blob> {
    let spec = &served.function.spec;
    if spec.state_settings().is_none() || spec.is_hosted() {
        return BTreeMap::new();
    }
    state::files(&served.target.namespace, &spec.keyspace(&served.target.name))
}

impl Template {
    pub(super) fn add_state_variables(&mut self, spec: &FunctionSpec) {
        for (name, value) in variables(spec) {
            self.spec.default_variable(&name, &value);
        }
    }
}
