//! Which files an ArchiveUploadSpec or a short-form Function takes, and under which names.

use std::collections::BTreeMap;
use std::rc::Rc;

use globset::{Glob, GlobBuilder, GlobSet};

use crate::document::Document;
use crate::files::{Dir, File, Files, Item, Result, Unopened};
use crate::problem::{Report, did_you_mean};
use crate::{Fix, LocalArchive, Problem};

/// Makes the archive of an ArchiveUploadSpec by Fission's rules.
///
/// Each match lands at the archive's root under its own name, and a lone file is not zipped.
pub(crate) fn upload_spec(files: &Files, base: &Rc<Dir>, spec: &Document, report: &mut Report) -> Result<LocalArchive> {
    let root = root(files, base, spec)?;
    let includes = spec.texts("/include");
    let excluded = exclusions(spec, "/exclude")?;
    let mut matches = BTreeMap::new();
    let mut unmatched = Vec::new();
    for (index, include) in includes.iter().enumerate() {
        let at = || spec.at(&format!("/include/{index}"));
        let mut found = expand(files, &root, include, &excluded).map_err(|problem| problem.at(at()))?;
        if found.is_empty() && includes.len() == 1 && include.ends_with(".zip") {
            found = expand(files, &files.root(), include, &excluded).unwrap_or_default();
        }
        if found.is_empty() {
            unmatched.push(missing(files, &root, include, at()));
        }
        matches.extend(found.into_iter().map(|found| (found.path.clone(), found)));
    }
    if matches.is_empty() {
        let none = || Problem::error("the archive includes nothing").at(spec.at_name());
        let first = if unmatched.is_empty() { none() } else { unmatched.remove(0) };
        unmatched.into_iter().for_each(|problem| report.push(problem));
        return Err(first.into());
    }
    for problem in unmatched {
        report.push(Problem { severity: crate::Severity::Warning, fix: None, ..problem });
    }

    let is_lone = matches.len() == 1;
    let mut chosen = BTreeMap::new();
    for Match { path, name, item } in matches.into_values().filter(|found| !excluded(&found.path)) {
        match item {
            Item::File(file) if is_lone && !name.contains('/') => return LocalArchive::raw(files, file),
            Item::File(file) => add(&mut chosen, name, file)?,
            Item::Dir(dir) => gather(files, &dir, &name, &|below| excluded(&join(&path, below)), &mut chosen)?,
        }
    }
    zip(files, chosen)
}

/// Makes the archive of a Function in the short form: a directory's contents, or one file as it is.
pub(crate) fn subpath(files: &Files, base: &Rc<Dir>, function: &Document, lone_file: bool) -> Result<LocalArchive> {
    let path = function.text("/spec/package/subpath");
    let from = if path.starts_with('/') { files.root() } else { base.clone() };
    let dir = match files.open(&from, path)? {
        Some(Item::File(file)) => return LocalArchive::raw(files, file),
        Some(Item::Dir(dir)) => dir,
        None => return Err(missing(files, &from, path, function.at("/spec/package/subpath")).into()),
    };
    let excluded = exclusions(function, "/spec/package/exclude")?;
    let mut chosen = BTreeMap::new();
    gather(files, &dir, "", &excluded, &mut chosen)?;
    if !lone_file {
        return zip(files, chosen);
    }
    match (chosen.pop_first(), chosen.is_empty()) {
        (Some((_, file)), true) => LocalArchive::raw(files, file),
        _ => {
            let problem = Problem::error("an Environment of version 1 runs a single file");
            Err(problem.hint("name the file in subpath, or use version 3").into())
        }
    }
}

fn zip(files: &Files, chosen: BTreeMap<String, File>) -> Result<LocalArchive> {
    if chosen.is_empty() {
        Err(Problem::error("every file is excluded").into())
    } else {
        LocalArchive::zip(files, chosen)
    }
}

