//! `meitner init`.

use std::path::{Path, PathBuf};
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

pub fn run(Args { directory, image }: Args) -> anyhow::Result<ExitCode> {
    let quoted_image = serde_json::Value::from(image).to_string();
    let environment = include_str!("../templates/shell/specs/shell.yaml").replace(r#""IMAGE""#, &quoted_image);
    let files = [
        ("specs/shell.yaml", environment.as_str()),
        ("specs/hello.yaml", include_str!("../templates/shell/specs/hello.yaml")),
        ("functions/hello/hello.sh", include_str!("../templates/shell/functions/hello/hello.sh")),
    ];
    if let Some((name, _)) = files.iter().find(|(name, _)| directory.join(name).symlink_metadata().is_ok()) {
        bail!("{} exists already; nothing was written", directory.join(name).display());
    }
    for (name, text) in files {
        let path = directory.join(name);
        write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        print::line(format!("wrote {}", path.display()));
    }
    meitner_git::init_unless_inside_one(&directory)?;
    print::line(format!("\nServe it with: meitner dev {}", directory.display()));
    Ok(ExitCode::SUCCESS)
}

fn write(path: &Path, text: &str) -> std::io::Result<()> {
    if let Some(directory) = path.parent() {
        std::fs::create_dir_all(directory)?;
    }
    std::fs::write(path, text)
}
