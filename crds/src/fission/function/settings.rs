//! Reads `state` and `invocation`, which the API server stores as they were written.
//!
//! A function serves whatever they hold. A field that is not valid is left out and has its default, and the Function's
//! status names it. The spec reader refuses it, so that it comes only from `kubectl` or from a Release that is stored.

use serde::de::DeserializeOwned;
use serde_json::Map;

use super::{FunctionSpec, InvocationSettings, StateSettings};
use crate::Raw;
use crate::validate::{Validate, Violation, escape};

/// The typed form of one field of a Function's spec. Each of its own fields is valid or not whatever the others are.
pub(super) trait Settings: Default + DeserializeOwned + Validate {
    /// The name of that field.
    const FIELD: &'static str;
    /// Its own fields, as dotted paths below `spec`.
    const PATHS: &'static [&'static str];
}

impl FunctionSpec {
    /// The valid part of `invocation`, or `None` if the function has none.
    pub fn invocation_settings(&self) -> Option<InvocationSettings> {
        read(&self.invocation)
    }

    /// The valid part of `state`, or `None` if the function has none.
    pub fn state_settings(&self) -> Option<StateSettings> {
        read(&self.state)
    }

    /// All that is wrong with `state` and `invocation`. None of it keeps the function from serving.
    pub fn settings_violations(&self) -> Vec<Violation> {
        [violations::<StateSettings>(&self.state), violations::<InvocationSettings>(&self.invocation)].concat()
    }

    /// The fields of `state` and `invocation` that are left out, as they are not valid.
    pub fn invalid_settings(&self) -> Vec<&'static str> {
        [invalid_paths::<StateSettings>(&self.state), invalid_paths::<InvocationSettings>(&self.invocation)].concat()
    }
}

fn read<T: Settings>(raw: &Raw) -> Option<T> {
    if raw.is_empty() {
        return None;
    }
    if let Ok(settings) = raw.parse::<T>()
        && settings.violations().is_empty()
    {
        return Some(settings);
    }
    let mut valid = raw.clone();
    valid.0.retain(|key, _| violations_of_field::<T>(raw, key).is_empty());
    Some(valid.parse().unwrap_or_default())
}

fn violations<T: Settings>(raw: &Raw) -> Vec<Violation> {
    raw.0.keys().flat_map(|key| violations_of_field::<T>(raw, key)).collect()
}

fn invalid_paths<T: Settings>(raw: &Raw) -> Vec<&'static str> {
    let is_invalid = |path: &&str| {
        let key = path.rsplit('.').next().unwrap_or_default();
        !violations_of_field::<T>(raw, key).is_empty()
    };
    T::PATHS.iter().copied().filter(is_invalid).collect()
}

