//! The functions that are MCP tools, by name.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use meitner_crds::{Function, Tool};
use parking_lot::Mutex;

use crate::catalog::Catalog;
use crate::served::ServedFunction;

/// The function that holds each tool's name. It holds the name even while its `tool` is not valid, so that a mistake
/// does not send its callers to another namespace's function.
pub type Tools = BTreeMap<String, Arc<ServedFunction>>;

/// A function's tool, or what is wrong with it.
type Compiled = Result<Arc<Tool>, String>;

impl Catalog {
    /// The tools of this catalog, and not those of its previews.
    ///
    /// A default name cannot be taken by a function that asks for it. Otherwise the first `namespace/name` wins a name.
    pub fn tools(&self) -> Tools {
        let mut functions = Vec::from_iter(self.functions.values().filter(|served| served.function.spec.is_tool()));
        functions.sort_by_cached_key(|served| {
            let is_chosen = served.tool_name() != format!("{}-{}", served.owner_namespace(), served.target.name);
            (is_chosen, format!("{}/{}", served.target.namespace, served.target.name))
        });
        let mut tools = Tools::new();
        for served in functions {
            tools.entry(served.tool_name()).or_insert_with(|| served.clone());
        }
        tools
    }
}

impl ServedFunction {
    /// The namespace of its Repository, or its own if it has none. A preview's function runs in another.
    pub fn owner_namespace(&self) -> &str {
        self.release.as_ref().map_or(&self.target.namespace, |release| &release.id.namespace)
    }

    /// The name that its tool asks for, which is the same in a preview as in production.
    pub fn tool_name(&self) -> String {
        self.function.spec.tool_name(self.owner_namespace(), &self.target.name)
    }
}

/// Compiles each function's tool once, and keeps it for as long as a snapshot has that function.
#[derive(Default)]
pub struct ToolCache {
    /// By the address of the Function, which snapshots share until it changes. The `Weak` keeps that from being reused.
    known: Mutex<HashMap<usize, (Weak<Function>, Compiled)>>,
}

impl ToolCache {
    /// The function's tool, or what is wrong with it.
    pub fn get(&self, function: &Arc<Function>) -> Result<Arc<Tool>, String> {
        let address = Arc::as_ptr(function).addr();
        if let Some((_, compiled)) = self.known.lock().get(&address) {
            return compiled.clone();
        }
        let compiled = match function.spec.compile_tool() {
            Ok(tool) => Ok(Arc::new(tool)),
            Err(violations) => Err(Vec::from_iter(violations.iter().map(ToString::to_string)).join("; ")),
        };
        let mut known = self.known.lock();
        known.retain(|_, (function, _)| function.strong_count() > 0);
        known.insert(address, (Arc::downgrade(function), compiled.clone()));
        compiled
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn function(namespace: &str, name: &str, spec: Value) -> Arc<Function> {
        Arc::new(from_value(json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec})).unwrap())
    }

    #[test]
    fn a_name_goes_to_its_default_holder_or_else_to_the_first_that_asks() {
        let mut catalog = Catalog::default();
        let named = json!({"tool": {"description": "Finds.", "toolName": "find"}});
        catalog.add_function(function("shop", "a", named.clone()));
        catalog.add_function(function("shop-eu", "b", named));
        catalog.add_function(function("shop", "c", json!({"tool": {"description": "Counts."}})));
        catalog.add_function(function("a", "thief", json!({"tool": {"description": "Takes.", "toolName": "shop-c"}})));
        catalog.add_function(function("shop", "site", json!({"static": {}, "tool": {"description": "Files."}})));
        catalog.add_function(function("shop", "plain", json!({})));
        let holders = catalog.tools().into_iter().map(|(name, served)| format!("{name} {}", served.target.name));
        assert_eq!(Vec::from_iter(holders), ["find b", "shop-c c"]);
    }

    #[test]
    fn a_tool_is_compiled_once_and_forgotten_with_its_function() {
        let cache = ToolCache::default();
        let first = function("shop", "a", json!({"tool": {"description": "Finds."}}));
        assert!(Arc::ptr_eq(&cache.get(&first).unwrap(), &cache.get(&first).unwrap()));
        drop(first);
        let edited = function("shop", "a", json!({"tool": {"toolName": "a"}}));
        assert_eq!(cache.get(&edited).err().unwrap(), "spec.tool.description: a tool needs a description");
        assert_eq!(cache.known.lock().len(), 1);
    }
}
