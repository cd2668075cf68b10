//! `meitner render`.

use std::process::ExitCode;

use meitner_crds::Member;
use meitner_crds::{Archive, LITERAL_LIMIT};
use meitner_specs::{Options, PlannedPackage};
use meitner_wire::digest::sha256;
use serde_json::{Value, json};

use crate::{print, specs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    specs: specs::Args,
    #[arg(short, long, value_enum, default_value = "yaml")]
    output: Format,
    /// The Repository's name, which begins the names of Packages.
    #[arg(long, default_value = "local", value_name = "NAME")]
    repository: String,
    /// The Repository's namespace.
    #[arg(short, long, default_value = "default")]
    namespace: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

pub fn run(Args { specs, output, repository, namespace }: Args) -> anyhow::Result<ExitCode> {
    let rendered = specs::accept(specs.read(Options { repository, namespace, ..Options::default() })?)?;
    let mut items = rendered.packages.iter().map(package).collect::<anyhow::Result<Vec<_>>>()?;
    items.extend(rendered.bundle.members().map(Member::json));
    match output {
        Format::Json => {
            print::line(serde_json::to_string_pretty(&json!({"apiVersion": "v1", "kind": "List", "items": items}))?)
        }
        Format::Yaml => {
            items.iter().try_for_each(|item| yaml(item).map(|text| print::line(format!("---\n{}", text.trim_end()))))?
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn yaml(object: &Value) -> anyhow::Result<String> {
    Ok(serde_saphyr::to_string(object)?)
}

/// An archive that a push would upload has no address yet, so its digest stands in.
fn package(planned: &PlannedPackage) -> anyhow::Result<Value> {
    let archive = planned.local.as_ref().map(|local| local.bytes()).transpose()?.map(|bytes| match bytes.len() {
        ..LITERAL_LIMIT => Archive::literal(bytes),
        _ => Archive::stored(format!("archive://{}", sha256(&bytes)), sha256(&bytes)),
    });
    Ok(json!(planned.package(archive)))
}
