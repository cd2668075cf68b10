//! All routes of one catalog. Making it builds only the tables that the last snapshot did not have.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use meitner_catalog::{Catalog, Key, LoadedRelease, RouteSet, RouteSources, Tools};
use meitner_wire::auth::Keyring;
use meitner_wire::link::ReleaseId;

use crate::backend::Destination;
use crate::gate::Gates;
use crate::index::{ALL_LOTS, Member, RouteIndex, divide_lots};
use crate::leases::Leases;
use crate::metrics::Metrics;
use crate::previews::Previews;
use crate::rollout::{Placement, Rollout, Side};
use crate::table::{Expressions, Table};
use crate::tasks::Directory;

/// What a router serves at one moment.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub production: Arc<RouteIndex>,
    /// Production's MCP tools.
    pub tools: Arc<Tools>,
    pub previews: Previews,
    pub rollouts: Vec<Arc<Rollout>>,
    /// The Releases whose static files serve where another's are missing, the newest of each track first.
    pub with_files: Vec<Arc<LoadedRelease>>,
    pub directory: Directory,
    /// The Releases that a call can name, by the namespace that they run in and their name.
    nameable: HashMap<Key, Arc<LoadedRelease>>,
    /// The Release that a gate is called for, by the namespace that it runs in, its track and its name.
    gated: HashMap<(String, String, String), Arc<LoadedRelease>>,
    /// Where a call by name goes.
    functions: Arc<HashMap<Key, Destination>>,
    /// Where functions' calls go: the table of each track's main Release, by the namespace that it runs in and the track.
    tracks: HashMap<(String, String), Arc<Table>>,
    /// The table of each Release, and under `None` that of the plain objects.
    tables: HashMap<Option<ReleaseId>, Arc<Table>>,
    /// What those tables follow from.
    sources: RouteSources,
}

impl Snapshot {
    pub fn new(
        catalog: &Catalog,
        previous: &Self,
        leases: &Leases,
        metrics: &Metrics,
        gates: &Gates,
        keyring: Option<&Keyring>,
    ) -> Self {
        let rollouts = catalog.tracks.iter().filter_map(|track| Rollout::of(track, &previous.rollouts, keyring));
        let rollouts = Vec::from_iter(rollouts);
        let sources = RouteSources::of(catalog);
        let has_same_sources = sources.is_same_as(&previous.sources);
        let mut builder = Builder {
            previous,
            has_same_sources,
            leases,
            metrics,
            gates,
            rollouts: &rollouts,
            compiled: OnceCell::new(),
            tables: HashMap::new(),
        };

        let mut members = builder.members(catalog);
        let plain = builder.table(None, || catalog.plain_route_set());
        members.push(Member { table: plain, lots: ALL_LOTS, placement: None });
        let production = index_of(members, Some(&previous.production));

        let previews = Previews::new(catalog, |key, preview| {
            index_of(builder.members(preview), previous.previews.get(key).map(|preview| &preview.routes))
        });

        let tables = builder.tables;
        let functions = if has_same_sources { previous.functions.clone() } else { Arc::new(by_name(catalog, &tables)) };
        let tracks = catalog.tracks.iter().chain(catalog.previews.values().flat_map(|preview| &preview.tracks));
        let tracks = tracks.filter_map(|track| {
            let main = &track.main.release;
            let table = tables.get(&Some(main.id.clone()))?;
            Some(((main.run_namespace().to_owned(), main.release.spec.repository.clone()), table.clone()))
        });
        Self {
            production,
            tools: Arc::new(catalog.tools()),
            previews,
            with_files: with_files(catalog, &rollouts),
            rollouts,
            directory: Directory::new(catalog),
            nameable: nameable(catalog),
            gated: gated(catalog),
            functions,
            tracks: tracks.collect(),
            tables,
            sources,
        }
    }

    /// The Release that a call names. `namespace` is the one that it runs in.
    pub fn release(&self, namespace: &str, name: &str) -> Option<&Arc<LoadedRelease>> {
        self.nameable.get(&(namespace.to_owned(), name.to_owned()))
    }

    /// The Release on its way that has this function as a gate, if nothing else has a use for the function.
    pub fn gated_by(&self, namespace: &str, track: &str, function: &str) -> Option<&Arc<LoadedRelease>> {
        if self.gated.is_empty() {
            return None;
        }
        self.gated.get(&(namespace.to_owned(), track.to_owned(), function.to_owned()))
    }

    /// A Release's table. Only one that is live or being rolled out has one.
    pub fn table_of(&self, release: &ReleaseId) -> Option<&Table> {
        self.tables.get(&Some(release.clone())).map(Arc::as_ref)
    }

    /// The side of a rollout that a Release is, if any.
    pub fn placement_of(&self, release: &ReleaseId) -> Option<Placement> {
        placement_of(&self.rollouts, release)
    }

    /// A track's rollout, if that gives the new Release any traffic. `namespace` is the one that it runs in.
    pub fn rollout_on(&self, namespace: &str, track: &str) -> Option<&Arc<Rollout>> {
        self.rollouts.iter().find(|rollout| {
            rollout.weight > 0
                && rollout.new.run_namespace() == namespace
                && rollout.new.release.spec.repository == track
        })
    }

