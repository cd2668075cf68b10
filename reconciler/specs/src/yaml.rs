//! From the bytes of a file to JSON values that remember where each part was written.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use meitner_crds::validate::escape;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use crate::line::Line;
use crate::problem::Report;
use crate::{Location, Problem, limits};

/// Longer lines are shown in part.
const SHOWN_BYTES: usize = 300;

pub(crate) struct Text {
    path: String,
    lines: Vec<Line>,
    /// For each document, by pointer. They are most of the memory, and are found again if a message needs one.
    places: OnceLock<Vec<HashMap<String, Places>>>,
}

/// Counted from 0, in lines and characters.
#[derive(Clone, Copy, Default)]
struct Place {
    line: usize,
    column: usize,
    length: usize,
}

#[derive(Clone, Copy)]
struct Places {
    key: Place,
    /// Only for a scalar.
    value: Option<Place>,
}

/// Where the parts of one document are. Pointers are compared without case, as keys are.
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
            let Text { path, lines, .. } = &*origin.text;
            let bare = || Arc::new(Text { path: path.clone(), lines: lines.clone(), places: OnceLock::new() });
            origin.text = shared.get_or_insert_with(bare).clone();
        }
    }

    fn places(&self, pointer: &str) -> Option<&Places> {
        let find = || self.text.documents(&mut Budget::default(), &mut Report::default()).1;
        self.text.places.get_or_init(find).get(self.document)?.get(&format!("{}{pointer}", self.prefix).to_lowercase())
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
        let place = self.places(pointer)?.value?;
        let line = self.text.lines.get(place.line)?;
        Some(line[line.offset(place.column)..line.offset(place.column + place.length)].to_owned())
    }
}

