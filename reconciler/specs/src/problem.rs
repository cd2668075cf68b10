//! Mistakes and warnings, each with the place in a file that caused it.

use std::cmp::Reverse;
use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::{TreeError, limits};

/// Whether a problem stops a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The commit cannot be deployed.
    Error,
    /// The commit can be deployed, and may not do what was meant.
    Warning,
}

/// A place in a file of the repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The file's path, from the root of the repository.
    pub file: String,
    /// The line's number, counted from 1.
    pub line: usize,
    /// The line itself, or a part of a long one. It is empty where it may hold a secret.
    pub text: String,
    /// The offending bytes of `text`.
    pub span: Range<usize>,
}

impl Location {
    /// Leaves only the file and the line's number, for a line that may hold a secret.
    pub(crate) fn without_text(self) -> Self {
        Self { text: String::new(), span: 0..0, ..self }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// An edit that mends a problem: `replacement` in place of the text at its location.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fix {
    /// The text to replace.
    pub at: Location,
    /// What takes its place.
    pub replacement: String,
}

impl Fix {
    /// The text that the edit replaces.
    pub fn old_text(&self) -> &str {
        &self.at.text[self.at.span.clone()]
    }

    /// Makes the edit in the content of its file, or gives `None` if the line is not as it was read.
    ///
    /// No other byte changes, so comments and line ends stay as they are.
    pub fn apply(&self, content: &str) -> Option<String> {
        let line_start: usize = content.split_inclusive('\n').take(self.at.line - 1).map(str::len).sum();
        // A location shows only a part of a long line.
        let shown = &self.at.text[..self.at.span.end];
        let end = line_start + content[line_start..].lines().next()?.find(shown)? + shown.len();
        let start = end - self.old_text().len();
        Some([&content[..start], &self.replacement, &content[end..]].concat())
    }
}

/// One mistake in the specs, or one warning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Whether it stops the commit.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// Where it is, if it is in one place.
    pub at: Option<Location>,
    /// The other side of a conflict.
    pub other: Option<Location>,
    /// How to put it right.
    pub hint: Option<String>,
    /// The edit that `meitner check --fix` makes.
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

    /// Gives the problem on one line, as `file:line: message`.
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

    /// Gives a step's value, or reports its problem.
    pub fn value_of<T>(&mut self, result: Result<T, Box<Problem>>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(problem) => {
                self.push(*problem);
                None
            }
        }
    }

    pub fn errors(&self) -> usize {
        self.errors
    }

    pub fn problems(&self) -> usize {
        self.errors + self.warnings
    }

    /// Ends the report. A tree with no errors gives its warnings.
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
    if distance <= (wrong.len() / 3).max(1) { Some(format!("did you mean `{name}`?")) } else { None }
}

impl Problems {
    /// The edits that mend problems, in an order in which none moves the text of a later one.
    pub fn fixes(&self) -> Vec<&Fix> {
        let mut fixes = Vec::from_iter(self.0.iter().filter_map(|problem| problem.fix.as_ref()));
        fixes.sort_by_key(|fix| Reverse(fix.at.span.start));
        fixes
    }

    /// The errors, in file order.
    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(|problem| problem.severity == Severity::Error)
    }

    /// The warnings, in file order.
    pub fn warnings(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(|problem| problem.severity == Severity::Warning)
    }

    /// Whether something could not be read just now, so that the same commit is worth another try.
    pub fn is_transient(&self) -> bool {
        self.errors().any(|problem| problem.transient)
    }

    /// Gives the first error on one line, and how many follow.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn fix(line: usize, text: &str, old: &str, replacement: &str) -> Fix {
        let start = text.find(old).unwrap();
        let at = Location { file: "specs/a.yaml".into(), line, text: text.into(), span: start..start + old.len() };
        Fix { at, replacement: replacement.into() }
    }

    #[test]
    fn fixes_on_one_line_change_nothing_else() {
        let line = "include: [a.zip, b.zip] # a.zip";
        let fixable = |old, new| Problem { fix: Some(fix(2, line, old, new)), ..Problem::error("missing") };
        let problems = Problems(vec![fixable("a.zip", "alpha/*"), fixable("b.zip", "b/*")]);
        let mut content = format!("name: a.zip\r\n{line}\r\n");
        for fix in problems.fixes() {
            content = fix.apply(&content).unwrap();
        }
        assert_eq!(content, "name: a.zip\r\ninclude: [alpha/*, b/*] # a.zip\r\n");
    }

    #[test]
    fn a_line_that_has_changed_is_not_edited() {
        let fix = fix(2, "- a.zip", "a.zip", "a/*");
        assert_eq!(fix.apply("- a.zip\n- b.zip\n"), None);
        assert_eq!(fix.apply("- a.zip\n"), None);
    }
}
