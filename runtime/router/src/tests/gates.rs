//! Routes with `auth` and `rateLimit`, from the client's side and the function's.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use jsonwebtoken::{EncodingKey, Header};
use meitner_wire::api_keys::{ApiKeys, KeySource};

use super::fixtures::{catalog, function, preview_of, release, trigger};
use super::issuer::{DISCOVERY, Issuer, SigningKey, now, web};
use super::*;
use crate::parse_network;

/// The status of a request that passed, as the executor refuses every function.
const PASSED: &str = "502";

fn with_keys() -> Value {
    json!({"apiKey": {"secret": "keys"}})
}

fn setup(triggers: &[Value]) -> Setup {
    let settings = Settings { web: Some(web()), detailed_errors: true, ..Settings::default() };
    let triggers = triggers.iter().map(|spec| json!(trigger("t", spec.clone()).spec)).collect();
    Setup { triggers, settings, refusal: Some(Refusal::Broken), ..Setup::default() }
}

fn request(method_and_path: &str, headers: &str) -> String {
    let end = if headers.is_empty() { "" } else { "\r\n" };
    format!("{method_and_path} HTTP/1.1\r\nHost: shop.example\r\n{headers}{end}\r\n")
}

fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}")
}

impl Bench {
    pub(super) fn give_keys(&self, secret: &str, keys: &[(&str, &str)]) {
        let source = KeySource { namespace: "shop".into(), secret: secret.into() };
        let keys = ApiKeys::of_secret("keys", keys.iter().map(|(name, key)| (*name, key.as_bytes())));
        self.router.gates.keys.set(source, keys);
    }

    fn ask(&self, method_and_path: &str, headers: &str) -> Message {
        let method = method_and_path.split(' ').next().unwrap();
        self.send(request(method_and_path, headers)).read_answer(method).unwrap()
    }

    fn status(&self, method_and_path: &str, headers: &str) -> String {
        self.ask(method_and_path, headers).start
    }

    /// The request as the function gets it.
    fn passed_on(&self, headers: &str) -> Message {
        let _client = self.send(request("GET /", headers));
        self.accept().read_request().unwrap()
    }
}

#[test]
fn a_key_passes_in_either_header_until_it_is_taken_out_of_its_secret() {
    let bench = setup(&[json!({"prefix": "/", "auth": with_keys()})]).start();
    bench.give_keys("keys", &[("ada", "open"), ("bob", "also")]);
    for good in ["X-API-Key: open", "Authorization: bearer also"] {
        assert_eq!(bench.status("GET /", good), PASSED, "{good}");
    }
    for bad in ["", "X-API-Key:", "X-API-Key: ada", "X-API-Key: Open", "Authorization: Bearer", "X-Meitner-Caller: ada"]
    {
        assert_eq!(bench.status("GET /", bad), "401", "{bad}");
    }
    assert!(bench.ask("GET /", "X-API-Key: open").headers.contains(&("vary".into(), "x-api-key".into())));
    bench.give_keys("keys", &[("bob", "also")]);
    assert_eq!(bench.status("GET /", "X-API-Key: open"), "401");
    bench.give_keys("keys", &[]);
    let closed = bench.ask("GET /", "X-API-Key: also");
    assert_eq!((&*closed.start, &closed.json()["reason"]), ("503", &json!("route_closed")));
}

#[test]
fn the_function_learns_the_holder_and_not_the_key() {
    let auth = json!({"apiKey": {"secret": "keys", "header": "X-Token"}});
    let bench = Setup { refusal: None, ..setup(&[json!({"prefix": "/", "auth": auth})]) }.start();
    bench.give_keys("keys", &[("ada", "open")]);
    assert_eq!(bench.status("GET /", &bearer("open")), "401");
    let forged = "X-Meitner-Caller: root\r\nX_Meitner_Claims: {}\r\nConnection: x-meitner-auth";
    let mut seen = bench.passed_on(&format!("X-Token: open\r\n{forged}")).headers;
    seen.retain(|(name, _)| name.contains("meitner") || name == "x-token");
    assert_eq!(json!(seen), json!([["x-meitner-auth", "api-key"], ["x-meitner-caller", "ada"]]));
}

