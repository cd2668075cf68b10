//! A trigger's `metadata` and the keys of its Secret, as one set of settings.

use std::collections::BTreeMap;

use meitner_crds::MessageQueueTriggerSpec;

/// KEDA's connectors read these as variables, so `bootstrapServers` and `BOOTSTRAP_SERVERS` are one key.
#[derive(Clone, Default)]
pub struct Settings {
    values: BTreeMap<String, String>,
    confidential: Vec<String>,
}

fn fold(key: &str) -> String {
    key.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

impl Settings {
    pub(super) fn of(spec: &MessageQueueTriggerSpec) -> Self {
        let mut settings = Self::default();
        spec.metadata.iter().for_each(|(key, value)| settings.set(key, value));
        settings
    }

    /// A value from a file often ends in a newline.
    pub(super) fn set(&mut self, key: &str, value: &str) {
        self.values.insert(fold(key), value.trim().to_owned());
    }

    pub(super) fn add_secret(&mut self, data: BTreeMap<String, Vec<u8>>) {
        for (key, value) in data {
            let value = String::from_utf8_lossy(&value);
            self.set(&key, &value);
            let in_url = value.rsplit_once('@').and_then(|(login, _)| login.rsplit([':', '/']).next());
            let whole = ["password", "key", "token"].iter().any(|word| fold(&key).contains(word)).then(|| value.trim());
            self.confidential.extend(whole.or(in_url).filter(|text| !text.is_empty()).map(str::to_owned));
        }
    }

    pub(super) fn keep_only(&mut self, keys: &[&str]) {
        self.values.retain(|key, _| keys.iter().any(|kept| fold(kept) == *key));
    }

    /// The first of these that is set.
    pub fn get(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().filter_map(|key| self.values.get(&fold(key))).map(String::as_str).find(|value| !value.is_empty())
    }

    pub fn require(&self, keys: &[&str]) -> Result<&str, String> {
        self.get(keys).ok_or_else(|| format!("set {} in the trigger's metadata or Secret", keys[0]))
    }

    pub fn is_on(&self, keys: &[&str]) -> bool {
        matches!(self.get(keys), Some("true" | "enable" | "enabled"))
    }

    /// A client library may quote its settings in an error.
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
