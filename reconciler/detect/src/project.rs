//! The function that is being detected, and ways to read the files around it.

use serde::de::DeserializeOwned;

use crate::{Entry, Error, Files, Request, Written, path, text};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Directories that never hold the app's own code.
const SKIPPED: [&str; 8] = ["node_modules", "vendor", "venv", "env", "test", "tests", "testdata", "__pycache__"];

/// One function of a repository. Every path starts at the repository's root.
pub(crate) struct Project<'a> {
    files: &'a dyn Files,
    pub request: &'a Request,
    /// The function's directory.
    pub directory: &'a str,
    /// What meitner.yaml or the Procfile says is to serve.
    pub serve: Option<Written>,
}

impl<'a> Project<'a> {
    pub fn new(files: &'a dyn Files, request: &'a Request) -> Self {
        Self { files, request, directory: &request.path, serve: request.serve.clone() }
    }

    /// The server's command, if the user has written one.
    pub fn command(&self) -> Option<&str> {
        match &self.serve {
            Some(Written::Run(command)) => Some(command),
            _ => None,
        }
    }

    /// The path of something in the function's directory.
    pub fn own(&self, name: &str) -> String {
        path::join(self.directory, name)
    }

    /// The path that the user means by `relative` in `directory`.
    pub fn resolve(&self, directory: &str, relative: &str) -> Result<String> {
        path::resolve(directory, relative).ok_or_else(|| Error::Undecided {
            message: format!("{relative}, as seen from {}, is outside the repository", path::describe(directory)),
            hint: "only files in Git can be deployed".to_owned(),
        })
    }

    /// What a directory holds, sorted by name.
    pub fn list(&self, directory: &str) -> Result<Vec<Entry>> {
        let mut entries = self.files.list(directory)?;
        entries.sort();
        Ok(entries)
    }

    /// The names of the files in a directory.
    pub fn file_names(&self, directory: &str) -> Result<Vec<String>> {
        Ok(self.list(directory)?.into_iter().filter(|entry| !entry.is_directory).map(|entry| entry.name).collect())
    }

    /// `directory` and those up to `depth` levels below it that may hold the app's code, the nearest first.
    pub fn directories(&self, directory: &str, depth: usize) -> Result<Vec<String>> {
        self.walk(directory, depth, &SKIPPED)
    }

    /// Like [`Self::directories`], with those of tests and the like.
    pub fn all_directories(&self, directory: &str, depth: usize) -> Result<Vec<String>> {
        self.walk(directory, depth, &["node_modules"])
    }

    fn walk(&self, directory: &str, depth: usize, skipped: &[&str]) -> Result<Vec<String>> {
        let mut found = vec![directory.to_owned()];
        let mut level = 0..1;
        for _ in 0..depth {
            for index in level.clone() {
                for Entry { name, is_directory } in self.list(&found[index])? {
                    if is_directory && !name.starts_with('.') && !skipped.contains(&name.as_str()) {
                        found.push(path::join(&found[index], &name));
                    }
                }
            }
            level = level.end..found.len();
        }
        Ok(found)
    }

    /// Whether a file or a directory is at `path`.
    pub fn has(&self, path: &str) -> Result<bool> {
        let (directory, name) = path::split(path);
        Ok(path.is_empty() || self.files.list(directory)?.iter().any(|entry| entry.name == name))
    }

    /// The paths of those of `names` that are in `directory`, in the order given.
    pub fn existing(&self, directory: &str, names: &[impl AsRef<str>]) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for name in names {
            let path = path::join(directory, name.as_ref());
            if self.has(&path)? {
                found.push(path);
            }
        }
        Ok(found)
    }

    /// The path of the first of `names` that is in `directory`.
    pub fn first(&self, directory: &str, names: &[impl AsRef<str>]) -> Result<Option<String>> {
        Ok(self.existing(directory, names)?.into_iter().next())
    }

    /// The path of the first of `names` in the function's directory, or else in the nearest one above that has one.
    pub fn nearest(&self, names: &[&str]) -> Result<Option<String>> {
        for directory in path::ancestors(self.directory) {
            if let Some(found) = self.first(directory, names)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// A file's text, which is empty if there is no such file.
    pub fn text(&self, path: &str) -> Result<String> {
        Ok(text::decode(&self.files.read(path)?.unwrap_or_default()))
    }

    pub fn json<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        serde_json::from_str(&self.text(path)?).map_err(|error| malformed(path, Some(error.line().max(1)), &error))
    }

    pub fn toml<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let text = self.text(path)?;
        toml::from_str(&text).map_err(|error| {
            let line = error.span().map(|span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1);
            malformed(path, line, &error.message())
        })
    }
}

pub(crate) fn malformed(path: &str, line: Option<usize>, cause: &dyn std::fmt::Display) -> Error {
    Error::Malformed { path: path.to_owned(), line, message: format!("{path} is not valid: {cause}") }
}
