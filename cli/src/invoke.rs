//! `meitner invoke`.

use std::io::{IsTerminal, Read, Write};
use std::process::ExitCode;

use anyhow::Context;
use k8s_openapi::ByteString;
use meitner_api::types::{Invocation, Outcome};

use crate::{controller, print};

#[derive(clap::Args)]
pub struct Args {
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
    let method = args.method.unwrap_or_else(|| if args.data.is_some() { "POST" } else { "GET" }.into()).to_uppercase();
    let header = |text: &String| {
        let (name, value) = text.split_once(':').with_context(|| format!("the header {text:?} has no colon"))?;
        Ok((name.trim().to_owned(), value.trim().to_owned()))
    };
    let headers = args.headers.iter().map(header).collect::<anyhow::Result<_>>()?;
    let call = Invocation { method, path: args.path, headers, body: ByteString(body(args.data.unwrap_or_default())?) };
    let path = format!("functions/{}/invoke", args.function);
    let outcome: Outcome = args.controller.connect().await?.post(&path, serde_json::to_vec(&call)?).await?;
    if args.output.is_json() {
        print::json(&outcome)?;
    } else {
        if args.include {
            let lines = outcome.headers.iter().map(|(name, value)| format!("{name}: {value}\n"));
            print::line(format!("{}\n{}", outcome.status, String::from_iter(lines)));
        }
        match std::io::stdout().is_terminal() {
            true => print::line(String::from_utf8_lossy(&outcome.body.0).trim_end()),
            false => std::io::stdout().write_all(&outcome.body.0)?,
        }
    }
    if outcome.status < 400 {
        return Ok(ExitCode::SUCCESS);
    }
    eprintln!("error: {} answered {}", args.function, outcome.status);
    Ok(ExitCode::from(crate::UNWELL))
}

fn body(data: String) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match data.strip_prefix('@') {
        None => bytes = data.into_bytes(),
        Some("-") => _ = std::io::stdin().read_to_end(&mut bytes)?,
        Some(path) => bytes = std::fs::read(path).with_context(|| format!("cannot read {path}"))?,
    }
    Ok(bytes)
}
