mod apps;
mod archives;
mod gates;
mod guards;
mod mistakes;
mod oddities;
mod overlays;
mod properties;
mod provisioned;
mod rereading;
mod routes;
mod scalars;
mod secrets;
mod tools;
mod unused;
mod warnings;
mod work;

use std::io::{Cursor, Read};
use std::sync::Arc;

use crate::{MemoryTree, NoSources, Options, PlannedPackage, Problem, Problems, Rendered, render};

const ENVIRONMENT: &str = "kind: Environment\nmetadata: {name: node}\nspec: {version: 3, runtime: {image: node-env}}\n";
const HELLO: &str = "\
apiVersion: fission.io/v1
kind: Function
metadata: {name: hello, labels: {tier: web}}
spec:
  environment: node
  package: {subpath: hello, functionName: index}
---
kind: HTTPTrigger
metadata: {name: hello}
spec: {relativeurl: /hello, methods: [GET], functionref: {name: hello}}
";

fn hello() -> MemoryTree {
    MemoryTree::new().file("specs/env.yaml", ENVIRONMENT).file("specs/hello.yaml", HELLO).file("hello/index.js", "hi")
}

fn try_with(tree: MemoryTree, options: &Options) -> Result<Rendered, Problems> {
    render(Arc::new(tree), &NoSources, options)
}

#[track_caller]
fn rendered(tree: MemoryTree) -> Rendered {
    try_with(tree, &Options::default()).unwrap_or_else(|problems| panic!("{problems}"))
}

#[track_caller]
fn problems(tree: MemoryTree) -> Problems {
    try_with(tree, &Options::default()).err().expect("the tree is refused")
}

#[track_caller]
fn errors(tree: MemoryTree) -> Vec<String> {
    problems(tree).errors().map(Problem::summary).collect()
}

fn warnings(rendered: &Rendered) -> Vec<String> {
    rendered.warnings.iter().map(Problem::summary).collect()
}

/// `name=content` for each file of a zip, with a star for an executable, or the content of a raw file.
fn listing(package: &PlannedPackage) -> String {
    let bytes = package.local.as_ref().unwrap().bytes().unwrap();
    let Ok(mut zip) = zip::ZipArchive::new(Cursor::new(&bytes)) else { return String::from_utf8(bytes).unwrap() };
    let files = (0..zip.len()).map(|index| {
        let mut file = zip.by_index(index).unwrap();
        let mut content = String::new();
        file.read_to_string(&mut content).unwrap();
        let star = if file.unix_mode().unwrap() & 0o100 == 0 { "" } else { "*" };
        format!("{}{star}={content}", file.name().unwrap())
    });
    Vec::from_iter(files).join(" ")
}
