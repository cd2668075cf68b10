//! The secret values on this machine: the Secrets that the reconciler has decrypted, `.env`, and the shell's variables.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use meitner_cluster::{Cache, Watch};
use meitner_executor::{Notice, Notices};
use meitner_specs::{ENV_FILE, decode_text};
use parking_lot::Mutex;

use crate::env_file;
use crate::message::{Message, Output};

/// How often `.env` is read. Git ignores it, so no scan of the directory sees it change.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

type Variables = BTreeMap<String, String>;

pub(crate) struct LocalSecrets {
    decrypted: Cache<Secret>,
    /// Production's namespace. The variables are its alone.
    namespace: String,
    /// Absent while a Git repository is followed, which has no files on this machine.
    env_file: Option<PathBuf>,
    /// What the file held when it last had no mistake.
    variables: Mutex<Variables>,
    notices: Notices,
}

impl LocalSecrets {
    /// `directory` is the one that holds `.env`.
    pub async fn start(client: &Client, directory: Option<&Path>, notices: Notices) -> Self {
        let changes = notices.clone();
        let tell = move |_: &_, _: Option<&_>, _: Option<&_>| _ = changes.send(Notice::Inputs);
        let env_file = directory.map(|directory| directory.join(ENV_FILE));
        Self {
            decrypted: Cache::start(Watch::all(client), |secret| secret, tell).await,
            namespace: client.default_namespace().to_owned(),
            variables: Mutex::new(env_file.as_deref().and_then(|path| read(path).ok()).unwrap_or_default()),
            env_file,
            notices,
        }
    }

    /// Takes in each change of `.env`, and tells the user of it.
    pub async fn follow_env_file(&self, output: Output) {
        let Some(path) = &self.env_file else { return };
        let mut last = Ok(Variables::new());
        loop {
            let current = read(path);
            if current != last {
                match &current {
                    Ok(variables) => {
                        self.variables.lock().clone_from(variables);
                        _ = self.notices.send(Notice::Inputs);
                        output(Message::ReadEnvFile { variables: variables.len() });
                    }
                    Err(cause) => output(Message::Warning(format!("{ENV_FILE} is not read: {cause}"))),
                }
                last = current;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// A Secret from Git, by its versioned name.
    pub fn decrypted(&self, namespace: &str, name: &str) -> Option<Arc<Secret>> {
        self.decrypted.get(namespace, name)
    }

    /// Whether the functions of a namespace are production's, and not a preview's.
    pub fn is_production(&self, namespace: &str) -> bool {
        namespace == self.namespace
    }

    /// The variables of `.env` for the functions of a namespace. Where the shell has one too, its value counts.
    pub fn env_file(&self, namespace: &str) -> Variables {
        let mut variables =
            if self.is_production(namespace) { self.variables.lock().clone() } else { Variables::new() };
        for (name, value) in &mut variables {
            if let Ok(of_shell) = std::env::var(name) {
                *value = of_shell;
            }
        }
        variables
    }
}

/// The variables of a file. There are none if it is missing, or is a directory, as Python's environments may be.
fn read(path: &Path) -> Result<Variables, String> {
    let bytes = match std::fs::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => Vec::new(),
        read => read.map_err(|error| error.to_string())?,
    };
    let text = decode_text(ENV_FILE, &bytes).map_err(|problem| problem.summary())?;
    env_file::parse(&text).map_err(|mistake| mistake.to_string())
}
