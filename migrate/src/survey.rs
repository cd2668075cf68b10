//! What a namespace holds, and what of that would not run after its handover.

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use meitner_crds::validate::Validate;
use meitner_crds::{
    BuildState, Bundle, FISSION_GROUP, HTTPTrigger, Kind, MessageQueueTrigger, Package, Repository, queue,
};
use serde_json::json;

use crate::Error;
use crate::archives::{self, Place};
use crate::fission::{Fission, variable};

/// A namespace's objects of Fission's kinds.
#[derive(Default)]
pub(crate) struct Inventory {
    objects: Bundle,
    pub packages: Vec<Package>,
}

impl Inventory {
    /// Lists the objects in the client's default namespace.
    pub async fn list(client: &Client) -> Result<Self, Error> {
        let mut objects = Bundle::default();
        for kind in Kind::ALL.iter().filter(|kind| kind.resource().group == FISSION_GROUP) {
            let api = Api::<DynamicObject>::default_namespaced_with(client.clone(), &kind.resource());
            let items = match api.list(&ListParams::default()).await {
                Ok(listing) => listing.items,
                // An older Fission has no definition of a newer kind, and so no object of it.
                Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
                Err(error) => return Err(error.into()),
            };
            for item in items {
                objects.push(kind.parse(json!(item)).map_err(|error| Error::Object {
                    action: format!("read {kind} {}", item.name_any()),
                    source: error.into(),
                })?);
            }
        }
        let packages = Api::<Package>::default_namespaced(client.clone()).list(&ListParams::default()).await?.items;
        Ok(Self { objects, packages })
    }

    /// The names of the Packages that a Function uses, and whose image Meitner has not pulled.
    pub fn images_to_pull(&self) -> Vec<String> {
        let names = self.packages.iter().filter(|package| package.awaits_image()).map(ResourceExt::name_any);
        names.filter(|name| self.objects.functions.iter().any(|it| it.spec.package.packageref.name == *name)).collect()
    }

    fn count(&self) -> usize {
        self.objects.members().count() + self.packages.len()
    }
}

/// The names of the Repositories in the client's default namespace.
pub(crate) async fn repository_names(client: &Client) -> Result<Vec<String>, Error> {
    let repositories = Api::<Repository>::default_namespaced(client.clone()).list(&ListParams::default()).await?;
    Ok(repositories.iter().map(ResourceExt::name_any).collect())
}

/// What a person should know before a handover.
#[derive(Debug, Default)]
pub struct Survey {
    /// How many objects of Fission's kinds the namespace has.
    pub objects: usize,
    /// What would not run.
    pub gaps: Vec<String>,
    /// What would run differently.
    pub notes: Vec<String>,
}

impl Survey {
    /// Surveys a handover to Meitner. `router` is the Deployment of Meitner's routers, if it is installed.
    pub(crate) fn to_meitner(inventory: &Inventory, fission: &Fission, router: Option<&Deployment>) -> Self {
        let Inventory { objects, packages } = inventory;
        let mut survey = Self { objects: inventory.count(), ..Self::default() };
        for object in objects.members() {
            survey.validate(object.kind(), object.name(), &object);
        }
        for package in packages {
            survey.check_package(package);
        }
        for function in &objects.functions {
            for field in function.spec.ignored_fields() {
                survey.notes.push(format!("Function {}: {field} has no effect", function.name_any()));
            }
        }
        for trigger in &objects.http_triggers {
            survey.check_route(trigger);
        }
        for trigger in &objects.message_queue_triggers {
            survey.check_queue(trigger);
        }
        survey.check_store(objects, router);
        survey.check_settings(fission, router);
        for archive in archives::kept_in(Place::Bucket, packages) {
            let name = archive.package.name_any();
            survey.notes.push(format!("Package {name} is in Fission's bucket, which Meitner must be given too"));
        }
        survey
    }

    /// Surveys a handover back to Fission. `repositories` are the names of those in the namespace.
    pub(crate) fn to_fission(inventory: &Inventory, repositories: &[String]) -> Self {
        let mut gaps = Vec::new();
        for name in repositories {
            gaps.push(format!("Repository {name} exists; deleting it leaves its objects"));
        }
        for archive in archives::kept_in(Place::Meitner, &inventory.packages) {
            let name = archive.package.name_any();
            gaps.push(format!("Package {name} has an archive that only Meitner holds; upload it again afterwards"));
        }
        gaps.extend(unfinished_runs(&inventory.objects));
        let mut notes = Vec::new();
        if uses_store(&inventory.objects) {
            notes.push("jobs, events, state and runs stay in Meitner's store, and Fission does not get them".into());
        }
        Self { objects: inventory.count(), gaps, notes }
    }

