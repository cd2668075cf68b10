//! `meitner migrate`: hands one namespace over from Fission, or back.

use std::process::ExitCode;

use meitner_migrate::{Imported, Migration, Platform, Progress};
use serde_json::json;

use crate::{controller, print};

#[derive(clap::Args)]
pub struct Args {
    /// Carry the steps out. Without it, nothing is changed.
    #[arg(long)]
    execute: bool,
    /// Hand the namespace back to Fission.
    #[arg(long)]
    back: bool,
    /// Go ahead although something would not run.
    #[arg(long)]
    ignore_gaps: bool,
    #[command(flatten)]
    output: print::Output,
    #[command(flatten)]
    controller: controller::Args,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let client = args.controller.cluster.connect().await?;
    let namespace = client.default_namespace().to_owned();
    let target = if args.back { Platform::Fission } else { Platform::Meitner };
    let migration = Migration::plan(client, &args.controller.meitner_namespace, target).await?;
    report(&args, &namespace, &migration)?;
    if !migration.survey.gaps.is_empty() && !args.ignore_gaps {
        eprintln!("nothing was changed; mend the gaps, or give --ignore-gaps");
        return Ok(ExitCode::from(crate::EXIT_UNHEALTHY));
    }
    if !args.execute {
        eprintln!("nothing was changed; give --execute to go ahead");
        return Ok(ExitCode::SUCCESS);
    }

    let show = |progress: Progress<'_>| match progress {
        Progress::Step { number, step } => eprintln!("{number}/{}: {step}", migration.steps.len()),
        Progress::Imported(Imported { package, field, bytes }) => {
            eprintln!("  the {field} of Package {package}, {} KiB", bytes.div_ceil(1024))
        }
    };
    migration.execute(&args.controller.cluster.options(), show).await?;
    eprintln!("{target} serves {namespace}");
    Ok(ExitCode::SUCCESS)
}

fn report(args: &Args, namespace: &str, Migration { survey, steps, .. }: &Migration) -> anyhow::Result<()> {
    let steps = Vec::from_iter(steps.iter().map(ToString::to_string));
    if args.output.is_json() {
        return print::json(
            &json!({"objects": survey.objects, "gaps": survey.gaps, "notes": survey.notes, "steps": steps}),
        );
    }
    print::line(format!("{namespace} has {}", crate::specs::count(survey.objects, "object")));
    let planned = if args.execute { &[][..] } else { &steps };
    for (title, lines) in [("Gaps", &survey.gaps[..]), ("Notes", &survey.notes), ("Steps", planned)] {
        if !lines.is_empty() {
            print::line(format!("\n{title}:\n  {}", lines.join("\n  ")));
        }
    }
    Ok(())
}
