//! `meitner state`.

use std::process::ExitCode;

use anyhow::bail;
use k8s_openapi::ByteString;
use meitner_api::types::state::{Keyspace, NewValue};
use meitner_client::WorkClient;

use crate::invoke::read_body;
use crate::specs::count;
use crate::{print, work};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the keyspaces, or the keys of one.
    List {
        /// A function's name, or its `state.keyspace`.
        keyspace: Option<String>,
        /// Only keys that begin with this.
        #[arg(long, requires = "keyspace", value_name = "TEXT")]
        prefix: Option<String>,
        #[command(flatten)]
        limit: work::Limit,
        #[command(flatten)]
        location: Location,
    },
    /// Print a key's value. With `-o json` it is in base64, beside its version.
    Get {
        #[command(flatten)]
        key: Key,
        #[command(flatten)]
        location: Location,
    },
    /// Write a key.
    Set {
        #[command(flatten)]
        key: Key,
        /// A text, @FILE, or @- for stdin.
        #[arg(allow_negative_numbers = true)]
        value: String,
        /// Only if the key has this version now. 0 means that it must be absent.
        #[arg(long, value_name = "VERSION")]
        if_version: Option<u64>,
        /// How long the key lasts, or 0 for ever. Default: the keyspace's defaultTTL.
        #[arg(long, value_name = "DURATION")]
        ttl: Option<String>,
        #[command(flatten)]
        location: Location,
    },
    /// Delete a key.
    Rm {
        #[command(flatten)]
        key: Key,
        /// Only if the key has this version now.
        #[arg(long, value_name = "VERSION")]
        if_version: Option<u64>,
        #[command(flatten)]
        location: Location,
    },
    /// Delete all keys of a keyspace. Nothing else does, not even removing its function.
    Erase {
        /// A function's name, or its `state.keyspace`.
        keyspace: String,
        /// Do it. Without this, the command only says how much would go.
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        location: Location,
    },
}

#[derive(clap::Args)]
pub struct Key {
    /// A function's name, or its `state.keyspace`.
    keyspace: String,
    /// The key's name.
    key: String,
}

#[derive(clap::Args)]
pub struct Location {
    /// The state that the namespace's plain Functions see. Default: that of its only Repository, if it has one.
    #[arg(long, conflicts_with_all = ["repository", "preview", "dev"])]
    plain: bool,
    #[command(flatten)]
    work: work::Args,
}

impl Location {
    async fn connect(&self) -> anyhow::Result<WorkClient> {
        let mut client = self.work.connect().await?;
        if !self.plain {
            client.choose_only_repository().await?;
        }
        Ok(client)
    }
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::List { keyspace: None, location, .. } => {
            let keyspaces = location.connect().await?.keyspaces().await?;
            location.work.print(&keyspaces, |all| print_keyspaces(all))?;
        }
        Command::List { keyspace: Some(keyspace), prefix, limit, location } => {
            let page = location.connect().await?.keys(&keyspace, prefix.as_deref(), limit.most()).await?;
            location.work.print_page(&page, |keys| keys.iter().for_each(print::line))?;
        }
        Command::Get { key: Key { keyspace, key }, location } => {
            let entry = location.connect().await?.get_key(&keyspace, &key).await?;
            if location.work.output.is_json() {
                print::json(&entry)?;
            } else {
                print::bytes(&entry.value.0)?;
            }
        }
        Command::Set { key: Key { keyspace, key }, value, if_version, ttl, location } => {
            let value = NewValue { value: ByteString(read_body(value)?), if_version, ttl };
            let written = location.connect().await?.put_key(&keyspace, &key, &value).await?;
            location.work.print(&written, |it| print::line(format!("{key} is at version {}", it.version)))?;
        }
        Command::Rm { key: Key { keyspace, key }, if_version, location } => {
            location.connect().await?.delete_key(&keyspace, &key, if_version).await?;
        }
        Command::Erase { keyspace, yes, location } => erase(&keyspace, yes, &location).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn erase(name: &str, is_confirmed: bool, location: &Location) -> anyhow::Result<()> {
    let client = location.connect().await?;
    let Some(keyspace) = client.keyspaces().await?.into_iter().find(|keyspace| keyspace.name == name) else {
        bail!("there is no keyspace {name}; see `meitner state list`");
    };
    if !is_confirmed {
        bail!("this would delete {} of {name} for good; add --yes to do it", count(keyspace.keys as usize, "key"));
    }
    let erased = client.erase(name).await?;
    location.work.print(&erased, |it| print::line(format!("Erased {}", count(it.count as usize, "key"))))
}

fn print_keyspaces(keyspaces: &[Keyspace]) {
    let heading = ["KEYSPACE", "KEYS", "BYTES"].map(String::from);
    let row = |it: &Keyspace| [it.name.clone(), it.keys.to_string(), it.bytes.to_string()];
    print::table([heading].into_iter().chain(keyspaces.iter().map(row)));
}
