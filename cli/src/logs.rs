//! `meitner logs`.

use std::process::ExitCode;

use anyhow::Context;
use http::Method;
use http_body_util::BodyExt;
use kube::Api;
use kube::api::ListParams;
use meitner_api::types::Line;
use meitner_crds::stored::load_bundle;
use meitner_crds::{Function, Package, Release};

use crate::{controller, print};

#[derive(clap::Args)]
pub struct Args {
    /// A Function. With --build, a Package will do too.
    name: String,
    /// Show its newest build, also one that has failed or is still running.
    #[arg(long)]
    build: bool,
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
    let (controller, name) = (args.controller.connect().await?, &args.name);
    let subject = match args.build {
        true => format!("packages/{}", package_of(&controller.client, name).await?),
        false => format!("functions/{name}"),
    };
    let path = format!("{subject}/log?follow={}&tail={}", args.follow, args.tail);
    let (mut body, mut pending, mut count) = (controller.send(Method::GET, &path, Vec::new()).await?, Vec::new(), 0);
    while let Some(frame) = body.frame().await {
        pending.extend(frame.context("the log breaks off")?.into_data().unwrap_or_default());
        let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        for line in serde_json::Deserializer::from_slice(pending.drain(..whole).as_slice()).into_iter::<Line>() {
            let line = line?;
            count += 1;
            match (args.output.is_json(), args.prefix && !line.pod.is_empty()) {
                (true, _) => print::line(serde_json::to_string(&line)?),
                (_, true) => print::line(format!("{} {} {}", line.time, line.pod, line.text)),
                _ => print::line(line.text),
            }
        }
    }
    if count == 0 && !args.build {
        let functions = Api::<Function>::default_namespaced(controller.client);
        functions.get_opt(name).await?.with_context(|| format!("there is no Function {name}"))?;
        eprintln!("{name} has no pod that has written anything");
    }
    Ok(ExitCode::SUCCESS)
}

/// The plain Function names only what is live, so the newest Release that has it is asked first.
async fn package_of(client: &kube::Client, name: &str) -> anyhow::Result<String> {
    if Api::<Package>::default_namespaced(client.clone()).get_metadata_opt(name).await?.is_some() {
        return Ok(name.to_owned());
    }
    let mut releases = Api::<Release>::default_namespaced(client.clone()).list(&ListParams::default()).await?.items;
    releases.retain(|release| release.spec.sandbox.is_none() && release.spec.contents.is_some());
    releases.sort_by_key(|release| (release.spec.repository.clone(), std::cmp::Reverse(release.spec.sequence)));
    releases.dedup_by_key(|release| release.spec.repository.clone());
    for release in &releases {
        if let Some(function) = load_bundle(client, release).await?.function(name) {
            return Ok(function.spec.package.packageref.name.clone());
        }
    }
    let function = Api::<Function>::default_namespaced(client.clone()).get_opt(name).await?;
    Ok(function.with_context(|| format!("there is no Function or Package {name}"))?.spec.package.packageref.name)
}
