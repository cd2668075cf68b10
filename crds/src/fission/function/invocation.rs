//! A Function's `invocation`: how its background calls are tried, and where their results go.

use std::borrow::Cow;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Map;

use super::settings::Settings;
use super::{ExecutorType, FunctionSpec};
use crate::validate::{Validate, Violations, common, is_dns_label, is_subdomain};
use crate::{FunctionReference, Raw, ReferenceKind, duration, is_default, queue};

const AT: &str = "/spec/invocation";
const MOST_ATTEMPTS: u32 = 25;
const LONGEST_AGE_HOURS: u64 = 168;
const LONGEST_TIMEOUT_HOURS: u64 = 1;
const MOST_CONCURRENCY: u32 = 10_000;
/// Keeps a backlog from starting hundreds of pods, unless `maxConcurrency` asks for them.
const DEFAULT_MOST_RUNNING: u32 = 32;

/// How a function's background calls are treated. The methods give the values that count.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InvocationSettings {
    /// How often and when a call is tried.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "crate::or_default")]
    pub retry: InvocationRetry,
    /// How long after it was first due a try may begin. Default: 6h. At most 168h.
    #[serde(skip_serializing_if = "is_default")]
    pub max_age: Option<String>,
    /// How long one try may take. Default: `functionTimeout`. At most 1h.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
    /// How many calls run at once. Default: what the function's pods can take, up to 32.
    #[serde(skip_serializing_if = "is_default")]
    pub max_concurrency: Option<u32>,
    /// Gets a record of each call that succeeds.
    #[serde(skip_serializing_if = "is_default")]
    pub on_success: Option<InvocationDestination>,
    /// Gets a record of each call that becomes a dead letter.
    #[serde(skip_serializing_if = "is_default")]
    pub on_failure: Option<InvocationDestination>,
}

/// How often and when a background call is tried.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InvocationRetry {
    /// The number of tries, from 1 to 25. Default: 3.
    #[serde(skip_serializing_if = "is_default")]
    pub max_attempts: Option<u32>,
    /// The delay after the first try, which doubles with each further one. Default: 1s.
    #[serde(skip_serializing_if = "is_default")]
    pub backoff_base: Option<String>,
    /// The longest delay. Default: 5m, or `backoffBase` if that is longer.
    #[serde(skip_serializing_if = "is_default")]
    pub backoff_cap: Option<String>,
    /// Whether each delay is drawn from between zero and its full length. Default: true.
    #[serde(skip_serializing_if = "is_default")]
    pub jitter: Option<bool>,
}

/// Where the record of a background call goes. It has exactly one of its fields.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InvocationDestination {
    /// A function to call in the background.
    #[serde(skip_serializing_if = "is_default")]
    pub function: Option<FunctionReference>,
    /// A topic to publish to.
    #[serde(skip_serializing_if = "is_default")]
    pub topic: Option<TopicReference>,
    /// A Workflow to start a run of.
    #[serde(skip_serializing_if = "is_default")]
    pub workflow: String,
}

/// A topic of the store, or of Kafka.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicReference {
    /// `statestore` or `kafka`. Default: `statestore`.
    #[serde(skip_serializing_if = "is_default")]
    pub message_queue_type: String,
    /// Its name.
    #[serde(skip_serializing_if = "is_default")]
    pub topic: String,
}

/// What an [`InvocationDestination`] names.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum InvocationTarget<'a> {
    /// The function of this name.
    Function(&'a str),
    /// The Workflow of this name.
    Workflow(&'a str),
    /// The store's topic of this name.
    Topic(&'a str),
    /// The Kafka topic of this name.
    Kafka(&'a str),
}

impl InvocationSettings {
    /// The number of tries.
    pub fn max_attempts(&self) -> u32 {
        self.retry.max_attempts.unwrap_or(3)
    }

    /// The delay after the first try.
    pub fn backoff_base(&self) -> Duration {
        duration::of_field(&self.retry.backoff_base).unwrap_or(Duration::from_secs(1))
    }

    /// The longest delay.
    pub fn backoff_cap(&self) -> Duration {
        duration::of_field(&self.retry.backoff_cap).unwrap_or(Duration::from_mins(5).max(self.backoff_base()))
    }

    /// Whether each delay is drawn at random.
    pub fn jitter(&self) -> bool {
        self.retry.jitter.unwrap_or(true)
    }

    /// How long after it was first due a try may begin.
    pub fn max_age(&self) -> Duration {
        duration::of_field(&self.max_age).unwrap_or(Duration::from_hours(6))
    }

    /// How long one try may take, unless the function's own timeout counts.
    pub fn timeout(&self) -> Option<Duration> {
        duration::of_field(&self.timeout)
    }

    /// What gets a record of each call that succeeds.
    pub fn on_success(&self) -> Option<InvocationTarget<'_>> {
        self.on_success.as_ref().map(InvocationDestination::target)
    }

    /// What gets a record of each call that becomes a dead letter.
    pub fn on_failure(&self) -> Option<InvocationTarget<'_>> {
        self.on_failure.as_ref().map(InvocationDestination::target)
    }

    /// Each destination, after the name of its field.
    pub fn destinations(&self) -> impl Iterator<Item = (&'static str, &InvocationDestination)> {
        let fields = [("onSuccess", &self.on_success), ("onFailure", &self.on_failure)];
        fields.into_iter().filter_map(|(field, destination)| Some((field, destination.as_ref()?)))
    }
}

impl InvocationDestination {
    /// What it names.
    pub fn target(&self) -> InvocationTarget<'_> {
        match (&self.function, &self.topic) {
            (Some(function), _) => InvocationTarget::Function(&function.name),
            (None, Some(topic)) if topic.message_queue_type == "kafka" => InvocationTarget::Kafka(&topic.topic),
            (None, Some(topic)) => InvocationTarget::Topic(&topic.topic),
            (None, None) => InvocationTarget::Workflow(&self.workflow),
        }
    }

    fn check(&self, at: &str, found: &mut Violations) {
        let given = [self.function.is_some(), self.topic.is_some(), !self.workflow.is_empty()];
        if given.into_iter().filter(|is_given| *is_given).count() != 1 {
            found.add(at, "a destination needs exactly one of function, topic and workflow");
            return;
        }
        if let Some(function) = &self.function {
            if !function.workflow.is_empty() {
                let hint = "write `workflow` in place of `function`";
                found.add(format!("{at}/function/workflow"), "a Workflow is not a function").hint(hint);
            } else if function.kind == ReferenceKind::Weights {
                found.add(format!("{at}/function/type"), "only an HTTPTrigger takes weights");
            } else if !is_dns_label(&function.name) {
                found.add(format!("{at}/function/name"), format!("{:?} is not the name of a function", function.name));
            }
        } else if let Some(topic) = &self.topic {
            if !matches!(topic.message_queue_type.as_str(), "" | queue::STORE | "kafka") {
                found.add(format!("{at}/topic/messageQueueType"), "the type must be statestore or kafka");
            }
            common::topic(&topic.topic, &format!("{at}/topic/topic"), found);
        } else if !is_subdomain(&self.workflow) {
            found.add(format!("{at}/workflow"), format!("{:?} is not the name of a Workflow", self.workflow));
        }
    }
}

