//! `meitner check`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use meitner_specs::{Detection, Fix, Options};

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
    if args.fix
        && let Err(problems) = &verdict
    {
        for fix in problems.fixes() {
            apply(&args.specs.directory, fix)?;
        }
        verdict = args.specs.read(Options::default())?;
    }
    for Detection { function, summary, reasons } in verdict.iter().flat_map(|rendered| &rendered.detections) {
        let reasons = String::from_iter(reasons.iter().map(|reason| format!("  {reason}\n")));
        print::line(format!("{function}: {summary}\n{reasons}"));
    }
    for problem in specs::problems(&verdict) {
        print::line(format!("{problem}\n"));
    }
    match verdict {
        Ok(rendered) if args.strict && !rendered.warnings.is_empty() => {
            print::line(format!("failed: 0 errors, {}", count(rendered.warnings.len(), "warning")));
            Ok(ExitCode::FAILURE)
        }
        Ok(rendered) => {
            if rendered.bundle.functions.is_empty() {
                print::line("No function is declared. An app that has a specs directory needs a meitner.yaml.\n");
            }
            let functions = count(rendered.bundle.functions.len(), "function");
            let routes = count(rendered.bundle.http_triggers.len(), "route");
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

/// Makes one edit in a spec file below `root`, and says so.
fn apply(root: &Path, fix: &Fix) -> anyhow::Result<()> {
    let Fix { at, replacement } = fix;
    let old = fix.old_text();
    let path = root.join(&at.file);
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot edit {}", at.file))?;
    let edited =
        fix.apply(&text).with_context(|| format!("cannot edit {at}: replace {old} with {replacement} by hand"))?;
    std::fs::write(&path, edited).with_context(|| format!("cannot edit {}", at.file))?;
    print::line(format!("fixed {at}: {old} is now {replacement}"));
    Ok(())
}