fn violations_of_field<T: Settings>(raw: &Raw, key: &str) -> Vec<Violation> {
    let Some(value) = raw.0.get(key) else { return Vec::new() };
    match Raw(Map::from_iter([(key.to_owned(), value.clone())])).parse::<T>() {
        Ok(settings) => settings.violations(),
        Err(error) => {
            let pointer = format!("/spec/{}/{}", T::FIELD, escape(key));
            vec![Violation { pointer, message: error.to_string(), hint: None }]
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, from_value, json};

    use crate::validate::Validate;
    use crate::{Bundle, Function, FunctionSpec, InvocationTarget};

    fn spec(spec: Value) -> FunctionSpec {
        from_value(spec).unwrap()
    }

    #[test]
    fn present_and_empty_survives_a_round_trip() {
        let written = json!(spec(json!({"state": {}, "invocation": {}})));
        assert_eq!((&written["state"], &written["invocation"]), (&json!({}), &json!({})));
        let read = spec(written);
        assert_eq!(read.state_settings(), Some(Default::default()));
        assert_eq!(read.invocation_settings(), Some(Default::default()));
        assert!(read.ignored_fields().is_empty() && read.settings_violations().is_empty());

        let absent = spec(json!({"state": null}));
        assert_eq!((absent.state_settings(), absent.invocation_settings()), (None, None));
        assert_eq!(json!(absent).get("state"), None);
    }

    #[test]
    fn the_defaults_are_fissions() {
        let function = spec(json!({"state": {"maxKeys": 0, "defaultTTL": "0s"}, "invocation": {"retry": {}}}));
        let state = function.state_settings().unwrap();
        assert_eq!((state.max_keys(), state.max_value_bytes(), state.default_ttl()), (10_000, 262_144, None));
        assert_eq!(function.keyspace("cart"), "cart");
        let invocation = function.invocation_settings().unwrap();
        assert_eq!((invocation.max_attempts(), invocation.jitter(), invocation.timeout()), (3, true, None));
        let times = [invocation.backoff_base(), invocation.backoff_cap(), invocation.max_age()];
        assert_eq!(times.map(|time| time.as_secs()), [1, 300, 6 * 3600]);
    }

    #[test]
    fn each_violation_points_at_its_field() {
        let cases = [
            (json!({"invocation": {"retry": {"maxAttempts": 26}}}), "invocation/retry/maxAttempts"),
            (json!({"invocation": {"retry": {"maxAttempts": 0}}}), "invocation/retry/maxAttempts"),
            (
                json!({"invocation": {"retry": {"backoffBase": "2s", "backoffCap": "1s"}}}),
                "invocation/retry/backoffCap",
            ),
            (json!({"invocation": {"retry": 3}}), "invocation/retry"),
            (json!({"invocation": {"maxAge": "169h"}}), "invocation/maxAge"),
            (json!({"invocation": {"timeout": "61m"}}), "invocation/timeout"),
            (json!({"invocation": {"maxConcurrency": -1}}), "invocation/maxConcurrency"),
            (json!({"invocation": {"onSuccess": {}}}), "invocation/onSuccess"),
            (
                json!({"invocation": {"onFailure": {"function": {"name": "a"}, "workflow": "b"}}}),
                "invocation/onFailure",
            ),
            (json!({"invocation": {"onFailure": {"function": {}}}}), "invocation/onFailure/function/name"),
            (
                json!({"invocation": {"onFailure": {"topic": {"messageQueueType": "redis", "topic": "a"}}}}),
                "invocation/onFailure/topic/messageQueueType",
            ),
            (json!({"invocation": {"onFailure": {"topic": {"topic": "a/b"}}}}), "invocation/onFailure/topic/topic"),
            (json!({"state": {"keyspace": "Cart"}}), "state/keyspace"),
            (json!({"state": {"defaultTTL": "1d"}}), "state/defaultTTL"),
            (json!({"state": {"maxValueBytes": 5 << 20}}), "state/maxValueBytes"),
            (json!({"state": {"maxKeys": -1}}), "state/maxKeys"),
            (json!({"state": {"sticky": {"source": "cookie", "name": "a"}}}), "state/sticky/source"),
            (json!({"state": {"sticky": {"source": "header", "name": "a b"}}}), "state/sticky/name"),
        ];
        for (written, pointer) in cases {
            let found = Vec::from_iter(spec(written).settings_violations().into_iter().map(|it| it.pointer));
            assert_eq!(found, [format!("/spec/{pointer}")]);
        }
    }

    #[test]
    fn a_malformed_field_is_left_out_and_named_and_the_function_still_serves() {
        let function = spec(json!({
            "environment": {"name": "node"},
            "package": {"packageref": {"name": "code"}},
            "state": {"keyspace": "carts", "maxKeys": "many"},
            "invocation": {"retry": [], "maxAge": 5, "timeout": "10m", "onFailure": {"workflow": "refund"}},
        }));
        assert_eq!(function.keyspace("cart"), "carts");
        let invocation = function.invocation_settings().unwrap();
        assert_eq!(invocation.timeout(), Some(Duration::from_mins(10)));
        assert_eq!(invocation.on_failure(), Some(InvocationTarget::Workflow("refund")));
        assert_eq!(invocation.max_age(), Duration::from_hours(6));
        let ignored = function.ignored_fields();
        assert!(ignored.contains(&"state.maxKeys") && ignored.contains(&"invocation.maxAge"), "{ignored:?}");
        assert_eq!(Function::new("cart", function).validate(), Ok(()));
    }

    #[test]
    fn as_many_jobs_run_as_the_pods_can_take_up_to_32() {
        let cases = [
            (json!({}), 32),
            (json!({"concurrency": 3, "requestsPerPod": 2}), 6),
            (json!({"concurrency": 1, "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "newdeploy"}}}), 32),
            (json!({"invocation": {"maxConcurrency": 100}}), 100),
        ];
        for (written, most) in cases {
            assert_eq!(spec(written).max_running_jobs(), most);
        }
    }

    #[test]
    fn invocation_is_no_part_of_a_revision_but_for_the_time_that_a_wasm_host_allows() {
        let revision = |written| Bundle::default().revision(&Function::new("a", spec(written)));
        assert_eq!(revision(json!({})), revision(json!({"invocation": {"timeout": "5m", "maxAge": "1h"}})));

        let wasm = json!({"ExecutionStrategy": {"ExecutorType": "wasm"}});
        let plain = revision(json!({"InvokeStrategy": wasm}));
        assert_eq!(plain, revision(json!({"InvokeStrategy": wasm, "invocation": {"maxAge": "1h"}})));
        let slow = json!({"InvokeStrategy": wasm, "invocation": {"timeout": "5m"}});
        assert_ne!(plain, revision(slow.clone()));
        assert_eq!(spec(slow).instance_timeout(), Duration::from_mins(5));
    }
}
