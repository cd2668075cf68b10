use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{FunctionReference, TriggerStatus, is_default};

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
    /// Fission's `async` mode: accepted, not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub invocation_mode: String,
}

impl HTTPTriggerSpec {
    /// The path as it is written, by which metrics name the route.
    pub fn pattern(&self) -> &str {
        if self.prefix.is_empty() { &self.relativeurl } else { &self.prefix }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IngressConfig {
    /// For the Ingress's controller.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::or_default")]
    pub annotations: BTreeMap<String, String>,
    /// Default: the route's own.
    #[serde(skip_serializing_if = "is_default")]
    pub path: String,
    /// `*` means any host.
    #[serde(skip_serializing_if = "is_default")]
    pub host: String,
    /// The Secret with the certificate.
    #[serde(skip_serializing_if = "is_default")]
    pub tls: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteConfig {
    /// `ingress` or `gateway`.
    #[serde(skip_serializing_if = "is_default")]
    pub provider: String,
    /// The hosts to publish it at.
    #[serde(skip_serializing_if = "is_default")]
    pub hostnames: Vec<String>,
    /// Default: the route's own.
    #[serde(skip_serializing_if = "is_default")]
    pub path: String,
    /// For the controller of the Ingress or the Gateway.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::or_default")]
    pub annotations: BTreeMap<String, String>,
    /// The Secret with an Ingress's certificate.
    #[serde(skip_serializing_if = "is_default")]
    pub tls: String,
    /// For the provider `gateway`.
    #[serde(skip_serializing_if = "is_default")]
    pub gateway: Option<GatewayConfig>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayConfig {
    /// The Gateways that the HTTPRoute attaches to.
    #[serde(skip_serializing_if = "is_default")]
    pub parent_refs: Vec<GatewayParent>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayParent {
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    /// The Gateway's listener.
    #[serde(skip_serializing_if = "is_default")]
    pub section_name: String,
    /// The Gateway's port.
    #[serde(skip_serializing_if = "is_default")]
    pub port: i32,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CorsConfig {
    /// Exact origins, or `*`.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_origins: Vec<String>,
    /// Default: the trigger's methods.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_methods: Vec<String>,
    /// The request headers that a page may send.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_headers: Vec<String>,
    /// The response headers that a page may read.
    #[serde(skip_serializing_if = "is_default")]
    pub expose_headers: Vec<String>,
    /// Not with the origin `*`.
    #[serde(skip_serializing_if = "is_default")]
    pub allow_credentials: bool,
    /// How long a browser may keep a preflight's answer, such as `10m`.
    #[serde(skip_serializing_if = "is_default")]
    pub max_age: String,
}
