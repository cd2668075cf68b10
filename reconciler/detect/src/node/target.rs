//! Decides what serves in a Node package.

use super::manifest::Manifest;
use super::scripts;
use super::site::{self, Site};
use crate::project::{Project, Result};
use crate::{Error, Written, path};

const SCRIPT_EXTENSIONS: [&str; 6] = ["js", "mjs", "cjs", "ts", "mts", "tsx"];
/// Where a server usually is, with no extension.
const ENTRY_NAMES: [&str; 9] =
    ["server", "index", "app", "main", "src/server", "src/index", "src/app", "src/main", "api/index"];
/// The commands of the frameworks that need no `start` script, by package.
const FRAMEWORK_COMMANDS: [(&str, &str); 7] = [
    ("next", "next start"),
    ("nuxt", "node .output/server/index.mjs"),
    ("nitro", "node .output/server/index.mjs"),
    ("nitropack", "node .output/server/index.mjs"),
    ("@sveltejs/adapter-node", "node build/index.js"),
    ("@astrojs/node", "node dist/server/entry.mjs"),
    ("@nestjs/cli", "node dist/main"),
];
/// What a script contains if it starts a server.
const LISTENING: [&str; 2] = [".listen(", "serve("];
/// What a script contains if it makes something that can serve.
const SERVING: [&str; 8] = ["express", "hono", "fastify", "Fastify", "koa", "createServer", "fetch", "(req"];

/// What serves. Paths start at the repository's root.
pub(super) enum Target {
    Command(String),
    /// A script that is a server, or only exports one.
    Entry {
        file: String,
        listens: bool,
    },
    Site {
        directory: String,
        fallback: Option<String>,
    },
    /// A handler, with its file if that is TypeScript.
    Handler {
        name: String,
        typescript: Option<String>,
    },
}

impl Target {
    /// What serves, and the reason if it was detected.
    pub fn of(project: &Project, manifest: &Manifest) -> Result<(Self, Option<String>)> {
        let written = match &project.serve {
            None => return Self::detect(project, manifest).map(|(target, reason)| (target, Some(reason))),
            Some(Written::Run(command)) => Self::Command(scripts::inline(manifest, command)),
            Some(Written::Static(directory)) => Self::Site {
                directory: project.resolve(project.directory, directory)?,
                fallback: Site::of(project, manifest)?.and_then(|site| site.fallback),
            },
            Some(Written::Handler(name)) => {
                let file = project.first(project.directory, &handler_files(name.trim_start_matches("./")))?;
                Self::Handler { name: name.clone(), typescript: file.filter(|file| is_typescript(file)) }
            }
        };
        Ok((written, None))
    }

    /// The file that must be compiled to JavaScript.
    pub fn typescript(&self) -> Option<&str> {
        match self {
            Self::Entry { file, .. } if is_typescript(file) => Some(file),
            Self::Handler { typescript, .. } => typescript.as_deref(),
            _ => None,
        }
    }