impl Text {
    /// Each is parsed by itself, so a mistake in one hides none in the next.
    fn documents(&self, budget: &mut Budget, report: &mut Report) -> (Vec<Value>, Vec<HashMap<String, Places>>) {
        let (mut documents, mut first_line) = ((Vec::new(), Vec::new()), 0);
        for lines in self.lines.chunk_by(|_, line| !line.starts_with("---")) {
            if budget.is_spent() {
                break;
            }
            let chunk = String::from_iter(lines.iter().flat_map(|line| [significant(line), "\n"]));
            match serde_saphyr::from_multiple_with_options::<Spanned<Node>>(&chunk, options()) {
                Ok(nodes) => documents.extend(nodes.into_iter().map(|node| {
                    let mut flatten = Flatten { first_line, places: HashMap::new(), budget };
                    let key = flatten.place(&node.referenced);
                    (flatten.value(node, key, &mut String::new()), flatten.places)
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
        let (start, end) = (line.offset(place.column), line.offset(place.column + place.length.max(1)));
        let from = line.floor_char_boundary(start.saturating_sub(SHOWN_BYTES / 2));
        let to = line.floor_char_boundary(from + SHOWN_BYTES);
        let (file, text) = (self.path.clone(), line[from..to].to_owned());
        Location { file, line: place.line + 1, text, span: start - from..end.min(to) - from }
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
    let Ok(text) = decode(path, bytes).map_err(|problem| report.push(*problem)) else { return Vec::new() };
    let (values, places) = text.documents(budget, report);
    let text = Arc::new(Text { places: places.into(), ..text });
    values
        .into_iter()
        .zip((0..).map(|document| Origin { text: text.clone(), document, prefix: String::new() }))
        .collect()
}

/// Fission splits at any row of dashes, and a directive belongs to the document after the split.
fn significant(line: &str) -> &str {
    let is_rule = line.starts_with("---") && line.trim_end().bytes().all(|byte| byte == b'-');
    if is_rule || line.starts_with("%YAML") { "" } else { line }
}

fn options() -> serde_saphyr::Options {
    let mut options = serde_saphyr::Options::default();
    // As kubectl has it: `defaultMode: 0644`.
    options.legacy_octal_numbers = true;
    options.with_snippet = false;
    if let Some(budget) = &mut options.budget {
        budget.max_depth = limits::NESTING;
        budget.max_aliases = limits::ALIASES;
        budget.enforce_alias_anchor_ratio = false;
        budget.max_nodes = limits::DOCUMENT_NODES;
        budget.max_events = 2 * limits::DOCUMENT_NODES;
        budget.max_total_scalar_bytes = limits::SPEC_FILE_BYTES as usize;
    }
    options
}

fn syntax_error(error: &serde_saphyr::Error, text: &Text, first_line: usize, chunk: &str) -> Problem {
    let (line, column) = error.location().map_or((1, 1), |at| (at.line() as usize, at.column() as usize));
    let line = first_line + line.clamp(1, chunk.lines().count().max(1)) - 1;
    let mut at = text.locate(Place { line, column: column.saturating_sub(1), length: 1 });
    if chunk.lines().any(|line| line.starts_with("kind:") && line.contains("Secret")) {
        (at.text, at.span) = (String::new(), 0..0);
        return Problem::error("this Secret is not valid YAML").at(at);
    }
    // The parser counts lines from the start of the document, not of the file.
    let words = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let words = words.split(" at line ").next().unwrap_or_default();
    let hint = if error.budget_breach().is_some() {
        let (nodes, depth, aliases) = (limits::DOCUMENT_NODES, limits::NESTING, limits::ALIASES);
        format!("a document may have {nodes} values, {depth} levels and {aliases} aliases")
    } else if at.text.starts_with(['<', '=', '>']) {
        "this looks like a merge conflict".to_owned()
    } else if at.text.trim_start_matches(' ').starts_with('\t') {
        "YAML is indented with spaces, not tabs".to_owned()
    } else {
        "check the indentation and the quotes here and on the line above".to_owned()
    };
    Problem::error(format!("invalid YAML: {words}")).at(at).hint(hint)
}

fn decode(path: &str, bytes: &[u8]) -> Result<Text, Box<Problem>> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit)))
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let line = bytes[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
            let at = Location { file: path.to_owned(), line, text: String::new(), span: 0..0 };
            Problem::error("the file is not UTF-8").at(at).hint("save it as UTF-8")
        })?,
    };
    let text = text.replace("\r\n", "\n");
    // Joining files leaves their byte-order marks at the starts of lines.
    let lines = text.split_terminator(['\n', '\r']).map(|line| Line::new(line.trim_start_matches('\u{feff}')));
    Ok(Text { path: path.to_owned(), lines: lines.collect(), places: OnceLock::new() })
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

struct Flatten<'a> {
    first_line: usize,
    places: HashMap<String, Places>,
    budget: &'a mut Budget,
}

impl Flatten<'_> {
    fn place(&self, at: &serde_saphyr::Location) -> Place {
        let line = self.first_line + (at.line() as usize).saturating_sub(1);
        Place { line, column: (at.column() as usize).saturating_sub(1), length: at.span().len() as usize }
    }

    fn value(&mut self, node: Spanned<Node>, key: Place, pointer: &mut String) -> Value {
        let value = matches!(node.value, Node::Scalar(_)).then(|| self.place(&node.defined));
        self.budget.spend(1, pointer.len());
        if self.budget.is_spent() {
            return Value::Null;
        }
        self.places.insert(pointer.to_lowercase(), Places { key, value });
        let length = pointer.len();
        let mut child = |this: &mut Self, name: &str, key, node| {
            pointer.extend(["/", name]);
            let value = this.value(node, key, pointer);
            pointer.truncate(length);
            value
        };
        match node.value {
            Node::Scalar(scalar) => {
                self.budget.spend(0, scalar.as_str().map_or(0, str::len));
                scalar
            }
            Node::List(items) => Value::from_iter(items.into_iter().enumerate().map(|(index, item)| {
                let key = self.place(&item.referenced);
                child(self, &index.to_string(), key, item)
            })),
            Node::Map(fields) => Value::Object(Map::from_iter(fields.into_iter().map(|(name, item)| {
                let key = self.place(&name.defined);
                let value = child(self, &escape(&name.value), key, item);
                (name.value, value)
            }))),
        }
    }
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

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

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
