//! Node apps, handlers, and the sites that Node's tools build.

mod install;
mod manager;
mod manifest;
mod scripts;
mod site;
mod target;
mod workspace;

use self::install::Installation;
use self::manifest::Manifest;
use self::target::Target;
pub(crate) use self::target::handler_files;
use crate::draft::Draft;
use crate::project::{Project, Result};
use crate::{Runtime, path, shell};

/// Where the program that serves a module's export goes in the archive.
const LAUNCHER: &str = ".meitner/serve.mjs";
/// A build that mentions one of these may run the package manager.
const MANAGER_USERS: [&str; 6] = ["pnpm", "pnpx", "yarn", "turbo", "nx", "lerna"];

pub(crate) fn has_build_script(project: &Project) -> Result<bool> {
    Ok(Manifest::read(project, project.directory)?.is_some_and(|manifest| manifest.script("build").is_some()))
}

/// Whether the function has a package.json that only brings tools, such as a formatter.
pub(crate) fn has_only_tools(project: &Project) -> Result<bool> {
    let manifest = Manifest::read(project, project.directory)?;
    Ok(manifest.is_some_and(|manifest| manifest.get("/dependencies").is_none() && manifest.script("build").is_none()))
}

pub(crate) fn draft(project: &Project) -> Result<Draft> {
    // As in Node itself, a directory with no manifest uses the packages of one above it. Its scripts do not count.
    let package = match project.nearest(&["package.json"])? {
        Some(file) => Manifest::read(project, path::split(&file).0)?,
        None => None,
    };
    let own = package.clone().filter(|package| package.directory == project.directory).unwrap_or_default();
    let (mut target, reason) = Target::of(project, &own)?;
    let installation = package.as_ref().map(|package| Installation::of(project, package)).transpose()?;
    let mut draft = Draft::new(project, Runtime::Node, installation.as_ref().map_or(&[], |each| &each.needed));

    let mut builds = builds(project, &own, installation.as_ref());
    if let Target::Command(command) = &mut target
        && project.request.build.is_none()
    {
        let (compiling, rest) = scripts::split_off_build(&own, command);
        builds.extend(compiling.map(|compiling| (own.clone(), compiling)));
        *command = rest;
    }
    if let Some(installation) = &installation {
        installation.add_to(&mut draft, !builds.is_empty() || runs_tools(&target));
    }
    install::add_version_checks(project, package.as_ref(), &mut draft)?;
    for (package, command) in &builds {
        add_build(&mut draft, installation.as_ref(), package, command);
    }
    if own.depends_on("next") && !builds.is_empty() {
        draft
            .steps
            .push(format!("rm -rf {}", shell::search_path("SRC_PKG", &[draft.inside(&project.own(".next/cache"))])));
    }
    draft.reasons.extend(reason);
    add_target(project, &mut draft, &own, target);
    Ok(draft)
}

/// The commands of the build, each with its package: those of the workspace's members that are used, and then its own.
fn builds(project: &Project, own: &Manifest, installation: Option<&Installation>) -> Vec<(Manifest, String)> {
    let used = installation.map(|installation| installation.workspace.used_by(own)).unwrap_or_default();
    let of_member = |member: &Manifest| Some((member.clone(), scripts::command_of(member, "build")?));
    let mut builds: Vec<_> = used.into_iter().filter_map(of_member).collect();
    let command = match &project.request.build {
        Some(command) => Some(scripts::inline(own, command)).filter(|command| !command.trim().is_empty()),
        None => scripts::command_of(own, "build"),
    };
    let mut own = own.clone();
    own.directory = project.directory.to_owned();
    builds.extend(command.map(|command| (own, command)));
    builds
}

/// Whether what serves may need a package that is listed as only for development, such as `tsx`.
fn runs_tools(target: &Target) -> bool {
    let Target::Command(command) = target else { return false };
    let commands = shell::parse(command).unwrap_or_default();
    !matches!(&commands[..], [only] if matches!(only.words()[..], ["node", _]))
}

fn add_build(draft: &mut Draft, installation: Option<&Installation>, package: &Manifest, command: &str) {
    if shell::mentioned(command).any(|word| MANAGER_USERS.contains(&word))
        && let Some(provide) = installation.and_then(|installation| installation.manager.provide())
        && !draft.setup.contains(&provide)
    {
        draft.setup.extend(["log_in".to_owned(), provide]);
    }
    draft.reasons.push(format!("It is built with `{command}`, in {}.", path::describe(&package.directory)));
    let directory = draft.inside(&package.directory);
    let exports = exports("SRC_PKG", &directory, package).join(" ");
    draft.steps.push(format!("(export {exports}; {})", shell::line(["step", &directory, command])));
}

/// What a package manager sets for a script in `directory`, which starts at the one in the variable `root`.
fn exports(root: &str, directory: &str, package: &Manifest) -> Vec<String> {
    let programs: Vec<_> = path::ancestors(directory).map(|above| path::join(above, "node_modules/.bin")).collect();
    let mut exports = vec![format!("PATH={}:\"$PATH\"", shell::search_path(root, &programs))];
    exports.extend(scripts::variables(package));
    exports
}

fn add_target(project: &Project, draft: &mut Draft, own: &Manifest, target: Target) {
    let compiled = target.typescript().map(|file| {
        let output = format!("{}.mjs", file.rsplit_once('.').map_or(file, |(stem, _)| stem));
        install::add_compiler(draft);
        draft.reasons.push(format!("{file} is compiled with esbuild, which does not check types."));
        draft.steps.push("cd \"$SRC_PKG\"".to_owned());
        draft.steps.push(shell::line(["compile", &draft.inside(file), &draft.inside(&output)]));
        output
    });
    let exports = exports("PWD", &draft.directory, own);
    match target {
        Target::Command(command) => draft.serve_command(&exports, &command),
        Target::Entry { file, listens } => {
            let file = compiled.unwrap_or(file);
            let script = format!("./{}", path::below(project.directory, &file).unwrap_or(&file));
            let launcher = "../".repeat(path::ancestors(&draft.directory).count() - 1) + LAUNCHER;
            if listens {
                draft.serve_command(&exports, &shell::line(["node", &script]));
            } else {
                draft.generated.insert(LAUNCHER.to_owned(), include_str!("../../scripts/serve.js").to_owned());
                draft.serve_command(&exports, &shell::line(["node", &launcher, &script]));
            }
        }
        Target::Site { directory, fallback } => {
            draft.reasons.extend(fallback.as_deref().map(crate::site::fallback_reason));
            draft.serve_site(&directory, fallback);
        }
        Target::Handler { name, typescript } => match typescript.zip(compiled) {
            Some((file, output)) if file.ends_with(name.trim_start_matches("./")) => {
                draft.serve_handler(path::below(project.directory, &output).unwrap_or(&output));
            }
            _ => draft.serve_handler(&name),
        },
    }
}
