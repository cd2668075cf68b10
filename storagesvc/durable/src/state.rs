//! Functions' keys and values. An expired key is absent at once, and its row goes with the next sweep.

use std::collections::BTreeMap;

use meitner_store_protocol::limits::{MAX_KEY_BYTES, MAX_VALUE_BYTES};
use meitner_store_protocol::state::{
    DeleteKey, Entry, EraseKeyspace, GetKey, Keyspace, KeyspaceSummary, ListKeys, ListKeyspaces, PutKey,
};
use meitner_store_protocol::{Blob, Code, Page, Scope};

use crate::operations::page_size;
use crate::quotas;
use crate::sql::{Error, Result, Row, SWEEP_ROWS, Tx};

/// The keyspaces that the scope with the namespace `$1` and the track `$2` shares, as [`Scope::shares_with`] has it.
macro_rules! shared_keyspaces {
    () => {
        "FROM keyspaces WHERE namespace = $1
         AND (track = $2 OR (track = '' AND $2 NOT LIKE '%.%') OR ($2 = '' AND track NOT LIKE '%.%'))"
    };
}

/// The one of them that the name `$3` stands for.
const NAMED_KEYSPACE: &str = concat!(shared_keyspaces!(), " AND name = $3 ORDER BY track <> $2, id LIMIT 1");

/// A keyspace's row.
struct Stored {
    id: i64,
    scope: Scope,
    key_count: u64,
}

/// A key's row, which may have expired.
struct Existing {
    /// It is 0 once the key has expired.
    version: u64,
    size: i64,
}

pub fn get(tx: &mut Tx<'_>, get: &GetKey) -> Result<Option<Entry>> {
    let Keyspace { scope, name } = &get.keyspace;
    let (key, now) = (checked_key(&get.key)?, tx.now);
    let sql = format!(
        "SELECT value, version, expires_at FROM entries
         WHERE keyspace = (SELECT id {NAMED_KEYSPACE}) AND key = $4 AND COALESCE(expires_at > $5, TRUE)"
    );
    let Some(row) = tx.query_one(&sql, &[&scope.namespace, &scope.track, name, &key, &now])? else { return Ok(None) };
    Ok(Some(Entry { value: Blob(row.get::<Vec<u8>>(0)?.into()), version: row.get(1)?, expires_at: row.get(2)? }))
}

pub fn put(tx: &mut Tx<'_>, put: &PutKey) -> Result<u64> {
    let (key, value): (&[u8], &[u8]) = (checked_key(&put.key)?, &put.value.0);
    if value.len() > MAX_VALUE_BYTES {
        let message = format!("the value has {} bytes, and the limit is {MAX_VALUE_BYTES}", value.len());
        return Err(Error::refused(Code::TooLarge, message));
    }
    let keyspace = find_for_writing(tx, &put.keyspace)?;
    let existing = find_key(tx, keyspace.as_ref(), key)?;
    let version = existing.as_ref().map_or(0, |existing| existing.version);
    check_version(put.expect_version, version)?;

    let namespace = &put.keyspace.scope.namespace;
    let size = (key.len() + value.len()) as i64;
    let growth = size - existing.as_ref().map_or(0, |existing| existing.size);
    if growth > 0 {
        quotas::admit_bytes(tx, namespace, growth as usize)?;
    }
    if existing.is_none() {
        admit_key(tx, keyspace.as_ref(), put)?;
    }
    let id = match keyspace {
        Some(keyspace) => keyspace.id,
        None => create_keyspace(tx, &put.keyspace)?,
    };
    let expires_at = put.ttl.map(|ttl| tx.after(ttl));
    tx.write(
        "INSERT INTO entries (keyspace, key, version, expires_at, size, value) VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (keyspace, key) DO UPDATE
         SET version = excluded.version, expires_at = excluded.expires_at, size = excluded.size, value = excluded.value",
        &[&id, &key, &(version + 1), &expires_at, &size, &value],
    )?;
    count(tx, id, i64::from(existing.is_none()), growth)?;
    Ok(version + 1)
}

/// Refuses a new key in a full keyspace. Expired keys are deleted first, as they are still counted.
fn admit_key(tx: &mut Tx<'_>, keyspace: Option<&Stored>, put: &PutKey) -> Result<()> {
    let mut key_count = keyspace.map_or(0, |keyspace| keyspace.key_count);
    if let Some(keyspace) = keyspace.filter(|_| key_count >= put.max_keys) {
        let now = tx.now;
        // The `+ 0` leaves only the index of expiry, which has few rows in the past.
        let sql = "DELETE FROM entries WHERE keyspace + 0 = $1 AND expires_at <= $2 RETURNING keyspace, size";
        let deleted = tx.query(sql, &[&keyspace.id, &now])?;
        uncount(tx, &deleted)?;
        key_count = key_count.saturating_sub(deleted.len() as u64);
    }
    if key_count >= put.max_keys {
        let message = format!("the keyspace {} has reached its quota of {} keys", put.keyspace.name, put.max_keys);
        return Err(Error::refused(Code::QuotaKeys, message));
    }
    Ok(())
}

