//! The words in which a failed call is reported.

use std::error::Error;

/// The innermost cause of an error, such as a refused connection. The outer ones only say that a request failed.
pub fn root_cause(mut error: &dyn Error) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}
