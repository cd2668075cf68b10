//! From an entry's routes to HTTPTriggers.

use meitner_crds::Kind;
use meitner_crds::validate::METHODS;
use serde_json::{Value, json};

use super::parse::Entry;
use super::schema::{RouteEntry, TRIGGER_FIELDS};
use crate::Problem;
use crate::document::Document;
use crate::problem::{Report, did_you_mean};
use crate::yaml::Origin;

/// The HTTPTriggers of an entry. They are named `<function>.1`, `<function>.2` and so on.
///
/// A route that takes the Repository's hosts has a trigger for each: `<function>.1`, `<function>.1.2` and so on.
pub(super) fn documents(entry: &Entry, listed_hosts: &[String], report: &mut Report) -> Vec<Document> {
    let mut documents = Vec::new();
    for (index, route) in entry.fields.routes.iter().enumerate() {
        let pointer = format!("/routes/{index}");
        let mut spec = match trigger_spec(route) {
            Ok(spec) => spec,
            Err(problem) => {
                report.push(problem.at(entry.at(&format!("{pointer}/path"))));
                continue;
            }
        };
        if entry.has_errors {
            continue;
        }
        spec["functionref"] = json!({"name": entry.name});
        let origin = entry.origin.within(&pointer);
        for (place, host) in hosts(route, listed_hosts).into_iter().enumerate() {
            let mut name = format!("{}.{}", entry.name, index + 1);
            if place > 0 {
                name = format!("{name}.{}", place + 1);
            }
            if !host.is_empty() {
                spec["host"] = host.into();
            }
            documents.push(document(&name, &spec, &origin));
        }
    }
    documents
}

/// The hosts that a route is served at. An empty one is any host.
fn hosts<'a>(route: &'a RouteEntry, listed: &'a [String]) -> Vec<&'a str> {
    // A route cannot match a wildcard, which only says what names it may claim.
    let exact = Vec::from_iter(listed.iter().map(String::as_str).filter(|host| !host.starts_with("*.")));
    if route.host.is_empty() && !exact.is_empty() { exact } else { vec![&route.host] }
}

/// An HTTPTrigger, whose fields point back at those of the route at `origin`.
fn document(name: &str, spec: &Value, origin: &Origin) -> Document {
    let value = json!({"metadata": {"name": name}, "spec": spec});
    let mut document = Document::new(Kind::HTTPTrigger.into(), value, origin.clone());
    let own_fields = [("path", "relativeurl"), ("path", "prefix"), ("host", "host"), ("methods", "methods")];
    for (key, field) in own_fields.into_iter().chain(TRIGGER_FIELDS) {
        document.patched(&format!("/spec/{field}"), origin.within(&format!("/{key}")));
    }
    document
}

/// The fields of an HTTPTrigger that a route decides.
fn trigger_spec(route: &RouteEntry) -> Result<Value, Box<Problem>> {
    let text = route.path.trim();
    let (before, path) = text.split_at(text.find('/').unwrap_or(text.len()));
    if text.is_empty() {
        return Err(Problem::error("this route has no path").hint("write `/*` to match every path").into());
    }
    if path.is_empty() || !(before.is_empty() || before.ends_with(char::is_whitespace)) {
        let problem = Problem::error(format!("the path in {text:?} must begin with /"));
        return Err(problem
            .hint("write `/api/*` or `POST /hooks/{id}`; a host goes in a map, as `{host: …, path: …}`")
            .into());
    }
    if path.split('{').next().is_some_and(|start| start.contains(char::is_whitespace)) {
        let problem = Problem::error(format!("the path {path:?} holds a space"));
        return Err(problem.hint("put methods before the path, and make each path an item of its own").into());
    }
    let mut spec = path_fields(path)?;
    spec["methods"] = methods(before, &route.methods)?.into();
    if route.is_async {
        spec["invocationMode"] = "async".into();
    }
    for (key, field) in TRIGGER_FIELDS {
        if let Some(value) = route.trigger_fields.get(key) {
            spec[field] = value.clone();
        }
    }
    Ok(spec)
}

/// The methods that are written before the path or in `methods`, or else all.
fn methods(before_path: &str, listed: &[String]) -> Result<Vec<String>, Box<Problem>> {
    let words = before_path.split(|it: char| it == ',' || it == '|' || it.is_whitespace()).filter(|it| !it.is_empty());
    let mut methods = Vec::from_iter(words.map(str::to_uppercase));
    if !methods.is_empty() && !listed.is_empty() {
        return Err(Problem::error("this route gives its methods twice").hint("take them out of its path").into());
    }
    methods.extend(listed.iter().map(|method| method.to_uppercase()));
    if let Some(wrong) = methods.iter().find(|method| !METHODS.contains(&method.as_str())) {
        let problem =
            Problem::error(format!("{wrong} is not an HTTP method")).hint("with no method, a route takes any");
        return Err(problem.maybe_hint(did_you_mean(wrong, METHODS)).into());
    }
    if methods.is_empty() {
        methods.extend(METHODS.map(str::to_owned));
    }
    Ok(methods)
}

/// The field that matches a path: `prefix` or `relativeurl`.
fn path_fields(path: &str) -> Result<Value, Box<Problem>> {
    let stem = path.strip_suffix("/*");
    if has_star_outside_braces(stem.unwrap_or(path)) {
        let problem = Problem::error(format!("in {path}, a star must be the whole last segment"));
        return Err(problem.hint("write `/files/*` for all below a path, and `{name}` for one segment").into());
    }
    Ok(match stem {
        None => json!({"relativeurl": path}),
        // A prefix has no variables.
        Some(stem) if stem.contains('{') => json!({"relativeurl": format!("{stem}/{{rest:.*}}")}),
        Some("") => json!({"prefix": "/", "keepPrefix": true}),
        Some(stem) => json!({"prefix": stem, "keepPrefix": true}),
    })
}

fn has_star_outside_braces(path: &str) -> bool {
    let mut depth = 0;
    for character in path.chars() {
        match character {
            '{' => depth += 1,
            '}' => depth -= 1,
            '*' if depth == 0 => return true,
            _ => {}
        }
    }
    false
}
