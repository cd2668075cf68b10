//! The kind HTTPTrigger.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{route_access, trigger};
use crate::definitions::Definition;
use crate::deployable::{Deployable, has_all, has_any, names_where};
use crate::validate::{Validate, Violations, common, is_host_name, is_subdomain};
use crate::{
    FunctionCall, FunctionReference, ParentField, PreviewScope, RateLimit, ReferenceKind, RouteAuth, TriggerStatus,
    WorkflowStart, duration, is_default,
};

/// The paths at which the router answers for itself.
const ROUTER_PATHS: [&str; 4] = ["/router-healthz", "/readyz", "/_version", "/auth/login"];
const WILDCARD_WITH_CREDENTIALS: &str = "the origin * cannot be given credentials";

/// A route to a function.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "fission.io", version = "v1", kind = "HTTPTrigger", namespaced, status = "TriggerStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "A route to a function.")]
#[serde(default, rename_all = "camelCase")]
pub struct HTTPTriggerSpec {
    /// The function, or the functions and their weights.
    pub functionref: FunctionReference,
    /// The whole path. `{name}` matches one segment and `{name:regex}` what the expression does.
    #[serde(skip_serializing_if = "is_default")]
    pub relativeurl: String,
    /// Matches this path and those below it, in place of `relativeurl`.
    #[serde(skip_serializing_if = "is_default")]
    pub prefix: String,
    /// Sends the function the whole path, not only what follows the prefix.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_prefix: bool,
    /// The methods that match.
    #[serde(skip_serializing_if = "is_default")]
    pub methods: Vec<String>,
    /// One more method.
    #[serde(skip_serializing_if = "is_default")]
    pub method: String,
    /// Matches only this Host header, port included.
    #[serde(skip_serializing_if = "is_default")]
    pub host: String,
    /// Makes an Ingress for the route.
    #[serde(skip_serializing_if = "is_default")]
    pub createingress: bool,
    /// The settings of that Ingress.
    #[serde(skip_serializing_if = "is_default")]
    pub ingressconfig: IngressConfig,
    /// Makes an Ingress or a Gateway API HTTPRoute for the route.
    #[serde(skip_serializing_if = "is_default")]
    pub route_config: Option<RouteConfig>,
    /// Answers preflight requests and adds CORS headers.
    #[serde(skip_serializing_if = "is_default")]
    pub cors_config: Option<CorsConfig>,
    /// Admits only requests that bring an API key or a token.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "route_access::null_as_empty")]
    pub auth: Option<RouteAuth>,
    /// Answers 429 to a caller who calls too often.
    #[serde(skip_serializing_if = "is_default")]
    pub rate_limit: Option<RateLimit>,
    /// With `async`, each request is stored and answered with 202, and the function is called in the background.
    #[serde(skip_serializing_if = "is_default")]
    pub invocation_mode: String,
}

impl HTTPTriggerSpec {
    /// The path as it is written, by which metrics name the route.
    pub fn pattern(&self) -> &str {
        if self.prefix.is_empty() { &self.relativeurl } else { &self.prefix }
    }

    /// Whether each request becomes a background call.
    pub fn is_async(&self) -> bool {
        self.invocation_mode == "async"
    }

