//! What an HTTPTrigger claims: a host, a path and methods.

use std::collections::BTreeSet;
use std::fmt;

use regex::{Regex, RegexBuilder};

use crate::HTTPTriggerSpec;
use crate::validate::METHODS;

/// The requests that an HTTPTrigger matches.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Route {
    /// The Host header, in lower case. It is empty for any host.
    pub host: String,
    /// The paths that match.
    pub path: RoutePath,
    /// The methods that match, in upper case.
    pub methods: BTreeSet<String>,
}

/// The paths that a route matches.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum RoutePath {
    /// A template for the whole path.
    Exact(Vec<Piece>),
    /// A path and all below it.
    Prefix(String),
}

/// One part of a path's template.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Piece {
    /// Text that matches only itself.
    Literal(String),
    /// A part in braces, whose text the function is given.
    Variable {
        /// The name under which the function gets it.
        name: String,
        /// The regular expression that it must match. With none, it matches one segment.
        pattern: Option<String>,
    },
}

/// Why an HTTPTrigger has no route.
#[derive(Debug, Eq, PartialEq, thiserror::Error)]
pub enum InvalidRoute {
    /// It names no path.
    #[error("it has neither relativeurl nor prefix")]
    NoPath,
    /// The braces of this template do not match.
    #[error("the braces in {0:?} do not match")]
    Braces(String),
    /// This template has `{}` or `{name:}`.
    #[error("a variable in {0:?} has no name or an empty pattern")]
    EmptyVariable(String),
    /// A variable's regular expression does not compile, for this reason.
    #[error("a variable's pattern is not a valid regular expression: {0}")]
    Pattern(String),
}

/// How much one segment of a template matches, from the least to the most.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Breadth {
    Literal,
    /// A variable with a pattern, or with text beside it.
    Restricted,
    AnySegment,
    /// A variable that takes the rest of the path, such as `{rest:.*}`.
    AnyPath,
    /// Follows the last segment, so that `/{path:.*}/edit` comes before `/{path:.*}`.
    End,
}

/// The order of one Repository's routes: the lesser is tried first. Segments are compared from the left.
#[derive(Clone, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Precedence(Vec<Breadth>);

/// The largest compiled expression. It is far above any real route's, and ten thousand routes still fit in a router.
const MAX_EXPRESSION_BYTES: usize = 1 << 20;

impl RoutePath {
    /// The expression for the whole path, unless comparing segments is enough. Variable `n` is the group `v<n>`.
    pub fn expression(&self) -> Result<Option<Regex>, InvalidRoute> {
        let Self::Exact(pieces) = self else { return Ok(None) };
        if !pieces.iter().any(|piece| matches!(piece, Piece::Variable { pattern: Some(_), .. })) && self.is_segmented()
        {
            return Ok(None);
        }
        let built = RegexBuilder::new(&self.pattern()).size_limit(MAX_EXPRESSION_BYTES).build();
        let last_line =
            |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        built.map(Some).map_err(|error| InvalidRoute::Pattern(last_line(error)))
    }

    /// The source of a regular expression for all the paths that match. Variable `n` is the group `v<n>`.
    pub fn pattern(&self) -> String {
        let pieces = match self {
            Self::Prefix(prefix) if prefix.ends_with('/') => return format!("^{}(?s:.*)$", regex::escape(prefix)),
            Self::Prefix(prefix) => return format!("^{}(?s:/.*)?$", regex::escape(prefix)),
            Self::Exact(pieces) => pieces,
        };
        let mut variables = 0..;
        let parts = pieces.iter().map(|piece| match piece {
            Piece::Literal(text) => regex::escape(text),
            Piece::Variable { pattern, .. } => {
                format!("(?P<v{}>{})", variables.next().unwrap_or(0), pattern.as_deref().unwrap_or("[^/]+"))
            }
        });
        format!("^{}$", String::from_iter(parts))
    }

    /// Its place among the routes of its Repository: a literal segment comes before a variable, and a narrow variable
    /// before a wide one. So adding `/users/{id}` takes no request from `/users/me`. Prefixes come last.
    pub fn precedence(&self) -> Precedence {
        let Self::Exact(pieces) = self else { return Precedence(vec![Breadth::End]) };
        let mut segments = Vec::new();
        // What is known of the segment that is being read. `None` while it is empty.
        let mut current = None;
        for piece in pieces {
            match piece {
                Piece::Literal(text) => {
                    for (index, part) in text.split('/').enumerate() {
                        if index > 0 {
                            segments.push(current.take().unwrap_or(Breadth::Literal));
                        }
                        if !part.is_empty() {
                            current = Some(if current.is_none() { Breadth::Literal } else { Breadth::Restricted });
                        }
                    }
                }
                Piece::Variable { .. } if current.is_some() => current = Some(Breadth::Restricted),
                Piece::Variable { pattern, .. } => {
                    current = Some(match pattern.as_deref() {
                        None | Some("[^/]+" | "[^/]*") => Breadth::AnySegment,
                        Some(".*" | ".+" | ".*?" | ".+?") => Breadth::AnyPath,
                        Some(_) => Breadth::Restricted,
                    });
                }
            }
        }
        segments.extend([current.unwrap_or(Breadth::Literal), Breadth::End]);
        Precedence(segments)
    }

