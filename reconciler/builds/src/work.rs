//! Sorts all Packages into those that need only a write, and those that need a build. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use meitner_cluster::Key;
use meitner_crds::{Archive, BuildState, Environment, PackageStatus};

use crate::request::{BuildRequest, Need, PackageView};
use crate::status;

/// By namespace and key, each with the Packages that wait for it.
pub(crate) type Requests<'a> = BTreeMap<Key, (BuildRequest, Vec<&'a PackageView>)>;

#[derive(Default)]
pub(crate) struct Work<'a> {
    /// A Package, its new deployment and its status.
    pub writes: Vec<(&'a PackageView, Option<Archive>, PackageStatus)>,
    pub requests: Requests<'a>,
}

impl<'a> Work<'a> {
    pub fn of(items: &'a [Arc<PackageView>], environment: impl Fn(&str, &str) -> Option<Arc<Environment>>) -> Self {
        let built: HashMap<_, _> =
            items.iter().filter_map(|item| Some(((item.namespace(), item.built_key()?), item))).collect();
        let mut work = Self::default();
        for item in items.iter().filter(|item| item.package.metadata.deletion_timestamp.is_none()) {
            match item.need(environment(item.namespace(), &item.package.spec.environment.name).as_deref()) {
                Need::Nothing => {}
                Need::Note { key, state } => work.writes.push((item, None, status::settled(item, &key, state, ""))),
                Need::Refuse { key, why } => {
                    work.writes.push((item, None, status::settled(item, &key, BuildState::Failed, &why)))
                }
                Need::Build { request, reuse } => {
                    match built.get(&(item.namespace(), request.key.as_str())).copied().filter(|_| reuse) {
                        Some(other) => {
                            let status = PackageStatus { conditions: item.status().conditions, ..other.status() };
                            work.writes.push((item, Some(other.package.spec.deployment.clone()), status));
                        }
                        None => {
                            let key = (request.namespace.clone(), request.key.clone());
                            work.requests.entry(key).or_insert((*request, Vec::new())).1.push(item);
                        }
                    }
                }
            }
        }
        work
    }
}
