//! What makes a Function valid, and what becomes of it in a Release.

use meitner_wire::wasm::HostPattern;
use serde_json::{Value, json};

use super::{ExecutorType, Function, FunctionSpec, site};
use crate::definitions::Definition;
use crate::deployable::{Deployable, has_all, names_where};
use crate::validate::{MAX_STANDING_PODS, Validate, Violations, common, is_dns_label, is_subdomain, pod, secret_names};
use crate::{FunctionCall, ParentField, PreviewScope, Raw, WorkflowStart, names};

/// The longest that a preview's pod stays idle, whatever its spec asks for.
const MAX_PREVIEW_IDLE_SECONDS: i32 = 120;

impl Deployable for Function {
    const PARENT: Option<ParentField> = None;

    fn definition() -> Option<Definition> {
        let has_code = "has(self.podspec) \
            || has(self.__package__) && has(self.__package__.packageref) && has(self.__package__.packageref.name)";
        let min_scale = json!({"MinScale": {"maximum": MAX_STANDING_PODS}});
        let definition = Definition::of::<Self>()
            .rule(has_code, "package.packageref.name is required, or podspec for a container function")
            .limit("InvokeStrategy", json!({"properties": {"ExecutionStrategy": {"properties": min_scale}}}))
            // The name alone would refuse one Secret at two paths.
            .merge_by("secrets", &["name", "mountPath"])
            .merge_by("configmaps", &["name", "mountPath"])
            .text_column("Environment", ".spec.environment.name")
            .text_column("Executor", ".spec.InvokeStrategy.ExecutionStrategy.ExecutorType")
            .column("Pods", "integer", ".status.activePods")
            .ready_columns();
        Some(definition)
    }

    fn is_complete(manifest: &Value) -> bool {
        if has_all(manifest, &["/spec/podspec/containers/0/image"]) {
            has_all(manifest, &["/spec/InvokeStrategy"])
        } else if manifest["spec"]["InvokeStrategy"]["ExecutionStrategy"]["ExecutorType"] == "wasm"
            || manifest["spec"]["static"].is_object()
        {
            has_all(manifest, &["/spec/package"])
        } else {
            has_all(manifest, &["/spec/environment", "/spec/package"])
        }
    }

    fn ignored_fields(&self) -> Vec<&'static str> {
        self.spec.ignored_fields()
    }

    fn calls(&self) -> Vec<FunctionCall<'_>> {
        let calls = ["onSuccess", "onFailure"].into_iter().filter_map(|field| {
            let name = self.spec.invocation.0.get(field)?["function"]["name"].as_str();
            let pointer = format!("/spec/invocation/{field}/function/name");
            Some(FunctionCall { function: name.filter(|name| !name.is_empty())?, pointer, is_key: false })
        });
        calls.collect()
    }

    fn starts(&self) -> Vec<WorkflowStart<'_>> {
        let starts = ["onSuccess", "onFailure"].into_iter().filter_map(|field| {
            let workflow = self.spec.invocation.0.get(field)?["workflow"].as_str().filter(|name| !name.is_empty())?;
            Some(WorkflowStart { workflow, pointer: format!("/spec/invocation/{field}/workflow") })
        });
        starts.collect()
    }

    fn for_preview(mut self, scope: &PreviewScope) -> Option<Self> {
        // Its secrets must be where production's code looks for them.
        let production = self.metadata.namespace.clone().unwrap_or_default();
        let paths = self.metadata.annotations.get_or_insert_default().entry(names::PATH_NAMESPACES.into());
        paths.and_modify(|others| *others = format!("{others},{production}")).or_insert(production);

        // An idle preview has no pods.
        let spec = &mut self.spec;
        spec.retain_pods = 0;
        spec.invoke_strategy.execution_strategy.min_scale = 0;
        spec.idletimeout = spec.idletimeout.map(|seconds| seconds.min(MAX_PREVIEW_IDLE_SECONDS));

        // The installation's Kafka is production's.
        for destination in spec.invocation.0.values_mut().filter(|it| it["topic"]["messageQueueType"] == "kafka") {
            *destination = Value::Null;
        }

        if scope.fork {
            let reads_no_secret = |source: &Raw| secret_names(&source.0.clone().into()).is_empty();
            spec.secrets.clear();
            spec.env.retain(reads_no_secret);
            spec.env_from.retain(reads_no_secret);
        }
        Some(self)
    }
}

