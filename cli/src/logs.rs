//! `meitner logs`.

use std::process::ExitCode;

use kube::ResourceExt;
use meitner_api::types::Line;
use meitner_api::types::logs::{LogEntry, LogKind, LogQuery};
use meitner_client::logs::{KeptLogs, LogRequest};
use meitner_client::previews;

use crate::{controller, print};

#[derive(clap::Args)]
pub struct Args {
    /// A Function. With --build, a Package will do too. Default: all functions.
    name: Option<String>,
    /// Show its newest build, also one that has failed or is still running.
    #[arg(long, requires = "name", conflicts_with = "search")]
    build: bool,
    /// Show this preview's functions, and not production's: the Preview's name, the end of it (pr-7), or its branch.
    #[arg(long, value_name = "NAME")]
    preview: Option<String>,
    /// Go on as lines are written.
    #[arg(short, long)]
    follow: bool,
    /// Begin with this many of the last lines: of each pod, or of a search.
    #[arg(long, default_value_t = 1000, value_name = "LINES")]
    tail: u32,
    /// Begin each line with its time and its pod.
    #[arg(long)]
    prefix: bool,
    #[command(flatten)]
    output: print::Output,
    #[command(flatten)]
    controller: controller::Args,
    #[command(flatten)]
    search: Search,
}

/// With one of these, or with no name, the kept logs are searched.
#[derive(clap::Args, Default, PartialEq)]
#[group(id = "search")]
#[command(next_help_heading = "Searching kept logs")]
struct Search {
    /// Only lines from this time on: a duration such as 90m, 24h or 7d, or a time in RFC 3339.
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only lines up to this time.
    #[arg(long, value_name = "TIME", conflicts_with = "follow")]
    until: Option<String>,
    /// Only the lines of the request, the job or the run with this id.
    #[arg(long, value_name = "ID")]
    request: Option<String>,
    /// Only this Release's.
    #[arg(long, value_name = "NAME")]
    release: Option<String>,
    /// Only this Repository's.
    #[arg(long, value_name = "NAME")]
    repository: Option<String>,
    /// Only the requests of this HTTPTrigger.
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// Only lines that hold this text, in upper or lower case.
    #[arg(long, value_name = "TEXT")]
    grep: Option<String>,
    /// Only what functions have printed, or only the lines of requests.
    #[arg(long, value_parser = ["output", "request"])]
    kind: Option<String>,
    /// Only requests with a status of 500 or above.
    #[arg(long)]
    failed: bool,
    /// In place of a cluster, the `meitner dev` whose console has this port.
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "8889")]
    dev: Option<u16>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    match &args.name {
        Some(name) if args.search == Search::default() => args.read(name).await?,
        _ => args.search_kept().await?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// Shows a build's log, or what a function's pods have printed, or if that is nothing, its kept output.
    async fn read(&self, name: &str) -> anyhow::Result<()> {
        let controller = self.controller.connect().await?;
        let preview = match &self.preview {
            Some(name) => Some(previews::find(&controller.client, None, name).await?),
            None => None,
        };
        let request = LogRequest { name, preview: preview.as_ref(), follow: self.follow, tail: self.tail };
        let mut log =
            if self.build { request.build_log(&controller).await? } else { request.function_log(&controller).await? };
        let mut is_empty = true;
        while let Some(line) = log.next_line().await? {
            is_empty = false;
            self.print_line(line)?;
        }
        if !is_empty || self.build {
            return Ok(());
        }

        let query = LogQuery {
            function: Some(name.to_owned()),
            preview: preview.as_ref().map(ResourceExt::name_any),
            kind: Some("output".into()),
            ..LogQuery::default()
        };
        let client = controller.client.clone();
        let kept = KeptLogs::Cluster(Box::new(controller)).search(&query, self.tail).await;
        if !kept.as_ref().is_ok_and(|(entries, _)| !entries.is_empty()) {
            request.check_function_exists(&client).await?;
            eprintln!("{name} has no pod that has written anything");
        }
        match kept {
            Ok((entries, _)) => {
                for LogEntry { pod, at, text, .. } in entries {
                    self.print_line(Line { pod, time: Some(at.to_string()), text })?;
                }
            }
            // An installation need not keep logs.
            Err(error) => eprintln!("its kept output cannot be read: {error}"),
        }
        Ok(())
    }

    async fn search_kept(&self) -> anyhow::Result<()> {
        let search = &self.search;
        let logs = match search.dev {
            Some(port) => KeptLogs::dev(port).await?,
            None => KeptLogs::Cluster(Box::new(self.controller.connect().await?)),
        };
        let preview = match &self.preview {
            Some(name) => Some(logs.preview_name(search.repository.as_deref(), name).await?),
            None => None,
        };
        let query = LogQuery {
            repository: search.repository.clone(),
            preview,
            function: self.name.clone(),
            release: search.release.clone(),
            request: search.request.clone(),
            route: search.route.clone(),
            since: search.since.clone(),
            until: search.until.clone(),
            grep: search.grep.clone(),
            kind: search.kind.clone(),
            failed: search.failed,
            ..LogQuery::default()
        };
        if self.follow {
            let mut stream = logs.follow(&query, self.tail).await?;
            while let Some(entry) = stream.next_line().await? {
                self.print_entry(&entry)?;
            }
            anyhow::bail!("the server has ended the stream");
        }
        let (entries, has_more) = logs.search(&query, self.tail).await?;
        for entry in &entries {
            self.print_entry(entry)?;
        }
        if has_more {
            eprintln!("These are the last {}; raise --tail for more.", entries.len());
        } else if entries.is_empty() {
            eprintln!("No kept line matches.");
        }
        Ok(())
    }

    fn print_line(&self, line: Line) -> anyhow::Result<()> {
        if self.output.is_json() {
            print::line(serde_json::to_string(&line)?);
        } else if self.prefix
            && let Some(pod) = &line.pod
        {
            print::line(format!("{} {pod} {}", line.time.unwrap_or_default(), line.text));
        } else {
            print::line(line.text);
        }
        Ok(())
    }

    fn print_entry(&self, entry: &LogEntry) -> anyhow::Result<()> {
        if self.output.is_json() {
            print::line(serde_json::to_string(entry)?);
            return Ok(());
        }
        let mut line = format!("{:.3} {}", entry.at, entry.function);
        if self.prefix
            && let Some(pod) = &entry.pod
        {
            line += &format!(" {pod}");
        }
        line += &format!("  {}", entry.text);
        // The request's line has the id, by which a further search finds its output.
        if entry.kind == LogKind::Request {
            for (name, value) in [("request", &entry.request_id), ("release", &entry.release), ("job", &entry.job)] {
                if let Some(value) = value {
                    line += &format!(" {name}={value}");
                }
            }
        }
        print::line(line);
        Ok(())
    }
}
