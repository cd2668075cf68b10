//! All routes of one catalog. Making it builds only the tables that the last snapshot did not have.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use meitner_catalog::{Catalog, Key, RouteSet};
use meitner_wire::link::ReleaseId;

use crate::backend::Destination;
use crate::gate::Gates;
use crate::index::{ALL_LOTS, Member, RouteIndex, divide_lots};
use crate::leases::Leases;
use crate::metrics::Metrics;
use crate::previews::Previews;
use crate::table::{Expressions, Table};

/// What a router serves at one moment.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub production: Arc<RouteIndex>,
    pub previews: Previews,
    /// Where a call by name goes.
    functions: HashMap<Key, Destination>,
    /// Where functions' calls go: the table of each track's main Release, by the namespace that it runs in and the track.
    tracks: HashMap<(String, String), Arc<Table>>,
    /// The table of each Release, and under `None` that of the plain objects.
    tables: HashMap<Option<ReleaseId>, Arc<Table>>,
}

impl Snapshot {
    pub fn new(catalog: &Catalog, previous: &Self, leases: &Leases, metrics: &Metrics, gates: &Gates) -> Self {
        let mut builder =
            Builder { previous, leases, metrics, gates, compiled: OnceCell::new(), tables: HashMap::new() };

        let mut members = builder.members(catalog);
        members.push(Member { table: builder.table(None, catalog.plain_route_set()), lots: ALL_LOTS });
        let production = index_of(members, Some(&previous.production));

        let previews = Previews::new(catalog, |key, preview| {
            index_of(builder.members(preview), previous.previews.get(key).map(|preview| &preview.routes))
        });

        let tables = builder.tables;
        let functions = catalog.functions.iter().filter_map(|(key, served)| {
            let table = tables.get(&served.release.as_ref().map(|release| release.id.clone()))?;
            Some((key.clone(), table.functions.get(key)?.clone()))
        });
        let tracks = catalog.tracks.iter().chain(catalog.previews.values().flat_map(|preview| &preview.tracks));
        let tracks = tracks.filter_map(|track| {
            let main = &track.main.release;
            let namespace = main.sandbox().map_or(&main.id.namespace, |sandbox| &sandbox.namespace);
            let table = tables.get(&Some(main.id.clone()))?;
            Some(((namespace.clone(), main.release.spec.repository.clone()), table.clone()))
        });
        Self { production, previews, functions: functions.collect(), tracks: tracks.collect(), tables }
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

/// Collects a new snapshot's tables.
struct Builder<'a> {
    previous: &'a Snapshot,
    leases: &'a Leases,
    metrics: &'a Metrics,
    gates: &'a Gates,
    /// Gathered when the first table has to be built.
    compiled: OnceCell<Expressions<'a>>,
    tables: HashMap<Option<ReleaseId>, Arc<Table>>,
}

impl Builder<'_> {
    /// The Releases of a catalog's tracks that get traffic. One with no weight has its table too, and no route to it.
    fn members(&mut self, catalog: &Catalog) -> Vec<Member> {
        let mut members = Vec::new();
        for track in &catalog.tracks {
            for (served, lots) in track.releases().zip(divide_lots(track)) {
                let table = self.table(Some(served.release.id.clone()), catalog.route_set(&served.release));
                if !lots.is_empty() {
                    members.push(Member { table, lots });
                }
            }
        }
        members
    }

    /// The last snapshot's table if it is still right, and otherwise a new one.
    fn table(&mut self, release: Option<ReleaseId>, set: RouteSet) -> Arc<Table> {
        let before = &self.previous.tables;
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
