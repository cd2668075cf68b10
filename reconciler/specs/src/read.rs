//! Finds the spec files and sorts their documents by kind.

use std::collections::BTreeMap;
use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde_json::Value;

use crate::app::{self, APP_FILE, Description};
use crate::conform::{Stage, conform};
use crate::document::{Document, field};
use crate::files::{self, Dir, File, Files, Item, Unopened};
use crate::kind::DocumentKind;
use crate::problem::{Report, did_you_mean};
use crate::yaml::{self, Budget, Origin};
use crate::{Options, Parsed, Problem, limits};

/// The documents of a specs directory, each fitted to its schema.
pub(crate) struct Specs {
    /// The parent of the specs directory, where includes, subpaths and overlays start.
    pub base: Rc<Dir>,
    pub documents: Vec<Document>,
    pub budget: Budget,
    pub parsed: Parsed,
}

/// Reads the specs, if there are any, and finds what describes the functions that have none.
pub(crate) fn repository(
    files: &Files,
    options: &Options,
    earlier: &Parsed,
    report: &mut Report,
) -> Option<(Specs, Option<Description>)> {
    let root = files.root();
    let (parent, name) =
        options.path.trim_end_matches('/').rsplit_once('/').unwrap_or(("", options.path.trim_end_matches('/')));
    // Only a directory with the usual name may be missing. Any other was named on purpose.
    if name == "specs"
        && report.value_of(files.open_dir(&root, &options.path))?.is_none()
        && let Some(base) = report.value_of(files.open_dir(&root, parent))?
    {
        let description = report.value_of(app::find(files, &base))?.map_or(Description::Implied, Description::Written);
        let specs = Specs { base, documents: Vec::new(), budget: Budget::default(), parsed: Parsed::default() };
        return Some((specs, Some(description)));
    }
    let specs = specs(files, options, earlier, report)?;
    let file = report.value_of(app::find(files, &specs.base))?;
    Some((specs, file.map(Description::Written)))
}

/// Reads the specs directory. Files that `earlier` holds unchanged are not parsed again.
fn specs(files: &Files, options: &Options, earlier: &Parsed, report: &mut Report) -> Option<Specs> {
    let dir = directory(files, &files.root(), &options.path, "the specs directory", report)?;
    let mut budget = Budget::default();
    let mut parsed = Parsed::default();
    let documents = each_file(files, &dir, &mut budget, report, |file, budget, report| {
        if let Some(documents) = parsed.reuse(file, earlier, budget) {
            return documents;
        }
        let budget_before = *budget;
        let problems_before = report.problems();
        let values = values(file, budget, report);
        if budget.is_spent() {
            return Vec::new();
        }
        let mut documents: Vec<_> =
            values.into_iter().filter_map(|(value, origin)| classify(value, origin, report)).collect();
        for document in &mut documents {
            conform(document, Stage::Spec, report);
        }
        if report.problems() == problems_before {
            parsed.keep(file, &mut documents, budget_before.less(*budget));
        }
        documents
    })?;
    Some(Specs { base: dir.parent(), documents, budget, parsed })
}

/// Opens a directory that must exist. `what` names it in the error.
pub(crate) fn directory(files: &Files, from: &Rc<Dir>, path: &str, what: &str, report: &mut Report) -> Option<Rc<Dir>> {
    let problem = match files.open_dir(from, path) {
        Ok(Some(dir)) => return Some(dir),
        Ok(None) => {
            let (parent, name) = path.trim_end_matches('/').rsplit_once('/').unwrap_or(("", path));
            let parent = files.open_dir(from, parent).ok().flatten();
            let hint = parent.and_then(|parent| did_you_mean(name, parent.names()));
            let problem = Problem::error(format!("{what} {}{path} does not exist", from.path));
            problem.hint("Git holds no empty directory, and nothing that it ignores").maybe_hint(hint)
        }
        Err(problem) => *problem,
    };
    report.push(problem);
    None
}

/// Collects what `read` makes of each spec file below `dir`, in order. It gives `None` past a limit.
pub(crate) fn each_file<T>(
    files: &Files,
    dir: &Rc<Dir>,
    budget: &mut Budget,
    report: &mut Report,
    mut read: impl FnMut(&File, &mut Budget, &mut Report) -> Vec<T>,
) -> Option<Vec<T>> {
    let mut documents = Vec::new();
    let found = spec_files(files, dir, report);
    for file in report.value_of(found)?.into_values() {
        if file.entry.size > limits::SPEC_FILE_BYTES {
            let message = format!("{} is larger than {} MiB", file.path, limits::SPEC_FILE_BYTES >> 20);
            report.push(Problem::error(message).hint("split it, or list it in .specignore"));
            continue;
        }
        budget.spend(0, file.entry.size as usize);
        documents.extend(read(&file, budget, report));
        if budget.is_spent() {
            let limit = format!(
                "{} objects, {} values or {} MiB",
                limits::OBJECTS,
                limits::SPEC_NODES,
                limits::SPEC_BYTES >> 20
            );
            report.push(Problem::error(format!("with {}, the specs hold more than {limit}", file.path)));
            return None;
        }
    }
    Some(documents)
}

/// Parses a file into its documents, with each item of a List as one.
pub(crate) fn values(file: &File, budget: &mut Budget, report: &mut Report) -> Vec<(Value, Origin)> {
    let bytes = report.value_of(file.read()).unwrap_or_default();
    let mut documents = Vec::new();
    for (value, origin) in yaml::parse(&file.path, &bytes, budget, report) {
        open_lists(value, origin, &mut documents);
    }
    budget.spend_objects(documents.len());
    documents
}

