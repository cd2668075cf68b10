use std::sync::Mutex;

use super::*;
use crate::{Entry, Parsed, Tree, TreeError, render_after};

struct Watched(MemoryTree, Mutex<Vec<String>>);

impl Tree for Watched {
    fn entries(&self) -> &[Entry] {
        self.0.entries()
    }

    fn read(&self, entry: &Entry) -> Result<Vec<u8>, TreeError> {
        self.1.lock().unwrap().push(entry.path.clone());
        self.0.read(entry)
    }

    fn submodule(&self, entry: &Entry) -> Result<Arc<dyn Tree>, TreeError> {
        self.0.submodule(entry)
    }
}

#[test]
fn only_changed_files_are_read_again_and_the_result_is_that_of_a_first_reading() {
    let outcome = |result: Result<Rendered, Problems>| {
        result.map(|rendered| (warnings(&rendered), rendered.bundle)).map_err(|problems| problems.to_string())
    };
    let with_environment = |text: String| {
        MemoryTree::new().file("specs/env.yaml", text).file("specs/hello.yaml", HELLO).file("hello/index.js", "hi")
    };
    let (renamed, odd) = (ENVIRONMENT.replace("name: node", "name: nod"), format!("{ENVIRONMENT}colour: red\n"));
    let commits = [
        (hello(), 2),
        (hello(), 0),
        // The next two have something to say of a file that is not read.
        (with_environment(renamed), 1),
        (hello().file("specs/twice.yaml", HELLO), 2),
        (with_environment(odd.clone()), 1),
        (with_environment(odd), 1),
    ];
    let mut parsed = Parsed::default();
    for (tree, reads) in commits {
        let first = outcome(try_with(tree.clone(), &Options::default()));
        let tree = Arc::new(Watched(tree, Mutex::default()));
        assert_eq!(outcome(render_after(&mut parsed, tree.clone(), &NoSources, &Options::default())), first);
        assert_eq!(tree.1.lock().unwrap().len(), reads, "{:?}", tree.1);
    }
}

#[test]
fn an_object_that_is_kept_from_an_earlier_reading_follows_the_overlay_and_the_namespace() {
    let patch = "kind: Function\nmetadata: {name: hello}\nspec: {functionTimeout: 7}\n";
    let tree = hello().file("overlays/slow/hello.yaml", patch);
    let with_overlay = Options { overlay: Some("slow".into()), ..Options::default() };
    let elsewhere = Options { namespace: "elsewhere".into(), ..Options::default() };
    let mut parsed = Parsed::default();
    for options in [&with_overlay, &Options::default(), &with_overlay, &elsewhere, &Options::default()] {
        let again = render_after(&mut parsed, Arc::new(tree.clone()), &NoSources, options);
        assert_eq!(again.ok().unwrap().bundle, try_with(tree.clone(), options).ok().unwrap().bundle);
    }
}

#[test]
fn a_file_of_the_size_of_an_lfs_pointer_is_read_once() {
    let tree = hello().file("hello/index.js", "x".repeat(200));
    let mut parsed = Parsed::default();
    for reads in [3, 0, 0] {
        let tree = Arc::new(Watched(tree.clone(), Mutex::default()));
        assert!(render_after(&mut parsed, tree.clone(), &NoSources, &Options::default()).is_ok());
        assert_eq!(tree.1.lock().unwrap().len(), reads, "{:?}", tree.1);
    }
    let pointer = format!("version https://git-lfs.github.com/spec/v1\n{}", "x".repeat(157));
    let tree = Arc::new(tree.file("hello/index.js", pointer));
    for _ in 0..2 {
        let problems = render_after(&mut parsed, tree.clone(), &NoSources, &Options::default()).err().unwrap();
        assert!(problems.summary().contains("is a Git LFS pointer"));
    }
}

#[test]
fn a_kept_upload_spec_takes_the_files_of_the_new_commit() {
    const SPECS: &str = "\
kind: ArchiveUploadSpec
name: code
rootdir: src
include: ['*']
exclude: ['*.md']
---
kind: Package
metadata: {name: code}
spec: {environment: {name: node}, deployment: {type: url, url: 'archive://code'}}
---
kind: Function
metadata: {name: hello}
spec: {environment: node, package: {packageref: {name: code}}}
";
    let base = MemoryTree::new().file("specs/env.yaml", ENVIRONMENT).file("specs/code.yaml", SPECS);
    let base = base.file("src/a.js", "a").file("src/notes.md", "notes");
    let mut parsed = Parsed::default();
    for text in ["one", "two"] {
        let tree = base.clone().file("src/b.js", text);
        let again = render_after(&mut parsed, Arc::new(tree.clone()), &NoSources, &Options::default()).ok().unwrap();
        assert_eq!(listing(&again.packages[0]), format!("a.js=a b.js={text}"));
        assert_eq!(again.bundle, rendered(tree).bundle);
    }
}
