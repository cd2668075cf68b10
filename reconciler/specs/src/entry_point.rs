//! Whether a package that needs no build holds the file that `functionName` names.
//!
//! Each environment reads the name in its own way and may find code outside the package, so a miss is only a warning.

use std::collections::BTreeMap;

use meitner_crds::{EnvironmentSpec, FunctionSpec};

use crate::objects::{Object, Objects};
use crate::problem::{Report, did_you_mean};
use crate::{PlannedPackage, Problem};

/// With one of these at its end, a name is a file's in any environment.
const FILE_EXTENSIONS: [&str; 5] = [".sh", ".js", ".mjs", ".cjs", ".wasm"];

/// What a `functionName` asks of the package.
enum Wanted {
    File(String),
    /// A path less its extension. A directory will do too.
    Module(String),
}

/// Warns of each function whose entry point is not in its package.
pub(crate) fn check(objects: &Objects<'_>, packages: &[PlannedPackage], report: &mut Report) {
    let packages: BTreeMap<_, _> = packages.iter().map(|planned| (planned.name(), planned)).collect();
    let environments: BTreeMap<_, _> = objects.environments().map(|it| (it.document.name(), &it.object.spec)).collect();
    for Object { object: function, document } in objects.functions() {
        let Some(package) = packages.get(function.spec.package.packageref.name.as_str()) else { continue };
        let Some(files) = package.local.as_ref().and_then(|archive| archive.zipped_files()) else { continue };
        let environment = environments.get(function.spec.environment.name.as_str()).copied();
        if package.needs_build || environment.is_some_and(|it| it.keeparchive) {
            continue;
        }
        let has_below =
            |prefix: String| files.range(prefix.clone()..).next().is_some_and(|(name, _)| name.starts_with(&prefix));
        let names = files.keys().map(String::as_str);
        let (message, nearest) = match wanted(&function.spec, environment) {
            Some(Wanted::File(file)) if !files.contains_key(&file) => {
                (format!("the package has no file {file}"), did_you_mean(&file, names))
            }
            Some(Wanted::Module(module))
                if !files.contains_key(&module)
                    && !has_below(format!("{module}."))
                    && !has_below(format!("{module}/")) =>
            {
                let stems = names.map(|name| name.rsplit_once('.').map_or(name, |(stem, _)| stem));
                (format!("the package has no module {module}"), did_you_mean(&module, stems))
            }
            _ => continue,
        };
        let listing = Vec::from_iter(files.keys().take(5).map(String::as_str)).join(", ");
        let problem = Problem::warning(format!("{message}, and no build that could make it"))
            .at(document.at("/spec/package/functionName"))
            .hint(format!("its files include {listing}"));
        report.push(problem.maybe_hint(nearest));
    }
}

/// `None` where the name may be no file's, as with a Go symbol or a Java class. The image's name tells the language.
fn wanted(function: &FunctionSpec, environment: Option<&EnvironmentSpec>) -> Option<Wanted> {
    let segments = function.package.function_name.trim().split('/').filter(|part| !matches!(*part, "" | "."));
    let name = Vec::from_iter(segments).join("/");
    let image = environment.and_then(EnvironmentSpec::runtime_image).unwrap_or_default();
    let image_name = image.rsplit('/').next().unwrap_or_default();
    let is_shell_command = environment.is_some_and(EnvironmentSpec::runs_apps);
    if name.is_empty() || is_shell_command || function.is_static() {
        return None;
    }
    if function.is_wasm() || image_name.contains("binary") || FILE_EXTENSIONS.iter().any(|end| name.ends_with(end)) {
        return Some(Wanted::File(name));
    }
    let module = name.rsplit_once('.').map(|(module, _export)| module);
    if image_name.contains("python") {
        Some(Wanted::Module(module.unwrap_or("main").replace('.', "/")))
    } else if image_name.contains("node") {
        Some(Wanted::Module(module.unwrap_or(&name).to_owned()))
    } else {
        None
    }
}