#[test]
fn a_request_that_waits_through_a_deploy_meets_the_new_routes_auth() {
    for (new_key, expected) in [("open", PASSED), ("other", "401")] {
        let routes = [json!({"prefix": "/", "auth": with_keys()})];
        let bench = Setup { refusal: None, ..setup(&routes) }.start();
        bench.give_keys("keys", &[("ada", "open")]);
        bench.give_keys("next", &[("ada", new_key)]);
        let _first = bench.send(request("GET /", "X-API-Key: open"));
        let _busy = bench.accept();
        let mut waiting = bench.send(request("GET /", "X-API-Key: open"));
        bench.await_message(|it| matches!(it, ToExecutor::Demand { slots: 2, .. }).then_some(()));

        let routes = [json!({"prefix": "/", "auth": {"apiKey": {"secret": "next"}}})];
        let mut next = release("shop-2", &routes).to_bundle();
        next.functions[0].spec.idletimeout = Some(1);
        let next = Arc::new(LoadedRelease::new(release("shop-2", &[]).release.clone(), next));
        bench.router.switch_to(&catalog(&[&next]));
        if expected == PASSED {
            // The played instance hangs up.
            assert_eq!(bench.accept().read_request().unwrap().header("x-meitner-caller"), Some("ada"));
        }
        assert_eq!(waiting.read_answer("GET").unwrap().start, expected);
    }
}

#[test]
fn a_preview_does_not_take_productions_keys() {
    let routes = [json!({"prefix": "/", "auth": with_keys()})];
    let bench = setup(&routes).start();
    let preview = Arc::new(preview_of("shop.pr-1", "shop.example", &routes));
    let source = preview.http_triggers().next().unwrap().key_source().unwrap();
    assert_eq!(source.namespace, "previews");
    bench.router.switch_to(&catalog(&[&release("shop-1", &routes), &preview]));
    bench.give_keys("keys", &[("ada", "open")]);
    bench.router.gates.keys.set(source, ApiKeys::of_secret("keys", [("ada", &b"test"[..])]));
    assert_eq!(["open", "test"].map(|key| bench.status("GET /", &bearer(key))), ["401", PASSED]);

    let mut of_fork = (*preview).clone();
    Arc::make_mut(&mut of_fork.release).spec.sandbox.as_mut().unwrap().fork = true;
    of_fork.id.name = "of-a-fork".into();
    bench.router.switch_to(&catalog(&[&Arc::new(of_fork)]));
    assert_eq!(bench.status("GET /", &bearer("test")), "503");
}

#[test]
fn a_guarded_trigger_with_a_mistake_is_closed_and_does_not_fall_to_a_wider_route() {
    let bench = setup(&[]).start();
    let mut catalog = Catalog::default();
    catalog.add_function(function("f"));
    for (name, spec) in [
        ("open", json!({"prefix": "/"})),
        ("empty", json!({"prefix": "/a", "auth": {}})),
        ("null", json!({"prefix": "/b", "auth": null})),
        ("half", json!({"prefix": "/c", "auth": {"jwt": {"issuer": "https://id.example"}}})),
        ("lost", json!({"prefix": "/d", "auth": with_keys(), "functionref": {"name": "gone"}})),
    ] {
        catalog.add_http_trigger(trigger(name, spec));
    }
    bench.router.switch_to(&catalog);
    let statuses = ["/a", "/b", "/c", "/d", "/e"].map(|path| bench.status(&format!("GET {path}"), ""));
    assert_eq!(statuses, ["503", "503", "503", "503", PASSED]);
    assert_eq!(catalog.routes().iter().filter(|(_, verdict)| verdict.is_err()).count(), 4);
}

#[test]
fn no_other_spelling_of_a_guarded_path_reaches_its_function_through_an_open_route() {
    let bench = setup(&[
        json!({"prefix": "/", "methods": ["HEAD", "POST"]}),
        json!({"prefix": "/admin", "auth": with_keys()}),
        json!({"prefix": "/admin/assets"}),
        json!({"relativeurl": "/users/{id}", "auth": with_keys()}),
    ])
    .start();
    let spellings = "/ADMIN/x //admin /x/../admin /admin/assets/%2e%2e/x /admin;x /%5Cadmin //host/admin /users/7/ \
        /users/a%2Fb /users//7";
    for path in spellings.split_whitespace() {
        assert_eq!(bench.status(&format!("GET {path}"), ""), "403", "{path}");
    }
    assert_eq!(bench.status("HEAD /admin", ""), "403");
    assert_eq!(bench.status("GET /%61dmin", ""), "401");
    for open in ["GET /", "GET /administrator", "GET /admin/assets/a.css", "GET /users", "GET /a//B", "POST /users/7"] {
        assert_eq!(bench.status(open, ""), PASSED, "{open}");
    }
}

