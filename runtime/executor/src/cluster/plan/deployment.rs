//! The pods of newdeploy and container functions, which a Deployment runs.

use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use meitner_catalog::ServedFunction;
use meitner_cluster::podspec::merge;
use meitner_crds::{Environment, names};
use meitner_wire::claim::Location;
use meitner_wire::fetcher::{Flags, PORT, READINESS_PATH, Startup};
use serde_json::json;

use super::draft::{Draft, copy_of, finish};
use super::{Payload, Plan, Planner, PodPlan, Tenancy, runnable, short};
use crate::StartError;
use crate::backend::Sharing;
use crate::cluster::labels;
use crate::cluster::template::{Template, shared_mounts};

const LITERAL_DIR: &str = "/archive";

impl Planner {
    pub(super) fn plan_container(&self, served: &ServedFunction) -> Result<Plan, StartError> {
        let template = Template::of_container(&served.function);
        let draft = self.resolve(template, &served.target.namespace, served.release.as_deref())?;
        let inputs = draft.digest.clone();
        let pods = deployment_pods(served, &inputs, draft);
        Ok(Plan { function: served.clone(), inputs, sharing: Sharing::Scaled, pods, archive_id: None, payload: None })
    }

    pub(super) fn plan_deployment(
        &self,
        served: &ServedFunction,
        environment: &Environment,
        mut payload: Payload,
        loaded: &str,
        archive_id: Option<String>,
    ) -> Result<Plan, StartError> {
        runnable(environment)?;
        let namespace = &served.target.namespace;
        let mut template = Template::of_environment(environment);
        template.add_own_settings(&served.function);
        template.mount_files(&served.function);
        let mut draft = self.resolve(template, namespace, served.release.as_deref())?;
        let inputs = short(&(&draft.digest, loaded));
        let mut mounts = shared_mounts();
        if let (None, Ok((archive, digest))) = (&payload.location, &payload.code.deployment) {
            let binary_data = Some([("archive".to_owned(), ByteString(archive.literal.0.clone()))].into());
            let copy = copy_of(namespace, "archive", digest, ConfigMap { binary_data, ..ConfigMap::default() });
            merge(
                &mut draft.template.spec,
                &json!({"volumes": [{"name": "meitner-archive", "configMap": {"name": copy.name_any()}}]}),
            );
            mounts
                .as_array_mut()
                .into_iter()
                .for_each(|all| all.push(json!({"name": "meitner-archive", "mountPath": LITERAL_DIR})));
            draft.copies.push(copy);
            payload.location = Some(Location::File(format!("{LITERAL_DIR}/archive").into()));
        }
        (payload.secrets, payload.configs) = Default::default();
        let startup = Some(Startup::Inline(json!(payload.claim(served, &inputs, Tenancy::Single)).to_string()));
        self.fetcher.add_to(&mut draft.template.spec, &Flags { startup, ..Flags::default() }, mounts);
        let probe = json!({"httpGet": {"path": READINESS_PATH, "port": PORT}, "periodSeconds": 1, "timeoutSeconds": 3});
        merge(&mut draft.template.spec, &json!({"containers": [{"name": "fetcher", "readinessProbe": probe}]}));
        draft.template.annotations.extend(archive_id.clone().map(|id| (names::ARCHIVE.to_owned(), id)));
        let pods = deployment_pods(served, &inputs, draft);
        Ok(Plan { function: served.clone(), inputs, sharing: Sharing::Scaled, pods, archive_id, payload: None })
    }
}

fn deployment_pods(served: &ServedFunction, inputs: &str, mut draft: Draft) -> Arc<PodPlan> {
    let (target, executor) = (&served.target, served.function.spec.executor().to_string());
    let name = format!("{executor}-{:.36}-{:.10}", target.name, short(&(target, inputs)));
    draft.template.labels.extend([
        (labels::EXECUTOR.into(), executor),
        (labels::FUNCTION_NAME.into(), target.name.clone()),
        ("functionNamespace".into(), target.namespace.clone()),
        (labels::DEPLOYMENT.into(), name.clone()),
    ]);
    draft.template.labels.extend(labels::preview_of(served).map(|preview| (names::SANDBOX.into(), preview.into())));
    draft.template.annotations.extend(labels::identity(target, inputs));
    draft.template.spec["restartPolicy"] = json!("Always");
    finish(target.namespace.clone(), name, draft, Tenancy::Single)
}
