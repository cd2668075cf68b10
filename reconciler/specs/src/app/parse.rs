//! From the text of `meitner.yaml` to its entries.

use std::collections::BTreeSet;

use meitner_crds::validate::{escape, is_dns_label, is_subdomain};
use meitner_crds::{Kind, queue};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::APP_FILE;
use super::schema::{self, FunctionEntry};
use crate::conform::conform_strictly;
use crate::document::{Document, field};
use crate::files::File;
use crate::problem::Report;
use crate::yaml::{self, Budget, Origin};
use crate::{Location, Problem, gates, limits, syntax};

const EXAMPLE: &str = r#"the shortest file is `functions: {app: {routes: ["/*"]}}`"#;

/// The keys of an entry that cannot be empty. An empty `build` asks for no build.
const TEXT_KEYS: [&str; 6] = ["path", "run", "static", "handler", "runtime", "schedule"];

/// What the file holds.
#[derive(Default)]
pub(super) struct Contents {
    /// Its functions, in the order of their names.
    pub entries: Vec<Entry>,
    /// The document that stands for `before` and `checks`.
    pub gates: Option<Document>,
}

/// One function of the file, and where it was written.
pub(super) struct Entry {
    pub name: String,
    pub fields: FunctionEntry,
    pub origin: Origin,
    /// Whether an error was reported in it, so that what is left may not be what was meant.
    pub has_errors: bool,
}

impl Entry {
    /// Where the value at `pointer` is or, if it was not written, the entry's name.
    pub fn at(&self, pointer: &str) -> Location {
        place(&self.origin, pointer, Origin::value)
    }

    /// Does what [`Self::at`] does, for the value's key.
    pub fn at_key(&self, pointer: &str) -> Location {
        place(&self.origin, pointer, Origin::key)
    }
}

fn place(origin: &Origin, pointer: &str, get: fn(&Origin, &str) -> Option<Location>) -> Location {
    let mut outward = std::iter::successors(Some(pointer), |pointer| Some(pointer.rsplit_once('/')?.0));
    outward.find_map(|pointer| get(origin, pointer)).expect("an entry has a place")
}

/// Reads the entries of a file in the repository.
pub(super) fn file(file: &File, budget: &mut Budget, report: &mut Report) -> Contents {
    if file.entry.size > limits::SPEC_FILE_BYTES {
        report.push(Problem::error(format!("{} is larger than {} MiB", file.path, limits::SPEC_FILE_BYTES >> 20)));
        return Contents::default();
    }
    let Some(bytes) = report.value_of(file.read()) else { return Contents::default() };
    entries(&file.path, &bytes, budget, report)
}

/// Reads the entries of a text.
pub(super) fn entries(path: &str, bytes: &[u8], budget: &mut Budget, report: &mut Report) -> Contents {
    let errors = report.errors();
    let mut documents = yaml::parse(path, bytes, budget, report);
    documents.retain(|(value, _)| !value.is_null());
    if report.errors() > errors || budget.is_spent() {
        return Contents::default();
    }
    if let Some((_, second)) = documents.get(1) {
        let problem =
            Problem::error(format!("{APP_FILE} holds more than one document")).at(place(second, "", Origin::key));
        report.push(problem.hint("remove the `---`; resources belong in the specs directory"));
    }
    let Some((mut value, origin)) = documents.into_iter().next() else {
        report.push(Problem::error(format!("{path} is empty")).hint(EXAMPLE));
        return Contents::default();
    };
    let Some(top) = value.as_object_mut() else {
        report.push(
            Problem::error(format!("{APP_FILE} must be a mapping")).at(place(&origin, "", Origin::key)).hint(EXAMPLE),
        );
        return Contents::default();
    };

    // Each entry is fitted apart, so that it is known which have errors.
    let functions = find_mut(top, "functions").and_then(Value::as_object_mut).map(std::mem::take);
    let gates = gates::document(&fit(value, &origin, report), &origin);
    if functions.is_none() && gates.is_none() && report.errors() == errors {
        report.push(
            Problem::error(format!("{APP_FILE} has no functions")).at(place(&origin, "", Origin::key)).hint(EXAMPLE),
        );
    }
    let entries = functions.into_iter().flatten().map(|(name, value)| entry(name, value, &origin, report)).collect();
    Contents { entries, gates }
}

fn entry(name: String, mut value: Value, file: &Origin, report: &mut Report) -> Entry {
    let errors = report.errors();
    let origin = file.within(&format!("/functions/{}", escape(&name)));
    if value.is_null() {
        value = json!({});
    }
    // A key with nothing after it would else be unset, and something other than what was meant would be detected.
    for key in TEXT_KEYS {
        if let Some(text) = value.as_object_mut().and_then(|fields| find_mut(fields, key)).filter(|it| it.is_null()) {
            *text = "".into();
        }
    }
    if let Some(tool) = value.as_object_mut().and_then(|fields| find_mut(fields, "tool")).filter(|it| it.is_null()) {
        *tool = json!({});
    }
    let routes = value.as_object_mut().and_then(|fields| find_mut(fields, "routes")).and_then(Value::as_array_mut);
    for (index, route) in routes.into_iter().flatten().enumerate() {
        prepare_route(route, &origin.within(&format!("/routes/{index}")), report);
    }
    let fitted = fit(json!({"functions": {&name: value}}), file, report);
    let fields = FunctionEntry::deserialize(&fitted["functions"][&name]).unwrap_or_default();
    let mut entry = Entry { name, fields, origin, has_errors: false };
    check(&entry, report);
    entry.has_errors = report.errors() > errors;
    entry
}

