//! Reads `provisionedConcurrency`, which the API server stores as it was written.
//!
//! A function serves whatever that holds. What is not valid is left out, and the Function's status names it. The spec
//! reader refuses it, so that it comes only from `kubectl` or from a Release that is stored.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Map, Value};

use super::{ExecutorType, FunctionSpec};
use crate::duration;
use crate::schedule::Schedule;
use crate::validate::{MAX_STANDING_PODS, Validate, Violation, Violations, escape};

const AT: &str = "/spec/provisionedConcurrency";
const MAX_WINDOWS: usize = 32;

/// How many pods of a function stay loaded, with or without requests.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProvisionedConcurrency {
    /// The number while no window is open.
    pub target: u32,
    /// The times with another number. Of those that are open, the largest counts.
    pub windows: Vec<ProvisionedWindow>,
}

/// A recurring time in which a function has another number of pods.
#[derive(Clone, Debug, PartialEq)]
pub struct ProvisionedWindow {
    /// Tells it from the function's other windows.
    pub name: String,
    /// When it opens.
    pub start: Schedule,
    /// How long it then stays open.
    pub duration: Duration,
    /// The number of pods, which may be 0.
    pub target: u32,
}

/// The field as it was written.
struct Written<'a>(&'a Map<String, Value>);

impl Validate for Written<'_> {
    fn check(&self, found: &mut Violations) {
        read(self.0, found);
    }
}

impl FunctionSpec {
    /// The valid part of `provisionedConcurrency`. `None` if that has no valid target, or the executor is not poolmgr.
    pub fn provisioned_settings(&self) -> Option<ProvisionedConcurrency> {
        if self.executor() != ExecutorType::Poolmgr || self.is_static() {
            return None;
        }
        read(&self.provisioned_concurrency.0, &mut Violations::default())
    }

    /// All that is wrong with `provisionedConcurrency`. None of it keeps the function from serving.
    pub fn provisioned_violations(&self) -> Vec<Violation> {
        Written(&self.provisioned_concurrency.0).violations()
    }

    /// Whether `provisionedConcurrency` is set, and has no effect at all.
    pub(super) fn ignores_provisioning(&self) -> bool {
        !self.provisioned_concurrency.is_empty() && self.provisioned_settings().is_none()
    }

    /// Whether it has an effect, but for one or more of its windows.
    pub(super) fn ignores_a_window(&self) -> bool {
        let Some(settings) = self.provisioned_settings() else { return false };
        match self.provisioned_concurrency.0.get("windows") {
            None | Some(Value::Null) => false,
            Some(written) => written.as_array().is_none_or(|all| all.len() > settings.windows.len()),
        }
    }
}

fn read(fields: &Map<String, Value>, found: &mut Violations) -> Option<ProvisionedConcurrency> {
    if fields.is_empty() {
        return None;
    }
    for key in fields.keys().filter(|key| !matches!(key.as_str(), "target" | "windows")) {
        found.add(format!("{AT}/{}", escape(key)), format!("{key:?} is neither target nor windows"));
    }
    let target = read_target(fields.get("target").unwrap_or(&Value::Null), AT, found);
    let windows = read_windows(fields.get("windows").unwrap_or(&Value::Null), found);
    Some(ProvisionedConcurrency { target: target?, windows })
}

fn read_windows(written: &Value, found: &mut Violations) -> Vec<ProvisionedWindow> {
    let at = format!("{AT}/windows");
    let Some(all) = written.as_array() else {
        if !written.is_null() {
            found.add(at, "windows must be a list").hint("begin each with `- `");
        }
        return Vec::new();
    };
    if all.len() > MAX_WINDOWS {
        found.add(at.as_str(), format!("a function may have at most {MAX_WINDOWS} windows"));
    }
    let mut names = HashSet::new();
    let mut windows = Vec::new();
    for (index, written) in all.iter().enumerate().take(MAX_WINDOWS) {
        let at = format!("{at}/{index}");
        let Some(window) = read_window(written, &at, found) else { continue };
        if names.insert(window.name.clone()) {
            windows.push(window);
        } else {
            found.add(format!("{at}/name"), format!("another window is named {:?}", window.name));
        }
    }
    windows
}

fn read_window(written: &Value, at: &str, found: &mut Violations) -> Option<ProvisionedWindow> {
    let name = read_text(written, "name", at, found, |text| Ok(text.to_owned()));
    let start = read_text(written, "start", at, found, parse_start);
    let duration = read_text(written, "duration", at, found, parse_duration);
    let target = read_target(&written["target"], at, found);
    Some(ProvisionedWindow { name: name?, start: start?, duration: duration?, target: target? })
}