impl Settings for InvocationSettings {
    const FIELD: &'static str = "invocation";
    const PATHS: &'static [&'static str] = &[
        "invocation.retry",
        "invocation.maxAge",
        "invocation.timeout",
        "invocation.maxConcurrency",
        "invocation.onSuccess",
        "invocation.onFailure",
    ];
}

impl Validate for InvocationSettings {
    fn check(&self, found: &mut Violations) {
        let retry = &self.retry;
        if retry.max_attempts.is_some_and(|count| !(1..=MOST_ATTEMPTS).contains(&count)) {
            found.add(format!("{AT}/retry/maxAttempts"), format!("maxAttempts must be from 1 to {MOST_ATTEMPTS}"));
        }
        for (field, delay) in [("backoffBase", &retry.backoff_base), ("backoffCap", &retry.backoff_cap)] {
            if let Some(delay) = delay {
                common::duration(delay, &format!("{AT}/retry/{field}"), found);
            }
        }
        if retry.backoff_base.is_some() && self.backoff_cap() < self.backoff_base() {
            found.add(format!("{AT}/retry/backoffCap"), "backoffCap cannot be shorter than backoffBase");
        }
        check_time("maxAge", self.max_age.as_deref(), LONGEST_AGE_HOURS, found);
        check_time("timeout", self.timeout.as_deref(), LONGEST_TIMEOUT_HOURS, found);
        if self.max_concurrency.is_some_and(|count| !(1..=MOST_CONCURRENCY).contains(&count)) {
            found.add(format!("{AT}/maxConcurrency"), format!("maxConcurrency must be from 1 to {MOST_CONCURRENCY}"));
        }
        for (field, destination) in self.destinations() {
            destination.check(&format!("{AT}/{field}"), found);
        }
    }
}

fn check_time(field: &str, text: Option<&str>, most_hours: u64, found: &mut Violations) {
    match text.map(duration::parse) {
        Some(Err(error)) => _ = found.add(format!("{AT}/{field}"), error.to_string()),
        Some(Ok(time)) if time.is_zero() || time > Duration::from_hours(most_hours) => {
            found.add(format!("{AT}/{field}"), format!("{field} must be above 0 and at most {most_hours}h"));
        }
        Some(Ok(_)) | None => {}
    }
}

impl FunctionSpec {
    /// How many of the function's background calls and workflow steps run at once.
    pub fn max_running_jobs(&self) -> u32 {
        if let Some(most) = self.invocation_settings().and_then(|settings| settings.max_concurrency) {
            return most;
        }
        match self.executor() {
            // A Deployment's pod takes any number of requests.
            ExecutorType::Newdeploy | ExecutorType::Container => DEFAULT_MOST_RUNNING,
            ExecutorType::Poolmgr | ExecutorType::Wasm => {
                self.max_pods().saturating_mul(self.slots_per_pod()).min(DEFAULT_MOST_RUNNING)
            }
        }
    }

    /// The spec less what only routers act on, so that a change of `invocation` restarts nothing.
    pub(crate) fn for_revision(&self) -> Cow<'_, Self> {
        if self.invocation.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut kept = Map::new();
        // A wasm host is told when it loads a function how long an instance may live.
        if self.is_wasm()
            && let Some(timeout) = self.invocation.0.get("timeout")
        {
            kept.insert("timeout".into(), timeout.clone());
        }
        Cow::Owned(Self { invocation: Raw(kept), ..self.clone() })
    }
}