    fn detect(project: &Project, manifest: &Manifest) -> Result<(Self, String)> {
        // Nest's `start` compiles the app again.
        let compiles = manifest.script("start").is_some_and(|script| script.starts_with("nest start"));
        let name = if compiles && manifest.script("start:prod").is_some() { "start:prod" } else { "start" };
        // Astro's template has its development server as `start`, for sites and servers alike.
        let start = scripts::command_of(manifest, name).filter(|command| !command.starts_with("astro dev"));
        let is_built = manifest.script("build").is_some() || project.request.build.is_some();
        let site = if is_built { Site::of(project, manifest)? } else { None };
        let of_site = |Site { generator, output, fallback }| {
            let directory = project.resolve(project.directory, &output)?;
            let reason = format!("It is a static site, which {generator} builds into {}.", path::describe(&directory));
            Ok((Self::Site { directory, fallback }, reason))
        };
        if let Some(command) = start {
            return match site {
                Some(site) if site::is_preview(&command) => of_site(site),
                _ => Ok((
                    Self::Command(command.clone()),
                    format!("It starts with `{command}`, from the `{name}` script."),
                )),
            };
        }
        let entry = Self::entry(project, manifest)?;
        let framework = FRAMEWORK_COMMANDS.iter().find(|(package, _)| manifest.depends_on(package));
        match (site, framework, entry) {
            // The scripts of a site are for the browser, unless one listens.
            (Some(site), _, None | Some((_, false))) => of_site(site),
            (_, Some((package, command)), _) => Ok((
                Self::Command((*command).to_owned()),
                format!("It starts with `{command}`, as it depends on {package}."),
            )),
            (_, None, Some((file, listens))) => {
                let reason = format!(
                    "There is no `start` script, and {file} {} a server.",
                    if listens { "starts" } else { "exports" }
                );
                Ok((Self::Entry { file, listens }, reason))
            }
            (None, None, None) if project.has(&project.own("server.js"))? => {
                let reason = "There is no `start` script, so it starts with `node server.js`, as `npm start` does.";
                Ok((Self::Command("node server.js".to_owned()), reason.to_owned()))
            }
            (None, None, None) => Err(undecided(project, manifest)),
        }
    }

    /// The script that is the server, and whether it listens by itself. One that does comes first.
    fn entry(project: &Project, manifest: &Manifest) -> Result<Option<(String, bool)>> {
        let main = manifest.text("/main").and_then(|main| path::resolve("", main));
        let usual =
            ENTRY_NAMES.iter().flat_map(|name| SCRIPT_EXTENSIONS.map(|extension| format!("{name}.{extension}")));
        let mut exporting = None;
        for file in project.existing(project.directory, &main.into_iter().chain(usual).collect::<Vec<_>>())? {
            let source = project.text(&file)?;
            let calls = |call: &&str| source.match_indices(*call).any(|(at, _)| !source[..at].ends_with("ob"));
            if LISTENING.iter().any(calls) {
                return Ok(Some((file, true)));
            }
            let exports = source.contains("export ") || source.contains("exports");
            if exporting.is_none() && exports && SERVING.iter().any(|sign| source.contains(sign)) {
                exporting = Some((file, false));
            }
        }
        // A page's own script may export anything.
        Ok(if project.has(&project.own("index.html"))? && manifest.get("/dependencies").is_none() {
            None
        } else {
            exporting
        })
    }
}

fn undecided(project: &Project, manifest: &Manifest) -> Error {
    let file = project.own("package.json");
    let message = if manifest.script("start").is_some() {
        format!("the `start` script of {file} runs a development server")
    } else {
        format!("{file} has no `start` script, and no script beside it is a server")
    };
    let hint = if manifest.depends_on("@sveltejs/adapter-auto") {
        "SvelteKit's adapter-auto builds only for certain hosts: use @sveltejs/adapter-node or @sveltejs/adapter-static"
    } else if manifest.depends_on("astro") {
        "an Astro app that renders on the server needs the adapter @astrojs/node, with `mode: \"standalone\"`"
    } else if manifest.get("/workspaces").is_some() || manifest.depends_on("turbo") {
        "in meitner.yaml, give each app of the workspace a function, with its directory as `path`"
    } else {
        "add a `start` script, or write in meitner.yaml a server's command as `run`, or the built site's directory as `static`"
    };
    Error::Undecided { message, hint: hint.to_owned() }
}

/// The files that a handler may be in.
pub(crate) fn handler_files(handler: &str) -> Vec<String> {
    match handler.rsplit_once('.') {
        Some((_, extension)) if SCRIPT_EXTENSIONS.contains(&extension) => vec![handler.to_owned()],
        split => {
            let stem = split.map_or(handler, |(stem, _)| stem);
            SCRIPT_EXTENSIONS.map(|extension| format!("{stem}.{extension}")).into()
        }
    }
}

fn is_typescript(file: &str) -> bool {
    [".ts", ".mts", ".tsx"].iter().any(|extension| file.ends_with(extension))
}
