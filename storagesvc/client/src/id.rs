//! The names of archives, and how to find one in a Package's URL.

use std::fmt;
use std::str::FromStr;

use http::Uri;

/// The path of the store's API.
pub const ARCHIVE_PATH: &str = "/v1/archive";

/// The query parameter that holds the id of our copy, in the URL of an archive that came from Fission.
pub const IMPORTED_AS: &str = "meitner-id";

const OWNED: &str = "_tenant_";
const SHARED: &str = "_shared_";
/// Where Fission keeps archives on its volume. Its ids begin with that, and its CLI names a download after the rest.
const VOLUME_ROOT: &str = "/fission/fission-functions";
/// Where a UUID's text has its version.
const UUID_VERSION_AT: usize = 14;
const MAX_ID_BYTES: usize = 1024;

/// An archive's owner and name. Its text is also its key below the store's root:
///
/// | Stored by | For a namespace | For none |
/// |---|---|---|
/// | Meitner | `_tenant_/<namespace>/<sha256>` | `_shared_/<sha256>`, or [a UUID](Self::uuid_of) |
/// | Fission | `_tenant_/<namespace>/<uuid>` | `<uuid>` |
///
/// Parsing drops leading directories, where Fission's ids spell out the volume's path or the bucket's sub-directory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArchiveId {
    namespace: Option<String>,
    name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Name {
    Content(String),
    Uuid(String),
}

/// Why a text is not an archive's id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdError {
    /// It has none of the forms of an id.
    #[error("not an archive id")]
    Malformed,
    /// Its namespace is not a DNS label.
    #[error("{0:?} is not the name of a namespace")]
    Namespace(String),
}

impl ArchiveId {
    /// The directory of the archives that belong to a namespace.
    pub const OWNED: &str = OWNED;
    /// The directory of those that belong to none.
    pub const SHARED: &str = SHARED;

    /// Names the archive with this digest, in lower-case hex.
    pub fn new(namespace: Option<&str>, sha256: &str) -> Result<Self, IdError> {
        Ok(Self { namespace: namespace.map(checked_namespace).transpose()?, name: content_name(sha256)? })
    }

    /// Names an archive of no namespace by a UUID of version 8, which holds the first 120 bits of this digest.
    ///
    /// `fission archive download` names its file after the id and makes no directory. A UUID is the only id without one
    /// that every release of Meitner reads.
    pub fn uuid_of(sha256: &str) -> Result<Self, IdError> {
        content_name(sha256)?;
        let [a, b, c, d, e] = [0..8, 8..12, 12..15, 15..18, 18..30].map(|range| &sha256[range]);
        Ok(Self { namespace: None, name: Name::Uuid(format!("{a}-{b}-8{c}-8{d}-{e}")) })
    }

    /// The namespace that owns the archive, if one does.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// What the content must hash to. A UUID does not say.
    pub fn sha256(&self) -> Option<&str> {
        match &self.name {
            Name::Content(digest) => Some(digest),
            Name::Uuid(_) => None,
        }
    }

    /// Whether the name was made from the content, as all of Meitner's are. Fission's UUIDs are random, of version 4.
    pub fn is_named_after_content(&self) -> bool {
        match &self.name {
            Name::Content(_) => true,
            Name::Uuid(uuid) => self.namespace.is_none() && uuid.as_bytes().get(UUID_VERSION_AT) == Some(&b'8'),
        }
    }

    /// Whether the name is that of content with this digest.
    pub fn matches(&self, sha256: &str) -> bool {
        self.sha256() == Some(sha256) || Self::uuid_of(sha256).as_ref() == Ok(self)
    }

    /// Whether a namespace may read the archive. One that belongs to none is open to whoever knows its id.
    pub fn readable_by(&self, namespace: &str) -> bool {
        self.namespace().is_none_or(|owner| owner == namespace)
    }

    /// The id in the shape that Fission gives it on a volume.
    pub fn on_volume(&self) -> String {
        format!("{VOLUME_ROOT}/{self}")
    }

    /// Whether this is only a UUID, which anything else in a bucket could be named too.
    pub fn is_bare_uuid(&self) -> bool {
        self.namespace.is_none() && self.sha256().is_none()
    }
}

impl fmt::Display for ArchiveId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.namespace, &self.name) {
            (Some(namespace), Name::Content(digest)) => write!(f, "{OWNED}/{namespace}/{digest}"),
            (Some(namespace), Name::Uuid(uuid)) => write!(f, "{OWNED}/{namespace}/{uuid}"),
            (None, Name::Content(digest)) => write!(f, "{SHARED}/{digest}"),
            (None, Name::Uuid(uuid)) => f.write_str(uuid),
        }
    }
}

impl FromStr for ArchiveId {
    type Err = IdError;

