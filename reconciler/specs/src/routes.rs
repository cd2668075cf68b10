//! What is wrong with a commit's routes: conflicts, paths in another router's notation, and routes that never match.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use meitner_crds::route::{Piece, Route, RoutePath};
use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson;
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};

use crate::document::Document;
use crate::objects::{Object, Objects};
use crate::problem::Report;
use crate::{Location, Problem, limits};

/// The most earlier routes that one route is compared with.
const MAX_EARLIER_ROUTES: usize = 16;
/// The most states of an automaton that one comparison visits before it gives up.
const MAX_STATES: usize = 500;
const MAX_AUTOMATON_BYTES: usize = 256 << 10;

/// A valid route, and the HTTPTrigger that declares it.
struct Declared<'a> {
    route: Route,
    document: &'a Document,
}

impl Declared<'_> {
    fn at(&self) -> Location {
        self.document.at(if matches!(self.route.path, RoutePath::Prefix(_)) {
            "/spec/prefix"
        } else {
            "/spec/relativeurl"
        })
    }

    /// The parts of the path that are compared letter by letter.
    fn literals(&self) -> Vec<&str> {
        match &self.route.path {
            RoutePath::Prefix(prefix) => vec![prefix],
            RoutePath::Exact(pieces) => Vec::from_iter(pieces.iter().filter_map(|piece| match piece {
                Piece::Literal(text) => Some(text.as_str()),
                Piece::Variable { .. } => None,
            })),
        }
    }

    /// The regular expressions of its variables.
    fn patterns(&self) -> Vec<&str> {
        let RoutePath::Exact(pieces) = &self.route.path else { return Vec::new() };
        Vec::from_iter(pieces.iter().filter_map(|piece| match piece {
            Piece::Variable { pattern, .. } => pattern.as_deref(),
            Piece::Literal(_) => None,
        }))
    }
}

/// Reports on all the routes of a commit.
pub(crate) fn check(objects: &Objects<'_>, report: &mut Report) {
    let mut claimed: BTreeMap<String, usize> = BTreeMap::new();
    let mut routes: Vec<Declared<'_>> = Vec::new();
    let mut has_conflict = false;
    for Object { object: trigger, document } in objects.http_triggers() {
        let Ok(route) = trigger.spec.route() else { continue };
        let this = Declared { route, document };
        if this.route.methods.is_empty() && !document.has_errors {
            let problem = Problem::warning("this route has no method, so it matches no request");
            report.push(problem.at(this.at()).hint("add `methods: [GET]`"));
        }
        if let Some(problem) = foreign_notation(&this) {
            report.push(problem.at(this.at()));
        }
        let others: Vec<_> = this
            .route
            .claims()
            .filter_map(|claim| Some((claimed.insert(claim.clone(), routes.len())?, claim)))
            .collect();
        if let Some((index, claim)) = others.first() {
            let other = &routes[*index];
            let message =
                format!("HTTPTriggers {:?} and {:?} both claim {claim}", other.document.name(), document.name());
            let hint = "give one of them another path, host or method";
            report.push(Problem::error(message).at(this.at()).and_at(other.at()).hint(hint));
            has_conflict = true;
        }
        routes.push(this);
    }
    if !has_conflict {
        routes.sort_by_cached_key(|it| (it.route.path.precedence(), it.document.name().to_owned()));
        unreachable_routes(&routes, report);
    }
}

/// A warning for text that another router reads as a variable or a wildcard. Here it is a legal, literal path.
fn foreign_notation(declared: &Declared<'_>) -> Option<Problem> {
    let is_prefix = matches!(declared.route.path, RoutePath::Prefix(_));
    // `/things/{id}:start` has a colon that begins no segment, so what precedes a literal's first slash is skipped.
    let segments = declared.literals().into_iter().flat_map(|text| text.split('/').skip(1));
    for segment in segments {
        let is_variable = [(":", ""), ("<", ">"), ("[", "]"), ("{", "}")]
            .iter()
            .any(|(open, close)| segment.len() > 1 && segment.starts_with(open) && segment.ends_with(close));
        let hint = if segment.contains('*') {
            "to match all that follows, use `prefix` with no star".to_owned()
        } else if is_variable && is_prefix {
            "a prefix has no variables; use relativeurl, and end it with {rest:.*}".to_owned()
        } else if is_variable {
            let name = segment.trim_matches(|it: char| !it.is_alphanumeric()).rsplit(':').next().unwrap_or_default();
            format!("write a variable as {{{name}}}")
        } else {
            continue;
        };
        return Some(Problem::warning(format!("`{segment}` matches only that very text")).hint(hint));
    }
    if declared.literals().iter().any(|text| text.contains(['?', '#'])) {
        let problem = Problem::warning("a request's query and fragment are no part of its path");
        return Some(problem.hint("remove the `?` or `#` and what follows; the function gets the query anyway"));
    }
    None
}

