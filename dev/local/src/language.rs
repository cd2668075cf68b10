//! Which of the bundled environments runs a function on this machine.

use meitner_crds::{Bundle, ExecutorType, Function};
use meitner_environments::{Files, NODE, PYTHON};

/// A bundled environment.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Language {
    pub name: &'static str,
    /// Words that an image's name may have for it.
    aliases: &'static [&'static str],
    pub files: Files,
    /// Absent where the server is a program of Meitner's own.
    pub interpreter: Option<Interpreter>,
}

/// What a language needs of the machine.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Interpreter {
    pub program: &'static str,
    /// The least major and minor version.
    pub min_version: (u32, u32),
    /// What the user is told to install.
    pub requirement: &'static str,
    /// The environment's file that it runs.
    pub server: &'static str,
    /// The command that installs the server's dependencies.
    pub install: &'static str,
}

/// Why a function needs a cluster.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NeedsCluster {
    #[error("a container function needs a cluster")]
    Container,
    #[error("Environment {0} is not in the specs")]
    UnknownEnvironment(String),
    #[error("{0} needs a cluster: only Node, Python and executables run here")]
    UnknownImage(String),
}

const LANGUAGES: &[Language] = &[
    Language {
        name: "node",
        aliases: &["node", "nodejs"],
        files: NODE,
        interpreter: Some(Interpreter {
            program: "node",
            min_version: (20, 19),
            requirement: "Node.js 20.19 or later, with npm",
            server: "server.js",
            install: "npm ci --omit=dev --no-audit --no-fund --no-update-notifier",
        }),
    },
    Language {
        name: "python",
        aliases: &["python", "python3"],
        files: PYTHON,
        interpreter: Some(Interpreter {
            program: "python3",
            min_version: (3, 10),
            requirement: "Python 3.10 or later, with pip",
            server: "server.py",
            install: "python3 -m pip install --quiet --no-input --target vendor --requirement requirements.txt",
        }),
    },
    BINARY,
];

const BINARY: Language = Language {
    name: "binary",
    aliases: &["binary"],
    files: &[("build", meitner_env_binary::BUILD_SCRIPT)],
    interpreter: None,
};

/// WebAssembly, whose host is a program of its own, so that nobody else has to compile wasmtime.
pub(crate) const WASM: Language = Language { name: "wasm", ..BINARY };

impl Language {
    pub fn of(function: &Function, bundle: &Bundle) -> Result<&'static Self, NeedsCluster> {
        if function.spec.executor() == ExecutorType::Container {
            return Err(NeedsCluster::Container);
        }
        if function.spec.is_wasm() {
            return Ok(&WASM);
        }
        let name = &function.spec.environment.name;
        let environment = bundle.environment(name).ok_or_else(|| NeedsCluster::UnknownEnvironment(name.clone()))?;
        let image = environment.spec.runtime_image().unwrap_or_default();
        language_of(image).ok_or_else(|| NeedsCluster::UnknownImage(image.to_owned()))
    }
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
