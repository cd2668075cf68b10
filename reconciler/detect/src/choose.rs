//! Chooses the language of a function.

use crate::draft::Draft;
use crate::project::{Project, Result};
use crate::{Error, Runtime, Written, binary, go, node, path, python, shell, site};

/// The files that mark a language's project. Node comes last, as apps in the others use it for their assets.
const MANIFESTS: [(&str, Runtime); 7] = [
    ("go.mod", Runtime::Go),
    ("manage.py", Runtime::Python),
    ("requirements.txt", Runtime::Python),
    ("pyproject.toml", Runtime::Python),
    ("Pipfile", Runtime::Python),
    ("setup.py", Runtime::Python),
    ("package.json", Runtime::Node),
];

/// The files that mark a project in a language that has no runtime here.
const OTHER_MANIFESTS: [&str; 7] =
    ["Cargo.toml", "Gemfile", "composer.json", "pom.xml", "build.gradle", "mix.exs", "deno.json"];

/// The scripts that are an app with no manifest.
const LOOSE_SCRIPTS: [(&str, Runtime); 8] = [
    ("main.go", Runtime::Go),
    ("app.py", Runtime::Python),
    ("main.py", Runtime::Python),
    ("server.py", Runtime::Python),
    ("server.js", Runtime::Node),
    ("server.mjs", Runtime::Node),
    ("server.cjs", Runtime::Node),
    ("server.ts", Runtime::Node),
];

/// A runtime that may be meant, and the sign of it.
type Candidate = (Runtime, String);

/// Makes the draft of the function's language.
pub(crate) fn draft(project: &Project) -> Result<Draft> {
    if let Some(Written::Static(directory)) = &project.serve
        && !is_built(project)?
    {
        return site::written(project, directory);
    }
    if let Some(runtime) = project.request.runtime {
        return draft_of(project, (runtime, "meitner.yaml says so".to_owned()));
    }
    let candidate = match &project.serve {
        None => return detect_app(project),
        Some(Written::Handler(handler)) => of_handler(project, handler)?,
        Some(Written::Run(command)) => of_command(project, command)?,
        Some(Written::Static(_)) => match &project.request.build {
            Some(command) => of_command(project, command)?,
            None => (Runtime::Node, format!("{} has a `build` script", project.own("package.json"))),
        },
    };
    draft_of(project, candidate)
}

fn is_built(project: &Project) -> Result<bool> {
    match &project.request.build {
        Some(command) => Ok(!command.trim().is_empty()),
        None => node::has_build_script(project),
    }
}

fn draft_of(project: &Project, (runtime, sign): Candidate) -> Result<Draft> {
    let mut draft = match runtime {
        Runtime::Node => node::draft(project),
        Runtime::Python => python::draft(project),
        Runtime::Go => go::draft(project),
        Runtime::Binary => binary::draft(project),
    }?;
    draft.reasons.insert(0, format!("The runtime is {runtime}, because {sign}."));
    Ok(draft)
}

/// With nothing written, the first language that finds a server wins.
fn detect_app(project: &Project) -> Result<Draft> {
    let mut candidates = marked(project, &MANIFESTS)?;
    if candidates.is_empty() {
        candidates = marked(project, &LOOSE_SCRIPTS)?;
    }
    let mut first_error = None;
    for candidate in candidates.iter().cloned() {
        match draft_of(project, candidate) {
            Err(error @ Error::Undecided { .. }) => first_error = first_error.or(Some(error)),
            decided => return decided,
        }
    }
    // The pages of a server that was not understood are not the app, and its source must not be published.
    let has_only_tools =
        candidates.iter().all(|(runtime, _)| *runtime == Runtime::Node) && node::has_only_tools(project)?;
    let other = project.first(project.directory, &OTHER_MANIFESTS)?;
    if (candidates.is_empty() || has_only_tools)
        && other.is_none()
        && let Some(draft) = site::detect(project)?
    {
        return Ok(draft);
    }
    // A Hugo site's go.mod and package.json only bring its theme and its tools.
    site::refuse_hugo(project)?;
    if let Some(error) = first_error {
        return Err(error);
    }
    if let Some(other) = other {
        return Err(Error::Undecided {
            message: format!(
                "{other} belongs to a language that has no runtime: there are node, python, go and binary"
            ),
            hint: "in meitner.yaml, name an Environment of yours as `runtime`, or the files to serve as `static`"
                .into(),
        });
    }
    match draft_of(project, (Runtime::Node, "a script there is a server".to_owned())) {
        Err(Error::Undecided { .. }) => Err(no_app(project)?),
        decided => decided,
    }
}

