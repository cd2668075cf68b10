//! From the bytes of a file to JSON values that remember where each part was written.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::{fmt, thread};

use meitner_crds::validate::escape;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{Spanned, Tagged};

use crate::line::Line;
use crate::problem::Report;
use crate::{Location, Problem, TreeError, limits, syntax};

/// The most of one line that a message shows.
const SHOWN_BYTES: usize = 300;
/// The stack of the parser's thread. A document that nests to the limit takes about 4 MiB in a debug build, which is
/// twice what a thread has by default.
const PARSER_STACK_BYTES: usize = 16 << 20;

/// The lines of one file.
pub(crate) struct Text {
    path: String,
    lines: Vec<Line>,
    /// How many lines of the file precede `lines`. Only a patch that is written inside a string has any.
    lines_above: usize,
    /// Where each value of each document is, by pointer. These take most of the memory, so they can be dropped, and are
    /// found again if a message needs one.
    places: OnceLock<Vec<HashMap<String, Places>>>,
}

/// A stretch of one line, counted from 0 in lines and characters.
#[derive(Clone, Copy, Default)]
struct Place {
    line: usize,
    column: usize,
    length: usize,
}

/// Where one value and its key are.
#[derive(Clone, Copy)]
struct Places {
    key: Place,
    /// The value's place, if it is a scalar.
    value: Option<Place>,
    /// Whether it is an item of a list. That has no key, so `key` is the item's own place.
    is_item: bool,
    has_foreign_tag: bool,
}

/// Where the parts of one document are. A pointer that is not found as it is spelled is tried in any case.
#[derive(Clone)]
pub(crate) struct Origin {
    text: Arc<Text>,
    document: usize,
    /// The pointer of this object within the document, as for an item of a List.
    prefix: String,
}

impl Origin {
    pub fn within(&self, pointer: &str) -> Self {
        Self { prefix: format!("{}{pointer}", self.prefix), ..self.clone() }
    }

    /// Makes the origins of one file small enough to keep.
    pub fn shrink<'a>(all: impl Iterator<Item = &'a mut Self>) {
        let mut shared = None;
        for origin in all {
            let Text { path, lines, lines_above, .. } = &*origin.text;
            let bare = || {
                Arc::new(Text {
                    path: path.clone(),
                    lines: lines.clone(),
                    lines_above: *lines_above,
                    places: OnceLock::new(),
                })
            };
            origin.text = shared.get_or_insert_with(bare).clone();
        }
    }

    fn places(&self, pointer: &str) -> Option<&Places> {
        let find = || self.text.documents(&mut Budget::default(), &mut Report::default()).1;
        let places = self.text.places.get_or_init(find).get(self.document)?;
        let pointer = format!("{}{pointer}", self.prefix);
        places.get(&pointer).or_else(|| places.get(&pointer.to_lowercase()))
    }

    /// The scalar at `pointer`, or else its key.
    pub fn value(&self, pointer: &str) -> Option<Location> {
        self.places(pointer).map(|places| self.text.locate(places.value.unwrap_or(places.key)))
    }

    pub fn key(&self, pointer: &str) -> Option<Location> {
        self.places(pointer).map(|places| self.text.locate(places.key))
    }

    /// A scalar as it was spelled, so that `1.10` or `no` can be the text that the schema wants.
    pub fn spelling(&self, pointer: &str) -> Option<String> {
        Some(self.text.spelling(self.places(pointer)?.value?).to_owned())
    }

    /// Whether the value at `pointer` has a tag that is not YAML's own. It is `None` if nothing is written there.
    pub fn has_foreign_tag(&self, pointer: &str) -> Option<bool> {
        Some(self.places(pointer)?.has_foreign_tag)
    }

    /// The start of what follows the key at `pointer`, from its colon on. An item of a list is given a colon too.
    pub fn rest_of_line(&self, pointer: &str) -> Option<String> {
        let Places { key, is_item, .. } = self.places(pointer)?;
        let line = self.text.lines.get(key.line)?;
        let start = |text: &str| text[..text.floor_char_boundary(SHOWN_BYTES)].trim_start_matches(' ').to_owned();
        if *is_item {
            return Some(format!(":{}", start(line).strip_prefix('-')?));
        }
        Some(start(&line[line.offset(key.column + key.length)..]))
    }

    /// Reads `yaml`, which is the string at `pointer`, as a document of its own.
    pub fn parse_text_at(
        &self,
        pointer: &str,
        yaml: &str,
        budget: &mut Budget,
        report: &mut Report,
    ) -> Option<(Value, Self)> {
        let lines_above = self.value(pointer)?.line - 1;
        let lines = yaml.lines().map(Line::new).collect();
        let text = Text { path: self.text.path.clone(), lines, lines_above, places: OnceLock::new() };
        text.parse(budget, report).into_iter().next()
    }
}