impl FunctionSpec {
    /// The fields that are set and that its executor does not act on.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        let is_static = self.is_static();
        let is_pooled = self.executor() == ExecutorType::Poolmgr && !is_static;
        let is_container = self.executor() == ExecutorType::Container;
        let has_deployment = !is_pooled && !self.is_hosted();
        let has_resources = self.resources.0.values().any(|side| side.as_object().is_some_and(|it| !it.is_empty()));
        let strategy = &self.invoke_strategy.execution_strategy;
        let has_cpu_target = !matches!(strategy.target_cpu_percent, 0 | 80);
        let has_backend = self.state.0.get("backend").is_some_and(|name| !name.is_null() && *name != "");
        let mut fields = names_where([
            ("tool", is_static && !self.tool.is_empty()),
            ("tool.alias", self.is_tool() && self.tool.0.get("alias").is_some_and(|alias| *alias != "")),
            ("versioning", !self.versioning.is_empty()),
            ("state", is_static && !self.state.is_empty()),
            ("state.backend", !is_static && has_backend),
            ("provisionedConcurrency", self.ignores_provisioning()),
            ("provisionedConcurrency.windows", self.ignores_a_window()),
            ("resources", (is_pooled || is_static) && has_resources),
            ("secrets", is_static && !self.secrets.is_empty()),
            ("configmaps", is_static && !self.configmaps.is_empty()),
            ("env", is_static && !self.env.is_empty()),
            ("envFrom", is_static && !self.env_from.is_empty()),
            ("allowedHosts", !self.is_wasm() && !self.allowed_hosts.is_empty()),
            ("podspec", !has_deployment && !self.podspec.is_empty()),
            ("onceOnly", !is_pooled && self.once_only),
            ("retainPods", !is_pooled && self.retain_pods > 0),
            ("concurrency", (has_deployment || is_static) && !matches!(self.concurrency, 0 | 500)),
            ("requestsPerPod", (has_deployment || is_static) && self.requests_per_pod > 1),
            ("environment", is_container && !self.environment.name.is_empty()),
            ("package", is_container && !self.package.packageref.name.is_empty()),
            ("InvokeStrategy.ExecutionStrategy.MinScale", !has_deployment && strategy.min_scale > 0),
            ("InvokeStrategy.ExecutionStrategy.MaxScale", !has_deployment && strategy.max_scale > 1),
            ("InvokeStrategy.ExecutionStrategy.TargetCPUPercent", !has_deployment && has_cpu_target),
            ("InvokeStrategy.ExecutionStrategy.hpaMetrics", !has_deployment && !strategy.hpa_metrics.is_empty()),
            ("InvokeStrategy.ExecutionStrategy.hpaBehavior", !has_deployment && !strategy.hpa_behavior.is_empty()),
        ]);
        let is_set = |destination: &str, field: &str| {
            let text = self.invocation.0.get(destination).and_then(|it| it["function"][field].as_str());
            text.is_some_and(|text| !text.is_empty())
        };
        fields.extend(names_where([
            ("invocation.onSuccess.function.alias", is_set("onSuccess", "alias")),
            ("invocation.onSuccess.function.version", is_set("onSuccess", "version")),
            ("invocation.onFailure.function.alias", is_set("onFailure", "alias")),
            ("invocation.onFailure.function.version", is_set("onFailure", "version")),
        ]));
        fields.extend(self.invalid_settings());
        fields
    }
}