pub(crate) fn gather(
    files: &Files,
    dir: &Rc<Dir>,
    name: &str,
    excluded: &dyn Fn(&str) -> bool,
    chosen: &mut BTreeMap<String, File>,
) -> Result<()> {
    let mut clash = Ok(());
    files.walk(dir, &|below| !excluded(below), &|entry| Err(entry.problem), &mut |below, file| {
        if clash.is_ok() && chosen.len() <= crate::limits::ARCHIVE_FILES {
            clash = add(chosen, join(name, below), file);
        }
    })?;
    clash
}

fn add(chosen: &mut BTreeMap<String, File>, name: String, file: File) -> Result<()> {
    match chosen.insert(name.clone(), file.clone()) {
        Some(other) if other.entry.id != file.entry.id => {
            let problem =
                Problem::error(format!("{} and {} would both be {name} in the archive", other.path, file.path));
            Err(problem.hint("include their directories, which keeps the files apart").into())
        }
        _ => Ok(()),
    }
}

/// Finds the directory that `rootdir` names. Fission reads it from the working directory, which as a rule is the base,
/// and else the repository's root.
fn root(files: &Files, base: &Rc<Dir>, spec: &Document) -> Result<Rc<Dir>> {
    let path = spec.text("/rootdir");
    let found = [base.clone(), files.root()].into_iter().find_map(|from| files.open_dir(&from, path).ok().flatten());
    let problem = || Problem::error(format!("rootdir {path} is not a directory in Git")).at(spec.at("/rootdir"));
    Ok(found.ok_or_else(problem)?)
}

/// One file or directory that an include matches.
struct Match {
    /// Its path from the root of the includes.
    path: String,
    /// Its name in the archive.
    name: String,
    item: Item,
}

/// Finds what a pattern matches, as Go's Glob does, except that `**` spans directories.
///
/// What `**` finds keeps its path from where the `**` begins. A broken link is an error only where the archive would
/// take it.
fn expand(files: &Files, root: &Rc<Dir>, pattern: &str, excluded: &dyn Fn(&str) -> bool) -> Result<Vec<Match>> {
    let segments: Vec<_> = pattern.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
    let name = root.path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
    let mut matches = vec![Match { path: String::new(), name, item: Item::Dir(root.clone()) }];
    for (index, segment) in segments.iter().enumerate() {
        let is_deep = *segment == "**" && index + 1 < segments.len();
        let text = if is_deep { &segments[index..].join("/") } else { &segment.replace("**", "*") };
        let matcher = if text.contains(['*', '?', '[', '\\']) { Some(files.matcher(text, glob)?) } else { None };
        let mut next = Vec::new();
        for Match { path, item, .. } in matches {
            let Item::Dir(dir) = item else { continue };
            let mut found = |name: &str, item| next.push(Match { path: join(&path, name), name: name.into(), item });
            match &matcher {
                Some(matcher) if is_deep => {
                    let is_match = |below: &str| ancestors(below).any(|part| matcher.is_match(part));
                    let on_failure = |entry: Unopened<'_>| {
                        let is_unused = entry.is_broken_link() && !is_match(entry.path);
                        if is_unused || excluded(&join(&path, entry.path)) { Ok(()) } else { Err(entry.problem) }
                    };
                    files.walk(&dir, &|_| true, &on_failure, &mut |below, file| {
                        if is_match(below) {
                            found(below, Item::File(file));
                        }
                    })?;
                }
                Some(matcher) => {
                    let is_last = index + 1 == segments.len();
                    for name in dir.names().into_iter().filter(|name| matcher.is_match(name)) {
                        match files.open(&dir, name) {
                            Ok(item) => item.into_iter().for_each(|item| found(name, item)),
                            Err(_) if excluded(&join(&path, name)) => {}
                            Err(problem) if !is_last && dir.has_link(name) && !problem.transient => {}
                            Err(problem) => return Err(problem),
                        }
                    }
                }
                None => match (files.open(&dir, segment)?, *segment) {
                    (Some(Item::Dir(parent)), "..") => {
                        let name = parent.path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
                        next.push(Match { path: join(&path, ".."), name, item: Item::Dir(parent) });
                    }
                    (item, name) => item.into_iter().for_each(|item| found(name, item)),
                },
            }
        }
        matches = next;
        if is_deep {
            break;
        }
    }
    Ok(matches)
}

