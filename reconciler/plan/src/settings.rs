//! The settings of a Repository that decide how its commits are read.

use meitner_crds::Repository;
use meitner_crds::track::Track;
use meitner_wire::digest::sha256_of_json;

/// What the spec reader takes from a Repository. None of it comes from the commit.
pub struct ReadSettings {
    /// The specs directory.
    pub path: String,
    /// The overlay that is applied to the specs.
    pub overlay: Option<String>,
    /// The hosts that routes may claim.
    pub hosts: Vec<String>,
    /// A digest of what builds are granted, which is part of each Package's name. Empty with no grants.
    pub build_context: String,
}

impl ReadSettings {
    /// Those of a Repository's production.
    pub fn of(repository: &Repository) -> Self {
        let spec = &repository.spec;
        let grants = &spec.builds;
        let has_grants = !grants.secrets.is_empty() || !grants.env.is_empty() || grants.ca_secret_ref.is_some();
        let granted = (&grants.secrets, &grants.env, &grants.ca_secret_ref);
        Self {
            path: spec.specs_path().to_owned(),
            overlay: if spec.overlay.is_empty() { None } else { Some(spec.overlay.clone()) },
            hosts: spec.hosts.clone(),
            build_context: if has_grants { sha256_of_json(&granted) } else { String::new() },
        }
    }
}

/// A digest of what decides how a track's commits are read and admitted. A change makes a new Release of the same commit.
///
/// Releases store it, so another formula would make every track read its commit again after an upgrade.
pub(crate) fn digest(track: &Track) -> String {
    let ReadSettings { path, overlay, hosts, build_context } = ReadSettings::of(track.repository());
    let (overlay, hosts) = match track {
        Track::Production(_) => (overlay, hosts),
        // A preview has its own overlay and its own host.
        Track::Preview(..) => (None, Vec::new()),
    };
    let mut digest = sha256_of_json(&(path, overlay, build_context, hosts));
    // A preview is read without the service accounts that it is not granted.
    let accounts = &track.repository().spec.previews.service_accounts;
    if track.preview().is_some() && !accounts.is_empty() {
        digest = sha256_of_json(&(digest, accounts));
    }
    // A follower's Packages are copies, with names of their own.
    if let Some(follow) = &track.repository().spec.follow {
        digest = sha256_of_json(&(digest, follow.name()));
    }
    digest[..20].to_owned()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use meitner_wire::digest::sha256;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_stored_digest_keeps_its_formula() {
        let repository = json!({"metadata": {}, "spec": {"overlay": "eu", "hosts": ["a.test"]}});
        let repository: Arc<Repository> = serde_json::from_value(repository).unwrap();
        assert_eq!(digest(&Track::Production(repository.clone())), sha256(r#"["specs","eu","",["a.test"]]"#)[..20]);
        assert_eq!(digest(&Track::Preview(repository, Arc::default())), sha256(r#"["specs",null,"",[]]"#)[..20]);
    }
}
