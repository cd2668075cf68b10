//! What a message becomes: a call, and then a response or an error, in the forms of Fission and KEDA's connectors.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Response};
use kube::ResourceExt;
use meitner_crds::{MessageQueueTrigger, MessageQueueTriggerSpec};
use meitner_wire::rollout::BY_WEIGHT_HEADER;
use meitner_wire::{ID_HEADERS, INVOKE_MODE_HEADER};
use serde_json::json;

use super::Message;
use crate::call::{Call, set_header};

/// The headers that describe one connection or its signature, and must not pass to another.
const TRANSPORT: [&str; 10] = [
    "connection",
    "content-length",
    "date",
    "expect",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// The most bytes of a message's headers that are passed on. More would have the router refuse the call.
const MAX_HEADER_BYTES: usize = 12 << 10;
const MAX_HEADERS: usize = 64;
const MAX_QUOTED_BYTES: usize = 4096;

/// Whether Fission's own consumer would have run it, and not a connector.
pub(super) fn is_classic(spec: &MessageQueueTriggerSpec) -> bool {
    spec.message_queue_type == "kafka" && spec.mqtkind != "keda"
}

/// The call that delivers a message.
pub(super) fn call(trigger: &MessageQueueTrigger, message: &Message) -> Call {
    let spec = &trigger.spec;
    let mut call = Call { method: Method::POST, body: message.body.clone(), ..Call::default() };
    let carried = message.headers.iter().filter_map(|(name, value)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::from_maybe_shared(value.clone()).ok()?))
    });
    let mut room = MAX_HEADER_BYTES;
    for (name, value) in carried.filter(|(name, _)| is_portable(name)).take(MAX_HEADERS) {
        let Some(left) = room.checked_sub(name.as_str().len() + value.len()) else { continue };
        room = left;
        call.headers.append(name, value);
    }
    let names = match spec.message_queue_type.as_str() {
        _ if is_classic(spec) => {
            &["x-fission-mqtrigger-topic", "x-fission-mqtrigger-resptopic", "x-fission-mqtrigger-errortopic"][..]
        }
        "nats-jetstream" => &["topic", "resptopic", "errortopic", "source-name"],
        _ => &["keda-topic", "keda-response-topic", "keda-error-topic", "keda-source-name"],
    };
    for (name, value) in names.iter().zip([&spec.topic, &spec.resp_topic, &spec.error_topic, &trigger.name_any()]) {
        set_header(&mut call.headers, name, value);
    }
    set_header(&mut call.headers, BY_WEIGHT_HEADER, "true");
    if !spec.content_type.is_empty() {
        set_header(&mut call.headers, "content-type", &spec.content_type);
    }
    call
}

fn is_portable(name: &HeaderName) -> bool {
    let name = name.as_str();
    // The router obeys these from a component, and a message's sender is none.
    let steers_router = name == INVOKE_MODE_HEADER || ID_HEADERS.contains(&name);
    !TRANSPORT.contains(&name) && !steers_router && !name.starts_with("x-fission-auth-")
}

/// The message that carries a function's answer to the response topic.
pub(super) fn response(response: &Response<Bytes>) -> Message {
    let headers = response.headers().iter().filter(|(name, _)| is_portable(name));
    Message {
        body: response.body().clone(),
        headers: headers.map(|(name, value)| (capitalize(name), Bytes::copy_from_slice(value.as_bytes()))).collect(),
    }
}

/// Writes a header's name as Go does, since a broker's names are case-sensitive.
fn capitalize(name: &HeaderName) -> String {
    let words = name.as_str().split('-').map(|word| word.split_at(word.len().min(1)));
    Vec::from_iter(words.map(|(first, rest)| first.to_ascii_uppercase() + rest)).join("-")
}

/// A message whose tries are used up.
pub(super) struct FailedMessage<'a> {
    pub message: &'a Message,
    pub call: &'a Call,
    pub url: String,
    pub cause: String,
    pub response: Option<Response<Bytes>>,
    /// How many have failed in the same way.
    pub count: u64,
}

impl FailedMessage<'_> {
    /// The report for the error topic. Either form holds the whole message, as it will be nowhere else.
    pub fn report(self, spec: &MessageQueueTriggerSpec) -> Message {
        if is_classic(spec) {
            let own = [
                ("MessageSource", spec.topic.clone().into()),
                ("RecycleCounter", self.count.to_string().into()),
                ("OriginalMessage", self.message.body.clone()),
            ];
            let headers = self.message.headers.iter().cloned().chain(own.map(|(name, value)| (name.to_owned(), value)));
            return Message { body: self.cause.into(), headers: headers.collect() };
        }
        let mut headers = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in &self.call.headers {
            headers.entry(capitalize(name)).or_default().push(String::from_utf8_lossy(value.as_bytes()));
        }
        let mut request = json!({"HTTPEndpoint": self.url, "Headers": headers});
        match str::from_utf8(&self.message.body) {
            Ok(text) => request["Message"] = json!(text),
            Err(_) => request["MessageBase64"] = json!(BASE64_STANDARD.encode(&self.message.body)),
        }
        let (status, body) = self.response.map_or((500, Bytes::new()), |it| (it.status().as_u16(), it.into_body()));
        let quoted = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED_BYTES)]);
        let response = json!({"ResponseBody": quoted, "StatusCode": status, "ErrorString": self.cause});
        let report = json!({"FunctionHTTPRequest": request, "FunctionHTTPResponse": response});
        Message { body: report.to_string().into(), headers: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trigger() -> MessageQueueTrigger {
        let spec = json!({"messageQueueType": "kafka", "mqtkind": "keda", "topic": "in"});
        MessageQueueTrigger::new("orders", serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn a_header_that_would_break_the_call_is_left_out() {
        let huge = "x".repeat(MAX_HEADER_BYTES);
        let headers = [
            ("Trace", "7"),
            ("Content-Length", "1"),
            ("bad name", ""),
            ("Line", "a\r\nb"),
            ("X-Fission-Invoke-Mode", "async"),
            ("X-Meitner-Work-Id", "1"),
            ("X-Meitner-Receipt", "1"),
            ("Huge", &huge),
            ("KEDA-Topic", "forged"),
        ];
        let headers = headers.map(|(name, value)| (name.to_owned(), value.to_owned().into())).into();
        let call = call(&trigger(), &Message { headers, ..Message::default() });
        let foreign = call.headers.keys().filter(|name| !name.as_str().starts_with("keda-"));
        assert_eq!(Vec::from_iter(foreign), ["trace", BY_WEIGHT_HEADER]);
        assert_eq!(Vec::from_iter(call.headers.get_all("keda-topic")), ["in"]);
    }

    #[test]
    fn a_binary_message_reaches_the_error_topic_whole() {
        let message = Message { body: vec![0xff, 0, 1].into(), ..Message::default() };
        let (url, cause) = Default::default();
        let failed = FailedMessage { message: &message, call: &Call::default(), url, cause, response: None, count: 1 };
        let report: serde_json::Value = serde_json::from_slice(&failed.report(&trigger().spec).body).unwrap();
        assert_eq!(report["FunctionHTTPRequest"]["MessageBase64"], "/wAB");
    }
}
