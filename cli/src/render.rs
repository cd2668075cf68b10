//! `meitner render`.

use std::process::ExitCode;

use meitner_crds::Member;
use meitner_specs::Options;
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
    let mut items = Vec::new();
    for planned in &rendered.packages {
        items.push(json!(planned.without_upload()?));
    }
    items.extend(rendered.bundle.members().map(Member::json));
    match output {
        Format::Json => print::json(&json!({"apiVersion": "v1", "kind": "List", "items": items}))?,
        Format::Yaml => {
            for item in &items {
                print::line(format!("---\n{}", yaml(item)?.trim_end()));
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn yaml(object: &Value) -> anyhow::Result<String> {
    Ok(serde_saphyr::to_string(object)?)
}
