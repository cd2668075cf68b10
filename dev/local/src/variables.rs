//! A function's environment variables on this machine, and what else of a cluster it lacks here.

use meitner_crds::variables::{self, Source, Variable};
use meitner_crds::{Bundle, Function};
use serde_json::Value;

/// The variables of a function's process, in order: a later one wins. Those of a cluster come from the shell.
pub(crate) fn of(function: &Function, bundle: &Bundle) -> Vec<(String, String)> {
    let all = declared(function, bundle).into_iter();
    all.filter_map(|(name, value)| Some((name.clone(), value.or_else(|| std::env::var(name).ok())?))).collect()
}

/// What a function would have in a cluster, and lacks here.
pub(crate) fn remarks(function: &Function, bundle: &Bundle) -> Vec<String> {
    let mut remarks = Vec::new();
    if function.spec.is_static() {
        return remarks;
    }
    if !function.spec.secrets.is_empty() || !function.spec.configmaps.is_empty() {
        remarks.push("its files under /secrets and /configs exist only in a cluster".to_owned());
    }
    for (name, value) in declared(function, bundle) {
        if value.is_none() && std::env::var_os(&name).is_none() {
            remarks.push(format!("{name} comes from the cluster; here, set such variables in your shell"));
        }
    }
    remarks
}

/// The variables of a function and of its Environment. Those that only a cluster knows have no value.
fn declared(function: &Function, bundle: &Bundle) -> Vec<(String, Option<String>)> {
    let data =
        |source: &Source<'_>| if source.is_secret { None } else { bundle.config_map(source.name)?.data.as_ref() };
    let shared = bundle.environment(&function.spec.environment.name).map(|it| &it.spec.runtime.container.0);
    let of_environment =
        |list| shared.and_then(|it| it.get(list)?.as_array()).into_iter().flatten().filter_map(Value::as_object);
    let env_from = of_environment("envFrom").chain(function.spec.env_from.iter().map(|it| &it.0));
    let env = of_environment("env").chain(function.spec.env.iter().map(|it| &it.0));
    let resolved = variables::read(env_from, env).flat_map(|variable| match variable {
        Variable::Given { name, value } => vec![(name.into(), Some(value.into()))],
        Variable::OfPod { name } => vec![(name.into(), None)],
        Variable::Key { name, key, source } => vec![(name.into(), data(&source).and_then(|all| all.get(key).cloned()))],
        Variable::AllKeys { prefix, source } => match data(&source) {
            Some(all) => all.iter().map(|(key, value)| (format!("{prefix}{key}"), Some(value.clone()))).collect(),
            None => vec![(format!("what is in {}", source.name), None)],
        },
    });
    resolved.collect()
}
