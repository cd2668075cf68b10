//! An encrypted file: what it shows with no key, and its values with one.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{Context, SHA256, SHA512, digest};

use crate::cipher::{DataKey, is_comment, is_encrypted};
use crate::yaml::{self, Node};
use crate::{CONFIG_FILE, Error, Keys, age};

/// What the name of an encrypted file ends in.
pub const SUFFIX: &str = ".sops.yaml";
/// The field of a Secret whose values are base64.
pub(crate) const DATA: &str = "data";
/// The field whose values are text. It wins over [`DATA`].
pub(crate) const STRING_DATA: &str = "stringData";
/// Every field that a Secret has.
const FIELDS: [&str; 7] = ["apiVersion", "kind", "metadata", "type", "immutable", DATA, STRING_DATA];
/// The annotation in which `kubectl apply` keeps a copy of a Secret, with its values.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A Secret's plain values, by key.
pub type Values = BTreeMap<String, Vec<u8>>;

/// A file that sops has encrypted. No value of a Secret in it is plain.
pub struct SopsFile {
    /// The file's name before [`SUFFIX`], which stands for the name of a Secret where that is encrypted too.
    pub(crate) stem: String,
    /// Its documents, without their `sops` sections.
    pub(crate) documents: Vec<Node>,
    /// The `sops` section, which every document repeats.
    pub(crate) metadata: Node,
}

/// What can be known of a Secret with no key.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Listing {
    /// Its name.
    pub name: String,
    /// A digest of each key's encrypted value. It changes when the value does, and tells nothing about it.
    pub keys: BTreeMap<String, String>,
}

/// Whether a path is that of an encrypted file, as the configuration of sops is not.
pub fn is_sops_file(path: &str) -> bool {
    path.ends_with(SUFFIX) && path.rsplit('/').next() != Some(CONFIG_FILE)
}

impl SopsFile {
    /// Reads the text of the file at `path`.
    pub fn parse(path: &str, text: &str) -> Result<Self, Error> {
        let mut documents = yaml::parse(text.trim_start_matches('\u{feff}'))?;
        let sections = Vec::from_iter(documents.iter_mut().map(|document| document.remove("sops")));
        let metadata = sections.into_iter().next().flatten().unwrap_or(Node::Null);
        let stem = path.rsplit('/').next().unwrap_or(path).trim_end_matches(SUFFIX).to_owned();
        let file = Self { stem, documents, metadata };
        for (_, secret) in file.named_secrets() {
            if file.metadata == Node::Null {
                return Err(Error::NotEncrypted);
            }
            check_values(secret)?;
            check_other_fields(secret)?;
        }
        Ok(file)
    }

    /// Its Secrets, in order. Documents of other kinds are left out.
    pub fn secrets(&self) -> Vec<Listing> {
        let list = |(name, secret): (&str, &Node)| {
            let keys = entries(secret).map(|(field, key, value)| {
                (
                    key.to_owned(),
                    hex::encode(&digest(&SHA256, format!("{field} {}", value.text()).as_bytes()).as_ref()[..16]),
                )
            });
            Listing { name: name.to_owned(), keys: keys.collect() }
        };
        self.named_secrets().map(list).collect()
    }

    /// How many documents it has, of any kind.
    pub fn document_count(&self) -> usize {
        self.documents.len()
    }

    /// Checks the whole file against its MAC, and decrypts the Secret of this name.
    pub fn decrypt(&self, name: &str, keys: &Keys) -> Result<Values, Error> {
        let key = self.unlock(keys)?;
        let secret = &self.documents[self.position(name)?];
        let plain = |node: &Node, place: &str| decrypt_text(&key, node.text(), place);
        if plain(secret.get("kind"), "kind:")? != b"Secret" {
            return Err(Error::Invalid("its kind, which is encrypted, is not Secret".into()));
        }
        if plain(secret.get("metadata").get("name"), "metadata:name:")? != name.as_bytes() {
            let advice = "name the file after the Secret, or encrypt with --encrypted-regex '^(data|stringData)$'";
            return Err(Error::Invalid(format!("its Secret's name is encrypted, and is not {name}; {advice}")));
        }
        let mut values = Values::new();
        for (field, name, value) in entries(secret) {
            let mut bytes = plain(value, &format!("{field}:{name}:"))?;
            if field == DATA {
                bytes.retain(|byte| !byte.is_ascii_whitespace());
                let invalid = |_| Error::Invalid(format!("data.{name} is not base64; text belongs in {STRING_DATA}"));
                bytes = BASE64_STANDARD.decode(bytes).map_err(invalid)?;
            }
            values.insert(name.to_owned(), bytes);
        }
        Ok(values)
    }

    /// Decrypts the data key, and checks the MAC with it.
    pub(crate) fn unlock(&self, keys: &Keys) -> Result<DataKey, Error> {
        let entries = match self.metadata.get("key_groups").items() {
            [] => self.metadata.get("age").items(),
            [group] => group.get("age").items(),
            _ => &[],
        };
        if entries.is_empty() {
            return Err(Error::NoRecipient);
        }
        let Some(key) = entries.iter().find_map(|entry| age::decrypt(entry.get("enc").text(), keys)) else {
            let recipients = Vec::from_iter(entries.iter().map(|entry| entry.get("recipient").text()));
            let ours = Vec::from_iter(keys.recipients().iter().map(ToString::to_string));
            if ours.iter().any(|key| recipients.contains(&key.as_str())) {
                return Err(Error::Damaged("its data key".into()));
            }
            return Err(Error::WrongKey { recipients: recipients.join(", "), keys: ours.join(", ") });
        };
        let key = DataKey::new(key);
        let stored = key.decrypt(self.metadata.get("mac").text(), self.metadata.get("lastmodified").text());
        if stored.map(|(mac, _)| mac) != Some(self.mac(&key)?.into_bytes()) {
            return Err(Error::Damaged("its MAC".into()));
        }
        Ok(key)
    }

