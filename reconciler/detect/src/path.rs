//! Paths within a repository, as text. The root is the empty path.

/// The path that `relative` leads to from `directory`, or `None` if that is outside the repository.
pub(crate) fn resolve(directory: &str, relative: &str) -> Option<String> {
    if relative.starts_with('/') {
        return None;
    }
    let mut names = Vec::new();
    for name in directory.split('/').chain(relative.split('/')) {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()?),
            name => names.push(name),
        }
    }
    Some(names.join("/"))
}

/// Joins two paths, either of which may be empty.
pub(crate) fn join(directory: &str, name: &str) -> String {
    if directory.is_empty() || name.is_empty() { format!("{directory}{name}") } else { format!("{directory}/{name}") }
}

/// The directory that holds `path`, and its last name.
pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// `path`, and then each directory above it, up to the root.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| if path.is_empty() { None } else { Some(split(path).0) })
}

/// The way from `directory` down to `path`, or `None` if `path` is not at or below it.
pub(crate) fn below<'a>(directory: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(directory)?;
    if directory.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// A directory as a message names it.
pub(crate) fn describe(directory: &str) -> String {
    if directory.is_empty() { "the repository's root".to_owned() } else { format!("{directory}/") }
}