impl Text {
    fn parse(self, budget: &mut Budget, report: &mut Report) -> Vec<(Value, Origin)> {
        let (values, places) = self.documents(budget, report);
        let text = Arc::new(Self { places: places.into(), ..self });
        let origins = (0..).map(|document| Origin { text: text.clone(), document, prefix: String::new() });
        values.into_iter().zip(origins).collect()
    }

    /// The scalar at `place`, less the quotes that a number can have after a tag.
    fn spelling(&self, place: Place) -> &str {
        let Some(line) = self.lines.get(place.line) else { return "" };
        line[line.offset(place.column)..line.offset(place.column + place.length)].trim_matches(['"', '\''])
    }

    /// The documents and their places. The parser gets a thread, so that no caller's stack is too small for it.
    fn documents(&self, budget: &mut Budget, report: &mut Report) -> (Vec<Value>, Vec<HashMap<String, Places>>) {
        let parsed = thread::scope(|scope| {
            let builder = thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let parser = builder.spawn_scoped(scope, || self.parse_each(budget, report))?;
            Ok(parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        parsed.unwrap_or_else(|error: std::io::Error| {
            report.push(Problem::unreadable(&self.path, &TreeError::transient(error)));
            Default::default()
        })
    }

    /// Each document is parsed by itself, so a mistake in one hides none in the next.
    fn parse_each(&self, budget: &mut Budget, report: &mut Report) -> (Vec<Value>, Vec<HashMap<String, Places>>) {
        let mut documents = (Vec::new(), Vec::new());
        let mut first_line = 0;
        for lines in self.lines.chunk_by(|_, line| !line.starts_with("---")) {
            if budget.is_spent() {
                break;
            }
            let chunk = String::from_iter(lines.iter().flat_map(|line| [significant(line), "\n"]));
            match serde_saphyr::from_multiple_with_options::<Written>(&chunk, syntax::parser_options()) {
                Ok(nodes) => documents.extend(nodes.into_iter().map(|node| {
                    let mut flatten = Flatten { text: self, first_line, places: HashMap::new(), budget };
                    let key = flatten.place(&node.referenced);
                    (flatten.value(node, key, false, &mut String::new()), flatten.places)
                })),
                Err(error) => report.push(syntax_error(&error, self, first_line, &chunk)),
            }
            first_line += lines.len();
        }
        documents
    }

    fn locate(&self, place: Place) -> Location {
        let empty = Line::new("");
        let line = self.lines.get(place.line).unwrap_or(&empty);
        let start = line.offset(place.column);
        let end = line.offset(place.column + place.length.max(1));
        let from = line.floor_char_boundary(start.saturating_sub(SHOWN_BYTES / 2));
        let to = line.floor_char_boundary(from + SHOWN_BYTES);
        Location {
            file: self.path.clone(),
            line: self.lines_above + place.line + 1,
            text: line[from..to].to_owned(),
            span: start - from..end.min(to) - from,
        }
    }
}

/// What is left of the limits on all files together.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    nodes: usize,
    bytes: usize,
    objects: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { nodes: limits::SPEC_NODES, bytes: limits::SPEC_BYTES as usize, objects: limits::OBJECTS + 1 }
    }
}

impl Budget {
    pub fn is_spent(&self) -> bool {
        self.nodes == 0 || self.bytes == 0 || self.objects == 0
    }

    pub fn less(self, cost: Self) -> Self {
        Self {
            nodes: self.nodes.saturating_sub(cost.nodes),
            bytes: self.bytes.saturating_sub(cost.bytes),
            objects: self.objects.saturating_sub(cost.objects),
        }
    }

    pub fn spend(&mut self, nodes: usize, bytes: usize) {
        *self = self.less(Self { nodes, bytes, objects: 0 });
    }

