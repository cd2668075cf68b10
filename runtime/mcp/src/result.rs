//! From a function's answer to the result of a tool call.

use meitner_crds::condition::shorten;
use meitner_router::ToolAnswer;
use rmcp::model::{CallToolResult, ContentBlock};

/// How much of a 4xx answer is shown.
const MAX_REFUSAL_BYTES: usize = 512;

/// A 2xx is the result. The body of a 4xx tells the model what to mend, and that of a 5xx could quote code or secrets.
pub(crate) fn of_answer(answer: &ToolAnswer) -> CallToolResult {
    let (status, text) = (answer.status.as_u16(), String::from_utf8_lossy(&answer.body));
    if answer.status.is_success() {
        CallToolResult::success(vec![ContentBlock::text(text)])
    } else if answer.status.is_client_error() {
        failure(format!("the function answered {status}: {}", shorten(&text, MAX_REFUSAL_BYTES)))
    } else {
        failure(format!("the function answered {status} to request {}", answer.request_id))
    }
}

/// A result that tells the model that its call has failed.
pub(crate) fn failure(message: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(message)])
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use serde_json::{Value, json};

    use super::*;

    fn result(status: u16, body: &str) -> Value {
        let status = StatusCode::from_u16(status).unwrap();
        let result = json!(of_answer(&ToolAnswer { status, body: body.to_owned().into(), request_id: "7".into() }));
        json!([result["isError"], result["content"][0]["text"]])
    }

    #[test]
    fn only_a_success_and_the_start_of_a_refusal_are_shown() {
        assert_eq!(result(201, "made"), json!([false, "made"]));
        assert_eq!(result(404, "no such order"), json!([true, "the function answered 404: no such order"]));
        assert_eq!(result(500, "a stack trace"), json!([true, "the function answered 500 to request 7"]));
        assert!(result(400, &"é".repeat(1000))[1].as_str().unwrap().len() < MAX_REFUSAL_BYTES + 30);
    }
}
