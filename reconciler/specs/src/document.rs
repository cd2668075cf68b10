//! One object of the specs, as JSON.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use crate::Location;
use crate::app::Code;
use crate::kind::DocumentKind;
use crate::parsed::KeptDocument;
use crate::yaml::Origin;

/// One object of the specs, with the place where each of its values was written.
pub(crate) struct Document {
    pub kind: DocumentKind,
    /// Empty until it is first needed, in a document that is taken from an earlier commit.
    value: OnceCell<Value>,
    pub origin: Origin,
    /// The patches that changed it, each under the pointer that it applied at.
    patches: Vec<(String, Origin)>,
    /// Whether an error was reported already, so that more would only repeat it.
    pub has_errors: bool,
    /// Whether it only holds the name of an object that an error kept from being made.
    pub is_placeholder: bool,
    /// The files and the recipe of a Function that comes from `meitner.yaml`.
    pub code: Option<Rc<Code>>,
    /// What later commits reuse of it, while it is as its file has it.
    pub kept: Option<Arc<KeptDocument>>,
}

impl Document {
    pub fn new(kind: DocumentKind, value: Value, origin: Origin) -> Self {
        Self {
            kind,
            value: OnceCell::from(value),
            origin,
            patches: Vec::new(),
            has_errors: false,
            is_placeholder: false,
            code: None,
            kept: None,
        }
    }

    /// A document of a file that has not changed.
    pub fn reused(kept: &Arc<KeptDocument>) -> Self {
        Self {
            value: OnceCell::new(),
            kept: Some(kept.clone()),
            ..Self::new(kept.kind, Value::Null, kept.origin.clone())
        }
    }

    /// The whole document. For one field, [`Self::get`] may be far cheaper.
    pub fn value(&self) -> &Value {
        self.value.get_or_init(|| self.kept.as_ref().map(|kept| kept.value()).unwrap_or_default())
    }

    /// Takes the value out, and leaves a null until [`Self::set_value`].
    pub fn take_value(&mut self) -> Value {
        let value = self.value.take();
        let kept = self.kept.take();
        value.or_else(|| kept.map(|kept| kept.value())).unwrap_or_default()
    }

    pub fn set_value(&mut self, value: Value) {
        self.value = OnceCell::from(value);
        self.kept = None;
    }

    /// Applies a merge patch, which was written at `by`.
    pub fn merge(&mut self, patch: &Value, by: Origin) {
        let mut value = self.take_value();
        json_patch::merge(&mut value, patch);
        self.set_value(value);
        self.patched("", by);
    }

    pub fn name(&self) -> &str {
        self.text(self.kind.name_pointer())
    }

    /// The value at a JSON pointer. Unlike [`Value::pointer`], it allocates only for a pointer with an escape.
    pub fn get(&self, pointer: &str) -> Option<&Value> {
        if self.value.get().is_none()
            && let Some(found) = self.kept.as_ref().and_then(|kept| kept.field(pointer))
        {
            return found;
        }
        if pointer.contains('~') {
            return self.value().pointer(pointer);
        }
        pointer.split('/').skip(1).try_fold(self.value(), |value, key| match value {
            Value::Array(items) => items.get(key.parse::<usize>().ok()?),
            _ => value.get(key),
        })
    }

    /// The text at a JSON pointer. It is empty if there is none.
    pub fn text(&self, pointer: &str) -> &str {
        self.get(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn texts(&self, pointer: &str) -> Vec<&str> {
        self.get(pointer).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str).collect()
    }

    /// Notes that a patch wrote the values at and below `pointer`.
    pub fn patched(&mut self, pointer: &str, by: Origin) {
        self.patches.push((pointer.to_owned(), by));
    }

    /// Where the value was last written or, if it never was, the nearest thing around it.
    pub fn at(&self, pointer: &str) -> Location {
        self.find(pointer, Origin::value)
    }

    /// Does what [`Self::at`] does, for the value's key.
    pub fn at_key(&self, pointer: &str) -> Location {
        self.find(pointer, Origin::key)
    }

    pub fn at_name(&self) -> Location {
        self.origin.value(self.kind.name_pointer()).unwrap_or_else(|| self.at("/kind"))
    }

    pub fn spelling(&self, pointer: &str) -> Option<String> {
        self.written(pointer, Origin::spelling)
    }

    /// Whether the scalar at `pointer` has a tag that is not one of YAML's own, as in `!secret name`.
    pub fn has_foreign_tag(&self, pointer: &str) -> bool {
        self.written(pointer, Origin::has_foreign_tag).unwrap_or(false)
    }

    /// See [`Origin::rest_of_line`].
    pub fn rest_of_line(&self, pointer: &str) -> Option<String> {
        self.written(pointer, Origin::rest_of_line)
    }

    fn find(&self, pointer: &str, get: fn(&Origin, &str) -> Option<Location>) -> Location {
        let outward = std::iter::successors(Some(pointer), |pointer| Some(pointer.rsplit_once('/')?.0));
        outward.into_iter().find_map(|pointer| self.written(pointer, get)).expect("a document has a place")
    }

    fn written<T>(&self, pointer: &str, get: fn(&Origin, &str) -> Option<T>) -> Option<T> {
        let patched = self.patches.iter().rev().find_map(|(at, origin)| get(origin, pointer.strip_prefix(at)?));
        patched.or_else(|| get(&self.origin, pointer))
    }
}

/// A field, found without regard to case as Go finds it.
pub(crate) fn field<'a>(value: &'a Value, name: &str) -> &'a Value {
    let found = value.as_object().and_then(|fields| fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)));
    found.map_or(&Value::Null, |(_, value)| value)
}

/// How many lists and mappings are inside each other in a value.
pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
