//! The fields that are accepted and have no effect, for `meitner check` and for each object's status.
//!
//! Each `ignored_fields` names the fields that are set, as dotted paths below `spec`. A field that works elsewhere
//! is not named while it has the default that the `fission` CLI writes, such as `concurrency: 500` on a Deployment.

use crate::{
    CanaryConfigSpec, EnvironmentSpec, ExecutorType, FunctionReference, FunctionSpec, HTTPTriggerSpec,
    KubernetesWatchTriggerSpec, MessageQueueTriggerSpec, PackageSpec, ReferenceKind, TimeTriggerSpec,
};

/// The names of those fields whose condition holds.
fn named(fields: impl IntoIterator<Item = (&'static str, bool)>) -> Vec<&'static str> {
    fields.into_iter().filter(|(_, is_ignored)| *is_ignored).map(|(name, _)| name).collect()
}

impl FunctionSpec {
    /// The fields that are set and that its executor does not act on.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        let is_pooled = self.executor() == ExecutorType::Poolmgr;
        let is_container = self.executor() == ExecutorType::Container;
        let has_deployment = !is_pooled && !self.is_wasm();
        let has_resources = self.resources.0.values().any(|side| side.as_object().is_some_and(|it| !it.is_empty()));
        let strategy = &self.invoke_strategy.execution_strategy;
        let has_cpu_target = !matches!(strategy.target_cpu_percent, 0 | 80);
        named([
            ("tool", !self.tool.is_empty()),
            ("versioning", !self.versioning.is_empty()),
            ("state", !self.state.is_empty()),
            ("invocation", !self.invocation.is_empty()),
            ("provisionedConcurrency", !self.provisioned_concurrency.is_empty()),
            ("resources", is_pooled && has_resources),
            ("allowedHosts", !self.is_wasm() && !self.allowed_hosts.is_empty()),
            ("podspec", !has_deployment && !self.podspec.is_empty()),
            ("onceOnly", !is_pooled && self.once_only),
            ("retainPods", !is_pooled && self.retain_pods > 0),
            ("concurrency", has_deployment && !matches!(self.concurrency, 0 | 500)),
            ("requestsPerPod", has_deployment && self.requests_per_pod > 1),
            ("environment", is_container && !self.environment.name.is_empty()),
            ("package", is_container && !self.package.packageref.name.is_empty()),
            ("InvokeStrategy.ExecutionStrategy.MinScale", !has_deployment && strategy.min_scale > 0),
            ("InvokeStrategy.ExecutionStrategy.MaxScale", !has_deployment && strategy.max_scale > 1),
            ("InvokeStrategy.ExecutionStrategy.TargetCPUPercent", !has_deployment && has_cpu_target),
            ("InvokeStrategy.ExecutionStrategy.hpaMetrics", !has_deployment && !strategy.hpa_metrics.is_empty()),
            ("InvokeStrategy.ExecutionStrategy.hpaBehavior", !has_deployment && !strategy.hpa_behavior.is_empty()),
        ])
    }
}

impl EnvironmentSpec {
    /// The fields that are set and have no effect.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        let is_size_overruled = i64::from(self.poolsize) != i64::from(self.pool_size());
        named([("poolsize", is_size_overruled && !matches!(self.poolsize, 0 | 3))])
    }
}

impl PackageSpec {
    /// The fields that are set and have no effect.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        named([
            ("source.oci", !self.source.oci.is_empty()),
            ("deployment.oci", !self.deployment.oci.is_empty()),
            ("buildcmd", self.source.is_empty() && !self.buildcmd.is_empty()),
        ])
    }
}

impl FunctionReference {
    /// What every kind of trigger ignores in its `functionref`.
    fn ignored_fields(&self) -> Vec<&'static str> {
        named([
            ("functionref.alias", !self.alias.is_empty()),
            ("functionref.version", !self.version.is_empty()),
            ("functionref.name", self.kind == ReferenceKind::Weights && !self.name.is_empty()),
            ("functionref.functionweights", self.kind == ReferenceKind::Name && !self.functionweights.is_empty()),
        ])
    }
}

