//! Overlays: merge patches, RFC 6902 patches, additions and removals, in file order.

use json_patch::PatchOperation;
use meitner_crds::validate::escape;
use serde_json::Value;

use crate::conform::{Stage, conform, conform_step};
use crate::document::{Document, depth, field};
use crate::files::Files;
use crate::kind::DocumentKind;
use crate::problem::{Report, did_you_mean};
use crate::read::{self, Specs};
use crate::yaml::Origin;
use crate::{Problem, limits};

/// Applies the overlay `name` to the documents of the specs.
pub(crate) fn apply(files: &Files, name: &str, specs: &mut Specs, report: &mut Report) {
    let Some(dir) = read::directory(files, &specs.base, &format!("overlays/{name}"), "the overlay", report) else {
        return;
    };
    for (mut value, origin) in read::each_file(files, &dir, &mut specs.budget, report, read::values).unwrap_or_default()
    {
        let deletes = value.as_object_mut().and_then(|fields| fields.remove("$patch")).is_some_and(|it| it == "delete");
        if value.get("target").is_some() {
            if let Err(problem) = apply_targeted(&value, &origin, deletes, specs, report) {
                report.push(*problem);
            }
        } else if let Some(patch) = read::classify(value, origin.clone(), report) {
            apply_partial(patch, origin, deletes, &mut specs.documents, report);
        }
    }
    // One that is still kept is as it was when its file was fitted.
    for document in specs.documents.iter_mut().filter(|document| document.kept.is_none()) {
        conform(document, Stage::Patched, report);
    }
}

/// Applies a document that names its object by kind and name: it patches, deletes or adds that object.
fn apply_partial(
    mut patch: Document,
    origin: Origin,
    deletes: bool,
    documents: &mut Vec<Document>,
    report: &mut Report,
) {
    // What a null means depends on whether this is a patch, which only its fitted name tells.
    let mut trial = Document::new(patch.kind, patch.value().clone(), origin.clone());
    conform(&mut trial, Stage::MergePatch, &mut Report::default());
    let existing = documents.iter().position(|document| document.kind == trial.kind && document.name() == trial.name());
    conform(&mut patch, if existing.is_some() { Stage::MergePatch } else { Stage::Spec }, report);
    match existing {
        Some(index) if deletes => drop(documents.remove(index)),
        Some(index) => documents[index].merge(patch.value(), origin),
        None if !deletes && patch.kind.is_complete(patch.value()) => documents.push(patch),
        None => {
            let others = documents.iter().filter(|document| document.kind == patch.kind).map(Document::name);
            let message = format!("this patch matches nothing: there is no {} {:?}", patch.kind.name(), patch.name());
            let problem = Problem::error(message).at(patch.at_name()).hint("to add an object, give all that it needs");
            report.push(problem.maybe_hint(did_you_mean(patch.name(), others)));
        }
    }
}

/// Applies a document with a `target` and a `patch` to every object that the target matches.
fn apply_targeted(
    value: &Value,
    origin: &Origin,
    deletes: bool,
    specs: &mut Specs,
    report: &mut Report,
) -> Result<(), Box<Problem>> {
    let error = |pointer: &str, message: String| Problem {
        at: origin.value(pointer).or_else(|| origin.key("/target")),
        ..Problem::error(message)
    };
    let target = Target::read(&value["target"], origin)
        .map_err(|invalid| error(&invalid.pointer, invalid.message).maybe_hint(invalid.hint))?;
    if !specs.documents.iter().any(|document| target.matches(document)) {
        let others = specs.documents.iter().filter(|document| document.kind == target.kind).map(Document::name);
        let problem = error("/target/name", format!("this patch matches nothing: no {} fits", target.kind.name()));
        let hint = target.name.as_ref().and_then(|name| did_you_mean(name, others));
        return Err(problem.hint("patches apply in file order").maybe_hint(hint).into());
    }
    let errors = report.errors();
    let (mut patch, patch_origin) = match &value["patch"] {
        Value::String(text) => {
            let parsed = origin.parse_text_at("/patch", text, &mut specs.budget, report);
            parsed.unwrap_or_else(|| (Value::Null, origin.within("/patch")))
        }
        patch => (patch.clone(), origin.within("/patch")),
    };
    for (index, step) in patch.as_array_mut().into_iter().flatten().enumerate() {
        conform_step(step, target.kind, &patch_origin.within(&format!("/{index}")), report);
    }
    if report.errors() > errors {
        return Ok(());
    }
    if deletes || (patch[0]["op"] == "remove" && patch[0]["path"] == "") {
        specs.documents.retain(|document| !target.matches(document));
        return Ok(());
    }
    let matched = specs.documents.iter_mut().filter(|document| target.matches(document));
    match patch {
        Value::Array(steps) => {
            for document in matched {
                for (index, step) in steps.iter().enumerate() {
                    let step_origin = patch_origin.within(&format!("/{index}"));
                    let error = |message: String| Problem { at: step_origin.value(""), ..Problem::error(message) };
                    let failed = |cause: StepError| {
                        let problem =
                            error(format!("cannot patch {} {}: {cause}", target.kind.name(), document.name()));
                        problem.hint("each step has an op and a path; `replace` and `remove` need a field that is set")
                    };
                    let mut patched = document.value().clone();
                    let size = apply_step(&mut patched, step).map_err(failed)?;
                    specs.budget.spend(0, size);
                    if specs.budget.is_spent() {
                        return Err(error("with this patch, the specs grow past their limits".into()).into());
                    }
                    document.set_value(patched);
                    document.patched(step["path"].as_str().unwrap_or_default(), step_origin.within("/value"));
                }
            }
        }
        Value::Object(_) if patch_origin.key("").is_some() => {
            let mut patch = Document::new(target.kind, patch, patch_origin.clone());
            conform(&mut patch, Stage::MergePatch, report);
            let size = patch.value().to_string().len();
            for document in matched {
                specs.budget.spend(0, size);
                if specs.budget.is_spent() {
                    return Err(error("/patch", "with this patch, the specs grow past their limits".into()).into());
                }
                document.merge(patch.value(), patch_origin.clone());
            }
        }
        _ => {
            let problem = error("/patch", "a target needs a patch".into());
            return Err(problem.hint("give a list of RFC 6902 steps, a partial object, or `$patch: delete`").into());
        }
    }
    Ok(())
}

