//! The queues that jobs wait in, and whose turn it is.
//!
//! Each function, trigger and destination of a scope has a queue while it has unfinished jobs. What runs and what comes next
//! in each is known in memory, so choosing takes no query, however long the backlog is.

use std::collections::{BTreeMap, HashMap};

use meitner_store_protocol::Scope;
use meitner_store_protocol::jobs::{Destination, Origin, Work};
use meitner_store_protocol::workers::WorkerKind;

use crate::sql::{Result, Tx};

const KAFKA_PREFIX: &str = "to-kafka/";

/// The name of the queue for a job.
pub fn name_for(origin: &Origin, work: &Work) -> String {
    match (origin, work) {
        (Origin::Topic { trigger, .. }, _) => name_for_trigger(trigger),
        (_, Work::Call(call)) => format!("function/{}", call.function),
        (_, Work::Forward { to, .. }) => match to {
            Destination::Function(name) => format!("to-function/{name}"),
            Destination::Workflow(name) => format!("to-workflow/{name}"),
            Destination::Topic(name) => format!("to-topic/{name}"),
            Destination::Kafka(name) => format!("{KAFKA_PREFIX}{name}"),
        },
    }
}

/// The name of the queue for a topic trigger's events.
pub fn name_for_trigger(trigger: &str) -> String {
    format!("trigger/{trigger}")
}

/// The pending job at the front of a queue. If that has been removed, no other is before this place or due before this time.
#[derive(Clone, Copy)]
pub struct Front {
    pub place: i64,
    pub due_at: i64,
    /// Whether it is known to be the only pending job, which saves a query when it is leased.
    pub is_alone: bool,
}

#[derive(Clone)]
pub struct Queue {
    scope: Scope,
    kind: WorkerKind,
    max_running: u32,
    pub running: u32,
    pub front: Option<Front>,
    /// The number of its last turn at this replica.
    last_turn: u64,
}

impl Queue {
    fn new(scope: Scope, name: &str, max_running: u32) -> Self {
        let kind = if name.starts_with(KAFKA_PREFIX) { WorkerKind::Broker } else { WorkerKind::Router };
        Self { scope, kind, max_running, running: 0, front: None, last_turn: 0 }
    }

    /// Notes a job that has become pending.
    pub fn add_pending(&mut self, place: i64, due_at: i64) {
        self.front = Some(match self.front {
            None => Front { place, due_at, is_alone: true },
            Some(front) if place <= front.place => Front { place, due_at, is_alone: false },
            Some(front) => Front { is_alone: false, ..front },
        });
    }

    /// Notes a pending job that has gone other than by a lease.
    pub fn remove_pending(&mut self, place: i64, now: i64) {
        if let Some(front) = self.front.filter(|front| front.place == place) {
            // The next one may be due sooner. The lease that this brings about reads the true front.
            self.front = (!front.is_alone).then_some(Front { due_at: front.due_at.min(now), ..front });
        }
    }
}

/// A queue's turn to give jobs to a worker.
pub struct Turn {
    pub queue: i64,
    /// The most that it may give.
    pub count: u32,
}

/// What a namespace has had of the workers.
#[derive(Clone, Copy, Default)]
struct Share {
    running: u32,
    last_turn: u64,
}

/// All queues, by id.
#[derive(Clone, Default)]
pub struct Queues {
    by_id: BTreeMap<i64, Queue>,
    ids: HashMap<(Scope, String), i64>,
    turns: u64,
}

impl Queues {
    pub fn load(tx: &mut Tx<'_>) -> Result<Self> {
        let rows = tx.query(
            "SELECT id, namespace, track, name, max_running,
                (SELECT COUNT(*) FROM jobs WHERE queue = queues.id AND status = 'running'),
                (SELECT place FROM jobs WHERE queue = queues.id AND status = 'pending' ORDER BY place, seq LIMIT 1),
                (SELECT due_at FROM jobs WHERE queue = queues.id AND status = 'pending' ORDER BY place, seq LIMIT 1)
             FROM queues",
            &[],
        )?;
        let before = &tx.cache.queues;
        let mut queues = Self { turns: before.turns, ..Self::default() };
        for row in rows {
            let (id, name): (i64, String) = (row.get(0)?, row.get(3)?);
            let mut queue = Queue::new(Scope { namespace: row.get(1)?, track: row.get(2)? }, &name, row.get(4)?);
            let front = row.get::<Option<i64>>(6)?.zip(row.get::<Option<i64>>(7)?);
            queue.running = row.get(5)?;
            queue.front = front.map(|(place, due_at)| Front { place, due_at, is_alone: false });
            queue.last_turn = before.by_id.get(&id).map_or(0, |queue| queue.last_turn);
            queues.insert(id, name, queue);
        }
        Ok(queues)
    }

