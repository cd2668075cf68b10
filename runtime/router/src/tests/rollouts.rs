//! Rollouts, and the Releases with no traffic, from the side of clients, functions and components.

use std::collections::BTreeSet;
use std::time::SystemTime;

use http::Method;
use meitner_catalog::{RolloutTerms, StandbyRelease};
use meitner_wire::auth::Service;
use meitner_wire::digest::sha256;
use meitner_wire::receipt::{self, Receipt};
use meitner_wire::rollout::{BY_WEIGHT_HEADER, FunctionUsage, release_path};

use super::calls::{grant, keyring, send};
use super::fixtures::{catalog, release, split};
use super::*;

/// A Release whose function has a revision of its own, behind these triggers or else every path of its track.
pub(super) fn version(name: &str, mut spec: Value, triggers: &[Value]) -> Arc<LoadedRelease> {
    // Two Repositories of one namespace cannot both own a function of one name.
    let (prefix, function) = if name.starts_with("shop") { ("/", "f") } else { ("/blog/", "posts") };
    let all =
        [json!({"prefix": prefix, "keepPrefix": true, "methods": ["GET", "POST"], "functionref": {"name": function}})];
    let plain = release(name, if triggers.is_empty() { &all } else { triggers });
    let mut bundle = plain.to_bundle();
    spec["package"] = json!({"packageref": {"name": name}});
    bundle.functions[0].metadata.name = Some(function.into());
    bundle.functions[0].spec = from_value(spec).unwrap();
    Arc::new(LoadedRelease::new(plain.release.clone(), bundle))
}

fn code(name: &str) -> Arc<LoadedRelease> {
    version(name, json!({}), &[])
}

fn site(name: &str, triggers: &[Value]) -> Arc<LoadedRelease> {
    version(name, json!({"static": {}}), triggers)
}

/// A catalog in which `new` has this percentage.
pub(super) fn rollout(
    old: &Arc<LoadedRelease>,
    new: &Arc<LoadedRelease>,
    weight: u32,
    retry_on_previous: bool,
) -> Catalog {
    let terms = RolloutTerms { id: old.id.name.clone(), retry_on_previous };
    let mut new = (**new).clone();
    new.rollout = Some(terms);
    split(&[(old, 100 - weight), (&Arc::new(new), weight)])
}

fn shop_at(weight: u32) -> Catalog {
    rollout(&code("shop-1"), &code("shop-2"), weight, false)
}

fn standby(release: Arc<LoadedRelease>, takes_calls: bool) -> StandbyRelease {
    StandbyRelease { release, takes_calls, serves_files: !takes_calls }
}

/// A router whose functions answer with their baggage.
///
/// The path `/500/<release>` has that status in the Releases that it names, `/only/<release>.js` is missing from the others, and
/// `/public` may be cached.
pub(super) fn start(catalog: &Catalog) -> Bench {
    let bench =
        Setup { settings: Settings { keyring: Some(keyring()), ..Settings::default() }, ..Setup::default() }.start();
    bench.router.switch_to(catalog);
    let listener = bench.function.try_clone().unwrap();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().map(|stream| Socket::new(stream.unwrap())) {
            let Some(request) = socket.read_request() else { continue };
            let baggage = request.header("baggage").unwrap();
            let is_named = request.start.contains(baggage.split(['=', ',']).nth(1).unwrap());
            let status = match request.start.split('/').nth(1).unwrap() {
                "500" if is_named => "500 No",
                "only" if !is_named => "404 No",
                "public" => "200 OK\r\nCache-Control: public, max-age=60",
                _ => "200 OK",
            };
            socket.write(format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{baggage}",
                baggage.len()
            ));
        }
    });
    bench
}

fn request(start: &str, header: &str) -> String {
    format!("{start} HTTP/1.1\r\nHost: a\r\n{}\r\n\r\n", if header.is_empty() { "Accept: */*" } else { header })
}

/// A component's call.
fn signed(path: &str, header: &str) -> String {
    let signature = keyring().sign(Service::RouterInternal, None, &Method::GET, path, &sha256(""), SystemTime::now());
    let lines = signature.iter().map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap()));
    request(&format!("GET {path}"), &format!("{}{header}: 1", String::from_iter(lines)))
}

