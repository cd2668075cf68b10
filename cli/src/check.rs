//! `meitner check`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use meitner_specs::{Fix, Options};

use crate::print;
use crate::specs::{self, count};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    specs: specs::Args,
    /// Where an include names a zip that is not in Git and its source is evident, include the source instead.
    #[arg(long)]
    fix: bool,
    /// Fail on warnings too.
    #[arg(long)]
    strict: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut verdict = args.specs.read(Options::default())?;
    if args.fix {
        let mut fixes: Vec<_> =
            specs::problems(&verdict).into_iter().filter_map(|problem| problem.fix.as_ref()).collect();
        // From the right, so that an edit moves no other on its line.
        fixes.sort_by_key(|fix| std::cmp::Reverse(fix.at.span.start));
        fixes.into_iter().try_for_each(|fix| apply(&args.specs.directory, fix))?;
        verdict = args.specs.read(Options::default())?;
    }
    specs::problems(&verdict).into_iter().for_each(|problem| print::line(format!("{problem}\n")));
    match verdict {
        Ok(rendered) if args.strict && !rendered.warnings.is_empty() => {
            print::line(format!("failed: 0 errors, {}", count(rendered.warnings.len(), "warning")));
            Ok(ExitCode::FAILURE)
        }
        Ok(rendered) => {
            let (functions, routes) = (
                count(rendered.bundle.functions.len(), "function"),
                count(rendered.bundle.http_triggers.len(), "route"),
            );
            print::line(format!("ok: {functions}, {routes}, {}", count(rendered.warnings.len(), "warning")));
            Ok(ExitCode::SUCCESS)
        }
        Err(problems) => {
            print::line(format!(
                "failed: {}, {}",
                count(problems.errors().count(), "error"),
                count(problems.warnings().count(), "warning")
            ));
            Ok(ExitCode::FAILURE)
        }
    }
}

/// Changes those bytes alone, so comments and line ends stay as they are.
fn apply(root: &Path, Fix { at, replacement }: &Fix) -> anyhow::Result<()> {
    let path = root.join(&at.file);
    let mut text = std::fs::read_to_string(&path).with_context(|| format!("cannot edit {}", at.file))?;
    let start: usize = text.split_inclusive('\n').take(at.line - 1).map(str::len).sum();
    let (before, old) = (&at.text[..at.span.end], &at.text[at.span.clone()]);
    let offset = text[start..].lines().next().and_then(|line| line.find(before));
    let end = start
        + offset.with_context(|| format!("cannot edit {at}: replace {old} with {replacement} by hand"))?
        + before.len();
    text.replace_range(end - old.len()..end, replacement);
    std::fs::write(&path, text).with_context(|| format!("cannot edit {}", at.file))?;
    print::line(format!("fixed {at}: {old} is now {replacement}"));
    Ok(())
}