fn spec_files(files: &Files, dir: &Rc<Dir>, report: &mut Report) -> files::Result<BTreeMap<String, File>> {
    let ignored = ignore_file(files, dir)?;
    let is_ignored = |path: &str, is_dir| ignored.matched_path_or_any_parents(path, is_dir).is_ignore();
    // Specs at the root have the overlays, and a forge's own files, inside them.
    let beside = |path: &str| dir.path.is_empty() && (path == "overlays" || path == APP_FILE || path.starts_with('.'));
    // What may be a directory of specs is never passed over unasked: that would delete its objects.
    let on_failure = |entry: Unopened<'_>| {
        let is_link = entry.dir.has_link(entry.name);
        let is_listed = is_ignored(entry.path, true) || is_ignored(&format!("{}{}", entry.dir.path, entry.name), true);
        // A pattern with `!` can take back files inside an ignored submodule.
        let is_skipped = is_listed && (is_link || ignored.num_whitelists() == 0);
        if is_skipped || (is_link && is_other_file(entry.name)) {
            return Ok(());
        }
        Err(entry.problem.hint("if it holds no specs, list it in .specignore").into())
    };
    let mut found = BTreeMap::new();
    files.walk(dir, &|path| !beside(path), &on_failure, &mut |path, file| {
        let name = path.rsplit('/').next().unwrap_or(path);
        if is_editor_or_os_file(name) || is_ignored(path, false) || is_ignored(&file.path, false) {
            return;
        }
        if name.ends_with(meitner_sops::SUFFIX) {
            return;
        }
        if is_yaml(name) {
            found.insert(path.to_owned(), file);
        } else if is_yaml(name.to_lowercase().trim_end().trim_end_matches(".txt")) {
            let message = format!("{}{path} is skipped, because its name does not end in .yaml or .yml", dir.path);
            report.push(Problem::warning(message).hint("rename it, in lower case, or list it in .specignore"));
        }
    })?;
    Ok(found)
}

fn is_yaml(name: &str) -> bool {
    name.ends_with(".yaml") || name.ends_with(".yml")
}

/// Whether a name is of what macOS leaves beside a file on some disks, or of the link with which Emacs locks one.
pub(crate) fn is_editor_or_os_file(name: &str) -> bool {
    name.starts_with("._") || name.starts_with(".#")
}

/// Whether a name is evidently neither a spec's nor a directory's, as `NOTES.md` and `LICENSE` are, and `conf.d` is not.
fn is_other_file(name: &str) -> bool {
    let is_a_files = match name.rsplit_once('.') {
        Some((_, extension)) => extension.len() > 1 && extension.starts_with(|first: char| first.is_ascii_alphabetic()),
        None => ["README", "LICENSE", "Makefile"].contains(&name),
    };
    is_editor_or_os_file(name) || (is_a_files && !is_yaml(name))
}

fn ignore_file(files: &Files, dir: &Rc<Dir>) -> files::Result<Gitignore> {
    let mut patterns = GitignoreBuilder::new("");
    if let Some(Item::File(file)) = files.open(dir, ".specignore")?
        && file.entry.size <= limits::OBJECT_BYTES as u64
    {
        for line in String::from_utf8_lossy(&file.read()?).trim_start_matches('\u{feff}').lines() {
            // Git passes over a pattern that it cannot read.
            patterns.add_line(None, line).ok();
        }
    }
    Ok(patterns.build().map_err(|error| Problem::error(format!("cannot use {}.specignore: {error}", dir.path)))?)
}

fn open_lists(mut value: Value, origin: Origin, documents: &mut Vec<(Value, Origin)>) {
    let is_list = field(&value, "kind").as_str().is_some_and(|kind| kind.ends_with("List"));
    if is_list && let Some(Value::Array(items)) = value.get_mut("items").map(Value::take) {
        for (index, item) in items.into_iter().enumerate() {
            open_lists(item, origin.within(&format!("/items/{index}")), documents);
        }
    } else if !value.is_null() {
        documents.push((value, origin));
    }
}

/// Finds a document's kind. A document of no known kind gives `None` and a warning.
pub(crate) fn classify(value: Value, origin: Origin, report: &mut Report) -> Option<Document> {
    let name = field(&value, "kind").as_str().unwrap_or_default();
    let group =
        field(&value, "apiVersion").as_str().and_then(|version| version.split_once('/')).map(|(group, _)| group);
    let warning = match DocumentKind::named(name) {
        Some(kind) if group.is_none_or(|group| group == kind.group()) => {
            return Some(Document::new(kind, value, origin));
        }
        Some(kind) => Problem::warning(format!("this {name} is not of {}/v1, and is skipped", kind.group())),
        None if name.is_empty() && field(&value, "functions").is_object() => {
            let hint =
                format!("{APP_FILE} belongs beside the specs directory; for one in DIR, set the path to DIR/specs");
            Problem::warning("this document has no kind, and is skipped").hint(hint)
        }
        None if name.is_empty() => Problem::warning("this document has no kind, and is skipped"),
        None if name == "Secret" => Problem::warning("a Secret is skipped")
            .hint("encrypt it with `meitner secret set`, or create it in the cluster"),
        None => Problem::warning(format!("the kind {name} is not Fission's, and is skipped"))
            .maybe_hint(did_you_mean(name, DocumentKind::all().map(DocumentKind::name))),
    };
    let mut at = origin.value("/kind").or_else(|| origin.key(""))?;
    if name == "Secret" || name.is_empty() {
        at = at.without_text();
    }
    let spec = field(&value, "spec");
    if !field(spec, "auth").is_null() && !field(spec, "functionref").is_null() {
        let problem = Problem::error("this route has `auth`, and is no HTTPTrigger of fission.io/v1").at(at);
        report.push(problem.hint("correct its kind and apiVersion: to skip it could leave its path to an open route"));
        return None;
    }
    report.push(warning.at(at));
    None
}
