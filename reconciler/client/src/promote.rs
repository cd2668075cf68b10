//! Letting a Repository take the commit that waits in the one that it follows.

use kube::{Client, ResourceExt};
use meitner_crds::{Repository, names};
use serde_json::json;

use crate::{Error, repositories};

/// Approves the commit that waits, and returns its id. With `expected`, the id must begin so.
pub async fn request(client: &Client, repository: &Repository, expected: Option<&str>) -> Result<String, Error> {
    let commit = waiting_commit(repository, expected).map_err(Error::Invalid)?;
    let change = json!({"metadata": {"annotations": {names::PROMOTE: commit}}});
    repositories::patch(client, &repository.name_any(), change).await?;
    Ok(commit)
}

fn waiting_commit(repository: &Repository, expected: Option<&str>) -> Result<String, String> {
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
