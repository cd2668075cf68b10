//! `meitner init`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};

use crate::print;

#[derive(clap::Args)]
pub struct Args {
    /// Made if it does not exist.
    #[arg(default_value = ".", value_name = "DIR")]
    directory: PathBuf,
    /// The image of the environment for executables, as your cluster pulls it.
    #[arg(long, default_value = "meitner.local/env-binary:dev")]
    image: String,
}

const FUNCTION: &str = "\
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello
spec:
  environment: shell
  package:
    subpath: functions/hello
    functionName: hello.sh
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: hello
spec:
  relativeurl: /hello
  methods: [GET]
  functionref:
    name: hello
";

pub fn run(Args { directory, image }: Args) -> anyhow::Result<ExitCode> {
    let image = serde_json::Value::from(image);
    let environment = format!(
        "apiVersion: fission.io/v1\nkind: Environment\nmetadata:\n  name: shell\nspec:\n  version: 3\n  poolsize: 1\n  runtime:\n    image: {image}\n"
    );
    let files = [
        ("specs/shell.yaml", environment.as_str()),
        ("specs/hello.yaml", FUNCTION),
        ("functions/hello/hello.sh", "#!/bin/sh\necho \"Hello, world!\"\n"),
    ];
    if let Some((name, _)) = files.iter().find(|(name, _)| directory.join(name).symlink_metadata().is_ok()) {
        bail!("{} exists already; nothing was written", directory.join(name).display());
    }
    for (name, text) in files {
        let path = directory.join(name);
        let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        print::line(format!("wrote {}", path.display()));
    }
    meitner_git::init_unless_inside_one(&directory)?;
    print::line(format!("\nServe it with: meitner dev {}", directory.display()));
    Ok(ExitCode::SUCCESS)
}