/// Makes the test for excluded paths. A pattern with no slash excludes that name at any depth, and an excluded
/// directory takes all that it holds.
pub(crate) fn exclusions(document: &Document, pointer: &str) -> Result<impl Fn(&str) -> bool + use<>> {
    let mut set = GlobSet::builder();
    for (index, pattern) in document.texts(pointer).into_iter().enumerate() {
        let pattern = pattern.trim_end_matches('/');
        let anchored = pattern.trim_start_matches("./").trim_start_matches('/');
        let pattern = if pattern.contains('/') { anchored.to_owned() } else { format!("**/{pattern}") };
        set.add(glob(&pattern).map_err(|problem| problem.at(document.at(&format!("{pointer}/{index}"))))?);
    }
    let set = set.build().map_err(|error| Problem::error(error.to_string()).at(document.at(pointer)))?;
    Ok(move |path: &str| !set.is_empty() && ancestors(path).any(|part| set.is_match(part)))
}

fn glob(pattern: &str) -> Result<Glob> {
    const MAX_PATTERN_BYTES: usize = 1024;
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(Problem::error(format!("a pattern may have {MAX_PATTERN_BYTES} bytes")).into());
    }
    // Go knows no braces.
    let literal = pattern.replace("\\{", "{").replace("\\}", "}").replace('{', "\\{").replace('}', "\\}");
    let built = GlobBuilder::new(&literal).literal_separator(true).backslash_escape(true).build();
    Ok(built.map_err(|error| Problem::error(format!("{pattern} is not a valid pattern: {}", error.kind())))?)
}

fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0))
}

pub(crate) fn join(directory: &str, name: &str) -> String {
    if directory.is_empty() { name.to_owned() } else { format!("{directory}/{name}") }
}

/// The error for a path that is not in Git, with a fix where it is a zip whose source is evident.
fn missing(files: &Files, root: &Rc<Dir>, path: &str, mut at: crate::Location) -> Problem {
    let problem =
        Problem::error(format!("{}{} is not in Git", root.path, path.trim_start_matches("./"))).at(at.clone());
    let (parent, name) = path.trim_end_matches('/').rsplit_once('/').unwrap_or(("", path));
    if let Some(source) = name.strip_suffix(".zip").and_then(|stem| evident_source(files, root, parent, stem)) {
        let replacement = format!("{source}/*");
        let problem = problem.hint(format!("include its source, {replacement}; `meitner check --fix` makes that edit"));
        let start = at.text[at.span.start..].find(path).map(|offset| at.span.start + offset);
        let fix = start.map(|start| {
            at.span = start..start + path.len();
            Fix { at, replacement }
        });
        return Problem { fix, ..problem };
    }
    let parent = files.open_dir(root, parent).ok().flatten();
    let hint = if name.ends_with(".zip") {
        "include the directory that it is made from, as `directory/*`, or commit it"
    } else if path.contains('\\') {
        "write paths with forward slashes"
    } else {
        "commit it, or have the build make it; paths start at the parent of the specs directory"
    };
    problem.hint(hint).maybe_hint(parent.and_then(|parent| did_you_mean(name, parent.names())))
}

/// A directory beside the zip that has its name, or the one that holds the zip and is named like it.
fn evident_source(files: &Files, root: &Rc<Dir>, parent: &str, stem: &str) -> Option<String> {
    const SUFFIXES: [&str; 8] = ["", "-src", "_src", "-source", "-src-pkg", "-pkg", "-deploy", "-deploy-pkg"];
    let stems = || SUFFIXES.iter().filter_map(|suffix| stem.strip_suffix(suffix)).filter(|stem| !stem.is_empty());
    let mut candidates = Vec::from_iter(stems().map(|stem| join(parent, stem)));
    if stems().any(|stem| parent.rsplit('/').next() == Some(stem)) {
        candidates.push(parent.to_owned());
    }
    candidates.into_iter().find(|path| files.open_dir(root, path).is_ok_and(|dir| dir.is_some()))
}
