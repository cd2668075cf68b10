//! Finds a request's route among the tables of several Releases.
//!
//! Every Repository's production shares the router's hosts, so only the path says which track a request is for. Asking
//! each track in turn would take time in proportion to their number. The choice is therefore made in one lookup: a
//! request draws a lot, which selects one Release of every track by weight, and only those Releases' routes can match.
//! A browser's cookie takes the place of the lot for the tracks that it names.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use http::Method;
use meitner_catalog::ServedTrack;

use crate::error::Error;
use crate::matcher::Matcher;
use crate::rollout::{Placement, Preference};
use crate::route::Route;
use crate::table::Table;

/// Every lot that a request can draw.
pub(crate) const ALL_LOTS: Range<u32> = 0..10_000;

/// A table, and the lots for which its routes apply.
pub(crate) struct Member {
    pub table: Arc<Table>,
    pub lots: Range<u32>,
    /// Its side, if its track has a rollout.
    pub placement: Option<Placement>,
}

/// What a route is looked up by.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub host: &'a str,
    pub path: &'a str,
    pub method: &'a Method,
    /// The method that a CORS preflight asks about.
    pub preflight: Option<&'a Method>,
    /// From [`RouteIndex::draw`].
    pub lot: u32,
    pub preference: Preference<'a>,
}

/// The routes that compete for requests: all of production's, or one preview's.
#[derive(Default)]
pub(crate) struct RouteIndex {
    members: Vec<Member>,
    /// Sorted by rank. The matchers know a route by its place here.
    entries: Vec<Entry>,
    by_host: HashMap<String, Matcher>,
    any_host: Matcher,
    /// Whether the lot makes a difference.
    is_split: bool,
}

/// A route of one [`Member`].
pub(crate) struct Entry {
    pub route: Arc<Route>,
    lots: Range<u32>,
    pub placement: Option<Placement>,
}

impl RouteIndex {
    pub fn new(members: Vec<Member>) -> Self {
        let mut entries = Vec::new();
        for Member { table, lots, placement } in &members {
            let entry =
                |route: &Arc<Route>| Entry { route: route.clone(), lots: lots.clone(), placement: placement.clone() };
            entries.extend(table.routes.iter().map(entry));
        }
        entries.sort_by(|a, b| a.route.rank.cmp(&b.route.rank));
        let mut by_host = HashMap::<String, Matcher>::new();
        let mut any_host = Matcher::default();
        for (place, Entry { route, .. }) in entries.iter().enumerate() {
            let matcher = match &route.host {
                Some(host) => by_host.entry(host.clone()).or_default(),
                None => &mut any_host,
            };
            matcher.insert(place, &route.path, route.expression.clone());
        }
        let is_split = members.iter().any(|member| member.lots != ALL_LOTS);
        Self { members, entries, by_host, any_host, is_split }
    }

    /// Whether it has these very tables, with these lots.
    pub fn is_built_from(&self, members: &[Member]) -> bool {
        let is_same = |(a, b): (&Member, &Member)| {
            let is_same_side = match (&a.placement, &b.placement) {
                (Some(a), Some(b)) => a.is_same_as(b),
                (a, b) => a.is_none() && b.is_none(),
            };
            Arc::ptr_eq(&a.table, &b.table) && a.lots == b.lots && is_same_side
        };
        self.members.len() == members.len() && self.members.iter().zip(members).all(is_same)
    }

    /// Whether any track has two Releases.
    pub fn is_split(&self) -> bool {
        self.is_split
    }

    /// Draws a request's lot. That costs nothing while every track serves one Release.
    pub fn draw(&self) -> u32 {
        if self.is_split { rand::random_range(ALL_LOTS) } else { ALL_LOTS.start }
    }

    /// Whether any route needs this host.
    pub fn has_host(&self, host: &str) -> bool {
        self.matcher_for(host).is_some()
    }

    /// The first route that takes the request. If some match only its path, the error lists their methods.
    pub fn find(&self, query: Query<'_>) -> Result<&Entry, Error> {
        if let Some(asked) = query.preflight
            && let Some(route) = self.first(query, |route| route.cors.is_some() && route.methods.contains(asked))
        {
            return Ok(route);
        }
        let mut allowed = Vec::new();
        let found = self.first(query, |route| {
            let accepts = route.accepts(query.method);
            if !accepts {
                allowed.extend(route.methods.iter().cloned());
            }
            accepts
        });
        match found {
            Some(route) => Ok(route),
            None if allowed.is_empty() => Err(Error::NoRoute),
            None => Err(Error::Method(allowed)),
        }
    }

    /// The first route of the drawn Releases whose host and path match, and which `accepts` takes.
    fn first(&self, query: Query<'_>, mut accepts: impl FnMut(&Route) -> bool) -> Option<&Entry> {
        let mut is_candidate = |place: usize| {
            let entry = &self.entries[place];
            let has_lot = entry.lots.contains(&query.lot);
            let is_drawn = entry.placement.as_ref().map_or(has_lot, |side| side.takes(query.preference, has_lot));
            is_drawn && accepts(&entry.route)
        };
        let mut matchers = self.matcher_for(query.host).into_iter().chain([&self.any_host]);
        let place = matchers.find_map(|matcher| matcher.find(query.path, &mut is_candidate))?;
        Some(&self.entries[place])
    }

    fn matcher_for(&self, host: &str) -> Option<&Matcher> {
        if self.by_host.is_empty() { None } else { self.by_host.get(&host.to_ascii_lowercase()) }
    }
}

/// Divides the lots among a track's Releases by weight, in their order. With no weight at all, the main one gets them.
pub(crate) fn divide_lots(track: &ServedTrack) -> Vec<Range<u32>> {
    let total: u64 = track.releases().map(|it| u64::from(it.weight)).sum();
    let mut ranges = Vec::new();
    let mut sum = 0;
    let mut start = ALL_LOTS.start;
    for release in track.releases() {
        sum += u64::from(release.weight);
        let end = (sum * u64::from(ALL_LOTS.end)).checked_div(total).map_or(ALL_LOTS.end, |end| end as u32);
        ranges.push(start..end);
        start = end;
    }
    ranges
}
