//! `before` and `checks`, and the names of a follower's Packages.

use super::*;

#[test]
fn a_file_with_no_functions_names_those_of_the_specs_and_an_overlay_changes_the_lists() {
    let tree = || {
        hello()
            .file("meitner.yaml", "before: [hello]")
            .file("specs/config.yaml", "kind: DeploymentConfig\nname: shop\nuid: u1")
            .file("overlays/eu/gates.yaml", "kind: DeploymentConfig\nname: meitner.yaml\nbefore: []\nchecks: [hello]")
    };
    let bundle = rendered(tree()).bundle;
    assert_eq!(bundle.gates.before, ["hello"]);
    assert_eq!(bundle.deployment_uid, "u1");
    let gates = try_with(tree(), &Options { overlay: Some("eu".into()), ..Options::default() }).unwrap().bundle.gates;
    assert!(gates.before.is_empty());
    assert_eq!(gates.checks, ["hello"]);
}

#[test]
fn a_mistake_has_its_file_and_line() {
    let unknown = errors(hello().file("meitner.yaml", "checks:\n  - hello\n  - smoke"));
    assert_eq!(unknown, ["meitner.yaml:3: checks names \"smoke\", which is no function"]);
    let misplaced = errors(hello().file("specs/config.yaml", "kind: DeploymentConfig\nname: shop\nbefore: [hello]"));
    assert_eq!(misplaced, ["specs/config.yaml:3: before belongs in meitner.yaml"]);
}

#[test]
fn a_follower_knows_the_names_of_its_builds_where_they_were_made() {
    let read = |repository: &str, built_by: Option<&str>| {
        let manifest = r#"{"scripts": {"start": "node a.js", "build": "tsc"}, "dependencies": {"a": "1"}}"#;
        let tree = MemoryTree::new().file("package.json", manifest).file("a.js", "");
        let options =
            Options { repository: repository.into(), built_by: built_by.map(str::to_owned), ..Options::default() };
        let mut packages = try_with(tree, &options).unwrap().packages;
        packages.retain(|planned| planned.needs_build);
        packages
    };
    let staging = read("staging", None);
    assert!(staging.iter().any(|planned| planned.dependencies().is_some()));
    for follower in ["shop", "staging"] {
        for planned in read(follower, Some("staging")) {
            assert!(staging.iter().any(|built| Some(built.name()) == planned.built_as.as_deref()));
            assert!(staging.iter().all(|built| built.name() != planned.name()));
        }
    }
}
