//! The writes by which a Repository is resumed or promoted. The API and the command line both make them.
//!
//! Those of a rollback and of a rollout are [`meitner_crds::RollbackRequest`] and [`meitner_crds::RolloutRequest`].

use kube::ResourceExt;
use meitner_crds::{Repository, names, owner};
use serde_json::{Value, json};

/// The merge patch that ends a rollback and a suspension, if the Repository has either.
pub fn resume_patch(repository: &Repository) -> Option<Value> {
    if !repository.spec.suspend && owner::annotation(&repository.metadata, names::ROLLBACK).is_none() {
        return None;
    }
    let spec = if repository.spec.suspend { json!({"suspend": null}) } else { json!({}) };
    Some(json!({"metadata": {"annotations": {names::ROLLBACK: null}}, "spec": spec}))
}

/// The merge patch that lets a Repository take a commit.
pub fn promote_patch(commit: &str) -> Value {
    json!({"metadata": {"annotations": {names::PROMOTE: commit}}})
}

/// The commit that waits to be promoted, or why none does. With `expected`, its id must begin so.
pub fn waiting_commit(repository: &Repository, expected: Option<&str>) -> Result<String, String> {
    let name = repository.name_any();
    if repository.spec.follow.is_none() {
        return Err(format!("{name} follows no other Repository; see `kubectl explain repo.spec.follow`"));
    }
    let Some(promotion) = repository.status.as_ref().and_then(|status| status.promotion.as_ref()) else {
        return Err(format!("the reconciler has not looked at what {name} follows yet"));
    };
    if promotion.waiting.is_empty() {
        return Err(format!("no commit waits for {name}: {}", promotion.message));
    }
    match expected {
        Some(expected) if !promotion.waiting.starts_with(expected) => {
            Err(format!("the commit that waits is {:.7}, not {expected}", promotion.waiting))
        }
        _ => Ok(promotion.waiting.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_commit_that_waits_can_be_promoted() {
        let ask = |spec: serde_json::Value, waiting: &str, expected: Option<&str>| {
            let status = json!({"promotion": {"waiting": waiting}});
            let repository = json!({"metadata": {"name": "shop"}, "spec": spec, "status": status});
            waiting_commit(&serde_json::from_value(repository).unwrap(), expected)
        };
        assert_eq!(ask(json!({"follow": {}}), "aaaaaaa1", Some("aaaaaaa")).unwrap(), "aaaaaaa1");
        assert!(ask(json!({"follow": {}}), "aaaaaaa1", Some("bbbbbbb")).unwrap_err().contains("is aaaaaaa, not"));
        assert!(ask(json!({"follow": {}}), "", None).unwrap_err().starts_with("no commit waits"));
        assert!(ask(json!({}), "", None).unwrap_err().contains("follows no other"));
    }
}
