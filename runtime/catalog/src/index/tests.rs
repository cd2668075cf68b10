use meitner_crds::{Bundle, names};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::RouteSources;

fn object<K: DeserializeOwned>(name: &str, mut rest: Value) -> K {
    rest["metadata"]["name"] = json!(name);
    rest["metadata"]["namespace"] = json!("shop");
    rest["metadata"]["uid"] = json!(format!("uid-{name}"));
    serde_json::from_value(rest).unwrap()
}

fn repository(live: &str) -> Repository {
    object("shop", json!({"spec": {}, "status": {"liveRelease": live}}))
}

fn release(name: &str, phase: &str) -> Release {
    object(name, json!({"spec": {"repository": "shop"}, "status": {"phase": phase, "activation": 1}}))
}

fn stored(release: Release, bundle: &Bundle) -> Input {
    Input::Loaded(release, serde_json::to_string(bundle).unwrap())
}

fn loaded(name: &str, functions: &[&str]) -> Input {
    let functions = functions.iter().map(|name| object(name, json!({"spec": {}}))).collect();
    stored(release(name, "Live"), &Bundle { functions, ..Bundle::default() })
}

fn copy(name: &str) -> Function {
    object(name, json!({"metadata": {"annotations": {names::OWNER: owner::mark("uid-shop", name)}}, "spec": {}}))
}

/// Everything is listed; Repository `shop` points at `shop-1`, whose function `a` has its plain copy.
fn listed() -> Index {
    let mut index = Index::default();
    index.apply(Input::Repository(Change::Listed(repository("shop-1"))));
    index.apply(Input::Function(Change::Listed(copy("a"))));
    index.apply(Input::Repository(Change::ListingEnded));
    index.apply(Input::Preview(Change::ListingEnded));
    index.apply(Input::Release(Change::ListingEnded));
    index.apply(Input::Function(Change::ListingEnded));
    index.apply(Input::HttpTrigger(Change::ListingEnded));
    index.apply(Input::Canary(Change::ListingEnded));
    index.apply(Input::Workflow(Change::ListingEnded));
    index.apply(Input::QueueTrigger(Change::ListingEnded));
    index
}

fn serving() -> Index {
    let mut index = listed();
    index.apply(loaded("shop-1", &["a"]));
    assert_eq!(served(&mut index), ["a from shop-1"]);
    index
}

fn served(index: &mut Index) -> Vec<String> {
    let catalog = index.snapshot().unwrap();
    let describe = |served: &Arc<crate::ServedFunction>| {
        let origin = served.release.as_ref().map_or("the cluster", |release| &release.id.name);
        format!("{} from {origin}", served.target.name)
    };
    catalog.functions.values().map(describe).collect()
}

#[test]
fn a_rollout_waits_for_its_release_and_a_switch_for_none_on_standby() {
    let serving_list = json!([
        {"release": "shop-2", "weight": 10},
        {"release": "shop-1", "weight": 90},
        {"release": "shop-0", "weight": 0, "filesUntil": "2030-01-01T00:00:00Z"},
    ]);
    let status = json!({"liveRelease": "shop-1", "serving": serving_list, "rollout": {"release": "shop-2", "id": "x"}});
    let mut index = serving();
    index.apply(Input::Repository(Change::Written(object("shop", json!({"spec": {}, "status": status})))));
    assert_eq!(index.snapshot().unwrap().tracks[0].main.weight, 100);

    index.apply(loaded("shop-2", &["a", "b"]));
    let catalog = index.snapshot().unwrap();
    assert_eq!((catalog.tracks[0].candidate().unwrap().weight, catalog.functions.len()), (10, 1));
    assert!(catalog.standby.is_empty());

    index.apply(loaded("shop-0", &["a", "gone"]));
    let catalog = index.snapshot().unwrap();
    assert!(catalog.standby[0].serves_files && !catalog.standby[0].takes_calls);
    assert!(catalog.standby_functions().is_empty() && catalog.live.len() == 2);
}