/// The status of an answer, and the Release that gave it.
fn gist(answer: &Message) -> String {
    format!("{} {}", answer.start, answer.header("x-meitner-release").unwrap_or("-"))
}

/// The header with which a browser sends back the cookie of an answer.
fn cookie_of(answer: &Message) -> String {
    format!("Cookie: a=b; {}", answer.header("set-cookie").unwrap().split(';').next().unwrap())
}

impl Bench {
    fn answer_to(&self, start: &str, header: &str) -> Message {
        self.send(request(start, header)).read_answer("GET").unwrap()
    }

    /// Every gist of 40 answers. One with a chance of a half is missed once in a million million runs.
    fn gists(&self, start: &str, header: &str) -> Vec<String> {
        Vec::from_iter(BTreeSet::from_iter((0..40).map(|_| gist(&self.answer_to(start, header)))))
    }

    /// The cookie of a browser that a Release has answered.
    fn cookie_from(&self, path: &str, release: &str, held: &str) -> String {
        let mut answers = std::iter::repeat_with(|| self.answer_to(&format!("GET {path}"), held)).take(40);
        cookie_of(&answers.find(|answer| answer.header("x-meitner-release") == Some(release)).unwrap())
    }

    /// The calls and the failures that the executor is told of: the old side's, and then the new side's.
    fn compared(&self) -> [u64; 4] {
        self.router.report_rollouts();
        self.router.leases.tell_executor(ToExecutor::Serving { releases: Vec::new() });
        let mut sum = FunctionUsage::default();
        loop {
            match self.told.recv_timeout(DEADLINE).unwrap() {
                ToExecutor::Serving { releases } if releases.is_empty() => break,
                ToExecutor::Rollout(usage) => usage.functions.iter().for_each(|it| {
                    sum.old.add(&it.old);
                    sum.new.add(&it.new);
                }),
                _ => {}
            }
        }
        [sum.old.calls(), sum.old.failures, sum.new.calls(), sum.new.failures]
    }
}

#[test]
fn a_browser_stays_on_its_release_and_never_goes_back() {
    let bench = start(&shop_at(50));
    let (old, new) = (bench.cookie_from("/", "shop-1", ""), bench.cookie_from("/", "shop-2", ""));
    assert_eq!(bench.gists("GET /", &old), ["200 shop-1"]);
    assert_eq!(bench.answer_to("GET /", &old).header("set-cookie"), None);
    // This router is a step behind.
    bench.router.switch_to(&shop_at(0));
    assert_eq!(bench.gists("GET /", &new), ["200 shop-2"]);
    let forged = format!("{}{}", &new[..new.len() - 4], "0000");
    for header in ["", &forged, "Cookie: meitner-release=shop-2", "baggage: meitner-release=shop-2"] {
        assert_eq!(gist(&bench.answer_to("GET /", header)), "200 shop-1", "{header}");
    }
    bench.router.switch_to(&shop_at(100));
    assert_eq!(cookie_of(&bench.answer_to("GET /", &old)), new);
    bench.router.switch_to(&rollout(&code("shop-1"), &code("shop-3"), 1, false));
    assert_eq!(bench.gists("GET /", &new), ["200 shop-3"]);

    bench.router.switch_to(&catalog(&[&code("shop-1")]));
    let withdrawn = bench.answer_to("GET /", &new);
    assert_eq!((&*gist(&withdrawn), withdrawn.header("set-cookie")), ("200 shop-1", None));
}

#[test]
fn one_cookie_serves_two_repositories_and_neithers_token_counts_for_the_other() {
    let mut both = shop_at(50).tracks;
    both.extend(rollout(&code("blog-1"), &code("blog-2"), 50, false).tracks);
    let bench = start(&Catalog::of_tracks(both, Vec::new()));
    let shop = bench.cookie_from("/", "shop-2", "");
    assert_eq!(bench.gists("GET /blog/", &shop), ["200 blog-1", "200 blog-2"]);
    let cookie = bench.cookie_from("/blog/", "blog-1", &shop);
    assert_eq!([bench.gists("GET /", &cookie), bench.gists("GET /blog/", &cookie)], [["200 shop-2"], ["200 blog-1"]]);
}

#[test]
fn no_shared_cache_is_given_a_cookie() {
    let bench = start(&shop_at(50));
    let answer = bench.answer_to("GET /public", "");
    assert_eq!((answer.header("set-cookie"), answer.header("cache-control")), (None, Some("public, max-age=60")));
    assert_eq!(bench.answer_to("GET /", "").header("cache-control"), Some("private"));
}

