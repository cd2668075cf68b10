//! A run's row, in memory for the length of one operation.

use meitner_store_protocol::runs::RunPhase;
use meitner_store_protocol::{Code, Scope};
use meitner_workflows::{Document, Position};
use serde::{Deserialize, Serialize};

use crate::quotas::{self, ROW_BYTES};
use crate::sql::{Error, Result, ToParam, Tx, to_json};

/// One run.
#[derive(Clone)]
pub struct Run {
    pub id: String,
    pub scope: Scope,
    pub workflow: String,
    pub release: Option<String>,
    /// The digest of its definition.
    pub definition: String,
    pub phase: RunPhase,
    pub last_event: u64,
    /// The digest of its dedup key. That is free again once the run has ended.
    pub dedup: Option<String>,
    pub progress: Progress,
    /// The input of the state that it is in, or its output. While it has branches, this is in `run_inputs`.
    pub document: Document,
    /// Set by the operation that ends it.
    pub ending: Ending,
    /// What its namespace is charged for it so far. It is `None` until the row exists.
    pub stored_bytes: Option<usize>,
    /// The Release that it is counted as holding so far.
    pub stored_hold: Option<String>,
}

/// The part of a run that no statement looks into.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    pub place: Place,
    pub region: Option<Region>,
    /// When it times out.
    pub deadline: i64,
    pub trace: Option<String>,
    pub depth: u32,
    /// Whether a WorkflowRun stands for it.
    pub has_object: bool,
    pub transitions: u32,
    pub attempts: u32,
    /// The last [`Place::visit`] that was given out.
    pub visits: u64,
    pub pending_signals: u32,
    pub signal_bytes: usize,
    pub history_bytes: usize,
}

/// The stored form of where a run or a branch is, less the document.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Place {
    pub state: String,
    pub activity: Activity,
    /// Numbers the visits of Tasks in the whole run, for idempotency keys. It is 0 until the state has made a call.
    pub visit: u64,
    /// When it is to be looked at again.
    pub wake_at: Option<i64>,
}

/// What a run or a branch is doing in its state.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Activity {
    /// Nothing, as it is new or has ended. A retry enters its state again.
    #[default]
    Idle,
    Calling,
    Sleeping {
        until: i64,
    },
    Awaiting {
        event: String,
        until: Option<i64>,
    },
    /// It waits for its branches.
    Forked,
}

/// How far the branches of a Parallel or a Map state are. They begin in order.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Region {
    pub count: u32,
    pub max_concurrency: u32,
    pub begun: u32,
    pub finished: u32,
    /// Whether all have the same input.
    pub is_shared: bool,
    /// The size of its rows in `run_inputs` and `run_branches`.
    pub bytes: usize,
    /// The size of the finished branches' outputs.
    pub output_bytes: usize,
}

/// A run or one of its branches, while the driver moves it.
#[derive(Default)]
pub struct Cursor {
    pub position: Position,
    pub activity: Activity,
    pub visit: u64,
    pub wake_at: Option<i64>,
    /// What a branch's row adds to [`Region::bytes`] so far.
    pub stored_bytes: usize,
}

impl Cursor {
    /// The index of its branch, if it is one.
    pub fn branch(&self) -> Option<u32> {
        self.position.branch.as_ref().map(|branch| branch.index)
    }

    /// What is stored of it.
    pub fn into_stored(self) -> (Place, Document) {
        let Position { state, document, .. } = self.position;
        (Place { state, activity: self.activity, visit: self.visit, wake_at: self.wake_at }, document)
    }

    /// The reverse of [`Cursor::into_stored`], with no branch set.
    pub fn from_stored(place: Place, document: Document) -> Self {
        let position = Position { branch: None, state: place.state, document };
        Self { position, activity: place.activity, visit: place.visit, wake_at: place.wake_at, stored_bytes: 0 }
    }
}

/// The columns that only a finished run has.
#[derive(Clone, Default)]
pub struct Ending {
    pub error_type: Option<String>,
    pub cause: Option<String>,
    pub finished_at: Option<i64>,
    pub delete_at: Option<i64>,
    pub keep_count: Option<u32>,
}

impl Run {
    /// Reads a run, if there is one with this id.
    pub fn load(tx: &mut Tx<'_>, id: &str) -> Result<Option<Self>> {
        let found = tx.query_one(
            "SELECT namespace, track, workflow, release_name, definition, phase, last_event, dedup, progress, \
             document, bytes FROM runs WHERE id = $1",
            &[&id],
        )?;
        let Some(row) = found else { return Ok(None) };
        let (release, phase): (Option<String>, RunPhase) = (row.get(3)?, parse_phase(row.get(5)?)?);
        Ok(Some(Self {
            stored_hold: release.clone().filter(|_| phase == RunPhase::Running),
            id: id.to_owned(),
            scope: Scope { namespace: row.get(0)?, track: row.get(1)? },
            workflow: row.get(2)?,
            release,
            definition: row.get(4)?,
            phase,
            last_event: row.get(6)?,
            dedup: row.get(7)?,
            progress: row.json(8)?,
            document: Document::from_stored(row.get(9)?),
            ending: Ending::default(),
            stored_bytes: Some(row.get(10)?),
        }))
    }

