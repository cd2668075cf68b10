//! Feeds the index from the API server.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered, select_all};
use futures::{FutureExt, StreamExt};
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use meitner_cluster::{Change, Key, Pace, Parsed, Scope, Watch};
use meitner_crds::Release;
use meitner_crds::stored::{LoadError, load_bundle_json};
use meitner_crds::validate::is_subdomain;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{error, warn};

use crate::catalog::Catalog;
use crate::index::{Index, Input};

const LOAD_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// How often a kind that cannot be listed is asked for again.
const UNLISTED_DELAY: Duration = Duration::from_secs(10);
/// Events that are already waiting go into one snapshot, up to this many.
const BATCH: usize = 1024;

/// Follows the cluster until the last receiver is dropped. Returns once the first complete snapshot is there.
///
/// It lists and watches Repositories, Previews, Releases, Functions, HTTPTriggers, CanaryConfigs, Workflows and
/// MessageQueueTriggers, and reads Releases and their parts. While the API server cannot be reached, the last snapshot stands.
pub fn watch(client: Client, scope: Scope) -> BoxFuture<'static, watch::Receiver<Arc<Catalog>>> {
    let (sender, mut receiver) = watch::channel(Arc::default());
    tokio::spawn(follow(client, scope, sender));
    Box::pin(async move {
        receiver.changed().await.expect("the task runs while a receiver lives");
        receiver
    })
}

async fn follow(client: Client, scope: Scope, sender: watch::Sender<Arc<Catalog>>) {
    let mut events = select_all([
        events(&client, &scope, Input::Repository),
        events(&client, &scope, Input::Preview),
        events(&client, &scope, Input::Release),
        events(&client, &scope, Input::Function),
        events(&client, &scope, Input::HttpTrigger),
        events(&client, &scope, Input::Canary),
        events_once_installed(&client, &scope, Input::Workflow),
        events_once_installed(&client, &scope, Input::QueueTrigger),
    ])
    .ready_chunks(BATCH);
    let mut index = Index::default();
    let mut loads = FuturesUnordered::new();
    let mut loading = BTreeSet::new();
    // A Release that has been tried and is still missing is tried again only after a pause.
    let mut tried = BTreeSet::new();
    let mut pace = Pace::default();
    loop {
        tokio::select! {
            Some(batch) = events.next() => batch.into_iter().for_each(|input| index.apply(input)),
            Some((key, input)) = loads.next() => {
                loading.remove(&key);
                tried.insert(key);
                if let Some(input) = input {
                    index.apply(input);
                }
            }
            () = sender.closed() => return,
        }
        let began = Instant::now();
        let snapshot = index.snapshot();
        let is_new = snapshot.is_some();
        if let Some(catalog) = snapshot {
            sender.send_replace(catalog);
        }
        let missing = index.missing();
        tried.retain(|key| missing.contains(key));
        for key in missing {
            if loading.insert(key.clone()) {
                let delay = if tried.contains(&key) { RETRY_DELAY } else { Duration::ZERO };
                loads.push(load(&client, key.clone(), delay).map(|input| (key, input)));
            }
        }
        if is_new {
            sleep_until(pace.next_pass_at(began)).await;
        }
    }
}

fn events<K>(client: &Client, scope: &Scope, input: fn(Change<K>) -> Input) -> BoxStream<'static, Input>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    Watch::all(client).within(scope).changes().map(input).boxed()
}

/// The events of a kind whose definition, or the right to list it, may come later than this process during an upgrade.
///
/// Until then it has no objects, so that all else is served. No other failure is taken for that.
fn events_once_installed<K>(client: &Client, scope: &Scope, input: fn(Change<K>) -> Input) -> BoxStream<'static, Input>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let api = Api::<Parsed<K>>::all(client.clone());
    // The state is the pause before the next listing, and `None` once one has succeeded.
    let until_installed = stream::unfold(Some(Duration::ZERO), move |pause| {
        let api = api.clone();
        async move {
            let pause = pause?;
            if !pause.is_zero() {
                sleep(pause).await;
            }
            match timeout(LOAD_TIMEOUT, api.list(&ListParams::default().limit(1))).await {
                Ok(Ok(_)) => Some((None, None)),
                Ok(Err(kube::Error::Api(status))) if matches!(status.code, 403 | 404) => {
                    warn!(kind = %K::kind(&()), cause = %status.message, "serving as if there were none of this kind");
                    let is_first = pause != UNLISTED_DELAY;
                    Some((is_first.then(|| input(Change::ListingEnded)), Some(UNLISTED_DELAY)))
                }
                // The other watches report an outage.
                Ok(Err(_)) | Err(_) => Some((None, Some(RETRY_DELAY))),
            }
        }
    });
    until_installed.filter_map(std::future::ready).chain(events(client, scope, input)).boxed()
}

