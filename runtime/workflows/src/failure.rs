//! The errors of states, and which of them a function's outcome is.

use meitner_crds::condition::shorten;
use meitner_store_protocol::jobs::Answer;
use meitner_store_protocol::limits::MAX_STEP_BYTES;
use meitner_store_protocol::workers::Outcome;
use serde_json::{Value, json};

use crate::Document;
use crate::limits::MAX_CAUSE_BYTES;

const MAX_TYPE_BYTES: usize = 256;

/// The built-in values of [`Failure::error_type`].
pub mod error_type {
    /// In a catch, any error.
    pub const ALL: &str = "Fission.All";
    /// A function answered with a 4xx status or does not exist, or a Map has no fitting list.
    pub const PERMANENT: &str = "Fission.PermanentError";
    /// A function failed in any other way.
    pub const FUNCTION: &str = "Fission.FunctionError";
    /// A try, a wait for an event or the run took too long.
    pub const TIMEOUT: &str = "Fission.Timeout";
    /// A result cannot be put at its `resultPath`.
    pub const INVALID_PATH: &str = "Fission.InvalidPath";
    /// A branch of a Parallel or a Map state failed.
    pub const BRANCH_FAILED: &str = "Fission.BranchFailed";
    /// No rule of a Choice matched, and it has no default.
    pub const NO_CHOICE: &str = "Fission.NoChoiceMatched";
    /// A Fail state was reached.
    pub const FAILED: &str = "Fission.Failed";
    /// The run went past one of the [limits](crate::limits).
    pub const LIMIT: &str = "Meitner.LimitExceeded";
}

/// Why a state failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// One of [`error_type`](mod@error_type), or a function's own.
    pub error_type: String,
    /// The details.
    pub cause: Value,
    /// Whether a catch of its state may take it.
    pub is_catchable: bool,
}

impl Failure {
    /// An error that a catch may take.
    pub fn new(error_type: &str, cause: impl Into<Value>) -> Self {
        let mut cause: Value = cause.into();
        let text = cause.to_string();
        if text.len() > MAX_CAUSE_BYTES {
            cause = Value::String(shorten(cause.as_str().unwrap_or(&text), MAX_CAUSE_BYTES / 2));
        }
        Self { error_type: shorten(error_type, MAX_TYPE_BYTES), cause, is_catchable: true }
    }

    /// An error that ends its run or its branch, whatever the state catches.
    pub fn fatal(error_type: &str, cause: String) -> Self {
        Self { is_catchable: false, ..Self::new(error_type, cause) }
    }

    /// The error of a run that went past a limit.
    pub fn limit(cause: String) -> Self {
        Self::fatal(error_type::LIMIT, cause)
    }

    /// What a Parallel or a Map state fails with when this ends one of its branches.
    pub fn of_branch(self, index: u32) -> Self {
        let cause = json!({"branch": index.to_string(), "errorType": self.error_type, "cause": self.cause});
        Self { error_type: error_type::BRANCH_FAILED.to_owned(), cause, is_catchable: true }
    }

    /// Whether another try could end otherwise.
    pub fn is_retryable(&self) -> bool {
        matches!(self.error_type.as_str(), error_type::FUNCTION | error_type::TIMEOUT)
    }

    /// Its cause, for a person.
    pub fn describe(&self, max_bytes: usize) -> String {
        match &self.cause {
            Value::Null => String::new(),
            Value::String(text) => shorten(text, max_bytes),
            other => shorten(&other.to_string(), max_bytes),
        }
    }
}

/// The result of one try of a Task.
pub fn result_of(outcome: &Outcome) -> Result<Document, Failure> {
    match outcome {
        Outcome::Answered(answer) => result_of_answer(answer),
        Outcome::TimedOut(cause) => Err(Failure::new(error_type::TIMEOUT, cause.as_str())),
        Outcome::Undeliverable(cause) => Err(Failure::new(error_type::PERMANENT, cause.as_str())),
        Outcome::Failed(cause) | Outcome::NotRun(cause) => Err(Failure::new(error_type::FUNCTION, cause.as_str())),
        Outcome::Forwarded => Err(Failure::new(error_type::FUNCTION, "the worker did not call the function")),
    }
}

fn result_of_answer(answer: &Answer) -> Result<Document, Failure> {
    let body = &answer.payload.body.0;
    if answer.truncated || body.len() > MAX_STEP_BYTES {
        let cause = format!("the function's answer has more than {} MiB", MAX_STEP_BYTES >> 20);
        return Err(Failure::new(error_type::FUNCTION, cause));
    }
    let document = Document::from_body(body);
    if (200..300).contains(&answer.status) {
        return document;
    }
    let value = document.and_then(|document| document.parse()).unwrap_or_else(|unreadable| unreadable.cause);
    if let Some(own_type) = value["errorType"].as_str().filter(|name| !name.is_empty()) {
        return Err(Failure::new(own_type, value["cause"].clone()));
    }
    let built_in = if (400..500).contains(&answer.status) { error_type::PERMANENT } else { error_type::FUNCTION };
    if value.is_null() {
        return Err(Failure::new(built_in, format!("the function answered with the status {}", answer.status)));
    }
    Err(Failure::new(built_in, value))
}
