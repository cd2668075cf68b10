//! The JSONPaths of a Workflow.
//!
//! They are RFC 9535's, and a name after a dot may also have dashes or begin with a digit. Forms whose cost could grow faster
//! than the document are refused, because the store evaluates paths while other tenants' work waits.

use std::str::FromStr;

use serde_json::{Map, Value};
use serde_json_path::JsonPath;

const MAX_BYTES: usize = 256;
/// How often each piece of syntax may occur outside quotes.
const MAX_USES: [(&str, usize); 5] = [("$", 1), ("..", 1), ("?", 1), (",", 3), ("(", 4)];

/// A parsed JSONPath.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkflowPath(Form);

#[derive(Clone, Debug, PartialEq)]
enum Form {
    /// Names and indexes alone, which lead to one place.
    Place(Vec<Segment>),
    /// Anything else, which may have to look at the whole document.
    Search(JsonPath),
}

#[derive(Clone, Debug, PartialEq)]
enum Segment {
    Name(String),
    /// A negative one counts from the end.
    Index(isize),
}

impl FromStr for WorkflowPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("a path may have at most {MAX_BYTES} bytes"));
        }
        let Some(rest) = text.strip_prefix('$') else {
            return Err(format!("the path {text:?} must begin with $"));
        };
        if let Some(segments) = segments(rest) {
            return Ok(Self(Form::Place(segments)));
        }
        let syntax = without_quoted(text);
        for (piece, most) in MAX_USES {
            if syntax.matches(piece).count() > most {
                return Err(format!("the path {text:?} could be too slow: it may have at most {most} of `{piece}`"));
            }
        }
        match JsonPath::parse(&with_names_in_brackets(text, &syntax)) {
            Ok(query) => Ok(Self(Form::Search(query))),
            Err(error) => Err(format!("{text:?} is not a JSONPath: {}", error.message())),
        }
    }
}

impl WorkflowPath {
    /// Whether it has a wildcard, a slice, a filter or the like. Such a path cannot be written at.
    pub fn is_search(&self) -> bool {
        matches!(self.0, Form::Search(_))
    }

    /// The first value that it matches.
    pub fn get<'a>(&self, document: &'a Value) -> Option<&'a Value> {
        match &self.0 {
            Form::Search(query) => query.query(document).first(),
            Form::Place(segments) => segments.iter().try_fold(document, |value, segment| match segment {
                Segment::Name(name) => value.get(name),
                Segment::Index(index) => value.get(position(*index, value.as_array()?.len())?),
            }),
        }
    }

    /// Puts a value at its place, and makes the objects that are missing on the way. The error says what is in the way.
    pub fn set(&self, document: &mut Value, new: Value) -> Result<(), String> {
        let Form::Place(segments) = &self.0 else { return Err("it does not name one place".to_owned()) };
        let mut value = document;
        for segment in segments {
            value = match segment {
                Segment::Name(name) => {
                    if value.is_null() {
                        *value = Value::Object(Map::new());
                    }
                    let fields =
                        value.as_object_mut().ok_or_else(|| format!("what should hold {name:?} is not an object"))?;
                    fields.entry(name.as_str()).or_insert(Value::Null)
                }
                Segment::Index(index) => {
                    let missing = || format!("there is no list with an item {index}");
                    let items = value.as_array_mut().ok_or_else(missing)?;
                    let position = position(*index, items.len()).ok_or_else(missing)?;
                    &mut items[position]
                }
            };
        }
        *value = new;
        Ok(())
    }
}

fn position(index: isize, length: usize) -> Option<usize> {
    let position = if index < 0 { length.checked_add_signed(index)? } else { index.unsigned_abs() };
    (position < length).then_some(position)
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-#%".contains(character) || !character.is_ascii()
}

/// Splits a text after the name that it begins with.
fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|character| !is_name_character(character)).unwrap_or(text.len()))
}

/// Reads what follows the `$`, if it is names and indexes alone.
fn segments(mut rest: &str) -> Option<Vec<Segment>> {
    let mut segments = Vec::new();
    while !rest.is_empty() {
        if let Some(after_dot) = rest.strip_prefix('.') {
            let (name, after) = split_name(after_dot);
            if name.is_empty() {
                return None;
            }
            segments.push(Segment::Name(name.to_owned()));
            rest = after;
            continue;
        }
        let inside = rest.strip_prefix('[')?.trim_start();
        if let Some(quote) = inside.chars().next().filter(|first| matches!(first, '\'' | '"')) {
            let (name, after) = inside[1..].split_once(quote)?;
            // The library reads escapes.
            if name.contains('\\') {
                return None;
            }
            segments.push(Segment::Name(name.to_owned()));
            rest = after.trim_start().strip_prefix(']')?;
        } else {
            let (index, after) = inside.split_once(']')?;
            segments.push(Segment::Index(index.trim_end().parse().ok()?));
            rest = after;
        }
    }
    Some(segments)
}

/// The text with a space for each byte that is in quotes, so that what is left is syntax, and at the same offsets.
fn without_quoted(text: &str) -> String {
    let mut syntax = String::new();
    let mut open_quote = None;
    let mut is_escaped = false;
    for character in text.chars() {
        let Some(quote) = open_quote else {
            if matches!(character, '\'' | '"') {
                open_quote = Some(character);
            }
            syntax.push(character);
            continue;
        };
        if character == quote && !is_escaped {
            open_quote = None;
        }
        is_escaped = character == '\\' && !is_escaped;
        syntax.push_str(&" ".repeat(character.len_utf8()));
    }
    syntax
}

/// Rewrites each `.name` outside brackets as `['name']`, in which the RFC allows any name.
fn with_names_in_brackets(text: &str, syntax: &str) -> String {
    let mut rewritten = String::new();
    let mut copied = 0;
    let mut depth = 0;
    for (at, character) in syntax.char_indices() {
        match character {
            '[' => depth += 1,
            ']' => depth -= 1,
            '.' if depth == 0 => {
                let (name, _) = split_name(&syntax[at + 1..]);
                if !name.is_empty() {
                    let is_descent = syntax[..at].ends_with('.');
                    rewritten.push_str(&text[copied..if is_descent { at + 1 } else { at }]);
                    rewritten.push_str(&format!("['{name}']"));
                    copied = at + 1 + name.len();
                }
            }
            _ => {}
        }
    }
    rewritten + &text[copied..]
}
