//! Turns the scripts of a package.json into plain commands.
//!
//! A package manager takes a while to start, does not pass every signal on, and may not be where the app runs.

use super::manifest::Manifest;
use crate::shell::{self, Simple};

/// How deep scripts may call each other before they are left to the package manager.
const MAX_DEPTH: usize = 4;
/// How many commands a script may expand to.
const MAX_COMMANDS: usize = 32;

/// The command that does what `npm run NAME` does, with its `pre` and `post` scripts.
pub(super) fn command_of(manifest: &Manifest, name: &str) -> Option<String> {
    let script = manifest.script(name)?;
    if let Some(commands) = expand_script(manifest, name, 0) {
        return Some(shell::chain(&commands));
    }
    let with_hooks = with_hooks(manifest, name);
    if let [_] = with_hooks[..] {
        return Some(script.to_owned());
    }
    Some(with_hooks.iter().map(|script| shell::line(["sh", "-c", script])).collect::<Vec<_>>().join(" && "))
}

/// `command`, with the scripts that it calls in place of the calls, where that is safe.
pub(super) fn inline(manifest: &Manifest, command: &str) -> String {
    let commands = shell::parse(command).unwrap_or_default();
    if let [only] = &commands[..]
        && only.variables.is_empty()
        && let Some(command) = called_script(only).and_then(|name| command_of(manifest, name))
    {
        return command;
    }
    expand(manifest, command, 0).map_or_else(|| command.to_owned(), |commands| shell::chain(&commands))
}

/// Splits a server's command into the compiling that it begins with, which belongs in the build, and the rest.
pub(super) fn split_off_build(manifest: &Manifest, command: &str) -> (Option<String>, String) {
    let commands = shell::parse(command).unwrap_or_default();
    let build = expand_script(manifest, "build", 0).unwrap_or_default();
    let is_build = |command: &&Simple| command.program() == "tsc" || build.contains(command);
    let count = commands.iter().take_while(is_build).count();
    if count == 0 || count == commands.len() {
        return (None, command.to_owned());
    }
    let further: Vec<_> = commands[..count].iter().filter(|command| !build.contains(command)).cloned().collect();
    (Some(shell::chain(&further)).filter(|chain| !chain.is_empty()), shell::chain(&commands[count..]))
}

/// The variables that npm gives to scripts and apps commonly read, as assignments.
pub(super) fn variables(manifest: &Manifest) -> Vec<String> {
    let assignment =
        |field: &str| Some(format!("npm_package_{field}={}", shell::quote(manifest.text(&format!("/{field}"))?)));
    ["name", "version"].into_iter().filter_map(assignment).collect()
}

fn with_hooks<'a>(manifest: &'a Manifest, name: &str) -> Vec<&'a str> {
    ["pre", "", "post"].iter().filter_map(|prefix| manifest.script(&format!("{prefix}{name}"))).collect()
}

fn expand_script(manifest: &Manifest, name: &str, depth: usize) -> Option<Vec<Simple>> {
    manifest.script(name)?;
    let scripts = with_hooks(manifest, name);
    let mut commands = Vec::new();
    for script in &scripts {
        commands.extend(expand(manifest, script, depth)?);
    }
    // Each script has a shell of its own, so what one does to its shell must not reach the next.
    let stands_alone = depth == 0 && scripts.len() == 1;
    Some(commands).filter(|commands| stands_alone || !commands.iter().any(changes_shell))
}

fn expand(manifest: &Manifest, command: &str, depth: usize) -> Option<Vec<Simple>> {
    let mut expanded: Vec<Simple> = Vec::new();
    for mut command in shell::parse(command)? {
        // After a `cd`, a name means another package's script.
        let may_expand = depth < MAX_DEPTH
            && expanded.len() < MAX_COMMANDS
            && !expanded.iter().any(|earlier| earlier.program() == "cd");
        if may_expand
            && let Some(mut inner) = called_script(&command).and_then(|name| expand_script(manifest, name, depth + 1))
        {
            for each in &mut inner {
                each.variables.splice(..0, command.variables.iter().cloned());
            }
            expanded.extend(inner);
            continue;
        }
        if let ["npx", program, ..] = command.words()[..]
            && manifest.depends_on(program)
        {
            command.words.remove(0);
        }
        expanded.push(command);
    }
    Some(expanded)
}

fn changes_shell(command: &Simple) -> bool {
    ["cd", "export", "set", "unset", ".", "exec", "exit"].contains(&command.program())
}

/// The name of the script that a command runs with no arguments.
fn called_script(command: &Simple) -> Option<&str> {
    match command.words()[..] {
        ["npm" | "pnpm" | "yarn", "run" | "run-script", name] | ["npm", name @ "start"] => Some(name),
        ["pnpm" | "yarn", name] if name != "install" => Some(name),
        _ => None,
    }
}
