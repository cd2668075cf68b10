//! The rules of each kind.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::ObjectMeta;
use meitner_wire::wasm::HostPattern;
use serde::Serialize;
use serde_json::json;

use super::text::{is_data_key, is_dns_label, is_host_name, is_label_value, is_qualified_name, is_subdomain};
use super::{MAX_STANDING_PODS, Validate, Violations, escape, pod, secret_names};
use crate::route::RoutePath;
use crate::schedule::Schedule;
use crate::{
    Archive, Builder, CanaryConfig, Environment, ExecutorType, Function, FunctionReference, HTTPTrigger,
    KubernetesWatchTrigger, MessageQueueTrigger, Package, ReferenceKind, Repository, TimeTrigger, duration, names,
};

const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"];
const ROUTER_PATHS: [&str; 4] = ["/router-healthz", "/readyz", "/_version", "/auth/login"];
const NAME_HINT: &str = "use lower-case letters, digits and dashes";

impl Validate for Environment {
    fn check(&self, found: &mut Violations) {
        metadata(&self.metadata, is_dns_label, found);
        let spec = &self.spec;
        if !(0..=3).contains(&spec.version) {
            found.add("/spec/version", "the version must be 1, 2 or 3");
        }
        if spec.poolsize < 0 {
            found.add("/spec/poolsize", "poolsize cannot be negative");
        }
        if spec.poolsize > MAX_STANDING_PODS {
            found.add("/spec/poolsize", format!("poolsize may be at most {MAX_STANDING_PODS}"));
        }
        if spec.runtime_image().is_none() && spec.builder.image.is_empty() {
            found.add("/spec/runtime/image", "the Environment has no runtime image").hint("set spec.runtime.image");
        }
        pod::resources(&spec.resources.0, "/spec/resources", found);
        pod::container(&spec.runtime.container.0, "/spec/runtime/container", found);
        pod::pod_spec(&spec.runtime.podspec.0, "/spec/runtime/podspec", found);
        spec.builder.check(found);
        no_platform_key(&spec.runtime, "/spec/runtime", found);
    }
}

impl Validate for Builder {
    fn check(&self, found: &mut Violations) {
        pod::container(&self.container.0, "/spec/builder/container", found);
        pod::pod_spec(&self.podspec.0, "/spec/builder/podspec", found);
        no_platform_key(self, "/spec/builder", found);
        build_command(&self.command, "/spec/builder/command", found);
    }
}

impl Validate for Package {
    fn check(&self, found: &mut Violations) {
        build_command(&self.spec.buildcmd, "/spec/buildcmd", found);
        archive(&self.spec.source, "/spec/source", found);
        archive(&self.spec.deployment, "/spec/deployment", found);
        if self.spec.source.is_empty() && self.spec.deployment.is_empty() {
            found.add("/spec", "the Package has neither a source nor a deployment");
        }
    }
}

fn archive(archive: &Archive, at: &str, found: &mut Violations) {
    if !archive.oci.is_empty() && archive.url.is_empty() && archive.literal.0.is_empty() {
        found.add(format!("{at}/oci"), "OCI archives are not supported").hint("use a container function");
    }
    let scheme = archive.url.split_once("://").map(|(scheme, _)| scheme);
    if !archive.url.is_empty() && !matches!(scheme, Some("http" | "https" | "archive")) {
        found.add(format!("{at}/url"), "the URL must begin with archive://, https:// or http://");
    }
    let sum = &archive.checksum.sum;
    if !sum.is_empty() && (sum.len() != 64 || !sum.bytes().all(|byte| byte.is_ascii_hexdigit())) {
        found.add(format!("{at}/checksum/sum"), "the checksum must be a SHA-256, as 64 hex digits");
    }
}

fn build_command(command: &str, at: &str, found: &mut Violations) {
    if let Some(character) = meitner_wire::fetcher::shell_syntax(command) {
        let message = format!("the build command may not contain {character:?}");
        found.add(at, message).hint("it runs without a shell, so put it in a script");
    }
}

