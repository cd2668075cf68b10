//! A function's environment variables, where a claim brings them and no kubelet sets them.

use std::collections::BTreeMap;
use std::sync::Arc;

use meitner_catalog::ServedFunction;
use meitner_crds::variables::{self, Source, Variable};
use meitner_crds::{EnvironmentSpec, FunctionSpec};
use meitner_wire::claim::Blob;
use serde_json::Value;

use super::{Planner, missing};
use crate::StartError;
use crate::cluster::values::Contents;

/// What the servers of our environments read when they start. A last `*` stands for any ending.
const READ_BY_SERVERS: [&str; 2] = ["RUNTIME_*", "USERFUNCVOL"];
/// The same for what a handler's process reads when it starts: the C library, the interpreter and Flask.
const READ_BY_INTERPRETERS: [&str; 16] = [
    "FLASK_*",
    "GLIBC_*",
    "HOME",
    "ICU_*",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "LD_*",
    "MALLOC_*",
    "NODE_*",
    "OPENSSL_*",
    "PATH",
    "PYTHON*",
    "SSL_CERT_*",
    "TMPDIR",
    "UV_*",
];
/// The most that a claim brings. Linux starts no program with a larger variable.
const MAX_BYTES: usize = 128 << 10;

/// A function's environment variables.
#[derive(Default)]
pub(super) struct Variables {
    pub values: BTreeMap<String, Blob>,
    /// The digests of the Secrets and ConfigMaps that they come from.
    pub digests: Vec<String>,
}

