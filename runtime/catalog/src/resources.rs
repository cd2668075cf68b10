//! Reads a Release's stored JSON, and parses only the Functions and HTTPTriggers that an earlier Release did not have.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::sync::Arc;

use meitner_crds::{Bundle, Function, HTTPTrigger};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

/// A bundle in the form that a catalog keeps, in which Releases can share Functions and HTTPTriggers.
pub(crate) struct Resources {
    pub functions: Vec<Arc<Function>>,
    pub http_triggers: Vec<Arc<HTTPTrigger>>,
    /// The bundle less those two lists, and less the names of its Packages, which the runtime does not need.
    pub rest: Bundle,
    pub by_text: ObjectsByText,
}

/// A Release's Functions and HTTPTriggers, each by the JSON that it was parsed from.
#[derive(Debug, Default)]
pub(crate) struct ObjectsByText {
    functions: HashMap<Arc<str>, Arc<Function>>,
    http_triggers: HashMap<Arc<str>, Arc<HTTPTrigger>>,
}

impl Resources {
    /// Reads a bundle's JSON. An object whose text is among the `known` ones is shared, and is not parsed again.
    pub fn parse(json: &str, known: &ObjectsByText) -> serde_json::Result<Self> {
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
        let mut by_text = ObjectsByText::default();
        let functions = parse_list(fields.remove("functions"), &known.functions, &mut by_text.functions)?;
        let triggers = parse_list(fields.remove("httpTriggers"), &known.http_triggers, &mut by_text.http_triggers)?;
        fields.remove("packages");
        let rest: Bundle = serde_json::from_str(&serde_json::to_string(&fields)?)?;
        Ok(Self { functions, http_triggers: triggers, rest, by_text })
    }
}

impl From<Bundle> for Resources {
    fn from(mut bundle: Bundle) -> Self {
        let functions = take(&mut bundle.functions).into_iter().map(Arc::new).collect();
        let http_triggers = take(&mut bundle.http_triggers).into_iter().map(Arc::new).collect();
        bundle.packages = Vec::new();
        Self { functions, http_triggers, rest: bundle, by_text: ObjectsByText::default() }
    }
}

/// The objects of a JSON array, in its order. Each is also entered in `by_text`.
fn parse_list<K: DeserializeOwned>(
    list: Option<&RawValue>,
    known: &HashMap<Arc<str>, Arc<K>>,
    by_text: &mut HashMap<Arc<str>, Arc<K>>,
) -> serde_json::Result<Vec<Arc<K>>> {
    let Some(list) = list else { return Ok(Vec::new()) };
    let items: Vec<&RawValue> = serde_json::from_str(list.get())?;
    let mut objects = Vec::with_capacity(items.len());
    by_text.reserve(items.len());
    for item in items {
        let (text, object) = match known.get_key_value(item.get()) {
            Some((text, object)) => (Arc::clone(text), Arc::clone(object)),
            None => (Arc::<str>::from(item.get()), Arc::new(serde_json::from_str::<K>(item.get())?)),
        };
        by_text.insert(text, Arc::clone(&object));
        objects.push(object);
    }
    Ok(objects)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// The functions `a` and `b`, of which `b` has this entry point, and something of each other part of a bundle.
    fn bundle(entry_point: &str) -> Bundle {
        let named = |name: &str| json!({"metadata": {"name": name}, "spec": {}});
        let changing = json!({"metadata": {"name": "b"}, "spec": {"package": {"functionName": entry_point}}});
        let bundle = json!({
            "environments": [named("node")],
            "functions": [named("a"), changing],
            "httpTriggers": [named("x")],
            "packages": ["code"],
            "gates": {"checks": ["a"]},
        });
        from_value(bundle).unwrap()
    }

    fn parse(bundle: &Bundle, known: &ObjectsByText) -> Resources {
        Resources::parse(&serde_json::to_string(bundle).unwrap(), known).unwrap()
    }

    #[test]
    fn the_stored_json_gives_what_its_bundle_has() {
        let parsed = parse(&bundle("main"), &ObjectsByText::default());
        let whole = Resources::from(bundle("main"));
        assert_eq!((parsed.functions.len(), parsed.http_triggers.len(), parsed.rest.environments.len()), (2, 1, 1));
        assert_eq!(parsed.functions, whole.functions);
        assert_eq!(parsed.http_triggers, whole.http_triggers);
        assert_eq!(parsed.rest, whole.rest);
    }

    #[test]
    fn an_unchanged_object_is_handed_on_and_a_replaced_one_is_let_go() {
        let first = parse(&bundle("one"), &ObjectsByText::default());
        let second = parse(&bundle("two"), &first.by_text);
        let third = parse(&bundle("three"), &second.by_text);
        assert!(Arc::ptr_eq(&first.functions[0], &third.functions[0]));
        assert!(Arc::ptr_eq(&first.http_triggers[0], &third.http_triggers[0]));
        assert_eq!(third.functions[1].spec.package.function_name, "three");
        assert_eq!(third.by_text.functions.len(), 2);
    }

    #[test]
    fn a_list_may_be_missing_but_not_malformed() {
        let known = ObjectsByText::default();
        assert!(Resources::parse("{}", &known).unwrap().functions.is_empty());
        for json in ["", r#"{"functions": 7}"#, r#"{"httpTriggers": [7]}"#, r#"{"environments": [7]}"#] {
            assert!(Resources::parse(json, &known).is_err(), "{json}");
        }
    }
}
