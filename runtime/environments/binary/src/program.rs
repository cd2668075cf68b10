//! Finds the function's file, and decides how to start it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::Command;

const SHELL: &str = "/bin/sh";
/// Linux takes no longer argument.
const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("the package has no file {name:?}; set functionName to one of: {}", files.join(", "))]
    NoEntryPoint { name: String, files: Vec<String> },
    #[error("cannot make {0} executable: {1}")]
    NotExecutable(PathBuf, io::Error),
    #[error("cannot run {0}: {1}")]
    NoInterpreter(PathBuf, io::Error),
    #[error("{0}")]
    Syntax(String),
    #[error("{0} has Windows line ends (CRLF), and is too large to run that way; save it with LF")]
    LineEnds(PathBuf),
    #[error("HANDLER_FORM is {0:?}, and must be fission or cgi")]
    UnknownForm(String),
}

/// How a program is told of a request, and how it answers.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// Its output is the body.
    Fission,
    /// Its output starts with headers.
    Cgi,
}

impl Form {
    fn from_variable(variables: &BTreeMap<String, String>) -> Result<Self, LoadError> {
        let given = variables.get("HANDLER_FORM").cloned().or_else(|| std::env::var("HANDLER_FORM").ok());
        match given.unwrap_or_default().as_str() {
            "" | "fission" => Ok(Self::Fission),
            "cgi" => Ok(Self::Cgi),
            other => Err(LoadError::UnknownForm(other.to_owned())),
        }
    }
}

/// A function's file, ready to run.
pub(crate) struct Program {
    file: PathBuf,
    /// The program that reads `file`, and its options; none for a compiled program.
    interpreter: Option<(PathBuf, Option<String>)>,
    /// The text to give the shell in place of a script that was saved on Windows.
    converted: Option<OsString>,
    pub(crate) directory: PathBuf,
    pub(crate) form: Form,
    /// The variables that came with the request to load. They add to this process's own.
    pub(crate) variables: BTreeMap<String, String>,
}

impl Program {
    pub(crate) async fn load(
        package: &Path,
        entry_point: &str,
        variables: BTreeMap<String, String>,
    ) -> Result<Self, LoadError> {
        let unreadable = |error| LoadError::Unreadable(package.to_owned(), error);
        let package = package.canonicalize().map_err(unreadable)?;
        let (file, directory) = if package.is_dir() {
            (find_entry_point(&package, entry_point)?, package)
        } else {
            (package.clone(), package.parent().map(Path::to_owned).unwrap_or_default())
        };

        let mut head = Vec::new();
        File::open(&file)
            .and_then(|opened| opened.take(4096).read_to_end(&mut head))
            .map_err(|error| LoadError::Unreadable(file.clone(), error))?;
        let interpreter = if is_compiled(&head) {
            make_executable(&file).map_err(|error| LoadError::NotExecutable(file.clone(), error))?;
            None
        } else {
            // Fission gives every file to /bin/sh, so a script may name a shell that the image lacks.
            Some(shebang(&head).filter(|(path, _)| is_installed(path)).unwrap_or((SHELL.into(), None)))
        };

        let converted = match &interpreter {
            Some((path, _)) if is_shell(path) && is_from_windows(&head) => Some(convert(&file)?),
            _ => None,
        };

        let program =
            Self { file, interpreter, converted, directory, form: Form::from_variable(&variables)?, variables };
        program.check_syntax().await?;
        Ok(program)
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = match &self.interpreter {
            Some((interpreter, option)) => {
                let mut command = Command::new(interpreter);
                command.args(option).args(self.script());
                command
            }
            None => Command::new(&self.file),
        };
        command.current_dir(&self.directory).envs(&self.variables);
        command
    }

    /// The arguments that name the script. Either way, its path is `$0`.
    fn script(&self) -> Vec<&OsStr> {
        match &self.converted {
            Some(text) => vec!["-c".as_ref(), text, self.file.as_ref()],
            None => vec![self.file.as_ref()],
        }
    }