    /// Whether each variable fills a whole segment.
    fn is_segmented(&self) -> bool {
        let Self::Exact(pieces) = self else { return true };
        pieces.windows(2).all(|pair| match pair {
            [Piece::Literal(before), Piece::Variable { .. }] => before.ends_with('/'),
            [Piece::Variable { .. }, Piece::Literal(after)] => after.starts_with('/'),
            _ => false,
        })
    }
}

impl HTTPTriggerSpec {
    /// Reads the host, path and methods that the trigger matches.
    pub fn route(&self) -> Result<Route, InvalidRoute> {
        let path = match (self.prefix.as_str(), self.relativeurl.as_str()) {
            ("", "") => return Err(InvalidRoute::NoPath),
            ("", template) => RoutePath::Exact(parse_template(template)?),
            (prefix, _) => RoutePath::Prefix(prefix.to_owned()),
        };
        let methods = self.methods.iter().chain([&self.method]).filter(|method| !method.is_empty());
        Ok(Route {
            host: self.host.to_ascii_lowercase(),
            path,
            methods: methods.map(|method| method.to_uppercase()).collect(),
        })
    }
}

impl Route {
    /// The keys that the route claims, one for each method. Two routes that share a key conflict, as one of them could
    /// never be reached.
    pub fn claims(&self) -> impl Iterator<Item = String> {
        let path = match &self.path {
            RoutePath::Prefix(prefix) => format!("{prefix} and below"),
            RoutePath::Exact(pieces) => pieces
                .iter()
                .map(|piece| match piece {
                    Piece::Literal(text) => text.clone(),
                    Piece::Variable { pattern, .. } => format!("{{{}}}", pattern.as_deref().unwrap_or_default()),
                })
                .collect(),
        };
        self.methods.iter().map(move |method| format!("{method} {}{path}", self.host))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let takes_any = METHODS.iter().all(|method| self.methods.contains(*method));
        let methods = if takes_any { vec!["ANY"] } else { self.methods.iter().map(String::as_str).collect() };
        write!(f, "{} {}", methods.join(","), self.host)?;
        match &self.path {
            RoutePath::Prefix(prefix) => write!(f, "{}/…", prefix.trim_end_matches('/')),
            RoutePath::Exact(pieces) => pieces.iter().try_for_each(|piece| match piece {
                Piece::Literal(text) => f.write_str(text),
                Piece::Variable { name, pattern: None } => write!(f, "{{{name}}}"),
                Piece::Variable { name, pattern: Some(pattern) } => write!(f, "{{{name}:{pattern}}}"),
            }),
        }
    }
}

fn parse_template(template: &str) -> Result<Vec<Piece>, InvalidRoute> {
    let unmatched = || InvalidRoute::Braces(template.to_owned());
    let mut pieces = Vec::new();
    let mut depth = 0_usize;
    let mut start = 0;
    for (at, brace) in template.match_indices(['{', '}']) {
        depth = if brace == "{" { depth + 1 } else { depth.checked_sub(1).ok_or_else(unmatched)? };
        let text = &template[start..at];
        match (brace, depth) {
            ("{", 1) => pieces.push(Piece::Literal(text.to_owned())),
            ("}", 0) => {
                let (name, pattern) = text.split_once(':').map_or((text, None), |(name, rest)| (name, Some(rest)));
                if name.is_empty() || pattern == Some("") {
                    return Err(InvalidRoute::EmptyVariable(template.to_owned()));
                }
                pieces.push(Piece::Variable { name: name.to_owned(), pattern: pattern.map(str::to_owned) });
            }
            _ => continue,
        }
        start = at + 1;
    }
    if depth > 0 {
        return Err(unmatched());
    }
    pieces.push(Piece::Literal(template[start..].to_owned()));
    pieces.retain(|piece| *piece != Piece::Literal(String::new()));
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(relativeurl: &str) -> Result<Route, InvalidRoute> {
        HTTPTriggerSpec { relativeurl: relativeurl.into(), method: "get".into(), ..Default::default() }.route()
    }

    #[test]
    fn braces_nest_inside_a_pattern() {
        assert_eq!(route("/a/{id:[0-9]{2}}/{rest}").unwrap().to_string(), "GET /a/{id:[0-9]{2}}/{rest}");
        assert_eq!(route("/a/{id"), Err(InvalidRoute::Braces("/a/{id".into())));
        assert_eq!(route("/a/}"), Err(InvalidRoute::Braces("/a/}".into())));
    }

    #[test]
    fn a_narrower_segment_comes_first() {
        let chains = [
            ["/users/me", "/users/{id:[0-9]+}", "/users/{id}", "/users/{rest:.*}", "/{kind}/me"],
            ["/a/b.json", "/a/{name}.json", "/a/{name:[^/]+}", "/{path:.*}/edit", "/{path:.*}"],
        ];
        for chain in chains {
            let order = chain.map(|template| route(template).unwrap().path.precedence());
            assert!(order.is_sorted_by(|first, second| first < second), "{chain:?}");
        }
    }

    #[test]
    fn the_name_of_a_variable_does_not_avoid_a_conflict() {
        let claims = |template| Vec::from_iter(route(template).unwrap().claims());
        assert_eq!(claims("/users/{id}"), claims("/users/{name}"));
        assert_ne!(claims("/users/{id}"), claims("/users/me"));
    }
}
