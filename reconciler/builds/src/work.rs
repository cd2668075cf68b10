//! Sorts all Packages into those that need only a write, and those that need a build. No I/O.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use meitner_crds::{Archive, BuildState, Environment, PackageStatus};

use crate::request::{BuildId, BuildRequest, Need, PackageView};
use crate::status;

/// What one pass has to do.
#[derive(Default)]
pub(crate) struct Work<'a> {
    pub updates: Vec<PackageUpdate<'a>>,
    pub builds: WantedBuilds<'a>,
}

/// What a Package should hold.
pub(crate) struct PackageUpdate<'a> {
    pub package: &'a PackageView,
    /// Its new deployment, if it gets one.
    pub deployment: Option<Archive>,
    pub status: PackageStatus,
}

pub(crate) type WantedBuilds<'a> = BTreeMap<BuildId, WantedBuild<'a>>;

/// A build, and the Packages that wait for it. There is at least one.
pub(crate) struct WantedBuild<'a> {
    pub request: BuildRequest,
    pub packages: Vec<&'a PackageView>,
}

impl<'a> Work<'a> {
    /// `environment` finds an Environment by its namespace and name.
    pub fn of(packages: &'a [Arc<PackageView>], environment: impl Fn(&str, &str) -> Option<Arc<Environment>>) -> Self {
        let built = LazyCell::new(|| {
            HashMap::<_, _>::from_iter(packages.iter().filter_map(|it| Some(((it.namespace(), it.built_key()?), it))))
        });
        let ready = LazyCell::new(|| {
            HashSet::<_>::from_iter(packages.iter().filter(|it| it.is_ready()).map(|it| (it.namespace(), it.name())))
        });
        let mut work = Self::default();
        for package in packages.iter().filter(|it| !it.is_settled && it.package.metadata.deletion_timestamp.is_none()) {
            let environment = environment(package.namespace(), &package.package.spec.environment.name);
            match package.need(environment.as_deref()) {
                Need::Nothing => {}
                Need::RecordKey { key, state } => work.update(package, None, status::settled(package, &key, state, "")),
                Need::Refuse { key, why } => {
                    work.update(package, None, status::settled(package, &key, BuildState::Failed, &why.to_string()));
                }
                Need::Build { request, .. }
                    if request
                        .dependencies
                        .as_ref()
                        .is_some_and(|name| !ready.contains(&(package.namespace(), name))) =>
                {
                    work.update(package, None, status::queued(package, "waiting for its dependencies"));
                }
                Need::Build { request, reuse } => {
                    match built.get(&(package.namespace(), request.key.as_str())).copied() {
                        Some(other) if reuse => {
                            let status = status::copied(package, other);
                            work.update(package, Some(other.package.spec.deployment.clone()), status);
                        }
                        _ => {
                            let entry = work.builds.entry(request.id());
                            entry
                                .or_insert(WantedBuild { request: *request, packages: Vec::new() })
                                .packages
                                .push(package);
                        }
                    }
                }
            }
        }
        work
    }

