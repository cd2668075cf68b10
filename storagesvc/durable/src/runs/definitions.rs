//! The definitions that runs follow: stored once each, and kept parsed in memory.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use meitner_store_protocol::runs::Definition;
use meitner_store_protocol::{Code, derived_id};
use meitner_workflows::Program;

use crate::sql::{Error, Result, Tx, to_json};

/// The most JSON that the parsed definitions may stand for.
const MAX_PARSED_BYTES: usize = 1 << 20;
/// Twice what validation allows for a spec. This is checked before anything is parsed.
const MAX_DEFINITION_BYTES: usize = 512 << 10;

#[derive(Default)]
struct Parsed {
    programs: HashMap<String, Rc<Program>>,
    bytes: usize,
}

thread_local! {
    /// A digest always means the same, so no rollback and no other replica can make this stale.
    static PARSED: RefCell<Parsed> = RefCell::default();
}

/// The name under which a definition is stored.
pub fn digest(definition: &Definition) -> Result<String> {
    Ok(derived_id(&to_json(definition)?, "definition"))
}

/// Stores a definition, unless it is there already. One that is not valid is refused.
pub fn insert(tx: &mut Tx<'_>, digest: &str, definition: &Definition) -> Result<Rc<Program>> {
    let refuse = |reason: String| {
        Error::refused(Code::BadRequest, format!("the Workflow {} is not valid: {reason}", definition.name))
    };
    if definition.spec.len() > MAX_DEFINITION_BYTES {
        return Err(refuse("it is too large".to_owned()));
    }
    let program = Program::new(definition).map_err(|error| refuse(error.to_string()))?;
    program.validate().map_err(refuse)?;
    tx.execute(
        "INSERT INTO run_definitions (digest, definition) VALUES ($1, $2) ON CONFLICT (digest) DO NOTHING",
        &[&digest, &to_json(definition)?],
    )?;
    Ok(remember(digest, definition, program))
}

/// The parsed form of a stored definition.
pub fn program(tx: &mut Tx<'_>, digest: &str) -> Result<Rc<Program>> {
    if let Some(program) = PARSED.with_borrow(|parsed| parsed.programs.get(digest).cloned()) {
        return Ok(program);
    }
    let definition = read(tx, digest)?.ok_or_else(|| Error::Database(format!("the definition {digest} is missing")))?;
    Ok(remember(digest, &definition, Program::new(&definition)?))
}

/// Reads a definition. It is gone once no run follows it.
pub fn read(tx: &mut Tx<'_>, digest: &str) -> Result<Option<Definition>> {
    let row = tx.query_one("SELECT definition FROM run_definitions WHERE digest = $1", &[&digest])?;
    row.map(|row| row.json(0)).transpose()
}

/// Deletes the definitions that no run follows.
pub fn sweep(tx: &mut Tx<'_>) -> Result<()> {
    tx.execute(
        "DELETE FROM run_definitions \
         WHERE (SELECT 1 FROM runs WHERE runs.definition = run_definitions.digest LIMIT 1) IS NULL",
        &[],
    )?;
    Ok(())
}

fn remember(digest: &str, definition: &Definition, program: Program) -> Rc<Program> {
    let program = Rc::new(program);
    PARSED.with_borrow_mut(|parsed| {
        if parsed.bytes > MAX_PARSED_BYTES {
            *parsed = Parsed::default();
        }
        if parsed.programs.insert(digest.to_owned(), Rc::clone(&program)).is_none() {
            parsed.bytes += definition.spec.len();
        }
    });
    program
}
