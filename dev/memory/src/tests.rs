//! The API server's rules, as a real client meets them.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams, WatchEvent,
    WatchParams,
};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use crate::MemoryCluster;

fn api(cluster: &MemoryCluster) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("example.test", "v1", "Thing"));
    Api::namespaced_with(cluster.client("n"), "n", &resource)
}

async fn create(api: &Api<DynamicObject>, object: Value) -> kube::Result<DynamicObject> {
    api.create(&PostParams::default(), &serde_json::from_value(object).unwrap()).await
}

async fn merge(api: &Api<DynamicObject>, name: &str, patch: Value) -> DynamicObject {
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap()
}

async fn names(api: &Api<DynamicObject>) -> Vec<String> {
    api.list(&ListParams::default()).await.unwrap().iter().map(ResourceExt::name_any).collect()
}

fn reason(result: kube::Result<DynamicObject>) -> String {
    match result {
        Err(kube::Error::Api(status)) => status.reason,
        other => panic!("it is no refusal: {other:?}"),
    }
}

#[tokio::test]
async fn a_write_from_a_stale_read_is_refused() {
    let api = api(&MemoryCluster::default());
    let first = create(&api, json!({"metadata": {"name": "a"}, "spec": 1})).await.unwrap();
    merge(&api, "a", json!({"spec": 2})).await;
    assert_eq!(reason(api.replace("a", &PostParams::default(), &first).await), "Conflict");
    assert_eq!(reason(api.replace_status("a", &PostParams::default(), &first).await), "Conflict");
    assert_eq!(reason(create(&api, json!({"metadata": {"name": "a"}})).await), "AlreadyExists");
    assert_eq!(reason(api.get("b").await), "NotFound");
}

#[tokio::test]
async fn only_the_spec_counts_as_a_generation_and_only_its_subresource_writes_the_status() {
    let api = api(&MemoryCluster::default());
    create(&api, json!({"metadata": {"name": "a"}, "spec": 1, "status": "at creation"})).await.unwrap();
    let labelled = merge(&api, "a", json!({"metadata": {"labels": {"k": "v"}}, "status": "by a patch"})).await;
    assert_eq!((labelled.metadata.generation, labelled.data), (Some(1), json!({"spec": 1})));
    api.patch_status("a", &PatchParams::default(), &Patch::Merge(json!({"spec": 9, "status": "ok"}))).await.unwrap();
    let changed = merge(&api, "a", json!({"spec": 2})).await;
    assert_eq!((changed.metadata.generation, &changed.data), (Some(2), &json!({"spec": 2, "status": "ok"})));
    assert_eq!(merge(&api, "a", json!({"spec": 2})).await.resource_version(), changed.resource_version());
}

#[tokio::test]
async fn an_apply_creates_or_replaces_and_a_dry_run_does_neither() {
    let api = api(&MemoryCluster::default());
    let apply = async |spec: Value, options: PatchParams| {
        api.patch("a", &options, &Patch::Apply(json!({"metadata": {}, "spec": spec}))).await.unwrap()
    };
    apply(json!({"x": 1}), PatchParams::apply("test").dry_run()).await;
    assert!(names(&api).await.is_empty());
    let first = apply(json!({"x": 1}), PatchParams::apply("test")).await;
    let second = apply(json!({"y": 2}), PatchParams::apply("test")).await;
    assert_eq!((second.uid(), second.data), (first.uid(), json!({"spec": {"y": 2}})));
}

#[tokio::test(start_paused = true)]
async fn a_watch_sees_objects_enter_and_leave_its_selection_and_ends_with_a_bookmark() {
    let api = api(&MemoryCluster::default());
    create(&api, json!({"metadata": {"name": "a"}})).await.unwrap();
    let events = api.watch(&WatchParams::default().labels("k=v").timeout(5), "1").await.unwrap();
    merge(&api, "a", json!({"metadata": {"labels": {"k": "v"}}})).await;
    merge(&api, "a", json!({"spec": 1})).await;
    merge(&api, "a", json!({"metadata": {"labels": {"k": "other"}}})).await;
    api.delete("a", &DeleteParams::default()).await.unwrap();
    let seen = events.map_ok(|event| match event {
        WatchEvent::Added(object) => format!("added {}", object.resource_version().unwrap()),
        WatchEvent::Modified(object) => format!("modified {}", object.resource_version().unwrap()),
        WatchEvent::Deleted(object) => format!("deleted {}", object.resource_version().unwrap()),
        WatchEvent::Bookmark(bookmark) => format!("bookmark {}", bookmark.metadata.resource_version),
        WatchEvent::Error(error) => panic!("{error}"),
    });
    let seen = tokio::time::timeout(Duration::from_secs(6), seen.try_collect::<Vec<_>>()).await.unwrap().unwrap();
    assert_eq!(seen, ["added 2", "modified 3", "deleted 4", "bookmark 5"]);
}

#[tokio::test]
async fn a_watch_that_has_fallen_behind_the_log_is_told_to_list_again() {
    let api = api(&MemoryCluster::default());
    for number in 0..3 {
        create(&api, json!({"metadata": {"name": number.to_string()}, "spec": "x".repeat(6 << 20)})).await.unwrap();
    }
    let first = api.watch(&WatchParams::default(), "0").await.unwrap().boxed().next().await.unwrap().unwrap();
    assert!(matches!(first, WatchEvent::Error(status) if status.code == 410));
}

#[tokio::test]
async fn an_object_goes_with_its_owner_even_if_it_is_made_later() {
    let cluster = MemoryCluster::default();
    let api = api(&cluster);
    let maps = Api::<ConfigMap>::default_namespaced(cluster.client("n"));
    let owner = serde_json::from_value(json!({"metadata": {"name": "owner"}})).unwrap();
    let owner = maps.create(&PostParams::default(), &owner).await.unwrap().owner_ref(&());
    create(&api, json!({"metadata": {"name": "early", "ownerReferences": [owner]}})).await.unwrap();
    create(&api, json!({"metadata": {"name": "free"}})).await.unwrap();
    assert_eq!(names(&api).await, ["early", "free"]);
    maps.delete("owner", &DeleteParams::default()).await.unwrap();
    create(&api, json!({"metadata": {"name": "late", "ownerReferences": [owner]}})).await.unwrap();
    assert_eq!(names(&api).await, ["free"]);
}

#[tokio::test]
async fn objects_outlive_the_process_and_a_damaged_file_harms_no_other() {
    let directory = tempfile::tempdir().unwrap();
    let before = api(&MemoryCluster::open(directory.path()).unwrap());
    for name in ["deleted", "kept"] {
        create(&before, json!({"metadata": {"name": name}})).await.unwrap();
    }
    before.delete("deleted", &DeleteParams::default()).await.unwrap();
    let kept = merge(&before, "kept", json!({"spec": 1})).await;
    std::fs::write(directory.path().join("damaged.json"), "{").unwrap();

    let after = api(&MemoryCluster::open(directory.path()).unwrap());
    assert_eq!(names(&after).await, ["kept"]);
    assert_eq!(after.get("kept").await.unwrap(), kept);
    assert_eq!(merge(&after, "kept", json!({"spec": 2})).await.resource_version().unwrap(), "5");
}