#[test]
fn a_function_is_told_its_release_whatever_the_client_says() {
    let bench = start(&catalog(&[&code("shop-1")]));
    assert_eq!(
        bench.answer_to("GET /", "baggage: user=7,meitner-release=shop-9").body,
        b"meitner-release=shop-1,user=7"
    );
}

#[test]
fn a_call_stays_on_the_release_in_its_baggage_if_that_is_its_own_tracks_and_not_withdrawn() {
    let mut tracks = rollout(&code("shop-3"), &code("shop-4"), 0, false).tracks;
    tracks.extend(catalog(&[&code("blog-1")]).tracks);
    let mut catalog = Catalog::of_tracks(tracks, vec![code("shop-5")]);
    catalog.standby = vec![standby(code("shop-2"), true), standby(code("shop-1"), false)];
    let bench = start(&catalog);
    let internal = bench.serve_internal();
    let call = |track, pin: &str| {
        let start = format!("GET /grant/{}/call/f", grant("shop", track));
        let answer = send(internal, request(&start, &format!("baggage: meitner-release={pin}"))).read_answer("GET");
        String::from_utf8(answer.unwrap().body).unwrap().replace("meitner-release=", "")
    };
    for pin in ["shop-2", "shop-3", "shop-4", "shop-5"] {
        assert_eq!(call(Some("shop"), pin), pin);
    }
    for pin in ["shop-1", "shop-6", "blog-1", ""] {
        assert_eq!(call(Some("shop"), pin), "shop-3", "{pin}");
    }
    assert_ne!(call(None, "shop-4"), "shop-4");
}

#[test]
fn a_component_reaches_a_release_that_no_client_does_and_no_other_in_its_place() {
    let mut catalog = Catalog::of_releases(Vec::new(), vec![code("shop-1")]);
    catalog.standby = vec![standby(code("shop-2"), true)];
    let bench = start(&catalog);
    let internal = bench.serve_internal();
    for (release, expected) in [("shop-1", "200 shop-1"), ("shop-2", "200 shop-2"), ("shop-3", "404 -")] {
        let path = release_path("shop", release, "f");
        assert_eq!(gist(&send(internal, signed(&path, "accept")).read_answer("GET").unwrap()), expected);
        assert_eq!(gist(&bench.answer_to(&format!("GET {path}"), "")), "404 -");
    }
}

#[test]
fn the_slots_of_a_release_with_no_traffic_go_back_once_its_calls_end() {
    let bench = start(&Catalog::of_releases(Vec::new(), vec![code("shop-1")]));
    send(bench.serve_internal(), signed(&release_path("shop", "shop-1", "f"), "accept")).read_answer("GET").unwrap();
    (0..=30).for_each(|_| bench.router.leases.each_second());
    bench.await_message(|message| matches!(message, ToExecutor::Return { keep: 0, .. }).then_some(()));
}

#[test]
fn messages_are_shared_by_weight_and_timers_stay_on_the_live_release() {
    let bench = start(&shop_at(50));
    let internal = bench.serve_internal();
    let gists = |header| {
        let call = || gist(&send(internal, signed("/fission-function/shop/f/", header)).read_answer("GET").unwrap());
        Vec::from_iter(BTreeSet::from_iter(std::iter::repeat_with(call).take(40)))
    };
    assert_eq!(gists("x-fission-timer-name"), ["200 shop-1"]);
    assert_eq!(bench.compared(), [0; 4]);
    assert_eq!(gists(BY_WEIGHT_HEADER), ["200 shop-1", "200 shop-2"]);
}

#[test]
fn the_old_release_answers_a_get_that_the_new_one_fails_and_that_counts_against_the_new() {
    let bench = start(&rollout(&code("shop-1"), &code("shop-2"), 100, true));
    let answer = bench.answer_to("GET /500/shop-2", "");
    assert_eq!(gist(&answer), "200 shop-1");
    assert!(cookie_of(&answer).contains("=new-"));
    assert_eq!(gist(&bench.answer_to("POST /500/shop-2", "")), "500 shop-2");
    assert_eq!(gist(&bench.answer_to("GET /", "")), "200 shop-2");
    assert_eq!(bench.compared(), [0, 0, 3, 2]);

    assert_eq!(gist(&bench.answer_to("GET /500/shop-1,shop-2", "")), "500 shop-1");
    assert_eq!(bench.compared(), [0; 4]);
    bench.router.switch_to(&shop_at(100));
    assert_eq!(gist(&bench.answer_to("GET /500/shop-2", "")), "500 shop-2");
}