impl HTTPTriggerSpec {
    /// The fields that are set and have no effect. [`Self::ignored_annotations`] has the rest of what is left out.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        let ingress = &self.ingressconfig;
        let has_ingress_settings =
            !matches!(ingress.host.as_str(), "" | "*") || !ingress.tls.is_empty() || !ingress.annotations.is_empty();
        let uses_ingress_settings = self.createingress && self.route_config.is_none();
        let has_two_paths = !self.prefix.is_empty() && !self.relativeurl.is_empty() && self.relativeurl != self.prefix;
        let mut fields = named([
            ("invocationMode", !matches!(self.invocation_mode.as_str(), "" | "sync")),
            ("relativeurl", has_two_paths),
            ("keepPrefix", self.keep_prefix && self.prefix.is_empty()),
            ("ingressconfig", has_ingress_settings && !uses_ingress_settings),
        ]);
        if let Some(config) = &self.route_config {
            let is_gateway = config.provider == "gateway";
            fields.extend(named([
                ("routeConfig.tls", is_gateway && !config.tls.is_empty()),
                ("routeConfig.gateway", !is_gateway && config.gateway.is_some()),
            ]));
        }
        fields.extend(self.functionref.ignored_fields());
        fields
    }

    /// The annotations that its Ingress or HTTPRoute does not get, each as the field that holds it and its name.
    pub fn ignored_annotations(&self) -> Vec<(&'static str, &str)> {
        let (field, annotations) = match &self.route_config {
            Some(config) => ("routeConfig.annotations", &config.annotations),
            None => ("ingressconfig.annotations", &self.ingressconfig.annotations),
        };
        annotations.keys().filter(|name| is_unsafe_annotation(name)).map(|name| (field, name.as_str())).collect()
    }
}

/// Whether an annotation could run code in the ingress controller, or read Secrets of the router's namespace.
pub fn is_unsafe_annotation(name: &str) -> bool {
    let name = name.to_lowercase();
    ["snippet", "secret", "lua"].iter().any(|word| name.contains(word))
}

impl TimeTriggerSpec {
    /// The fields that are set and have no effect.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        self.functionref.ignored_fields()
    }
}

impl MessageQueueTriggerSpec {
    /// The fields that are set and have no effect.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        let mut fields = named([
            ("pollingInterval", self.polling_interval.is_some()),
            ("cooldownPeriod", self.cooldown_period.is_some()),
            ("minReplicaCount", self.min_replica_count.is_some()),
            ("maxReplicaCount", self.max_replica_count.is_some()),
            ("podspec", !self.podspec.is_empty()),
        ]);
        fields.extend(self.functionref.ignored_fields());
        fields
    }
}

impl KubernetesWatchTriggerSpec {
    /// The fields that are set and have no effect.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        self.functionref.ignored_fields()
    }
}

