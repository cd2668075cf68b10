//! `meitner logs`.

use std::process::ExitCode;

use meitner_client::logs::LogRequest;
use meitner_client::previews;

use crate::{controller, print};

#[derive(clap::Args)]
pub struct Args {
    /// A Function. With --build, a Package will do too.
    name: String,
    /// Show its newest build, also one that has failed or is still running.
    #[arg(long)]
    build: bool,
    /// Show this preview's function, and not production's: the Preview's name, the end of it (pr-7), or its branch.
    #[arg(long, value_name = "NAME")]
    preview: Option<String>,
    /// Go on as lines are written.
    #[arg(short, long)]
    follow: bool,
    /// Begin with this many of each pod's last lines.
    #[arg(long, default_value_t = 1000, value_name = "LINES")]
    tail: u32,
    /// Begin each line with its time and its pod.
    #[arg(long)]
    prefix: bool,
    #[command(flatten)]
    output: print::Output,
    #[command(flatten)]
    controller: controller::Args,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let controller = args.controller.connect().await?;
    let preview = match &args.preview {
        Some(name) => Some(previews::find(&controller.client, None, name).await?),
        None => None,
    };
    let request = LogRequest { name: &args.name, preview: preview.as_ref(), follow: args.follow, tail: args.tail };
    let mut log =
        if args.build { request.build_log(&controller).await? } else { request.function_log(&controller).await? };
    let mut is_empty = true;
    while let Some(line) = log.next_line().await? {
        is_empty = false;
        if args.output.is_json() {
            print::line(serde_json::to_string(&line)?);
        } else if args.prefix
            && let Some(pod) = &line.pod
        {
            print::line(format!("{} {pod} {}", line.time.unwrap_or_default(), line.text));
        } else {
            print::line(line.text);
        }
    }
    if is_empty && !args.build {
        request.check_function_exists(&controller.client).await?;
        eprintln!("{} has no pod that has written anything", args.name);
    }
    Ok(ExitCode::SUCCESS)
}
