//! A container's `envFrom` and `env`, for where no kubelet reads them.

use serde_json::{Map, Value};

/// One entry of `env` or `envFrom`.
#[derive(Debug, PartialEq)]
pub enum Variable<'a> {
    /// A variable whose value is in the spec.
    Given {
        /// The variable's name.
        name: &'a str,
        /// Its value.
        value: &'a str,
    },
    /// A variable whose value is one key of a Secret or a ConfigMap.
    Key {
        /// The variable's name.
        name: &'a str,
        /// The key that holds its value.
        key: &'a str,
        /// The object that has the key.
        source: Source<'a>,
    },
    /// A variable for each key of a Secret or a ConfigMap.
    AllKeys {
        /// What is put before each key to make the variable's name.
        prefix: &'a str,
        /// The object that has the keys.
        source: Source<'a>,
    },
    /// A variable whose value is a field or a resource of the pod.
    OfPod {
        /// The variable's name.
        name: &'a str,
    },
}

/// A Secret or a ConfigMap.
#[derive(Debug, PartialEq)]
pub struct Source<'a> {
    /// Whether it is a Secret.
    pub is_secret: bool,
    /// The object's name.
    pub name: &'a str,
    /// Whether the object or the key may be missing.
    pub is_optional: bool,
}

type Fields = Map<String, Value>;

/// Lists a container's variables. Where two have one name, the later wins.
pub fn read<'a>(
    env_from: impl Iterator<Item = &'a Fields>,
    env: impl Iterator<Item = &'a Fields>,
) -> impl Iterator<Item = Variable<'a>> {
    let wholes = env_from.filter_map(|item| {
        let (source, _) = source(item, "secretRef", "configMapRef")?;
        Some(Variable::AllKeys { prefix: text(item, "prefix"), source })
    });
    let singles = env.map(|item| {
        let name = text(item, "name");
        let from = item.get("valueFrom").and_then(Value::as_object);
        match from.map(|from| source(from, "secretKeyRef", "configMapKeyRef")) {
            None => Variable::Given { name, value: text(item, "value") },
            Some(None) => Variable::OfPod { name },
            Some(Some((source, key))) => Variable::Key { name, key, source },
        }
    });
    wholes.chain(singles)
}

fn source<'a>(item: &'a Fields, secret: &str, config_map: &str) -> Option<(Source<'a>, &'a str)> {
    let [secret, config_map] = [secret, config_map].map(|field| item.get(field).and_then(Value::as_object));
    let reference = secret.or(config_map)?;
    let is_optional = reference.get("optional") == Some(&Value::Bool(true));
    Some((Source { is_secret: secret.is_some(), name: text(reference, "name"), is_optional }, text(reference, "key")))
}

fn text<'a>(fields: &'a Fields, name: &str) -> &'a str {
    fields.get(name).and_then(Value::as_str).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn whole_sources_come_first_so_that_single_variables_win() {
        let env_from = [json!({"prefix": "DB_", "secretRef": {"name": "db", "optional": true}})];
        let env = [
            json!({"name": "A", "value": "1"}),
            json!({"name": "B", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "b"}}}),
            json!({"name": "C", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}),
        ];
        let all = read(env_from.iter().filter_map(Value::as_object), env.iter().filter_map(Value::as_object));
        let settings = Source { is_secret: false, name: "settings", is_optional: false };
        assert_eq!(
            Vec::from_iter(all),
            [
                Variable::AllKeys { prefix: "DB_", source: Source { is_secret: true, name: "db", is_optional: true } },
                Variable::Given { name: "A", value: "1" },
                Variable::Key { name: "B", key: "b", source: settings },
                Variable::OfPod { name: "C" },
            ]
        );
    }
}
