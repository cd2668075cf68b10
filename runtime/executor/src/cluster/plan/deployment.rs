//! The pods of newdeploy and container functions, which a Deployment runs.

use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Container, HTTPGetAction, PodSpec, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use meitner_catalog::ServedFunction;
use meitner_cluster::podspec::{FETCHER, mount};
use meitner_crds::{Environment, names};
use meitner_wire::calls::{URL_VARIABLE, relay_url};
use meitner_wire::claim::Location;
use meitner_wire::fetcher::{Flags, READINESS_PATH, Startup};
use serde_json::json;

use super::draft::{Draft, copy_of};
use super::{Payload, Plan, Planner, PodPlan, Tenancy, check_runnable, short_digest};
use crate::StartError;
use crate::backend::Sharing;
use crate::cluster::labels;
use crate::cluster::template::{Template, config_map_volume, shared_mounts};

/// The volume, and its mount in the fetcher, that bring an archive which is a literal in its Package.
const LITERAL_VOLUME: &str = "meitner-archive";
const LITERAL_DIR: &str = "/archive";

impl Planner {
    pub(super) fn plan_container(&self, served: &ServedFunction) -> Result<Plan, StartError> {
        let template = Template::of_container(&served.function);
        let mut draft = self.resolve(template, &served.target.namespace, served.release.as_deref())?;
        draft.template.spec.default_variable(URL_VARIABLE, &self.calls.access(&served.grant()).url());
        let inputs = draft.digest.clone();
        let pods = deployment_pods(served, &inputs, draft);
        Ok(Plan {
            function: served.clone(),
            inputs,
            sharing: Sharing::Scaled,
            pods,
            archive_id: None,
            payload: None,
            waiting_pods: None,
        })
    }

    pub(super) fn plan_deployment(
        &self,
        served: &ServedFunction,
        environment: &Environment,
        mut payload: Payload,
    ) -> Result<Plan, StartError> {
        check_runnable(environment)?;
        let namespace = &served.target.namespace;
        let mut template = Template::of_environment(environment);
        template.add_own_settings(&served.function);
        template.add_state_variables(&served.function.spec);
        if template.has_read_only_root() {
            template.mount_tmp();
        }
        template.mount_files(&served.function);
        let mut draft = self.resolve(template, namespace, served.release.as_deref())?;
        let inputs = short_digest(&(&draft.digest, payload.digest()));
        let port = draft.template.fetcher_port();
        let spec = &mut draft.template.spec;
        let mut mounts = shared_mounts();
        if payload.location.is_none() {
            let binary_data = Some([("archive".to_owned(), ByteString(payload.code.archive.literal.0.clone()))].into());
            let data = ConfigMap { binary_data, ..ConfigMap::default() };
            let copy = copy_of(namespace, "archive", &payload.code.digest, data);
            spec.add_volumes([config_map_volume(LITERAL_VOLUME, &copy.name_any())]);
            mounts.push(mount(LITERAL_VOLUME, LITERAL_DIR));
            draft.copies.push(copy);
            payload.location = Some(Location::File(format!("{LITERAL_DIR}/archive").into()));
        }
        // The kubelet mounts these, as the claim is readable in the pod's spec.
        payload.secrets.clear();
        payload.configs.clear();
        payload.calls = Some(self.calls.access(&served.grant()));
        spec.default_variable(URL_VARIABLE, &relay_url());
        let startup = Some(Startup::Inline(json!(payload.claim(served, &inputs, Tenancy::Single)).to_string()));
        spec.add_fetcher(&self.fetcher, &Flags { startup, port, ..Flags::default() }, mounts);
        let fetcher =
            Container { name: FETCHER.into(), readiness_probe: Some(loaded_probe(port)), ..Container::default() };
        spec.merge(PodSpec { containers: vec![fetcher], ..PodSpec::default() });
        draft.template.stop_when_released();
        let archive_id = payload.archive_id;
        draft.template.annotations.extend(archive_id.clone().map(|id| (names::ARCHIVE.to_owned(), id)));
        let pods = deployment_pods(served, &inputs, draft);
        Ok(Plan {
            function: served.clone(),
            inputs,
            sharing: Sharing::Scaled,
            pods,
            archive_id,
            payload: None,
            waiting_pods: None,
        })
    }
}

/// Passes once the fetcher has loaded the function.
fn loaded_probe(port: u16) -> Probe {
    let get =
        HTTPGetAction { path: Some(READINESS_PATH.into()), port: IntOrString::Int(port.into()), ..Default::default() };
    Probe { http_get: Some(get), period_seconds: Some(1), timeout_seconds: Some(3), ..Probe::default() }
}

/// Names the Deployment, and labels its pods as instances of the function.
fn deployment_pods(served: &ServedFunction, inputs: &str, mut draft: Draft) -> Arc<PodPlan> {
    let target = &served.target;
    let executor = served.function.spec.executor().to_string();
    let name = format!("{executor}-{:.36}-{:.10}", target.name, short_digest(&(target, inputs)));
    draft.template.labels.extend([
        (labels::EXECUTOR.into(), executor),
        (labels::FUNCTION_NAME.into(), target.name.clone()),
        (labels::FUNCTION_NAMESPACE.into(), target.namespace.clone()),
        (labels::DEPLOYMENT.into(), name.clone()),
    ]);
    draft.template.labels.extend(labels::preview_of(served).map(|preview| (names::SANDBOX.into(), preview.into())));
    draft.template.annotations.extend(labels::identity(target, inputs));
    draft.template.spec.set_restart_policy("Always");
    draft.finish(target.namespace.clone(), name, Tenancy::Single)
}
