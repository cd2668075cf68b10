use meitner_crds::secret::declared_name;
use meitner_sops::{Editor, Recipient};
use serde_json::json;

use super::*;
use crate::{PreviewOptions, changes};

const APP: &str = "\
functions:
  api:
    handler: run.sh
    runtime: binary
    secrets: [stripe, in-cluster]
    routes: [{path: /, auth: {apiKey: {secret: stripe}}}]
    spec: {serviceAccountName: payer, secrets: [{name: stripe}]}
";

fn encrypted(name: &str) -> String {
    let recipient = Recipient::list("age1lhaezlpyxufv6xl46qqzj830yqu44hpdgmg4kc9mlw9ujag0qu6syr7xdx").unwrap();
    let mut editor = Editor::create(name, &recipient).unwrap();
    editor.set(name, "TOKEN", b"sk_live").unwrap();
    editor.finish(Default::default()).unwrap()
}

fn shop() -> MemoryTree {
    MemoryTree::new().file("meitner.yaml", APP).file("run.sh", "echo").file("a/stripe.sops.yaml", encrypted("stripe"))
}

fn preview(tree: MemoryTree, preview: PreviewOptions) -> Rendered {
    let options = Options { preview: Some(preview), ..Options::default().for_preview(&tree) };
    try_with(tree, &options).unwrap()
}

#[test]
fn every_use_names_the_version_and_a_new_value_builds_nothing() {
    let before = rendered(shop()).bundle;
    let version = &before.secrets[0].versioned_name;
    assert_eq!(declared_name(version), "stripe");
    let spec = &before.functions[0].spec;
    let expected = json!([{"secretRef": {"name": version}}, {"secretRef": {"name": "in-cluster"}}]);
    assert_eq!((json!(spec.env_from), &spec.secrets[0].name), (expected, version));
    assert_eq!(json!(before.http_triggers[0].spec.auth)["apiKey"]["secret"], *version);

    let after = rendered(shop()).bundle;
    assert_ne!(before.revision(&before.functions[0]), after.revision(&after.functions[0]));
    assert_eq!(before.packages, after.packages);
    assert_eq!(changes(&before, &after).last().unwrap().to_string(), "changed Secret stripe");
}

#[test]
fn an_overlays_secret_wins_and_a_preview_has_no_other() {
    let tree = || shop().file("overlays/preview/stripe.sops.yaml", encrypted("stripe"));
    assert_eq!(rendered(tree()).bundle.secrets[0].path, "a/stripe.sops.yaml");
    let overlaid = try_with(tree(), &Options { overlay: Some("preview".into()), ..Options::default() }).unwrap();
    for bundle in [overlaid.bundle, preview(tree(), PreviewOptions::default()).bundle] {
        assert_eq!(Vec::from_iter(bundle.secrets.iter().map(|it| &it.path)), ["overlays/preview/stripe.sops.yaml"]);
    }
    assert_eq!(preview(shop(), PreviewOptions::default()).bundle.secrets, []);
    assert_eq!(preview(tree(), PreviewOptions { is_fork: true, ..PreviewOptions::default() }).bundle.secrets, []);
}

#[test]
fn a_preview_keeps_only_the_service_accounts_that_it_is_granted() {
    let without = preview(shop(), PreviewOptions::default());
    assert_eq!(without.bundle.functions[0].spec.service_account_name, "");
    assert!(warnings(&without)[0].contains("runs without the service account payer"));
    let granted = preview(shop(), PreviewOptions { is_fork: false, service_accounts: vec!["payer".into()] });
    assert_eq!(granted.bundle.functions[0].spec.service_account_name, "payer");
}

#[test]
fn mistakes_name_the_file_and_quote_no_value() {
    for (text, cause) in [
        ("kind: Secret\nmetadata: {name: db}\nstringData: {A: hunter2}", "db.sops.yaml: it is not encrypted"),
        ("kind: Secret\nstringData: {A: hunter2", "db.sops.yaml: it is not valid YAML"),
        (&encrypted("db").replace("    TOKEN", "    A: hunter2\n    TOKEN"), "the value of A is not encrypted"),
        (&encrypted("stripe"), "Secret stripe is in both a/stripe.sops.yaml and db.sops.yaml"),
    ] {
        let shown = problems(shop().file("db.sops.yaml", text)).to_string();
        assert!(shown.contains(cause) && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn what_is_not_deployed_gets_a_warning() {
    let tree =
        shop().file("db.sops.yaml", encrypted("db")).file(".sops.yaml", "creation_rules: []").file(".env", "A=b");
    let result = rendered(tree);
    let warnings = warnings(&result).join("\n");
    assert!(warnings.contains("nothing uses Secret db") && warnings.contains(".env is in Git"), "{warnings}");
    assert_eq!((result.warnings.len(), result.bundle.secrets.len()), (2, 1));
    assert!(!listing(&result.packages[0]).contains("A=b"));
}

#[test]
fn a_document_of_another_kind_beside_a_secret_gets_a_warning() {
    let text = format!("{}---\n{}", encrypted("stripe"), encrypted("db").replace("kind: Secret", "kind: secret"));
    let tree = MemoryTree::new().file("meitner.yaml", APP).file("run.sh", "echo").file("all.sops.yaml", text);
    let result = rendered(tree);
    let warnings = warnings(&result).join("\n");
    assert!(warnings.contains("all.sops.yaml has a document whose kind is not Secret"), "{warnings}");
}
