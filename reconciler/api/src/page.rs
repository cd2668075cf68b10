//! The console's files. It loads nothing else.

use axum::Router;
use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

/// Makes a list of the name and the text of each of these files in `page/`.
macro_rules! embed {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../page/", $name))),)*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "address.js",
    "api.js",
    "app.js",
    "format.js",
    "graph.js",
    "icon.svg",
    "index.html",
    "logs.js",
    "poll.js",
    "preact.js",
    "scope.js",
    "status.js",
    "steps.js",
    "theme.js",
    "components/action.js",
    "components/builds.js",
    "components/deploy-actions.js",
    "components/failed-requests.js",
    "components/filters.js",
    "components/holds.js",
    "components/icon.js",
    "components/inventory.js",
    "components/invoke.js",
    "components/layout.js",
    "components/links.js",
    "components/log-box.js",
    "components/log-lines.js",
    "components/plot.js",
    "components/release-summary.js",
    "components/rollout.js",
    "components/run-graph.js",
    "components/serving.js",
    "components/shell.js",
    "components/sidebar.js",
    "components/table.js",
    "components/text.js",
    "components/traffic.js",
    "styles/base.css",
    "styles/components.css",
    "styles/shell.css",
    "styles/views.css",
    "vendor/hooks.mjs",
    "vendor/htm.mjs",
    "vendor/preact.mjs",
    "vendor/uplot.css",
    "vendor/uplot.mjs",
    "views/functions.js",
    "views/job.js",
    "views/jobs.js",
    "views/keyspace.js",
    "views/keyspaces.js",
    "views/logs.js",
    "views/overview.js",
    "views/preview.js",
    "views/previews.js",
    "views/release.js",
    "views/releases.js",
    "views/request.js",
    "views/routes.js",
    "views/run.js",
    "views/runs.js",
    "views/sections.js",
    "views/sign-in.js",
    "views/triggers.js",
];

pub(crate) fn router() -> Router {
    let mut router = Router::new();
    for &(name, text) in FILES {
        let path = if name == "index.html" { "/".to_owned() } else { format!("/{name}") };
        let response = ([(CONTENT_TYPE, content_type(name))], body(name, text));
        router = router.route(&path, get(move || std::future::ready(response.clone())));
    }
    router
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}

/// What is served of a file.
///
/// Preact's hooks import Preact by its package's name. A browser resolves such a name only by an inline import map, which
/// the Content-Security-Policy forbids, so it is replaced by the file's.
fn body(name: &str, text: &'static str) -> Bytes {
    if name == "vendor/hooks.mjs" {
        Bytes::from(text.replace(r#"from"preact""#, r#"from"./preact.mjs""#))
    } else {
        Bytes::from_static(text.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_a_script_imports_is_served() {
        for &(name, text) in FILES.iter().filter(|(name, _)| name.ends_with("js")) {
            let served = String::from_utf8(body(name, text).to_vec()).unwrap().replace("from \"", "from\"");
            for import in served.lines().filter(|line| line.starts_with("import") || line.starts_with("export {")) {
                let Some((_, rest)) = import.split_once("from\"") else { continue };
                let target = rest.split('"').next().unwrap();
                let folder = name.rsplit_once('/').map_or(String::new(), |(folder, _)| format!("{folder}/"));
                let path = match (target.strip_prefix("../"), target.strip_prefix("./")) {
                    (Some(from_root), _) => from_root.to_owned(),
                    (_, Some(beside)) => format!("{folder}{beside}"),
                    _ => panic!("{name} imports {target}, which a browser cannot resolve"),
                };
                assert!(FILES.iter().any(|(it, _)| *it == path), "{name} imports {path}, which is not in FILES");
            }
        }
    }
}
