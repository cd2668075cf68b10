//! Static sites that need no build.

use crate::draft::Draft;
use crate::project::{Project, Result};
use crate::{Error, Runtime, path, text};

/// Where sites usually are, from the function's directory.
const DIRECTORIES: [&str; 8] = ["", "public", "dist", "build", "site", "_site", "www", "docs"];

/// The site that has an index.html in one of the usual places.
pub(crate) fn detect(project: &Project) -> Result<Option<Draft>> {
    let pages = DIRECTORIES.map(|directory| path::join(directory, "index.html"));
    let Some(page) = project.first(project.directory, &pages)? else { return Ok(None) };
    let mut draft = draft_of(project, path::split(&page).0)?;
    draft.reasons.insert(0, format!("It is a static site, because there is {page}."));
    Ok(Some(draft))
}

/// Says what to write for the source of a Hugo site, which no built-in runtime can build.
pub(crate) fn refuse_hugo(project: &Project) -> Result<()> {
    // Older sites name their configuration as many other programs do, so their directories must tell.
    let has_layout = project.has(&project.own("content"))?
        && project.first(project.directory, &["archetypes", "layouts", "themes"])?.is_some();
    let mut names = vec!["hugo.toml", "hugo.yaml", "hugo.json", "config/_default"];
    if has_layout {
        names.extend(["config.toml", "config.yaml"]);
    }
    let Some(file) = project.first(project.directory, &names)? else { return Ok(()) };
    Err(Error::Undecided {
        message: format!("{file} belongs to a Hugo site, and no built-in runtime has Hugo"),
        hint: "write `static: public` in meitner.yaml; then commit that directory, or add `build: hugo` and, as \
               `runtime`, an Environment of yours whose builder has Hugo"
            .into(),
    })
}

/// The site that `static` in meitner.yaml names.
pub(crate) fn written(project: &Project, directory: &str) -> Result<Draft> {
    let directory = project.resolve(project.directory, directory)?;
    if project.list(&directory)?.is_empty() {
        return Err(Error::Undecided {
            message: format!("there are no files to serve in {}", path::describe(&directory)),
            hint: "`static` starts at the function's `path`; if a command makes the files, write it as `build`".into(),
        });
    }
    let mut draft = draft_of(project, &directory)?;
    if !project.request.include.is_empty() {
        draft.warnings.push("`include` has no effect on static files that have no build".to_owned());
    }
    draft.reasons.insert(0, format!("The files of {} are served as they are.", path::describe(&directory)));
    Ok(draft)
}

fn draft_of(project: &Project, directory: &str) -> Result<Draft> {
    let fallback = fallback(project, directory)?;
    let mut draft = Draft::of_files(project, directory, fallback.clone());
    if project.request.build.as_ref().is_some_and(|command| !command.trim().is_empty()) {
        draft = Draft::new(project, Runtime::Binary, &[]);
        draft.run_written_build(project);
        draft.serve_site(directory, fallback.clone());
    }
    draft.reasons.extend(fallback.as_deref().map(fallback_reason));
    Ok(draft)
}

/// The page for paths that have no file, by the two conventions of static hosts: 200.html, and a rule in _redirects.
fn fallback(project: &Project, directory: &str) -> Result<Option<String>> {
    if project.has(&path::join(directory, "200.html"))? {
        return Ok(Some("200.html".to_owned()));
    }
    let rules = project.text(&path::join(directory, "_redirects"))?;
    Ok(text::meaningful_lines(&rules).find_map(|rule| match rule.split_whitespace().collect::<Vec<_>>()[..] {
        ["/*", page, "200"] if page.ends_with(".html") => path::resolve("", page.strip_prefix('/')?),
        _ => None,
    }))
}

pub(crate) fn fallback_reason(page: &str) -> String {
    format!("It is a single-page app, so {page} answers for paths that have no file.")
}
