//! The mark by which a Repository owns an object.
//!
//! The mark names the object as well as the Repository's UID. So a copy made with `kubectl get -o yaml` is nobody's,
//! and neither is what a deleted Repository left behind.

use kube::core::ObjectMeta;

use crate::names;

/// The value of the annotation [`names::OWNER`] for one object of a Repository.
pub fn mark(repository_uid: &str, object_name: &str) -> String {
    format!("{repository_uid}/{object_name}")
}

/// The UID of the Repository that marked the object. That Repository may be gone.
pub fn repository_uid(object: &ObjectMeta) -> Option<&str> {
    let (uid, name) = annotation(object, names::OWNER)?.split_once('/')?;
    if Some(name) == object.name.as_deref() { Some(uid) } else { None }
}

/// Whether a user has asked that the object be served as edited.
pub fn is_detached(object: &ObjectMeta) -> bool {
    annotation(object, names::DETACHED).is_some_and(|value| value != "false")
}

/// The value of one of an object's annotations.
pub fn annotation<'a>(object: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    object.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The value of one of an object's labels.
pub fn label<'a>(object: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    object.labels.as_ref()?.get(key).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_copy_has_no_owner() {
        let mut object = ObjectMeta {
            name: Some("hello".into()),
            annotations: Some([(names::OWNER.into(), mark("u1", "hello"))].into()),
            ..ObjectMeta::default()
        };
        assert_eq!(repository_uid(&object), Some("u1"));
        object.name = Some("hello-copy".into());
        assert_eq!(repository_uid(&object), None);
    }
}
