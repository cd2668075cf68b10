//! `meitner releases`.

use std::process::ExitCode;

use kube::ResourceExt;
use meitner_crds::condition::{self, READY};
use meitner_crds::{Phase, Release};
use serde_json::json;

use crate::{cluster, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: print::Output,
    #[command(flatten)]
    target: cluster::Target,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (client, repository) = args.target.find().await?;
    let releases = cluster::releases(&client, &repository).await?;
    if args.output.is_json() {
        print::json(&json!({"apiVersion": "v1", "kind": "List", "items": releases}))?;
        return Ok(ExitCode::SUCCESS);
    }
    let rows = releases.iter().rev().map(|release| {
        let age = release.creation_timestamp().map(|time| print::age(time.0)).unwrap_or_default();
        let spec = &release.spec;
        [
            release.name_any(),
            release.phase().to_string(),
            format!("{:.7}", spec.commit),
            age,
            spec.subject.clone(),
            note(release),
        ]
    });
    print::table([["RELEASE", "PHASE", "COMMIT", "AGE", "SUBJECT", "NOTE"].map(String::from)].into_iter().chain(rows));
    Ok(ExitCode::SUCCESS)
}

fn note(release: &Release) -> String {
    let status = release.status.clone().unwrap_or_default();
    match (status.rolled_back, condition::find(&status.conditions, READY)) {
        (Some(request), _) => {
            format!("rolled back by {}: {}", request.by, request.reason).trim_end_matches([':', ' ']).to_owned()
        }
        (_, Some(ready)) if matches!(status.phase, Phase::Building | Phase::Warming | Phase::Failed) => {
            ready.message.lines().next().unwrap_or_default().to_owned()
        }
        _ => String::new(),
    }
}
