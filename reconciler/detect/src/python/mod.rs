//! Python apps and handlers.

mod app;
mod django;
mod install;

use self::app::{App, Interface};
use self::django::Django;
use self::install::Installation;
use crate::draft::Draft;
use crate::project::{Project, Result};
use crate::{Error, PYTHON_PACKAGES, Runtime, Written, path, shell};

/// The servers that are installed for an app that runs one and does not list it.
const SERVERS: [&str; 2] = ["uvicorn", "gunicorn"];
/// The scripts that may start a server by themselves, and what they contain if they do.
const SCRIPTS: [&str; 3] = ["main.py", "app.py", "server.py"];
const LISTENING: [&str; 6] = ["serve_forever(", "serve(", "run_app(", "uvicorn.run(", "app.run(", ".listen("];

/// Idle connections stay open for longer than the router keeps them. Only the router reaches a server, so its
/// X-Forwarded headers are trusted.
const UVICORN_OPTIONS: &str =
    r#"--host "${HOST:-0.0.0.0}" --port "$PORT" --forwarded-allow-ips '*' --timeout-keep-alive 120"#;
const GUNICORN_OPTIONS: &str = r#"--bind "${HOST:-0.0.0.0}:$PORT" --forwarded-allow-ips '*'"#;
/// For an app with no gunicorn.conf.py. The function's own timeout applies.
const GUNICORN_DEFAULTS: &str = "--threads 16 --timeout 0 --keep-alive 120";

pub(crate) fn draft(project: &Project) -> Result<Draft> {
    let installation = Installation::of(project)?;
    let mut draft = Draft::new(project, Runtime::Python, &[&installation.files[..], &installation.local[..]].concat());
    let is_server = matches!(project.serve, None | Some(Written::Run(_)));
    let django = if is_server { Django::find(project)? } else { None };
    let mut import_roots = vec![project.directory.to_owned()];
    let command = match &project.serve {
        None => detect_command(project, &mut draft, django.as_ref(), &mut import_roots)?,
        Some(Written::Run(command)) => without_uv(command),
        Some(_) => String::new(),
    };
    import_roots.extend(project.existing(project.directory, &["src"])?);

    let servers: Vec<_> =
        SERVERS.into_iter().filter(|server| shell::mentioned(&command).any(|word| word == *server)).collect();
    installation.add_to(project, &mut draft, &servers)?;
    draft.setup.push(format!("export {}", exports("SRC_PKG", &draft, &import_roots).join(" ")));
    let has_own_build = draft.run_written_build(project);
    if let Some(django) = &django {
        if !has_own_build && django.collects_static_files() {
            collect_static_files(&mut draft, django);
        }
        draft.warnings.extend(django.hosts_warning());
    }
    // Bytecode alone is no reason to build, as a build would delay every change.
    if !draft.steps.is_empty() && !matches!(project.serve, Some(Written::Static(_))) {
        draft.steps.push("compile_app".to_owned());
    }
    match &project.serve {
        Some(Written::Handler(handler)) => draft.serve_handler(handler),
        Some(Written::Static(directory)) => draft.serve_site(&project.resolve(project.directory, directory)?, None),
        Some(Written::Run(_)) | None => draft.serve_command(&exports("PWD", &draft, &import_roots), &command),
    }
    Ok(draft)
}

/// The variables with which Python finds the app and its dependencies, below the directory in the variable `root`.
fn exports(root: &str, draft: &Draft, import_roots: &[String]) -> Vec<String> {
    let installed = [PYTHON_PACKAGES.to_owned(), format!("{PYTHON_PACKAGES}/.server")];
    let mut modules = Vec::new();
    // The package's root is there for what the function includes.
    let own = import_roots.iter().map(|directory| draft.inside(directory)).chain([String::new()]);
    let generated = draft.generated.keys().map(|file| path::split(file).0.to_owned());
    for directory in own.chain(installed.clone()).chain(generated) {
        if !modules.contains(&directory) {
            modules.push(directory);
        }
    }
    vec![
        format!("PYTHONPATH={}", shell::search_path(root, &modules)),
        format!("PATH={}:\"$PATH\"", shell::search_path(root, &installed.map(|directory| directory + "/bin"))),
        "PYTHONUNBUFFERED=1".to_owned(),
    ]
}