#[test]
fn a_request_that_the_old_release_would_refuse_keeps_the_new_ones_answer() {
    let guarded = json!({"prefix": "/", "auth": {"apiKey": {"secret": "keys"}}});
    for triggers in [json!({"relativeurl": "/other"}), guarded] {
        let bench = start(&rollout(&version("shop-1", json!({}), &[triggers]), &code("shop-2"), 100, true));
        assert_eq!(gist(&bench.answer_to("GET /500/shop-2", "")), "500 shop-2");
        assert_eq!(bench.compared(), [0, 0, 1, 1]);
    }
}

#[test]
fn the_platforms_failures_count_for_neither_side() {
    for (refusal, expected) in [(Refusal::Unavailable, [0; 4]), (Refusal::Broken, [0, 0, 1, 1])] {
        let bench = Setup { refusal: Some(refusal), ..Setup::default() }.start();
        bench.router.switch_to(&shop_at(100));
        bench.answer_to("GET /", "");
        assert_eq!(bench.compared(), expected);
    }
}

#[test]
fn a_file_that_a_site_lacks_comes_from_another_release_but_a_page_or_a_guarded_file_does_not() {
    let guarded = [json!({"prefix": "/only/", "auth": {"apiKey": {"secret": "keys"}}})];
    let mut catalog = rollout(&site("shop-4", &[]), &site("shop-5", &[]), 50, false);
    catalog.standby = vec![
        standby(site("shop-3", &guarded), false),
        standby(site("shop-2", &[]), false),
        standby(site("shop-1", &[]), true),
    ];
    let bench = start(&catalog);
    for release in ["shop-5", "shop-4", "shop-2"] {
        assert_eq!(bench.gists(&format!("GET /only/{release}.js"), ""), [format!("200 {release}")]);
    }
    for (path, header) in
        [("shop-3.js", ""), ("shop-1.js", ""), ("shop-2.html", ""), ("shop-2", ""), ("shop-2.pdf", "Accept: text/html")]
    {
        assert_eq!(bench.answer_to(&format!("GET /only/{path}"), header).start, "404", "{path}");
    }
}

#[test]
fn a_gate_that_passes_no_baggage_on_calls_the_new_release_unless_users_can_reach_that_gate() {
    let new = code("shop-2");
    let gates = meitner_crds::Gates { before: Vec::new(), checks: vec!["web".into()] };
    let new = Arc::new(LoadedRelease::new(new.release.clone(), meitner_crds::Bundle { gates, ..new.to_bundle() }));
    let public = [json!({"relativeurl": "/web", "functionref": {"name": "web"}})];
    for (live, expected) in [(code("shop-1"), "shop-2"), (version("shop-1", json!({}), &public), "shop-1")] {
        let bench = start(&Catalog::of_releases(vec![live], vec![new.clone()]));
        let call = get(&format!("/grant/{}/call/f", grant("shop", Some("shop"))), "router");
        let answer = send(bench.serve_internal(), call).read_answer("GET").unwrap();
        assert_eq!(answer.header("x-meitner-release"), Some(expected));
    }
}

#[test]
fn a_component_can_ask_what_came_of_a_call_that_had_a_receipt() {
    let bench = start(&Catalog::of_releases(Vec::new(), vec![code("shop-1")]));
    let internal = bench.serve_internal();
    let receipt = || {
        let answer = send(internal, signed(&format!("{}1", receipt::PATH), "accept")).read_answer("GET").unwrap();
        serde_json::from_slice::<Option<Receipt>>(&answer.body).unwrap()
    };
    assert_eq!(receipt(), None);
    let path = release_path("shop", "shop-1", "f");
    let answer = send(internal, signed(&path, receipt::HEADER)).read_answer("GET").unwrap();
    let body = String::from_utf8(answer.body).unwrap();
    assert_eq!(body, "meitner-release=shop-1");
    assert_eq!(receipt(), Some(Receipt::Answered(receipt::Answer { status: 200, component: None, body })));
}
