//! Finds the route for a path, in time that follows the path's length and not the number of routes.

use std::collections::HashMap;

use meitner_crds::route::{Piece, RoutePath};
use regex::Regex;
use regex_syntax::hir::{Class, Hir, HirKind};

/// A tree of path segments. Routes are known by their rank. Among exact routes the lowest wins; prefixes come after them, longest first.
#[derive(Default)]
pub(crate) struct Matcher {
    literals: HashMap<Box<str>, Matcher>,
    /// The subtree for a segment that holds a variable.
    variable: Option<Box<Matcher>>,
    /// Routes that end here.
    exact: Vec<Candidate>,
    /// Routes that go on with a variable that can span segments.
    open: Vec<Candidate>,
    /// Prefixes that end here. Those with a final slash are longer, and come first.
    prefixes: Vec<Prefix>,
}

struct Prefix {
    rank: usize,
    /// Whether it ends in a slash, and so needs a further segment.
    needs_more: bool,
}

struct Candidate {
    rank: usize,
    check: Option<Regex>,
}

impl Matcher {
    /// Adds a route, whose path must also match `check`. Routes must be added in the order of rank.
    pub fn insert(&mut self, rank: usize, path: &RoutePath, check: Option<Regex>) {
        match path {
            RoutePath::Prefix(prefix) => {
                let stem = prefix.strip_suffix('/');
                let node = stem.unwrap_or(prefix).split('/').fold(self, |node, text| node.child(Some(text)));
                node.prefixes.push(Prefix { rank, needs_more: stem.is_some() });
                node.prefixes.sort_by_key(|prefix| !prefix.needs_more);
            }
            RoutePath::Exact(pieces) => {
                let (segments, is_open) = segments(pieces);
                let node = segments.iter().fold(self, |node, text| node.child(text.as_deref()));
                let candidates = if is_open { &mut node.open } else { &mut node.exact };
                candidates.push(Candidate { rank, check });
            }
        }
    }

    /// The best route whose path matches and which `accepts` takes.
    pub fn find(&self, path: &str, accepts: &mut impl FnMut(usize) -> bool) -> Option<usize> {
        self.find_exact(path, Some(path), true, accepts).or_else(|| self.find_prefix(Some(path), accepts))
    }

    fn child(&mut self, literal: Option<&str>) -> &mut Self {
        match literal {
            Some(text) => self.literals.entry(text.into()).or_default(),
            None => self.variable.get_or_insert_default(),
        }
    }

    /// `unchecked` says whether routes with no expression still match: a plain variable cannot be empty.
    fn find_exact(
        &self,
        path: &str,
        rest: Option<&str>,
        unchecked: bool,
        accepts: &mut impl FnMut(usize) -> bool,
    ) -> Option<usize> {
        let mut first = |candidates: &[Candidate]| {
            let matching =
                candidates.iter().filter(|it| it.check.as_ref().map_or(unchecked, |check| check.is_match(path)));
            matching.map(|it| it.rank).find(|rank| accepts(*rank))
        };
        let Some((segment, rest)) = rest.map(next_segment) else { return first(&self.exact) };
        let open = first(&self.open);
        let literal = self.literals.get(segment).and_then(|node| node.find_exact(path, rest, unchecked, accepts));
        let unchecked = unchecked && !segment.is_empty();
        let variable = self.variable.as_ref().and_then(|node| node.find_exact(path, rest, unchecked, accepts));
        [open, literal, variable].into_iter().flatten().min()
    }

    fn find_prefix(&self, rest: Option<&str>, accepts: &mut impl FnMut(usize) -> bool) -> Option<usize> {
        let longer =
            rest.map(next_segment).and_then(|(segment, rest)| self.literals.get(segment)?.find_prefix(rest, accepts));
        longer.or_else(|| {
            let matching = self.prefixes.iter().filter(|prefix| rest.is_some() || !prefix.needs_more);
            matching.map(|prefix| prefix.rank).find(|rank| accepts(*rank))
        })
    }
}

fn next_segment(path: &str) -> (&str, Option<&str>) {
    path.split_once('/').map_or((path, None), |(segment, rest)| (segment, Some(rest)))
}

/// A template's segments, `None` for those with a variable, and whether one that can span segments cut the list short.
pub(crate) fn segments(pieces: &[Piece]) -> (Vec<Option<String>>, bool) {
    let mut done = Vec::new();
    let mut current = Some(String::new());
    for piece in pieces {
        match piece {
            Piece::Variable { pattern: Some(pattern), .. } if can_span(pattern) => return (done, true),
            Piece::Variable { .. } => current = None,
            Piece::Literal(text) => {
                let mut parts = text.split('/');
                current = current.zip(parts.next()).map(|(start, end)| start + end);
                for part in parts {
                    done.push(current.replace(part.to_owned()));
                }
            }
        }
    }
    done.push(current);
    (done, false)
}

