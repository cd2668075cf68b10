use serde_json::{Value, json};

use super::*;

fn numbers(settings: Value, existing: &str) -> Vec<u32> {
    let spec = json!({"ref": {"branch": "main"}, "previews": settings});
    let repository =
        serde_json::from_value(json!({"metadata": {"name": "shop", "namespace": "n"}, "spec": spec})).unwrap();
    let plain = |number| Proposal { number: Some(number), base: "main".into(), ..Proposal::default() };
    let proposals = [
        Proposal { updated: Some(Timestamp::UNIX_EPOCH), ..plain(1) },
        Proposal { labels: vec!["preview".into()], ..plain(2) },
        Proposal { is_draft: true, ..plain(3) },
        Proposal { is_fork: true, ..plain(4) },
        Proposal { base: "other".into(), ..plain(5) },
    ];
    let previews = vec![preview("n", existing, PreviewSpec { repository: "shop".into(), ..PreviewSpec::default() })];
    let cluster = Cluster { previews, ..Cluster::default() };
    plan(&repository, &proposals, &cluster, Timestamp::MAX).wanted.into_values().filter_map(|it| it.number).collect()
}

fn preview(namespace: &str, name: &str, spec: PreviewSpec) -> Arc<Preview> {
    let mut preview = Preview::new(name, spec);
    preview.metadata.namespace = Some(namespace.into());
    Arc::new(preview)
}

fn repository(namespace: &str, name: &str, year: u32) -> Repository {
    let metadata =
        json!({"name": name, "namespace": namespace, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
    let spec = json!({"forge": {"kind": "gitea"}, "previews": {"enabled": true}});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn branch(name: &str) -> Proposal {
    Proposal { branch: name.into(), ..Proposal::default() }
}

fn pull(number: u32) -> Proposal {
    Proposal { number: Some(number), ..Proposal::default() }
}

/// A cluster of `repositories`, in which each of `existing` has its Preview.
fn cluster(repositories: &[&Repository], existing: &[(&Repository, Proposal)]) -> Cluster {
    let previews = existing.iter().map(|(repository, proposal)| {
        let (name, spec) = describe(repository, proposal, PreviewHosts::Shared);
        preview(&repository.namespace().unwrap(), &name, spec)
    });
    Cluster {
        repositories: repositories.iter().map(|it| Arc::new((*it).clone())).collect(),
        previews: previews.collect(),
        hosts: PreviewHosts::Shared,
    }
}

/// The refusal of the only proposal, which then has no preview.
fn refused(repository: &Repository, proposal: Proposal, cluster: &Cluster) -> Option<String> {
    let plan = plan(repository, &[proposal], cluster, Timestamp::MAX);
    assert_eq!(plan.wanted.len() + plan.refusals.len(), 1);
    summary(&plan.refusals).map(|it| format!("{}: {}", it.reason, it.message))
}

#[test]
fn the_older_repository_has_the_host_whichever_opens_a_pull_request_first() {
    let older = repository("prod", "shop-api", 2020);
    let mut later = repository("api-prod", "shop", 2021);
    let both = cluster(&[&older, &later], &[(&later, pull(1))]);
    assert_eq!(refused(&older, pull(1), &both), None);
    assert_eq!(
        refused(&later, pull(1), &both).unwrap(),
        "HostTaken: pull request 1 has no preview: pr-1-shop-api-prod.localhost belongs to the older Repository \
         prod/shop-api; set another previews.domain"
    );
    later.spec.previews.domain = "other.test".into();
    assert_eq!(refused(&later, pull(1), &both), None);
}

#[test]
fn at_one_age_the_namespace_decides_and_a_repository_without_previews_holds_nothing() {
    let mut first = repository("api-prod", "shop", 2020);
    let second = repository("prod", "shop-api", 2020);
    assert_eq!(refused(&first, pull(1), &cluster(&[&first, &second], &[])), None);
    assert!(refused(&second, pull(1), &cluster(&[&first, &second], &[])).is_some());
    first.spec.previews.enabled = false;
    assert_eq!(refused(&second, pull(1), &cluster(&[&first, &second], &[])), None);
}

#[test]
fn a_branchs_name_cannot_take_an_older_repositorys_host() {
    let older = repository("api-prod", "shop", 2020);
    let later = repository("prod", "api", 2021);
    let both = cluster(&[&older, &later], &[(&older, branch("fix")), (&later, branch("fix-shop"))]);
    assert!(refused(&later, branch("fix-shop"), &both).unwrap().starts_with("HostTaken: branch fix-shop"));
    assert_eq!(refused(&later, branch("fix"), &both), None);
    assert_eq!(refused(&older, branch("fix"), &both), None);
}

#[test]
fn a_preview_object_stays_with_the_repository_that_made_it() {
    let shop = repository("n", "shop", 2020);
    let other = repository("n", "shop-br-x", 2021);
    let both = cluster(&[&shop, &other], &[(&other, pull(1))]);
    assert!(refused(&shop, branch("x-pr-1"), &both).unwrap().ends_with("is of the Repository shop-br-x"));
}

#[test]
fn a_branch_named_like_anothers_shortened_name_does_not_replace_it() {
    let shop = repository("n", "shop", 2020);
    let proposals = [branch("feature/a"), branch(&dns_label("feature/a", 19))];
    for existing in &proposals {
        let plan = plan(&shop, &proposals, &cluster(&[&shop], &[(&shop, existing.clone())]), Timestamp::MAX);
        assert_eq!(Vec::from_iter(plan.wanted.values().map(|spec| &spec.branch)), [&existing.branch]);
        assert_eq!(plan.refusals[0].reason, "NameTaken");
    }
}

#[test]
fn each_setting_chooses() {
    assert_eq!(numbers(json!({}), ""), [1, 2]);
    assert_eq!(numbers(json!({"labels": ["preview", "other"]}), ""), [2]);
    assert_eq!(numbers(json!({"ttl": "24h"}), ""), [2]);
    assert_eq!(numbers(json!({"drafts": true, "forks": true}), ""), [1, 2, 3, 4]);
}

#[test]
fn at_the_cap_a_preview_keeps_its_place_unless_it_is_a_forks() {
    assert_eq!(numbers(json!({"max": 1}), "shop-pr-1"), [1]);
    assert_eq!(numbers(json!({"max": 1, "forks": true}), "shop-pr-4"), [2]);
}

#[test]
fn a_star_matches_any_text() {
    assert_eq!(["feature/a/b", "feature", "fix/é"].map(|branch| matches("f*/*", branch)), [true, false, true]);
}

#[test]
fn pieces_of_a_pattern_do_not_overlap_and_many_stars_need_no_search() {
    assert_eq!(["a", "aa", "aba"].map(|branch| matches("a*a", branch)), [false, true, true]);
    assert_eq!(["ab", "abb", "xaxbxb"].map(|branch| matches("*a**b*b", branch)), [false, true, true]);
    let pattern = "*a".repeat(30) + "*b*";
    assert!(!matches(&pattern, &"a".repeat(200)));
    assert!(matches(&pattern, &("a".repeat(200) + "b")));
}
