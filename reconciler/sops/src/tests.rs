//! The samples were written by sops 3.13, with a key that protects nothing else. That sops reads what this crate writes
//! is shown in `tests/suites/local/test_secrets.py`.

use jiff::Timestamp;

use crate::*;

const FLUX: &str = include_str!("samples/flux.yaml");
const WHOLE: &str = include_str!("samples/whole.yaml");

fn keys() -> Keys {
    Keys::parse(include_bytes!("samples/key.txt")).unwrap()
}

fn decrypt(text: &str, name: &str) -> Result<Values, Error> {
    SopsFile::parse("secrets/stripe.sops.yaml", text)?.decrypt(name, &keys())
}

#[test]
fn values_of_every_type_come_out_as_sops_prints_them() {
    let expected: [(&str, &[u8]); 5] =
        [("BINARY", b"\xff\0"), ("DEBUG", b"true"), ("EMPTY", b""), ("PORT", b"5432"), ("TOKEN", b"sk_live_1")];
    let expected = Values::from(expected.map(|(key, value)| (key.to_owned(), value.to_vec())));
    assert_eq!(decrypt(FLUX, "stripe").unwrap(), expected);
    assert_eq!(decrypt(&format!("\u{feff}{}", FLUX.replace('\n', "\r\n")), "stripe").unwrap(), expected);
    assert_eq!(decrypt(FLUX, "mail").unwrap()["PASSWORD"], "pä\nss".as_bytes());
}

#[test]
fn a_secret_whose_name_is_encrypted_goes_by_its_files() {
    assert_eq!(decrypt(WHOLE, "stripe").unwrap()["TOKEN"], b"sk_live_1");
    let error = SopsFile::parse("other.sops.yaml", WHOLE).unwrap().decrypt("other", &keys()).unwrap_err();
    assert!(error.to_string().contains("name is encrypted, and is not other"), "{error}");
}

#[test]
fn an_edit_without_the_key_is_noticed() {
    let without_port = String::from_iter(FLUX.split_inclusive('\n').filter(|line| !line.contains("PORT:")));
    assert_eq!(decrypt(&without_port, "stripe"), Err(Error::Damaged("its MAC".into())));
    assert_eq!(decrypt(&FLUX.replace("name: mail", "name: post"), "post"), Err(Error::Damaged("its MAC".into())));
    let moved = decrypt(&FLUX.replace("TOKEN:", "PUBLIC:"), "stripe");
    assert_eq!(moved, Err(Error::Damaged("the value of stringData.PUBLIC".into())));
    assert_eq!(decrypt(&FLUX.replace("EMPTY: \"\"", "EMPTY: x"), "stripe"), Err(Error::PlainValue("EMPTY".into())));
    assert_eq!(decrypt("kind: Secret\nstringData: {A: b}", "stripe"), Err(Error::NotEncrypted));
}

#[test]
fn plain_values_outside_data_and_string_data_are_refused() {
    let copy = "annotations: {kubectl.kubernetes.io/last-applied-configuration: hunter2}";
    for (text, cause) in [
        (FLUX.replace("creationTimestamp: null", copy), "is a plain copy of the Secret"),
        (FLUX.replace("immutable: true", "stringdata: {A: hunter2}"), "a Secret has no field stringdata"),
    ] {
        let error = decrypt(&text, "stripe").unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn another_key_is_told_whom_the_file_is_for() {
    let error = SopsFile::parse("a", FLUX).unwrap().decrypt("stripe", &Keys(vec![[7; 32]])).unwrap_err();
    assert!(error.to_string().starts_with(&format!("it is encrypted to {}, and", keys().recipients()[0])), "{error}");
}

#[test]
fn a_file_that_is_cut_anywhere_gives_no_other_values() {
    let whole = decrypt(WHOLE, "stripe").unwrap();
    for length in (0..WHOLE.len()).step_by(13) {
        assert!(decrypt(&WHOLE[..length], "stripe").ok().is_none_or(|values| values == whole), "at {length}");
    }
    assert_eq!(decrypt(&"[".repeat(10_000), "stripe"), Err(Error::Yaml(1)));
}

#[test]
fn an_edit_changes_only_its_own_value() {
    let mut editor = Editor::open("a", FLUX, &keys()).unwrap();
    editor.set("stripe", "TOKEN", b"\xfe").unwrap();
    editor.remove_key("stripe", "PORT").unwrap();
    let edited = editor.finish(Timestamp::UNIX_EPOCH).unwrap();
    assert!(edited.starts_with("# For the shop.\n"));
    let values = decrypt(&edited, "stripe").unwrap();
    assert_eq!((&values["TOKEN"][..], values.get("PORT")), (&b"\xfe"[..], None));
    let [before, after] = [FLUX, &edited].map(|text| SopsFile::parse("a", text).unwrap().secrets());
    assert_ne!(before[0].keys["TOKEN"], after[0].keys["TOKEN"]);
    assert_eq!((&before[0].keys["DEBUG"], &before[1]), (&after[0].keys["DEBUG"], &after[1]));
    assert!(Editor::open("a", WHOLE, &keys()).is_err_and(|error| error.to_string().contains("comments")));
}

#[test]
fn a_new_file_opens_for_each_recipient() {
    let other = Keys(vec![[7; 32]]);
    let mut editor = Editor::create("db", &[keys().recipients(), other.recipients()].concat()).unwrap();
    editor.set("db", "no", b"0123").unwrap();
    let file = SopsFile::parse("a", &editor.finish(Timestamp::UNIX_EPOCH).unwrap()).unwrap();
    for keys in [keys(), other] {
        assert_eq!(file.decrypt("db", &keys).unwrap()["no"], b"0123");
    }
    assert!(Editor::create("db", &[Recipient([0; 32])]).is_err());
}

#[test]
fn the_first_creation_rule_that_matches_counts() {
    let [first, second] = [1, 2].map(|byte| Recipient::of([byte * 8; 32]));
    let config = format!("creation_rules:\n- {{path_regex: ^overlays/, age: [{first}]}}\n- age: '{first}, {second}'");
    assert_eq!(configured_recipients(&config, "overlays/preview/a.sops.yaml").unwrap(), [first]);
    assert_eq!(configured_recipients(&config, "a.sops.yaml").unwrap(), [first, second]);
}

#[test]
fn a_creation_rule_with_no_age_recipient_is_named_as_the_cause() {
    let error = configured_recipients("creation_rules:\n- pgp: ABCD", "a.sops.yaml").unwrap_err();
    assert_eq!(error.to_string(), "its rule for a.sops.yaml has no recipient under `age`");
}
