//! The namespaces that an installation serves.

use std::collections::BTreeSet;
use std::sync::Arc;

/// By default, all of them.
#[derive(Clone, Debug, Default)]
pub struct Scope(Option<Arc<BTreeSet<String>>>);

impl Scope {
    /// With no `listed` namespace, all are served, and `migrated` adds nothing.
    pub fn new(listed: &[String], migrated: &[String]) -> Self {
        let named = |names: &[String]| BTreeSet::from_iter(names.iter().filter(|name| !name.is_empty()).cloned());
        let listed = named(listed);
        Self((!listed.is_empty()).then(|| Arc::new(&listed | &named(migrated))))
    }

    pub fn has(&self, namespace: &str) -> bool {
        self.0.as_ref().is_none_or(|all| all.contains(namespace))
    }
}