fn can_span(pattern: &str) -> bool {
    fn holds_slash(hir: &Hir) -> bool {
        match hir.kind() {
            HirKind::Literal(literal) => literal.0.contains(&b'/'),
            HirKind::Class(Class::Unicode(class)) => class.iter().any(|it| (it.start()..=it.end()).contains(&'/')),
            HirKind::Class(Class::Bytes(class)) => class.iter().any(|it| (it.start()..=it.end()).contains(&b'/')),
            other => other.subs().iter().any(holds_slash),
        }
    }
    regex_syntax::parse(pattern).map_or(true, |hir| holds_slash(&hir))
}

#[cfg(test)]
mod tests {
    use meitner_crds::HTTPTriggerSpec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A route that ends in `…` is a prefix.
    fn path_of(text: &str) -> RoutePath {
        let spec = match text.strip_suffix('…') {
            Some(prefix) => HTTPTriggerSpec { prefix: prefix.into(), ..HTTPTriggerSpec::default() },
            None => HTTPTriggerSpec { relativeurl: text.into(), ..HTTPTriggerSpec::default() },
        };
        spec.route().unwrap().path
    }

    fn matcher(routes: &[impl AsRef<str>]) -> Matcher {
        let mut matcher = Matcher::default();
        for (rank, path) in routes.iter().map(|text| path_of(text.as_ref())).enumerate() {
            matcher.insert(rank, &path, path.expression().unwrap());
        }
        matcher
    }

    fn winner<'a>(routes: &[&'a str], path: &str) -> Option<&'a str> {
        matcher(routes).find(path, &mut |_| true).map(|rank| routes[rank])
    }

    #[test]
    fn a_literal_does_not_beat_an_older_template() {
        assert_eq!(winner(&["/a/{x}", "/a/b"], "/a/b"), Some("/a/{x}"));
        assert_eq!(winner(&["/a/b", "/a/{x}"], "/a/b"), Some("/a/b"));
    }

    #[test]
    fn exact_routes_come_before_prefixes_and_longer_prefixes_before_shorter() {
        let routes = ["/a…", "/a/…", "/a/b…", "/a/{x}/c"];
        assert_eq!(winner(&routes, "/a/b/c"), Some("/a/{x}/c"));
        assert_eq!(winner(&routes, "/a/b/d"), Some("/a/b…"));
        assert_eq!(winner(&routes, "/a/bb"), Some("/a/…"));
        assert_eq!(winner(&routes, "/a"), Some("/a…"));
        assert_eq!(winner(&routes, "/ab"), None);
    }

    #[test]
    fn ten_thousand_routes_leave_one_candidate() {
        let routes: Vec<_> = (0..10_000).map(|n| format!("/{{tenant}}/r{n}/{{id}}")).collect();
        let mut asked = Vec::new();
        matcher(&routes).find("/acme/r9999/7", &mut |rank| {
            asked.push(rank);
            false
        });
        assert_eq!(asked, [9999]);
    }

    /// The contract's rules, one route at a time.
    fn by_the_book(routes: &[String], path: &str) -> Option<usize> {
        let is_exact = |route: &String| {
            let pattern = route.replace("{v}", "[^/]+").replace("{v:", "(").replace('}', ")");
            !route.ends_with('…') && Regex::new(&format!("^{pattern}$")).unwrap().is_match(path)
        };
        let prefixes = routes.iter().enumerate().filter_map(|(rank, route)| {
            let prefix = route.strip_suffix('…')?;
            let rest = path.strip_prefix(prefix)?;
            (prefix.ends_with('/') || rest.is_empty() || rest.starts_with('/'))
                .then_some((usize::MAX - prefix.len(), rank))
        });
        routes.iter().position(is_exact).or(prefixes.min().map(|(_, rank)| rank))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_agrees_with_trying_every_route(
            routes in prop::collection::vec(r"(/(a|b|\{v\}|a\{v\}|\{v:\[ab\]\*\}|\{v:\.\+\})){1,3}/?|(/[ab]){1,2}/?…", 1..6),
            paths in prop::collection::vec("(/(a|b|ab|)){1,4}", 8),
        ) {
            let matcher = matcher(&routes);
            for path in paths {
                prop_assert_eq!(matcher.find(&path, &mut |_| true), by_the_book(&routes, &path), "{}", path);
            }
        }
    }
}