impl Validate for Function {
    fn check(&self, found: &mut Violations) {
        metadata(&self.metadata, is_dns_label, found);
        let spec = &self.spec;
        pod::resources(&spec.resources.0, "/spec/resources", found);
        pod::pod_spec(&spec.podspec.0, "/spec/podspec", found);
        no_platform_key(&json!([spec.podspec, spec.env, spec.env_from]), "/spec", found);
        if spec.executor() == ExecutorType::Container {
            if spec.container_port().is_none() {
                let hint = "set podspec.containers[0].image and podspec.containers[0].ports[0].containerPort";
                found.add("/spec/podspec", "a container function needs an image and a port").hint(hint);
            }
        } else {
            if spec.environment.name.is_empty() && !spec.is_wasm() {
                found.add("/spec/environment", "the Function names no Environment");
            }
            if spec.package.packageref.name.is_empty() {
                let hint = "set package.subpath, or package.packageref.name";
                found.add("/spec/package", "the Function names no code").hint(hint);
            }
        }
        scale(self, found);
        references(self, found);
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

fn scale(function: &Function, found: &mut Violations) {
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

fn references(function: &Function, found: &mut Violations) {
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
            found.add(format!("{at}/name"), format!("{:?} is not a valid name", mount.name)).hint(NAME_HINT);
        }
        if mount.name == names::INTERNAL_AUTH_SECRET {
            found.add(format!("{at}/name"), PLATFORM_KEY);
        }
        if mount.mount_path.starts_with('/') || mount.mount_path.split('/').any(|part| part == "..") {
            found.add(format!("{at}/mountPath"), "mountPath must be relative, with no `..`");
        }
    }
}

const PLATFORM_KEY: &str = "the Secret fission-internal-auth is the platform's key, which no function may read";

fn no_platform_key(part: &impl Serialize, at: &str, found: &mut Violations) {
    if secret_names(&json!(part)).contains(&names::INTERNAL_AUTH_SECRET) {
        found.add(at, PLATFORM_KEY);
    }
}

impl Validate for HTTPTrigger {
    fn check(&self, found: &mut Violations) {
        metadata(&self.metadata, is_subdomain, found);
        let spec = &self.spec;
        function_reference(&spec.functionref, true, found);
        let (at, path) = match spec.prefix.as_str() {
            "" => ("/spec/relativeurl", spec.relativeurl.as_str()),
            prefix => ("/spec/prefix", prefix),
        };
        match spec.route() {
            Err(error) => _ = found.add(at, error.to_string()),
            Ok(_) if !path.starts_with('/') || path.split('/').any(|part| part == "..") => {
                found.add(at, "the path must begin with / and have no `..`");
            }
            Ok(_) if is_routers_path(path) && !is_host_name(&spec.host) => {
                found.add(at, format!("{path} belongs to the router")).hint("give the route a host name to use it");
            }
            Ok(route) => {
                if let (RoutePath::Exact(_), Err(error)) = (&route.path, route.path.expression()) {
                    found.add(at, error.to_string());
                }
                for method in route.methods.iter().filter(|method| !METHODS.contains(&method.as_str())) {
                    let at = if spec.method.eq_ignore_ascii_case(method) { "/spec/method" } else { "/spec/methods" };
                    found.add(at, format!("{method} is not an HTTP method"));
                }
            }
        }
        if !spec.host.is_empty() && (spec.host.contains('@') || spec.host.parse::<http::uri::Authority>().is_err()) {
            found.add("/spec/host", format!("{:?} is not a host", spec.host)).hint("leave out the scheme and path");
        }
        if let Some(cors) = &spec.cors_config {
            if cors.allow_credentials && cors.allow_origins.iter().any(|origin| origin == "*") {
                found.add("/spec/corsConfig/allowCredentials", "the origin * cannot be given credentials");
            }
            if let (false, Err(error)) = (cors.max_age.is_empty(), duration::parse(&cors.max_age)) {
                found.add("/spec/corsConfig/maxAge", error.to_string());
            }
        }
        if let Some(config) = &spec.route_config {
            if !matches!(config.provider.as_str(), "" | "ingress" | "gateway") {
                found.add("/spec/routeConfig/provider", "the provider must be ingress or gateway");
            }
            if config.provider == "gateway" && config.gateway.as_ref().is_none_or(|it| it.parent_refs.is_empty()) {
                found.add("/spec/routeConfig", "a gateway route needs gateway.parentRefs");
            }
        }
    }
}

fn is_routers_path(path: &str) -> bool {
    ROUTER_PATHS.contains(&path) || path.starts_with("/fission-function/")
}

fn function_reference(reference: &FunctionReference, takes_weights: bool, found: &mut Violations) {
    let weights = || reference.functionweights.values();
    match reference.kind {
        ReferenceKind::Name if reference.name.is_empty() => {
            found.add("/spec/functionref", "the trigger names no function").hint("set functionref.name");
        }
        ReferenceKind::Weights if !takes_weights => {
            found.add("/spec/functionref/type", "only an HTTPTrigger takes weights");
        }
        ReferenceKind::Weights if weights().any(|weight| *weight < 0) || weights().all(|weight| *weight == 0) => {
            found.add("/spec/functionref/functionweights", "weights cannot be negative, and one must be positive");
        }
        _ => {}
    }
}

impl Validate for TimeTrigger {
    fn check(&self, found: &mut Violations) {
        metadata(&self.metadata, is_subdomain, found);
        function_reference(&self.spec.functionref, false, found);
        if self.spec.cron.is_empty() {
            found.add("/spec/cron", "the TimeTrigger has no schedule");
        } else if let Err(error) = self.spec.cron.parse::<Schedule>() {
            found.add("/spec/cron", error.to_string());
        }
        let (method, subpath) = (&self.spec.method, &self.spec.subpath);
        if !method.is_empty() && !METHODS.contains(&method.to_uppercase().as_str()) {
            found.add("/spec/method", format!("{method} is not an HTTP method"));
        }
        if format!("/{subpath}").parse::<http::uri::PathAndQuery>().is_err() {
            found.add("/spec/subpath", format!("{subpath:?} is not a path")).hint("percent-encode spaces and the like");
        }
    }
}

impl Validate for MessageQueueTrigger {
    fn check(&self, found: &mut Violations) {
        metadata(&self.metadata, is_subdomain, found);
        function_reference(&self.spec.functionref, false, found);
        pod::pod_spec(&self.spec.podspec.0, "/spec/podspec", found);
        if self.spec.topic.is_empty() {
            found.add("/spec/topic", "the trigger names no topic");
        }
        for (field, topic) in [("respTopic", &self.spec.resp_topic), ("errorTopic", &self.spec.error_topic)] {
            if !topic.is_empty() && *topic == self.spec.topic {
                found.add(format!("/spec/{field}"), "the trigger would read what it writes, for ever");
            }
        }
        if self.spec.secret == names::INTERNAL_AUTH_SECRET {
            found.add("/spec/secret", PLATFORM_KEY);
        }
    }
}

impl Validate for KubernetesWatchTrigger {
    fn check(&self, found: &mut Violations) {
        metadata(&self.metadata, is_subdomain, found);
        function_reference(&self.spec.functionref, false, found);
        if !["pod", "service", "replicationcontroller", "job"].contains(&self.spec.kind.to_lowercase().as_str()) {
            found.add("/spec/type", "the type must be pod, service, replicationcontroller or job");
        }
        let (own, watched) = (self.metadata.namespace.as_deref().unwrap_or_default(), &self.spec.namespace);
        if !watched.is_empty() && watched != own {
            found.add("/spec/namespace", format!("a trigger in {own} cannot watch {watched}"));
        }
        labels(&self.spec.labelselector, "/spec/labelselector", found);
    }
}

impl Validate for CanaryConfig {
    fn check(&self, found: &mut Violations) {
        metadata(&self.metadata, is_subdomain, found);
        if let (false, Err(error)) = (self.spec.duration.is_empty(), duration::parse(&self.spec.duration)) {
            found.add("/spec/duration", error.to_string());
        }
        if self.spec.newfunction == self.spec.oldfunction {
            found.add("/spec/newfunction", "newfunction and oldfunction must name two functions");
        }
        for (field, value) in
            [("weightincrement", self.spec.weightincrement), ("failurethreshold", self.spec.failurethreshold)]
        {
            if !(0..=100).contains(&value) {
                found.add(format!("/spec/{field}"), format!("{field} must be between 0 and 100"));
            }
        }
    }
}

/// The schema refuses all of this too, but an object may be older than its schema.
impl Validate for Repository {
    fn check(&self, found: &mut Violations) {
        let spec = &self.spec;
        let durations = [
            ("/spec/interval", spec.interval.as_ref()),
            ("/spec/builds/timeout", spec.builds.timeout.as_ref()),
            ("/spec/previews/ttl", spec.previews.ttl.as_ref()),
            ("/spec/autoRollback/window", spec.auto_rollback.as_ref().and_then(|policy| policy.window.as_ref())),
        ];
        for (at, text) in durations {
            if let Some(Err(error)) = text.map(|text| duration::parse(text)) {
                found.add(at, error.to_string());
            }
        }
    }
}

impl Validate for ConfigMap {
    fn check(&self, found: &mut Violations) {
        metadata(&self.metadata, is_subdomain, found);
        let text = self.data.iter().flatten().map(|(key, _)| ("data", key));
        let binary = self.binary_data.iter().flatten().map(|(key, _)| ("binaryData", key));
        for (field, key) in text.chain(binary).filter(|(_, key)| !is_data_key(key)) {
            let message = format!("{key:?} is not a valid key");
            found.add(format!("/{field}/{}", escape(key)), message).hint("use letters, digits, `-`, `_` and `.`");
        }
    }
}

fn metadata(metadata: &ObjectMeta, is_valid_name: fn(&str) -> bool, found: &mut Violations) {
    let name = metadata.name.as_deref().unwrap_or_default();
    if !is_valid_name(name) {
        found.add("/metadata/name", format!("{name:?} is not a valid name")).hint(NAME_HINT);
    }
    metadata.labels.iter().for_each(|all| labels(all, "/metadata/labels", found));
    for (key, _) in metadata.annotations.iter().flatten().filter(|(key, _)| !is_qualified_name(&key.to_lowercase())) {
        found.add(format!("/metadata/annotations/{}", escape(key)), format!("{key:?} is not a valid annotation"));
    }
}

fn labels(labels: &BTreeMap<String, String>, at: &str, found: &mut Violations) {
    for (key, value) in labels.iter().filter(|(key, value)| !is_qualified_name(key) || !is_label_value(value)) {
        found.add(format!("{at}/{}", escape(key)), format!("{key}={value} is not a valid label"));
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::Value;

    use super::*;

    fn refused<K: Validate + DeserializeOwned>(spec: Value) -> Vec<String> {
        let object: K = serde_json::from_value(json!({"metadata": {"name": "a"}, "spec": spec})).unwrap();
        object.violations().into_iter().map(|violation| violation.pointer).collect()
    }

    #[test]
    fn a_mistyped_pool_size_is_refused() {
        let with_pool = |size: i32| refused::<Environment>(json!({"runtime": {"image": "a"}, "poolsize": size}));
        assert!(with_pool(MAX_STANDING_PODS).is_empty());
        assert_eq!(with_pool(i32::MAX), ["/spec/poolsize"]);
    }

    #[test]
    fn a_repository_names_each_duration_that_is_too_long() {
        let spec = json!({"interval": "2562047788015215h", "builds": {"timeout": "2562047788015215h"}});
        assert_eq!(refused::<Repository>(spec), ["/spec/interval", "/spec/builds/timeout"]);
    }

    #[test]
    fn the_routers_paths_are_free_under_a_host_name() {
        let at = |host| {
            refused::<HTTPTrigger>(json!({"relativeurl": "/readyz", "host": host, "functionref": {"name": "f"}}))
        };
        assert!(at("shop.example.com").is_empty());
        for host in ["", "10.244.0.7:8888", "[::1]:8888"] {
            assert_eq!(at(host), ["/spec/relativeurl"], "{host}");
        }
    }
}
