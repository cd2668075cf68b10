//! Reading, editing and erasing functions' state.
//!
//! A key is in the query, as the API server's proxy would tidy the slashes and dots of a path.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use k8s_openapi::ByteString;
use kube::ResourceExt;
use meitner_crds::{Bundle, StateSettings, duration, owner};
use meitner_store_protocol::state::{self, DeleteKey, EraseKeyspace, GetKey, ListKeys, ListKeyspaces, PutKey};
use meitner_store_protocol::{Blob, Scope};
use serde::Deserialize;

use super::store::ScopedStore;
use super::{CHANGE, CURSOR, LIMIT, Paging, declare};
use crate::operation::{JsonResult, Parameter, json};
use crate::routes::Routes;
use crate::types::state::{Entry, Keyspace, NewValue, Written};
use crate::types::{Count, Page};
use crate::{Problem, Source};

const READ: &str = "get functions.fission.io/state";
const KEY: Parameter = Parameter { name: "key", kind: "string", description: "The key." };
const PREFIX: Parameter = Parameter { name: "prefix", kind: "string", description: "Only keys that begin with it." };
const IF_VERSION: Parameter =
    Parameter { name: "ifVersion", kind: "integer", description: "The version that the key must have now." };

type NamespaceAndKeyspace = Path<(String, String)>;

#[derive(Deserialize)]
struct Filter {
    #[serde(default)]
    prefix: String,
}

#[derive(Deserialize)]
struct Key {
    key: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Precondition {
    if_version: Option<u64>,
}

pub(super) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    routes
        .add(
            list_keyspaces,
            declare("listKeyspaces", "GET /namespaces/{namespace}/state", READ, "The keyspaces that have keys")
                .returns(json::<Vec<Keyspace>>()),
        )
        .add(
            list_keys,
            declare("listKeys", "GET /namespaces/{namespace}/state/{keyspace}", READ, "A keyspace's keys, in order")
                .query(&[PREFIX, LIMIT, CURSOR])
                .returns(json::<Page<String>>()),
        )
        .add(
            erase,
            declare("eraseKeyspace", "DELETE /namespaces/{namespace}/state/{keyspace}", CHANGE, "Delete all its keys")
                .returns(json::<Count>()),
        )
        .add(
            get,
            declare("getKey", "GET /namespaces/{namespace}/state/{keyspace}/value", READ, "A key's value and version")
                .requires(KEY)
                .returns(json::<Entry>()),
        )
        .add(
            put,
            declare("putKey", "PUT /namespaces/{namespace}/state/{keyspace}/value", CHANGE, "Write a key")
                .requires(KEY)
                .accepts(json::<NewValue>())
                .returns(json::<Written>()),
        )
        .add(
            delete,
            declare("deleteKey", "DELETE /namespaces/{namespace}/state/{keyspace}/value", CHANGE, "Delete a key")
                .requires(KEY)
                .query(&[IF_VERSION]),
        )
}

async fn list_keyspaces(ScopedStore { store, scope, .. }: ScopedStore) -> JsonResult<Vec<Keyspace>> {
    let found = store.call(ListKeyspaces { scope }).await?;
    Ok(Json(found.into_iter().map(|it| Keyspace { name: it.name, keys: it.keys, bytes: it.bytes }).collect()))
}

async fn list_keys(
    ScopedStore { store, scope, .. }: ScopedStore,
    Path((_, name)): NamespaceAndKeyspace,
    Query(Filter { prefix }): Query<Filter>,
    Query(paging): Query<Paging>,
) -> JsonResult<Page<String>> {
    let keyspace = state::Keyspace { scope, name };
    Ok(Json(store.call(ListKeys { keyspace, prefix, limit: paging.limit()?, cursor: paging.cursor }).await?.into()))
}

async fn erase(
    ScopedStore { store, scope, .. }: ScopedStore,
    Path((_, name)): NamespaceAndKeyspace,
) -> JsonResult<Count> {
    Ok(Json(Count { count: store.call(EraseKeyspace { keyspace: state::Keyspace { scope, name } }).await? }))
}

async fn get(
    ScopedStore { store, scope, .. }: ScopedStore,
    Path((_, name)): NamespaceAndKeyspace,
    Query(Key { key }): Query<Key>,
) -> JsonResult<Entry> {
    let missing = Problem::missing("key", &format!("{key:?} in keyspace {name}"));
    let entry = store.call(GetKey { keyspace: state::Keyspace { scope, name }, key }).await?.ok_or(missing)?;
    Ok(Json(Entry { value: ByteString(entry.value.0.into()), version: entry.version, expires_at: entry.expires_at }))
}

/// Writes a key within the limits that the keyspace's functions have.
async fn put(
    scoped: ScopedStore,
    Path((_, name)): NamespaceAndKeyspace,
    Query(Key { key }): Query<Key>,
    Json(NewValue { value, if_version, ttl }): Json<NewValue>,
) -> JsonResult<Written> {
    let ttl = ttl.as_deref().map(duration::parse).transpose().map_err(Problem::invalid)?;
    let mut settings = settings_of(&scoped.live(&scoped.scope).await?.bundle, &name);
    if settings.is_empty() && !scoped.scope.track.is_empty() && !scoped.scope.is_preview() {
        let plain = Scope::new(&scoped.scope.namespace, None);
        let mut bundle = scoped.live(&plain).await?.bundle;
        bundle.functions.retain(|function| owner::repository_uid(&function.metadata).is_none());
        settings = settings_of(&bundle, &name);
    }
    let Some(max_keys) = settings.iter().map(StateSettings::max_keys).min() else {
        return Err(Problem::missing("function with the keyspace", &name));
    };
    if let Some(most) = settings.iter().map(StateSettings::max_value_bytes).min()
        && value.0.len() as u64 > most
    {
        return Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, format!("a value in {name} may have at most {most} bytes")));
    }
    let default_ttl = settings.iter().filter_map(StateSettings::default_ttl).min();
    let put = PutKey {
        keyspace: state::Keyspace { scope: scoped.scope, name },
        key,
        value: Blob(value.0.into()),
        expect_version: if_version,
        ttl: ttl.or(default_ttl).filter(|time| !time.is_zero()),
        max_keys,
    };
    Ok(Json(Written { version: scoped.store.call(put).await? }))
}

async fn delete(
    ScopedStore { store, scope, .. }: ScopedStore,
    Path((_, name)): NamespaceAndKeyspace,
    Query(Key { key }): Query<Key>,
    Query(Precondition { if_version }): Query<Precondition>,
) -> Result<(), Problem> {
    Ok(store.call(DeleteKey { keyspace: state::Keyspace { scope, name }, key, expect_version: if_version }).await?)
}

/// The settings of each function that uses a keyspace.
fn settings_of(bundle: &Bundle, keyspace: &str) -> Vec<StateSettings> {
    let users = bundle.functions.iter().filter(|function| function.spec.keyspace(&function.name_any()) == keyspace);
    users.map(|function| function.spec.state_settings().unwrap_or_default()).collect()
}
