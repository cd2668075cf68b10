//! `meitner migrate`: hands one namespace over from Fission, or back.

mod archives;
mod fission;
mod handover;
mod plan;
mod survey;

use std::process::ExitCode;

use anyhow::{Context, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use meitner_crds::Repository;
use serde_json::json;

pub use self::fission::Fission;
use self::handover::{Handover, MIGRATED, RECORD};
use self::plan::{Division, Step};
use self::survey::Survey;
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
    let (client, home) = (args.controller.cluster.connect().await?, &args.controller.meitner_namespace);
    let (namespace, fission) =
        (client.default_namespace(), Fission::find(&client).await?.context("the cluster has no Fission")?);
    let record = Api::<ConfigMap>::namespaced(client.clone(), home).get_opt(RECORD).await?;
    let migrated = record.and_then(|record| record.data?.remove(MIGRATED)).unwrap_or_default();
    let meitner = migrated.split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect();
    let now = Division { fission: fission.served(), meitner };
    ensure!(
        now.fission.contains(namespace) || now.meitner.contains(namespace),
        "Fission does not serve {namespace}; choose with --namespace: {}",
        Vec::from_iter(now.fission).join(", ")
    );

    let mut survey = Survey::of(&client, &fission).await?;
    let router = Api::<Deployment>::namespaced(client.clone(), home).get_opt("router").await?;
    let steps = if args.back {
        survey.gaps = obstacles_to_going_back(&client, &survey).await?;
        survey.notes.clear();
        plan::back(&now, namespace)
    } else {
        let in_bucket = archives::in_bucket(&survey.packages)
            .map(|it| format!("Package {} is in Fission's bucket, which Meitner must be given too", it.name_any()));
        survey.notes.extend(Vec::from_iter(in_bucket));
        if fission.setting("AUTHENTICATION_ENABLED") == Some("true") && !router.as_ref().is_some_and(needs_tokens) {
            survey.gaps.push("Fission's router needs tokens; set authentication.enabled in Meitner's chart too".into());
        }
        plan::forward(&now, namespace, archives::to_import(&survey.packages).count())
    };
    report(&args, namespace, &survey, &steps)?;
    if !survey.gaps.is_empty() && !args.ignore_gaps {
        eprintln!("nothing was changed; mend the gaps, or give --ignore-gaps");
        return Ok(ExitCode::from(crate::UNWELL));
    }
    if !args.execute {
        eprintln!("nothing was changed; give --execute to go ahead");
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(
        router.is_some() && *home != fission.namespace,
        "install Meitner in a namespace of its own first; {home} does not have it"
    );
    let handover = Handover { client: &client, fission: &fission, home };
    for (number, step) in (1..).zip(&steps) {
        eprintln!("{number}/{}: {step}", steps.len());
        let done = match step {
            Step::ImportArchives(_) => {
                archives::import(&args.controller.connect().await?, &fission.namespace, &survey.packages).await
            }
            Step::Exempt(namespaces) => handover.exempt(namespaces).await,
            Step::Record(division) => handover.record(division).await,
            Step::Restart(names) => handover.restart(names).await,
            Step::PointAtMeitner(at_meitner) => handover.point(*at_meitner).await,
            Step::Confine(namespaces) => handover.confine(namespaces).await,
            Step::Sweep => handover.sweep().await,
        };
        done.with_context(|| format!("cannot {step}; the same command goes on from here"))?;
    }
    eprintln!("{} serves {namespace}", if args.back { "Fission" } else { "Meitner" });
    Ok(ExitCode::SUCCESS)
}

fn needs_tokens(router: &Deployment) -> bool {
    fission::variable(router, "JWT_SIGNING_KEY").is_some()
}

async fn obstacles_to_going_back(client: &Client, survey: &Survey) -> anyhow::Result<Vec<String>> {
    let repositories = Api::<Repository>::default_namespaced(client.clone()).list(&ListParams::default()).await?;
    let following =
        repositories.iter().map(|it| format!("Repository {} exists; deleting it leaves its objects", it.name_any()));
    let stranded = archives::only_ours(&survey.packages).map(|it| {
        format!("Package {} has an archive that only Meitner holds; upload it again afterwards", it.name_any())
    });
    Ok(following.chain(stranded).collect())
}

fn report(args: &Args, namespace: &str, survey: &Survey, steps: &[Step]) -> anyhow::Result<()> {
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