    /// The fields that are set and have no effect. [`Self::ignored_annotations`] has the rest of what is left out.
    pub fn ignored_fields(&self) -> Vec<&'static str> {
        let ingress = &self.ingressconfig;
        let has_ingress_settings =
            !matches!(ingress.host.as_str(), "" | "*") || !ingress.tls.is_empty() || !ingress.annotations.is_empty();
        let uses_ingress_settings = self.createingress && self.route_config.is_none();
        let has_two_paths = !self.prefix.is_empty() && !self.relativeurl.is_empty() && self.relativeurl != self.prefix;
        let mut fields = names_where([
            ("invocationMode", !matches!(self.invocation_mode.as_str(), "" | "sync" | "async")),
            ("relativeurl", has_two_paths),
            ("keepPrefix", self.keep_prefix && self.prefix.is_empty()),
            ("ingressconfig", has_ingress_settings && !uses_ingress_settings),
        ]);
        if let Some(config) = &self.route_config {
            let is_gateway = config.provider == "gateway";
            fields.extend(names_where([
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

/// The settings of the Ingress that `createingress` makes.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IngressConfig {
    /// Annotations for the Ingress's controller.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::or_default")]
    pub annotations: BTreeMap<String, String>,
    /// The path to publish. Default: the route's own.
    #[serde(skip_serializing_if = "is_default")]
    pub path: String,
    /// The host to publish it at. `*` means any host.
    #[serde(skip_serializing_if = "is_default")]
    pub host: String,
    /// The Secret with the certificate.
    #[serde(skip_serializing_if = "is_default")]
    pub tls: String,
}

/// The settings of an Ingress or an HTTPRoute that publishes a route.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteConfig {
    /// `ingress` or `gateway`.
    #[serde(skip_serializing_if = "is_default")]
    pub provider: String,
    /// The hosts to publish it at.
    #[serde(skip_serializing_if = "is_default")]
    pub hostnames: Vec<String>,
    /// The path to publish. Default: the route's own.
    #[serde(skip_serializing_if = "is_default")]
    pub path: String,
    /// Annotations for the controller of the Ingress or the Gateway.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::or_default")]
    pub annotations: BTreeMap<String, String>,
    /// The Secret with an Ingress's certificate.
    #[serde(skip_serializing_if = "is_default")]
    pub tls: String,
    /// The settings of the provider `gateway`.
    #[serde(skip_serializing_if = "is_default")]
    pub gateway: Option<GatewayConfig>,
}

/// The settings that only an HTTPRoute has.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayConfig {
    /// The Gateways that the HTTPRoute attaches to.
    #[serde(skip_serializing_if = "is_default")]
    pub parent_refs: Vec<GatewayParent>,
}

/// A Gateway that an HTTPRoute attaches to.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayParent {
    /// Its name.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// Its namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    /// The Gateway's listener.
    #[serde(skip_serializing_if = "is_default")]
    pub section_name: String,
    /// The Gateway's port.
    #[serde(skip_serializing_if = "is_default")]
    pub port: i32,
}

/// Which pages of other origins may call a route.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CorsConfig {
    /// Exact origins, or `*`.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_origins: Vec<String>,
    /// The methods that a page may use. Default: the trigger's methods.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_methods: Vec<String>,
    /// The request headers that a page may send.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_headers: Vec<String>,
    /// The response headers that a page may read.
    #[serde(skip_serializing_if = "is_default")]
    pub expose_headers: Vec<String>,
    /// Lets a page send credentials. It cannot be used with the origin `*`.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_credentials: bool,
    /// How long a browser may keep a preflight's answer, such as `10m`.
    #[serde(skip_serializing_if = "is_default")]
    pub max_age: String,
}

impl CorsConfig {
    /// The value of `maxAge`, if it is set and valid.
    pub fn max_age(&self) -> Option<Duration> {
        duration::parse(&self.max_age).ok()
    }

    /// A message for each of `allowOrigins` that no browser sends, with its place in that list.
    ///
    /// Such an origin allows nothing and harms nothing, so it is reported and the route is still served.
    pub fn origin_problems(&self) -> Vec<(usize, String)> {
        let invalid = self.allow_origins.iter().enumerate().filter(|(_, origin)| !is_origin(origin));
        let describe =
            |origin: &str| format!("the origin {origin:?} matches no page, as it is not SCHEME://HOST[:PORT]");
        invalid.map(|(index, origin)| (index, describe(origin))).collect()
    }
}

fn is_origin(text: &str) -> bool {
    match text.split_once("://") {
        Some((scheme, host)) => {
            !scheme.is_empty() && !host.is_empty() && !host.contains(['/', '?', '#', '@', '*', ' '])
        }
        // A sandboxed page sends `null`.
        None => matches!(text, "*" | "null"),
    }
}

