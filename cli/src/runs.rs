//! `meitner runs`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use meitner_api::types::runs::{MovedRuns, NewRun, Run, RunDetails, RunEvent, RunsToMove, Signal};
use meitner_store_protocol::runs::RunPhase;
use serde_json::Value;
use tokio::time::MissedTickBehavior;

use crate::invoke::read_body;
use crate::specs::count;
use crate::work::{self, first_line, word};
use crate::{EXIT_UNHEALTHY, print};

const PHASES: [&str; 5] = ["Running", "Succeeded", "Failed", "Cancelled", "TimedOut"];
/// The least time between two requests, which counts only if the server cannot wait for the run.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List runs, the newest first.
    List {
        /// Only this Workflow's.
        #[arg(long, value_name = "NAME")]
        workflow: Option<String>,
        /// Only those that are this far.
        #[arg(long, value_parser = PHASES)]
        phase: Option<String>,
        #[command(flatten)]
        limit: work::Limit,
        #[command(flatten)]
        work: work::Args,
    },
    /// Show a run and its history.
    Show {
        /// The run's id.
        id: String,
        /// Show each step's input and output too.
        #[arg(long)]
        data: bool,
        #[command(flatten)]
        work: work::Args,
    },
    /// Start a run on the live Release, and print its id.
    Start {
        /// The Workflow's name.
        workflow: String,
        /// Its input as JSON: a text, @FILE, or @- for stdin.
        #[arg(short, long, default_value = "{}", value_name = "JSON")]
        data: String,
        /// Start none while a run with this key is unfinished, and print that one's id.
        #[arg(long, value_name = "KEY")]
        dedup_key: Option<String>,
        /// Wait for its end, and show that. Exits with 3 unless it succeeds.
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        work: work::Args,
    },
    /// Give a run an outside event. If no state waits for it yet, it is kept until one does.
    Signal {
        /// The run's id.
        id: String,
        /// The `event` of a Wait state.
        event: String,
        /// That state's result as JSON: a text, @FILE, or @- for stdin.
        #[arg(short, long, default_value = "null", value_name = "JSON")]
        data: String,
        #[command(flatten)]
        work: work::Args,
    },
    /// End a run. A step that is under way goes on.
    Cancel {
        /// The run's id.
        id: String,
        #[command(flatten)]
        work: work::Args,
    },
    /// Continue a failed run from the state that failed, on the live Release.
    Retry {
        /// The run's id.
        id: String,
        #[command(flatten)]
        work: work::Args,
    },
    /// Move unfinished runs to the live Release, where their states still exist. Exits with 3 if some cannot be.
    Move {
        /// Default: every run that the flags leave.
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        /// Only this Workflow's.
        #[arg(long, value_name = "NAME", conflicts_with = "ids")]
        workflow: Option<String>,
        /// Only those that stay on this Release.
        #[arg(long, value_name = "NAME", conflicts_with = "ids")]
        release: Option<String>,
        #[command(flatten)]
        work: work::Args,
    },
}

