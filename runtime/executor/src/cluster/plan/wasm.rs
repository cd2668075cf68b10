//! A WebAssembly function's host pod, and what the host is told of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use meitner_catalog::ServedFunction;
use meitner_crds::variables::{self, Source, Variable};
use meitner_crds::{EnvironmentSpec, names};
use meitner_wire::claim::Blob;
use meitner_wire::fetcher::Flags;

use super::draft::Draft;
use super::pool::{PlannedPool, Pool};
use super::{Memo, Plan, Planner, Tenancy, missing, short_digest};
use crate::StartError;
use crate::backend::Sharing;
use crate::cluster::labels;
use crate::cluster::template::{Template, shared_mounts};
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
        payload.manifest = Some(served.wasm_manifest(values));
        let hosts = memo.pool(served, None, || self.hosts(served))?;
        Ok(Plan {
            function: served.clone(),
            inputs: short_digest(&(hosts.inputs, payload.digest(), digests)),
            // An idle preview has no pods.
            sharing: if labels::preview_of(served).is_some() { Sharing::Slots } else { Sharing::Resident },
            pods: hosts.pods,
            archive_id: payload.archive_id.clone(),
            payload: Some(payload),
        })
    }

    /// The pool of hosts in the function's namespace.
    ///
    /// The host is ours, so unlike a function's pod it is replaced when Meitner is upgraded.
    fn hosts(&self, served: &ServedFunction) -> PlannedPool {
        let mut template = Template::of_wasm_host(&self.wasm, &self.fetcher);
        template.labels.extend(labels::preview_of(served).map(|preview| (names::SANDBOX.into(), preview.into())));
        let flags = Flags { trusted: self.trusted.clone(), infinite: true, ..Flags::default() };
        template.spec.add_fetcher(&self.fetcher, &flags, shared_mounts());
        let draft = Draft { template, copies: Vec::new(), digest: String::new(), references: Vec::new() };
        let pods = draft.finish(served.target.namespace.clone(), "wasm".into(), Tenancy::Host);
        Ok(Pool { inputs: pods.digest.clone(), pods })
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