fn no_app(project: &Project) -> Result<Error> {
    let mut apps = Vec::new();
    for directory in project.directories(project.directory, 2)?.into_iter().skip(1) {
        if project.first(&directory, &MANIFESTS.map(|(name, _)| name))?.is_some() {
            apps.push(directory);
        }
    }
    let hint = match apps.first() {
        Some(first) => format!(
            "there may be apps in {}; name each in meitner.yaml, as in `functions: {{app: {{path: {first}, routes: [\"/*\"]}}}}`",
            apps[..apps.len().min(5)].join(", ")
        ),
        None => {
            "in meitner.yaml, give the function a server's command as `run`, a `handler`, or a directory as `static`"
                .into()
        }
    };
    let place = path::describe(project.directory);
    let signs = "package.json, requirements.txt, pyproject.toml, go.mod, Procfile or index.html";
    Ok(Error::NoApp { message: format!("no app was found in {place}: it has no {signs}"), hint })
}

/// The runtimes that have one of their `signs` in the function's directory.
fn marked(project: &Project, signs: &[(&str, Runtime)]) -> Result<Vec<Candidate>> {
    let names = project.file_names(project.directory)?;
    let present = signs.iter().filter(|(sign, _)| names.iter().any(|name| name == sign));
    let mut found: Vec<_> =
        present.map(|(sign, runtime)| (*runtime, format!("there is {}", project.own(sign)))).collect();
    found.dedup_by_key(|(runtime, _)| *runtime);
    Ok(found)
}

fn of_command(project: &Project, command: &str) -> Result<Candidate> {
    let by_program = shell::mentioned(command).find_map(|word| {
        let runtime = match word {
            "node" | "npm" | "npx" | "pnpm" | "yarn" | "tsx" | "next" | "vite" => Runtime::Node,
            "python" | "python3" | "uv" | "gunicorn" | "uvicorn" | "hypercorn" | "daphne" | "flask" | "fastapi" => {
                Runtime::Python
            }
            "go" => Runtime::Go,
            _ => return None,
        };
        Some((runtime, format!("its command runs `{word}`")))
    });
    let by_files = marked(project, &MANIFESTS)?.into_iter().chain(marked(project, &LOOSE_SCRIPTS)?).next();
    Ok(by_program.or(by_files).unwrap_or((Runtime::Binary, "there is no sign of Node, Python or Go".to_owned())))
}

/// A handler's language is that of its file.
fn of_handler(project: &Project, handler: &str) -> Result<Candidate> {
    let stem = handler.rsplit_once('.').map_or(handler, |(stem, _)| stem);
    let module = stem.replace('.', "/");
    let files = [
        (Runtime::Node, node::handler_files(handler)),
        (Runtime::Python, vec![format!("{stem}.py"), format!("{module}.py"), format!("{module}/__init__.py")]),
        (Runtime::Go, vec![format!("{stem}.go"), format!("{handler}/main.go")]),
        (Runtime::Binary, vec![handler.to_owned()]),
    ];
    for (runtime, names) in files {
        for name in names {
            let file = project.resolve(project.directory, &name)?;
            if project.has(&file)? {
                return Ok((runtime, format!("the handler is in {file}")));
            }
        }
    }
    // A build may make the file.
    match &project.request.build {
        Some(command) => of_command(project, command),
        None if node::has_build_script(project)? => {
            Ok((Runtime::Node, format!("there is {}", project.own("package.json"))))
        }
        None => Err(Error::Undecided {
            message: format!("{} has no file for the handler {handler}", path::describe(project.directory)),
            hint:
                "write `handler` as file.export, such as `report.main` for `main` in report.py, report.js or report.ts"
                    .into(),
        }),
    }
}
