//! Generated and damaged input for the parsers. `PROPTEST_CASES` makes the run longer.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{HTTPTriggerSpec, duration};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_route_is_refused_or_has_a_stable_claim(path in r"/(a|é|/|\{|\}|\{x\}|\{y:|\[0-9\]\+|\.\*|\(|\)|\\|\||\{2\}|%2F){0,10}") {
        let spec = HTTPTriggerSpec { relativeurl: path, methods: vec!["GET".into()], ..HTTPTriggerSpec::default() };
        if let Ok(route) = spec.route() {
            prop_assert!(route.to_string().starts_with("GET /"));
            prop_assert_eq!(route.claims().count(), 1);
            // However its variables are written, an expression must match whole paths only.
            if let Ok(Some(expression)) = route.path.expression() {
                prop_assert!(!expression.is_match("elsewhere"), "{expression}");
            }
        }
    }

    #[test]
    fn a_duration_is_refused_or_adds_up(text in r"([0-9.]{0,24}(ns|us|µs|ms|s|m|h|-|e)?){1,3}") {
        if let (Ok(once), Ok(more)) = (duration::parse(&text), duration::parse(&format!("1h{text}"))) {
            prop_assert!(more >= once);
        }
    }
}
