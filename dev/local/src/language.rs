//! Which of the bundled environments runs a function on this machine.

use meitner_crds::{Bundle, EnvironmentSpec, ExecutorType, Function};
use meitner_environments::{Files, GO, NODE, PYTHON};

/// A bundled environment.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Language {
    pub name: &'static str,
    /// Words that the name of someone else's image may have for it.
    aliases: &'static [&'static str],
    pub files: Files,
    /// The interpreter or the compiler that it needs, if any.
    pub tool: Option<Tool>,
    pub runner: Runner,
}

/// A program that a language needs of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tool {
    pub program: &'static str,
    /// The argument that has it print its version.
    pub version_argument: &'static str,
    /// The least major and minor version.
    pub min_version: (u32, u32),
    /// What the user is told to install.
    pub requirement: &'static str,
}

/// What loads a language's functions.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Runner {
    /// One of its files, which its tool runs.
    Script {
        file: &'static str,
        /// The command that installs the script's dependencies.
        install: &'static str,
    },
    /// The environment for executables.
    Binary,
    /// The environment for apps.
    App,
    /// The WebAssembly host. It is a program of its own, so that nobody else has to compile wasmtime.
    Wasm,
    /// The host of static sites.
    Static,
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

const NODE_HANDLERS: Language = Language {
    name: "node",
    aliases: &["node", "nodejs"],
    files: NODE,
    tool: Some(Tool {
        program: "node",
        version_argument: "--version",
        min_version: (20, 19),
        requirement: "Node.js 20.19 or later, with npm",
    }),
    runner: Runner::Script {
        file: "server.js",
        install: "npm ci --omit=dev --no-audit --no-fund --no-update-notifier",
    },
};

const PYTHON_HANDLERS: Language = Language {
    name: "python",
    aliases: &["python", "python3"],
    files: PYTHON,
    tool: Some(Tool {
        program: "python3",
        version_argument: "--version",
        min_version: (3, 10),
        requirement: "Python 3.10 or later, with pip",
    }),
    runner: Runner::Script {
        file: "server.py",
        install: "python3 -m pip install --quiet --no-input --target vendor --requirement requirements.txt",
    },
};

const GO_PROGRAMS: Language = Language {
    name: "go",
    // Fission's image for Go loads plugins, which ours does not.
    aliases: &[],
    files: GO,
    tool: Some(Tool {
        program: "go",
        version_argument: "version",
        min_version: (1, 21),
        requirement: "Go 1.21 or later",
    }),
    runner: Runner::Binary,
};

const BINARY: Language = Language {
    name: "binary",
    aliases: &["binary"],
    files: &[("build", meitner_env_binary::BUILD_SCRIPT)],
    tool: None,
    runner: Runner::Binary,
};

const HANDLERS: &[Language] = &[NODE_HANDLERS, PYTHON_HANDLERS, GO_PROGRAMS, BINARY];

pub(crate) const NODE_APPS: Language = Language { runner: Runner::App, ..NODE_HANDLERS };
/// It also stands in for any other image that starts apps, whose tools must then be on this machine.
const BINARY_APPS: Language = Language { runner: Runner::App, ..BINARY };
const APPS: &[Language] = &[
    NODE_APPS,
    Language { runner: Runner::App, ..PYTHON_HANDLERS },
    Language { runner: Runner::App, ..GO_PROGRAMS },
    BINARY_APPS,
];

const WASM: Language = Language { name: "wasm", runner: Runner::Wasm, ..BINARY };
pub(crate) const STATIC: Language = Language { runner: Runner::Static, ..BINARY };

impl Language {
    pub fn of(function: &Function, bundle: &Bundle) -> Result<&'static Self, NeedsCluster> {
        if function.spec.executor() == ExecutorType::Container {
            return Err(NeedsCluster::Container);
        }
        if function.spec.is_wasm() {
            return Ok(&WASM);
        }
        let name = &function.spec.environment.name;
        if function.spec.is_static() && name.is_empty() {
            return Ok(&STATIC);
        }
        let environment = bundle.environment(name).ok_or_else(|| NeedsCluster::UnknownEnvironment(name.clone()))?;
        if function.spec.is_static() {
            return Ok(Self::of_builder(&environment.spec.builder.image));
        }
        let image = environment.spec.runtime_image().unwrap_or_default();
        Self::of_environment(&environment.spec).ok_or_else(|| NeedsCluster::UnknownImage(image.to_owned()))
    }

    fn of_environment(environment: &EnvironmentSpec) -> Option<&'static Self> {
        let name = name_of(environment.runtime_image()?);
        let fits = |language: &&Self| {
            name == language.image() || name.split(['-', '_', '.']).any(|word| language.aliases.contains(&word))
        };
        if environment.runs_apps() { APPS.iter().find(fits).or(Some(&BINARY_APPS)) } else { HANDLERS.iter().find(fits) }
    }

    /// What builds a static site. For an image that is not known, the tools must be on this machine.
    fn of_builder(image: &str) -> &'static Self {
        let fits = |language: &&Self| {
            name_of(image).split(['-', '_', '.']).any(|word| word == language.name || language.aliases.contains(&word))
        };
        APPS.iter().find(fits).unwrap_or(&BINARY_APPS)
    }

    /// The name of the image that holds this environment.
    fn image(&self) -> String {
        format!("env-{}", self.name)
    }
}

/// The name of Meitner's image that runs here in place of the Environment's, if that is another.
pub(crate) fn substitute(environment: &EnvironmentSpec) -> Option<String> {
    let ours = Language::of_environment(environment)?.image();
    if name_of(environment.runtime_image()?) == ours { None } else { Some(ours) }
}

/// An image's name, less its registry, its directories, its tag and its digest.
fn name_of(image: &str) -> &str {
    let path = image.split('@').next().unwrap_or_default();
    path.rsplit('/').next().unwrap_or_default().split(':').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn environment(image: &str, command: &[&str]) -> EnvironmentSpec {
        from_value(json!({"runtime": {"image": image, "container": {"command": command}}})).unwrap()
    }

    #[test]
    fn an_image_is_known_by_its_name_alone() {
        let images = [
            "ghcr.io/fission/node-env-22",
            "meitner.local/env-python:dev",
            "fission/binary-env@sha256:1",
            "node.example.com/go-env:node",
            "example.com:5000/env-go:1",
        ];
        assert_eq!(
            images.map(|image| Language::of_environment(&environment(image, &[])).map(|it| it.name)),
            [Some("node"), Some("python"), Some("binary"), None, Some("go")]
        );
    }

    #[test]
    fn any_image_that_starts_apps_runs_here() {
        let of = |image| Language::of_environment(&environment(image, &["meitner-env-app"]));
        assert_eq!([of("env-node"), of("my-ruby:3")], [Some(&NODE_APPS), Some(&BINARY_APPS)]);
    }

    #[test]
    fn only_someone_elses_image_has_a_substitute() {
        let images = ["fission/python-fastapi-env", "example.com/meitner/env-python:1", "fission/jvm-env"];
        assert_eq!(images.map(|image| substitute(&environment(image, &[]))), [Some("env-python".into()), None, None]);
    }
}