    /// Has the shell parse a script, so that a broken one fails its Release and not each request.
    async fn check_syntax(&self) -> Result<(), LoadError> {
        let Some((shell, _)) = self.interpreter.as_ref().filter(|(path, _)| is_shell(path)) else {
            return Ok(());
        };
        let output = Command::new(shell).arg("-n").args(self.script()).stdin(Stdio::null()).output().await;
        let output = output.map_err(|error| LoadError::NoInterpreter(shell.clone(), error))?;
        if output.status.success() {
            Ok(())
        } else {
            Err(LoadError::Syntax(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
        }
    }
}

/// The named file, or with no name the package's only file.
fn find_entry_point(package: &Path, name: &str) -> Result<PathBuf, LoadError> {
    let named = package.join(name.trim_start_matches('/'));
    if named.is_file() {
        return Ok(named);
    }
    let entries = fs::read_dir(package).map_err(|error| LoadError::Unreadable(package.to_owned(), error))?;
    let mut files: Vec<String> = entries
        .flatten()
        .filter(|entry| entry.path().is_file())
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    files.sort();
    files.truncate(20);
    match files.as_slice() {
        [only] if name.is_empty() => Ok(package.join(only)),
        _ => Err(LoadError::NoEntryPoint { name: name.to_owned(), files }),
    }
}

fn is_from_windows(head: &[u8]) -> bool {
    let first_line = head.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    head.starts_with(BYTE_ORDER_MARK) || first_line.ends_with(b"\r\n")
}

/// A script's text with Unix line ends. The file itself may be read-only.
fn convert(file: &Path) -> Result<OsString, LoadError> {
    let bytes = fs::read(file).map_err(|error| LoadError::Unreadable(file.to_owned(), error))?;
    let lines = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes).split(|&byte| byte == b'\n');
    let text = Vec::from_iter(lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line))).join(&b'\n');
    if text.len() > MAX_ARGUMENT_BYTES {
        Err(LoadError::LineEnds(file.to_owned()))
    } else {
        Ok(OsString::from_vec(text))
    }
}

fn is_compiled(head: &[u8]) -> bool {
    const ELF: &[u8] = b"\x7fELF";
    const MACH_O: &[u8] = b"\xcf\xfa\xed\xfe";
    head.starts_with(ELF) || head.starts_with(MACH_O)
}

/// Sets the executable bits, as an archive of a single file has lost that file's mode.
fn make_executable(file: &Path) -> io::Result<()> {
    let mode = file.metadata()?.permissions().mode();
    if mode & 0o111 == 0 { fs::set_permissions(file, Permissions::from_mode(mode | 0o111)) } else { Ok(()) }
}

/// The interpreter and option of a `#!` line. `env NAME` stands for NAME, to be found on the PATH.
fn shebang(head: &[u8]) -> Option<(PathBuf, Option<String>)> {
    let line =
        head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head).strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let line = str::from_utf8(line).ok()?.trim();
    Some(match line.split_once([' ', '\t']).map(|(path, option)| (path, option.trim())) {
        Some((path, name)) if path.ends_with("/env") && !name.contains(' ') => (name.into(), None),
        Some((path, option)) => (path.into(), Some(option.to_owned())),
        None => (line.into(), None),
    })
}

fn is_installed(program: &Path) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // Joining keeps an absolute path as it is.
    std::env::split_paths(&path).any(|directory| directory.join(program).is_file())
}

fn is_shell(program: &Path) -> bool {
    ["sh", "ash", "dash", "bash"].iter().any(|shell| program.ends_with(shell))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shebang_names_the_interpreter() {
        assert_eq!(shebang(b"#!/bin/sh\r\necho"), Some(("/bin/sh".into(), None)));
        assert_eq!(shebang(b"#! /bin/bash  -eu\n"), Some(("/bin/bash".into(), Some("-eu".into()))));
        assert_eq!(shebang(b"#!/usr/bin/env perl\n"), Some(("perl".into(), None)));
        assert_eq!(shebang(b"#!/usr/bin/env -S awk -f\n"), Some(("/usr/bin/env".into(), Some("-S awk -f".into()))));
        assert_eq!(shebang(b"echo hello\n"), None);
    }
}
