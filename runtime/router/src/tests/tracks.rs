//! Requests for production and for previews, from the client's side.

use std::collections::BTreeSet;

use meitner_catalog::PreviewKey;
use meitner_crds::Previews;
use meitner_wire::digest::sha256;

use super::fixtures::{catalog, preview, release, split};
use super::*;
use crate::preview_pods::PreviewPod;

/// A router whose executor refuses every function at once. The refusal still names its Release, and is counted.
fn serving(mut catalog: Catalog, settings: Settings) -> Bench {
    let bench = Setup { refusal: Some(Refusal::Broken), settings, ..Setup::default() }.start();
    catalog.preview_settings.insert(("shop".into(), "shop".into()), Previews { enabled: true, ..Previews::default() });
    bench.router.switch_to(&catalog);
    bench
}

fn with_previews(settings: Settings) -> Bench {
    let triggers = [
        json!({"relativeurl": "/x"}),
        json!({"relativeurl": "/x", "method": "POST"}),
        json!({"relativeurl": "/x", "host": "api.localhost"}),
    ];
    let one = Arc::new(preview("shop.br-one", "one.localhost"));
    let two = Arc::new(preview("shop.br-two", "two.localhost"));
    serving(catalog(&[&release("shop-1", &triggers), &one, &two]), settings)
}

impl Bench {
    /// The Release that takes a request, or the status if none does.
    fn taker(&self, request: &str) -> String {
        let answer = self.send(request).read_answer("GET").unwrap();
        answer.header("x-meitner-release").unwrap_or(&answer.start).to_owned()
    }
}

#[test]
fn a_missing_preview_is_not_production() {
    let bench = with_previews(Settings::default());
    assert_eq!(bench.taker(&get("/x", "one.localhost:8888")), "shop.br-one");
    assert_eq!(bench.taker(&get("/x", "pr-9.localhost:8888")), "404");
    assert_eq!(bench.taker(&get("/x", "www.localhost:8888")), "shop-1");
}

#[test]
fn with_preview_domains_reserved_no_unknown_name_under_one_is_production() {
    let bench = with_previews(Settings { reserves_preview_domains: true, ..Settings::default() });
    assert_eq!(bench.taker(&get("/x", "one.localhost:8888")), "shop.br-one");
    assert_eq!(bench.taker(&get("/x", "gone.localhost:8888")), "404");
    assert_eq!(bench.taker(&get("/", "gone.localhost:8888")), "404");
    for host in ["localhost:8888", "127.0.0.1:8888", "api.localhost"] {
        assert_eq!(bench.taker(&get("/x", host)), "shop-1", "{host}");
    }
}

#[test]
fn a_previews_pod_reaches_only_its_own_preview_whatever_host_it_names() {
    let bench = with_previews(Settings::default());
    for (track, expected) in [("shop.br-two", "shop.br-two"), ("shop.br-gone", "404")] {
        let pod = PreviewPod::Of(Arc::new(PreviewKey { namespace: "previews".into(), track: track.into() }));
        bench.router.preview_pods.store(Arc::new([(bench.address.ip(), pod)].into()));
        assert_eq!(bench.taker(&get("/x", "localhost")), expected);
        assert_eq!(bench.taker(&get("/x", "one.localhost")), expected);
    }
}

#[test]
fn a_previews_token_comes_in_a_header_or_as_a_password() {
    let mut guarded = preview("shop.pr-1", "pr-1.localhost");
    guarded.access.as_mut().unwrap().token_sha256 = Some(sha256("open"));
    let bench = serving(catalog(&[&Arc::new(guarded)]), Settings::default());
    for (header, expected) in [
        ("Accept: */*", "401"),
        ("X-Meitner-Token: shut", "401"),
        ("X-Meitner-Token: open", "shop.pr-1"),
        // This is `ada:open`.
        ("Authorization: Basic YWRhOm9wZW4=", "shop.pr-1"),
    ] {
        assert_eq!(bench.taker(&format!("GET /x HTTP/1.1\r\nHost: pr-1.localhost\r\n{header}\r\n\r\n")), expected);
    }
}

#[test]
fn each_route_and_each_preview_has_its_own_counts() {
    let bench = with_previews(Settings::default());
    for host in ["localhost", "localhost", "one.localhost", "two.localhost", "two.localhost"] {
        bench.taker(&get("/x", host));
    }
    bench.taker("POST /x HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let calls = |namespace, route, preview| -> u64 {
        bench.router.traffic(namespace).iter().filter(|it| it.is_through(route, preview)).map(|it| it.calls).sum()
    };
    assert_eq!(calls("shop", "GET /x", None), 2);
    assert_eq!(calls("shop", "POST /x", None), 1);
    assert_eq!(calls("previews", "GET /x", Some("shop.br-one")), 1);
    assert_eq!(calls("previews", "GET /x", Some("shop.br-two")), 2);
    assert_eq!(calls("previews", "GET /x", None), 0);
}

#[test]
fn requests_reach_both_releases_of_a_track() {
    let triggers = [json!({"relativeurl": "/x"})];
    let catalog = split(&[(&release("shop-1", &triggers), 50), (&release("shop-2", &triggers), 50)]);
    let bench = serving(catalog, Settings::default());
    let takers = BTreeSet::from_iter((0..64).map(|_| bench.taker(&get("/x", "localhost"))));
    assert_eq!(Vec::from_iter(takers), ["shop-1", "shop-2"]);
}