impl CanaryConfigSpec {
    /// The fields that are set and have no effect.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        named([("failureType", !matches!(self.failure_type.as_str(), "" | "status-code"))])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn ignored(kind: &str, spec: Value) -> Vec<&'static str> {
        match kind {
            "Environment" => from_value::<EnvironmentSpec>(spec).unwrap().ignored_fields(),
            "Package" => from_value::<PackageSpec>(spec).unwrap().ignored_fields(),
            "Function" => from_value::<FunctionSpec>(spec).unwrap().ignored_fields(),
            "HTTPTrigger" => from_value::<HTTPTriggerSpec>(spec).unwrap().ignored_fields(),
            "TimeTrigger" => from_value::<TimeTriggerSpec>(spec).unwrap().ignored_fields(),
            "MessageQueueTrigger" => from_value::<MessageQueueTriggerSpec>(spec).unwrap().ignored_fields(),
            "KubernetesWatchTrigger" => from_value::<KubernetesWatchTriggerSpec>(spec).unwrap().ignored_fields(),
            "CanaryConfig" => from_value::<CanaryConfigSpec>(spec).unwrap().ignored_fields(),
            _ => panic!("{kind} has no ignored_fields()"),
        }
    }

    /// Each field below `schema` that is documented as not acted on: its path, and an object that sets only it.
    fn documented(schema: &Value) -> Vec<(String, Value)> {
        let mut found = Vec::new();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            if field["description"].as_str().is_some_and(|text| text.replace('\n', " ").contains("not acted on")) {
                let sample = match field["type"].as_str() {
                    Some("string") => json!("async"),
                    Some("integer") => json!(1),
                    Some("boolean") => json!(true),
                    _ => json!({"key": "value"}),
                };
                found.push((name.clone(), json!({name: sample})));
            }
            for (path, inner) in documented(field) {
                found.push((format!("{name}.{path}"), json!({name: inner})));
            }
            assert_eq!(documented(&field["items"]), [], "the fields of {name}'s items have no dotted path");
        }
        found
    }

    #[test]
    fn every_field_that_is_documented_as_not_acted_on_is_named() {
        let mut seen = 0;
        for definition in crate::definitions::all() {
            let kind = definition["spec"]["names"]["kind"].as_str().unwrap();
            let schema = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
            for (path, spec) in documented(&schema["properties"]["spec"]) {
                assert_eq!(ignored(kind, spec), [path.as_str()], "{kind}");
                seen += 1;
            }
        }
        assert!(seen > 0, "no description says \"not acted on\"");
    }

    #[test]
    fn a_field_that_another_one_overrules_is_named() {
        let on = |executor| json!({"ExecutionStrategy": {"ExecutorType": executor}});
        let cases = [
            ("Function", json!({"InvokeStrategy": on("newdeploy"), "concurrency": 2}), "concurrency"),
            ("Function", json!({"InvokeStrategy": on("container"), "environment": {"name": "go"}}), "environment"),
            (
                "Function",
                json!({"InvokeStrategy": {"ExecutionStrategy": {"MinScale": 2}}}),
                "InvokeStrategy.ExecutionStrategy.MinScale",
            ),
            ("Environment", json!({"version": 2, "poolsize": 10}), "poolsize"),
            ("Package", json!({"buildcmd": "make", "deployment": {"url": "archive://a"}}), "buildcmd"),
            ("HTTPTrigger", json!({"prefix": "/a", "relativeurl": "/b"}), "relativeurl"),
            ("HTTPTrigger", json!({"ingressconfig": {"tls": "certificate"}}), "ingressconfig"),
            ("HTTPTrigger", json!({"routeConfig": {"gateway": {}}}), "routeConfig.gateway"),
            ("HTTPTrigger", json!({"functionref": {"functionweights": {"a": 1}}}), "functionref.functionweights"),
            ("CanaryConfig", json!({"failureType": "latency"}), "failureType"),
        ];
        for (kind, spec, field) in cases {
            assert_eq!(ignored(kind, spec), [field]);
        }
    }

    #[test]
    fn the_defaults_of_the_fission_cli_are_not_named() {
        let newdeploy = json!({"ExecutionStrategy": {"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 4}});
        let cases = [
            ("Function", json!({"InvokeStrategy": newdeploy, "concurrency": 500, "requestsPerPod": 1})),
            ("Function", json!({"InvokeStrategy": {"ExecutionStrategy": {"MaxScale": 1, "TargetCPUPercent": 80}}})),
            ("Environment", json!({"version": 1, "poolsize": 3})),
            ("HTTPTrigger", json!({"relativeurl": "/a", "ingressconfig": {"host": "*", "path": "/a"}})),
        ];
        for (kind, spec) in cases {
            assert_eq!(ignored(kind, spec), [""; 0]);
        }
    }
}