/// What `show` prints.
#[derive(serde::Serialize)]
struct RunWithHistory {
    #[serde(flatten)]
    details: RunDetails,
    history: Vec<RunEvent>,
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::List { workflow, phase, limit, work } => {
            let page = work.connect().await?.runs(workflow.as_deref(), phase.as_deref(), limit.most()).await?;
            work.print_page(&page, print_runs)?;
        }
        Command::Show { id, data, work } => {
            let client = work.connect().await?;
            let shown = RunWithHistory { details: client.run(&id).await?, history: client.history(&id, data).await? };
            work.print(&shown, |it| {
                print_details(&it.details);
                print_history(&it.history);
            })?;
        }
        Command::Start { workflow, data, dedup_key, wait, work } => {
            return start(&NewRun { workflow, input: read_json(data)?, dedup_key }, wait, &work).await;
        }
        Command::Signal { id, event, data, work } => {
            let signal = Signal { name: event, data: read_json(data)? };
            work.print(&work.connect().await?.signal_run(&id, &signal).await?, print_phase)?;
        }
        Command::Cancel { id, work } => work.print(&work.connect().await?.cancel_run(&id).await?, print_phase)?,
        Command::Retry { id, work } => work.print(&work.connect().await?.retry_run(&id).await?, print_phase)?,
        Command::Move { ids, workflow, release, work } => {
            let result = work.connect().await?.move_runs(RunsToMove { ids, workflow, release, cursor: None }).await?;
            work.print(&result, print_moved)?;
            if !result.refused.is_empty() {
                return Ok(ExitCode::from(EXIT_UNHEALTHY));
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn start(new: &NewRun, wait: bool, work: &work::Args) -> anyhow::Result<ExitCode> {
    let client = work.connect().await?;
    let mut details = client.start_run(new).await?;
    if !wait {
        work.print(&details, |it| print::line(&it.run.id))?;
        return Ok(ExitCode::SUCCESS);
    }
    let id = details.run.id.clone();
    eprintln!("Waiting for run {id}");
    let mut pace = tokio::time::interval(POLL_INTERVAL);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while details.run.phase == RunPhase::Running {
        pace.tick().await;
        details = client.wait_for_run(&id).await?;
    }
    work.print(&details, print_details)?;
    Ok(if details.run.phase == RunPhase::Succeeded { ExitCode::SUCCESS } else { ExitCode::from(EXIT_UNHEALTHY) })
}

fn read_json(data: String) -> anyhow::Result<Value> {
    serde_json::from_slice(&read_body(data)?).context("--data is not JSON")
}

fn print_runs(runs: &[Run]) {
    let heading = ["ID", "WORKFLOW", "PHASE", "RELEASE", "AGE", "ERROR"].map(String::from);
    let row = |run: &Run| {
        [
            run.id.clone(),
            run.workflow.clone(),
            word(&run.phase),
            run.release.clone().unwrap_or_default(),
            print::age(run.started_at),
            first_line(run.error_type.as_deref().unwrap_or_default()),
        ]
    };
    print::table([heading].into_iter().chain(runs.iter().map(row)));
}

fn print_phase(details: &RunDetails) {
    print::line(format!("Run {} is {}", details.run.id, word(&details.run.phase)));
}

fn print_details(RunDetails { run, active_states, output, .. }: &RunDetails) {
    print::fields([
        ("Run", Some(run.id.clone())),
        ("Workflow", Some(run.workflow.clone())),
        ("Release", run.release.clone()),
        ("Phase", Some(word(&run.phase))),
        ("States", if active_states.is_empty() { None } else { Some(active_states.join(", ")) }),
        ("Error", run.error_type.clone()),
        ("Cause", run.cause.clone()),
        ("Started", Some(format!("{:.0}", run.started_at))),
        ("Finished", run.finished_at.map(|time| format!("{time:.0}"))),
        ("Output", output.as_ref().map(Value::to_string)),
    ]);
}

fn print_history(events: &[RunEvent]) {
    let heading = ["TIME", "EVENT", "STATE", "TRY", "NOTE"].map(String::from);
    print::line("");
    print::table([heading].into_iter().chain(events.iter().map(event_row)));
}

fn event_row(event: &RunEvent) -> [String; 5] {
    let mut state = event.state.clone().unwrap_or_default();
    if let (Some(region), Some(branch)) = (&event.region, event.branch) {
        state = format!("{region}[{branch}].{state}");
    }
    let mut note = Vec::from_iter(event.error_type.clone());
    for (label, value) in [("cause", &event.cause), ("input", &event.input), ("output", &event.output)] {
        note.extend(value.as_ref().map(|value| format!("{label} {value}")));
    }
    let attempt = event.attempt.map(|number| number.to_string()).unwrap_or_default();
    [format!("{:.3}", event.at), event.kind.clone(), state, attempt, note.join("; ")]
}

fn print_moved(result: &MovedRuns) {
    print::line(format!("Moved {}", count(result.moved.len(), "run")));
    for run in &result.refused {
        print::line(format!("Cannot move {}: {}", run.id, run.reason));
    }
}
