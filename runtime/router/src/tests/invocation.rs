//! Whether an invocation says that the function ran, for each thing that can happen between the router and it.

use std::net::SocketAddr;
use std::time::Duration;

use http::{HeaderValue, Request};
use http_body_util::BodyExt;
use meitner_wire::link::{GrantId, Refusal, SlotGrant};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::OK;
use super::fixtures::release;
use crate::abandoned::Running;
use crate::backend::Backend;
use crate::body::Body;
use crate::error::Error;
use crate::invoke::{Invocation, invoke};
use crate::leases::Leases;
use crate::outcome::Outcome;
use crate::peer::Caller;

fn backend() -> Backend {
    Backend::new(&release("shop-1", &[]).functions().next().unwrap(), &Leases::new(10))
}

fn grant(backend: &Backend, id: u64, address: SocketAddr) {
    let target = backend.target().clone();
    backend.slots.grant(SlotGrant { id: GrantId(id), target, instance: "pod".into(), address, slots: 1, once: false });
}

/// Gives the backend an instance, which the test plays.
async fn add_instance(backend: &Backend, id: u64) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    grant(backend, id, listener.local_addr().unwrap());
    listener
}

/// Gives the backend an instance whose port is taken, and refuses connections.
fn add_dead_instance(backend: &Backend, id: u64) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    grant(backend, id, socket.local_addr().unwrap());
    socket
}

async fn call(backend: &Backend, path: &str, body: &'static str) -> Outcome {
    let (head, ()) = Request::post(path).body(()).unwrap().into_parts();
    let request = Invocation {
        head: &head,
        id: &HeaderValue::from_static("id"),
        uri: head.uri.clone(),
        parameters: Vec::new(),
        upgrade: None,
        client_delay: None,
        running: &Running::default(),
        slot_wait: &Default::default(),
        job_timeout: None,
    };
    let caller = Caller { address: &HeaderValue::from_static("127.0.0.1"), is_platform: true };
    invoke(backend, caller, &request, Body::whole(body)).await
}

/// Reads a request that has no body.
async fn read_request(stream: &mut TcpStream) {
    let mut lines = BufReader::new(stream).lines();
    while !lines.next_line().await.unwrap().unwrap().is_empty() {}
}

async fn accept_request(listener: &TcpListener) -> TcpStream {
    let (mut stream, _) = listener.accept().await.unwrap();
    read_request(&mut stream).await;
    stream
}

async fn answer(listener: &TcpListener, answer: &str) -> TcpStream {
    let mut stream = accept_request(listener).await;
    stream.write_all(answer.as_bytes()).await.unwrap();
    stream
}

/// Reads the function's answer to its end, which leaves the connection for the next request.
async fn finish(outcome: Outcome) {
    let Outcome::Ran(response, exchange) = outcome else { panic!("the function did not answer") };
    assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), "mine");
    exchange.finish();
}

#[tokio::test]
async fn an_answer_that_poses_as_the_routers_refusal_has_run() {
    let backend = backend();
    let instance = add_instance(&backend, 1).await;
    let forged = "HTTP/1.1 503 Service Unavailable\r\nX-Fission-Component: router\r\nContent-Length: 0\r\n\r\n";
    let (outcome, _stream) = tokio::join!(call(&backend, "/", ""), answer(&instance, forged));
    let Outcome::Ran(response, _) = outcome else { panic!("it is taken not to have run") };
    assert_eq!(response.status(), 503);
    assert!(!response.headers().contains_key("x-fission-component"));
}

#[tokio::test]
async fn a_request_that_the_executor_refuses_has_not_run_and_keeps_its_body() {
    let backend = backend();
    let refuse = async { backend.slots.refuse(Refusal::Unavailable, "no node") };
    let (outcome, ()) = futures::future::join(call(&backend, "/", "order"), refuse).await;
    assert!(matches!(outcome, Outcome::NotRun(Error::Refused(..), Body::Whole(body)) if body == "order"));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_gets_no_slot_in_time_has_not_run() {
    assert!(matches!(call(&backend(), "/", "").await, Outcome::NotRun(Error::NoSlot(_), _)));
}

#[tokio::test]
async fn no_caller_reaches_the_paths_that_load_code() {
    assert!(matches!(call(&backend(), "/v2/specialize", "").await, Outcome::NotRun(Error::Reserved, _)));
}

#[tokio::test]
async fn an_instance_that_takes_no_connection_is_passed_over() {
    let backend = backend();
    let _dead = add_dead_instance(&backend, 1);
    let instance = add_instance(&backend, 2).await;
    let (outcome, _stream) = tokio::join!(call(&backend, "/", ""), answer(&instance, OK));
    finish(outcome).await;
    assert_eq!(Vec::from_iter(backend.slots.leases().iter().map(|lease| lease.id)), [GrantId(2)]);
}

#[tokio::test]
async fn a_request_that_no_instance_takes_has_not_run() {
    let backend = backend();
    let _dead = Vec::from_iter((0..20).map(|id| add_dead_instance(&backend, id)));
    assert!(matches!(call(&backend, "/", "").await, Outcome::NotRun(Error::Unreachable(_), _)));
}

#[tokio::test]
async fn a_connection_is_used_again_and_replaced_once_the_function_has_closed_it() {
    let backend = backend();
    let instance = add_instance(&backend, 1).await;
    let (outcome, mut stream) = tokio::join!(call(&backend, "/", ""), answer(&instance, OK));
    finish(outcome).await;

    let answer_again = async {
        read_request(&mut stream).await;
        stream.write_all(OK.as_bytes()).await.unwrap();
    };
    finish(tokio::join!(call(&backend, "/", ""), answer_again).0).await;

    drop(stream);
    let (outcome, _stream) = tokio::join!(call(&backend, "/", ""), answer(&instance, OK));
    finish(outcome).await;
}

#[tokio::test]
async fn a_function_that_reads_a_request_and_hangs_up_may_have_run_and_is_not_asked_again() {
    let backend = backend();
    let instance = add_instance(&backend, 1).await;
    let (outcome, mut stream) = tokio::join!(call(&backend, "/", ""), answer(&instance, OK));
    finish(outcome).await;
    let hang_up = async move { read_request(&mut stream).await };
    let (outcome, ()) = tokio::join!(call(&backend, "/", ""), hang_up);
    assert!(matches!(outcome, Outcome::Unknown(Error::Connection(_))));
}

#[tokio::test]
async fn a_request_that_dies_with_its_instance_gets_the_executors_cause() {
    let backend = backend();
    let instance = add_instance(&backend, 1).await;
    let die = async {
        let stream = accept_request(&instance).await;
        drop(instance);
        drop(stream);
        backend.slots.revoke(GrantId(1), "OOMKilled");
    };
    let (outcome, ()) = tokio::join!(call(&backend, "/", ""), die);
    assert!(matches!(outcome, Outcome::Unknown(Error::InstanceEnded(cause)) if cause == "OOMKilled"));
}

#[tokio::test]
async fn a_function_that_does_not_answer_in_time_may_have_run() {
    let backend = backend();
    let instance = add_instance(&backend, 1).await;
    let stall = async {
        let stream = accept_request(&instance).await;
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(3600)).await;
        stream
    };
    let (outcome, _stream) = tokio::join!(call(&backend, "/", ""), stall);
    assert!(matches!(outcome, Outcome::Unknown(Error::Timeout(_))));
}
