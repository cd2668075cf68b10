//! Go modules, which are compiled to static programs.

use crate::draft::{Draft, Install};
use crate::project::{Project, Result};
use crate::shell::Simple;
use crate::{Error, Runtime, Serve, Written, path, shell, text};

/// How far below the function's directory a main package is looked for.
const SEARCH_DEPTH: usize = 3;
/// Among several main packages, the server is the one with the first of these names.
const SERVER_NAMES: [&str; 5] = ["server", "web", "api", "app", "serve"];

/// What a go.mod says.
struct Module {
    directory: String,
    /// The name of the program that its own directory compiles to.
    program: String,
    version: Option<String>,
    /// The directories of the repository that stand in for modules.
    replacements: Vec<String>,
}

pub(crate) fn draft(project: &Project) -> Result<Draft> {
    let module = Module::read(project)?;
    let needed = [&module.replacements[..], std::slice::from_ref(&module.directory)].concat();
    let mut draft = Draft::new(project, Runtime::Go, &needed);
    if let Some(version) = &module.version {
        draft.reasons.push(format!("go.mod asks for Go {version}; the build fails if its Go is older."));
    }
    module.prepare(project, &mut draft)?;
    draft.setup.push(draft.enter(project.directory));
    let has_own_build = draft.run_written_build(project);
    let exports = [format!("PATH={}:\"$PATH\"", shell::search_path("PWD", &[path::join(&draft.directory, "bin")]))];
    match &project.serve {
        Some(Written::Static(directory)) => draft.serve_site(&project.resolve(project.directory, directory)?, None),
        Some(Written::Handler(handler)) if has_own_build => draft.serve_handler(handler),
        Some(Written::Handler(handler)) => {
            let file = format!("{}.go", handler.rsplit_once('.').map_or(handler.as_str(), |(stem, _)| stem));
            let file = project.resolve(project.directory, &file)?;
            let package = if project.has(&file)? {
                path::split(&file).0.to_owned()
            } else {
                project.resolve(project.directory, handler)?
            };
            compile(project, &mut draft, &package, "bin/handler");
            draft.serve = Serve::Handler(path::join(&draft.directory, "bin/handler"));
        }
        Some(Written::Run(command)) => {
            let command = match replace_go_run(project, &mut draft, command)? {
                Some(replaced) => replaced,
                None if has_own_build => command.clone(),
                None => {
                    compile_for(project, &module, &mut draft, command)?;
                    command.clone()
                }
            };
            draft.serve_command(&exports, &command);
        }
        None => {
            let package = server_package(project, &module)?;
            let program = format!("bin/{}", module.program_of(&package));
            compile(project, &mut draft, &package, &program);
            draft.serve_command(&exports, &shell::quote(&program));
        }
    }
    Ok(draft)
}

impl Module {
    fn read(project: &Project) -> Result<Self> {
        let file = project.nearest(&["go.mod"])?.ok_or_else(|| Error::Undecided {
            message: format!("there is no go.mod in or above {}", path::describe(project.directory)),
            hint: "run `go mod init app` and `go mod tidy`, and commit what they write".to_owned(),
        })?;
        let directory = path::split(&file).0.to_owned();
        let mut module = Self { directory, program: "app".to_owned(), version: None, replacements: Vec::new() };
        for line in project.text(&file)?.lines() {
            let code = line.split("//").next().unwrap_or_default();
            match code.split_whitespace().map(|word| word.trim_matches('"')).collect::<Vec<_>>()[..] {
                ["module", name] => {
                    let is_version =
                        |part: &&str| part.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
                    module.program = name.rsplit('/').find(|part| !is_version(part)).unwrap_or(name).to_owned();
                }
                ["go", version] => module.version = Some(version.to_owned()),
                [.., "=>", target] if target.starts_with('.') => {
                    module.replacements.push(project.resolve(&module.directory, target)?);
                }
                _ => {}
            }
        }
        Ok(module)
    }

    fn program_of<'a>(&'a self, package: &'a str) -> &'a str {
        if package == self.directory { &self.program } else { path::split(package).1 }
    }

    /// Adds the step that downloads and compiles the modules, unless a workspace decides which they are.
    fn prepare(&self, project: &Project, draft: &mut Draft) -> Result<()> {
        if let Some(file) = project.first(&self.directory, &["go.work"])? {
            draft.reasons.push(format!("Modules are not kept from one change to the next, because there is {file}."));
            return Ok(());
        }
        let mut files = Vec::new();
        for directory in self.replacements.iter().chain([&self.directory]) {
            files.extend(project.existing(directory, &["go.mod", "go.sum"])?);
        }
        let vendor = path::join(&self.directory, "vendor");
        let step = if project.has(&path::join(&vendor, "modules.txt"))? {
            files.push(vendor);
            "prepare_vendored_modules"
        } else {
            "prepare_modules"
        };
        let steps = vec![draft.enter(&self.directory), step.to_owned()];
        draft.install = Some(Install { files, steps, directories: vec![".meitner/go".to_owned()], needs_source: None });
        draft.setup.push("use_kept_caches".to_owned());
        Ok(())
    }
}

