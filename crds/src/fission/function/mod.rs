//! The kind Function.

mod invocation;
mod provisioned;
mod rules;
mod settings;
mod site;
mod state;
mod tool;

use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::invocation::{
    InvocationDestination, InvocationRetry, InvocationSettings, InvocationTarget, TopicReference,
};
pub use self::provisioned::{ProvisionedConcurrency, ProvisionedWindow};
pub use self::site::StaticSite;
pub use self::state::{StateSettings, Sticky, is_keyspace};
pub use self::tool::{Tool, ToolSettings};
use crate::condition::{Condition, Time};
use crate::{EnvironmentReference, Raw, is_default};

/// Code, and how to run it.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "fission.io",
    version = "v1",
    kind = "Function",
    namespaced,
    status = "FunctionStatus",
    shortname = "fn"
)]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "Code, and how to run it.")]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionSpec {
    /// The Environment that runs it. A container function has none, and a wasm function or a static site needs one
    /// only to be built.
    #[serde(skip_serializing_if = "is_default")]
    pub environment: EnvironmentReference,
    /// Its code. A container function has none.
    #[serde(skip_serializing_if = "is_default")]
    pub package: FunctionPackage,
    /// Each key appears as the file `/secrets/<namespace>/<name>/<key>`.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::or_default")]
    pub secrets: Vec<MountReference>,
    /// Each key appears as the file `/configs/<namespace>/<name>/<key>`.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::or_default")]
    pub configmaps: Vec<MountReference>,
    /// Environment variables, as in a container.
    #[serde(skip_serializing_if = "is_default")]
    pub env: Vec<Raw>,
    /// Secrets and ConfigMaps to take environment variables from, as in a container.
    #[serde(skip_serializing_if = "is_default")]
    pub env_from: Vec<Raw>,
    /// Requests and limits, over the Environment's. Not for poolmgr. For wasm, `limits.memory` is each request's.
    /// Default: 128Mi.
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Raw,
    /// The executor and its scale.
    #[serde(rename = "InvokeStrategy")]
    pub invoke_strategy: InvokeStrategy,
    /// Seconds that a request may take. Default: 60.
    #[serde(skip_serializing_if = "is_default")]
    pub function_timeout: i32,
    /// Seconds without a request after which a pod stops. Default: 120, or 60 for a container function.
    #[serde(skip_serializing_if = "is_default")]
    pub idletimeout: Option<i32>,
    /// The most pods that poolmgr starts. Default: 500, or 10 hosts for wasm.
    #[serde(skip_serializing_if = "is_default")]
    pub concurrency: i32,
    /// The most requests that a poolmgr pod takes at once. Default: 1, or 64 for wasm.
    #[serde(skip_serializing_if = "is_default")]
    pub requests_per_pod: i32,
    /// Gives each request a pod of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub once_only: bool,
    /// How many idle poolmgr pods stay.
    #[serde(skip_serializing_if = "is_default")]
    pub retain_pods: i32,
    /// Merged over the pod's spec. A container function names its image here.
    #[serde(skip_serializing_if = "is_default")]
    pub podspec: Raw,
    /// The service account that its pods run as, for a cloud's workload identity. Its Repository must grant it.
    #[serde(skip_serializing_if = "is_default")]
    pub service_account_name: String,
    /// Where a wasm function may send HTTP requests: `HOST` or `*.DOMAIN`, with `:PORT` or for any. Default: nowhere.
    #[serde(skip_serializing_if = "is_default")]
    pub allowed_hosts: Vec<String>,
    /// Gives the function the client's whole path and its `Host`, and the scheme in `X-Forwarded-Proto`.
    #[serde(skip_serializing_if = "is_default")]
    pub original_request: bool,
    /// Makes the function a static site, even if empty (`static: {}`): the files of its package are served, from the
    /// directory that `package.functionName` names. It has no `ExecutorType`, and no pod of its own.
    #[serde(rename = "static", skip_serializing_if = "is_default")]
    pub site: Option<StaticSite>,
    /// Limits for long responses, in place of `functionTimeout`.
    #[serde(skip_serializing_if = "is_default")]
    pub streaming: Option<Streaming>,
    /// Offers it to MCP clients as a tool: `description`, and optionally `inputSchema` and `toolName`.
    #[serde(skip_serializing_if = "is_default")]
    pub tool: Raw,
    /// Fission's function versions: accepted, not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub versioning: Raw,
    /// The settings of its keys and values: `keyspace`, `defaultTTL`, `maxValueBytes`, `maxKeys` and `sticky`.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "Raw::deserialize_present", serialize_with = "Raw::serialize_present")]
    pub state: Raw,
    /// How its background calls are treated: `retry`, `maxAge`, `timeout`, `maxConcurrency`, `onSuccess` and
    /// `onFailure`. Even if empty, it lets any client ask for a background call.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "Raw::deserialize_present", serialize_with = "Raw::serialize_present")]
    pub invocation: Raw,
    /// How many poolmgr pods stay loaded with no request: `target`, and `windows` with another target at certain times,
    /// each with a `name`, a cron `start`, a `duration` and a `target`.
    #[serde(skip_serializing_if = "is_default")]
    pub provisioned_concurrency: Raw,
}

