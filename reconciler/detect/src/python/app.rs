//! Finds the ASGI or WSGI application in a Python project, by reading its source.

use crate::path;
use crate::project::{Project, Result};

/// The modules that usually hold the application, the likeliest first.
const MODULES: [&str; 10] = ["main", "app", "asgi", "wsgi", "server", "api", "application", "index", "run", "__init__"];
/// How far below the function's directory they are looked for, as in src/shop/main.py.
const SEARCH_DEPTH: usize = 2;

/// The classes of applications, with their packages.
const FRAMEWORKS: [(&str, &str, Interface); 6] = [
    ("FastAPI", "fastapi", Interface::Asgi),
    ("Starlette", "starlette", Interface::Asgi),
    ("Litestar", "litestar", Interface::Asgi),
    ("Quart", "quart", Interface::Asgi),
    ("Flask", "flask", Interface::Wsgi),
    ("Bottle", "bottle", Interface::Wsgi),
];
const FACTORIES: [&str; 4] = ["create_app", "make_app", "create_application", "get_application"];

/// How a server calls an application.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interface {
    Asgi,
    Wsgi,
}

/// An application that a server can import.
pub(super) struct App {
    pub interface: Interface,
    /// The directory of the repository that `module` is imported from.
    pub import_root: String,
    pub module: String,
    /// Its name in the module.
    pub name: String,
    /// Whether `name` is a function that makes it.
    pub is_factory: bool,
    pub reason: String,
}

/// A module that may hold the application.
struct Source {
    file: String,
    text: String,
}

impl App {
    /// The application, and the package of its framework if it has one.
    pub fn find(project: &Project) -> Result<Option<(Self, Option<&'static str>)>> {
        let sources = sources(project)?;
        let framework_in =
            |source: &Source| FRAMEWORKS.into_iter().find(|(class, ..)| source.text.contains(&format!("{class}(")));
        let any_framework = sources.iter().find_map(framework_in);
        let found = |source: &Source, name: &str, is_factory, (class, package, interface)| {
            let (import_root, module) = module_of(project, source)?;
            let what = if is_factory { "makes" } else { "is" };
            let reason = format!("`{name}` in {} {what} a {class} application.", source.file);
            Ok(Some((
                Self { interface, import_root, module, name: name.to_owned(), is_factory, reason },
                Some(package),
            )))
        };
        for source in &sources {
            let mut made: Vec<_> = assignments(&source.text)
                .filter_map(|(name, callee)| {
                    let by_class = FRAMEWORKS.into_iter().find(|(class, ..)| *class == callee);
                    let is_factory = FACTORIES.contains(&callee);
                    let by_factory = if is_factory { framework_in(source).or(any_framework) } else { None };
                    Some((name, by_class.or(by_factory)?))
                })
                .collect();
            // Others may be mounted in the one with the usual name.
            made.sort_by_key(|(name, _)| !["app", "application"].contains(name));
            if let Some(&(name, framework)) = made.first() {
                return found(source, name, false, framework);
            }
        }
        for source in &sources {
            let defines = |factory: &&str| source.text.lines().any(|line| line.starts_with(&format!("def {factory}(")));
            if let Some((factory, framework)) = FACTORIES.into_iter().find(defines).zip(framework_in(source)) {
                return found(source, factory, true, framework);
            }
        }
        for source in &sources {
            if let Some((name, interface)) = bare_application(&source.text) {
                let (import_root, module) = module_of(project, source)?;
                let kind = if interface == Interface::Asgi { "an ASGI" } else { "a WSGI" };
                let reason = format!("`{name}` in {} is {kind} application.", source.file);
                return Ok(Some((
                    Self { interface, import_root, module, name: name.to_owned(), is_factory: false, reason },
                    None,
                )));
            }
        }
        Ok(None)
    }
}

/// The modules with the usual names, the nearest first, and then the others in the function's own directory.
fn sources(project: &Project) -> Result<Vec<Source>> {
    let mut files = Vec::new();
    for directory in project.directories(project.directory, SEARCH_DEPTH)? {
        let names = project.file_names(&directory)?;
        let usual = MODULES.iter().map(|module| format!("{module}.py")).filter(|name| names.contains(name));
        files.extend(usual.map(|name| path::join(&directory, &name)));
    }
    for name in project.file_names(project.directory)? {
        if name.ends_with(".py") && !name.starts_with("test") && !files.contains(&project.own(&name)) {
            files.push(project.own(&name));
        }
    }
    files.into_iter().map(|file| Ok(Source { text: project.text(&file)?, file })).collect()
}

/// The name and the callee of each `name = module.Callee(…)` at a module's top level.
fn assignments(source: &str) -> impl Iterator<Item = (&str, &str)> {
    source.lines().filter_map(|line| {
        let (target, value) = line.split_once('=')?;
        let name = target.split(':').next()?.trim_end();
        let callee = value.split_once('(')?.0.rsplit(['.', '=']).next()?.trim();
        let is_name = !name.is_empty() && name.chars().all(|character| character.is_alphanumeric() || character == '_');
        if is_name { Some((name, callee)) } else { None }
    })
}

/// A function that is an application with no framework.
fn bare_application(source: &str) -> Option<(&'static str, Interface)> {
    ["app", "application"].into_iter().find_map(|name| {
        let has = |start: String| source.lines().any(|line| line.starts_with(&start));
        if has(format!("async def {name}(scope")) {
            Some((name, Interface::Asgi))
        } else if has(format!("def {name}(env")) {
            Some((name, Interface::Wsgi))
        } else {
            None
        }
    })
}

/// The directory that a module is imported from, and its name.
///
/// A directory such as src/ is left out of the name, unless it is a package or the module imports from it as one.
fn module_of(project: &Project, source: &Source) -> Result<(String, String)> {
    let relative = path::below(project.directory, &source.file).unwrap_or(&source.file);
    let dotted = |file: &str| file.trim_end_matches(".py").trim_end_matches("/__init__").replace('/', ".");
    if let Some((first, rest)) = relative.split_once('/') {
        let imports = |start: String| source.text.lines().any(|line| line.trim_start().starts_with(&start));
        let is_package = project.has(&project.own(&format!("{first}/__init__.py")))?
            || ["from {}.", "from {} import", "import {}."].iter().any(|form| imports(form.replace("{}", first)))
            || (!rest.contains('/') && imports("from .".to_owned()));
        if !is_package {
            return Ok((project.own(first), dotted(rest)));
        }
    }
    Ok((project.directory.to_owned(), dotted(relative)))
}
