use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_same_tree_gives_the_same_keys_and_bytes(
        files in prop::collection::btree_map("([a-c]/){0,2}[a-c]\\.js", "[a-z]{0,9}", 0..8),
        elsewhere in "[a-z]{0,9}",
    ) {
        let add = |tree: MemoryTree, (name, text): (&String, &String)| tree.file(&format!("hello/{name}"), text.as_str());
        let one = rendered(files.iter().fold(hello(), add));
        let two = rendered(files.iter().rev().fold(hello().file("README", elsewhere), add));
        prop_assert_eq!(&one.bundle, &two.bundle);
        let bytes = |rendered: &Rendered| rendered.packages[0].local.as_ref().unwrap().bytes().unwrap();
        prop_assert_eq!(bytes(&one), bytes(&two));
    }

    #[test]
    fn a_damaged_spec_gives_a_verdict_that_can_be_printed(
        edits in prop::collection::vec((0..HELLO.len(), "[-:{}\\[\\]&*!|>'\"#\n\t é0~]{0,3}"), 1..4),
    ) {
        let mut specs = HELLO.to_owned();
        for (at, text) in edits {
            let at = specs.floor_char_boundary(at);
            specs.replace_range(at..specs.ceil_char_boundary(at + 1), &text);
        }
        match try_with(hello().file("specs/hello.yaml", specs), &Options::default()) {
            Ok(result) => prop_assert!(result.warnings.iter().all(|it| it.to_string().contains("specs/hello.yaml:"))),
            Err(problems) => prop_assert!(problems.errors().all(|it| it.to_string().contains("specs/hello.yaml:"))),
        }
    }

    #[test]
    fn no_pattern_reaches_outside_or_panics(pattern in "[a-c./*?\\[\\]\\\\{}^]{1,12}") {
        let specs = HELLO.replace("subpath: hello", &format!("subpath: hello, exclude: ['{pattern}']"));
        if let Ok(result) = try_with(hello().file("specs/hello.yaml", specs), &Options::default()) {
            prop_assert_eq!(listing(&result.packages[0]), "index.js=hi");
        }
    }
}
