//! `meitner init`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail};
use meitner_specs::{APP_FILE, Directory, Tree};

use crate::print;

#[derive(clap::Args)]
pub struct Args {
    /// Made if it does not exist.
    #[arg(default_value = ".", value_name = "DIR")]
    directory: PathBuf,
    /// What to start from. Default: the app that is in DIR, or else shell.
    #[arg(long, value_enum)]
    template: Option<Template>,
    /// Run the shell template on this image of the environment for executables, and not on the cluster's own.
    #[arg(long)]
    image: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Template {
    /// A server in Node.js.
    Node,
    /// A handler in Python.
    Python,
    /// A server in Go.
    Go,
    /// A shell script.
    Shell,
}

/// The files to write, each as its path and its text.
type NewFiles = Vec<(&'static str, String)>;

/// The specs that declare the shell template's function or its Environment, in a repository that has them already.
const TEMPLATE_SPECS: [&str; 2] = ["specs/hello.yaml", "specs/shell.yaml"];

macro_rules! template {
    ($directory:literal: $($path:literal),*) => {
        vec![$(($path, include_str!(concat!("../templates/", $directory, "/", $path)).to_owned())),*]
    };
}

pub fn run(Args { directory, template, image }: Args) -> anyhow::Result<ExitCode> {
    refuse_existing(&directory, [APP_FILE, "meitner.yml"].into_iter().chain(TEMPLATE_SPECS))?;
    let files = match (template, image) {
        (None | Some(Template::Shell), Some(image)) => shell_on_image(image),
        (Some(_), Some(_)) => bail!("--image is only for the shell template"),
        (Some(template), None) => template.files(),
        (None, None) => detected_app(&directory)?.unwrap_or_else(|| Template::Shell.files()),
    };
    refuse_existing(&directory, files.iter().map(|(name, _)| *name))?;
    for (name, text) in files {
        let path = directory.join(name);
        write(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
        print::line(format!("wrote {}", path.display()));
    }
    meitner_git::init_unless_inside_one(&directory)?;
    print::line(format!("\nServe it with: meitner dev {}", directory.display()));
    Ok(ExitCode::SUCCESS)
}

impl Template {
    fn files(self) -> NewFiles {
        match self {
            Self::Node => template!("node": "meitner.yaml", "package.json", "server.js"),
            Self::Python => template!("python": "meitner.yaml", "functions/hello/hello.py"),
            Self::Go => template!("go": "meitner.yaml", "go.mod", "main.go"),
            Self::Shell => template!("shell": "meitner.yaml", "functions/hello/hello.sh"),
        }
    }
}

/// The shell template, with an Environment of its own.
fn shell_on_image(image: String) -> NewFiles {
    let mut files = Template::Shell.files();
    for (_, text) in &mut files {
        *text = text.replace("runtime: binary", "runtime: shell");
    }
    let quoted_image = serde_json::Value::from(image).to_string();
    files
        .push(("specs/shell.yaml", include_str!("../templates/environment.yaml").replace(r#""IMAGE""#, &quoted_image)));
    files
}

/// The `meitner.yaml` of the app in a directory. Where there are files and no app is told from them, it says why.
fn detected_app(directory: &Path) -> anyhow::Result<Option<NewFiles>> {
    if !directory.is_dir() {
        return Ok(None);
    }
    let tree = Directory::new(directory).scan()?;
    // A repository with specs is deployed by them, and is no app to publish whole.
    let is_spec = |path: &str| path.starts_with("specs/") && (path.ends_with(".yaml") || path.ends_with(".yml"));
    if tree.entries().is_empty() || tree.entries().iter().any(|entry| is_spec(&entry.path)) {
        return Ok(None);
    }
    match meitner_specs::suggest(Arc::new(tree)) {
        Ok(text) => Ok(Some(vec![(APP_FILE, text)])),
        Err(problem) => {
            let hint = problem.hint.as_ref().map(|hint| format!("\n  {hint}")).unwrap_or_default();
            print::line(format!("Writing the shell template, because {}{hint}\n", problem.summary()));
            Ok(None)
        }
    }
}

fn refuse_existing<'a>(directory: &Path, names: impl Iterator<Item = &'a str>) -> anyhow::Result<()> {
    match names.map(|name| directory.join(name)).find(|path| path.symlink_metadata().is_ok()) {
        Some(path) => bail!("{} exists already; nothing was written", path.display()),
        None => Ok(()),
    }
}

fn write(path: &Path, text: &str) -> std::io::Result<()> {
    if let Some(directory) = path.parent() {
        std::fs::create_dir_all(directory)?;
    }
    std::fs::write(path, text)
}