/// Reads a field of a window that is required, and is a text.
fn read_text<T>(
    window: &Value,
    field: &str,
    at: &str,
    found: &mut Violations,
    parse: fn(&str) -> Result<T, String>,
) -> Option<T> {
    let parsed = match window[field].as_str() {
        Some(text) if !text.is_empty() => parse(text),
        _ => Err(format!("a window needs a {field}, as a text")),
    };
    match parsed {
        Ok(value) => Some(value),
        Err(message) => {
            found.add(format!("{at}/{field}"), message);
            None
        }
    }
}

fn parse_start(text: &str) -> Result<Schedule, String> {
    match text.parse::<Schedule>() {
        Ok(Schedule::Every(_)) => Err("@every names no time at which to open; write one such as `0 9 * * 1-5`".into()),
        Ok(schedule) => Ok(schedule),
        Err(error) => Err(error.to_string()),
    }
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    match duration::parse(text) {
        Ok(time) if time.is_zero() => Err("a window's duration must be above 0".into()),
        Ok(time) => Ok(time),
        Err(error) => Err(error.to_string()),
    }
}

fn read_target(written: &Value, at: &str, found: &mut Violations) -> Option<u32> {
    let number = written.as_i64().filter(|number| (0..=i64::from(MAX_STANDING_PODS)).contains(number));
    if number.is_none() {
        found.add(format!("{at}/target"), format!("target must be a number of pods from 0 to {MAX_STANDING_PODS}"));
    }
    number?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::Function;

    fn spec(provisioned: Value) -> FunctionSpec {
        let code = json!({"packageref": {"name": "code"}});
        from_value(json!({"environment": {"name": "e"}, "package": code, "provisionedConcurrency": provisioned}))
            .unwrap()
    }

    fn window(name: &str) -> Value {
        json!({"name": name, "start": "CRON_TZ=Europe/Berlin 0 9 * * 1-5", "duration": "1h30m", "target": 0})
    }

    fn pointers(spec: &FunctionSpec) -> Vec<String> {
        spec.provisioned_violations().into_iter().map(|violation| violation.pointer.replace(AT, "")).collect()
    }

    #[test]
    fn a_bad_window_is_pointed_at_and_left_out_and_the_rest_counts() {
        for (field, value) in [
            ("name", json!("day")),
            ("name", Value::Null),
            ("start", json!("0 25 * * *")),
            ("start", json!("@every 1h")),
            ("duration", json!("0s")),
            ("duration", json!(60)),
            ("target", json!(-1)),
            ("target", json!(1001)),
        ] {
            let mut bad = window("night");
            bad[field] = value;
            let spec = spec(json!({"target": 2, "windows": [window("day"), bad]}));
            assert_eq!(pointers(&spec), [format!("/windows/1/{field}")]);
            assert_eq!(spec.ignored_fields(), ["provisionedConcurrency.windows"]);
            let settings = spec.provisioned_settings().unwrap();
            assert_eq!((settings.target, settings.windows.len()), (2, 1));
            assert_eq!(settings.windows[0].duration, Duration::from_mins(90));
        }
    }

    #[test]
    fn a_function_with_a_malformed_field_is_valid_and_names_it() {
        let spec = spec(json!({"target": "many", "windows": {}, "window": 1}));
        assert_eq!(pointers(&spec), ["/window", "/target", "/windows"]);
        assert_eq!((spec.provisioned_settings(), spec.ignored_fields()), (None, vec!["provisionedConcurrency"]));
        assert_eq!(Function::new("a", spec).validate(), Ok(()));
    }

    #[test]
    fn only_the_first_32_windows_count() {
        let windows = Vec::from_iter((0..33).map(|number| window(&number.to_string())));
        let spec = spec(json!({"target": 0, "windows": windows}));
        assert_eq!(pointers(&spec), ["/windows"]);
        assert_eq!(spec.provisioned_settings().unwrap().windows.len(), MAX_WINDOWS);
    }

    #[test]
    fn only_poolmgr_acts_on_it() {
        let mut spec = spec(json!({"target": 2}));
        assert!(spec.ignored_fields().is_empty() && spec.provisioned_violations().is_empty());
        spec.invoke_strategy.execution_strategy.executor_type = ExecutorType::Newdeploy;
        assert_eq!((spec.provisioned_settings(), spec.ignored_fields()), (None, vec!["provisionedConcurrency"]));
    }
}