pub fn delete(tx: &mut Tx<'_>, delete: &DeleteKey) -> Result<()> {
    let key = checked_key(&delete.key)?;
    let keyspace = find_for_writing(tx, &delete.keyspace)?;
    let version = find_key(tx, keyspace.as_ref(), key)?.map_or(0, |existing| existing.version);
    if delete.expect_version.is_some() && version == 0 {
        return Err(Error::refused(Code::VersionConflict, "the key is absent"));
    }
    check_version(delete.expect_version, version)?;
    let Some(keyspace) = keyspace else { return Ok(()) };
    let sql = "DELETE FROM entries WHERE keyspace = $1 AND key = $2 RETURNING keyspace, size";
    let deleted = tx.query(sql, &[&keyspace.id, &key])?;
    uncount(tx, &deleted)
}

pub fn list(tx: &mut Tx<'_>, list: &ListKeys) -> Result<Page<String>> {
    let Keyspace { scope, name } = &list.keyspace;
    let (limit, now) = (page_size(list.limit), tx.now);
    let after_cursor = list.cursor.as_ref().map(|cursor| format!("{cursor}\0")).unwrap_or_default();
    let from = list.prefix.as_bytes().max(after_cursor.as_bytes());
    // No byte of UTF-8 is as great.
    let until = [list.prefix.as_bytes(), b"\xff".as_slice()].concat();
    let sql = format!(
        "SELECT key FROM entries
         WHERE keyspace = (SELECT id {NAMED_KEYSPACE}) AND key >= $4 AND key < $5 AND COALESCE(expires_at > $6, TRUE)
         ORDER BY key LIMIT $7"
    );
    let rows = tx.query(&sql, &[&scope.namespace, &scope.track, name, &from, &until, &now, &(limit + 1)])?;
    let mut items = Vec::new();
    for row in rows.iter().take(limit) {
        items.push(String::from_utf8_lossy(&row.get::<Vec<u8>>(0)?).into_owned());
    }
    let cursor = items.last().filter(|_| rows.len() > limit).cloned();
    Ok(Page { items, cursor })
}

pub fn list_keyspaces(tx: &mut Tx<'_>, list: &ListKeyspaces) -> Result<Vec<KeyspaceSummary>> {
    let sql = concat!("SELECT name, key_count, size ", shared_keyspaces!(), " ORDER BY name, track <> $2, id");
    let mut keyspaces = Vec::new();
    for row in tx.query(sql, &[&list.scope.namespace, &list.scope.track])? {
        keyspaces.push(KeyspaceSummary { name: row.get(0)?, keys: row.get(1)?, bytes: row.get(2)? });
    }
    keyspaces.dedup_by(|later, earlier| later.name == earlier.name);
    Ok(keyspaces)
}

pub fn erase_keyspace(tx: &mut Tx<'_>, erase: &EraseKeyspace) -> Result<u64> {
    match find_keyspace(tx, &erase.keyspace)? {
        Some(keyspace) => drop_keyspace(tx, &keyspace.scope, keyspace.id),
        None => Ok(0),
    }
}

/// Deletes some keys of one of a scope's own keyspaces, or that keyspace once it is empty. Tells whether there may be more.
pub fn erase(tx: &mut Tx<'_>, scope: &Scope) -> Result<bool> {
    let sql = "SELECT id FROM keyspaces WHERE namespace = $1 AND track = $2 LIMIT 1";
    let Some(row) = tx.query_one(sql, &[&scope.namespace, &scope.track])? else { return Ok(false) };
    let id: i64 = row.get(0)?;
    let deleted = tx.query(
        "DELETE FROM entries
         WHERE keyspace = $1 AND key IN (SELECT key FROM entries WHERE keyspace = $1 ORDER BY key LIMIT $2)
         RETURNING keyspace, size",
        &[&id, &SWEEP_ROWS],
    )?;
    uncount(tx, &deleted)?;
    if deleted.len() < SWEEP_ROWS {
        drop_keyspace(tx, scope, id)?;
    }
    Ok(true)
}

/// Deletes some of the expired keys, and tells whether there may be more.
pub fn sweep(tx: &mut Tx<'_>) -> Result<bool> {
    let now = tx.now;
    let deleted = tx.query(
        "DELETE FROM entries WHERE expires_at <= (SELECT MAX(expires_at) FROM (
            SELECT expires_at FROM entries WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2
         ) AS oldest) RETURNING keyspace, size",
        &[&now, &SWEEP_ROWS],
    )?;
    uncount(tx, &deleted)?;
    Ok(deleted.len() >= SWEEP_ROWS)
}