    fn validate(&mut self, kind: &str, name: &str, object: &impl Validate) {
        if let Err(why) = object.validate() {
            self.gaps.push(format!("{kind} {name}: {why}"));
        }
    }

    fn check_package(&mut self, package: &Package) {
        let name = package.name_any();
        self.validate("Package", &name, package);
        if matches!(package.build_state(), BuildState::Pending | BuildState::Running) {
            self.gaps.push(format!("Package {name} is being built; wait for that to end"));
        }
    }

    fn check_route(&mut self, trigger: &HTTPTrigger) {
        let name = trigger.name_any();
        let spec = &trigger.spec;
        if !spec.functionref.alias.is_empty() || !spec.functionref.version.is_empty() {
            self.gaps.push(format!("HTTPTrigger {name}: aliases and versions are not supported"));
        }
        if spec.createingress || spec.route_config.is_some() {
            self.notes.push(format!(
                "HTTPTrigger {name}: Meitner makes a second Ingress or HTTPRoute; then delete Fission's"
            ));
        }
    }

    fn check_queue(&mut self, trigger: &MessageQueueTrigger) {
        let name = trigger.name_any();
        let kind = trigger.spec.message_queue_type.as_str();
        if !queue::is_supported(kind) {
            self.gaps.push(format!("MessageQueueTrigger {name}: {}", queue::unsupported(kind)));
        } else if !trigger.spec.reads_store() && trigger.spec.mqtkind != "keda" {
            self.notes.push(format!("MessageQueueTrigger {name}: it needs kafka.brokers in Meitner's chart"));
        }
    }

    fn check_store(&mut self, objects: &Bundle, router: Option<&Deployment>) {
        if !uses_store(objects) {
            return;
        }
        self.gaps.extend(unfinished_runs(objects));
        if router.is_some_and(|router| variable(router, "MEITNER_STORE_URL").is_none_or(str::is_empty)) {
            self.gaps.push("background calls, topics, state and workflows need statestore in Meitner's chart".into());
        }
        if objects.functions.iter().any(|function| function.spec.state_settings().is_some()) {
            self.gaps.push("functions have state, and its keys in Fission's store are not copied".into());
        }
        self.notes.push("the calls, events and dead letters that wait in Fission's store are not copied".into());
    }

    fn check_settings(&mut self, fission: &Fission, router: Option<&Deployment>) {
        let mode = fission.setting("FISSION_TENANCY_MODE").unwrap_or_default();
        if !matches!(mode, "" | "static") {
            self.gaps
                .push(format!("Fission's tenancy.mode is {mode}, in which it cannot be told to leave a namespace"));
        }
        let meitner_checks_tokens = router.is_some_and(|router| variable(router, "JWT_SIGNING_KEY").is_some());
        if fission.setting("AUTHENTICATION_ENABLED") == Some("true") && !meitner_checks_tokens {
            self.gaps.push("Fission's router needs tokens; set authentication.enabled in Meitner's chart too".into());
        }
        if let Some(hosts) = fission.setting("FETCHER_ALLOW_INSECURE_REGISTRIES").filter(|hosts| !hosts.is_empty()) {
            self.notes
                .push(format!("Fission pulls from {hosts} by plain HTTP; set fetcher.allowInsecureRegistries too"));
        }
        for name in ["FISSION_FUNCTION_NAMESPACE", "FISSION_BUILDER_NAMESPACE"] {
            if let Some(other) = fission.setting(name).filter(|other| !other.is_empty()) {
                self.notes.push(format!("Fission may have pods in {other}, which are left for you to delete"));
            }
        }
    }
}

/// Whether any of these objects keeps something in its platform's durable store.
fn uses_store(objects: &Bundle) -> bool {
    objects.functions.iter().any(|it| it.spec.state_settings().is_some() || it.spec.invocation_settings().is_some())
        || objects.http_triggers.iter().any(|trigger| trigger.spec.is_async())
        || objects.message_queue_triggers.iter().any(|trigger| trigger.spec.reads_store())
        || !objects.workflows.is_empty()
        || !objects.workflow_runs.is_empty()
}

