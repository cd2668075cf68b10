//! What each image holds. The Containerfile says the same, and adds a few of Debian's libraries, which takes a
//! container engine.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use clap::ValueEnum;

use crate::layer::Layer;

const CERTIFICATES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

/// The version in the usual base of env-python.
pub const PYTHON_VERSION: &str = "3.13";

/// The package and the name of each program in the platform's image.
const PLATFORM_PROGRAMS: [(&str, &str); 3] =
    [("meitner", "meitner"), ("meitner-brokers", "meitner-triggers"), ("meitner-wasm", "meitner-wasm")];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Image {
    Meitner,
    EnvBinary,
    BuilderBinary,
    EnvNode,
    BuilderNode,
    EnvPython,
    BuilderPython,
    EnvGo,
    BuilderGo,
}

impl Image {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// The image that it is built on. The platform's has none: no shell, and nothing to patch but its own libraries.
    pub fn base(self) -> Option<&'static str> {
        match self {
            Self::Meitner => None,
            Self::EnvBinary | Self::BuilderBinary | Self::EnvGo => Some("debian:bookworm-slim"),
            Self::EnvNode => Some("node:22-bookworm-slim"),
            Self::BuilderNode => Some("node:22-bookworm"),
            Self::EnvPython => Some("python:3.13-slim-bookworm"),
            Self::BuilderPython => Some("python:3.13-bookworm"),
            Self::BuilderGo => Some("golang:1.26-bookworm"),
        }
    }
}

/// What an image adds to its base.
pub struct Recipe {
    pub layer: Layer,
    pub entrypoint: Vec<&'static str>,
}

/// Gathers each image's files from a checkout.
pub struct ImageBuilder {
    pub checkout: PathBuf,
    /// Where compiled programs are taken from, if they are not to be compiled.
    pub binaries: Option<PathBuf>,
    /// The version of the Python that will run env-python's libraries.
    pub python_version: String,
}

impl ImageBuilder {
    pub fn prepare(&self, image: Image) -> anyhow::Result<Recipe> {
        let mut layer = Layer::default();
        let app = tempfile::tempdir()?;
        let language =
            self.checkout.join("runtime/environments").join(image.name().rsplit('-').next().unwrap_or_default());
        let entrypoint = match image {
            Image::Meitner => {
                for (package, name) in PLATFORM_PROGRAMS {
                    let program = self.program(package, name, false)?;
                    layer.add_program(&program)?;
                    libraries(&program)?.iter().try_for_each(|library| layer.add(library, library))?;
                }
                layer.add_program(&self.program("meitner-fetcher", "meitner-fetcher", true)?)?;
                add_certificates(&mut layer)?;
                vec!["meitner"]
            }
            Image::EnvBinary | Image::EnvGo => {
                add_certificates(&mut layer)?;
                layer.add_program(&self.program("meitner-env-binary", "meitner-env-binary", true)?)?;
                vec!["meitner-env-binary"]
            }
            Image::BuilderPython => {
                self.install_wheels(&language.join("builder-requirements.txt"), app.path())?;
                layer.add_program(&app.path().join("bin/uv"))?;
                layer.add_program(&language.join("build"))?;
                vec!["build"]
            }
            Image::BuilderBinary | Image::BuilderNode | Image::BuilderGo => {
                layer.add_program(&language.join("build"))?;
                vec!["build"]
            }
            Image::EnvNode => {
                copy(&language, app.path(), &["js", "cjs", "json"])?;
                output(
                    Command::new("npm")
                        .args(["ci", "--omit=dev", "--no-audit", "--no-fund", "--no-bin-links"])
                        .current_dir(&app),
                )?;
                layer.add(app.path(), Path::new("/app"))?;
                vec!["node", "/app/server.js"]
            }
            Image::EnvPython => {
                copy(&language, app.path(), &["py", "txt"])?;
                self.install_wheels(&language.join("requirements.txt"), &app.path().join("vendor"))?;
                layer.add(app.path(), Path::new("/app"))?;
                vec!["python3", "/app/server.py"]
            }
        };
        if matches!(image, Image::EnvBinary | Image::EnvNode | Image::EnvPython | Image::EnvGo) {
            layer.add_program(&self.program("meitner-env-app", "meitner-env-app", true)?)?;
        }
        Ok(Recipe { layer, entrypoint })
    }

    /// Installs pinned libraries for the image's Python and C library, whichever this machine has.
    ///
    /// pip would judge a marker such as `; python_version < "3.11"` by this machine's Python, so markers are dropped.
    fn install_wheels(&self, requirements: &Path, target: &Path) -> anyhow::Result<()> {
        let text = std::fs::read_to_string(requirements)?;
        let pins = text.lines().filter_map(|line| line.split(['#', ';']).next()).map(str::trim);
        let machine = std::env::consts::ARCH;
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--no-compile", "--no-deps", "--only-binary=:all:", "--implementation=cp"]);
        pip.arg(format!("--python-version={}", self.python_version));
        pip.args(["manylinux2014", "manylinux_2_28"].map(|system| format!("--platform={system}_{machine}")));
        output(pip.arg("--target").arg(target).args(pins.filter(|pin| !pin.is_empty()))).map(drop)
    }

    /// Compiles a program, and returns its path. One that runs in another's image must be static.
    fn program(&self, package: &str, name: &str, is_static: bool) -> anyhow::Result<PathBuf> {
        if let Some(directory) = &self.binaries {
            return Ok(directory.join(name));
        }
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.args(["rustc", "--locked", "--message-format=json-render-diagnostics", "-p", package, "--bin", name]);
        if package == "meitner" {
            cargo.arg("--features=cluster");
        }
        if is_static {
            cargo.args(["--profile=sidecar", "--", "-Ctarget-feature=+crt-static"]);
        } else if reads_packed_relocations(&output(Command::new("getconf").arg("GNU_LIBC_VERSION"))?) {
            cargo.args(["--release", "--", "-Clink-arg=-Wl,-z,pack-relative-relocs"]);
        } else {
            cargo.arg("--release");
        }
        let messages = output(cargo.current_dir(&self.checkout))?;
        let executable =
            |line| Some(PathBuf::from(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?));
        messages.lines().rev().find_map(executable).context("cargo made no program")
    }
}

/// Whether a C library, such as `glibc 2.36`, loads packed relocations. They save an installation about 2 MiB of memory.
fn reads_packed_relocations(library: &str) -> bool {
    let version: Vec<u32> = library.trim().split([' ', '.']).filter_map(|part| part.parse().ok()).collect();
    version >= vec![2, 36]
}

fn add_certificates(layer: &mut Layer) -> anyhow::Result<()> {
    let certificates = CERTIFICATES.into_iter().map(Path::new).find(|path| path.exists());
    layer.add(certificates.context("this machine has no CA certificates")?, Path::new(CERTIFICATES[0]))
}

/// The shared libraries that a program loads.
fn libraries(program: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let listing = output(Command::new("ldd").arg(program))?;
    Ok(listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from).collect())
}

fn copy(from: &Path, to: &Path, extensions: &[&str]) -> anyhow::Result<()> {
    for entry in std::fs::read_dir(from)? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|it| extensions.iter().any(|wanted| it == *wanted)) {
            std::fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

fn output(command: &mut Command) -> anyhow::Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relocations_are_packed_only_for_a_library_that_loads_them() {
        let libraries = ["glibc 2.9\n", "glibc 2.35\n", "glibc 2.36\n", "glibc 2.40.9000\n", "glibc 3.0\n"];
        assert_eq!(libraries.map(reads_packed_relocations), [false, false, true, true, true]);
    }
}
