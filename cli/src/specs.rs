//! Reading specs from this machine, as every offline command does.

use std::path::PathBuf;
use std::sync::Arc;

use meitner_git::{Credentials, GitSources, Policy};
use meitner_local::git_cache;
use meitner_specs::{Directory, Options, Problem, Problems, Rendered, Tree, render};

#[derive(clap::Args)]
#[group(id = "specs")]
pub struct Args {
    /// The top of the function repository.
    #[arg(default_value = ".", value_name = "DIR")]
    pub directory: PathBuf,
    #[command(flatten)]
    pub layout: Layout,
}

/// Where in a repository the specs are.
#[derive(Clone, clap::Args)]
pub struct Layout {
    /// The specs directory. Default: specs.
    #[arg(long, value_name = "DIR")]
    path: Option<String>,
    /// Apply overlays/NAME, beside the specs directory.
    #[arg(long, value_name = "NAME")]
    overlay: Option<String>,
}

impl Layout {
    /// Puts the flags that were given in place of those `options`.
    pub fn over(&self, options: Options) -> Options {
        Options {
            path: self.path.clone().unwrap_or(options.path),
            overlay: self.overlay.clone().or(options.overlay),
            ..options
        }
    }
}

impl Args {
    /// Reads the directory's specs. The outer error is for a directory that cannot be scanned.
    pub fn read(&self, options: Options) -> anyhow::Result<Result<Rendered, Problems>> {
        Ok(read(Arc::new(Directory::new(&self.directory).scan()?), &self.layout.over(options)))
    }
}

/// Reads a tree's specs, and fetches other repositories with the user's own credentials.
pub fn read(tree: Arc<dyn Tree>, options: &Options) -> Result<Rendered, Problems> {
    render(tree, &GitSources::new(git_cache(), Policy::workstation(), Credentials::of_user()), options)
}

/// Every error and then every warning.
pub fn problems(verdict: &Result<Rendered, Problems>) -> Vec<&Problem> {
    match verdict {
        Ok(rendered) => rendered.warnings.iter().collect(),
        Err(problems) => problems.errors().chain(problems.warnings()).collect(),
    }
}

/// Prints the problems to stderr and fails on an error, for commands whose output is something else.
pub fn accept(verdict: Result<Rendered, Problems>) -> anyhow::Result<Rendered> {
    for problem in problems(&verdict) {
        eprintln!("{problem}\n");
    }
    verdict.map_err(|problems| anyhow::anyhow!("the specs have {}", count(problems.errors().count(), "error")))
}

/// Gives a number with its noun, as in `1 error` and `2 errors`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
