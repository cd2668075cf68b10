//! `meitner diff`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use meitner_client::repositories;
use meitner_crds::Bundle;
use meitner_git::{Credentials, Mirror, Policy, Revision};
use meitner_local::git_cache;
use meitner_specs::{Directory, Options, changes};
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
    let (before, after) = match &args.against {
        Some(revision) => against_commit(&args.specs, revision)?,
        None => {
            let (live, options) = of_cluster(&args.target).await?;
            (live, specs::accept(args.specs.read(options)?)?.bundle)
        }
    };
    let changes = changes(&before, &after);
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

/// The resources of a commit, and those of the saved files.
///
/// Both are read from the top of the Git repository, because a function's archive can hold paths from there.
fn against_commit(specs: &specs::Args, revision: &str) -> anyhow::Result<(Bundle, Bundle)> {
    let found = Revision::find(&specs.directory, revision)?;
    let mut options = specs.layout.over(Options::default());
    let below = specs.directory.canonicalize()?.strip_prefix(found.root.canonicalize()?)?.join(&options.path);
    options.path = below.to_string_lossy().into_owned();
    let mirror = Mirror::open(git_cache(), &found.root.to_string_lossy(), Policy::workstation())?;
    let rendered = specs::read(Arc::new(mirror.tree(&found.commit, &Credentials::of_user())?), &options);
    let before = rendered.with_context(|| format!("the specs of {revision} have errors"))?;
    let after = specs::accept(specs::read(Arc::new(Directory::new(&found.root).scan()?), &options))?;
    Ok((before.bundle, after.bundle))
}

async fn of_cluster(target: &cluster::Target) -> anyhow::Result<(Bundle, Options)> {
    let (client, repository) = target.find().await?;
    let live = repositories::live_bundle(&client, &repository).await?;
    // With the images that the cluster gave the live Release, only what the directory changes is a difference.
    let options = Options { runtimes: live.runtimes.clone(), ..meitner_reconciler::options(&repository) };
    Ok((live, options))
}
