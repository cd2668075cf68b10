//! The manifests and the names of published routes. No I/O.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::networking::v1::{
    HTTPIngressPath, HTTPIngressRuleValue, IngressBackend, IngressRule, IngressServiceBackend, IngressSpec, IngressTLS,
    ServiceBackendPort,
};
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta};
use meitner_catalog::Catalog;
use meitner_crds::{GatewayConfig, HTTPTriggerSpec, RouteConfig, is_unsafe_annotation};
use meitner_wire::digest::sha256_of_json;
use serde_json::{Value, json};

use crate::cluster::labels;

/// Label: the namespace that a route is for.
const TRIGGER_NAMESPACE: &str = "triggerNamespace";
const ROUTER_SERVICE: &str = "router";
const ROUTER_PORT: i32 = 80;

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

/// An Ingress or an HTTPRoute that is wanted, before it has a name.
#[derive(Debug, PartialEq)]
pub struct Route {
    pub kind: Kind,
    /// The namespace that it is for.
    namespace: String,
    /// The name that it gets unless another route has it.
    plain_name: String,
    is_for_previews: bool,
    metadata: ObjectMeta,
    spec: Value,
}

/// A route as it is written.
pub struct NamedRoute {
    pub manifest: Value,
    /// Tells whether an object is up to date. The manifest has it as an annotation.
    pub digest: String,
}

/// The routes of previews, and then those of triggers, oldest first.
pub fn wanted(catalog: &Catalog) -> Vec<Route> {
    let mut routes = Vec::new();
    for ((namespace, repository), settings) in &catalog.preview_settings {
        let Some(config) = settings.route.clone() else { continue };
        let config = RouteConfig { hostnames: vec![format!("*.{}", settings.domain())], path: "/".into(), ..config };
        let spec = HTTPTriggerSpec { route_config: Some(config), ..HTTPTriggerSpec::default() };
        let route = Route::of(namespace, &format!("{namespace}-{repository}-previews"), &spec);
        routes.extend(route.map(|route| Route { is_for_previews: true, ..route }));
    }
    for ((namespace, name), verdict) in catalog.routes() {
        if let Ok(served) = verdict {
            routes.extend(Route::of(namespace, name, &served.trigger.trigger.spec));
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
        route.is_for_previews && holders.get(&route.plain_name).is_some_and(|holder| **holder != route.namespace)
    });
    let mut named = BTreeMap::new();
    for route in routes {
        let mut name = route.plain_name.clone();
        // A trigger's name may have dots, so the longer name can be taken too.
        while named.contains_key(&name) {
            name = format!("{name}.{}", route.namespace);
        }
        let manifest = route.with_name(&name);
        named.insert(name, manifest);
    }
    named
}

impl Route {
    /// `None` if the trigger asks for no route.
    fn of(namespace: &str, name: &str, trigger: &HTTPTriggerSpec) -> Option<Self> {
        let config = route_config(trigger)?;
        let (kind, spec) = match &config.gateway {
            Some(gateway) if config.provider == "gateway" => (Kind::HttpRoute, http_route_spec(&config, gateway)),
            _ => (Kind::Ingress, json!(ingress_spec(&config))),
        };
        let short_name = format!("{name:.63}");
        let labels = [
            (labels::MANAGED_BY, "executor"),
            ("triggerName", short_name.trim_end_matches(['.', '-'])),
            (TRIGGER_NAMESPACE, namespace),
            ("functionName", &trigger.functionref.name),
        ];
        let metadata = ObjectMeta {
            labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
            annotations: Some(config.annotations),
            ..ObjectMeta::default()
        };
        Some(Self {
            kind,
            namespace: namespace.into(),
            plain_name: name.into(),
            is_for_previews: false,
            metadata,
            spec,
        })
    }

    fn with_name(&self, name: &str) -> NamedRoute {
        let mut metadata = ObjectMeta { name: Some(name.to_owned()), ..self.metadata.clone() };
        let digest = sha256_of_json(&json!({"metadata": metadata, "spec": self.spec}));
        metadata.annotations.get_or_insert_default().insert(labels::TEMPLATE.into(), digest.clone());
        let ApiResource { api_version, kind, .. } = self.kind.resource();
        let manifest = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": self.spec});
        NamedRoute { manifest, digest }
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

fn ingress_spec(config: &RouteConfig) -> IngressSpec {
    let port = ServiceBackendPort { number: Some(ROUTER_PORT), name: None };
    let service = IngressServiceBackend { name: ROUTER_SERVICE.into(), port: Some(port) };
    let path = HTTPIngressPath {
        path: Some(config.path.clone()),
        path_type: "ImplementationSpecific".into(),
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
    IngressSpec { rules: Some(rules), tls: Some(tls), ..IngressSpec::default() }
}

/// The Gateway API is an add-on, so k8s-openapi has no type for this.
fn http_route_spec(config: &RouteConfig, gateway: &GatewayConfig) -> Value {
    // A Gateway knows no variables, so it passes on all that begins as the route does.
    let prefix = match config.path.split_once('{') {
        Some((start, _)) => start.rfind('/').map_or("/", |slash| &start[..=slash]),
        None => &config.path,
    };
    let rule = json!({
        "matches": [{"path": {"type": "PathPrefix", "value": prefix}}],
        "backendRefs": [{"name": ROUTER_SERVICE, "port": ROUTER_PORT}],
    });
    json!({"parentRefs": gateway.parent_refs, "hostnames": config.hostnames, "rules": [rule]})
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
        wanted(&catalog)
    }

    fn objects(named: &BTreeMap<String, NamedRoute>) -> Vec<DynamicObject> {
        named.values().map(|route| from_value(route.manifest.clone()).unwrap()).collect()
    }

    #[test]
    fn a_gateway_gets_the_path_up_to_its_first_variable() {
        for (path, prefix) in [("/a/b{x}/c", "/a/"), ("/a", "/a"), ("{x}", "/"), ("é{x}", "/")] {
            let spec = json!({"routeConfig": {"provider": "gateway", "gateway": {}, "path": path}});
            let route = Route::of("n", "t", &from_value(spec).unwrap()).unwrap();
            assert_eq!(route.spec["rules"][0]["matches"][0]["path"]["value"], prefix, "{path}");
        }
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
        let spec = from_value(json!({"createingress": true, "relativeurl": "/"})).unwrap();
        let routes = [("a", "web"), ("a", "web.b"), ("b", "web")].map(|(at, name)| Route::of(at, name, &spec).unwrap());
        assert_eq!(owners(&name_all(routes.iter().collect(), &[])), [("web", "a"), ("web.b", "a"), ("web.b.b", "b")]);
    }
}