#[test]
fn a_first_release_that_is_listed_with_no_weight_is_not_live() {
    let status = json!({"serving": [{"release": "shop-1", "weight": 0}]});
    let mut index = listed();
    index.apply(Input::Repository(Change::Written(object("shop", json!({"spec": {}, "status": status})))));
    index.apply(loaded("shop-1", &["a"]));
    let catalog = index.snapshot().unwrap();
    assert!(catalog.tracks.is_empty() && catalog.standby[0].takes_calls);
}

#[test]
fn nothing_is_served_before_the_live_release_has_loaded() {
    let mut index = listed();
    assert!(index.snapshot().is_none());
    assert_eq!(index.missing(), [("shop".into(), "shop-1".into())]);
}

#[test]
fn the_old_release_serves_until_the_new_one_has_loaded() {
    let mut index = serving();
    index.apply(Input::Repository(Change::Written(repository("shop-2"))));
    index.apply(Input::Function(Change::Written(copy("b"))));
    assert_eq!(served(&mut index), ["a from shop-1"]);
    index.apply(loaded("shop-2", &["b", "c"]));
    assert_eq!(served(&mut index), ["b from shop-2", "c from shop-2"]);
}

#[test]
fn a_warming_release_becomes_live_without_a_gap() {
    let mut index = serving();
    index.apply(Input::Release(Change::Written(release("shop-2", "Warming"))));
    index.apply(loaded("shop-2", &["a"]));
    assert_eq!(index.snapshot().unwrap().warming[0].id.name, "shop-2");
    index.apply(Input::Repository(Change::Written(repository("shop-2"))));
    let catalog = index.snapshot().unwrap();
    assert_eq!((catalog.warming.len(), catalog.live[0].id.name.as_str()), (0, "shop-2"));
}

#[test]
fn a_release_stays_warming_and_loaded_if_its_phase_is_seen_before_the_switch() {
    let mut index = serving();
    index.apply(Input::Release(Change::Written(release("shop-1", "Live"))));
    index.apply(Input::Release(Change::Written(release("shop-2", "Warming"))));
    index.apply(loaded("shop-2", &["a"]));
    index.snapshot().unwrap();
    let mut live_and_warming_after = |input| {
        index.apply(input);
        assert_eq!(index.missing(), []);
        let catalog = index.snapshot().unwrap();
        [&catalog.live, &catalog.warming].map(|releases| String::from_iter(releases.iter().map(|it| &*it.id.name)))
    };
    let phase = Input::Release(Change::Written(release("shop-2", "Live")));
    assert_eq!(live_and_warming_after(phase), ["shop-1", "shop-2"]);
    let switch = Input::Repository(Change::Written(repository("shop-2")));
    assert_eq!(live_and_warming_after(switch), ["shop-2", ""]);
}

#[test]
fn a_copy_counts_only_while_it_is_detached() {
    let mut index = serving();
    let mut edited = copy("a");
    edited.metadata.generation = Some(2);
    index.apply(Input::Function(Change::Written(edited.clone())));
    assert!(index.snapshot().is_none());
    edited.metadata.annotations.as_mut().unwrap().insert(names::DETACHED.into(), "true".into());
    index.apply(Input::Function(Change::Written(edited)));
    assert_eq!(served(&mut index), ["a from the cluster"]);
    index.apply(Input::Function(Change::Written(copy("a"))));
    assert_eq!(served(&mut index), ["a from shop-1"]);
}

#[test]
fn the_copies_serve_once_their_repository_is_deleted() {
    let mut index = serving();
    index.apply(Input::Repository(Change::Removed(Box::new(repository("shop-1").metadata))));
    assert_eq!(served(&mut index), ["a from the cluster"]);
}

#[test]
fn a_listing_that_breaks_off_removes_nothing() {
    let mut index = serving();
    index.apply(Input::Repository(Change::ListingBegan));
    index.apply(Input::Function(Change::Written(object("plain", json!({"spec": {}})))));
    assert_eq!(served(&mut index), ["a from shop-1", "plain from the cluster"]);
}

#[test]
fn a_lost_release_does_not_hold_up_the_start() {
    let mut index = listed();
    index.apply(Input::Lost(("shop".into(), "shop-1".into())));
    assert_eq!(served(&mut index), ["a from the cluster"]);
}