#[test]
fn a_preflight_needs_no_credentials_and_never_runs_the_function() {
    let cors = json!({"allowOrigins": ["https://app.example"]});
    let bench = setup(&[
        json!({"prefix": "/policy", "auth": with_keys(), "corsConfig": cors}),
        json!({"prefix": "/own", "methods": ["OPTIONS"], "auth": with_keys()}),
    ])
    .start();
    let asks =
        "Origin: https://app.example\r\nAccess-Control-Request-Method: GET\r\nAccess-Control-Request-Headers: x-a";
    for (path, allowed) in [("/policy", "x-api-key, authorization"), ("/own", "x-a")] {
        let answer = bench.ask(&format!("OPTIONS {path}"), asks);
        assert_eq!((&*answer.start, answer.header("access-control-allow-headers")), ("204", Some(allowed)));
        assert_eq!(bench.status(&format!("OPTIONS {path}"), "Origin: https://app.example"), "401");
    }
    let refused = bench.ask("GET /policy", "Origin: https://app.example");
    assert_eq!(refused.header("access-control-allow-origin"), Some("https://app.example"));
}

#[test]
fn a_limit_counts_each_client_or_key_and_outlasts_a_deploy() {
    let routes = [
        json!({"prefix": "/client", "rateLimit": {"requests": 2, "per": "24h"}}),
        json!({"prefix": "/key", "auth": with_keys(), "rateLimit": {"requests": 1, "per": "24h", "by": "key"}}),
    ];
    let mut setup = setup(&[]);
    setup.settings.trusted_proxies = vec![parse_network("127.0.0.1").unwrap()];
    let bench = setup.start();
    bench.router.switch_to(&catalog(&[&release("shop-1", &routes)]));
    bench.give_keys("keys", &[("ada", "a"), ("bob", "b")]);
    let by_key = ["a", "a", "wrong", "b"].map(|key| bench.status("GET /key", &bearer(key)));
    assert_eq!(by_key, [PASSED, "429", "401", PASSED]);

    let from = |chain: &str| bench.ask("GET /client", &format!("X-Forwarded-For: {chain}"));
    assert_eq!(["192.0.2.1", "192.0.2.1", "192.0.2.2"].map(|chain| from(chain).start), [PASSED; 3]);
    bench.router.switch_to(&catalog(&[&release("shop-2", &routes)]));
    let refused = from("192.0.2.9, 192.0.2.1");
    assert_eq!(refused.start, "429");
    assert!((40_000..=43_200).contains(&refused.header("retry-after").unwrap().parse::<u32>().unwrap()));
}

