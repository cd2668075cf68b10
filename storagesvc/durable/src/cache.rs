//! What the writer remembers between batches, so that most of them need not read it.

use crate::counters::Counters;
use crate::queues::Queues;
use crate::sql::{Result, Tx};

/// A copy of part of the database. Every commit raises the stored sequence, so the copy is good while the two are equal.
#[derive(Clone, Default)]
pub struct Cache {
    /// The last number that was given out. The stored one is at least 1, so 0 marks the copy as stale.
    pub sequence: i64,
    pub queues: Queues,
    pub counters: Counters,
}

/// Reads it all again, as another replica has committed or a batch was rolled back.
pub fn reload(tx: &mut Tx<'_>, sequence: i64) -> Result<()> {
    let queues = Queues::load(tx)?;
    let counters = Counters::load(tx)?;
    *tx.cache = Cache { sequence, queues, counters };
    Ok(())
}
