//! What a trigger asks of its broker, with the settings that all brokers share read and checked. No I/O.

use std::ops::RangeInclusive;
use std::time::Duration;

use kube::ResourceExt;
use meitner_crds::{MessageQueueTrigger, duration};

use super::settings::{Settings, SettingsError};
use crate::backoff::{Backoff, FIRST_PAUSE, LONGEST_PAUSE};

const MAX_IN_FLIGHT: usize = 256;
/// The longest pause that a trigger may ask for. Its message stays unacknowledged meanwhile.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3600);

/// What a broker is asked to read.
pub struct Subscription {
    /// The topic, queue or list.
    pub topic: String,
    /// The content type of what is published, which may be empty.
    pub content_type: String,
    /// The trigger's namespace and name, for the broker to know this consumer by.
    pub identity: String,
    /// The trigger's settings, with those from Secrets.
    pub settings: Settings,
    /// No more messages than this are unacknowledged at once.
    pub in_flight: usize,
    /// The topics that did not take a result on the last connection. A broker that drops a message after some number
    /// of deliveries must not read while one of them is missing.
    pub refused_topics: Vec<String>,
    /// The first pause between the tries of one message, and the longest.
    retry_delays: RangeInclusive<Duration>,
}

impl Subscription {
    /// Reads and checks the settings that all brokers share.
    pub(super) fn new(
        trigger: &MessageQueueTrigger,
        settings: Settings,
        default_in_flight: usize,
    ) -> Result<Self, SettingsError> {
        let namespace = trigger.namespace().unwrap_or_default();
        Ok(Self {
            topic: trigger.spec.topic.clone(),
            content_type: trigger.spec.content_type.clone(),
            identity: format!("meitner_{namespace}_{}", trigger.name_any().replace('.', "_")),
            in_flight: in_flight(&settings)?.unwrap_or(default_in_flight),
            refused_topics: Vec::new(),
            retry_delays: retry_delays(&settings)?,
            settings,
        })
    }

    /// The pauses between the tries of one message.
    pub(super) fn retry_pauses(&self) -> Backoff {
        Backoff::exact(*self.retry_delays.start(), *self.retry_delays.end())
    }
}

fn in_flight(settings: &Settings) -> Result<Option<usize>, SettingsError> {
    let Some(text) = settings.get(&["concurrent"]) else { return Ok(None) };
    match text.parse() {
        Ok(count @ 1..=MAX_IN_FLIGHT) => Ok(Some(count)),
        _ => Err(SettingsError::Invalid { key: "concurrent", rule: "be a number from 1 to 256" }),
    }
}

fn retry_delays(settings: &Settings) -> Result<RangeInclusive<Duration>, SettingsError> {
    let first = delay(settings, "retryDelay")?.unwrap_or(FIRST_PAUSE);
    let longest = delay(settings, "maxRetryDelay")?.unwrap_or(LONGEST_PAUSE.max(first));
    if longest < first {
        return Err(SettingsError::Invalid { key: "maxRetryDelay", rule: "not be shorter than retryDelay" });
    }
    Ok(first..=longest)
}

/// Reads one pause. It has a lower bound so that a failing trigger cannot keep the process busy.
fn delay(settings: &Settings, key: &'static str) -> Result<Option<Duration>, SettingsError> {
    let Some(text) = settings.get(&[key]) else { return Ok(None) };
    match duration::parse(text) {
        Ok(delay) if (FIRST_PAUSE..=MAX_RETRY_DELAY).contains(&delay) => Ok(Some(delay)),
        _ => Err(SettingsError::Invalid { key, rule: "be a duration from 100ms to 1h, such as 5s" }),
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
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
