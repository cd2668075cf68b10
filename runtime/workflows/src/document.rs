//! The JSON that passes from state to state.

use serde_json::Value;

use crate::failure::{Failure, error_type};
use crate::limits::{MAX_DOCUMENT_BYTES, MAX_DOCUMENT_DEPTH, MAX_DOCUMENT_OBJECTS, MAX_DOCUMENT_VALUES};

/// A JSON value that is within the [limits](crate::limits). It stays text, as most states only pass it on.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Document(String);

impl Default for Document {
    fn default() -> Self {
        Self("null".to_owned())
    }
}

impl Document {
    /// The document of a value.
    pub fn of(value: &Value) -> Result<Self, Failure> {
        Self::checked(value.to_string())
    }

    /// Reads a function's answer. An empty one is null, and one that is not JSON is a string.
    pub fn from_body(body: &[u8]) -> Result<Self, Failure> {
        if body.is_empty() {
            return Ok(Self::default());
        }
        let text = String::from_utf8_lossy(body).into_owned();
        // This reads no value into memory, so it comes before the limits are known to hold.
        if serde_json::from_str::<serde::de::IgnoredAny>(&text).is_err() {
            return Self::of(&Value::String(text));
        }
        let document = Self::checked(text)?;
        // Only a full parse finds a number that is out of range, or half of a surrogate pair.
        if document.parse().is_err() {
            return Self::of(&Value::String(document.0));
        }
        Ok(document)
    }

    /// The list of some documents.
    pub fn list(items: &[Self]) -> Result<Self, Failure> {
        let items: Vec<&str> = items.iter().map(Self::as_str).collect();
        Self::checked(format!("[{}]", items.join(",")))
    }

    /// Takes back what [`Document::as_str`] gave.
    pub fn from_stored(text: String) -> Self {
        Self(text)
    }

    /// Its JSON.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The length of its JSON.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Its value.
    pub fn parse(&self) -> Result<Value, Failure> {
        serde_json::from_str(&self.0)
            .map_err(|error| Failure::fatal(error_type::PERMANENT, format!("the document cannot be read: {error}")))
    }

    fn checked(json: String) -> Result<Self, Failure> {
        if json.len() > MAX_DOCUMENT_BYTES {
            return Err(Failure::limit(format!("a document may have at most {} MiB", MAX_DOCUMENT_BYTES >> 20)));
        }
        let shape = Shape::of(&json);
        for (found, most, what) in [
            (shape.depth, MAX_DOCUMENT_DEPTH, "levels of nesting"),
            (shape.values, MAX_DOCUMENT_VALUES, "values"),
            (shape.objects, MAX_DOCUMENT_OBJECTS, "objects"),
        ] {
            if found > most {
                return Err(Failure::limit(format!("a document may have at most {most} {what}, and one has {found}")));
            }
        }
        Ok(Self(json))
    }
}

/// What valid JSON would take to parse.
struct Shape {
    depth: usize,
    /// An empty list or object counts twice.
    values: usize,
    objects: usize,
}

impl Shape {
    fn of(json: &str) -> Self {
        let mut shape = Self { depth: 0, values: 1, objects: 0 };
        let mut depth = 0;
        let mut is_in_string = false;
        let mut bytes = json.bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => is_in_string = !is_in_string,
                b'\\' => {
                    bytes.next();
                }
                _ if is_in_string => {}
                b'[' | b'{' => {
                    depth += 1;
                    shape.depth = shape.depth.max(depth);
                    shape.values += 1;
                    shape.objects += usize::from(byte == b'{');
                }
                b']' | b'}' => depth -= 1,
                b',' => shape.values += 1,
                _ => {}
            }
        }
        shape
    }
}
