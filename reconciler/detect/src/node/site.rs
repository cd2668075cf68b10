//! The tools that build static sites, and where each leaves its files.

use serde_json::Value;

use super::manifest::Manifest;
use crate::project::{Project, Result};
use crate::{path, shell, text};

/// A tool that builds a site.
struct Generator {
    name: &'static str,
    package: &'static str,
    /// The directory that it writes, unless its configuration names another.
    output: &'static str,
    /// Its configuration file with no extension, and the setting there that names the directory.
    setting: Option<(&'static str, &'static str)>,
    is_single_page: bool,
}

const fn generator(name: &'static str, package: &'static str, output: &'static str, is_single_page: bool) -> Generator {
    Generator { name, package, output, setting: None, is_single_page }
}

/// Those that are built on Vite or webpack come before them.
const GENERATORS: [Generator; 14] = [
    Generator { setting: Some(("next.config", "distDir")), ..generator("Next.js", "next", "out", false) },
    Generator { setting: Some(("astro.config", "outDir")), ..generator("Astro", "astro", "dist", false) },
    Generator {
        setting: Some(("svelte.config", "pages")),
        ..generator("SvelteKit", "@sveltejs/adapter-static", "build", false)
    },
    generator("Create React App", "react-scripts", "build", true),
    generator("Angular", "@angular/cli", "dist", true),
    Generator { setting: Some(("vue.config", "outputDir")), ..generator("Vue CLI", "@vue/cli-service", "dist", true) },
    generator("Preact CLI", "preact-cli", "build", true),
    generator("Gatsby", "gatsby", "public", false),
    generator("Docusaurus", "@docusaurus/core", "build", false),
    generator("VitePress", "vitepress", ".vitepress/dist", false),
    Generator {
        setting: Some(("eleventy.config", "output")),
        ..generator("Eleventy", "@11ty/eleventy", "_site", false)
    },
    generator("Parcel", "parcel", "dist", true),
    Generator { setting: Some(("vite.config", "outDir")), ..generator("Vite", "vite", "dist", true) },
    generator("webpack", "webpack", "dist", true),
];

/// Packages that make a server of what a generator builds.
const SERVER_ADAPTERS: [&str; 5] =
    ["@astrojs/node", "@sveltejs/adapter-node", "@sveltejs/adapter-auto", "nuxt", "@angular/ssr"];

/// Programs that only show a site to its developer, or serve its files.
const PREVIEWERS: [&str; 16] = [
    "vite",
    "astro",
    "react-scripts",
    "craco",
    "ng",
    "vue-cli-service",
    "gatsby",
    "docusaurus",
    "vitepress",
    "eleventy",
    "@11ty/eleventy",
    "parcel",
    "webpack",
    "webpack-dev-server",
    "serve",
    "http-server",
];

/// A site that a package's build makes.
pub(super) struct Site {
    pub generator: &'static str,
    /// Where its files are left, from the package's directory.
    pub output: String,
    pub fallback: Option<String>,
}

impl Site {
    /// The site of the generator that the package depends on, unless that is set up to build a server.
    pub fn of(project: &Project, manifest: &Manifest) -> Result<Option<Self>> {
        let Some(generator) = GENERATORS.iter().find(|generator| manifest.depends_on(generator.package)) else {
            return Ok(None);
        };
        let (file, key) = generator.setting.unwrap_or_default();
        let names = ["js", "mjs", "ts", "mts", "cjs"].map(|extension| format!("{file}.{extension}"));
        let configuration = match project.first(&manifest.directory, &names)? {
            Some(file) => project.text(&file)?,
            None => String::new(),
        };
        let mut output = text::setting(&configuration, key).unwrap_or(generator.output).to_owned();
        let mut fallback = if generator.is_single_page { Some("index.html") } else { None };
        match generator.package {
            _ if SERVER_ADAPTERS.iter().any(|adapter| manifest.depends_on(adapter))
                && generator.name != "SvelteKit" =>
            {
                return Ok(None);
            }
            "astro" if matches!(text::setting(&configuration, "output"), Some("server" | "hybrid")) => return Ok(None),
            "next" if text::setting(&configuration, "output") != Some("export") => return Ok(None),
            "@sveltejs/adapter-static" => fallback = text::setting(&configuration, "fallback"),
            "@angular/cli" => output = angular_output(project, manifest)?.unwrap_or(output),
            "vitepress" => {
                let build = manifest.script("build").and_then(|script| script.split_once("vitepress build "));
                let source =
                    build.and_then(|(_, rest)| rest.split(' ').next()).filter(|word| !word.starts_with(['-', '&']));
                output = path::join(source.unwrap_or_default(), &output);
            }
            "vite" => match text::setting(&configuration, "root") {
                Some(root) => output = path::join(root, &output),
                // With no page, Vite builds a library or runs tests.
                None if !project.has(&path::join(&manifest.directory, "index.html"))? => return Ok(None),
                None => {}
            },
            _ => {}
        }
        Ok(Some(Self { generator: generator.name, output, fallback: fallback.map(str::to_owned) }))
    }
}

/// Whether a `start` command only shows a site.
pub(super) fn is_preview(command: &str) -> bool {
    let mut words = shell::mentioned(command);
    let commands = shell::parse(command).unwrap_or_default();
    let program = commands.last().and_then(|last| {
        last.words().into_iter().find(|word| !["npx", "cross-env"].contains(word) && !word.contains('='))
    });
    match program {
        Some(program) => PREVIEWERS.contains(&program) || program == "next",
        None => words.any(|word| PREVIEWERS.contains(&word)),
    }
}

fn angular_output(project: &Project, manifest: &Manifest) -> Result<Option<String>> {
    let Some(file) = project.first(&manifest.directory, &["angular.json"])? else { return Ok(None) };
    let workspace: Value = project.json(&file)?;
    let mut projects = workspace["projects"].as_object().into_iter().flatten();
    let Some((name, app)) = projects.find(|(_, app)| app["projectType"] == "application") else { return Ok(None) };
    let build = &app["architect"]["build"];
    let output = &build["options"]["outputPath"];
    let base = output.as_str().or(output["base"].as_str()).map_or_else(|| format!("dist/{name}"), str::to_owned);
    let has_browser_directory = build["builder"].as_str().is_some_and(|builder| builder.ends_with(":application"));
    Ok(Some(path::join(
        &base,
        output["browser"].as_str().unwrap_or(if has_browser_directory { "browser" } else { "" }),
    )))
}
