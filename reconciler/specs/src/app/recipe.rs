//! Asks detection how to build and serve an entry.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use meitner_detect::{self as detect, Error, ReadError, Recipe, Request, Runtime, Serve, Written};

use super::parse::Entry;
use super::{APP_FILE, Code};
use crate::files::{Dir, Files, Item, Result};
use crate::problem::{Report, did_you_mean};
use crate::{Location, Options, Problem, limits};

/// Other names that people give the runtimes.
const ALIASES: [(&str, Runtime); 8] = [
    ("javascript", Runtime::Node),
    ("js", Runtime::Node),
    ("typescript", Runtime::Node),
    ("py", Runtime::Python),
    ("golang", Runtime::Go),
    ("shell", Runtime::Binary),
    ("sh", Runtime::Binary),
    ("bash", Runtime::Binary),
];

/// Finds the code of each entry of one file.
pub(super) struct Detector<'a> {
    files: &'a Files,
    base: &'a Rc<Dir>,
    options: &'a Options,
    /// The directories of all entries, from the repository's root.
    directories: BTreeSet<String>,
    /// The names of the Environments in the specs.
    declared: BTreeSet<&'a str>,
    is_implied: bool,
}

impl<'a> Detector<'a> {
    pub fn new(
        files: &'a Files,
        base: &'a Rc<Dir>,
        options: &'a Options,
        entries: &[Entry],
        declared: BTreeSet<&'a str>,
        is_implied: bool,
    ) -> Self {
        let paths = entries.iter().map(|entry| entry.fields.path.as_deref().unwrap_or_default());
        let directories = paths.filter_map(|path| resolve(&base.path, path)).collect();
        Self { files, base, options, directories, declared, is_implied }
    }

    /// The code of an entry, or `None` with an error in the report.
    pub fn code(&self, entry: &Entry, report: &mut Report) -> Option<Code> {
        let environment = report.value_of(self.environment(entry))?;
        let request = report.value_of(self.request(entry))?;
        let recipe = match &request.serve {
            // Nothing is known of what another Environment wants, so it gets the directory as the short form gives it.
            Some(Written::Handler(name))
                if environment.is_some() && request.build.is_none() && request.include.is_empty() =>
            {
                as_it_is(&request.path, name)
            }
            _ => report.value_of(self.detect(entry, &request))?,
        };
        for warning in &recipe.warnings {
            report.push(Problem { at: self.place(entry), ..Problem::warning(warning) });
        }
        let prefix = if request.path.is_empty() { String::new() } else { format!("{}/", request.path) };
        let below = self.directories.range(prefix.clone()..).take_while(|other| other.starts_with(&prefix));
        let nested = below.filter(|other| **other != request.path).cloned().collect();
        let specs = if self.is_implied { None } else { resolve("", &self.options.path) };
        Some(Code::new(recipe, request, environment, nested, &self.base.path, specs))
    }

    /// The Environment that an entry names, unless it takes one of the built-in runtimes.
    fn environment(&self, entry: &Entry) -> Result<Option<String>> {
        if let Some(name) = entry.fields.spec.get("environment").and_then(|it| it["name"].as_str()) {
            return Ok(Some(name.to_owned()));
        }
        let Some(name) = entry.fields.runtime.as_deref().filter(|name| Runtime::named(name).is_none()) else {
            return Ok(None);
        };
        // Any other name may be that of an Environment in the cluster.
        let stem = name.trim_end_matches(|it: char| it.is_ascii_digit() || " .:@-".contains(it)).to_lowercase();
        let alias = ALIASES.iter().find(|(alias, _)| *alias == stem).map(|(_, runtime)| runtime.name());
        let nearest = did_you_mean(alias.unwrap_or(&stem), Runtime::ALL.map(Runtime::name));
        if let Some(nearest) = nearest
            && !self.declared.contains(name)
        {
            let problem = Problem::error(format!("{name:?} is no runtime, and no Environment in the specs"));
            let hint = format!("{nearest} For an Environment in the cluster, write `spec: {{environment: {name}}}`");
            return Err(problem.at(entry.at("/runtime")).hint(hint).into());
        }
        Ok(Some(name.to_owned()))
    }

    fn request(&self, entry: &Entry) -> Result<Request> {
        let fields = &entry.fields;
        let at_path = |problem: Box<Problem>| problem.at(entry.at("/path"));
        let (path, item) = self.open(fields.path.as_deref().unwrap_or_default()).map_err(at_path)?;
        if let Item::File(_) = item {
            let problem =
                Problem::error(format!("{path} is a file, and path must be a directory")).at(entry.at("/path"));
            return Err(problem.hint("name its directory here, and the file in handler or run").into());
        }
        let mut include = Vec::new();
        for (index, written) in fields.include.iter().enumerate() {
            include.push(self.open(written).map_err(|problem| problem.at(entry.at(&format!("/include/{index}"))))?.0);
        }
        let mut serve = None;
        if let Some(written) = &fields.static_directory {
            let Some(directory) = resolve("", written) else {
                let problem = Problem::error(format!("{written} is not inside the function's directory"));
                return Err(problem.at(entry.at("/static")).hint("static starts at path").into());
            };
            serve = Some(Written::Static(directory));
        }
        let serve = serve.or(fields.run.clone().map(Written::Run)).or(fields.handler.clone().map(Written::Handler));
        let runtime = fields.runtime.as_deref().and_then(Runtime::named);
        Ok(Request { path, include, runtime, build: fields.build.clone(), serve })
    }

