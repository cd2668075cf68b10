//! The manifests and the names of published routes. No I/O.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::networking::v1::{
    HTTPIngressPath, HTTPIngressRuleValue, IngressBackend, IngressRule, IngressServiceBackend, IngressSpec, IngressTLS,
    ServiceBackendPort,
};
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta};
use meitner_catalog::{Catalog, Key};
use meitner_crds::{GatewayConfig, HTTPTriggerSpec, RouteConfig, is_unsafe_annotation};
use meitner_wire::digest::sha256_of_json;
use serde_json::{Value, json};

use crate::cluster::labels;

/// Label: the namespace that a route is for.
const TRIGGER_NAMESPACE: &str = "triggerNamespace";
const ROUTER_SERVICE: &str = "router";
const ROUTER_PORT: i32 = 80;
/// The older way to choose an Ingress's controller, and still the only one on GKE.
const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Ingress,
    HttpRoute,
}

impl Kind {
    pub fn resource(self) -> ApiResource {
        ApiResource::from_gvk(&match self {
            Self::Ingress => GroupVersionKind::gvk("networking.k8s.io", "v1", "Ingress"),
            Self::HttpRoute => GroupVersionKind::gvk("gateway.networking.k8s.io", "v1", "HTTPRoute"),
        })
    }
}

/// The object that asks for a route, by its namespace and name.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Owner {
    Trigger(Key),
    /// A Repository, for its previews.
    Previews(Key),
}

impl Owner {
    fn namespace(&self) -> &str {
        let (Self::Trigger((namespace, _)) | Self::Previews((namespace, _))) = self;
        namespace
    }

    /// The name that its route gets unless another route has it.
    fn route_name(&self) -> String {
        match self {
            Self::Trigger((_, name)) => name.clone(),
            Self::Previews((namespace, repository)) => format!("{namespace}-{repository}-previews"),
        }
    }
}

/// An Ingress or an HTTPRoute that is wanted, before it has a name.
#[derive(Debug, PartialEq)]
pub struct Route {
    pub kind: Kind,
    pub owner: Owner,
    metadata: ObjectMeta,
    spec: Value,
}

/// A route as it is written.
pub struct NamedRoute {
    pub owner: Owner,
    pub manifest: Value,
    /// Tells whether an object is up to date. The manifest has it as an annotation.
    pub digest: String,
}

/// The routes of previews, and then those of triggers, oldest first. `class` is for Ingresses that choose none.
pub fn wanted(catalog: &Catalog, class: Option<&str>) -> Vec<Route> {
    let mut routes = Vec::new();
    for (repository, settings) in &catalog.preview_settings {
        let Some(config) = settings.route.clone() else { continue };
        let config = RouteConfig { hostnames: vec![format!("*.{}", settings.domain())], path: "/".into(), ..config };
        let spec = HTTPTriggerSpec { route_config: Some(config), ..HTTPTriggerSpec::default() };
        routes.extend(Route::of(Owner::Previews(repository.clone()), &spec, class));
    }
    // Admitting every trigger is costly, and in most installations none asks for a route.
    if catalog.http_triggers.values().all(|served| route_config(&served.trigger.spec).is_none()) {
        return routes;
    }
    for ((namespace, name), verdict) in catalog.routes() {
        if let Ok(served) = verdict {
            let owner = Owner::Trigger((namespace.clone(), name.clone()));
            routes.extend(Route::of(owner, &served.trigger.trigger.spec, class));
        }
    }
    routes
}

/// Gives each route of one kind a name of its own. The first to want a name gets it, as the oldest trigger does in
/// Fission, and later ones get their namespace appended.
///
/// The previews of `a-b/c` and of `a/b-c` want the same name, and have no age to go by. So the namespace whose object
/// is `present` keeps the name.
pub fn name_all(mut routes: Vec<&Route>, present: &[DynamicObject]) -> BTreeMap<String, NamedRoute> {
    let holders: HashMap<_, _> =
        present.iter().filter_map(|it| Some((it.name_any(), it.labels().get(TRIGGER_NAMESPACE)?))).collect();
    routes.sort_by_key(|route| {
        matches!(route.owner, Owner::Previews(_))
            && holders.get(&route.owner.route_name()).is_some_and(|holder| *holder != route.owner.namespace())
    });
    let mut named = BTreeMap::new();
    for route in routes {
        let mut name = route.owner.route_name();
        // A trigger's name may have dots, so the longer name can be taken too.
        while named.contains_key(&name) {
            name = format!("{name}.{}", route.owner.namespace());
        }
        let manifest = route.with_name(&name);
        named.insert(name, manifest);
    }
    named
}

impl Route {
    /// `None` if the trigger asks for no route.
    fn of(owner: Owner, trigger: &HTTPTriggerSpec, class: Option<&str>) -> Option<Self> {
        let config = route_config(trigger)?;
        let (kind, spec) = match &config.gateway {
            Some(gateway) if config.provider == "gateway" => (Kind::HttpRoute, http_route_spec(&config, gateway)),
            _ => (Kind::Ingress, json!(ingress_spec(&config, class))),
        };
        let short_name = format!("{:.63}", owner.route_name());
        let labels = [
            (labels::MANAGED_BY, "executor"),
            ("triggerName", short_name.trim_end_matches(['.', '-'])),
            (TRIGGER_NAMESPACE, owner.namespace()),
            ("functionName", &trigger.functionref.name),
        ];
        let metadata = ObjectMeta {
            labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
            annotations: Some(config.annotations),
            ..ObjectMeta::default()
        };
        Some(Self { kind, owner, metadata, spec })
    }

