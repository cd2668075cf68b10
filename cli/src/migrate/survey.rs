//! What a namespace holds, and what of that Meitner lacks.

use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use meitner_cluster::Namespaced;
use meitner_crds::validate::Validate;
use meitner_crds::{
    BuildState, CanaryConfig, Environment, Function, HTTPTrigger, KubernetesWatchTrigger, MessageQueueTrigger, Package,
    TimeTrigger, queue,
};

use super::Fission;

#[derive(Default)]
pub struct Survey {
    pub objects: usize,
    /// What would not run.
    pub gaps: Vec<String>,
    /// What would run differently.
    pub notes: Vec<String>,
    pub packages: Vec<Package>,
}

impl Survey {
    pub async fn of(client: &Client, fission: &Fission) -> anyhow::Result<Self> {
        let mut this = Self::default();
        this.kind::<Environment>(client).await?;
        this.kind::<TimeTrigger>(client).await?;
        this.kind::<KubernetesWatchTrigger>(client).await?;
        this.kind::<CanaryConfig>(client).await?;
        this.packages = this.kind(client).await?;
        for package in
            this.packages.iter().filter(|it| matches!(it.build_state(), BuildState::Pending | BuildState::Running))
        {
            this.gaps.push(format!("Package {} is being built; wait for that to end", package.name_any()));
        }
        for function in this.kind::<Function>(client).await? {
            let ignored = function.spec.ignored_fields().into_iter();
            this.notes.extend(ignored.map(|field| format!("Function {}: {field} has no effect", function.name_any())));
        }
        for trigger in this.kind::<HTTPTrigger>(client).await? {
            let (spec, name) = (&trigger.spec, trigger.name_any());
            if spec.invocation_mode == "async"
                || !spec.functionref.alias.is_empty()
                || !spec.functionref.version.is_empty()
            {
                this.gaps
                    .push(format!("HTTPTrigger {name}: asynchronous calls, aliases and versions are not supported"));
            }
            if spec.createingress || spec.route_config.is_some() {
                this.notes.push(format!(
                    "HTTPTrigger {name}: Meitner makes a second Ingress or HTTPRoute; then delete Fission's"
                ));
            }
        }
        for trigger in this.kind::<MessageQueueTrigger>(client).await? {
            let (kind, name) = (trigger.spec.message_queue_type.as_str(), trigger.name_any());
            if !queue::TYPES.contains(&kind) {
                this.gaps.push(format!("MessageQueueTrigger {name}: {}", queue::unsupported(kind)));
            } else if trigger.spec.mqtkind != "keda" {
                this.notes.push(format!("MessageQueueTrigger {name}: it needs kafka.brokers in Meitner's chart"));
            }
        }
        this.settings(fission);
        Ok(this)
    }

    async fn kind<K: Namespaced + Validate>(&mut self, client: &Client) -> anyhow::Result<Vec<K>> {
        let objects = Api::<K>::default_namespaced(client.clone()).list(&ListParams::default()).await?.items;
        self.objects += objects.len();
        let invalid = objects.iter().filter_map(|object| Some((object.name_any(), object.validate().err()?)));
        self.gaps.extend(invalid.map(|(name, why)| format!("{} {name}: {why}", K::kind(&()))));
        Ok(objects)
    }

    fn settings(&mut self, fission: &Fission) {
        if let Some(mode) = fission.setting("FISSION_TENANCY_MODE").filter(|mode| !matches!(*mode, "" | "static")) {
            self.gaps
                .push(format!("Fission's tenancy.mode is {mode}, in which it cannot be told to leave a namespace"));
        }
        for name in ["FISSION_FUNCTION_NAMESPACE", "FISSION_BUILDER_NAMESPACE"] {
            if let Some(other) = fission.setting(name).filter(|other| !other.is_empty()) {
                self.notes.push(format!("Fission may have pods in {other}, which are left for you to delete"));
            }
        }
    }
}