/// Reads a Release and its resources after `delay`. `None` is a failure that says nothing about the Release.
async fn load(client: &Client, key: Key, delay: Duration) -> Option<Input> {
    if !delay.is_zero() {
        sleep(delay).await;
    }
    let (namespace, name) = &key;
    let read = async {
        // A tenant can write any text in place of a name. A request for it could fail for ever, which would look like an
        // outage, and hold up the first snapshot for everyone.
        if !is_subdomain(name) {
            return Ok(None);
        }
        // The watch of Releases may lag the track's status, so this asks the API server.
        let releases = Api::<Parsed<Release>>::namespaced(client.clone(), namespace);
        let Some(Parsed(Ok(release))) = releases.get_opt(name).await.map_err(Box::new)? else { return Ok(None) };
        let json = load_bundle_json(client, &release).await?;
        Ok(Some(Input::Loaded(release, json)))
    };
    match timeout(LOAD_TIMEOUT, read).await {
        Ok(Ok(Some(loaded))) => return Some(loaded),
        Ok(Ok(None)) => error!(namespace, release = name, "the Release is missing or unreadable"),
        Ok(Err(error @ (LoadError::Empty | LoadError::MissingPart(_) | LoadError::Bundle(_)))) => {
            error!(namespace, release = name, %error, "the Release cannot be served");
        }
        Ok(Err(LoadError::Api(error))) if matches!(*error, kube::Error::SerdeError(_)) => {
            error!(namespace, release = name, "one of the Release's parts cannot be read");
        }
        Ok(Err(LoadError::Api(error))) => {
            warn!(namespace, release = name, %error, "cannot read the Release");
            return None;
        }
        Err(_) => {
            warn!(namespace, release = name, "reading the Release timed out");
            return None;
        }
    }
    Some(Input::Lost(key))
}

#[cfg(test)]
mod tests {
    use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
    use meitner_crds::{ReleasePart, Repository};
    use meitner_memory::MemoryCluster;
    use serde_json::{Value, json};

    use super::*;

    async fn write<K: Resource<DynamicType = ()>>(client: &Client, name: &str, spec: Value, status: Value) {
        let api = Api::<DynamicObject>::default_namespaced_with(client.clone(), &ApiResource::erase::<K>(&()));
        let object = json!({"metadata": {}, "spec": spec});
        api.patch(name, &PatchParams::apply("test"), &Patch::Apply(object)).await.unwrap();
        api.patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_kind_that_is_not_installed_has_no_objects() {
        let not_found = tower::service_fn(|_: http::Request<kube::client::Body>| async {
            let body = kube::client::Body::from(b"404 page not found".to_vec());
            http::Response::builder().status(404).body(body)
        });
        let mut events = events_once_installed(&Client::new(not_found, "tenant"), &Scope::default(), Input::Workflow);
        assert!(matches!(events.next().await, Some(Input::Workflow(Change::ListingEnded))));
        assert!(timeout(10 * UNLISTED_DELAY, events.next()).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_release_that_can_never_be_read_does_not_hold_up_the_first_snapshot() {
        for (live, part) in [("//", "part"), ("shop-1", "//"), ("shop-1", "a?watch=true"), ("shop-1", "part")] {
            let client = MemoryCluster::default().client("tenant");
            write::<Repository>(&client, "shop", json!({}), json!({"liveRelease": live})).await;
            let spec = json!({"repository": "shop", "contents": {"format": 1, "parts": [part]}});
            write::<Release>(&client, "shop-1", spec, json!({})).await;
            write::<ReleasePart>(&client, "part", json!({"data": 7}), json!({})).await;
            let catalog = timeout(10 * LOAD_TIMEOUT, watch(client, Scope::default())).await.expect(part);
            assert!(catalog.borrow().live.is_empty());
        }
    }
}
