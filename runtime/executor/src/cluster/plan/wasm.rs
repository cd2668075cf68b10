//! A WebAssembly function's host pod, and what the host is told of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use meitner_catalog::ServedFunction;
use meitner_crds::variables::{self, Source, Variable};
use meitner_crds::{EnvironmentSpec, names};
use meitner_wire::claim::Blob;
use meitner_wire::fetcher::Flags;
use meitner_wire::wasm::{DIRECTORIES, MANIFEST, Manifest};
use serde_json::{Value, json};

use super::draft::{Draft, finish};
use super::pool::PlannedPool;
use super::{Memo, Plan, Planner, Tenancy, missing, short};
use crate::StartError;
use crate::backend::Sharing;
use crate::cluster::labels;
use crate::cluster::template::{Template, shared_mounts};
use crate::cluster::values::Contents;

#[derive(Clone)]
pub struct WasmHost {
    pub image: String,
    pub resources: Value,
}

#[derive(Default)]
struct Variables {
    values: BTreeMap<String, String>,
    /// Of the Secrets and ConfigMaps that they come from.
    digests: Vec<String>,
}

impl Planner {
    pub(super) fn plan_wasm(&self, served: &ServedFunction, memo: &mut Memo) -> Result<Plan, StartError> {
        let (payload, variables) = (self.payload(served, &EnvironmentSpec::default()), self.variables(served));
        let ((mut payload, archive_id), Variables { values, digests }) = (payload?, variables?);
        payload.manifest = Some(served.wasm_manifest(values));
        let (pods, digest) = memo.pool(served, "", || self.hosts(served))?;
        Ok(Plan {
            function: served.clone(),
            inputs: short(&(digest, payload.digest(), digests)),
            // An idle preview has no pods.
            sharing: if labels::preview_of(served).is_some() { Sharing::Slots } else { Sharing::Resident },
            pods,
            archive_id,
            payload: Some(payload),
        })
    }

    /// The host is ours, so unlike a function's pod it is replaced when Meitner is upgraded.
    fn hosts(&self, served: &ServedFunction) -> PlannedPool {
        let mut template = Template::of_wasm_host(&self.wasm, &self.fetcher);
        template.labels.extend(labels::preview_of(served).map(|preview| (names::SANDBOX.into(), preview.into())));
        let flags = Flags { trusted: self.trusted.clone(), infinite: true, ..Flags::default() };
        self.fetcher.add_to(&mut template.spec, &flags, shared_mounts());
        let draft = Draft { template, copies: Vec::new(), digest: String::new(), references: Vec::new() };
        let pods = finish(served.target.namespace.clone(), "wasm".into(), draft, Tenancy::Host);
        Ok((pods.clone(), pods.digest.clone()))
    }

    /// What the kubelet would make of `envFrom` and `env`.
    fn variables(&self, served: &ServedFunction) -> Result<Variables, StartError> {
        let (spec, mut all) = (&served.function.spec, Variables::default());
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

    /// `None` if it is absent, and optional.
    fn referenced(&self, served: &ServedFunction, source: &Source<'_>) -> Result<Option<Arc<Contents>>, StartError> {
        let (namespace, name) = (&served.target.namespace, source.name);
        let (kind, found) = match source.is_secret {
            true => ("Secret", self.secrets.get(namespace, name)?),
            false => ("ConfigMap", self.config(served, name)?),
        };
        if found.is_none() && !source.is_optional { Err(missing(kind, namespace, name)) } else { Ok(found) }
    }
}

/// All of one function's files go into a directory of its own, in memory.
pub(super) fn files(id: &str, manifest: &Manifest, mounted: [BTreeMap<String, Blob>; 2]) -> BTreeMap<String, Blob> {
    let placed = DIRECTORIES.into_iter().zip(mounted).flat_map(|(directory, files)| {
        files.into_iter().map(move |(path, content)| (format!("{id}/{directory}/{path}"), content))
    });
    placed.chain([(format!("{id}/{MANIFEST}"), json!(manifest).to_string().into())]).collect()
}