/// Warns of each route that has no path of its own. `routes` are in the order in which the router tries them.
///
/// That order puts the narrower route first wherever it is evident, so only a variable's pattern can hide a route.
fn unreachable_routes(routes: &[Declared<'_>], report: &mut Report) {
    // The earlier routes with a pattern, by host and by the whole segments that they begin with.
    let mut earlier: HashMap<(&str, &str), Vec<&Declared<'_>>> = HashMap::new();
    let mut comparisons = 0;
    for this in routes {
        let host = this.route.host.as_str();
        let start = this.literals().first().copied().unwrap_or_default();
        let stems = Vec::from_iter(start.match_indices('/').take(limits::NESTING).map(|(at, _)| &start[..at]));
        let nearby =
            stems.iter().rev().filter_map(|stem| earlier.get(&(host, *stem))).flatten().take(MAX_EARLIER_ROUTES);
        let others = Vec::from_iter(nearby.copied().filter(|it| it.route.methods.is_superset(&this.route.methods)));
        let patterns = this.patterns();
        let has_anchor = patterns.iter().any(|pattern| pattern.starts_with('^') || pattern.ends_with('$'));
        if (has_anchor || !others.is_empty()) && !this.route.methods.is_empty() {
            comparisons += 1;
            if comparisons > limits::ROUTE_COMPARISONS {
                return;
            }
            if let Some(problem) = never_matches(this, &others) {
                report.push(problem.at(this.at()));
            }
        }
        if let Some(stem) = stems.last()
            && !patterns.is_empty()
        {
            earlier.entry((host, stem)).or_default().push(this);
        }
    }
}

/// The warning for a route all of whose paths, if it has any, go to `others`.
fn never_matches(this: &Declared<'_>, others: &[&Declared<'_>]) -> Option<Problem> {
    let patterns = [this].into_iter().chain(others.iter().copied()).map(|it| it.route.path.pattern());
    match who_matches(&Vec::from_iter(patterns))? {
        Matched::Alone => None,
        Matched::Never => {
            let problem = Problem::warning("this route can never match, because no path fits its pattern");
            Some(problem.hint("a variable's pattern is for its own part of the path, so it takes no `^` or `$`"))
        }
        Matched::AlwaysWith(index) => {
            let other = others[index - 1];
            let name = other.document.name();
            let message = format!("this route can never match, because HTTPTrigger {name:?} comes first");
            let auth_of = |route: &Declared<'_>| route.document.get("/spec/auth").cloned();
            let loses_auth = auth_of(this).is_some() && auth_of(this) != auth_of(other);
            let problem = if loses_auth { Problem::error(message) } else { Problem::warning(message) };
            let hint = "narrow that one's pattern: any relativeurl comes before a prefix, and between patterns the names decide";
            Some(problem.and_at(other.at()).hint(hint))
        }
    }
}

/// What holds for the paths of the first of several expressions.
enum Matched {
    /// One of them matches no other expression.
    Alone,
    /// Each matches another expression too. This is the index of one such.
    AlwaysWith(usize),
    /// There are none.
    Never,
}

/// Searches the states of one automaton for all the expressions. `None` if they are too many.
fn who_matches(patterns: &[String]) -> Option<Matched> {
    // To clear the cache would give the states new ids, so a full cache is an error.
    let config = DFA::config().match_kind(MatchKind::All).minimum_cache_clear_count(Some(0));
    let size = thompson::Config::new().nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
    let automaton = DFA::builder().configure(config).thompson(size).build_many(patterns).ok()?;
    let cache = &mut automaton.create_cache();
    let first = automaton.start_state(cache, &start::Config::new().anchored(Anchored::Yes)).ok()?;
    let mut seen = HashSet::from([first]);
    let mut pending = VecDeque::from([first]);
    let mut verdict = Matched::Never;
    while let Some(state) = pending.pop_front() {
        let end = automaton.next_eoi_state(cache, state).ok()?;
        if end.is_match() {
            let count = automaton.match_len(cache, end);
            let matching =
                Vec::from_iter((0..count).map(|index| automaton.match_pattern(cache, end, index).as_usize()));
            if matching.contains(&0) {
                let Some(other) = matching.into_iter().find(|index| *index > 0) else { return Some(Matched::Alone) };
                verdict = Matched::AlwaysWith(other);
            }
        }
        // A line break is left out, because `.` does not match it and nobody means it to be in a path.
        for byte in (0..=u8::MAX).filter(|byte| *byte != b'\n') {
            let next = automaton.next_state(cache, state, byte).ok()?;
            if !next.is_dead() && seen.insert(next) {
                pending.push_back(next);
            }
        }
        if seen.len() > MAX_STATES {
            return None;
        }
    }
    Some(verdict)
}
