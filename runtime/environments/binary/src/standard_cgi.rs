//! CGI as RFC 3875 defines it, in which a program writes its status and headers before its body.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::Full;
use percent_encoding::percent_decode_str;

use crate::{cgi, sniff};

/// As many header lines as the router takes.
const MAX_HEADERS: usize = 1000;

/// Why a program's output is not a CGI response.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum InvalidOutput {
    #[error("a CGI program must write headers, such as `Content-Type: text/plain`, and then an empty line")]
    Headers,
    #[error("the CGI program's Status is {0:?}, which does not start with a status from 200 to 999")]
    Status(String),
}

/// The variables that describe a request, with the URL, Host and scheme that the client used.
///
/// A header must not replace a variable that the function's spec sets, which `is_set` tells.
pub(crate) fn variables(head: &Parts, length: usize, is_set: impl Fn(&str) -> bool) -> BTreeMap<String, OsString> {
    let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
    let first = |name: &str| header(name)?.split(',').next().map(str::trim);
    let own_target = head.uri.to_string();
    // In a call by name, the function's own path is what follows the name.
    let is_by_name = |url: &str| match url.split(['/', '?']).collect::<Vec<_>>()[..] {
        ["", "call", function, ..] => header("x-fission-function-name") == Some(function),
        ["", "fission-function", ..] => true,
        _ => false,
    };
    let target = header("x-fission-full-url").filter(|url| !is_by_name(url)).unwrap_or(&own_target);
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let is_secure = first("x-forwarded-proto") == Some("https");
    let host = first("x-forwarded-host").or(header("host")).unwrap_or_default();
    let (name, port) = match host.rsplit_once(':') {
        Some((name, port)) if !port.ends_with(']') => (name, port),
        _ => (host, if is_secure { "443" } else { "80" }),
    };
    // The router adds the last address. A client can write the others.
    let client = header("x-forwarded-for").and_then(|chain| chain.rsplit(',').next()).unwrap_or_default();

    let mut variables = cgi::header_variables(head);
    variables.retain(|name, _| !name.contains('-') && !is_set(name));
    variables.insert("PATH_INFO".into(), OsString::from_vec(decode(path)));
    let own = [
        ("GATEWAY_INTERFACE", "CGI/1.1"),
        ("SERVER_SOFTWARE", "meitner"),
        ("SERVER_PROTOCOL", "HTTP/1.1"),
        ("SERVER_NAME", name),
        ("SERVER_PORT", port),
        ("HTTP_HOST", host),
        ("HTTPS", if is_secure { "on" } else { "" }),
        ("REMOTE_ADDR", client.trim()),
        ("REQUEST_METHOD", head.method.as_str()),
        ("REQUEST_URI", target),
        ("SCRIPT_NAME", ""),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", header("content-type").unwrap_or_default()),
        ("CONTENT_LENGTH", &length.to_string()),
    ];
    variables.extend(own.map(|(name, value)| (name.to_owned(), value.into())));
    variables
}

/// A variable cannot hold a zero byte, so a path that has one stays as it was spelled.
fn decode(path: &str) -> Vec<u8> {
    let decoded: Vec<u8> = percent_decode_str(path).collect();
    if decoded.contains(&0) { path.into() } else { decoded }
}

/// Makes a response of a program's output.
pub(crate) fn response(output: Vec<u8>) -> Result<Response<Full<Bytes>>, InvalidOutput> {
    let mut lines = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
    let Ok(httparse::Status::Complete((length, lines @ [_, ..]))) = httparse::parse_headers(&output, &mut lines) else {
        return Err(InvalidOutput::Headers);
    };
    let mut headers = HeaderMap::new();
    for line in lines {
        let name = HeaderName::try_from(line.name).map_err(|_| InvalidOutput::Headers)?;
        headers.append(name, HeaderValue::from_bytes(line.value).map_err(|_| InvalidOutput::Headers)?);
    }
    let status = match headers.remove("status") {
        Some(status) => parse_status(&String::from_utf8_lossy(status.as_bytes()))?,
        None if headers.contains_key(LOCATION) => StatusCode::FOUND,
        None => StatusCode::OK,
    };
    let body = Bytes::from(output).slice(length..);
    headers.remove(CONTENT_LENGTH);
    headers.remove(TRANSFER_ENCODING);
    headers.entry(CONTENT_TYPE).or_insert_with(|| HeaderValue::from_static(sniff::content_type(&body)));

    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Ok(response)
}

fn parse_status(text: &str) -> Result<StatusCode, InvalidOutput> {
    match text.split(' ').next().unwrap_or_default().parse::<StatusCode>() {
        Ok(status) if !status.is_informational() => Ok(status),
        _ => Err(InvalidOutput::Status(text.to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(output: &str) -> Result<u16, InvalidOutput> {
        response(output.into()).map(|response| response.status().as_u16())
    }

    #[test]
    fn the_headers_decide_the_status() {
        assert_eq!(status("Content-Type: text/plain\n\nhello"), Ok(200));
        assert_eq!(status("Status: 404 Not Found\r\n\r\n"), Ok(404));
        assert_eq!(status("Location: /elsewhere\n\n"), Ok(302));
    }

    #[test]
    fn output_that_is_not_cgi_is_an_error() {
        for output in ["", "hello\n", "\nhello", "Content-Type: text/plain\nhello"] {
            assert_eq!(status(output), Err(InvalidOutput::Headers), "{output:?}");
        }
        assert_eq!(status("Status: fine\n\n"), Err(InvalidOutput::Status("fine".into())));
    }
}