    fn insert(&mut self, id: i64, name: String, queue: Queue) {
        self.ids.insert((queue.scope.clone(), name), id);
        self.by_id.insert(id, queue);
    }

    pub fn id(&self, scope: &Scope, name: &str) -> Option<i64> {
        self.ids.get(&(scope.clone(), name.to_owned())).copied()
    }

    pub fn ids_of(&self, scope: &Scope) -> Vec<i64> {
        self.by_id.iter().filter(|(_, queue)| queue.scope == *scope).map(|(id, _)| *id).collect()
    }

    pub fn get_mut(&mut self, id: i64) -> Option<&mut Queue> {
        self.by_id.get_mut(&id)
    }

    /// How many jobs are leased.
    pub fn running(&self) -> u32 {
        self.by_id.values().map(|queue| queue.running).sum()
    }

    /// Since when the longest-waiting job at the front of a queue has been due.
    pub fn oldest_due(&self) -> Option<i64> {
        self.by_id.values().filter_map(|queue| Some(queue.front?.due_at)).min()
    }

    /// When a worker of this kind can next be given a job, unless one is added or settled before.
    pub fn next_due(&self, kind: WorkerKind, namespace_cap: u32) -> Option<i64> {
        self.with_room(kind, namespace_cap).into_iter().filter_map(|(_, queue, _)| Some(queue.front?.due_at)).min()
    }

    /// Chooses the queue that gives next to a worker with `slots` free.
    ///
    /// The namespace with the fewest running jobs goes first, and among equals the one that has waited longest. The same
    /// then holds for its queues.
    pub fn next_turn(&mut self, kind: WorkerKind, slots: u32, namespace_cap: u32, now: i64) -> Option<Turn> {
        let mut ready = self.with_room(kind, namespace_cap);
        ready.retain(|(_, queue, _)| queue.front.is_some_and(|front| front.due_at <= now));
        let even_share = (slots / ready.len().max(1) as u32).max(1);
        let (id, queue, share) = ready
            .into_iter()
            .min_by_key(|(_, queue, share)| (share.running, share.last_turn, queue.running, queue.last_turn))?;
        let count = even_share.min(queue.max_running - queue.running).min(namespace_cap - share.running);
        self.turns += 1;
        self.by_id.get_mut(&id)?.last_turn = self.turns;
        Some(Turn { queue: id, count })
    }

    /// The queues that have pending jobs and may run more.
    fn with_room(&self, kind: WorkerKind, namespace_cap: u32) -> Vec<(i64, &Queue, Share)> {
        let mut shares: HashMap<&str, Share> = HashMap::new();
        for queue in self.by_id.values() {
            let share = shares.entry(queue.scope.namespace.as_str()).or_default();
            share.running += queue.running;
            share.last_turn = share.last_turn.max(queue.last_turn);
        }
        let mut found = Vec::new();
        for (id, queue) in &self.by_id {
            if queue.kind == kind && queue.front.is_some() && queue.running < queue.max_running {
                let share = shares[queue.scope.namespace.as_str()];
                if share.running < namespace_cap {
                    found.push((*id, queue, share));
                }
            }
        }
        found
    }
}

/// The id of a queue, which is made if it is absent, and from now on runs `max_running` jobs at once.
pub fn ensure(tx: &mut Tx<'_>, scope: &Scope, name: &str, max_running: u32) -> Result<i64> {
    let max_running = max_running.max(1);
    let Some(id) = tx.cache.queues.id(scope, name) else {
        let id = tx.next_sequence();
        tx.execute(
            "INSERT INTO queues (id, namespace, track, name, max_running) VALUES ($1, $2, $3, $4, $5)",
            &[&id, &scope.namespace, &scope.track, &name, &max_running],
        )?;
        tx.cache.queues.insert(id, name.to_owned(), Queue::new(scope.clone(), name, max_running));
        return Ok(id);
    };
    if let Some(queue) = tx.cache.queues.get_mut(id).filter(|queue| queue.max_running != max_running) {
        queue.max_running = max_running;
        tx.execute("UPDATE queues SET max_running = $2 WHERE id = $1", &[&id, &max_running])?;
    }
    Ok(id)
}

/// Deletes the queues that have no unfinished jobs.
pub fn sweep(tx: &mut Tx<'_>) -> Result<()> {
    let deleted = tx.query(
        "DELETE FROM queues
         WHERE (SELECT seq FROM jobs WHERE queue = queues.id AND status = 'pending' LIMIT 1) IS NULL
           AND (SELECT seq FROM jobs WHERE queue = queues.id AND status = 'running' LIMIT 1) IS NULL
         RETURNING id",
        &[],
    )?;
    let Queues { by_id, ids, .. } = &mut tx.cache.queues;
    for row in deleted {
        by_id.remove(&row.get::<i64>(0)?);
    }
    ids.retain(|_, id| by_id.contains_key(id));
    Ok(())
}