impl Planner {
    /// What the kubelet would make of `envFrom` and `env`.
    pub(super) fn variables(&self, served: &ServedFunction) -> Result<Variables, StartError> {
        let spec = &served.function.spec;
        let mut all = Variables::default();
        for variable in variables::read(spec.env_from.iter().map(|it| &it.0), spec.env.iter().map(|it| &it.0)) {
            match variable {
                Variable::Given { name, value } => _ = all.values.insert(name.into(), value.into()),
                Variable::OfPod { name } => _ = all.values.insert(name.into(), Blob::default()),
                Variable::AllKeys { prefix, source } => {
                    let Some(contents) = self.referenced(served, &source)? else { continue };
                    all.values.extend(contents.files.iter().map(|(key, it)| (format!("{prefix}{key}"), it.clone())));
                    all.digests.push(contents.digest.clone());
                }
                Variable::Key { name, key, source } => {
                    let Some(contents) = self.referenced(served, &source)? else { continue };
                    let value = contents.files.get(key);
                    if value.is_none() && !source.is_optional {
                        return Err(StartError::broken(format!("{:?} has no key {key:?}", source.name)));
                    }
                    all.values.extend(value.map(|value| (name.to_owned(), value.clone())));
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

/// What a claim must set in a running `container`, for the function to see what the kubelet would have given it.
///
/// `None` if only a pod that starts with the variables can do that.
pub(super) fn for_claim(
    mut values: BTreeMap<String, Blob>,
    function: &FunctionSpec,
    environment: &EnvironmentSpec,
    container: &Value,
) -> Option<BTreeMap<String, Blob>> {
    let mut own_names = Vec::new();
    for variable in variables::read(std::iter::empty(), function.env.iter().map(|it| &it.0)) {
        match variable {
            // The kubelet fills in the pod's fields, and expands `$(NAME)` and `$$`.
            Variable::OfPod { .. } => return None,
            Variable::Given { value, .. } if value.contains("$(") || value.contains("$$") => return None,
            Variable::Given { name, .. } | Variable::Key { name, .. } => own_names.push(name),
            Variable::AllKeys { .. } => {}
        }
    }
    // An Environment's own command, hook or `$(NAME)` may read any variable before the claim comes.
    let has_own_command = container["command"].is_array() || container["args"].is_array();
    let has_hook = container["lifecycle"]["postStart"].is_object();
    if (has_own_command && !environment.runs_apps()) || has_hook || container["env"].to_string().contains("$(") {
        return None;
    }
    // The container's `env` wins over the function's `envFrom`.
    for name in container["env"].as_array().into_iter().flatten().filter_map(|variable| variable["name"].as_str()) {
        if !own_names.contains(&name) {
            values.remove(name);
        }
    }
    let is_text = |value: &Blob| str::from_utf8(&value.0).is_ok() && !value.0.contains(&0);
    let size: usize = values.iter().map(|(name, value)| name.len() + value.0.len()).sum();
    let fits = size < MAX_BYTES && values.values().all(is_text);
    if fits && values.keys().all(|name| can_be_set_late(name, environment)) { Some(values) } else { None }
}

fn can_be_set_late(name: &str, environment: &EnvironmentSpec) -> bool {
    let matches = |pattern: &&str| pattern.strip_suffix('*').map_or(name == *pattern, |start| name.starts_with(start));
    if name.contains(['=', '\0']) || READ_BY_SERVERS.iter().any(matches) {
        return false;
    }
    // An app's interpreter starts after the claim, and only libraries read NODE_ENV.
    environment.runs_apps() || name == "NODE_ENV" || !READ_BY_INTERPRETERS.iter().any(matches)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// The names that a claim sets, of a function with this `env`, and with `whole` from its `envFrom`.
    fn brought(env: Value, whole: &[(&str, &[u8])], container: Value) -> Option<Vec<String>> {
        let own = env.as_array().unwrap().iter().map(|it| (it["name"].as_str().unwrap(), &b"own"[..]));
        let values = whole.iter().copied().chain(own).map(|(name, value)| (name.into(), value.into())).collect();
        let environment = from_value(json!({"runtime": {"container": container}})).unwrap();
        let values = for_claim(values, &from_value(json!({"env": env})).unwrap(), &environment, &container)?;
        Some(values.into_keys().collect())
    }

    fn given(name: &str, value: &str) -> Value {
        json!([{"name": name, "value": value}])
    }

    #[test]
    fn what_an_interpreter_reads_at_its_start_needs_a_new_pod_unless_it_is_an_apps() {
        let app = json!({"command": ["meitner-env-app"]});
        for (name, for_handler, for_app) in [
            ("LOG_LEVEL", true, true),
            ("NODE_ENV", true, true),
            ("HOMEPAGE", true, true),
            ("NODE_OPTIONS", false, true),
            ("PYTHONPATH", false, true),
            ("RUNTIME_PORT", false, false),
        ] {
            assert_eq!(brought(given(name, "1"), &[], json!({})).is_some(), for_handler, "{name}");
            assert_eq!(brought(given(name, "1"), &[], app.clone()).is_some(), for_app, "{name}");
        }
    }

    #[test]
    fn what_only_the_kubelet_can_work_out_needs_a_new_pod() {
        let of_pod = json!([{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
        for env in [of_pod, given("A", "$(B)"), given("A", "$$")] {
            assert_eq!(brought(env.clone(), &[], json!({})), None, "{env}");
        }
        for container in [json!({"env": given("B", "$(A)")}), json!({"command": ["wrapper"]})] {
            assert_eq!(brought(given("A", "1"), &[], container.clone()), None, "{container}");
        }
        for value in [&b"\xff"[..], b"\0", &[b'a'; MAX_BYTES]] {
            assert_eq!(brought(json!([]), &[("A", value)], json!({})), None);
        }
        assert!(brought(given("A", "5 $"), &[("B", b"$(A)")], json!({})).is_some());
    }

    #[test]
    fn an_environments_variable_yields_to_the_functions_env_and_not_to_its_env_from() {
        let container = json!({"env": [{"name": "A"}, {"name": "B"}]});
        assert_eq!(brought(given("A", "1"), &[("B", b""), ("C", b"")], container).unwrap(), ["A", "C"]);
    }
}
