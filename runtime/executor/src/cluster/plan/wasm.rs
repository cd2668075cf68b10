//! What a host is told of a WebAssembly function.

use std::collections::BTreeMap;
use std::sync::Arc;

use meitner_catalog::ServedFunction;
use meitner_crds::EnvironmentSpec;
use meitner_crds::variables::{self, Source, Variable};
use meitner_wire::claim::Blob;
use serde_json::json;

use super::{Memo, Plan, Planner, missing};
use crate::StartError;
use crate::cluster::values::Contents;

/// A function's environment variables.
#[derive(Default)]
struct Variables {
    values: BTreeMap<String, String>,
    /// The digests of the Secrets and ConfigMaps that they come from.
    digests: Vec<String>,
}

impl Planner {
    pub(super) fn plan_wasm(&self, served: &ServedFunction, memo: &mut Memo) -> Result<Plan, StartError> {
        // Both are asked for before either fails, so that all Secrets are read at once.
        let payload = self.payload(served, &EnvironmentSpec::default());
        let variables = self.variables(served);
        let mut payload = payload?;
        let Variables { values, digests } = variables?;
        payload.manifest = Some(json!(served.wasm_manifest(values).with_calls(&self.calls.access(&served.grant()))));
        self.plan_hosted(served, payload, digests, memo)
    }

    /// What the kubelet would make of `envFrom` and `env`.
    fn variables(&self, served: &ServedFunction) -> Result<Variables, StartError> {
        let spec = &served.function.spec;
        let mut all = Variables::default();
        let decoded = |value: &Blob| String::from_utf8_lossy(&value.0).into_owned();
        for variable in variables::read(spec.env_from.iter().map(|it| &it.0), spec.env.iter().map(|it| &it.0)) {
            match variable {
                Variable::Given { name, value } => _ = all.values.insert(name.into(), value.into()),
                Variable::OfPod { name } => _ = all.values.insert(name.into(), String::new()),
                Variable::AllKeys { prefix, source } => {
                    let Some(contents) = self.referenced(served, &source)? else { continue };
                    all.values.extend(contents.files.iter().map(|(key, it)| (format!("{prefix}{key}"), decoded(it))));
                    all.digests.push(contents.digest.clone());
                }
                Variable::Key { name, key, source } => {
                    let Some(contents) = self.referenced(served, &source)? else { continue };
                    let value = contents.files.get(key);
                    if value.is_none() && !source.is_optional {
                        return Err(StartError::broken(format!("{:?} has no key {key:?}", source.name)));
                    }
                    all.values.extend(value.map(|value| (name.to_owned(), decoded(value))));
                    all.digests.push(contents.digest.clone());
                }
            }
        }
        Ok(all)
    }

    /// The contents of a variable's source, or `None` if it is absent and optional.
    fn referenced(&self, served: &ServedFunction, source: &Source<'_>) -> Result<Option<Arc<Contents>>, StartError> {
        let namespace = &served.target.namespace;
        let found = if source.is_secret {
            self.secrets.get(namespace, source.name)?
        } else {
            self.config(served, source.name)?
        };
        if found.is_none() && !source.is_optional {
            return Err(missing(if source.is_secret { "Secret" } else { "ConfigMap" }, namespace, source.name));
        }
        Ok(found)
    }
}