impl FunctionSpec {
    /// The executor that runs the function.
    pub fn executor(&self) -> ExecutorType {
        self.invoke_strategy.execution_strategy.executor_type
    }

    /// Whether the function is a WebAssembly module.
    pub fn is_wasm(&self) -> bool {
        self.executor() == ExecutorType::Wasm
    }

    /// Whether the function is a static site.
    pub fn is_static(&self) -> bool {
        self.site.is_some()
    }

    /// Whether a shared host serves the function, which so has no pod of its own and runs in no Environment.
    pub fn is_hosted(&self) -> bool {
        self.is_wasm() || self.is_static()
    }

    /// Whether each request gets a pod of its own. Never in a shared host.
    pub fn is_once_only(&self) -> bool {
        self.once_only && !self.is_hosted()
    }

    /// How long a wasm function's instance may live.
    pub fn instance_timeout(&self) -> Duration {
        let of_request = match &self.streaming {
            Some(streaming) => seconds(positive_or(streaming.max_duration_seconds, u32::MAX)),
            None => self.request_timeout(),
        };
        let of_job = self.invocation_settings().and_then(|settings| settings.timeout());
        of_request.max(of_job.unwrap_or_default())
    }

    /// The memory of a wasm function's instance.
    pub fn instance_bytes(&self) -> u64 {
        let given = self.resources.0.get("limits").and_then(|limits| crate::quantity::bytes(&limits["memory"]));
        given.filter(|bytes| *bytes > 0).unwrap_or(128 << 20)
    }

    /// How long a request may take.
    pub fn request_timeout(&self) -> Duration {
        seconds(positive_or(self.function_timeout, 60))
    }

    /// How long a pod stays without a request.
    pub fn idle_timeout(&self) -> Duration {
        let default = if self.executor() == ExecutorType::Container { 60 } else { 120 };
        seconds(self.idletimeout.and_then(|set| set.try_into().ok()).unwrap_or(default))
    }

    /// How long an instance may take to start and load.
    pub fn start_timeout(&self) -> Duration {
        seconds(positive_or(self.invoke_strategy.execution_strategy.specialization_timeout, 0).max(120) + 10)
    }

    /// The most pods that poolmgr starts, or the most hosts that load a wasm function.
    pub fn max_pods(&self) -> u32 {
        if self.is_static() {
            return site::MAX_HOSTS;
        }
        positive_or(self.concurrency, if self.is_wasm() { 10 } else { 500 })
    }

    /// The most requests that one pod takes at once.
    pub fn slots_per_pod(&self) -> u32 {
        if self.is_static() {
            return site::REQUESTS_PER_HOST;
        }
        if self.is_once_only() { 1 } else { positive_or(self.requests_per_pod, if self.is_wasm() { 64 } else { 1 }) }
    }

    /// The fewest and the most pods of a Deployment.
    pub fn scale(&self) -> (u32, u32) {
        let strategy = &self.invoke_strategy.execution_strategy;
        let least = positive_or(strategy.min_scale, 0);
        (least, positive_or(strategy.max_scale, 1).max(least))
    }

    /// Whether an autoscaler should add pods by their use of CPU, which it measures against their request.
    pub fn scales_by_cpu(&self) -> bool {
        let strategy = &self.invoke_strategy.execution_strategy;
        let has_deployment = matches!(self.executor(), ExecutorType::Newdeploy | ExecutorType::Container);
        let has_cpu_metric = strategy.hpa_metrics.is_empty() || (1..100).contains(&strategy.target_cpu_percent);
        let (least, most) = self.scale();
        has_deployment && !self.is_static() && has_cpu_metric && most > least.max(1)
    }

    /// Where a container function listens.
    pub fn container_port(&self) -> Option<u16> {
        let container = self.podspec.0.get("containers")?.get(0)?;
        container["image"].as_str().filter(|image| !image.is_empty())?;
        container["ports"][0]["containerPort"].as_u64()?.try_into().ok()
    }
}

