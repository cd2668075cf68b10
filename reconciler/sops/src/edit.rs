//! Changes one value of a file at a time. The others keep their ciphertext, so a diff shows only what changed.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;

use crate::cipher::DataKey;
use crate::config::matches;
use crate::file::{DATA, STRING_DATA};
use crate::yaml::Node;
use crate::{Error, Keys, Recipient, SopsFile, age};

/// The version of sops whose format a new file has.
const VERSION: &str = "3.9.0";

/// A file whose data key is known.
pub struct Editor {
    file: SopsFile,
    key: DataKey,
    /// The comments above the first document.
    heading: String,
}

impl Editor {
    /// Begins a file with one empty Secret, of which only the values are encrypted, as Flux has them.
    pub fn create(name: &str, recipients: &[Recipient]) -> Result<Self, Error> {
        let key = rand::random();
        let mut entries = Vec::new();
        for &recipient in recipients {
            let weak = || Error::Invalid(format!("{recipient} is no usable key"));
            let encrypted = Node::Text(age::encrypt(&key, recipient).ok_or_else(weak)?);
            entries.push(Node::map([("enc", encrypted), ("recipient", Node::Text(recipient.to_string()))]));
        }
        if entries.is_empty() {
            return Err(Error::NoRecipient);
        }
        let metadata = Node::map([
            ("age", Node::List(entries)),
            ("encrypted_regex", "^(data|stringData)$".into()),
            ("lastmodified", Node::Null),
            ("mac", Node::Null),
            ("version", VERSION.into()),
        ]);
        let secret = Node::map([
            ("apiVersion", "v1".into()),
            ("kind", "Secret".into()),
            ("metadata", Node::map([("name", name.into())])),
        ]);
        let file = SopsFile { stem: name.to_owned(), documents: vec![secret], metadata };
        Ok(Self { file, key: DataKey::new(key), heading: String::new() })
    }

    /// Opens a file that exists. That takes a key, because the MAC is of the plain values.
    pub fn open(path: &str, text: &str, keys: &Keys) -> Result<Self, Error> {
        let file = SopsFile::parse(path, text)?;
        let key = file.unlock(keys)?;
        let lines = Vec::from_iter(text.trim_start_matches('\u{feff}').lines());
        let (heading, body) = lines.split_at(lines.iter().take_while(|line| line.starts_with('#')).count());
        if body.iter().any(|line| line.starts_with('#') || line.contains(" #")) {
            return Err(Error::Invalid("it has comments that this command would lose; use `sops edit`".into()));
        }
        Ok(Self { file, key, heading: heading.iter().map(|line| format!("{line}\n")).collect() })
    }

    /// Gives a key of a Secret a value. One that is not UTF-8 goes into `data`.
    pub fn set(&mut self, secret: &str, key: &str, value: &[u8]) -> Result<(), Error> {
        let (field, other, plain) = match str::from_utf8(value) {
            Ok(text) if self.is_covered([STRING_DATA, key])? => (STRING_DATA, DATA, text.to_owned()),
            _ if self.is_covered([DATA, key])? => (DATA, STRING_DATA, BASE64_STANDARD.encode(value)),
            _ => return Err(Error::Invalid(format!("the rules in its `sops` section would leave {key} plain"))),
        };
        self.remove_from(secret, other, key)?;
        let encrypted = if plain.is_empty() { plain } else { self.key.encrypt(&plain, &format!("{field}:{key}:")) };
        let position = self.file.position(secret)?;
        *self.file.documents[position].entry(field).entry(key) = Node::Text(encrypted);
        Ok(())
    }

    /// Removes a key of a Secret.
    pub fn remove_key(&mut self, secret: &str, key: &str) -> Result<(), Error> {
        let removed = [self.remove_from(secret, DATA, key)?, self.remove_from(secret, STRING_DATA, key)?];
        if removed.contains(&true) { Ok(()) } else { Err(Error::Invalid(format!("Secret {secret} has no key {key}"))) }
    }

    /// Removes a whole Secret.
    pub fn remove_secret(&mut self, secret: &str) -> Result<(), Error> {
        let position = self.file.position(secret)?;
        self.file.documents.remove(position);
        Ok(())
    }

    /// The file's new text, with a new MAC.
    pub fn finish(mut self, now: Timestamp) -> Result<String, Error> {
        let modified = format!("{now:.0}");
        let mac = self.key.encrypt(&self.file.mac(&self.key)?, &modified);
        *self.file.metadata.entry("lastmodified") = Node::Text(modified);
        *self.file.metadata.entry("mac") = Node::Text(mac);
        let mut documents = Vec::new();
        for mut document in self.file.documents {
            *document.entry("sops") = self.file.metadata.clone();
            documents.push(document.lines().join("\n") + "\n");
        }
        Ok(self.heading + &documents.join("---\n"))
    }

    /// Removes a key from one field of a Secret, and says whether it was there.
    fn remove_from(&mut self, secret: &str, field: &str, key: &str) -> Result<bool, Error> {
        let position = self.file.position(secret)?;
        let document = &mut self.file.documents[position];
        Ok(!document.get(field).entries().is_empty() && document.entry(field).remove(key).is_some())
    }

    /// Whether sops takes the value below these keys for an encrypted one, by the file's own rule.
    fn is_covered(&self, path: [&str; 2]) -> Result<bool, Error> {
        for (rule, argument) in self.file.metadata.entries() {
            let argument = argument.text();
            let has_suffix = path.iter().any(|key| key.ends_with(argument));
            let has_match = || Ok::<_, Error>(matches(argument, path[0])? || matches(argument, path[1])?);
            match rule.as_str() {
                _ if argument.is_empty() => {}
                "encrypted_suffix" => return Ok(has_suffix),
                "unencrypted_suffix" => return Ok(!has_suffix),
                "encrypted_regex" => return has_match(),
                "unencrypted_regex" => return Ok(!has_match()?),
                "encrypted_comment_regex" => return Ok(false),
                _ => {}
            }
        }
        Ok(true)
    }
}