    fn with_name(&self, name: &str) -> NamedRoute {
        let mut metadata = ObjectMeta { name: Some(name.to_owned()), ..self.metadata.clone() };
        let digest = sha256_of_json(&json!({"metadata": metadata, "spec": self.spec}));
        metadata.annotations.get_or_insert_default().insert(labels::TEMPLATE.into(), digest.clone());
        let ApiResource { api_version, kind, .. } = self.kind.resource();
        let manifest = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": self.spec});
        NamedRoute { owner: self.owner.clone(), manifest, digest }
    }
}

/// What a trigger asks for in `routeConfig` or in Fission's older fields, with its defaults filled in.
fn route_config(trigger: &HTTPTriggerSpec) -> Option<RouteConfig> {
    let mut config = match &trigger.route_config {
        Some(config) => config.clone(),
        None if trigger.createingress => {
            let old = &trigger.ingressconfig;
            let mut config =
                RouteConfig { tls: old.tls.clone(), annotations: old.annotations.clone(), ..RouteConfig::default() };
            if old.host.is_empty() || old.path.is_empty() {
                config.hostnames.push(trigger.host.split(':').next()?.to_owned());
            } else {
                config.hostnames.push(old.host.clone());
                config.path.clone_from(&old.path);
            }
            config
        }
        None => return None,
    };
    if config.path.is_empty() {
        config.path.clone_from(if trigger.prefix.is_empty() { &trigger.relativeurl } else { &trigger.prefix });
    }
    config.hostnames.retain(|host| !host.is_empty() && host != "*");
    config.annotations.retain(|key, _| !is_unsafe_annotation(key));
    Some(config)
}

/// The part of a path before the segment with its first variable.
///
/// An Ingress or a Gateway knows no variables, so it passes on all that begins as the route does.
fn fixed_start(path: &str) -> &str {
    match path.split_once('{') {
        Some((start, _)) => start.rfind('/').map_or("/", |slash| &start[..=slash]),
        None => path,
    }
}

/// An Ingress's path and its type. Only `Prefix` means the same to every controller.
///
/// A pattern in one controller's own syntax, such as `/api/*` or `/api(/|$)(.*)`, is left for that one to read.
fn ingress_path(path: &str) -> (&str, &'static str) {
    let before_variables = path.split_once('{').map_or(path, |(start, _)| start);
    if before_variables.contains(['*', '?', '(', '[', '|', '$', '\\']) {
        (path, "ImplementationSpecific")
    } else {
        (fixed_start(path), "Prefix")
    }
}

fn ingress_spec(config: &RouteConfig, class: Option<&str>) -> IngressSpec {
    let port = ServiceBackendPort { number: Some(ROUTER_PORT), name: None };
    let service = IngressServiceBackend { name: ROUTER_SERVICE.into(), port: Some(port) };
    let (path, path_type) = ingress_path(&config.path);
    let path = HTTPIngressPath {
        path: Some(path.into()),
        path_type: path_type.into(),
        backend: IngressBackend { service: Some(service), resource: None },
    };
    let rule = |host| IngressRule { host, http: Some(HTTPIngressRuleValue { paths: vec![path.clone()] }) };
    let mut rules = Vec::from_iter(config.hostnames.iter().map(|host| rule(Some(host.clone()))));
    if rules.is_empty() {
        rules.push(rule(None));
    }
    let mut tls = Vec::new();
    if !config.tls.is_empty() {
        tls.push(IngressTLS { hosts: Some(config.hostnames.clone()), secret_name: Some(config.tls.clone()) });
    }
    // The API server refuses an Ingress whose annotation and field disagree.
    let ingress_class_name =
        if config.annotations.contains_key(CLASS_ANNOTATION) { None } else { class.map(Into::into) };
    IngressSpec { rules: Some(rules), tls: Some(tls), ingress_class_name, default_backend: None }
}

/// The Gateway API is an add-on, so k8s-openapi has no type for this.
fn http_route_spec(config: &RouteConfig, gateway: &GatewayConfig) -> Value {
    let rule = json!({
        "matches": [{"path": {"type": "PathPrefix", "value": fixed_start(&config.path)}}],
        "backendRefs": [{"name": ROUTER_SERVICE, "port": ROUTER_PORT}],
    });
    json!({"parentRefs": gateway.parent_refs, "hostnames": config.hostnames, "rules": [rule]})
}

