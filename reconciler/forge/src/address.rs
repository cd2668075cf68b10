//! Where a repository is in its forge's API.

use meitner_crds::{Forge, ForgeKind};
use reqwest::Url;

use crate::Error;

/// The two halves of a repository's address in the API.
#[derive(Debug)]
pub(super) struct Address {
    /// The API's root, with no slash at its end.
    pub api: String,
    /// The repository's path below that root.
    pub root: String,
}

impl Address {
    /// Derives the address from the URL that Git fetches.
    pub fn new(forge: &Forge, git_url: &str) -> Result<Self, Error> {
        let (origin, path) = meitner_git::web_address(git_url)?;
        // But for GitLab, the last two segments name the repository, and any others are the forge's sub-path.
        let name_starts = path.rmatch_indices('/').nth(1).map_or(0, |(at, _)| at + 1);
        let (sub_path, name) = path.split_at(name_starts);
        let api = match forge.kind {
            _ if !forge.api_url.is_empty() => forge.api_url.trim_end_matches('/').to_owned(),
            ForgeKind::GitLab => format!("{origin}/api/v4"),
            ForgeKind::GitHub if origin == "https://github.com" => "https://api.github.com".into(),
            ForgeKind::GitHub => format!("{origin}/api/v3"),
            _ => format!("{origin}/{sub_path}api/v1"),
        };
        let root = match forge.kind {
            ForgeKind::GitLab => format!("/projects/{}", gitlab_project(&api, git_url, &path)?.replace('/', "%2F")),
            _ => format!("/repos/{name}"),
        };
        Ok(Self { api, root })
    }
}

/// A GitLab project's full name: `path`, less the sub-path under which GitLab is served.
///
/// Groups nest, so only the API's address tells a sub-path from a group. An SSH URL never has the sub-path.
fn gitlab_project<'a>(api: &str, git_url: &str, path: &'a str) -> Result<&'a str, Error> {
    let api = Url::parse(api).map_err(|error| Error::Settings(format!("forge.apiUrl is not a URL: {error}")))?;
    if !Url::parse(git_url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        return Ok(path);
    }
    let sub_path = api.path().trim_start_matches('/').strip_suffix("api/v4").unwrap_or_default();
    Ok(path.strip_prefix(sub_path).unwrap_or(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(kind: ForgeKind, git_url: &str, api_url: &str) -> String {
        let address = Address::new(&Forge { kind, api_url: api_url.into(), ..Forge::default() }, git_url).unwrap();
        format!("{} {}", address.api, address.root)
    }

    #[test]
    fn the_api_follows_from_the_git_url() {
        for (kind, url, expected) in [
            (ForgeKind::GitHub, "git@github.com:a/b.git", "https://api.github.com /repos/a/b"),
            (ForgeKind::GitHub, "https://git.test/a/b", "https://git.test/api/v3 /repos/a/b"),
            (ForgeKind::Gitea, "http://git.test/sub/a/b.git", "http://git.test/sub/api/v1 /repos/a/b"),
            (ForgeKind::GitLab, "https://git.test/a/b/c.git", "https://git.test/api/v4 /projects/a%2Fb%2Fc"),
        ] {
            assert_eq!(address(kind, url, ""), expected);
        }
    }

    #[test]
    fn gitlabs_sub_path_is_no_part_of_a_projects_name() {
        for (url, project) in [
            ("https://git.test/lab/a/b.git", "a%2Fb"),
            ("https://git.test/lab/lab/b.git", "lab%2Fb"),
            ("https://mirror.test/labs/b.git", "labs%2Fb"),
            ("git@git.test:lab/a/b.git", "lab%2Fa%2Fb"),
        ] {
            let found = address(ForgeKind::GitLab, url, "https://git.test/lab/api/v4/");
            assert_eq!(found, format!("https://git.test/lab/api/v4 /projects/{project}"));
        }
    }
}
