//! What came of an invocation.

use http::Response;
use hyper::body::Incoming;

use crate::body::Body;
use crate::error::Error;
use crate::exchange::Exchange;

/// Whether the function ran. This follows from what happened on the connection, and never from what the function said.
pub(crate) enum Outcome {
    /// The function did not get the request, so sending it again repeats nothing. Its body comes back untouched.
    NotRun(Error, Body),
    /// The function answered, with any status. The exchange holds its slot until the answer's body has been read.
    Ran(Response<Incoming>, Exchange),
    /// The request was sent and no answer came, so the function may have done some or all of its work.
    Unknown(Error),
}
