//! The bundled environments, installed once for each user.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use meitner_environments::{Files, NODE, PYTHON};
use meitner_fetcher::ProcessGroup;
use meitner_wire::digest::sha256_of_json;
use tokio::process::Command;

use crate::Output;

/// The hidden subcommand by which this program is the environment for executables.
pub const BINARY_SUBCOMMAND: &str = "env-binary";

#[derive(Debug, PartialEq, Eq, Hash)]
struct Language {
    name: &'static str,
    /// Words that an image's name may have for it.
    aliases: &'static [&'static str],
    files: Files,
    /// The interpreter, its least version, and what to install.
    interpreter: Option<(&'static str, (u32, u32), &'static str)>,
    server: &'static str,
    install: &'static [&'static str],
}

const LANGUAGES: &[Language] = &[
    Language {
        name: "node",
        aliases: &["node", "nodejs"],
        files: NODE,
        interpreter: Some(("node", (20, 19), "Node.js 20.19 or later, with npm")),
        server: "server.js",
        install: &["npm", "ci", "--omit=dev", "--no-audit", "--no-fund", "--no-update-notifier"],
    },
    Language {
        name: "python",
        aliases: &["python", "python3"],
        files: PYTHON,
        interpreter: Some(("python3", (3, 10), "Python 3.10 or later, with pip")),
        server: "server.py",
        install: &[
            "python3",
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-input",
            "--target",
            "vendor",
            "--requirement",
            "requirements.txt",
        ],
    },
    BINARY,
];

const BINARY: Language = Language {
    name: "binary",
    aliases: &["binary"],
    files: &[("build", meitner_env_binary::BUILD_SCRIPT)],
    interpreter: None,
    server: "",
    install: &[],
};

/// It is a program of its own, so that nobody else has to compile wasmtime. Builds use the machine's compilers.
const WASM: Language = Language { name: "wasm", ..BINARY };

pub struct Toolchain {
    language: &'static Language,
    /// It holds the builder's `build` command.
    pub(crate) directory: PathBuf,
}

pub struct Toolchains {
    cache: PathBuf,
    installed: HashMap<&'static Language, Arc<Toolchain>>,
    output: Output,
}

impl Toolchains {
    pub fn new(cache: PathBuf, output: Output) -> Self {
        Self { cache, installed: HashMap::new(), output }
    }

    /// The error says what to install, or why the image cannot run here.
    pub async fn for_image(&mut self, image: &str) -> Result<Arc<Toolchain>, String> {
        let language = language_of(image)
            .ok_or_else(|| format!("{image} needs a cluster: only Node, Python and executables run here"))?;
        self.of(language).await
    }

    pub async fn for_wasm(&mut self) -> Result<Arc<Toolchain>, String> {
        wasm_host().ok_or(
            "`meitner-wasm` is not on the PATH; in Meitner's checkout, run `cargo install --path runtime/wasm`",
        )?;
        self.of(&WASM).await
    }

    async fn of(&mut self, language: &'static Language) -> Result<Arc<Toolchain>, String> {
        if let Some(toolchain) = self.installed.get(language) {
            return Ok(toolchain.clone());
        }
        let version = language.version().await?;
        let directory =
            self.cache.join(format!("{}-{:.16}", language.name, sha256_of_json(&(language.files, version))));
        if !directory.exists() {
            if !language.install.is_empty() {
                (self.output)(language.name, "installing this environment's dependencies, once");
            }
            language.install_in(&self.cache, &directory).await?;
        }
        Ok(self.installed.entry(language).or_insert(Arc::new(Toolchain { language, directory })).clone())
    }
}

impl Toolchain {
    pub(crate) fn server(&self) -> std::io::Result<Command> {
        if *self.language == WASM {
            return Ok(Command::new(wasm_host().ok_or(ErrorKind::NotFound)?));
        }
        let (program, argument) = match self.language.interpreter {
            Some((program, ..)) => (program.into(), self.directory.join(self.language.server)),
            None => (std::env::current_exe()?, BINARY_SUBCOMMAND.into()),
        };
        let mut command = Command::new(program);
        command.arg(argument);
        Ok(command)
    }
}

impl Language {
    async fn version(&self) -> Result<(u32, u32), String> {
        let Some((program, least, advice)) = self.interpreter else { return Ok((0, 0)) };
        let output = Command::new(program).arg("--version").stdin(Stdio::null()).output().await;
        let text = String::from_utf8_lossy(
            &output.map_err(|_| format!("`{program}` is not on the PATH; install {advice}"))?.stdout,
        )
        .into_owned();
        let mut numbers =
            text.split(|character: char| !character.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
        let version = numbers.next().zip(numbers.next()).filter(|version| *version >= least);
        version.ok_or_else(|| format!("`{program} --version` gives {:?}; install {advice}", text.trim()))
    }

    /// The directory appears whole or not at all, so two runs at once do no harm.
    async fn install_in(&self, cache: &Path, directory: &Path) -> Result<(), String> {
        let failed = |error: std::io::Error| format!("cannot write to {}: {error}", cache.display());
        std::fs::create_dir_all(cache).map_err(failed)?;
        let draft = tempfile::tempdir_in(cache).map_err(failed)?;
        for (name, text) in self.files {
            std::fs::write(draft.path().join(name), text).map_err(failed)?;
        }
        std::fs::set_permissions(draft.path().join("build"), PermissionsExt::from_mode(0o755)).map_err(failed)?;
        if let ([program, arguments @ ..], Some((.., advice))) = (self.install, self.interpreter) {
            let mut command = Command::new(program);
            command.args(arguments).current_dir(draft.path()).process_group(0);
            let child =
                command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().map_err(|error| {
                    match error.kind() {
                        ErrorKind::NotFound => format!("`{program}` is not on the PATH; install {advice}"),
                        _ => format!("cannot run {program}: {error}"),
                    }
                })?;
            let _group = ProcessGroup::of(&child);
            let output = child.wait_with_output().await.map_err(failed)?;
            if !output.status.success() {
                let words = String::from_utf8_lossy(&output.stderr);
                return Err(format!(
                    "cannot install the {} environment, which needs {advice}, and the network once:\n{}",
                    self.name,
                    words.trim()
                ));
            }
        }
        std::fs::rename(draft.path(), directory)
            .or_else(|error| if directory.exists() { Ok(()) } else { Err(failed(error)) })
    }
}

fn wasm_host() -> Option<PathBuf> {
    let beside = std::env::current_exe().ok().and_then(|own| Some(own.parent()?.to_owned()));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = beside.into_iter().chain(std::env::split_paths(&path));
    directories.map(|directory| directory.join(meitner_wire::wasm::PROGRAM)).find(|program| program.is_file())
}

fn language_of(image: &str) -> Option<&'static Language> {
    let name = image.split('@').next()?.rsplit('/').next()?.split(':').next()?;
    LANGUAGES.iter().find(|language| name.split(['-', '_', '.']).any(|word| language.aliases.contains(&word)))
}

#[cfg(test)]
mod tests {
    use super::language_of;

    #[test]
    fn an_image_is_known_by_its_name_alone() {
        let images = [
            "ghcr.io/fission/node-env-22",
            "meitner.local/env-python:dev",
            "fission/binary-env@sha256:1",
            "node.example.com/go-env:node",
        ];
        assert_eq!(
            images.map(|image| language_of(image).map(|it| it.name)),
            [Some("node"), Some("python"), Some("binary"), None]
        );
    }
}
