//! A namespace's objects and their states as one tree, which `meitner status` prints.

mod tree;

use futures::future::try_join_all;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use meitner_crds::{Kind, Preview, Release, Repository};

use self::tree::Object;
pub use self::tree::{Node, held_by};

/// The objects of one kind cannot be listed.
#[derive(Debug, thiserror::Error)]
#[error("cannot list {plural}")]
pub struct ListError {
    plural: String,
    source: Box<kube::Error>,
}

/// Reads the client's default namespace, and gives the objects that belong to no other.
pub async fn read(client: &Client) -> Result<Vec<Node>, ListError> {
    let mut kinds = vec![
        ApiResource::erase::<Repository>(&()),
        ApiResource::erase::<Release>(&()),
        ApiResource::erase::<Preview>(&()),
    ];
    kinds.extend(Kind::ALL.iter().filter(|kind| kind.is_custom()).map(|kind| kind.resource()));
    let listings = try_join_all(kinds.iter().map(|kind| list(client, kind))).await?;
    Ok(tree::build(&Vec::from_iter(listings.into_iter().flatten())))
}

async fn list<'a>(client: &Client, kind: &'a ApiResource) -> Result<Vec<Object<'a>>, ListError> {
    let api = Api::<DynamicObject>::default_namespaced_with(client.clone(), kind);
    let listing = api.list(&ListParams::default()).await;
    let listing = listing.map_err(|error| ListError { plural: kind.plural.clone(), source: Box::new(error) })?;
    let object = |item: DynamicObject| Object { kind: &kind.kind, metadata: item.metadata, body: item.data };
    Ok(listing.into_iter().map(object).collect())
}
