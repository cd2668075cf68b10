//! A function's environment variables on this machine, and what else of a cluster it lacks here.

use std::collections::BTreeMap;

use meitner_crds::variables::{self, Source, Variable};
use meitner_crds::{Bundle, Function};
use serde_json::Value;

use crate::secrets::LocalSecrets;

/// The variables of a function's process, in order: a later one wins.
///
/// `.env` stands in for what only a cluster has, and overrides Secrets from Git. It gives `None` while one of those is
/// not decrypted yet.
pub(crate) fn of(function: &Function, bundle: &Bundle, secrets: &LocalSecrets) -> Option<Vec<(String, String)>> {
    if function.spec.is_static() {
        return Some(Vec::new());
    }
    let env_file = secrets.env_file(namespace(function));
    let mut all = Vec::from_iter(env_file.clone());
    for Declared { name, value, is_secret } in declared(function, bundle, secrets)? {
        let value = match env_file.get(&name) {
            Some(local) if is_secret || value.is_none() => Some(local.clone()),
            _ => value.or_else(|| std::env::var(&name).ok()),
        };
        all.extend(value.map(|value| (name, value)));
    }
    Some(all)
}

/// What a function would have in a cluster, and lacks here.
pub(crate) fn remarks(function: &Function, bundle: &Bundle, secrets: &LocalSecrets) -> Vec<String> {
    let spec = &function.spec;
    let mut remarks = Vec::new();
    if spec.is_static() {
        return remarks;
    }
    if !spec.secrets.is_empty() || !spec.configmaps.is_empty() {
        remarks.push("its files under /secrets and /configs exist only in a cluster".to_owned());
    }
    if !spec.service_account_name.is_empty() {
        remarks.push(format!("it runs as you, and as {} only in a cluster", spec.service_account_name));
    }
    let env_file = secrets.env_file(namespace(function));
    for Declared { name, value, .. } in declared(function, bundle, secrets).unwrap_or_default() {
        let is_set = env_file.contains_key(&name) || std::env::var_os(&name).is_some();
        let may_be_set = name.starts_with(WHOLE_SOURCE) && !env_file.is_empty();
        if value.is_none() && !is_set && !may_be_set {
            remarks.push(format!("{name} comes from the cluster; here, set such variables in your shell or in .env"));
        }
    }
    remarks
}

/// What stands before the name of a Secret or a ConfigMap whose keys only a cluster knows.
const WHOLE_SOURCE: &str = "what is in ";

/// A variable of a function or of its Environment.
struct Declared {
    name: String,
    /// Absent if only a cluster knows it.
    value: Option<String>,
    is_secret: bool,
}

/// All variables that the specs give a function, or `None` while a Secret from Git is not decrypted yet.
fn declared(function: &Function, bundle: &Bundle, secrets: &LocalSecrets) -> Option<Vec<Declared>> {
    let mut decrypted = BTreeMap::new();
    for name in bundle.secrets.iter().map(|secret| secret.versioned_name.as_str()) {
        let secret = secrets.decrypted(namespace(function), name)?;
        let entries = secret.data.iter().flatten();
        let texts = entries.map(|(key, value)| (key.clone(), String::from_utf8_lossy(&value.0).into_owned()));
        decrypted.insert(name, BTreeMap::from_iter(texts));
    }
    let data = |source: &Source<'_>| {
        if source.is_secret { decrypted.get(source.name) } else { bundle.config_map(source.name)?.data.as_ref() }
    };
    let shared = bundle.environment(&function.spec.environment.name).map(|it| &it.spec.runtime.container.0);
    let of_environment =
        |list| shared.and_then(|it| it.get(list)?.as_array()).into_iter().flatten().filter_map(Value::as_object);
    let env_from = of_environment("envFrom").chain(function.spec.env_from.iter().map(|it| &it.0));
    let env = of_environment("env").chain(function.spec.env.iter().map(|it| &it.0));

    let mut all = Vec::new();
    let mut add = |name: String, value: Option<String>, is_secret| all.push(Declared { name, value, is_secret });
    for variable in variables::read(env_from, env) {
        match variable {
            Variable::Given { name, value } => add(name.into(), Some(value.into()), false),
            Variable::OfPod { name } => add(name.into(), None, false),
            Variable::Key { name, key, source } => {
                add(name.into(), data(&source).and_then(|values| values.get(key).cloned()), source.is_secret);
            }
            Variable::AllKeys { prefix, source } => match data(&source) {
                Some(values) => values
                    .iter()
                    .for_each(|(key, value)| add(format!("{prefix}{key}"), Some(value.clone()), source.is_secret)),
                None => add(format!("{WHOLE_SOURCE}{}", source.name), None, source.is_secret),
            },
        }
    }
    Some(all)
}

fn namespace(function: &Function) -> &str {
    function.metadata.namespace.as_deref().unwrap_or_default()
}
