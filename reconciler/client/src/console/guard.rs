//! Decides which requests the proxy passes on.

use http::header::HOST;
use http::request::Parts;
use http::{Method, StatusCode};
use meitner_api::Problem;
use meitner_api::types::TOKEN_HEADER;

/// The path of the page that stores the key.
pub(super) const SIGN_IN_PATH: &str = "/sign-in";
const API_PATH: &str = "/api/v1/";

/// What a request must know of the proxy.
pub(super) struct Guard {
    pub port: u16,
    pub key: String,
}

/// What an admitted request is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Target {
    /// The page that stores the key.
    SignIn,
    /// One of the console's own files, which are the same for everyone.
    File,
    /// The API, in the user's name.
    Api,
}

impl Guard {
    pub fn admit(&self, head: &Parts) -> Result<Target, Problem> {
        // Another site's name can be made to lead to loopback, but its pages still send that name.
        let host = head.headers.get(HOST).and_then(|host| host.to_str().ok());
        if host != Some(format!("127.0.0.1:{}", self.port).as_str()) {
            return Err(Problem(StatusCode::FORBIDDEN, "open the link that `meitner console` printed".into()));
        }
        let path = head.uri.path();
        if !is_plain(path) {
            return Err(Problem::invalid("the path has an empty, a relative or an encoded part"));
        }
        if path.starts_with(API_PATH) {
            if !self.has_key(head) {
                // A 401 would have the console ask for a Kubernetes token.
                let why = "open the link that `meitner console` printed, which signs this browser in";
                return Err(Problem(StatusCode::FORBIDDEN, why.into()));
            }
            return Ok(Target::Api);
        }
        if head.method != Method::GET {
            return Err(Problem(StatusCode::METHOD_NOT_ALLOWED, "the console's files can only be read".into()));
        }
        Ok(if path == SIGN_IN_PATH { Target::SignIn } else { Target::File })
    }

    /// Compares in a time that does not depend on where the two differ.
    fn has_key(&self, head: &Parts) -> bool {
        let given = head.headers.get(TOKEN_HEADER).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        let given = given.unwrap_or_default();
        let difference = given.iter().zip(self.key.bytes()).fold(0, |all, (a, b)| all | (*a ^ b));
        given.len() == self.key.len() && difference == 0
    }
}

/// Whether a path stays below the one that it is appended to. The user's credentials reach all of the API server.
fn is_plain(path: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    let is_name = |part: &str| !matches!(part, "" | "." | "..") && part.bytes().all(is_allowed);
    path == "/" || path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_name))
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    const OWN: &str = "127.0.0.1:7000";

    fn admit(method: &str, path: &str, host: &str, key: &str) -> Result<Target, u16> {
        let request = Request::builder().method(method).uri(path).header(HOST, host);
        let (head, ()) = request.header(TOKEN_HEADER, format!("Bearer {key}")).body(()).unwrap().into_parts();
        Guard { port: 7000, key: "secret".into() }.admit(&head).map_err(|problem| problem.0.as_u16())
    }

    #[test]
    fn the_api_takes_the_key_and_the_files_take_none() {
        assert_eq!(admit("POST", "/api/v1/user?route=GET%20/x", OWN, "secret"), Ok(Target::Api));
        for key in ["", "secre", "secreT", "secrets"] {
            assert_eq!(admit("GET", "/api/v1/user", OWN, key), Err(403), "{key}");
        }
        assert_eq!(admit("GET", "/", OWN, ""), Ok(Target::File));
        assert_eq!(admit("GET", "/views/logs.js", OWN, ""), Ok(Target::File));
        assert_eq!(admit("GET", SIGN_IN_PATH, OWN, ""), Ok(Target::SignIn));
        assert_eq!(admit("POST", "/hooks/shop", OWN, ""), Err(405));
    }

    #[test]
    fn another_host_and_a_path_that_could_leave_the_console_are_refused() {
        for host in ["site.test:7000", "127.0.0.1:7001", "127.0.0.1"] {
            assert_eq!(admit("GET", "/", host, "secret"), Err(403), "{host}");
        }
        for path in ["/../secrets", "/api/v1/../../x", "/%2e%2e/x", "/a%2Fb", "//api/v1/user", "/./api/v1/user"] {
            assert_eq!(admit("GET", path, OWN, "secret"), Err(400), "{path}");
        }
    }
}
