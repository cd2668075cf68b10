//! `meitner jobs`.

use std::process::ExitCode;

use anyhow::ensure;
use meitner_api::types::Count;
use meitner_api::types::jobs::{Job, JobDetails};
use meitner_client::WorkClient;
use meitner_store_protocol::jobs::reason::CANCELLED;

use crate::print;
use crate::specs::count;
use crate::work::{self, first_line, word};

const STATUSES: [&str; 4] = ["pending", "running", "succeeded", "failed"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List jobs, the newest first. Those that have failed are the dead letters.
    List {
        /// Only this function's.
        #[arg(long, value_name = "NAME")]
        function: Option<String>,
        /// Only those that are this far.
        #[arg(long, value_parser = STATUSES)]
        status: Option<String>,
        #[command(flatten)]
        limit: work::Limit,
        #[command(flatten)]
        work: work::Args,
    },
    /// Show a job, with its request and the function's last answer.
    Show {
        /// The job's id.
        id: String,
        #[command(flatten)]
        work: work::Args,
    },
    /// Try dead letters again, on the live Release.
    Retry {
        /// The jobs' ids.
        #[arg(value_name = "ID", required_unless_present = "all")]
        ids: Vec<String>,
        /// Every dead letter.
        #[arg(long, conflicts_with = "ids")]
        all: bool,
        /// With --all, only this function's.
        #[arg(long, value_name = "NAME", conflicts_with = "ids")]
        function: Option<String>,
        #[command(flatten)]
        work: work::Args,
    },
    /// End unfinished jobs, and delete dead letters. A try that is under way goes on.
    Cancel {
        /// The jobs' ids.
        #[arg(value_name = "ID", required_unless_present = "all")]
        ids: Vec<String>,
        /// Every job that has this status.
        #[arg(long, value_name = "STATUS", value_parser = ["pending", "running", "failed"], conflicts_with = "ids")]
        all: Option<String>,
        /// With --all, only this function's.
        #[arg(long, value_name = "NAME", conflicts_with = "ids")]
        function: Option<String>,
        #[command(flatten)]
        work: work::Args,
    },
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::List { function, status, limit, work } => {
            let page = work.connect().await?.jobs(function.as_deref(), status.as_deref(), limit.most()).await?;
            work.print_page(&page, print_jobs)?;
        }
        Command::Show { id, work } => work.print(&work.connect().await?.job(&id).await?, print_details)?,
        Command::Retry { ids, all, function, work } => {
            let client = work.connect().await?;
            let ids = if all { all_ids(&client, function.as_deref(), "failed").await? } else { ids };
            let retried = Count { count: client.retry_jobs(&ids).await? };
            work.print(&retried, |it| print::line(format!("Retrying {}", count(it.count as usize, "job"))))?;
            let left = ids.len().saturating_sub(retried.count as usize);
            ensure!(all || left == 0, "no dead letter was found for {}", count(left, "id"));
        }
        Command::Cancel { ids, all, function, work } => {
            let client = work.connect().await?;
            let ids = match &all {
                Some(status) => all_ids(&client, function.as_deref(), status).await?,
                None => ids,
            };
            let cancelled = Count { count: client.cancel_jobs(&ids).await? };
            work.print(&cancelled, |it| print::line(format!("Cancelled {}", count(it.count as usize, "job"))))?;
            let left = ids.len().saturating_sub(cancelled.count as usize);
            ensure!(all.is_some() || left == 0, "no unfinished job or dead letter was found for {}", count(left, "id"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The ids of all jobs with a status, but for those that were cancelled.
async fn all_ids(client: &WorkClient, function: Option<&str>, status: &str) -> anyhow::Result<Vec<String>> {
    let jobs = client.jobs(function, Some(status), usize::MAX).await?.items;
    Ok(jobs.into_iter().filter(|job| job.reason.as_deref() != Some(CANCELLED)).map(|job| job.id).collect())
}

fn print_jobs(jobs: &[Job]) {
    let heading = ["ID", "TARGET", "STATUS", "TRIES", "RELEASE", "AGE", "NOTE"].map(String::from);
    let row = |job: &Job| {
        let note = Vec::from_iter([job.reason.as_deref(), job.error.as_deref()].into_iter().flatten()).join(": ");
        [
            job.id.clone(),
            job.target.clone(),
            word(&job.status),
            job.attempts.to_string(),
            job.release.clone().unwrap_or_default(),
            print::age(job.enqueued_at),
            first_line(&note),
        ]
    };
    print::table([heading].into_iter().chain(jobs.iter().map(row)));
}

fn print_details(JobDetails { job, request, result }: &JobDetails) {
    print::fields([
        ("Job", Some(job.id.clone())),
        ("Target", Some(job.target.clone())),
        ("From", Some(job.origin.clone())),
        ("Release", job.release.clone()),
        ("Status", Some(word(&job.status))),
        ("Tries", Some(job.attempts.to_string())),
        ("Reason", job.reason.clone()),
        ("Error", job.error.clone()),
        ("Accepted", Some(format!("{:.0}", job.enqueued_at))),
        ("Due", job.due_at.map(|time| format!("{time:.0}"))),
        ("Finished", job.finished_at.map(|time| format!("{time:.0}"))),
    ]);
    if let Some(request) = request {
        print::line(format!("\nRequest: {} {}", request.method, request.path));
        for (name, value) in &request.headers {
            print::line(format!("{name}: {value}"));
        }
        print_body(&request.body.0);
    }
    if let Some(result) = result {
        let remark = if result.truncated { " (only the start is kept)" } else { "" };
        print::line(format!("\nAnswer: {} {}{remark}", result.status, result.content_type));
        print_body(&result.body.0);
    }
}

fn print_body(body: &[u8]) {
    match std::str::from_utf8(body) {
        Ok("") => {}
        Ok(text) => print::line(format!("\n{}", text.trim_end())),
        Err(_) => print::line(format!("\n{} that are not text; `-o json` has them", count(body.len(), "byte"))),
    }
}