/// Fits a value to the file's schema.
fn fit(value: Value, origin: &Origin, report: &mut Report) -> Value {
    // The kind only decides the schema, which is given here.
    let mut document = Document::new(Kind::Function.into(), value, origin.clone());
    conform_strictly(&mut document, schema::for_reading(), report);
    document.take_value()
}

/// Makes a route a map, and refuses what fitting it would drop with no word.
fn prepare_route(route: &mut Value, origin: &Origin, report: &mut Report) {
    if !route.is_object() && !route.is_array() {
        // A bare dash stays as a route with no path, so that the later ones keep their numbers.
        *route = json!({"path": route.as_str().map_or_else(|| origin.spelling("").unwrap_or_default(), str::to_owned)});
    }
    for key in ["auth", "rateLimit"] {
        if route.as_object_mut().and_then(|fields| find_mut(fields, key)).is_some() && is_blank(field(route, key)) {
            let problem = Problem::error(format!("{key} is empty, which would leave the route open"));
            let at = place(origin, &format!("/{key}"), Origin::key);
            report.push(problem.at(at).hint("indent its settings below it, or remove it"));
        }
    }
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(|fields| fields.values().all(Value::is_null))
}

/// A field, found without regard to case.
fn find_mut<'a>(fields: &'a mut Map<String, Value>, name: &str) -> Option<&'a mut Value> {
    fields.iter_mut().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// Reports what is wrong with an entry whatever the repository holds.
fn check(entry: &Entry, report: &mut Report) {
    let fields = &entry.fields;
    if !is_dns_label(&entry.name) {
        let problem = Problem::error(format!("{:?} is not a valid name", entry.name)).at(entry.at_key(""));
        report.push(problem.hint("use up to 63 lower-case letters, digits and dashes"));
    }
    let servers = [("run", &fields.run), ("static", &fields.static_directory), ("handler", &fields.handler)];
    let given = Vec::from_iter(servers.iter().filter(|(_, value)| value.is_some()).map(|(key, _)| *key));
    if let [first, second, ..] = given[..] {
        let problem = Problem::error(format!("a function has {first} or {second}, not both"));
        let problem = problem.at(entry.at_key(&format!("/{second}"))).and_at(entry.at_key(&format!("/{first}")));
        report.push(problem.hint("make them two functions; they may have the same path"));
    }
    let others = [("path", &fields.path), ("runtime", &fields.runtime), ("schedule", &fields.schedule)];
    for (key, value) in servers.into_iter().chain(others) {
        if value.as_ref().is_some_and(|text| text.trim().is_empty()) {
            let hint = if key == "static" || key == "path" {
                "write `.` for the directory that it starts at"
            } else {
                "fill it in, or remove it"
            };
            report.push(Problem::error(format!("{key} is empty")).at(entry.at_key(&format!("/{key}"))).hint(hint));
        }
    }
    for (key, command) in [("run", &fields.run), ("build", &fields.build)] {
        if let Some(hint) = command.as_deref().and_then(syntax::odd_space) {
            let problem = Problem::warning(format!("{key} holds a space that does not separate words"));
            report.push(problem.at(entry.at(&format!("/{key}"))).hint(hint));
        }
    }
    for (index, name) in fields.secrets.iter().enumerate().filter(|(_, name)| !is_subdomain(name)) {
        let problem =
            Problem::error(format!("{name:?} is not the name of a Secret")).at(entry.at(&format!("/secrets/{index}")));
        report.push(problem.hint("name a Secret, in lower case; each of its keys becomes a variable"));
    }
    let mut topics = BTreeSet::new();
    for (index, topic) in fields.topics.iter().enumerate() {
        let at = || entry.at(&format!("/topics/{index}"));
        if !queue::is_topic(topic) {
            let problem = Problem::error(format!("{topic:?} is not a valid topic")).at(at());
            report.push(problem.hint("use up to 249 letters, digits, dots, dashes and underscores"));
        } else if !topics.insert(topic) {
            report.push(Problem::error(format!("topics names {topic:?} twice")).at(at()).hint("remove one"));
        }
    }
    let own = [
        ("invocation", fields.invocation.is_some()),
        ("state", fields.state.is_some()),
        ("tool", fields.tool.is_some()),
    ];
    for (key, is_set) in own {
        if is_set && fields.spec.contains_key(key) {
            let problem = Problem::error(format!("{key} is set twice")).at(entry.at_key(&format!("/spec/{key}")));
            report.push(problem.and_at(entry.at_key(&format!("/{key}"))).hint("remove the one in spec"));
        }
    }
    let package = fields.spec.get("package").and_then(Value::as_object);
    for key in package.into_iter().flat_map(Map::keys).filter(|key| *key != "exclude") {
        let problem = Problem::error(format!("spec.package.{key} cannot be set here"));
        let problem = problem.at(entry.at_key(&format!("/spec/package/{key}")));
        report.push(problem.hint("use path, build and handler, or write the Function in the specs directory"));
    }
}