    /// Reads a run that `scope` reaches.
    pub fn find(tx: &mut Tx<'_>, scope: Option<&Scope>, id: &str) -> Result<Self> {
        Self::load(tx, id)?.filter(|run| reaches(scope, &run.scope)).ok_or_else(|| not_found(id))
    }

    /// Whether it has not ended.
    pub fn is_running(&self) -> bool {
        self.phase == RunPhase::Running
    }

    /// The refusal of what its phase does not allow.
    pub fn wrong_phase(&self, rule: &str) -> Error {
        Error::refused(Code::WrongState, format!("the run {} is {}, and {rule}", self.id, phase_name(self.phase)))
    }

    /// Writes the row, and charges its namespace for what the run has grown by.
    pub fn save(&self, tx: &mut Tx<'_>) -> Result<()> {
        let Self { progress, ending, scope, .. } = self;
        let due_at = self.is_running().then(|| progress.place.wake_at.unwrap_or(i64::MAX).min(progress.deadline));
        tx.set_timer(due_at);
        let keep_group = ending.keep_count.map(|_| format!("{}/{}/{}", scope.namespace, scope.track, self.workflow));
        let region_bytes = progress.region.as_ref().map_or(0, |region| region.bytes);
        let bytes = ROW_BYTES + self.document.size() + progress.history_bytes + progress.signal_bytes + region_bytes;
        let (phase, progress, document) = (phase_name(self.phase), to_json(progress)?, self.document.as_str());
        let changing: [&dyn ToParam; 16] = [
            &self.id,
            &self.release,
            &self.definition,
            &phase,
            &ending.error_type,
            &ending.cause,
            &self.last_event,
            &ending.finished_at,
            &self.dedup,
            &due_at,
            &ending.delete_at,
            &keep_group,
            &ending.keep_count,
            &bytes,
            &progress,
            &document,
        ];
        if self.stored_bytes.is_some() {
            tx.write(
                "UPDATE runs SET release_name = $2, definition = $3, phase = $4, error_type = $5, cause = $6, \
                 last_event = $7, finished_at = $8, dedup = $9, due_at = $10, delete_at = $11, keep_group = $12, \
                 keep_count = $13, bytes = $14, progress = $15, document = $16 WHERE id = $1",
                &changing,
            )?;
        } else {
            let (seq, now) = (tx.next_sequence(), tx.now);
            let fixed: [&dyn ToParam; 5] = [&seq, &scope.namespace, &scope.track, &self.workflow, &now];
            tx.write(
                "INSERT INTO runs (id, release_name, definition, phase, error_type, cause, last_event, finished_at, \
                 dedup, due_at, delete_at, keep_group, keep_count, bytes, progress, document, seq, namespace, track, \
                 workflow, started_at) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, \
                 $16, $17, $18, $19, $20, $21)",
                &[changing.as_slice(), fixed.as_slice()].concat(),
            )?;
        }
        let growth = bytes as i64 - self.stored_bytes.unwrap_or(0) as i64;
        quotas::count_rows(tx, scope, i64::from(self.stored_bytes.is_none()), growth);
        let hold = self.release.as_deref().filter(|_| self.is_running());
        if hold != self.stored_hold.as_deref() {
            quotas::count_held_runs(tx, scope, self.stored_hold.as_deref(), -1);
            quotas::count_held_runs(tx, scope, hold, 1);
        }
        Ok(())
    }
}

/// Whether a caller may see a run. One with no scope sees all.
pub fn reaches(caller: Option<&Scope>, run: &Scope) -> bool {
    caller.is_none_or(|caller| caller.reaches(run))
}

/// The refusal of an id that is not a run's, or is out of reach.
pub fn not_found(id: &str) -> Error {
    Error::refused(Code::NotFound, format!("there is no run {id}"))
}

/// A phase as its column has it.
pub fn phase_name(phase: RunPhase) -> &'static str {
    match phase {
        RunPhase::Running => "Running",
        RunPhase::Succeeded => "Succeeded",
        RunPhase::Failed => "Failed",
        RunPhase::Cancelled => "Cancelled",
        RunPhase::TimedOut => "TimedOut",
    }
}

/// The reverse of [`phase_name`].
pub fn parse_phase(name: String) -> Result<RunPhase> {
    Ok(serde_json::from_value(serde_json::Value::String(name))?)
}
