//! Finding Previews.

use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use meitner_crds::Preview;
use meitner_crds::track::TrackId;

use crate::Error;

/// Finds a Preview by its name (`shop-pr-7`), by the end of it (`pr-7`), or by its branch.
///
/// With a `repository`, only that Repository's are considered.
pub async fn find(client: &Client, repository: Option<&str>, name: &str) -> Result<Preview, Error> {
    choose(list(client, repository).await?, name)
}

/// Lists the Previews of one Repository, or of all in the namespace.
pub(crate) async fn list(client: &Client, repository: Option<&str>) -> Result<Vec<Preview>, Error> {
    let api = Api::<Preview>::default_namespaced(client.clone());
    let mut previews = api.list(&ListParams::default()).await.map_err(Error::during("list Previews"))?.items;
    if let Some(repository) = repository {
        previews.retain(|preview| preview.spec.repository == repository);
    }
    Ok(previews)
}

/// The track that a Preview's Releases name.
pub(crate) fn track_id(preview: &Preview) -> TrackId {
    preview.subject().as_str().into()
}

pub(crate) fn choose(previews: Vec<Preview>, name: &str) -> Result<Preview, Error> {
    if let Some(named) = previews.iter().find(|preview| preview.name_any() == name) {
        return Ok(named.clone());
    }
    let is_meant = |it: &&Preview| it.spec.branch == name || track_id(it).preview.as_deref() == Some(name);
    let names = |all: &[&Preview]| Vec::from_iter(all.iter().map(|it| it.name_any())).join(", ");
    match &Vec::from_iter(previews.iter().filter(is_meant))[..] {
        [only] => Ok((*only).clone()),
        [] => Err(Error::NotFound(format!("there is no Preview {name}; see `kubectl get previews`"))),
        several => Err(Error::Ambiguous(format!("{name} could be any of these Previews: {}", names(several)))),
    }
}

#[cfg(test)]
mod tests {
    use meitner_crds::PreviewSpec;

    use super::*;

    #[test]
    fn a_preview_goes_by_its_name_its_short_name_or_its_branch() {
        let preview = |name, repository: &str, branch: &str| {
            Preview::new(
                name,
                PreviewSpec { repository: repository.into(), branch: branch.into(), ..Default::default() },
            )
        };
        let all = vec![
            preview("shop-pr-1", "shop", "idea/cart"),
            preview("shop-pr-2", "shop", "blog-pr-1"),
            preview("blog-pr-1", "blog", "typo"),
        ];
        let chosen = |name| choose(all.clone(), name).map(|it| it.name_any()).map_err(|error| error.to_string());
        assert_eq!(chosen("blog-pr-1").unwrap(), "blog-pr-1");
        assert_eq!(chosen("pr-2").unwrap(), "shop-pr-2");
        assert_eq!(chosen("idea/cart").unwrap(), "shop-pr-1");
        assert_eq!(chosen("pr-1").unwrap_err(), "pr-1 could be any of these Previews: shop-pr-1, blog-pr-1");
        assert!(chosen("pr-3").unwrap_err().starts_with("there is no Preview pr-3"));
    }
}