impl Deployable for HTTPTrigger {
    const PARENT: Option<ParentField> = Some(trigger::CALLED_FUNCTION);

    fn definition() -> Option<Definition> {
        let has_path = "has(self.prefix) && self.prefix.startsWith('/') || has(self.relativeurl) && self.relativeurl.startsWith('/')";
        // A null is kept, as it would otherwise be dropped and leave the route open.
        let auth = json!({
            "nullable": true,
            "minProperties": 1,
            "properties": {"apiKey": {"required": ["secret"]}, "jwt": {"required": ["issuer", "audience"]}},
        });
        // It is on the field, so that a stored trigger which breaks it can still be changed elsewhere.
        let cors = json!({"x-kubernetes-validations": [{
            "rule": "!(has(self.allowCredentials) && self.allowCredentials && has(self.allowOrigins) && '*' in self.allowOrigins)",
            "message": WILDCARD_WITH_CREDENTIALS,
        }]});
        let definition = trigger::definition::<Self>()
            .limit("corsConfig", cors)
            .limit("auth", auth)
            .limit("rateLimit", json!({"required": ["requests", "per"]}))
            .rule(has_path, "relativeurl or prefix must begin with /")
            .text_column("URL", ".spec.relativeurl")
            .text_column("Prefix", ".spec.prefix")
            .text_column("Function", trigger::FUNCTION_NAME)
            .ready_columns();
        Some(definition)
    }

    fn is_complete(manifest: &Value) -> bool {
        has_all(manifest, &["/spec/functionref"]) && has_any(manifest, &["/spec/relativeurl", "/spec/prefix"])
    }

    fn normalize(&mut self) {
        let reference = &mut self.spec.functionref;
        if reference.name.is_empty() && !reference.functionweights.is_empty() {
            reference.kind = ReferenceKind::Weights;
        }
    }

    fn ignored_fields(&self) -> Vec<&'static str> {
        self.spec.ignored_fields()
    }

    fn calls(&self) -> Vec<FunctionCall<'_>> {
        self.spec.functionref.calls()
    }

    fn starts(&self) -> Vec<WorkflowStart<'_>> {
        self.spec.functionref.starts()
    }

    fn for_preview(mut self, _: &PreviewScope) -> Option<Self> {
        // A preview is reached only by its own host.
        self.spec.host.clear();
        self.spec.createingress = false;
        self.spec.route_config = None;
        Some(self)
    }
}

impl Validate for HTTPTrigger {
    fn check(&self, found: &mut Violations) {
        common::metadata(&self.metadata, is_subdomain, found);
        let spec = &self.spec;
        spec.functionref.check(found);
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
                if let Err(error) = route.path.expression() {
                    found.add(at, error.to_string());
                }
                for method in route.methods.iter().filter(|method| !common::METHODS.contains(&method.as_str())) {
                    let at = if spec.method.eq_ignore_ascii_case(method) { "/spec/method" } else { "/spec/methods" };
                    found.add(at, format!("{method} is not an HTTP method"));
                }
            }
        }
        if !spec.host.is_empty() && (spec.host.contains('@') || spec.host.parse::<http::uri::Authority>().is_err()) {
            found.add("/spec/host", format!("{:?} is not a host", spec.host)).hint("leave out the scheme and path");
        }
        if let Some(auth) = &spec.auth {
            auth.check(found);
        } else if let Some(field) = route_access::dropped_auth(&self.metadata) {
            found.add("/spec/auth", format!("`{field}` in the applied manifest is empty, mistyped or misplaced"));
        }
        if let Some(limit) = &spec.rate_limit {
            limit.check(spec.auth.is_some(), found);
        }
        if let Some(cors) = &spec.cors_config {
            if cors.allow_credentials && cors.allow_origins.iter().any(|origin| origin == "*") {
                found.add("/spec/corsConfig/allowCredentials", WILDCARD_WITH_CREDENTIALS);
            }
            if !cors.max_age.is_empty() {
                common::duration(&cors.max_age, "/spec/corsConfig/maxAge", found);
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
