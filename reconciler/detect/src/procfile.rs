//! Reads a Procfile, which names an app's processes in any language.

use crate::project::{Project, Result};
use crate::text;

/// What the function's Procfile says. It is empty if there is none.
#[derive(Default)]
pub(crate) struct Procfile {
    /// The command of the `web` process.
    pub web: Option<String>,
    /// One for each other process.
    pub warnings: Vec<String>,
}

impl Procfile {
    pub fn read(project: &Project) -> Result<Self> {
        let path = project.own("Procfile");
        let mut procfile = Self::default();
        for (name, command) in text::meaningful_lines(&project.text(&path)?).filter_map(|line| line.split_once(':')) {
            match (name.trim(), command.trim()) {
                (_, "") => {}
                ("web", command) => procfile.web = Some(command.to_owned()),
                (name, _) => procfile.warnings.push(format!("{path}: only `web` is run, and `{name}` is not")),
            }
        }
        Ok(procfile)
    }
}