    /// The Releases of a track that a call can name, in no order.
    pub fn releases_on<'a>(
        &'a self,
        namespace: &'a str,
        track: &'a str,
    ) -> impl Iterator<Item = &'a Arc<LoadedRelease>> {
        self.nameable.values().filter(move |it| it.run_namespace() == namespace && it.release.spec.repository == track)
    }

    /// The function that another of the same track reaches by its name. `namespace` is the one that they run in.
    pub fn function_on_track(&self, namespace: &str, track: &str, name: &str) -> Option<&Destination> {
        let table = self.tracks.get(&(namespace.to_owned(), track.to_owned()))?;
        table.functions.get(&(namespace.to_owned(), name.to_owned()))
    }

    /// The function that a call by name reaches. It is never a preview's.
    pub fn function(&self, namespace: &str, name: &str) -> Option<&Destination> {
        self.functions.get(&(namespace.to_owned(), name.to_owned()))
    }
}

/// Where a call by name goes, for each of production's functions.
fn by_name(catalog: &Catalog, tables: &HashMap<Option<ReleaseId>, Arc<Table>>) -> HashMap<Key, Destination> {
    let mut functions = HashMap::with_capacity(catalog.functions.len());
    functions.extend(catalog.functions.iter().filter_map(|(key, served)| {
        let table = tables.get(&served.release.as_ref().map(|release| release.id.clone()))?;
        Some((key.clone(), table.functions.get(key)?.clone()))
    }));
    functions
}

fn placement_of(rollouts: &[Arc<Rollout>], release: &ReleaseId) -> Option<Placement> {
    let rollout = rollouts.iter().find(|rollout| rollout.old.id == *release || rollout.new.id == *release)?;
    Some(rollout.on(if rollout.new.id == *release { Side::New } else { Side::Old }))
}

/// A warming Release is among them, as another router may have switched to it already.
fn nameable(catalog: &Catalog) -> HashMap<Key, Arc<LoadedRelease>> {
    let standby = catalog.standby.iter().filter(|it| it.takes_calls).map(|it| &it.release);
    let all = standby.chain(&catalog.warming).chain(&catalog.live);
    all.map(|release| ((release.run_namespace().to_owned(), release.id.name.clone()), release.clone())).collect()
}

/// A function that a live trigger calls is left out, or a user's request could reach a Release that is not checked yet.
fn gated(catalog: &Catalog) -> HashMap<(String, String, String), Arc<LoadedRelease>> {
    let mut warming = Vec::from_iter(&catalog.warming);
    warming.retain(|it| !it.release.has_been_live() && !catalog.live.iter().any(|live| live.id == it.id));
    // Of two, the newer waits for the older one's gate.
    warming.sort_by_key(|it| it.release.spec.sequence);
    let mut gated = HashMap::new();
    for release in warming {
        for (_, function) in release.other_resources.gates.in_order() {
            let live = catalog.live.iter().filter(|live| live.is_on_track_of(release));
            let mut calls = live.flat_map(|live| live.members()).flat_map(|member| member.calls());
            if !calls.any(|call| call.function == function) {
                let track = release.release.spec.repository.clone();
                let key = (release.run_namespace().to_owned(), track, function.to_owned());
                gated.entry(key).or_insert_with(|| release.clone());
            }
        }
    }
    gated
}

fn with_files(catalog: &Catalog, rollouts: &[Arc<Rollout>]) -> Vec<Arc<LoadedRelease>> {
    let sides = rollouts.iter().filter(|it| it.weight > 0).flat_map(|it| [&it.new, &it.old]);
    let replaced = catalog.standby.iter().filter(|it| it.serves_files).map(|it| &it.release);
    sides.chain(replaced).cloned().collect()
}

/// Collects a new snapshot's tables.
struct Builder<'a> {
    previous: &'a Snapshot,
    /// Whether all of its tables are known to be right still.
    has_same_sources: bool,
    leases: &'a Leases,
    metrics: &'a Metrics,
    gates: &'a Gates,
    rollouts: &'a [Arc<Rollout>],
    /// Gathered when the first table has to be built.
    compiled: OnceCell<Expressions<'a>>,
    tables: HashMap<Option<ReleaseId>, Arc<Table>>,
}

impl Builder<'_> {
    /// The Releases of a catalog's tracks that a request can reach, by its lot or by its cookie.
    fn members(&mut self, catalog: &Catalog) -> Vec<Member> {
        let mut members = Vec::new();
        for track in &catalog.tracks {
            for (served, lots) in track.releases().zip(divide_lots(track)) {
                let table = self.table(Some(served.release.id.clone()), || catalog.route_set(&served.release));
                let placement = placement_of(self.rollouts, &served.release.id);
                if !lots.is_empty() || placement.is_some() {
                    members.push(Member { table, lots, placement });
                }
            }
        }
        members
    }

    /// The last snapshot's table if it is still right, and otherwise a new one.
    fn table(&mut self, release: Option<ReleaseId>, make_set: impl FnOnce() -> RouteSet) -> Arc<Table> {
        let before = &self.previous.tables;
        if self.has_same_sources
            && let Some(table) = before.get(&release)
        {
            self.tables.insert(release, table.clone());
            return table.clone();
        }
        let set = make_set();
        let table = match before.get(&release) {
            Some(table) if table.is_built_from(&set) => table.clone(),
            _ => {
                let compiled = self.compiled.get_or_init(|| before.values().flat_map(|it| it.expressions()).collect());
                Arc::new(Table::new(set, compiled, self.leases, self.metrics, self.gates))
            }
        };
        self.tables.insert(release, table.clone());
        table
    }
}

fn index_of(members: Vec<Member>, previous: Option<&Arc<RouteIndex>>) -> Arc<RouteIndex> {
    match previous {
        Some(index) if index.is_built_from(&members) => index.clone(),
        _ => Arc::new(RouteIndex::new(members)),
    }
}