/// Adds the step that compiles `package` of the repository to `program` in the function's directory.
fn compile(project: &Project, draft: &mut Draft, package: &str, program: &str) {
    draft.reasons.push(format!("The main package in {} is compiled to {program}.", path::describe(package)));
    draft.steps.push(draft.enter(package));
    draft.steps.push(shell::line(["compile", ".", &draft.inside(&project.own(program))]));
}

/// Turns `go run PACKAGE ARGUMENTS` into a step of the build and a command, as there is no compiler where the app runs.
fn replace_go_run(project: &Project, draft: &mut Draft, command: &str) -> Result<Option<String>> {
    let commands = shell::parse(command).unwrap_or_default();
    let [Simple { variables, words }] = &commands[..] else { return Ok(None) };
    let [go, run, target, rest @ ..] = &words[..] else { return Ok(None) };
    if go != "go" || run != "run" || target.starts_with('-') {
        return Ok(None);
    }
    let package = if target.ends_with(".go") { path::split(target).0 } else { target };
    compile(project, draft, &project.resolve(project.directory, package)?, "bin/server");
    let arguments = rest.iter().skip_while(|word| word.ends_with(".go")).cloned();
    let words = ["bin/server".to_owned()].into_iter().chain(arguments).collect();
    Ok(Some(shell::chain(&[Simple { variables: variables.clone(), words }])))
}

/// Compiles what `command` runs. That is in bin/, as on Heroku, unless it names a file that is not there.
fn compile_for(project: &Project, module: &Module, draft: &mut Draft, command: &str) -> Result<()> {
    let packages = main_packages(project)?;
    let commands = shell::parse(command).unwrap_or_default();
    if let [only] = &commands[..]
        && only.program().contains('/')
        && let Some(program) = path::resolve("", only.program())
        && !project.has(&project.own(&program))?
    {
        let named = packages.iter().find(|package| module.program_of(package) == path::split(&program).1);
        let package = match named {
            Some(package) => package.clone(),
            None => server_package(project, module)?,
        };
        compile(project, draft, &package, &program);
        return Ok(());
    }
    for package in &packages {
        compile(project, draft, package, &format!("bin/{}", module.program_of(package)));
    }
    Ok(())
}

fn main_packages(project: &Project) -> Result<Vec<String>> {
    let mut packages = Vec::new();
    for directory in project.directories(project.directory, SEARCH_DEPTH)? {
        let names = project.file_names(&directory)?;
        let is_other_module = directory != project.directory && names.iter().any(|name| name == "go.mod");
        for name in names.iter().filter(|name| !is_other_module && name.ends_with(".go") && !name.ends_with("_test.go"))
        {
            let source = project.text(&path::join(&directory, name))?;
            let mut lines = text::meaningful_lines(&source);
            let clause = lines.find(|line| line.starts_with("package ") || line.starts_with("//go:build ignore"));
            match clause.and_then(|line| line.strip_prefix("package ")?.split_whitespace().next()) {
                Some("main") if source.contains("func main(") => packages.push(directory.clone()),
                Some("main") | None => continue,
                Some(_) => {}
            }
            break;
        }
    }
    Ok(packages)
}

/// The main package in the function's directory, else the only one, else the one that is named like a server.
fn server_package(project: &Project, module: &Module) -> Result<String> {
    let packages = main_packages(project)?;
    let named = |name: &str| packages.iter().find(|package| module.program_of(package) == name);
    let found = match &packages[..] {
        [only] => Some(only),
        [first, ..] if first == project.directory => Some(first),
        _ => SERVER_NAMES.into_iter().chain([module.program.as_str()]).find_map(named),
    };
    found.cloned().ok_or_else(|| {
        let example =
            packages.first().and_then(|package| path::below(project.directory, package)).unwrap_or("cmd/server");
        let message = if packages.is_empty() {
            format!("there is no main package in {}", path::describe(project.directory))
        } else {
            format!("any of these main packages may be the server: {}", packages.join(", "))
        };
        Error::Undecided { message, hint: format!("name it in meitner.yaml, as in `run: go run ./{example}`") }
    })
}