#[test]
fn only_the_issuers_own_current_token_for_this_audience_passes() {
    let key = SigningKey::new("1");
    let shared = json!({"kty": "oct", "kid": "1", "k": BASE64.encode("secret")});
    let issuer = Issuer::start(&[&json!({"kty": "of-the-future"}), &shared, &key.jwk]);
    let bench =
        setup(&[json!({"prefix": "/", "auth": {"jwt": issuer.config(), "apiKey": {"secret": "keys"}}})]).start();
    bench.give_keys("keys", &[("ada", "open")]);
    let good = issuer.claims(json!({}));
    assert_eq!([&key.sign(&good), "open"].map(|token| bench.status("GET /", &bearer(token))), [PASSED; 2]);

    let changes = [
        json!({"exp": now() - 120}),
        json!({"exp": null}),
        json!({"exp": "never"}),
        json!({"nbf": now() + 600}),
        json!({"iss": "https://other.example"}),
        json!({"iss": null}),
        json!({"aud": "mail"}),
        json!({"aud": null}),
    ];
    let mut bad = Vec::from(changes.map(|change| key.sign(&issuer.claims(change))));
    bad.push(format!("{}.{}.", BASE64.encode(r#"{"alg":"none"}"#), BASE64.encode(good.to_string())));
    for secret in ["secret".to_owned(), key.jwk.to_string()] {
        let header = Header { kid: Some("1".into()), ..Header::default() };
        bad.push(jsonwebtoken::encode(&header, &good, &EncodingKey::from_secret(secret.as_bytes())).unwrap());
    }
    bad.extend([SigningKey::new("1").sign(&good), SigningKey::new("2").sign(&good), "a.b.c".into()]);
    for token in bad {
        assert_eq!(bench.status("GET /", &bearer(&token)), "401", "{token}");
    }
}

#[test]
fn the_function_gets_a_tokens_claims_in_ascii() {
    let key = SigningKey::new("1");
    let issuer = Issuer::start(&[&key.jwk]);
    let bench = Setup { refusal: None, ..setup(&[json!({"prefix": "/", "auth": {"jwt": issuer.config()}})]) }.start();
    let token = key.sign(&issuer.claims(json!({"name": "Zoë 🦀"})));
    let seen = bench.passed_on(&bearer(&token));
    assert_eq!((seen.header("x-meitner-auth"), seen.header("x-meitner-caller")), (Some("jwt"), Some("ada")));
    // The test's socket has escaped the backslashes once more.
    assert!(seen.header("x-meitner-claims").unwrap().contains(r"Zo\\u00eb \\ud83e\\udd80"));
    assert_eq!(seen.header("authorization"), Some(&*format!("Bearer {token}")));
}

#[test]
fn a_new_key_is_fetched_once_however_many_tokens_name_it() {
    let (old, new) = (SigningKey::new("old"), SigningKey::new("new"));
    let issuer = Issuer::start(&[&old.jwk]);
    let bench = setup(&[json!({"prefix": "/", "auth": {"jwt": issuer.config()}})]).start();
    let status = |key: &SigningKey| bench.status("GET /", &bearer(&key.sign(&issuer.claims(json!({})))));
    assert_eq!(status(&old), PASSED);
    issuer.publish(&[&new.jwk]);
    let passes = (0..DEADLINE.as_millis() / 100).any(|_| {
        std::thread::sleep(Duration::from_millis(100));
        status(&new) == PASSED
    });
    assert!(passes);
    assert_eq!(*issuer.asked.lock(), [DISCOVERY, "/keys", DISCOVERY, "/keys"]);
    assert_eq!(status(&old), "401");
}

#[test]
fn keys_that_cannot_be_had_close_the_route_and_say_why() {
    let key = SigningKey::new("1");
    let cause = |issuer: &Issuer, bench: Bench| {
        let answer = bench.ask("GET /", &bearer(&key.sign(&issuer.claims(json!({})))));
        assert_eq!(answer.start, "503");
        answer.json()["message"].to_string()
    };
    let routes = |issuer: &Issuer| [json!({"prefix": "/", "auth": {"jwt": issuer.config()}})];
    for (path, status, body, expected) in [
        ("/keys", 302, String::new(), "redirects are not followed"),
        ("/keys", 200, "private words".into(), "not the JSON"),
        ("/keys", 200, " ".repeat(1 << 20), "over 256 KiB"),
        ("/keys", 200, r#"{"keys": []}"#.into(), "has no RSA"),
        (DISCOVERY, 200, r#"{"issuer": "https://other.example", "jwks_uri": ""}"#.into(), "names the issuer"),
    ] {
        let issuer = Issuer::start(&[&key.jwk]);
        issuer.pages.lock().insert(path, (status, body));
        let cause = cause(&issuer, setup(&routes(&issuer)).start());
        assert!(cause.contains(expected) && !cause.contains("private"), "{cause}");
    }

    let issuer = Issuer::start(&[&key.jwk]);
    let mut forbidding = setup(&routes(&issuer));
    forbidding.settings.web = Some(Arc::new(|_| Err("not there".into())));
    assert!(cause(&issuer, forbidding.start()).contains("not there"));
    let bench = setup(&[]).start();
    bench.router.switch_to(&catalog(&[&Arc::new(preview_of("shop.pr-1", "shop.example", &routes(&issuer)))]));
    assert!(cause(&issuer, bench).contains("must be https"));
    assert_eq!(*issuer.asked.lock(), [""; 0]);
}
