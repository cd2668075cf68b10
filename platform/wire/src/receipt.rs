//! How a component learns what came of a call that it did not live to see the end of.
//!
//! A signed call may carry an id in [`HEADER`]. The router then finishes the call even if the caller is gone, and for an
//! hour answers a signed `GET` of [`PATH`] and that id with a [`Receipt`]. It keeps that in memory alone.

use http::Response;
use serde::{Deserialize, Serialize};

use crate::COMPONENT_HEADER;

/// The header with the id, which must be fit for a path.
pub const HEADER: &str = "x-meitner-receipt";
/// The start of the path that asks for a receipt. The id follows it.
pub const PATH: &str = "/v1/receipts/";

/// What a router knows of a call.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Receipt {
    /// It has not ended.
    Running,
    /// It has ended.
    Answered(Answer),
}

/// What the caller was sent, or would have been.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Answer {
    /// The HTTP status.
    pub status: u16,
    /// The component at fault, if the answer is the router's own and not the function's.
    pub component: Option<String>,
    /// The end of the body.
    pub body: String,
}

impl Answer {
    /// Sums up a router's response, whose body has been read.
    pub fn new<B>(response: &Response<B>, body: &[u8]) -> Self {
        let component = response.headers().get(COMPONENT_HEADER).and_then(|value| value.to_str().ok());
        Self {
            status: response.status().as_u16(),
            component: component.map(str::to_owned),
            body: String::from_utf8_lossy(body).into_owned(),
        }
    }
}
