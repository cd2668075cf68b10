//! `meitner store`: work on the durable store's database itself.

use anyhow::{Context, bail};
use meitner_store::Location;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Copy all jobs, events, state and runs into an empty store
    Copy {
        /// A SQLite file, a postgres:// URL, or `postgres` for the database in MEITNER_STORE_DSN
        from: String,
        /// The same for the empty store. Its tables are made if need be
        to: String,
    },
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Command::Copy { from, to } = args.command;
    let (from, to) = (location(from)?, location(to)?);
    let copied = tokio::task::spawn_blocking(move || meitner_store::copy(&from, &to)).await??;
    println!("Copied {} rows.", copied.rows);
    if copied.source_has_changed {
        eprintln!("warning: the source is in use, so the copy lacks what was written after it began");
    }
    Ok(())
}

fn location(text: String) -> anyhow::Result<Location> {
    if text == "postgres" {
        return Ok(Location::Postgres(std::env::var("MEITNER_STORE_DSN").context("cannot read MEITNER_STORE_DSN")?));
    }
    match text.split_once("://") {
        Some(("postgres" | "postgresql", _)) => Ok(Location::Postgres(text)),
        Some((scheme, _)) => bail!("a store is a file or a postgres:// URL, and {scheme}:// is neither"),
        None if text.contains("host=") => Ok(Location::Postgres(text)),
        None => Ok(Location::Sqlite(text.into())),
    }
}