#[test]
fn a_release_whose_resources_cannot_be_parsed_is_lost() {
    let mut index = listed();
    index.apply(Input::Loaded(release("shop-1", "Live"), r#"{"functions": [7]}"#.into()));
    assert_eq!(served(&mut index), ["a from the cluster"]);
    index.apply(loaded("shop-1", &["a"]));
    assert_eq!(served(&mut index), ["a from shop-1"]);
}

/// Adds the Preview `shop-pr-7`, and has it serve a Release with the function `b`.
fn add_preview(index: &mut Index) {
    let spec = json!({"repository": "shop", "host": "pr-7.example.com"});
    let preview = object("shop-pr-7", json!({"spec": spec, "status": {"liveRelease": "shop-pr-7-1"}}));
    index.apply(Input::Preview(Change::Written(preview)));
    assert_eq!(index.missing(), [("shop".into(), "shop-pr-7-1".into())]);
    let spec = json!({"repository": "shop.pr-7", "sandbox": {"namespace": "previews"}});
    let bundle = Bundle { functions: vec![object("b", json!({"spec": {}}))], ..Bundle::default() };
    index.apply(stored(object("shop-pr-7-1", json!({"spec": spec})), &bundle));
}

#[test]
fn a_preview_is_a_track_with_a_catalog_of_its_own() {
    let mut index = serving();
    add_preview(&mut index);
    let catalog = index.snapshot().unwrap();
    let preview = &catalog.previews[&crate::PreviewKey { namespace: "previews".into(), track: "shop.pr-7".into() }];
    let access = PreviewAccess { host: "pr-7.example.com".into(), token_sha256: None };
    assert_eq!(preview.tracks[0].main.release.access, Some(access));
    assert!(catalog.function("shop", "b").is_none());
    assert_eq!(Vec::from_iter(catalog.all_functions().map(|it| &it.target.name)), ["a", "b"]);
    assert_eq!((catalog.tracks.len(), catalog.live.len()), (1, 2));
}

#[test]
fn a_preview_goes_with_its_repository() {
    let mut index = serving();
    add_preview(&mut index);
    index.snapshot().unwrap();
    index.apply(Input::Repository(Change::Removed(Box::new(repository("shop-1").metadata))));
    assert!(index.snapshot().unwrap().previews.is_empty());
}

#[test]
fn a_releases_route_set_stays_the_same_until_something_displaces_a_part_of_it() {
    let mut index = serving();
    let mut set_after = |function: Function| {
        index.apply(Input::Function(Change::Written(function)));
        let catalog = index.snapshot().unwrap();
        catalog.route_set(&catalog.live[0])
    };
    let first = set_after(object("plain", json!({"spec": {}})));
    assert!(set_after(object("another", json!({"spec": {}}))).is_same_as(&first));
    let mut detached = copy("a");
    detached.metadata.annotations.as_mut().unwrap().insert(names::DETACHED.into(), "true".into());
    assert!(!set_after(detached).is_same_as(&first));
}

#[test]
fn of_a_deploys_snapshots_only_the_switch_makes_the_served_objects_anew() {
    let mut index = serving();
    index.apply(Input::Function(Change::Written(object("plain", json!({"spec": {}})))));
    let mut sources = RouteSources::of(&index.snapshot().unwrap());
    let mut keeps_objects = |input: Input| {
        index.apply(input);
        let before = std::mem::replace(&mut sources, RouteSources::of(&index.snapshot().unwrap()));
        sources.is_same_as(&before)
    };
    assert!(keeps_objects(Input::Release(Change::Written(release("shop-2", "Warming")))));
    assert!(keeps_objects(loaded("shop-2", &["a"])));
    assert!(!keeps_objects(Input::Repository(Change::Written(repository("shop-2")))));
    assert!(keeps_objects(Input::Release(Change::Written(release("shop-2", "Live")))));
    assert!(!keeps_objects(Input::HttpTrigger(Change::Written(object("route", json!({"spec": {}}))))));
}

#[test]
fn served_functions_have_the_newest_activation_and_watch_of_their_release() {
    let mut index = serving();
    let watched = json!({"phase": "Live", "activation": 2, "watchUntil": "2030-01-01T00:00:00Z"});
    for (status, is_watched) in [(json!({"phase": "Live", "activation": 2}), false), (watched, true)] {
        let written = object("shop-1", json!({"spec": {"repository": "shop"}, "status": status}));
        index.apply(Input::Release(Change::Written(written)));
        let catalog = index.snapshot().unwrap();
        let release = catalog.function("shop", "a").unwrap().release.as_ref().unwrap();
        assert_eq!((release.activation(), release.watch_until().is_some()), (2, is_watched));
    }
}

/// The names of the functions and triggers of a warming Release that it does not share with the live one.
fn made_anew(change: impl Fn(&mut Bundle)) -> Vec<String> {
    let mut bundle = Bundle {
        environments: vec![object("node", json!({"spec": {}}))],
        functions: Vec::from(
            ["a", "b", "c"].map(|name| object(name, json!({"spec": {"environment": {"name": "node"}}}))),
        ),
        http_triggers: Vec::from(["x", "y"].map(|name| object(name, json!({"spec": {}})))),
        ..Bundle::default()
    };
    let mut index = listed();
    index.apply(stored(release("shop-1", "Live"), &bundle));
    change(&mut bundle);
    index.apply(Input::Release(Change::Written(release("shop-2", "Warming"))));
    index.apply(stored(release("shop-2", "Warming"), &bundle));
    let catalog = index.snapshot().unwrap();
    let (old, new) = (&catalog.live[0], &catalog.warming[0]);

    let alone = Arc::new(LoadedRelease::new(release("shop-2", "Warming"), bundle));
    assert!(new.functions().map(|it| it.target).eq(alone.functions().map(|it| it.target)));
    let functions = new.functions().zip(old.functions()).filter(|(new, old)| !new.runs_as(old));
    let triggers = new.http_triggers.iter().zip(&*old.http_triggers).filter(|(new, old)| !Arc::ptr_eq(new, old));
    functions.map(|(new, _)| new.target.name).chain(triggers.map(|(new, _)| key_of(&**new).1)).collect()
}

#[test]
fn a_release_shares_all_that_has_not_changed_with_the_one_before() {
    assert_eq!(made_anew(|bundle| bundle.functions[1].spec.package.function_name = "other".into()), ["b"]);
    assert_eq!(made_anew(|bundle| bundle.http_triggers[0].spec.keep_prefix = true), ["x"]);
    assert_eq!(made_anew(|bundle| bundle.environments[0].spec.keeparchive = true), ["a", "b", "c"]);
}

#[test]
fn workflows_and_topic_triggers_come_from_the_live_release_and_from_plain_objects() {
    let reading = |name: &str, kind: &str| -> MessageQueueTrigger {
        object(name, json!({"spec": {"messageQueueType": kind, "topic": "orders", "functionref": {"name": "a"}}}))
    };
    let workflow = |name: &str| Workflow {
        metadata: ObjectMeta { name: Some(name.into()), namespace: Some("shop".into()), ..ObjectMeta::default() },
        ..Workflow::new(name, Default::default())
    };
    let bundle = Bundle {
        workflows: vec![workflow("order")],
        message_queue_triggers: vec![reading("broker", "kafka"), reading("mail", "statestore")],
        ..Bundle::default()
    };
    let mut index = listed();
    index.apply(stored(release("shop-1", "Live"), &bundle));
    index.apply(Input::Workflow(Change::Written(workflow("refund"))));
    for trigger in [reading("audit", "statestore"), reading("other", "redis")] {
        index.apply(Input::QueueTrigger(Change::Written(trigger)));
    }
    let catalog = index.snapshot().unwrap();
    let workflows = catalog.workflows.iter().map(|((_, name), it)| (name.as_str(), it.release.is_some()));
    assert_eq!(Vec::from_iter(workflows), [("order", true), ("refund", false)]);
    let triggers = catalog.topic_triggers.iter().map(|((_, name), it)| (name.as_str(), it.release.is_some()));
    assert_eq!(Vec::from_iter(triggers), [("audit", false), ("mail", true)]);
    assert!(catalog.live[0].workflow("order").is_some() && catalog.live[0].workflow("refund").is_none());
}