/// Why a Gateway does not take an HTTPRoute, if its controller has said so of the route as it is now.
pub fn refusal_in(object: &DynamicObject) -> Option<String> {
    for parent in object.data["status"]["parents"].as_array()? {
        for condition in parent["conditions"].as_array().into_iter().flatten() {
            let is_current = condition["observedGeneration"].as_i64() == object.metadata.generation;
            let is_needed = condition["type"] == "Accepted" || condition["type"] == "ResolvedRefs";
            if is_current && is_needed && condition["status"] == "False" {
                let [gateway, reason, message] =
                    [&parent["parentRef"]["name"], &condition["reason"], &condition["message"]]
                        .map(|it| it.as_str().unwrap_or_default());
                return Some(format!("Gateway {gateway} refuses it: {reason} {message}").trim_end().to_owned());
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    /// Each name, and the namespace whose route has it.
    fn owners(named: &BTreeMap<String, NamedRoute>) -> Vec<(&str, &str)> {
        let owners = named.iter().map(|(name, it)| (name, &it.manifest["metadata"]["labels"][TRIGGER_NAMESPACE]));
        owners.map(|(name, owner)| (name.as_str(), owner.as_str().unwrap())).collect()
    }

    fn previews(repositories: &[(&str, &str)]) -> Vec<Route> {
        let mut catalog = Catalog::default();
        for (namespace, name) in repositories {
            let settings = from_value(json!({"enabled": true, "route": {}})).unwrap();
            catalog.preview_settings.insert((namespace.to_string(), name.to_string()), settings);
        }
        wanted(&catalog, None)
    }

    fn of_trigger(namespace: &str, name: &str, spec: Value) -> Route {
        let owner = Owner::Trigger((namespace.into(), name.into()));
        Route::of(owner, &from_value(spec).unwrap(), Some("edge")).unwrap()
    }

    fn objects(named: &BTreeMap<String, NamedRoute>) -> Vec<DynamicObject> {
        named.values().map(|route| from_value(route.manifest.clone()).unwrap()).collect()
    }

    #[test]
    fn a_gateway_gets_the_path_up_to_its_first_variable() {
        for (path, prefix) in [("/a/b{x}/c", "/a/"), ("/a", "/a"), ("{x}", "/"), ("é{x}", "/")] {
            let spec = json!({"routeConfig": {"provider": "gateway", "gateway": {}, "path": path}});
            let route = of_trigger("n", "t", spec);
            assert_eq!(route.spec["rules"][0]["matches"][0]["path"]["value"], prefix, "{path}");
        }
    }

    #[test]
    fn an_ingress_gets_a_prefix_unless_its_path_is_a_pattern() {
        for (path, prefix) in [("/", "/"), ("/a.txt", "/a.txt"), ("/a/{id}/b", "/a/"), ("/a/{rest:.*}", "/a/")] {
            assert_eq!(ingress_path(path), (prefix, "Prefix"));
        }
        for pattern in ["/a/*", "/a(/|$)(.*)", "/a/[0-9]{2}"] {
            assert_eq!(ingress_path(pattern), (pattern, "ImplementationSpecific"));
        }
    }

    #[test]
    fn an_ingress_gets_the_installations_class_unless_it_chooses_one() {
        let class = |annotations| {
            let route = of_trigger("n", "t", json!({"prefix": "/", "routeConfig": {"annotations": annotations}}));
            route.spec["ingressClassName"].clone()
        };
        assert_eq!([class(json!({})), class(json!({CLASS_ANNOTATION: "gce"}))], [json!("edge"), Value::Null]);
    }

    #[test]
    fn a_gateways_refusal_counts_only_for_the_generation_that_it_saw() {
        let refusal = |seen: i64| {
            let condition = json!({"type": "Accepted", "status": "False", "reason": "NoMatchingParent", "observedGeneration": seen});
            let status = json!({"parents": [{"parentRef": {"name": "edge"}, "conditions": [condition]}]});
            refusal_in(&from_value(json!({"metadata": {"generation": 2}, "status": status})).unwrap())
        };
        assert_eq!([refusal(1), refusal(2)], [None, Some("Gateway edge refuses it: NoMatchingParent".into())]);
    }

    #[test]
    fn previews_keep_their_name_when_another_tenant_comes_to_want_it() {
        let both = previews(&[("a", "b-c"), ("a-b", "c")]);
        for (first, name, second) in [("a", "b-c", "a-b"), ("a-b", "c", "a")] {
            let alone = name_all(previews(&[(first, name)]).iter().collect(), &[]);
            let together = name_all(both.iter().collect(), &objects(&alone));
            assert_eq!(owners(&together), [("a-b-c-previews", first), (&format!("a-b-c-previews.{second}"), second)]);
            assert_eq!(together["a-b-c-previews"].digest, alone["a-b-c-previews"].digest);
            assert_eq!(owners(&name_all(both.iter().collect(), &objects(&together))), owners(&together));
        }
    }

    #[test]
    fn no_name_of_a_trigger_keeps_another_tenants_route_out() {
        let spec = json!({"createingress": true, "relativeurl": "/"});
        let routes = [("a", "web"), ("a", "web.b"), ("b", "web")].map(|(at, name)| of_trigger(at, name, spec.clone()));
        assert_eq!(owners(&name_all(routes.iter().collect(), &[])), [("web", "a"), ("web.b", "a"), ("web.b.b", "b")]);
    }
}