/// A gap for each WorkflowRun that has not ended. Its place is known only to the store in which it began.
fn unfinished_runs(objects: &Bundle) -> Vec<String> {
    let unfinished =
        objects.workflow_runs.iter().filter(|run| run.status.as_ref().is_none_or(|status| !status.phase.is_finished()));
    unfinished.map(|run| format!("WorkflowRun {} has not ended; wait for that, or cancel it", run.name_any())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fission::tests::deployment;

    fn fission(variables: &[(&str, &str)]) -> Fission {
        Fission { namespace: "fission".into(), deployments: vec![deployment("fission", 1, variables)] }
    }

    fn survey_of(kind: Kind, spec: Value) -> Survey {
        let mut inventory = Inventory::default();
        inventory.objects.push(kind.parse(json!({"metadata": {"name": "a"}, "spec": spec})).unwrap());
        Survey::to_meitner(&inventory, &fission(&[]), None)
    }

    #[test]
    fn what_would_not_run_is_a_gap() {
        let calls = json!({"name": "f"});
        for (kind, spec, cause) in [
            (Kind::TimeTrigger, json!({"functionref": calls, "cron": "@reboot"}), "TimeTrigger a: spec.cron"),
            (Kind::HTTPTrigger, json!({"functionref": {"name": "f", "alias": "prod"}, "prefix": "/"}), "aliases"),
            (Kind::WorkflowRun, json!({"workflowRef": "order"}), "WorkflowRun a has not ended"),
            (Kind::MessageQueueTrigger, json!({"functionref": calls, "topic": "t", "messageQueueType": "sqs"}), "sqs"),
        ] {
            let survey = survey_of(kind, spec);
            assert!(matches!(&survey.gaps[..], [gap] if gap.contains(cause)), "{survey:?}");
        }
    }

    #[test]
    fn what_would_run_differently_is_a_note() {
        let survey =
            survey_of(Kind::HTTPTrigger, json!({"functionref": {"name": "f"}, "prefix": "/", "createingress": true}));
        assert_eq!((survey.objects, survey.gaps.len(), survey.notes.len()), (1, 0, 1));
    }

    #[test]
    fn a_topic_needs_meitners_store_and_no_kafka() {
        let spec = json!({"functionref": {"name": "f"}, "topic": "t", "messageQueueType": "statestore"});
        let mut inventory = Inventory::default();
        inventory
            .objects
            .push(Kind::MessageQueueTrigger.parse(json!({"metadata": {"name": "a"}, "spec": spec})).unwrap());
        let survey = |url| {
            let router = deployment("meitner", 1, &[("MEITNER_STORE_URL", url)]);
            let Survey { gaps, notes, .. } = Survey::to_meitner(&inventory, &fission(&[]), Some(&router));
            (gaps.len(), notes.len())
        };
        assert_eq!([survey("http://storagesvc"), survey("")], [(0, 1), (1, 1)]);
    }

    #[test]
    fn a_package_that_was_built_to_an_image_is_no_gap_and_is_pulled_if_it_is_used() {
        let spec =
            json!({"source": {"literal": "YQ=="}, "deployment": {"type": "oci", "oci": {"image": "r.test/a:1"}}});
        let mut inventory = Inventory::default();
        for name in ["used", "unused"] {
            let package = json!({"metadata": {"name": name}, "spec": spec, "status": {"buildstatus": "succeeded"}});
            inventory.packages.push(serde_json::from_value(package).unwrap());
        }
        assert!(Survey::to_meitner(&inventory, &fission(&[]), None).gaps.is_empty());
        let function = json!({"metadata": {"name": "f"}, "spec": {"package": {"packageref": {"name": "used"}}}});
        inventory.objects.functions.push(serde_json::from_value(function).unwrap());
        assert_eq!(inventory.images_to_pull(), ["used"]);
    }

    #[test]
    fn a_router_that_needs_tokens_is_not_replaced_by_an_open_one() {
        let fission = fission(&[("AUTHENTICATION_ENABLED", "true")]);
        let gaps = |variables| {
            Survey::to_meitner(&Inventory::default(), &fission, Some(&deployment("meitner", 1, variables))).gaps
        };
        assert_eq!(gaps(&[]).len(), 1);
        assert!(gaps(&[("JWT_SIGNING_KEY", "")]).is_empty());
    }

    #[test]
    fn a_running_build_stops_only_the_way_there_and_a_repository_the_way_back() {
        let package = json!({"metadata": {"name": "a"}, "spec": {"source": {"url": "https://example.com/a.zip"}}});
        let inventory = Inventory { packages: vec![serde_json::from_value(package).unwrap()], ..Inventory::default() };
        let there = Survey::to_meitner(&inventory, &fission(&[]), None);
        assert_eq!(there.gaps, ["Package a is being built; wait for that to end"]);
        let back = Survey::to_fission(&inventory, &["shop".into()]);
        assert_eq!(back.gaps, ["Repository shop exists; deleting it leaves its objects"]);
    }
}
