//! `meitner diff`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use meitner_client::repositories;
use meitner_crds::Bundle;
use meitner_git::{Credentials, Mirror, Policy, Revision};
use meitner_specs::{Options, changes};
use similar::TextDiff;

use crate::render::yaml;
use crate::{cluster, print, specs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    specs: specs::Args,
    /// Compare with this commit of DIR's repository, and not with the cluster's live Release.
    #[arg(long, value_name = "REVISION")]
    against: Option<String>,
    #[command(flatten)]
    target: cluster::Target,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (before, options) = match &args.against {
        Some(revision) => (of_commit(&args.specs, revision)?, Options::default()),
        None => of_cluster(&args.target).await?,
    };
    let changes = changes(&before, &specs::accept(args.specs.read(options)?)?.bundle);
    for change in &changes {
        let [before, after] = [&change.before, &change.after].map(|side| side.as_ref().map_or(Ok(String::new()), yaml));
        print::line(format!("{change}\n{}", TextDiff::from_lines(&before?, &after?).unified_diff()));
    }
    if changes.is_empty() {
        print::line("no changes");
        return Ok(ExitCode::SUCCESS);
    }
    Ok(ExitCode::FAILURE)
}

fn of_commit(specs: &specs::Args, revision: &str) -> anyhow::Result<Bundle> {
    let found = Revision::find(&specs.directory, revision)?;
    let mut options = specs.layout.over(Options::default());
    let below = specs.directory.canonicalize()?.strip_prefix(found.root.canonicalize()?)?.join(&options.path);
    options.path = below.to_string_lossy().into_owned();
    let mirror = Mirror::open(specs::git_cache(), &found.root.to_string_lossy(), Policy::workstation())?;
    let rendered = specs::read(Arc::new(mirror.tree(&found.commit, &Credentials::of_user())?), &options);
    Ok(rendered.with_context(|| format!("the specs of {revision} have errors"))?.bundle)
}

async fn of_cluster(target: &cluster::Target) -> anyhow::Result<(Bundle, Options)> {
    let (client, repository) = target.find().await?;
    let live = repositories::live_bundle(&client, &repository).await?;
    // With the images that the cluster gave the live Release, only what the directory changes is a difference.
    let options = Options { runtimes: live.runtimes.clone(), ..meitner_reconciler::options(&repository) };
    Ok((live, options))
}
