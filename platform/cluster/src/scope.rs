//! The namespaces that an installation serves.

use std::collections::BTreeSet;
use std::sync::Arc;

/// A set of namespaces. The default has all of them.
#[derive(Clone, Debug, Default)]
pub struct Scope(Option<Arc<BTreeSet<String>>>);

impl Scope {
    /// The namespaces of both lists. With none `listed`, all are served, and `migrated` adds nothing.
    pub fn new(listed: &[String], migrated: &[String]) -> Self {
        let named = |names: &[String]| BTreeSet::from_iter(names.iter().filter(|name| !name.is_empty()).cloned());
        let listed = named(listed);
        if listed.is_empty() { Self::default() } else { Self(Some(Arc::new(&listed | &named(migrated)))) }
    }

    /// Whether the namespace is served.
    pub fn has(&self, namespace: &str) -> bool {
        self.0.as_ref().is_none_or(|all| all.contains(namespace))
    }
}