    /// Opens what must be at a path of the file, and gives its path from the repository's root.
    fn open(&self, written: &str) -> Result<(String, Item)> {
        let Some(path) = resolve(&self.base.path, written) else {
            let problem = Problem::error(format!("{written} leads outside the repository"));
            return Err(problem.hint("only files in Git can be deployed").into());
        };
        let root = self.files.root();
        if let Some(item) = self.files.open(&root, &path)? {
            return Ok((path, item));
        }
        let hint = if written.contains('\\') {
            "write paths with forward slashes".to_owned()
        } else if written.contains('*') {
            "name a file or a directory, with no star".to_owned()
        } else {
            format!("commit it; paths start at the directory of {APP_FILE}")
        };
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", &path));
        let nearest = self.files.open_dir(&root, parent)?.and_then(|parent| did_you_mean(name, parent.names()));
        Err(Problem::error(format!("{path} is not in Git")).hint(hint).maybe_hint(nearest).into())
    }

    fn detect(&self, entry: &Entry, request: &Request) -> Result<Recipe> {
        recipe(self.files, request, |error| {
            if self.is_implied && matches!(error, Error::NoApp { .. }) {
                let specs = &self.options.path;
                let message =
                    format!("there is no {APP_FILE}, the specs directory {specs} does not exist, and {error}");
                let problem = Problem::error(message).maybe_hint(error.hint().map(str::to_owned));
                return problem.maybe_hint(did_you_mean("specs", self.base.names()));
            }
            Problem { at: self.place(entry), ..undecided(error) }
        })
    }

    /// Where an entry is, if the user wrote it.
    fn place(&self, entry: &Entry) -> Option<Location> {
        if self.is_implied { None } else { Some(entry.at_key("")) }
    }
}

/// Runs detection. `explain` makes the problem for an error that is in no file of the app.
pub(super) fn recipe(files: &Files, request: &Request, explain: impl Fn(&Error) -> Problem) -> Result<Recipe> {
    let view = View { files, failure: RefCell::default() };
    detect::detect(&view, request).map_err(|error| match (error, view.failure.take()) {
        (Error::Unreadable(_), Some(problem)) => problem,
        (Error::Malformed { path, line, message }, _) => {
            let at = Location { file: path, line: line.unwrap_or(1), text: String::new(), span: 0..0 };
            Problem::error(message).at(at).into()
        }
        (error, _) => explain(&error).into(),
    })
}

/// The problem that says what detection cannot tell, and what to write.
pub(super) fn undecided(error: &Error) -> Problem {
    Problem::error(error.to_string()).maybe_hint(error.hint().map(str::to_owned))
}

/// The recipe that hands a directory to a handler's Environment.
fn as_it_is(path: &str, handler: &str) -> Recipe {
    Recipe {
        runtime: None,
        reasons: Vec::new(),
        warnings: Vec::new(),
        root: path.to_owned(),
        sources: vec![path.to_owned()],
        generated: BTreeMap::new(),
        dependencies: None,
        build: None,
        serve: Serve::Handler(handler.to_owned()),
    }
}

/// Joins a path to a directory, and takes out `.`, `..` and spare slashes. It is `None` if that leads above the start.
fn resolve(directory: &str, path: &str) -> Option<String> {
    let start = if path.starts_with('/') { "" } else { directory };
    let mut names = Vec::new();
    for name in start.split('/').chain(path.split('/')) {
        match name {
            "" | "." => {}
            ".." => _ = names.pop()?,
            name => names.push(name),
        }
    }
    Some(names.join("/"))
}

/// A tree as detection reads it.
struct View<'a> {
    files: &'a Files,
    /// The last read that failed. It knows whether another try may help.
    failure: RefCell<Option<Box<Problem>>>,
}

impl View<'_> {
    fn keep_failure<T>(&self, result: Result<T>) -> std::result::Result<T, ReadError> {
        result.map_err(|problem| {
            let error = ReadError(problem.message.clone());
            self.failure.replace(Some(problem));
            error
        })
    }
}

impl detect::Files for View<'_> {
    fn read(&self, path: &str) -> std::result::Result<Option<Vec<u8>>, ReadError> {
        let Some(Item::File(file)) = self.keep_failure(self.files.open(&self.files.root(), path))? else {
            return Ok(None);
        };
        if file.entry.size > limits::SPEC_BYTES {
            let message = format!("{path} is larger than {} MiB", limits::SPEC_BYTES >> 20);
            return self.keep_failure(Err(Problem::error(message).into()));
        }
        self.keep_failure(file.read()).map(Some)
    }

    fn list(&self, path: &str) -> std::result::Result<Vec<detect::Entry>, ReadError> {
        let Some(dir) = self.keep_failure(self.files.open_dir(&self.files.root(), path))? else {
            return Ok(Vec::new());
        };
        let mut entries = Vec::new();
        for name in dir.names() {
            let is_directory = match self.files.open(&dir, name) {
                Ok(item) => matches!(item, Some(Item::Dir(_))),
                // A broken link matters only if an archive takes it.
                Err(problem) if !problem.transient => continue,
                Err(problem) => return self.keep_failure(Err(problem)),
            };
            entries.push(detect::Entry { name: name.to_owned(), is_directory });
        }
        Ok(entries)
    }
}