fn checked_key(key: &str) -> Result<&[u8]> {
    if key.is_empty() || key.len() > MAX_KEY_BYTES {
        return Err(Error::refused(Code::BadRequest, format!("a key has 1 to {MAX_KEY_BYTES} bytes")));
    }
    Ok(key.as_bytes())
}

fn check_version(expected: Option<u64>, found: u64) -> Result<()> {
    let message = match expected {
        Some(expected) if expected != found && found == 0 => {
            format!("the key is absent, and not at version {expected}")
        }
        Some(expected) if expected != found => format!("the key is at version {found}, and not at {expected}"),
        _ => return Ok(()),
    };
    Err(Error::refused(Code::VersionConflict, message))
}

fn find_keyspace(tx: &mut Tx<'_>, keyspace: &Keyspace) -> Result<Option<Stored>> {
    let Keyspace { scope, name } = keyspace;
    let sql = format!("SELECT id, track, key_count {NAMED_KEYSPACE}");
    let Some(row) = tx.query_one(&sql, &[&scope.namespace, &scope.track, name])? else { return Ok(None) };
    let scope = Scope { namespace: scope.namespace.clone(), track: row.get(1)? };
    Ok(Some(Stored { id: row.get(0)?, scope, key_count: row.get(2)? }))
}

/// Finds a keyspace. A Repository takes over one that plain objects made, so that no second Repository shares it.
fn find_for_writing(tx: &mut Tx<'_>, keyspace: &Keyspace) -> Result<Option<Stored>> {
    let Some(mut stored) = find_keyspace(tx, keyspace)? else { return Ok(None) };
    if stored.scope.track.is_empty() && !keyspace.scope.track.is_empty() {
        tx.execute("UPDATE keyspaces SET track = $2 WHERE id = $1", &[&stored.id, &keyspace.scope.track])?;
        stored.scope = keyspace.scope.clone();
    }
    Ok(Some(stored))
}

fn find_key(tx: &mut Tx<'_>, keyspace: Option<&Stored>, key: &[u8]) -> Result<Option<Existing>> {
    let Some(keyspace) = keyspace else { return Ok(None) };
    let sql = "SELECT version, expires_at, size FROM entries WHERE keyspace = $1 AND key = $2";
    let Some(row) = tx.query_one(sql, &[&keyspace.id, &key])? else { return Ok(None) };
    let has_expired = row.get::<Option<i64>>(1)?.is_some_and(|expires_at| expires_at <= tx.now);
    Ok(Some(Existing { version: if has_expired { 0 } else { row.get(0)? }, size: row.get(2)? }))
}

fn create_keyspace(tx: &mut Tx<'_>, keyspace: &Keyspace) -> Result<i64> {
    let id = tx.next_sequence();
    tx.write(
        "INSERT INTO keyspaces (id, namespace, track, name, key_count, size) VALUES ($1, $2, $3, $4, 0, 0)",
        &[&id, &keyspace.scope.namespace, &keyspace.scope.track, &keyspace.name],
    )?;
    quotas::count_rows(tx, &keyspace.scope, 1, 0);
    Ok(id)
}

fn drop_keyspace(tx: &mut Tx<'_>, scope: &Scope, id: i64) -> Result<u64> {
    for row in tx.query("DELETE FROM keyspaces WHERE id = $1 RETURNING size", &[&id])? {
        quotas::count_rows(tx, scope, -1, -row.get::<i64>(0)?);
    }
    tx.execute("DELETE FROM entries WHERE keyspace = $1", &[&id])
}

/// Adds to the totals of a keyspace and of its namespace.
fn count(tx: &mut Tx<'_>, keyspace: i64, keys: i64, bytes: i64) -> Result<()> {
    if keys != 0 || bytes != 0 {
        let sql = "UPDATE keyspaces SET key_count = key_count + $2, size = size + $3 WHERE id = $1 RETURNING namespace";
        for row in tx.query(sql, &[&keyspace, &keys, &bytes])? {
            quotas::count_bytes(tx, &row.get::<String>(0)?, bytes);
        }
    }
    Ok(())
}

/// Takes deleted keys out of the totals. Each row has a keyspace and a size.
fn uncount(tx: &mut Tx<'_>, deleted: &[Row]) -> Result<()> {
    let mut totals: BTreeMap<i64, (i64, i64)> = BTreeMap::new();
    for row in deleted {
        let (keys, bytes) = totals.entry(row.get(0)?).or_default();
        *keys += 1;
        *bytes += row.get::<i64>(1)?;
    }
    totals.into_iter().try_for_each(|(keyspace, (keys, bytes))| count(tx, keyspace, -keys, -bytes))
}
