//! `meitner invoke`.

use std::io::Read;
use std::process::ExitCode;

use anyhow::Context;
use k8s_openapi::ByteString;
use meitner_api::types::{Invocation, Outcome};

use crate::{controller, print};

#[derive(clap::Args)]
pub struct Args {
    /// The function's name.
    function: String,
    /// What the function sees, with any query.
    #[arg(default_value = "/")]
    path: String,
    /// Default: POST with a body, and GET without.
    #[arg(short = 'X', long)]
    method: Option<String>,
    /// The body: a text, @FILE, or @- for stdin.
    #[arg(short, long)]
    data: Option<String>,
    /// A header to send. It may be repeated.
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// Print the status and the headers too.
    #[arg(short, long)]
    include: bool,
    #[command(flatten)]
    output: print::Output,
    #[command(flatten)]
    controller: controller::Args,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let default_method = if args.data.is_some() { "POST" } else { "GET" };
    let invocation = Invocation {
        method: args.method.as_deref().unwrap_or(default_method).to_uppercase(),
        path: args.path,
        headers: args.headers.iter().map(|text| parse_header(text)).collect::<anyhow::Result<_>>()?,
        body: ByteString(read_body(args.data.unwrap_or_default())?),
    };
    let outcome = args.controller.connect().await?.invoke(&args.function, &invocation).await?;
    if args.output.is_json() {
        print::json(&outcome)?;
    } else {
        print_outcome(&outcome, args.include)?;
    }
    if outcome.status >= 400 {
        eprintln!("error: {} answered {}", args.function, outcome.status);
        return Ok(ExitCode::from(crate::EXIT_UNHEALTHY));
    }
    Ok(ExitCode::SUCCESS)
}

fn parse_header(text: &str) -> anyhow::Result<(String, String)> {
    let (name, value) = text.split_once(':').with_context(|| format!("the header {text:?} has no colon"))?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

/// Reads an argument that is a text, `@FILE`, or `@-` for stdin.
pub fn read_body(data: String) -> anyhow::Result<Vec<u8>> {
    match data.strip_prefix('@') {
        None => Ok(data.into_bytes()),
        Some("-") => {
            let mut bytes = Vec::new();
            std::io::stdin().read_to_end(&mut bytes)?;
            Ok(bytes)
        }
        Some(path) => std::fs::read(path).with_context(|| format!("cannot read {path}")),
    }
}

/// Prints the function's answer.
fn print_outcome(outcome: &Outcome, with_head: bool) -> std::io::Result<()> {
    if with_head {
        let headers = outcome.headers.iter().map(|(name, value)| format!("{name}: {value}\n"));
        print::line(format!("{}\n{}", outcome.status, String::from_iter(headers)));
    }
    print::bytes(&outcome.body.0)
}
