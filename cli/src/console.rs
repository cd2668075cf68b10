//! `meitner console`.

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::process::{ExitCode, Stdio};

use anyhow::Context;
use meitner_client::ConsoleProxy;
use meitner_component::{on_termination, serve_http};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::{controller, print};

const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1. Default: any that is free.
    #[arg(long)]
    port: Option<u16>,
    /// Only print the link.
    #[arg(long)]
    no_browser: bool,
    #[command(flatten)]
    controller: controller::Args,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let port = args.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
    let controller::Args { cluster, meitner_namespace } = args.controller;
    let proxy = ConsoleProxy::connect(cluster.options(), meitner_namespace, listener.local_addr()?.port()).await?;
    let shutdown = on_termination()?;
    tokio::spawn(serve_http(listener, proxy.router(), shutdown.clone()));

    let link = proxy.link();
    print::line(format!("The console is at {link}\nThis link signs you in, so keep it to yourself. Ctrl-C ends it."));
    // The file is deleted when this is dropped.
    let _redirect = if args.no_browser {
        None
    } else {
        open_browser(&link).inspect_err(|error| eprintln!("warning: cannot open a browser: {error}")).ok()
    };
    shutdown.run_until_cancelled(proxy.keep_connected()).await;
    Ok(ExitCode::SUCCESS)
}

/// Opens the link by way of a file that only this user can read, as every user can read a process's arguments.
fn open_browser(link: &str) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("meitner-console-").suffix(".html").tempfile()?;
    writeln!(file, r#"<!doctype html><title>Meitner</title><meta http-equiv="refresh" content="0;url={link}">"#)?;
    let mut opener = Command::new(OPENER);
    // In a group of its own, a browser that this starts is not ended by Ctrl-C.
    opener
        .arg(file.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    Ok(file)
}
