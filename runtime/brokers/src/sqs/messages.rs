//! Messages in the forms that SQS gives and takes. No I/O.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use meitner_triggers::queue::Message;
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// The header and the attribute of SQS that name a message's group.
pub const GROUP: &str = "MessageGroupId";
const ID: &str = "MessageId";
/// The attribute of a message whose body is in base64.
const ENCODING: &str = "Content-Transfer-Encoding";
const MAX_ATTRIBUTES: usize = 10;
const MAX_NAME_BYTES: usize = 256;
const MAX_GROUP_BYTES: usize = 128;

/// The answer to `ReceiveMessage`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Batch {
    messages: Option<Vec<Received>>,
}

impl Batch {
    /// The messages that were asked for. Each costs a task and calls, so a server that sends more is not believed.
    pub fn at_most(self, asked: usize) -> Vec<Received> {
        self.messages.into_iter().flatten().take(asked).collect()
    }
}

/// One message, as SQS hands it out.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Received {
    pub receipt_handle: String,
    message_id: String,
    body: String,
    attributes: Option<BTreeMap<String, String>>,
    message_attributes: Option<BTreeMap<String, Attribute>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Attribute {
    string_value: Option<String>,
}

impl Received {
    /// The message, with its id, its group and its attributes of text as headers.
    pub fn into_message(self) -> Message {
        let mut headers = vec![(ID.to_owned(), self.message_id)];
        headers.extend(self.attributes.unwrap_or_default().remove_entry(GROUP));
        for (name, attribute) in self.message_attributes.unwrap_or_default() {
            let is_taken = name.eq_ignore_ascii_case(ID) || name.eq_ignore_ascii_case(GROUP);
            if !is_taken && let Some(text) = attribute.string_value {
                headers.push((name, text));
            }
        }
        let headers = headers.into_iter().map(|(name, value)| (name, value.into())).collect();
        Message { body: self.body.into(), headers }
    }
}

/// Whether a queue keeps the order within each group of messages. SQS tells that by its name.
pub fn is_fifo(queue_url: &str) -> bool {
    queue_url.ends_with(".fifo")
}

/// The input of `SendMessage`. What SQS would refuse for ever is encoded or left out, so that it holds up no queue.
///
/// On a FIFO queue, the message is in the group that its header names, or else in `default_group`.
pub fn to_send(queue_url: &str, message: &Message, default_group: &str, unique_id: &str) -> Value {
    let attribute = |text: &str| json!({"DataType": "String", "StringValue": text});
    let mut attributes = Map::new();
    let body = match as_text(&message.body) {
        Some(text) => text.to_owned(),
        None => {
            attributes.insert(ENCODING.into(), attribute("base64"));
            // A body may not be empty, and base64 passes over a line break.
            if message.body.is_empty() { "\n".into() } else { BASE64_STANDARD.encode(&message.body) }
        }
    };
    let headers = message.headers.iter().filter_map(|(name, value)| Some((name.as_str(), as_text(value)?)));
    let mut headers = Vec::from_iter(headers.filter(|(name, _)| is_attribute_name(name)));
    headers.sort_by_key(|(name, _)| !name.eq_ignore_ascii_case("content-type"));
    for &(name, text) in &headers {
        if attributes.len() < MAX_ATTRIBUTES {
            attributes.entry(name).or_insert_with(|| attribute(text));
        }
    }

    let mut input = json!({"QueueUrl": queue_url, "MessageBody": body});
    if !attributes.is_empty() {
        input["MessageAttributes"] = attributes.into();
    }
    if is_fifo(queue_url) {
        let named = headers.iter().find(|(name, text)| name.eq_ignore_ascii_case(GROUP) && is_group(text));
        input[GROUP] = json!(named.map_or(default_group, |&(_, text)| text));
        // Without one, SQS would refuse the message, or drop it if an equal one came just before.
        input["MessageDeduplicationId"] = json!(unique_id);
    }
    input
}

