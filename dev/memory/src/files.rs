//! Keeps each object in a file of its own, so that it outlives the process.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

const EXTENSION: &str = "json";

/// A directory with a file `<uid>.json` for each object.
pub(crate) struct Files(PathBuf);

/// What a file holds.
#[derive(Deserialize)]
struct Saved {
    resource: String,
    object: Value,
}

impl Files {
    pub fn new(directory: &Path) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        Ok(Self(directory.to_owned()))
    }

    /// Every object, with its resource. A file that a power cut has damaged is dropped, as its object can be made again.
    pub fn load(&self) -> io::Result<Vec<(String, Value)>> {
        let mut objects = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let path = entry?.path();
            if path.extension() != Some(EXTENSION.as_ref()) {
                continue;
            }
            match serde_json::from_slice(&fs::read(&path)?) {
                Ok(Saved { resource, object }) => objects.push((resource, object)),
                Err(error) => {
                    tracing::warn!(path = %path.display(), %error, "dropping a damaged object");
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(objects)
    }

    /// Replaces an object's file in one step, so a process that is killed leaves the old version or the new.
    pub fn save(&self, uid: &str, resource: &str, json: &[u8]) -> io::Result<()> {
        let start = format!(r#"{{"resource":{},"object":"#, Value::from(resource));
        let draft = self.0.join("draft");
        fs::write(&draft, [start.as_bytes(), json, b"}"].concat())?;
        fs::rename(draft, self.path(uid))
    }

    pub fn remove(&self, uid: &str) -> io::Result<()> {
        match fs::remove_file(self.path(uid)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn path(&self, uid: &str) -> PathBuf {
        self.0.join(uid).with_extension(EXTENSION)
    }
}
