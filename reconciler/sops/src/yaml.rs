//! YAML whose keys keep their order, on which the MAC depends. It is written in the layout of sops.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::Error;
use crate::cipher::is_encrypted;

/// Far more than a Secret and the metadata of sops need, and little enough for any thread's stack.
const MAX_DEPTH: usize = 16;
const INDENT: &str = "    ";

#[derive(Clone, PartialEq)]
pub(crate) enum Node {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// Parses a file's documents, less the empty ones.
pub(crate) fn parse(text: &str) -> Result<Vec<Node>, Error> {
    let budget = serde_saphyr::budget! { max_depth: MAX_DEPTH };
    let options = serde_saphyr::options! { strict_booleans: true, budget: budget };
    let parsed = serde_saphyr::from_multiple_with_options::<Node>(text, options);
    let mut documents = parsed.map_err(|error| Error::Yaml(error.location().map_or(1, |at| at.line())))?;
    documents.retain(|document| *document != Node::Null);
    Ok(documents)
}

impl Node {
    pub fn map<const N: usize>(entries: [(&str, Self); N]) -> Self {
        Self::Map(entries.map(|(key, value)| (key.to_owned(), value)).into())
    }

    /// The value of a key. It is null if there is none.
    pub fn get(&self, key: &str) -> &Self {
        self.entries().iter().find(|(name, _)| name == key).map_or(&Self::Null, |(_, value)| value)
    }

    /// The value of a key, which is added if there is none. Anything but a map becomes one.
    pub fn entry(&mut self, key: &str) -> &mut Self {
        let Self::Map(entries) = self else {
            *self = Self::Map(Vec::new());
            return self.entry(key);
        };
        let index = entries.iter().position(|(name, _)| name == key).unwrap_or(entries.len());
        if index == entries.len() {
            entries.push((key.to_owned(), Self::Null));
        }
        &mut entries[index].1
    }

    pub fn remove(&mut self, key: &str) -> Option<Self> {
        let Self::Map(entries) = self else { return None };
        Some(entries.remove(entries.iter().position(|(name, _)| name == key)?).1)
    }

    pub fn entries(&self) -> &[(String, Self)] {
        if let Self::Map(entries) = self { entries } else { &[] }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// Its text. It is empty for any other kind of node.
    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    /// The lines of a map or a list that has something in it.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (key, value) in self.entries() {
            let (inline, below) = value.layout();
            lines.push(format!("{}: {inline}", scalar(key)).trim_end().to_owned());
            lines.extend(below.iter().map(|line| format!("{INDENT}{line}")));
        }
        for item in self.items() {
            let (inline, mut below) = item.layout();
            lines.push(format!("- {}", if inline.is_empty() { below.remove(0) } else { inline }));
            lines.extend(below.iter().map(|line| format!("  {line}")));
        }
        lines
    }

    /// What follows a key or a dash on its line, and the lines below that.
    fn layout(&self) -> (String, Vec<String>) {
        let inline = match self {
            Self::Null => "null".into(),
            Self::Bool(value) => value.to_string(),
            Self::Number(digits) => digits.clone(),
            Self::Text(text) if is_armor(text) => return ("|".into(), text.lines().map(str::to_owned).collect()),
            Self::Text(text) => scalar(text),
            Self::List(items) if items.is_empty() => "[]".into(),
            Self::Map(entries) if entries.is_empty() => "{}".into(),
            Self::List(_) | Self::Map(_) => return (String::new(), self.lines()),
        };
        (inline, Vec::new())
    }
}

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

fn is_armor(text: &str) -> bool {
    text.starts_with("-----BEGIN ") && text.ends_with("-----\n") && !text.contains('\r')
}

/// A text as a scalar, in quotes unless no YAML parser could take it for anything else.
fn scalar(text: &str) -> String {
    const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let has_only = |others: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it));
    let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic() || "_^".contains(first))
        && has_only("_-./^$(|)")
        && !KEYWORDS.contains(&text.to_lowercase().as_str());
    let is_value = is_encrypted(text) && has_only("[]_,:+/=");
    if is_word || is_value { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Number(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::Number(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(Node::Number(value.to_string()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| from.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| from.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