    /// The digest of the values, in order, that sops stores as the MAC.
    pub(crate) fn mac(&self, key: &DataKey) -> Result<String, Error> {
        let only_encrypted = *self.metadata.get("mac_only_encrypted") == Node::Bool(true);
        let mut mac = Mac { key, only_encrypted, digest: Context::new(&SHA512) };
        if only_encrypted {
            mac.digest.update(digest(&SHA256, b"sops").as_ref());
        }
        for document in &self.documents {
            mac.add(document, "")?;
        }
        Ok(hex::encode_upper(mac.digest.finish()))
    }

    /// Which document is the Secret of this name.
    pub(crate) fn position(&self, name: &str) -> Result<usize, Error> {
        let found = self.documents.iter().position(|document| self.secret_name(document) == Some(name));
        found.ok_or_else(|| Error::Invalid(format!("it has no Secret {name}")))
    }

    fn named_secrets(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.documents.iter().filter_map(|document| Some((self.secret_name(document)?, document)))
    }

    /// The name of a document, if it is a Secret. By default sops encrypts kind and name too.
    fn secret_name<'a>(&'a self, document: &'a Node) -> Option<&'a str> {
        let kind = document.get("kind").text();
        let may_be_secret = is_encrypted(kind) && entries(document).next().is_some();
        if kind != "Secret" && !may_be_secret {
            return None;
        }
        let name = document.get("metadata").get("name").text();
        Some(if is_encrypted(name) { &self.stem } else { name })
    }
}

struct Mac<'a> {
    key: &'a DataKey,
    only_encrypted: bool,
    digest: Context,
}

impl Mac<'_> {
    /// Adds the values at and below a node. `place` is the keys that lead to it, each with a colon after it.
    fn add(&mut self, node: &Node, place: &str) -> Result<(), Error> {
        match node {
            Node::Map(entries) => {
                entries.iter().try_for_each(|(key, value)| self.add(value, &format!("{place}{key}:")))?
            }
            Node::List(items) => items.iter().try_for_each(|item| self.add(item, place))?,
            Node::Text(text) if is_comment(text) => {}
            Node::Text(text) if is_encrypted(text) => {
                self.digest.update(&self.key.decrypt(text, place).ok_or_else(|| damaged_value(place))?.0)
            }
            _ if self.only_encrypted => {}
            Node::Text(text) | Node::Number(text) => self.digest.update(text.as_bytes()),
            Node::Bool(value) => self.digest.update(if *value { b"True" } else { b"False" }),
            Node::Null => {}
        }
        Ok(())
    }
}

/// A Secret's values, each after its field and its key.
fn entries(secret: &Node) -> impl Iterator<Item = (&'static str, &str, &Node)> {
    let of_field = |field| secret.get(field).entries().iter().map(move |(key, value)| (field, key.as_str(), value));
    [DATA, STRING_DATA].into_iter().flat_map(of_field)
}

/// Refuses a Secret with a value that is plain, or is no scalar. sops leaves an empty value as it is.
fn check_values(secret: &Node) -> Result<(), Error> {
    for field in [DATA, STRING_DATA] {
        if !matches!(secret.get(field), Node::Map(_) | Node::Null) {
            return Err(Error::Invalid(format!("{field} must be a map of keys to values")));
        }
    }
    for (field, key, value) in entries(secret) {
        match value {
            Node::Null => {}
            Node::Text(text) if text.is_empty() || is_encrypted(text) => {}
            Node::List(_) | Node::Map(_) => return Err(Error::Invalid(format!("{field}.{key} must be a text"))),
            _ => return Err(Error::PlainValue(key.to_owned())),
        }
    }
    Ok(())
}

/// Refuses a Secret with values where sops leaves them plain if it encrypts only `data` and `stringData`.
fn check_other_fields(secret: &Node) -> Result<(), Error> {
    const ADVICE: &str = "with `sops edit`, and change any value that Git has seen";
    let copy = secret.get("metadata").get("annotations").get(LAST_APPLIED).text();
    if !copy.is_empty() && !is_encrypted(copy) {
        let cause = format!("its annotation {LAST_APPLIED} is a plain copy of the Secret");
        return Err(Error::Invalid(format!("{cause}; remove it {ADVICE}")));
    }
    // A document whose kind is encrypted may be of another kind, with other fields.
    if secret.get("kind").text() == "Secret"
        && let Some((field, _)) = secret.entries().iter().find(|(field, _)| !FIELDS.contains(&field.as_str()))
    {
        return Err(Error::Invalid(format!("a Secret has no field {field}; move it to {STRING_DATA} {ADVICE}")));
    }
    Ok(())
}

/// A scalar as `sops decrypt` prints it, whether or not it is encrypted.
fn decrypt_text(key: &DataKey, text: &str, place: &str) -> Result<Vec<u8>, Error> {
    if !is_encrypted(text) {
        return Ok(text.into());
    }
    let (bytes, kind) = key.decrypt(text, place).ok_or_else(|| damaged_value(place))?;
    Ok(if kind == "bool" { bytes.to_ascii_lowercase() } else { bytes })
}

fn damaged_value(place: &str) -> Error {
    Error::Damaged(format!("the value of {}", place.trim_end_matches(':').replace(':', ".")))
}