impl Validate for Function {
    fn check(&self, found: &mut Violations) {
        common::metadata(&self.metadata, is_dns_label, found);
        let spec = &self.spec;
        pod::resources(&spec.resources.0, "/spec/resources", found);
        pod::pod_spec(&spec.podspec.0, "/spec/podspec", found);
        common::no_platform_key(&json!([spec.podspec, spec.env, spec.env_from]), "/spec", found);
        if spec.executor() == ExecutorType::Container {
            if spec.container_port().is_none() {
                let hint = "set podspec.containers[0].image and podspec.containers[0].ports[0].containerPort";
                found.add("/spec/podspec", "a container function needs an image and a port").hint(hint);
            }
        } else {
            if spec.environment.name.is_empty() && !spec.is_hosted() {
                found.add("/spec/environment", "the Function names no Environment");
            }
            if spec.package.packageref.name.is_empty() {
                let hint = "set package.subpath, or package.packageref.name";
                found.add("/spec/package", "the Function names no code").hint(hint);
            }
        }
        site::check(spec, found);
        check_scale(self, found);
        check_references(self, found);
        check_service_account(spec, found);
        for (index, variable) in spec.env.iter().enumerate() {
            let name = variable.0.get("name").and_then(|name| name.as_str()).unwrap_or_default();
            if name.is_empty() || name.contains(['=', '\0']) {
                found.add(format!("/spec/env/{index}"), format!("{name:?} is not the name of a variable"));
            }
            let sources = variable.0.get("valueFrom").and_then(|from| from.as_object());
            if spec.is_wasm()
                && sources.is_some_and(|all| all.contains_key("fieldRef") || all.contains_key("resourceFieldRef"))
            {
                found.add(
                    format!("/spec/env/{index}/valueFrom"),
                    "a wasm function has no pod of its own to take this from",
                );
            }
        }
        for (index, host) in spec.allowed_hosts.iter().enumerate().filter(|(_, it)| HostPattern::parse(it).is_none()) {
            let hint = "write api.example.com, *.example.com or db.example.com:8443";
            found.add(format!("/spec/allowedHosts/{index}"), format!("{host:?} is not a host")).hint(hint);
        }
    }
}

fn check_scale(function: &Function, found: &mut Violations) {
    const AT: &str = "/spec/InvokeStrategy/ExecutionStrategy";
    let strategy = &function.spec.invoke_strategy.execution_strategy;
    if strategy.executor_type == ExecutorType::Poolmgr {
        return;
    }
    if strategy.min_scale < 0 || strategy.max_scale < 0 || (1..strategy.min_scale).contains(&strategy.max_scale) {
        found.add(format!("{AT}/MinScale"), "MinScale must be between 0 and MaxScale");
    }
    if strategy.min_scale > MAX_STANDING_PODS {
        found.add(format!("{AT}/MinScale"), format!("MinScale may be at most {MAX_STANDING_PODS}"));
    }
    if !(0..=100).contains(&strategy.target_cpu_percent) {
        found.add(format!("{AT}/TargetCPUPercent"), "TargetCPUPercent must be between 0 and 100");
    }
}

fn check_service_account(spec: &FunctionSpec, found: &mut Violations) {
    const AT: &str = "/spec/serviceAccountName";
    let name = &spec.service_account_name;
    if name.is_empty() {
        return;
    }
    if !is_subdomain(name) {
        found.add(AT, format!("{name:?} is not a valid name")).hint(common::NAME_HINT);
    } else if spec.is_hosted() {
        found.add(AT, "a wasm function or a static site has no pod of its own to run as a service account");
    }
}

fn check_references(function: &Function, found: &mut Violations) {
    let spec = &function.spec;
    let own = function.metadata.namespace.as_deref().unwrap_or_default();
    let mut same_namespace = |at: String, namespace: &str| {
        if !namespace.is_empty() && namespace != own {
            found.add(at + "/namespace", format!("it is in {namespace}, and references cannot leave {own}"));
        }
    };
    same_namespace("/spec/environment".into(), &spec.environment.namespace);
    same_namespace("/spec/package/packageref".into(), &spec.package.packageref.namespace);
    let mounts = || {
        let lists = [("secrets", &spec.secrets), ("configmaps", &spec.configmaps)].into_iter();
        lists.flat_map(|(field, all)| all.iter().enumerate().map(move |(n, one)| (format!("/spec/{field}/{n}"), one)))
    };
    mounts().for_each(|(at, mount)| same_namespace(at, &mount.namespace));
    for (at, mount) in mounts() {
        if !is_subdomain(&mount.name) {
            found.add(format!("{at}/name"), format!("{:?} is not a valid name", mount.name)).hint(common::NAME_HINT);
        }
        if mount.name == names::INTERNAL_AUTH_SECRET {
            found.add(format!("{at}/name"), common::PLATFORM_KEY);
        }
        if mount.mount_path.starts_with('/') || mount.mount_path.split('/').any(|part| part == "..") {
            found.add(format!("{at}/mountPath"), "mountPath must be relative, with no `..`");
        }
    }
}
