//! Mistakes and warnings, each with the place in a file that caused it.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::{TreeError, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

/// A place in a file of the repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    /// Counted from 1.
    pub line: usize,
    /// The line itself; empty where it may hold a secret.
    pub text: String,
    /// The offending bytes of `text`.
    pub span: Range<usize>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// An edit that mends a problem: `replacement` in place of the text at its location.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fix {
    pub at: Location,
    pub replacement: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub severity: Severity,
    pub message: String,
    pub at: Option<Location>,
    /// The other side of a conflict.
    pub other: Option<Location>,
    pub hint: Option<String>,
    pub fix: Option<Fix>,
    /// Whether trying again may help, with no change to the commit.
    pub transient: bool,
}

impl Problem {
    pub(crate) fn error(message: impl Into<String>) -> Self {
        let message = message.into();
        Self { severity: Severity::Error, message, at: None, other: None, hint: None, fix: None, transient: false }
    }

    pub(crate) fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }

    pub(crate) fn at(self, location: Location) -> Self {
        Self { at: Some(location), ..self }
    }

    pub(crate) fn and_at(self, location: Location) -> Self {
        Self { other: Some(location), ..self }
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        self.maybe_hint(Some(hint.into()))
    }

    /// Replaces the hint, if there is a better one.
    pub(crate) fn maybe_hint(self, hint: Option<String>) -> Self {
        Self { hint: hint.or(self.hint), ..self }
    }

    pub(crate) fn unreadable(what: &str, error: &TreeError) -> Self {
        Self { transient: error.transient, ..Self::error(format!("cannot read {what}: {error}")) }
    }

    /// One line: `file:line: message`.
    pub fn summary(&self) -> String {
        let message = self.message.replace(char::is_control, " ");
        match &self.at {
            Some(at) => format!("{at}: {message}"),
            None => message,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let mut group = Group::with_title(level.primary_title(&self.message));
        for (location, kind) in [(&self.at, AnnotationKind::Primary), (&self.other, AnnotationKind::Context)] {
            if let Some(Location { file, line, text, span }) = location {
                let snippet = Snippet::source(text).path(file).line_start(*line);
                group = group.element(snippet.annotation(kind.span(span.clone())));
            }
        }
        if let Some(hint) = &self.hint {
            group = group.element(Level::HELP.message(hint));
        }
        f.write_str(&Renderer::plain().render(&[group]))
    }
}

/// Everything wrong with a tree: at least one error, then the warnings, each in file order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problems(Vec<Problem>);

/// Where the steps of the reader leave what they find.
#[derive(Default)]
pub(crate) struct Report {
    kept: Vec<Problem>,
    errors: usize,
    warnings: usize,
}

impl Report {
    pub fn push(&mut self, problem: Problem) {
        let count = if problem.severity == Severity::Error { &mut self.errors } else { &mut self.warnings };
        *count += 1;
        if *count <= limits::PROBLEMS {
            self.kept.push(problem);
        }
    }

    pub fn errors(&self) -> usize {
        self.errors
    }

    pub fn problems(&self) -> usize {
        self.errors + self.warnings
    }

    /// `Ok` holds the warnings of a tree that has no errors.
    pub fn verdict(self) -> Result<Vec<Problem>, Problems> {
        let mut all = self.kept;
        all.sort_by_cached_key(|problem| (problem.severity, problem.at.as_ref().map(|at| (at.file.clone(), at.line))));
        all.dedup();
        let unlisted = self.errors.saturating_sub(limits::PROBLEMS) + self.warnings.saturating_sub(limits::PROBLEMS);
        if unlisted > 0 {
            all.push(Problem::warning(format!("{unlisted} more problems are not listed")));
        }
        if self.errors > 0 { Err(Problems(all)) } else { Ok(all) }
    }
}

/// A hint that names the candidate nearest to `wrong`, if one is near.
pub(crate) fn did_you_mean<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let wrong = wrong.get(..wrong.floor_char_boundary(100))?.to_lowercase();
    let distance = |name: &'a str| (strsim::damerau_levenshtein(&wrong, &name.to_lowercase()), name);
    let (distance, name) = candidates.into_iter().take(2000).filter(|name| name.len() < 200).map(distance).min()?;
    (distance <= (wrong.len() / 3).max(1)).then(|| format!("did you mean `{name}`?"))
}

impl Problems {
    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(|problem| problem.severity == Severity::Error)
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(|problem| problem.severity == Severity::Warning)
    }

    /// Whether something could not be read just now, so that the same commit is worth another try.
    pub fn is_transient(&self) -> bool {
        self.errors().any(|problem| problem.transient)
    }

    /// One line: the first error, and how many follow.
    pub fn summary(&self) -> String {
        let first = self.errors().next().map(Problem::summary).unwrap_or_default();
        match self.errors().count() {
            0 | 1 => first,
            2 => format!("{first} (and 1 more error)"),
            count => format!("{first} (and {} more errors)", count - 1),
        }
    }
}

/// The errors in full, as plain text. The warnings are left to [`Problems::warnings`].
impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, problem) in self.errors().enumerate() {
            write!(f, "{}{problem}", if index == 0 { "" } else { "\n\n" })?;
        }
        Ok(())
    }
}

impl std::error::Error for Problems {}