/// The bytes as a text that SQS takes: one that is not empty, and has only the characters of XML.
fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_allowed = |character| matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
    str::from_utf8(bytes).ok().filter(|text| !text.is_empty() && text.chars().all(is_allowed))
}

fn is_attribute_name(name: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
    };
    let lowercase = name.to_ascii_lowercase();
    let is_reserved = lowercase.starts_with("aws.") || lowercase.starts_with("amazon.");
    name.len() <= MAX_NAME_BYTES && name.split('.').all(is_word) && !is_reserved
}

fn is_group(text: &str) -> bool {
    text.len() <= MAX_GROUP_BYTES && text.bytes().all(|byte| byte.is_ascii_graphic())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(queue: &str, body: &[u8], headers: &[(&str, &str)]) -> Value {
        let headers = headers.iter().map(|&(name, value)| (name.to_owned(), value.to_owned().into())).collect();
        to_send(queue, &Message { body: body.to_vec().into(), headers }, "orders", "unique")
    }

    #[test]
    fn a_message_has_its_id_group_and_text_attributes_as_headers() {
        let received = json!({
            "MessageId": "m1", "ReceiptHandle": "r1", "Body": "hello", "Attributes": {GROUP: "g1"},
            "MessageAttributes": {
                "Trace": {"DataType": "Number", "StringValue": "7"},
                "Picture": {"DataType": "Binary", "BinaryValue": "AA=="},
                "messageid": {"DataType": "String", "StringValue": "forged"},
            },
        });
        let message = serde_json::from_value::<Received>(received).unwrap().into_message();
        let headers = vec![(ID.into(), "m1".into()), (GROUP.into(), "g1".into()), ("Trace".into(), "7".into())];
        assert_eq!(message, Message { body: "hello".into(), headers });
    }

    #[test]
    fn a_batch_has_no_more_messages_than_were_asked_for() {
        let count = |batch: Value| serde_json::from_value::<Batch>(batch).unwrap().at_most(2).len();
        let many = vec![json!({"MessageId": "m", "ReceiptHandle": "r", "Body": ""}); 50];
        assert_eq!([count(json!({"Messages": many})), count(json!({}))], [2, 0]);
    }

    #[test]
    fn a_body_that_sqs_would_refuse_goes_in_base64() {
        assert_eq!(sent("q", "é\n".as_bytes(), &[]), json!({"QueueUrl": "q", "MessageBody": "é\n"}));
        for (body, encoded) in [(b"\xff".as_slice(), "/w=="), (b"\0".as_slice(), "AA=="), (b"".as_slice(), "\n")] {
            let input = sent("q", body, &[(ENCODING, "none")]);
            assert_eq!(input["MessageBody"], encoded);
            assert_eq!(input["MessageAttributes"][ENCODING]["StringValue"], "base64");
        }
    }

    #[test]
    fn ten_valid_headers_become_attributes_and_the_content_type_is_among_them() {
        let mut headers = vec![("AWS.Own", "1"), ("a..b", "1"), ("a!", "1"), ("Empty", "")];
        headers.extend("a b c d e f g h i j k Content-Type".split(' ').map(|name| (name, "1")));
        let input = sent("q", b"x", &headers);
        let mut names = Vec::from_iter(input["MessageAttributes"].as_object().unwrap().keys().map(String::as_str));
        names.sort_unstable();
        assert_eq!(names.join(" "), "Content-Type a b c d e f g h i");
    }

    #[test]
    fn a_fifo_queue_gets_a_group_and_an_id() {
        assert_eq!(sent("q.fifo", b"x", &[])["MessageDeduplicationId"], "unique");
        assert_eq!(sent("q.fifo", b"x", &[("Messagegroupid", "customer-7")])[GROUP], "customer-7");
        assert_eq!(sent("q.fifo", b"x", &[(GROUP, "two words")])[GROUP], "orders");
    }
}