/// A command as it runs where the dependencies are installed already, and Python may only be `python3`.
fn without_uv(command: &str) -> String {
    let Some(mut commands) = shell::parse(command) else { return command.to_owned() };
    for command in &mut commands {
        if matches!(command.words()[..], ["uv" | "poetry", "run", program, ..] if !program.starts_with('-')) {
            command.words.drain(..2);
        }
        if command.program() == "python" {
            command.words[0].push('3');
        } else if command.program().ends_with(".py") && !command.program().contains('/') {
            command.words.insert(0, "python3".to_owned());
        }
    }
    shell::chain(&commands)
}

/// The command that serves the project's application. The directory that it is imported from joins `import_roots`.
fn detect_command(
    project: &Project,
    draft: &mut Draft,
    django: Option<&Django>,
    import_roots: &mut Vec<String>,
) -> Result<String> {
    let found = match django {
        Some(django) => Some((django.app(), Some("django"))),
        None => App::find(project)?,
    };
    let Some((app, framework)) = found else { return script_command(project, draft) };
    if let Some(framework) = framework
        && project.nearest(&install::MANIFESTS)?.is_none()
    {
        return Err(Error::Undecided {
            message: format!(
                "the app uses {framework}, and no requirements.txt or pyproject.toml lists its dependencies"
            ),
            hint: format!("run `pip freeze > requirements.txt`, or write that file with the line `{framework}`"),
        });
    }
    import_roots.insert(0, app.import_root.clone());
    draft.reasons.push(app.reason.clone());
    let App { module, name, .. } = &app;
    if app.interface == Interface::Asgi {
        draft.reasons.push("It is served by uvicorn, which is installed if the app does not list it.".to_owned());
        if django.is_some_and(|django| django.has_static_files() && !django.uses_whitenoise()) {
            draft.warnings.push("Django serves no static files under ASGI: add WhiteNoise".to_owned());
        }
        let factory = if app.is_factory { " --factory" } else { "" };
        return Ok(format!(
            "python3 -m uvicorn {UVICORN_OPTIONS}{factory} {}",
            shell::quote(&format!("{module}:{name}"))
        ));
    }
    draft.reasons.push("It is served by gunicorn, which is installed if the app does not list it.".to_owned());
    let mut gunicorn = format!("python3 -m gunicorn {GUNICORN_OPTIONS}");
    if !project.has(&project.own("gunicorn.conf.py"))? {
        gunicorn = format!("{gunicorn} {GUNICORN_DEFAULTS}");
    }
    if django.is_some_and(|django| django.has_static_files() && !django.uses_whitenoise()) {
        draft.reasons.push("Its static files are served too, at STATIC_URL.".to_owned());
        draft.generated.insert(
            ".meitner/meitner_django.py".to_owned(),
            include_str!("../../scripts/meitner_django.py").to_owned(),
        );
        let application = shell::quote(&format!("{module}.{name}"));
        return Ok(format!("MEITNER_WSGI_APPLICATION={application} {gunicorn} meitner_django:application"));
    }
    Ok(format!("{gunicorn} {}", shell::quote(&format!("{module}:{name}{}", if app.is_factory { "()" } else { "" }))))
}

/// The command of a script that starts a server by itself.
fn script_command(project: &Project, draft: &mut Draft) -> Result<String> {
    for name in SCRIPTS {
        let source = project.text(&project.own(name))?;
        if LISTENING.iter().any(|call| source.contains(call)) {
            draft.reasons.push(format!("{} starts a server.", project.own(name)));
            return Ok(format!("python3 {name}"));
        }
    }
    Err(Error::Undecided {
        message: format!("no ASGI or WSGI application was found in {}", path::describe(project.directory)),
        hint: "write the server's command in meitner.yaml, as in `run: uvicorn shop.web:app --port $PORT`".to_owned(),
    })
}

fn collect_static_files(draft: &mut Draft, django: &Django) {
    let command = "python3 manage.py collectstatic --noinput";
    let advice = format!("if the settings need variables, write in meitner.yaml: build: SECRET_KEY=unused {command}");
    draft.reasons.push("Its static files are collected in the build, as the settings have STATIC_ROOT.".to_owned());
    let step = shell::line(["step", &draft.inside(&django.directory), command]);
    draft.steps.push(format!("{step} || {}", shell::line(["fail", &format!("collectstatic failed; {advice}")])));
}