    fn update(&mut self, package: &'a PackageView, deployment: Option<Archive>, status: PackageStatus) {
        self.updates.push(PackageUpdate { package, deployment, status });
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn unbuilt(namespace: &str, name: &str) -> Value {
        let spec = json!({"source": {"literal": "YQ=="}, "environment": {"name": "e"}});
        json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec})
    }

    fn built(namespace: &str, name: &str) -> Value {
        let mut package = unbuilt(namespace, name);
        let key = work(&views([package.clone()])).builds.into_keys().next().unwrap().key;
        package["spec"]["deployment"] = json!({"url": "http://store/a"});
        package["status"] = json!({"buildstatus": "succeeded", "contentHash": key});
        package
    }

    fn views<const N: usize>(packages: [Value; N]) -> [Arc<PackageView>; N] {
        packages.map(|package| Arc::new(PackageView::of(from_value(package).unwrap())))
    }

    fn work(packages: &[Arc<PackageView>]) -> Work<'_> {
        let spec = json!({"runtime": {"image": "r"}, "builder": {"image": "b"}});
        let environment =
            Arc::new(from_value::<Environment>(json!({"metadata": {"name": "e"}, "spec": spec})).unwrap());
        Work::of(packages, |_, _| Some(environment.clone()))
    }

    /// The names of the Packages that wait, for each build.
    fn waiting<'a>(work: &Work<'a>) -> Vec<Vec<&'a str>> {
        work.builds.values().map(|build| build.packages.iter().map(|package| package.name()).collect()).collect()
    }

    #[test]
    fn a_build_waits_for_its_dependencies_in_its_own_namespace() {
        let mut code = unbuilt("a", "code");
        code["spec"]["pinned"] = json!({"key": "k", "dependencies": {"package": "modules"}});
        let packages = views([code.clone(), unbuilt("a", "modules"), built("b", "modules")]);
        let first = work(&packages);
        assert_eq!(waiting(&first), [["modules"]]);
        assert_eq!(first.updates[0].status.message, "waiting for its dependencies");
        assert_eq!(waiting(&work(&views([code, built("a", "modules")]))), [["code"]]);
    }

    #[test]
    fn a_pass_looks_only_at_packages_that_may_need_something() {
        let mut from_git = unbuilt("a", "from-git");
        from_git["spec"]["pinned"] = json!({"key": "k", "builder": {"image": "b"}});
        let key = work(&views([from_git.clone()])).builds.into_keys().next().unwrap().key;
        from_git["spec"]["deployment"] = json!({"url": "http://store/a"});
        from_git["status"] = json!({"buildstatus": "succeeded", "contentHash": key});
        let spec = json!({"deployment": {"literal": "YQ=="}});
        let no_source = json!({"metadata": {"name": "no-source"}, "spec": spec, "status": {"buildstatus": "none"}});

        let looked_at = std::cell::Cell::new(0);
        Work::of(&views([from_git, no_source, unbuilt("a", "new")]), |_, _| {
            looked_at.set(looked_at.get() + 1);
            None
        });
        assert_eq!(looked_at.get(), 1);
    }

    #[test]
    fn equal_sources_share_one_build_within_their_namespace() {
        let packages = views([unbuilt("a", "one"), unbuilt("a", "two"), unbuilt("b", "three")]);
        assert_eq!(waiting(&work(&packages)), [vec!["one", "two"], vec!["three"]]);
    }

    #[test]
    fn a_finished_build_is_copied_within_its_namespace_and_not_beyond() {
        let packages = views([built("a", "old"), unbuilt("a", "new"), unbuilt("b", "foreign")]);
        let work = work(&packages);
        assert_eq!(waiting(&work), [["foreign"]]);
        let [update] = &work.updates[..] else { panic!("{} updates", work.updates.len()) };
        assert_eq!(update.package.name(), "new");
        assert_eq!(update.deployment.as_ref().unwrap().url, "http://store/a");
        assert_eq!(update.status.buildstatus, BuildState::Succeeded);
    }

    #[test]
    fn a_package_that_is_asked_to_build_again_takes_no_copy() {
        let mut again = built("a", "again");
        again["status"]["buildstatus"] = json!("pending");
        assert_eq!(waiting(&work(&views([built("a", "old"), again]))), [["again"]]);
    }

    #[test]
    fn a_package_that_is_being_deleted_is_left_alone() {
        let mut package = unbuilt("a", "leaving");
        package["metadata"]["deletionTimestamp"] = json!("2030-01-01T00:00:00Z");
        let packages = views([package]);
        let work = work(&packages);
        assert!(work.builds.is_empty() && work.updates.is_empty());
    }

    #[test]
    fn a_missing_environment_fails_only_what_is_not_built_and_that_once() {
        let packages = views([built("a", "old"), unbuilt("a", "new")]);
        let Work { updates, .. } = Work::of(&packages, |_, _| None);
        let [update] = &updates[..] else { panic!("{} updates", updates.len()) };
        assert_eq!((update.package.name(), update.status.buildstatus), ("new", BuildState::Failed));
        assert_eq!(update.status.message, "there is no Environment e in namespace a");
        // This is stored, so it must not change with the error's type.
        assert_eq!(update.status.content_hash, meitner_wire::digest::sha256_of_json(&update.status.message));

        let mut written = unbuilt("a", "new");
        written["status"] = json!(status::to_write(update.package, update.status.clone(), Timestamp::UNIX_EPOCH));
        let packages = views([written]);
        let again = Work::of(&packages, |_, _| None).updates.remove(0);
        assert_eq!(status::to_write(again.package, again.status, Timestamp::MAX), None);
    }
}
