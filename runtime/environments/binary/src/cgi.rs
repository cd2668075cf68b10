//! How a program is told of a request, and how its output becomes an answer.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;

use crate::sniff::content_type;

/// The variables that describe a request to a program.
///
/// A header must not replace a variable that the function's spec sets, which `is_set` tells.
pub fn variables(head: &Parts, length: Option<u64>, is_set: impl Fn(&str) -> bool) -> BTreeMap<String, OsString> {
    let own = [
        ("REQUEST_METHOD", head.method.to_string()),
        ("REQUEST_URI", head.uri.to_string()),
        ("QUERY_STRING", head.uri.query().unwrap_or_default().to_owned()),
        ("CONTENT_LENGTH", length.map_or("-1".to_owned(), |length| length.to_string())),
    ];
    let headers = header_variables(head).into_iter().filter(|(name, _)| !is_set(name));
    headers.chain(own.map(|(name, value)| (name.to_owned(), value.into()))).collect()
}

/// Each header under Fission's name (`HTTP_USER-AGENT`) and under CGI's, which a shell can read.
pub(crate) fn header_variables(head: &Parts) -> BTreeMap<String, OsString> {
    let mut variables = BTreeMap::new();
    for name in head.headers.keys() {
        let upper = name.as_str().to_ascii_uppercase();
        let cgi = upper.replace('-', "_");
        // A route's variable may have an underscore in its name, and the router lets no client send such a header.
        let spelled = if upper.starts_with("X-FISSION-PARAMS-") { "" } else { &upper };
        let poses_as_router = spelled.contains('_') && (cgi.starts_with("X_FISSION_") || cgi.starts_with("X_MEITNER_"));
        // HTTP_PROXY would redirect the function's own requests.
        if upper == "PROXY" || poses_as_router {
            continue;
        }
        let value = OsStr::from_bytes(head.headers[name].as_bytes());
        variables.insert(format!("HTTP_{upper}"), value.to_owned());
        if cgi != upper {
            variables.insert(format!("HTTP_{cgi}"), value.to_owned());
        }
    }
    variables
}

/// Makes a response of a program's output, whose type it guesses.
pub fn response(status: StatusCode, body: Vec<u8>) -> Response<Full<Bytes>> {
    let content_type = HeaderValue::from_static(content_type(&body));
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    fn variables(headers: &[(&str, &str)]) -> Vec<String> {
        let request = headers.iter().fold(Request::builder(), |request, (name, value)| request.header(*name, *value));
        let (head, ()) = request.body(()).unwrap().into_parts();
        header_variables(&head).iter().map(|(name, value)| format!("{name}={}", value.display())).collect()
    }

    #[test]
    fn a_header_has_both_names_and_its_first_value() {
        assert_eq!(variables(&[("X-Tag", "a"), ("X-Tag", "b")]), ["HTTP_X-TAG=a", "HTTP_X_TAG=a"]);
    }

    #[test]
    fn a_routes_variable_may_have_an_underscore() {
        assert!(variables(&[("X-Fission-Params-user_id", "7")]).contains(&"HTTP_X_FISSION_PARAMS_USER_ID=7".into()));
    }

    #[test]
    fn a_caller_cannot_set_the_proxy_or_the_routers_variables() {
        assert!(variables(&[("Proxy", "http://127.0.0.1:1"), ("X_Fission_Params_User", "root")]).is_empty());
    }
}
