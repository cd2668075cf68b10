//! A trigger's `metadata` and the keys of its Secret, as one set of settings.

use std::collections::{BTreeMap, BTreeSet};

use meitner_crds::MessageQueueTriggerSpec;

/// Why a trigger's settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// The setting with this key is needed, and not there.
    #[error("set {0} in the trigger's metadata or Secret")]
    Missing(&'static str),
    /// Neither the trigger nor the installation names any Kafka brokers.
    #[error("set bootstrapServers in the trigger's metadata or Secret, or kafka.brokers in the chart")]
    NoKafkaBrokers,
    /// A setting has a value that it cannot have.
    #[error("{key} must {rule}")]
    Invalid {
        /// The setting.
        key: &'static str,
        /// What its value must do, such as `be a number`.
        rule: &'static str,
    },
    /// A Secret cannot be read, or is not one that a trigger may have.
    #[error(transparent)]
    Secret(Box<dyn std::error::Error + Send + Sync>),
}

/// The settings of one trigger.
///
/// KEDA's connectors read these as variables, so `bootstrapServers` and `BOOTSTRAP_SERVERS` are one key.
#[derive(Clone, Default)]
pub struct Settings {
    values: BTreeMap<String, String>,
    /// The keys whose values came from a Secret.
    from_secret: BTreeSet<String>,
    /// The values that no message may quote.
    confidential: Vec<String>,
}

fn fold(key: &str) -> String {
    key.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

fn password_in_url(text: &str) -> Option<&str> {
    let (login, _) = text.rsplit_once('@')?;
    login.rsplit([':', '/']).next()
}

impl Settings {
    pub(super) fn of(spec: &MessageQueueTriggerSpec) -> Self {
        let mut settings = Self::default();
        spec.metadata.iter().for_each(|(key, value)| settings.set(key, value));
        settings
    }

    /// Sets a value, trimmed, as one from a file often ends in a newline.
    pub fn set(&mut self, key: &str, value: &str) {
        self.from_secret.remove(&fold(key));
        self.values.insert(fold(key), value.trim().to_owned());
    }

    /// Sets the values of a Secret, over those that are there.
    pub fn add_secret(&mut self, data: BTreeMap<String, Vec<u8>>) {
        for (key, value) in data {
            let value = String::from_utf8_lossy(&value);
            self.set(&key, &value);
            self.from_secret.insert(fold(&key));
            let is_confidential = ["password", "key", "token"].iter().any(|word| fold(&key).contains(word));
            let confidential = if is_confidential { Some(value.trim()) } else { password_in_url(&value) };
            self.confidential.extend(confidential.filter(|text| !text.is_empty()).map(str::to_owned));
        }
    }

    pub(super) fn keep_only(&mut self, keys: &[&str]) {
        self.values.retain(|key, _| keys.iter().any(|kept| fold(kept) == *key));
    }

    /// The value of the first of these keys that is set.
    pub fn get(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().filter_map(|key| self.values.get(&fold(key))).map(String::as_str).find(|value| !value.is_empty())
    }

    /// The same for a setting that is needed. The error names the first key.
    pub fn require(&self, keys: &[&'static str]) -> Result<&str, SettingsError> {
        self.get(keys).ok_or(SettingsError::Missing(keys[0]))
    }

    /// The value of a key, if a Secret has set it.
    pub fn get_secret(&self, key: &str) -> Option<&str> {
        if self.from_secret.contains(&fold(key)) { self.get(&[key]) } else { None }
    }

    /// Whether a switch is set to one of the words for "on".
    pub fn is_on(&self, keys: &[&str]) -> bool {
        matches!(self.get(keys), Some("true" | "enable" | "enabled"))
    }

    /// Hides the confidential values in a text, as a client library may quote its settings in an error.
    pub(super) fn redact(&self, text: String) -> String {
        self.confidential.iter().fold(text, |text, secret| text.replace(secret, "***"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_overrides_under_any_spelling_and_is_not_quoted() {
        let mut settings = Settings::default();
        settings.set("natsServer", "public");
        let data = [("NATS_SERVER", "nats://ada:hunter2@nats\n"), ("password", "letmein")];
        settings.add_secret(data.into_iter().map(|(key, value)| (key.into(), value.into())).collect());
        assert_eq!(settings.get(&["missing", "natsServer"]), Some("nats://ada:hunter2@nats"));
        assert_eq!(settings.redact("nats://ada:hunter2@nats: letmein".into()), "nats://ada:***@nats: ***");
    }
}