fn positive_or(value: i32, default: u32) -> u32 {
    value.try_into().ok().filter(|value| *value > 0).unwrap_or(default)
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// A function's code, and its entry point.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionPackage {
    /// A Package in the same namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub packageref: PackageReference,
    /// The entry point, in the environment's notation. For wasm, the module's file. For a static site, the directory
    /// to serve.
    #[serde(skip_serializing_if = "is_default")]
    pub function_name: String,
}

/// A Package in the same namespace.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageReference {
    /// Its namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    /// Its name.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// Written by Fission's tools. Meitner follows the Package's content instead.
    #[serde(skip_serializing_if = "is_default")]
    pub resourceversion: String,
}

/// A Secret or ConfigMap in the same namespace.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MountReference {
    /// Its namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    /// Its name.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// A relative path to use in place of `<namespace>/<name>`.
    #[serde(skip_serializing_if = "is_default")]
    pub mount_path: String,
}

/// Fission's wrapper around the executor's settings.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InvokeStrategy {
    /// Always `execution`.
    #[serde(rename = "StrategyType", skip_serializing_if = "is_default")]
    pub strategy_type: String,
    /// The executor and its scale.
    #[serde(rename = "ExecutionStrategy")]
    pub execution_strategy: ExecutionStrategy,
}

/// The executor that runs a function, and its scale.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExecutionStrategy {
    /// `poolmgr` loads the function into waiting pods, `newdeploy` gives it a Deployment, `container` runs an image,
    /// and `wasm` a WebAssembly module.
    #[serde(rename = "ExecutorType")]
    pub executor_type: ExecutorType,
    /// The fewest pods of a Deployment. At 0 it starts on the first request.
    #[serde(rename = "MinScale", skip_serializing_if = "is_default")]
    pub min_scale: i32,
    /// The most pods of a Deployment.
    #[serde(rename = "MaxScale", skip_serializing_if = "is_default")]
    pub max_scale: i32,
    /// The CPU use at which a Deployment grows. Default: 80.
    #[serde(rename = "TargetCPUPercent", skip_serializing_if = "is_default")]
    pub target_cpu_percent: i32,
    /// Seconds that loading may take. At least 120.
    #[serde(rename = "SpecializationTimeout", skip_serializing_if = "is_default")]
    pub specialization_timeout: i32,
    /// Further metrics for the HorizontalPodAutoscaler.
    #[serde(skip_serializing_if = "is_default")]
    pub hpa_metrics: Vec<Raw>,
    /// The behavior of the HorizontalPodAutoscaler.
    #[serde(skip_serializing_if = "is_default")]
    pub hpa_behavior: Raw,
}

string_enum! {
    /// The ways to run a function.
    ExecutorType {
        /// It is loaded into waiting pods of its Environment.
        Poolmgr = "poolmgr",
        /// It has a Deployment of its Environment's image.
        Newdeploy = "newdeploy",
        /// It has a Deployment of its own image.
        Container = "container",
        /// It is a WebAssembly module, which a shared host runs.
        Wasm = "wasm",
    }
}

/// The limits of a long response.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Streaming {
    /// `auto`, `sse`, `chunked` or `websocket`.
    #[serde(skip_serializing_if = "is_default")]
    pub protocol: String,
    /// Seconds of silence that end a stream. Default: 60.
    #[serde(skip_serializing_if = "is_default")]
    pub idle_timeout_seconds: i32,
    /// Seconds after which a stream ends. Default: no limit.
    #[serde(skip_serializing_if = "is_default")]
    pub max_duration_seconds: i32,
}

/// Whether the function works, and what serves it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionStatus {
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// The pods that have the function loaded.
    pub active_pods: u32,
    /// How many of the pods for `provisionedConcurrency` are loaded.
    #[serde(skip_serializing_if = "is_default")]
    pub provisioned_ready: u32,
    /// How many of them there should be now.
    #[serde(skip_serializing_if = "is_default")]
    pub provisioned_target: u32,
    /// How many the spec asks for now, before any limit.
    #[serde(skip_serializing_if = "is_default")]
    pub provisioned_spec_target: u32,
    /// When the revision that serves now took over.
    #[serde(skip_serializing_if = "is_default")]
    pub last_deployment: Option<Time>,
    /// The digest of what serves now.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: String,
    /// Fields that are set but have no effect.
    #[serde(skip_serializing_if = "is_default")]
    pub ignored_fields: Vec<String>,
    /// Ready, and Reconciling or Stalled while they hold, as kstatus reads them.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}
