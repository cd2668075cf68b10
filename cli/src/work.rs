//! What `meitner jobs`, `state` and `runs` share: the flags that say whose work is meant, and how a listing ends.

use meitner_api::types::Page;
use meitner_client::WorkClient;
use serde::Serialize;

use crate::{controller, print};

#[derive(clap::Args)]
#[group(id = "work")]
pub struct Args {
    #[command(flatten)]
    pub output: print::Output,
    /// In place of a cluster, the `meitner dev` whose console has this port.
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "8889")]
    dev: Option<u16>,
    /// Only this Repository's.
    #[arg(long, value_name = "NAME", conflicts_with = "dev")]
    repository: Option<String>,
    /// This preview's, and not production's: the Preview's name, the end of it (pr-7), or its branch.
    #[arg(long, value_name = "NAME")]
    preview: Option<String>,
    #[command(flatten)]
    controller: controller::Args,
}

#[derive(clap::Args)]
pub struct Limit {
    /// The most to list.
    #[arg(long, default_value_t = 100, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

impl Limit {
    pub fn most(&self) -> usize {
        self.limit as usize
    }
}

impl Args {
    pub async fn connect(&self) -> anyhow::Result<WorkClient> {
        let mut client = match self.dev {
            Some(port) => WorkClient::dev(port).await?,
            None => WorkClient::cluster(self.controller.connect().await?, self.repository.clone()),
        };
        if let Some(name) = &self.preview {
            client.choose_preview(name).await?;
        }
        Ok(client)
    }

    /// Prints a result as JSON if that was asked for, and else has `show` print it.
    pub fn print<T: Serialize>(&self, result: &T, show: impl FnOnce(&T)) -> anyhow::Result<()> {
        if self.output.is_json() {
            return print::json(result);
        }
        show(result);
        Ok(())
    }

    /// Prints a listing's items, and says if some were left out.
    pub fn print_page<T: Serialize>(&self, page: &Page<T>, show: impl FnOnce(&[T])) -> anyhow::Result<()> {
        self.print(&page.items, |items| show(items))?;
        if page.cursor.is_some() {
            eprintln!("These are the first {}; raise --limit for more.", page.items.len());
        }
        Ok(())
    }
}

/// The word by which JSON names a status or a phase.
pub fn word(value: &impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|json| json.as_str().map(str::to_owned)).unwrap_or_default()
}

/// The first line of an error, which is all that a table's row has room for.
pub fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().chars().take(100).collect()
}
