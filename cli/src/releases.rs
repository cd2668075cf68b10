//! `meitner releases`.

use std::process::ExitCode;

use kube::ResourceExt;
use meitner_client::repositories;
use meitner_client::status::held_by;
use meitner_crds::condition::{self, READY};
use meitner_crds::track::Share;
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
    let releases = repositories::releases(&client, &repository).await?;
    if args.output.is_json() {
        print::json(&json!({"apiVersion": "v1", "kind": "List", "items": releases}))?;
        return Ok(ExitCode::SUCCESS);
    }
    let serving = repository.status.map(|status| status.serving).unwrap_or_default();
    let heading = ["RELEASE", "PHASE", "COMMIT", "AGE", "SUBJECT", "NOTE"].map(String::from);
    print::table([heading].into_iter().chain(releases.iter().rev().map(|release| row(release, &serving))));
    Ok(ExitCode::SUCCESS)
}

fn row(release: &Release, serving: &[Share]) -> [String; 6] {
    let share = serving.iter().find(|share| share.release == release.name_any());
    [
        release.name_any(),
        release.phase().to_string(),
        format!("{:.7}", release.spec.commit),
        release.creation_timestamp().map(|time| print::age(time.0)).unwrap_or_default(),
        release.spec.subject.clone(),
        share.and_then(held_by).or_else(|| note(release)).unwrap_or_default(),
    ]
}

/// Who rolled a Release back, or what keeps it from going live.
fn note(release: &Release) -> Option<String> {
    let status = release.status.as_ref()?;
    if let Some(request) = &status.rolled_back {
        let note = format!("rolled back by {}: {}", request.by, request.reason);
        return Some(note.trim_end_matches([':', ' ']).to_owned());
    }
    if !matches!(status.phase, Phase::Building | Phase::Warming | Phase::Failed) {
        return None;
    }
    Some(condition::find(&status.conditions, READY)?.message.lines().next()?.to_owned())
}
