//! A Git server in memory.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use jiff::Timestamp;
use meitner_crds::track::Track;
use meitner_crds::{Archive, Repository};
use meitner_git::Commit;
use meitner_sops::{Editor, Keys};
use meitner_specs::{MemoryTree, NoSources};
use parking_lot::Mutex;
use serde_json::json;

use crate::{ArchiveStore, FetchError, Files, Proposal, ReconcileError, Source};

#[derive(Default)]
pub struct Commits(Mutex<State>);

#[derive(Default)]
struct State {
    trees: HashMap<String, Arc<MemoryTree>>,
    branches: BTreeMap<String, String>,
    is_down: bool,
    /// The further files of the commits to come, by path.
    files: BTreeMap<String, String>,
}

impl Commits {
    /// Makes a commit the head of a branch. Each function has a name and a text for its code, and needs a build.
    pub fn push(&self, branch: &str, commit: &str, functions: &[(&str, &str)]) {
        let spec = |kind: &str, name: &str, spec| {
            format!(
                "---\n{}\n",
                json!({"apiVersion": "fission.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
            )
        };
        let mut specs = spec(
            "Environment",
            "go",
            json!({"version": 2, "runtime": {"image": "go"}, "builder": {"image": "go-builder"}}),
        );
        let mut tree = MemoryTree::new();
        for (name, code) in functions {
            let environment = json!({"name": "go"});
            let source = json!({"url": format!("archive://{name}")});
            specs += &format!(
                "---\n{}\n",
                json!({"kind": "ArchiveUploadSpec", "name": name, "include": [format!("{name}/*")]})
            );
            specs += &spec("Package", name, json!({"environment": environment, "source": source, "buildcmd": name}));
            let package = json!({"packageref": {"name": name}});
            let function = json!({"environment": environment, "package": package, "secrets": [{"name": "stripe"}]});
            specs += &spec("Function", name, function);
            tree = tree.file(&format!("{name}/main.go"), *code);
        }
        let mut state = self.0.lock();
        for (path, text) in &state.files {
            tree = tree.file(path, text.as_str());
        }
        state.trees.insert(commit.into(), Arc::new(tree.file("specs/all.yaml", specs)));
        state.branches.insert(branch.into(), commit.into());
    }

    /// Puts the Secret that every function uses into a directory of the commits to come.
    pub fn set_secret(&self, directory: &str, value: &str, key: &str) {
        let mut editor = Editor::create("stripe", &Keys::parse(key.as_bytes()).unwrap().recipients()).unwrap();
        editor.set("stripe", "TOKEN", value.as_bytes()).unwrap();
        self.0
            .lock()
            .files
            .insert(format!("{directory}/stripe.sops.yaml"), editor.finish(Timestamp::UNIX_EPOCH).unwrap());
    }

    /// Puts a file into the commits to come.
    pub fn set_file(&self, path: &str, text: &str) {
        self.0.lock().files.insert(path.into(), text.into());
    }

    pub fn delete_branch(&self, branch: &str) {
        self.0.lock().branches.remove(branch);
    }

    pub fn go_down(&self) {
        self.0.lock().is_down = true;
    }

    fn answer<T, E>(&self, read: impl FnOnce(&State) -> Option<T>) -> BoxFuture<'static, Result<T, E>>
    where
        T: Send + 'static,
        E: From<ReconcileError> + Send + 'static,
    {
        let state = self.0.lock();
        let found = if state.is_down { None } else { read(&state) };
        ready(found.ok_or_else(|| ReconcileError::transient("GitUnreachable", "no answer").into())).boxed()
    }
}

impl Source for Commits {
    fn fetch<'a>(&'a self, track: &'a Track) -> BoxFuture<'a, Result<Commit, FetchError>> {
        self.answer(|state| {
            let id = match (track.preview(), track.repository().promoted()) {
                (Some(preview), _) => preview.spec.commit.clone(),
                (None, Some(promoted)) => promoted.commit.clone(),
                (None, None) => state.branches.get("main")?.clone(),
            };
            Some(Commit { id, subject: String::new(), author: String::new(), time: Timestamp::MIN, reference: None })
        })
    }

    fn files<'a>(&'a self, _: &'a Track, commit: &'a str) -> BoxFuture<'a, Result<Files, ReconcileError>> {
        self.answer(|state| Some(Files { tree: state.trees[commit].clone(), sources: Box::new(NoSources) }))
    }

    fn branches<'a>(&'a self, _: &'a Arc<Repository>) -> BoxFuture<'a, Result<Vec<Proposal>, ReconcileError>> {
        self.answer(|state| {
            let others = state.branches.clone().into_iter().filter(|(branch, _)| branch != "main");
            Some(others.map(|(branch, commit)| Proposal { branch, commit, ..Proposal::default() }).collect())
        })
    }
}

impl ArchiveStore for Commits {
    fn store<'a>(&'a self, _: &'a str, _: &'a Path) -> BoxFuture<'a, Result<Archive, ReconcileError>> {
        unreachable!("these archives are small enough to stand in their Packages")
    }

    fn copy<'a>(
        &'a self,
        archive: &'a Archive,
        _: &'a str,
        _: &'a str,
    ) -> BoxFuture<'a, Result<Archive, ReconcileError>> {
        ready(Ok(archive.clone())).boxed()
    }
}
