//! Which triggers get a route. The router builds its table from this, and the executor writes it into status.

use std::collections::HashMap;
use std::sync::Arc;

use meitner_crds::route::Route;
use meitner_crds::validate::Validate;

use crate::{Catalog, Key, ServedTrigger};

pub struct ServedRoute {
    pub trigger: Arc<ServedTrigger>,
    pub route: Route,
    /// The methods that an older trigger takes first, and that trigger.
    pub shadowed: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotAdmitted {
    pub reason: &'static str,
    pub message: String,
}

impl Catalog {
    /// Every trigger, oldest first.
    pub fn routes(&self) -> Vec<(&Key, Result<ServedRoute, NotAdmitted>)> {
        let mut triggers = Vec::from_iter(&self.http_triggers);
        triggers.sort_by_key(|(_, served)| served.created);
        let mut claims = HashMap::new();
        triggers.into_iter().map(|(key, served)| (key, self.admit(key, served, &mut claims))).collect()
    }

    fn admit<'a>(
        &self,
        key: &'a Key,
        served: &Arc<ServedTrigger>,
        claims: &mut HashMap<String, &'a Key>,
    ) -> Result<ServedRoute, NotAdmitted> {
        let invalid = |message| NotAdmitted { reason: "InvalidRouteTemplate", message };
        // The spec reader has validated what is in a Release.
        if served.release.is_none() {
            served.trigger.validate().map_err(invalid)?;
        }
        let spec = &served.trigger.spec;
        let route = spec.route().map_err(|error| invalid(error.to_string()))?;
        if let Some(name) = spec.functionref.names().into_iter().find(|name| self.function(&key.0, name).is_none()) {
            return Err(NotAdmitted { reason: "FunctionNotFound", message: format!("there is no Function {name}") });
        }
        let taken = route.claims().filter_map(|claim| {
            let (namespace, name) = *claims.entry(claim.clone()).or_insert(key);
            ((namespace, name) != (&key.0, &key.1))
                .then(|| format!("{claim} belongs to the older HTTPTrigger {namespace}/{name}"))
        });
        let shadowed = taken.last();
        Ok(ServedRoute { trigger: served.clone(), route, shadowed })
    }
}
