//! Which decrypted Secrets are a Repository's, and which of them it still needs.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::ResourceExt;
use kube::api::ObjectMeta;
use meitner_crds::track::Track;
use meitner_crds::{Release, Repository, names, owner};

use crate::objects::owner_references;

/// The reason of a track that cannot decrypt a Secret. Its Release waits, because a key can come with no new commit.
pub const DECRYPTION_FAILED: &str = "DecryptionFailed";

/// The namespace in which a track's functions run, and so its Secrets are.
pub fn namespace(track: &Track) -> String {
    track.sandbox().map_or_else(|| track.namespace().to_owned(), |sandbox| sandbox.namespace)
}

/// The metadata of a decrypted Secret. A Repository's previews share theirs, and no owner can be in another namespace.
pub fn metadata(track: &Track, name: &str) -> ObjectMeta {
    let repository = track.repository();
    let mark = owner::mark(&repository.uid().unwrap_or_default(), name);
    ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some([(names::DECRYPTED_BY.into(), repository.name_any())].into()),
        annotations: Some([(names::OWNER.into(), mark)].into()),
        owner_references: if track.preview().is_none() { owner_references(repository) } else { None },
        ..ObjectMeta::default()
    }
}

/// Whether this Repository made a Secret, or a deleted one of the same name did. A renamed copy is nobody's.
pub fn is_own(repository: &Repository, secret: &ObjectMeta) -> bool {
    owner::repository_uid(secret).is_some()
        && owner::label(secret, names::DECRYPTED_BY) == repository.metadata.name.as_deref()
}

/// The Secrets that some Releases name, each after its namespace. All others of the Repository's can go.
pub fn needed(repository: &Repository, releases: &[Arc<Release>]) -> BTreeSet<(String, String)> {
    let mut needed = BTreeSet::new();
    for release in releases.iter().filter(|release| release.track().repository == repository.name_any()) {
        let namespace = match &release.spec.sandbox {
            Some(sandbox) => sandbox.namespace.clone(),
            None => release.namespace().unwrap_or_default(),
        };
        needed.extend(release.spec.secrets.iter().map(|name| (namespace.clone(), name.clone())));
    }
    needed
}
