#![cfg(target_env = "p2")]

mod act;

use std::io::{self, Write};
use std::net::TcpStream;

use wasip2::exports::http::incoming_handler::Guest;
use wasip2::http::outgoing_handler;
use wasip2::http::types::{
    Fields, IncomingRequest, OutgoingBody, OutgoingRequest, OutgoingResponse, ResponseOutparam, Scheme,
};

struct Probe;

wasip2::http::proxy::export!(Probe);

impl Guest for Probe {
    fn handle(request: IncomingRequest, answer: ResponseOutparam) {
        let mut bytes = Vec::new();
        match act::split(&request.path_with_query().unwrap_or_default()) {
            ("echo", _) => {
                let body = request.consume().unwrap();
                io::copy(&mut body.stream().unwrap(), &mut bytes).unwrap();
            }
            ("fetch", authority) => bytes = fetch(authority).into(),
            ("call", function) => {
                let url = format!("{}/call/{function}", std::env::var("MEITNER_URL").unwrap());
                bytes = fetch(url.trim_start_matches("http://")).into();
            }
            ("dial", address) => bytes = TcpStream::connect(address).map_or("refused", |_| "connected").into(),
            (verb, argument) => bytes = act::act(verb, argument).into(),
        }
        let response = OutgoingResponse::new(Fields::new());
        let body = response.body().unwrap();
        ResponseOutparam::set(answer, Ok(response));
        body.write().unwrap().write_all(&bytes).unwrap();
        OutgoingBody::finish(body, None).unwrap();
    }
}

fn fetch(target: &str) -> String {
    let (authority, path) = act::split(target);
    let request = OutgoingRequest::new(Fields::new());
    request.set_scheme(Some(&Scheme::Http)).unwrap();
    request.set_authority(Some(authority)).unwrap();
    request.set_path_with_query(Some(&format!("/{path}"))).unwrap();
    let pending = outgoing_handler::handle(request, None).unwrap();
    pending.subscribe().block();
    match pending.get().unwrap().unwrap() {
        Ok(response) => response.status().to_string(),
        Err(code) => format!("{code:?}"),
    }
}
