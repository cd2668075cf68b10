//! Detection on small repositories in memory.

mod files;
mod go;
mod node;
mod python;
mod scripts;
mod sites;

use std::collections::BTreeMap;

use crate::{Error, Recipe, Request, Serve, Written, detect};

type Tree<'a> = [(&'a str, &'a str)];

fn try_with(files: &Tree, request: &Request) -> Result<Recipe, Error> {
    let files: BTreeMap<_, _> =
        files.iter().map(|(path, text)| ((*path).to_owned(), text.as_bytes().to_vec())).collect();
    detect(&files, request)
}

fn recipe(files: &Tree) -> Recipe {
    try_with(files, &Request::default()).unwrap()
}

fn error(files: &Tree) -> String {
    let error = try_with(files, &Request::default()).unwrap_err();
    format!("{error}; {}", error.hint().unwrap_or_default())
}

fn at(path: &str) -> Request {
    Request { path: path.to_owned(), ..Request::default() }
}

fn written(path: &str, serve: fn(String) -> Written, text: &str) -> Request {
    Request { serve: Some(serve(text.to_owned())), ..at(path) }
}

/// The server's command, after its variables and its directory.
fn command(recipe: &Recipe) -> &str {
    let Serve::Command(command) = &recipe.serve else { panic!("not a server: {recipe:?}") };
    command.rsplit("; ").next().unwrap()
}

/// The lines of a script that follow its functions.
fn steps(script: &str) -> &str {
    script.rsplit_once("}\n\n").unwrap().1
}

fn install(recipe: &Recipe) -> &str {
    steps(&recipe.dependencies.as_ref().unwrap().script)
}

fn build(recipe: &Recipe) -> &str {
    steps(recipe.build.as_ref().unwrap())
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
