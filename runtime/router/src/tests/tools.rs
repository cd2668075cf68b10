//! Tools: whose a client reaches, and which Release a call goes to.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use meitner_logs::{Line, LogClient, LogStore, LogWriter, Query, Retention};
use meitner_wire::digest::sha256;

use super::fixtures::{catalog, preview};
use super::rollouts::{rollout, start, version};
use super::*;
use crate::preview_pods::PreviewPod;
use crate::{ToolClient, ToolError};

/// A Release whose function `f` is the tool `shop-f`, and needs this argument.
fn with_tool(name: &str, argument: &str) -> Arc<LoadedRelease> {
    let schema = json!({"type": "object", "required": [argument]});
    version(name, json!({"tool": {"description": name, "inputSchema": schema}}), &[])
}

fn client(headers: &[(&'static str, &'static str)]) -> ToolClient {
    let headers = headers.iter().map(|&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    ToolClient { ip: Ipv4Addr::LOCALHOST.into(), headers: HeaderMap::from_iter(headers), subject: None }
}

/// Calls `shop-f`, and returns the Release that has answered.
fn call(bench: &Bench, client: &ToolClient) -> Result<String, ToolError> {
    bench._runtime.block_on(async {
        let function = bench.router.tools_for(client).await?["shop-f"].clone();
        let answer = bench.router.call_tool(client, function, "{}".into()).await?;
        Ok(String::from_utf8_lossy(&answer.body).split('=').nth(1).unwrap().to_owned())
    })
}

#[test]
fn a_rollout_takes_its_share_of_calls_unless_it_changes_the_schema() {
    let old = with_tool("shop-1", "id");
    let releases_that_answer = |new: Arc<LoadedRelease>| {
        let bench = start(&rollout(&old, &new, 50, false));
        Vec::from_iter(BTreeSet::from_iter((0..40).map(|_| call(&bench, &client(&[])).unwrap())))
    };
    assert_eq!(releases_that_answer(with_tool("shop-2", "id")), ["shop-1", "shop-2"]);
    assert_eq!(releases_that_answer(with_tool("shop-2", "number")), ["shop-1"]);
    assert_eq!(releases_that_answer(version("shop-2", json!({}), &[])), ["shop-1"]);
}

#[test]
fn a_function_that_was_replaced_after_it_was_looked_up_is_not_called() {
    let bench = start(&catalog(&[&with_tool("shop-1", "id")]));
    let client = client(&[]);
    let function = bench._runtime.block_on(bench.router.tools_for(&client)).unwrap()["shop-f"].clone();
    bench.router.switch_to(&catalog(&[&with_tool("shop-2", "number")]));
    let answer = bench._runtime.block_on(bench.router.call_tool(&client, function, "{}".into()));
    assert!(matches!(answer, Err(ToolError::Replaced)), "{answer:?}");
    assert_eq!(call(&bench, &client).unwrap(), "shop-2");
}

#[test]
fn a_call_has_a_line_in_the_kept_logs() {
    let directory = tempfile::tempdir().unwrap();
    let store = LogStore::in_directory(directory.path(), Retention::default()).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let writer = runtime.block_on(async { LogWriter::start(LogClient::local(store.clone())) });
    let settings = Settings { logs: Some(writer.clone()), ..Settings::default() };
    let bench = Setup { settings, refusal: Some(Refusal::Broken), ..Setup::default() }.start();
    bench.router.switch_to(&catalog(&[&with_tool("shop-1", "id")]));
    assert!(call(&bench, &client(&[("x-fission-request-id", "7")])).is_err());

    runtime.block_on(writer.flush());
    let found =
        runtime.block_on(store.search(Query { namespace: "shop".into(), limit: 9, ..Query::default() })).unwrap();
    let line = Line::parse(&found.lines[0]).unwrap();
    assert_eq!((line.function, line.request, line.status), ("f", "7", 502));
}

#[test]
fn a_previews_host_and_its_pods_reach_only_its_own_tools() {
    let plain = preview("shop.pr-7", "pr-7.test");
    let mut bundle = plain.to_bundle();
    bundle.functions[0].spec.tool = from_value(json!({"description": "Finds."})).unwrap();
    let mut previewed = LoadedRelease::new(plain.release.clone(), bundle);
    previewed.access = plain.access.clone();
    previewed.access.as_mut().unwrap().token_sha256 = Some(sha256("open"));
    let key = previewed.preview_key().unwrap();
    let bench = start(&catalog(&[&with_tool("shop-1", "id"), &Arc::new(previewed)]));

    let outsider = client(&[("host", "mcp:8890")]);
    assert_eq!(call(&bench, &outsider).unwrap(), "shop-1");
    let refused = call(&bench, &client(&[("host", "pr-7.test:8890")]));
    assert!(matches!(refused, Err(ToolError::Failed(StatusCode::UNAUTHORIZED, _))), "{refused:?}");
    assert_eq!(call(&bench, &client(&[("host", "pr-7.test:8890"), ("x-meitner-token", "open")])).unwrap(), "shop.pr-7");

    bench.router.preview_pods.store(Arc::new([(outsider.ip, PreviewPod::Of(Arc::new(key)))].into()));
    assert_eq!(call(&bench, &outsider).unwrap(), "shop.pr-7");
    bench.router.switch_to(&catalog(&[&with_tool("shop-1", "id")]));
    let refused = call(&bench, &outsider);
    assert!(matches!(refused, Err(ToolError::Failed(StatusCode::NOT_FOUND, _))), "{refused:?}");
}
