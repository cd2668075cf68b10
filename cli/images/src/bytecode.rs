//! Compiles the Python of env-python and of its base's standard library.
//!
//! The usual base has no bytecode, and a pod cannot keep any, so each start would compile all that it imports.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use flate2::read::MultiGzDecoder;

use crate::layer::Layer;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The text of each module, by its path from the root.
type Sources = BTreeMap<PathBuf, Vec<u8>>;

/// A Python on this machine. Its bytecode suits any other of the same minor version.
pub struct Compiler {
    program: String,
    version: String,
}

impl Compiler {
    /// Looks on the PATH for a Python of this version, such as `3.13`.
    pub fn find(version: &str) -> Option<Self> {
        let has_version = |program: &String| {
            let output = Command::new(program).arg("--version").output();
            output.is_ok_and(|output| output.stdout.starts_with(format!("Python {version}.").as_bytes()))
        };
        let program = [format!("python{version}"), "python3".to_owned()].into_iter().find(has_version)?;
        Some(Self { program, version: version.to_owned() })
    }

    /// Adds to `layer` the bytecode of its own modules, and of the standard library in the layers of its base.
    pub fn add_bytecode(&self, layer: &mut Layer, base_layers: &[Vec<u8>]) -> anyhow::Result<()> {
        let mut sources = self.standard_library(base_layers).context("cannot read the base's standard library")?;
        for (path, text) in layer.files().filter(|(path, _)| is_module(path)) {
            sources.insert(path.to_owned(), text.to_vec());
        }
        let directory = tempfile::tempdir()?;
        let root = directory.path();
        for (path, text) in &sources {
            let file = root.join(path);
            std::fs::create_dir_all(file.parent().unwrap_or(root))?;
            std::fs::write(file, text)?;
        }

        // A layer keeps no times, so bytecode must not depend on them. Some files are not meant to compile, so the
        // status says nothing.
        let mut python = Command::new(&self.program);
        python.args(["-I", "-m", "compileall", "-qq", "--invalidation-mode=unchecked-hash", "-p", "/", "-s"]);
        python.args([root, root]).status().with_context(|| format!("cannot run {}", self.program))?;

        let extension = format!("cpython-{}.pyc", self.version.replace('.', ""));
        for path in sources.keys() {
            let cached = path.with_file_name("__pycache__").join(path.file_name().unwrap_or_default());
            let cached = cached.with_extension(&extension);
            if root.join(&cached).exists() {
                layer.add(&root.join(&cached), &Path::new("/").join(&cached))?;
            }
        }
        Ok(())
    }

    /// The modules as the base has them. This machine's own may be of another patch release.
    fn standard_library(&self, layers: &[Vec<u8>]) -> anyhow::Result<Sources> {
        let mut sources = Sources::new();
        if !layers.iter().all(|layer| layer.starts_with(&GZIP_MAGIC)) {
            eprintln!("warning: a layer of the base is not gzip, so its standard library gets no bytecode");
            return Ok(sources);
        }
        let libraries = ["usr/local/lib", "usr/lib"].map(|it| PathBuf::from(format!("{it}/python{}", self.version)));
        let is_standard = |path: &Path| {
            libraries
                .iter()
                .any(|library| path.starts_with(library) && !path.starts_with(library.join("site-packages")))
        };
        for layer in layers {
            let mut archive = tar::Archive::new(MultiGzDecoder::new(layer.as_slice()));
            for entry in archive.entries()? {
                let mut entry = entry?;
                let path: PathBuf = entry.path()?.components().filter(|part| *part != Component::CurDir).collect();
                if !is_standard(&path) || !is_module(&path) {
                    continue;
                }
                // A later layer may have put a link in a module's place.
                sources.remove(&path);
                if entry.header().entry_type().is_file() {
                    let mut text = Vec::new();
                    entry.read_to_end(&mut text)?;
                    sources.insert(path, text);
                }
            }
        }
        Ok(sources)
    }
}

/// Whether a path is that of Python source, and stays below the root.
fn is_module(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
        && path.components().all(|part| matches!(part, Component::Normal(_)))
}
