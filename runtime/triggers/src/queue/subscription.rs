//! What a trigger asks of its broker, with the settings that all brokers share read and checked. No I/O.

use std::time::Duration;

use kube::ResourceExt;
use meitner_crds::{MessageQueueTrigger, duration};

use super::Settings;
use crate::call::{Backoff, FIRST_PAUSE, LONGEST_PAUSE};

const MAX_IN_FLIGHT: usize = 256;
/// The longest pause that a trigger may ask for. Its message stays unacknowledged meanwhile.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3600);

/// What a broker is asked to read.
pub struct Subscription {
    pub topic: String,
    pub content_type: String,
    /// The trigger's namespace and name, for the broker to know this consumer by.
    pub identity: String,
    pub settings: Settings,
    /// No more messages than this are unacknowledged at once.
    pub in_flight: usize,
    /// The topics that did not take a result on the last connection. A broker that drops a message after some number
    /// of deliveries must not read while one of them is missing.
    pub refused_topics: Vec<String>,
    /// The pauses between the tries of one message.
    pub(super) retry_pauses: Backoff,
}

impl Subscription {
    /// The error names a setting that is not valid.
    pub(super) fn new(
        trigger: &MessageQueueTrigger,
        settings: Settings,
        default_in_flight: usize,
    ) -> Result<Self, String> {
        let namespace = trigger.namespace().unwrap_or_default();
        Ok(Self {
            topic: trigger.spec.topic.clone(),
            content_type: trigger.spec.content_type.clone(),
            identity: format!("meitner_{namespace}_{}", trigger.name_any().replace('.', "_")),
            in_flight: in_flight(&settings)?.unwrap_or(default_in_flight),
            refused_topics: Vec::new(),
            retry_pauses: retry_pauses(&settings)?,
            settings,
        })
    }
}

fn in_flight(settings: &Settings) -> Result<Option<usize>, String> {
    let Some(text) = settings.get(&["concurrent"]) else { return Ok(None) };
    match text.parse() {
        Ok(count @ 1..=MAX_IN_FLIGHT) => Ok(Some(count)),
        _ => Err(format!("concurrent must be a number from 1 to {MAX_IN_FLIGHT}")),
    }
}

fn retry_pauses(settings: &Settings) -> Result<Backoff, String> {
    let first = delay(settings, "retryDelay")?.unwrap_or(FIRST_PAUSE);
    let longest = delay(settings, "maxRetryDelay")?.unwrap_or(LONGEST_PAUSE.max(first));
    if longest < first {
        return Err("maxRetryDelay must not be shorter than retryDelay".into());
    }
    Ok(Backoff::new(first, longest))
}

/// Reads one pause. It has a lower bound so that a failing trigger cannot keep the process busy.
fn delay(settings: &Settings, key: &str) -> Result<Option<Duration>, String> {
    let Some(text) = settings.get(&[key]) else { return Ok(None) };
    match duration::parse(text) {
        Ok(delay) if (FIRST_PAUSE..=MAX_RETRY_DELAY).contains(&delay) => Ok(Some(delay)),
        _ => Err(format!("{key} must be a duration from 100ms to 1h, such as 5s")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_number_out_of_range_is_refused_by_name() {
        for (metadata, words) in [
            (json!({"concurrent": "0"}), "concurrent must be"),
            (json!({"concurrent": "18446744073709551616"}), "concurrent must be"),
            (json!({"retryDelay": "0"}), "retryDelay must be a duration from 100ms to 1h"),
            (json!({"retryDelay": "5"}), "retryDelay must be a duration"),
            (json!({"maxRetryDelay": "2562047788015215h"}), "maxRetryDelay must be a duration"),
            (json!({"retryDelay": "5s", "maxRetryDelay": "1s"}), "must not be shorter"),
        ] {
            let trigger = MessageQueueTrigger::new("a", serde_json::from_value(json!({"metadata": metadata})).unwrap());
            let error = Subscription::new(&trigger, Settings::of(&trigger.spec), 1).err().unwrap();
            assert!(error.contains(words), "{error}");
        }
    }
}
