//! The creation rules in the configuration of sops, which say to whom a new file is encrypted.

use regex::Regex;

use crate::yaml::{self, Node};
use crate::{Error, Recipient};

/// The name of the configuration's file.
pub const CONFIG_FILE: &str = ".sops.yaml";

/// The recipients of the first rule that matches `path`, which is from the directory of the configuration.
pub fn configured_recipients(config: &str, path: &str) -> Result<Vec<Recipient>, Error> {
    let documents = yaml::parse(config.trim_start_matches('\u{feff}'))?;
    for rule in documents.iter().flat_map(|document| document.get("creation_rules").items()) {
        if !matches(rule.get("path_regex").text(), path)? {
            continue;
        }
        let age = match rule.get("key_groups").items() {
            [] => rule.get("age"),
            [group] => group.get("age"),
            _ => return Err(Error::NoRecipient),
        };
        let listed = Vec::from_iter(age.items().iter().chain([age]).map(Node::text));
        let recipients = Recipient::list(&listed.join(","))?;
        if recipients.is_empty() {
            return Err(Error::Invalid(format!("its rule for {path} has no recipient under `age`")));
        }
        return Ok(recipients);
    }
    Err(Error::Invalid(format!("none of its creation_rules matches {path}")))
}

pub(crate) fn matches(pattern: &str, text: &str) -> Result<bool, Error> {
    let pattern = Regex::new(pattern).map_err(|_| Error::Invalid(format!("{pattern} is no regular expression")))?;
    Ok(pattern.is_match(text))
}