    fn from_str(text: &str) -> Result<Self, IdError> {
        if text.len() > MAX_ID_BYTES || text.split('/').any(|segment| segment == "..") {
            return Err(IdError::Malformed);
        }
        let segments: Vec<&str> = text.split('/').collect();
        let (last, directories) = segments.split_last().ok_or(IdError::Malformed)?;
        let name = if is_uuid(last) { Name::Uuid((*last).to_owned()) } else { content_name(last)? };
        match (directories, &name) {
            ([.., OWNED, namespace], _) => Ok(Self { namespace: Some(checked_namespace(namespace)?), name }),
            ([.., SHARED], Name::Content(_)) | (_, Name::Uuid(_)) => Ok(Self { namespace: None, name }),
            _ => Err(IdError::Malformed),
        }
    }
}

/// The stored archive that a Package's URL names, or `None` for a URL that is somebody else's.
///
/// The host does not matter, so a Package that names Fission's Service keeps working. The address that the `fission`
/// CLI records for an S3 store counts too, where its path cannot be anything but an archive's.
pub fn archive_id(url: &str) -> Option<ArchiveId> {
    let url: Uri = url.parse().ok()?;
    if url.path() == ARCHIVE_PATH {
        let parameters = form_urlencoded::parse(url.query()?.as_bytes());
        let (_, id) =
            [IMPORTED_AS, "id"].into_iter().find_map(|name| parameters.clone().find(|(key, _)| key == name))?;
        id.parse().ok()
    } else if url.host()?.ends_with(".s3.amazonaws.com") && url.query().is_none() {
        url.path().parse().ok().filter(|id: &ArchiveId| !id.is_bare_uuid())
    } else {
        None
    }
}

fn checked_namespace(name: &str) -> Result<String, IdError> {
    let is_label = (1..=63).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !name.starts_with('-')
        && !name.ends_with('-');
    if is_label { Ok(name.to_owned()) } else { Err(IdError::Namespace(name.to_owned())) }
}

fn content_name(text: &str) -> Result<Name, IdError> {
    let is_sha256 = text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'a'..=b'f' | b'0'..=b'9'));
    if is_sha256 { Ok(Name::Content(text.to_owned())) } else { Err(IdError::Malformed) }
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use meitner_wire::digest::sha256;

    use super::*;

    const UUID: &str = "0b0e8d4c-59f7-4f0c-9d52-6a1c3f7e2b90";

    fn canonical(text: &str) -> Option<String> {
        text.parse::<ArchiveId>().ok().map(|id| id.to_string())
    }

    #[test]
    fn ids_parse_with_or_without_the_stores_root() {
        let sum = sha256("");
        for id in [format!("_tenant_/shop/{sum}"), format!("_shared_/{sum}"), format!("_tenant_/a/{UUID}"), UUID.into()]
        {
            for root in ["", "/fission/fission-functions/", "team/archives/"] {
                assert_eq!(canonical(&format!("{root}{id}")).as_ref(), Some(&id));
            }
        }
    }

    #[test]
    fn on_a_volume_an_id_has_fissions_shape_and_names_the_same_archive() {
        let sum = sha256("");
        for id in [format!("_tenant_/shop/{sum}"), format!("_shared_/{sum}"), UUID.to_owned()] {
            let on_volume = id.parse::<ArchiveId>().unwrap().on_volume();
            assert_eq!(on_volume, format!("/fission/fission-functions/{id}"));
            assert_eq!(canonical(&on_volume), Some(id));
        }
    }

    #[test]
    fn a_uuid_made_of_a_digest_matches_only_that_content() {
        let id: ArchiveId = ArchiveId::uuid_of(&sha256("")).unwrap().on_volume().parse().unwrap();
        assert_eq!(id.to_string(), "e3b0c442-98fc-81c1-849a-fbf4c8996fb9");
        assert!(id.is_named_after_content() && id.matches(&sha256("")) && !id.matches(&sha256("other")));
        assert!(!UUID.parse::<ArchiveId>().unwrap().is_named_after_content());
        assert_eq!(ArchiveId::uuid_of("short"), Err(IdError::Malformed));
    }

    #[test]
    fn other_keys_are_not_ids() {
        let sum = sha256("");
        for text in [
            String::new(),
            "/etc/passwd".into(),
            sum.clone(),
            format!("blobs/sha256/{sum}"),
            format!("_tenant_/Shop/{sum}"),
            format!("_tenant_//{UUID}"),
            format!("_tenant_/shop/../bank/{UUID}"),
            format!("{}{UUID}", "a/".repeat(600)),
        ] {
            assert_eq!(canonical(&text), None, "{text}");
        }
    }

    #[test]
    fn urls_name_archives_in_both_of_fissions_forms() {
        let found = |url: String| archive_id(&url).map(|id| id.to_string());
        let owned = format!("_tenant_/shop/{UUID}");
        assert_eq!(found(format!("http://storagesvc.fission/v1/archive?id=%2Ffission%2Ff%2F{UUID}")).unwrap(), UUID);
        assert_eq!(found(format!("https://acme.s3.amazonaws.com/sub/{owned}")).unwrap(), owned);
        assert_eq!(found(format!("https://acme.s3.amazonaws.com/{UUID}")), None);
        assert_eq!(found(format!("https://example.com/{owned}")), None);
        assert_eq!(found("https://example.com/v1/archive?id=7".into()), None);
    }
}