    pub fn spend_objects(&mut self, objects: usize) {
        self.objects = self.objects.saturating_sub(objects);
    }
}

pub(crate) fn parse(path: &str, bytes: &[u8], budget: &mut Budget, report: &mut Report) -> Vec<(Value, Origin)> {
    let Some(text) = report.value_of(decode(path, bytes)) else { return Vec::new() };
    text.parse(budget, report)
}

/// What the parser gets of a line. Fission splits at any row of dashes, and a directive belongs to the document after
/// the split, so both are blanked.
fn significant(line: &str) -> &str {
    let is_rule = line.starts_with("---") && line.trim_end().bytes().all(|byte| byte == b'-');
    if is_rule || line.starts_with("%YAML") { "" } else { line }
}

fn syntax_error(error: &serde_saphyr::Error, text: &Text, first_line: usize, chunk: &str) -> Problem {
    let (line, column) = error.location().map_or((1, 1), |at| (at.line() as usize, at.column() as usize));
    let line = first_line + line.clamp(1, chunk.lines().count().max(1)) - 1;
    let at = text.locate(Place { line, column: column.saturating_sub(1), length: 1 });
    if chunk.lines().any(|line| line.starts_with("kind:") && line.contains("Secret")) {
        return Problem::error("this Secret is not valid YAML").at(at.without_text());
    }
    // The parser counts lines from the start of the document, not of the file.
    let words = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let words = words.split(" at line ").next().unwrap_or_default();
    let hint = syntax::hint(error, &text.lines[line], &text.lines[first_line..line]);
    Problem::error(format!("invalid YAML: {words}")).at(at).hint(hint)
}

/// The text of a file in UTF-8, or in UTF-16 with a byte-order mark. Its lines end in `\n`.
pub fn decode_text(path: &str, bytes: &[u8]) -> Result<String, Box<Problem>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let readable = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let at =
            Location { file: path.to_owned(), line: readable.split('\n').count(), text: String::new(), span: 0..0 };
        return Err(Problem::error("the file is not UTF-8").at(at).hint("save it as UTF-8").into());
    }
    Ok(text.replace("\r\n", "\n"))
}

fn decode(path: &str, bytes: &[u8]) -> Result<Text, Box<Problem>> {
    let text = decode_text(path, bytes)?;
    // Joining files leaves their byte-order marks at the starts of lines.
    let lines = text.split_terminator(['\n', '\r']).map(|line| Line::new(line.trim_start_matches('\u{feff}')));
    Ok(Text { path: path.to_owned(), lines: lines.collect(), lines_above: 0, places: OnceLock::new() })
}

/// A node with its place and its tag.
type Written = Spanned<Tagged<Node>>;

enum Node {
    Scalar(Value),
    /// What YAML takes for a number and JSON cannot hold, such as `1e999`, `.inf` or thirty digits.
    HugeNumber,
    List(Vec<Written>),
    Map(Vec<(Spanned<String>, Written)>),
}

struct Flatten<'a> {
    text: &'a Text,
    first_line: usize,
    places: HashMap<String, Places>,
    budget: &'a mut Budget,
}

impl Flatten<'_> {
    fn place(&self, at: &serde_saphyr::Location) -> Place {
        let line = self.first_line + (at.line() as usize).saturating_sub(1);
        Place { line, column: (at.column() as usize).saturating_sub(1), length: at.span().len() as usize }
    }

    fn value(&mut self, written: Written, key: Place, is_item: bool, pointer: &mut String) -> Value {
        let Tagged(node, tag) = written.value;
        let place = self.place(&written.defined);
        let value = if matches!(node, Node::Scalar(_) | Node::HugeNumber) { Some(place) } else { None };
        self.budget.spend(1, pointer.len());
        if self.budget.is_spent() {
            return Value::Null;
        }
        let places = Places { key, value, is_item, has_foreign_tag: tag.is_some_and(|tag| !is_standard_tag(&tag)) };
        // `PORT` and `port` are two keys of a ConfigMap, so a pointer in lower case yields to one that is spelled so.
        self.places.entry(pointer.to_lowercase()).or_insert(places);
        self.places.insert(pointer.clone(), places);
        let length = pointer.len();
        let mut child = |this: &mut Self, name: &str, key, is_item, node| {
            pointer.extend(["/", name]);
            let value = this.value(node, key, is_item, pointer);
            pointer.truncate(length);
            value
        };
        match node {
            Node::HugeNumber => {
                self.budget.spend(0, place.length);
                self.text.spelling(place).into()
            }
            Node::Scalar(scalar) => {
                self.budget.spend(0, scalar.as_str().map_or(0, str::len));
                scalar
            }
            Node::List(items) => Value::from_iter(items.into_iter().enumerate().map(|(index, item)| {
                let key = self.place(&item.referenced);
                child(self, &index.to_string(), key, true, item)
            })),
            Node::Map(fields) => Value::Object(Map::from_iter(fields.into_iter().map(|(name, item)| {
                let key = self.place(&name.defined);
                let value = child(self, &escape(&name.value), key, false, item);
                (name.value, value)
            }))),
        }
    }
}

/// Whether a tag is one of those that give a scalar its type, as `!!str` does.
fn is_standard_tag(tag: &str) -> bool {
    let name = tag.strip_prefix("tag:yaml.org,2002:").or_else(|| tag.strip_prefix("!!"));
    matches!(name, Some("str" | "binary" | "int" | "float" | "bool" | "null"))
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E: de::Error>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Node, E> {
        Ok(if value.is_finite() { Node::Scalar(value.into()) } else { Node::HugeNumber })
    }

    fn visit_i128<E: de::Error>(self, _: i128) -> Result<Node, E> {
        Ok(Node::HugeNumber)
    }

    fn visit_u128<E: de::Error>(self, _: u128) -> Result<Node, E> {
        Ok(Node::HugeNumber)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
