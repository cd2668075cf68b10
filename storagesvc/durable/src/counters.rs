//! Totals that are kept up to date, so that no quota or metric has to count rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::sql::{Result, ToParam, Tx, to_json};

/// How many counters one statement writes.
const ROWS_PER_STATEMENT: usize = 4;

/// Something that is counted for each namespace. Its JSON is its name in the database.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Counter {
    /// Unfinished jobs, but for workflows' steps.
    Jobs,
    /// Unfinished runs.
    Runs,
    /// The size of all that is stored.
    Bytes,
    DeadLetters,
    /// The unfinished jobs of the trigger's queue with this id.
    Backlog(i64),
    /// The unfinished jobs on a Release, but for workflows' steps.
    Held {
        track: String,
        release: String,
    },
    /// The unfinished runs on a Release.
    HeldRuns {
        track: String,
        release: String,
    },
    /// The jobs, runs, events and keyspaces of the preview with this track.
    Preview(String),
}

/// All counters, with what the batch has changed.
#[derive(Clone, Default)]
pub struct Counters {
    values: BTreeMap<String, BTreeMap<Counter, i64>>,
    unsaved: BTreeMap<(String, Counter), i64>,
    changes: u64,
}

impl Counters {
    pub fn load(tx: &mut Tx<'_>) -> Result<Self> {
        let mut counters = Self { changes: tx.cache.counters.changes, ..Self::default() };
        for row in tx.query("SELECT namespace, name, value FROM counters", &[])? {
            counters.values.entry(row.get(0)?).or_default().insert(row.json(1)?, row.get(2)?);
        }
        Ok(counters)
    }

    pub fn get(&self, namespace: &str, counter: &Counter) -> u64 {
        let value = self.values.get(namespace).and_then(|values| values.get(counter));
        value.map_or(0, |value| u64::try_from(*value).unwrap_or(0))
    }

    /// The sum over all namespaces.
    pub fn total(&self, counter: &Counter) -> i64 {
        self.values.values().filter_map(|values| values.get(counter)).sum()
    }

    /// All that are above zero, each with its namespace.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Counter, u64)> {
        self.values.iter().flat_map(|(namespace, values)| {
            let positive = values.iter().filter(|(_, value)| **value > 0);
            positive.map(move |(counter, value)| (namespace.as_str(), counter, value.unsigned_abs()))
        })
    }

    /// The namespaces that have anything in the store.
    pub fn namespaces(&self) -> Vec<String> {
        self.values.keys().cloned().collect()
    }

    pub fn add(&mut self, namespace: &str, counter: Counter, change: i64) {
        if change != 0 {
            *self.values.entry(namespace.to_owned()).or_default().entry(counter.clone()).or_default() += change;
            *self.unsaved.entry((namespace.to_owned(), counter)).or_default() += change;
            self.changes += 1;
        }
    }

    /// A number that grows with each change.
    pub fn changes(&self) -> u64 {
        self.changes
    }
}

/// Writes what the batch has changed, once for all its operations.
pub fn save(tx: &mut Tx<'_>) -> Result<()> {
    let mut rows = Vec::new();
    for ((namespace, counter), change) in std::mem::take(&mut tx.cache.counters.unsaved) {
        if change != 0 {
            rows.push((namespace, to_json(&counter)?, change));
        }
    }
    for chunk in rows.chunks(ROWS_PER_STATEMENT) {
        let mut params: Vec<&dyn ToParam> = Vec::new();
        let mut values = Vec::new();
        for (namespace, name, change) in chunk {
            let before = params.len();
            values.push(format!("(${}, ${}, ${})", before + 1, before + 2, before + 3));
            params.push(namespace);
            params.push(name);
            params.push(change);
        }
        let sql = format!(
            "INSERT INTO counters (namespace, name, value) VALUES {}
             ON CONFLICT (namespace, name) DO UPDATE SET value = counters.value + excluded.value",
            values.join(", ")
        );
        tx.write(&sql, &params)?;
    }
    Ok(())
}

/// Deletes those that are at zero.
pub fn sweep(tx: &mut Tx<'_>) -> Result<()> {
    save(tx)?;
    tx.execute("DELETE FROM counters WHERE value = 0", &[])?;
    tx.cache.counters.values.retain(|_, values| {
        values.retain(|_, value| *value != 0);
        !values.is_empty()
    });
    Ok(())
}