/// Why one step of an RFC 6902 patch failed.
#[derive(Debug, thiserror::Error)]
enum StepError {
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error("{} at {}", .0.kind, .0.path)]
    Failed(#[from] json_patch::PatchError),
    #[error("it grows past {} MiB or {} levels", limits::OBJECT_BYTES >> 20, limits::NESTING)]
    TooLarge,
}

/// Applies one step, and returns by how much the object grew. `copy` can double it, in size and in depth.
fn apply_step(object: &mut Value, step: &Value) -> Result<usize, StepError> {
    let operation: PatchOperation = serde_json::from_value(step.clone())?;
    let before = object.to_string().len();
    json_patch::patch(object, &[operation])?;
    let after = object.to_string().len();
    if after > limits::OBJECT_BYTES || depth(object) > limits::NESTING {
        return Err(StepError::TooLarge);
    }
    Ok(after.saturating_sub(before))
}

/// What is wrong with a patch's `target`, and where.
struct InvalidTarget {
    pointer: String,
    message: String,
    hint: Option<String>,
}

/// The objects that a patch applies to.
struct Target<'a> {
    kind: DocumentKind,
    name: Option<String>,
    /// The labels that an object must have. One with no value need only be there.
    labels: Vec<(&'a str, Option<String>)>,
}

impl<'a> Target<'a> {
    /// Reads a `target`. A field that is not understood is an error, since without it the target would match too much.
    fn read(target: &'a Value, origin: &Origin) -> Result<Self, InvalidTarget> {
        const FIELDS: [&str; 6] = ["kind", "name", "labelSelector", "labels", "group", "version"];
        let kind = field(target, "kind").as_str().unwrap_or_default();
        let Some(kind) = DocumentKind::named(kind) else {
            let hint = did_you_mean(kind, DocumentKind::all().map(DocumentKind::name));
            let message = format!("a target needs one of Fission's kinds, not {kind:?}");
            return Err(InvalidTarget { pointer: "/target/kind".into(), message, hint });
        };
        let as_typed = |scalar: &Value, pointer: &str| match scalar {
            Value::String(text) => text.clone(),
            _ => origin.spelling(&format!("/target/{pointer}")).unwrap_or_default(),
        };
        let mut this = Self { kind, name: None, labels: Vec::new() };
        for (key, value) in target.as_object().into_iter().flatten() {
            match (key.as_str(), value) {
                ("kind" | "group" | "version", _) => {}
                ("name", Value::String(_) | Value::Number(_) | Value::Bool(_)) => {
                    this.name = Some(as_typed(value, key))
                }
                ("labelSelector" | "labels", Value::String(selector)) if !selector.contains(['!', '(']) => {
                    this.labels.extend(selector.split(',').map(|term| match term.split_once('=') {
                        Some((key, value)) => (key.trim(), Some(value.trim_start_matches('=').trim().to_owned())),
                        None => (term.trim(), None),
                    }));
                }
                ("labelSelector" | "labels", Value::Object(labels)) => {
                    let (labels, at) = match labels.get("matchLabels").and_then(Value::as_object) {
                        Some(inner) => (inner, format!("{key}/matchLabels")),
                        None => (labels, key.clone()),
                    };
                    for (label, value) in labels {
                        this.labels.push((label, Some(as_typed(value, &format!("{at}/{}", escape(label))))));
                    }
                }
                _ => {
                    let usage = "a target has a kind, and a name or a labelSelector such as tier=web".to_owned();
                    let hint = did_you_mean(key, FIELDS.into_iter().filter(|field| field != key)).unwrap_or(usage);
                    let message = format!("cannot use the target's {key}");
                    return Err(InvalidTarget { pointer: format!("/target/{key}"), message, hint: Some(hint) });
                }
            }
        }
        Ok(this)
    }

    fn matches(&self, document: &Document) -> bool {
        let has_label = |(key, wanted): &(&str, Option<String>)| {
            let value = document.value()["metadata"]["labels"][key].as_str();
            value.is_some() && wanted.as_deref().is_none_or(|wanted| Some(wanted) == value)
        };
        document.kind == self.kind
            && self.name.as_deref().is_none_or(|name| name == document.name())
            && self.labels.iter().all(has_label)
    }
}
