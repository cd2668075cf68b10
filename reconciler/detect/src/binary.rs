//! Shell scripts and programs, which have no dependencies to install.

use crate::draft::Draft;
use crate::project::{Project, Result};
use crate::{Error, Runtime, Written};

pub(crate) fn draft(project: &Project) -> Result<Draft> {
    let mut draft = Draft::new(project, Runtime::Binary, &[]);
    draft.run_written_build(project);
    match &project.serve {
        Some(Written::Run(command)) => draft.serve_command(&[], command),
        Some(Written::Handler(handler)) => draft.serve_handler(handler),
        Some(Written::Static(directory)) => draft.serve_site(&project.resolve(project.directory, directory)?, None),
        None => {
            return Err(Error::Undecided {
                message: "the runtime binary cannot tell which program to run".to_owned(),
                hint: "in meitner.yaml, write a server's command as `run`, or a script's file as `handler`".to_owned(),
            });
        }
    }
    Ok(draft)
}
