use futures::future::join_all;
use meitner_store_protocol::Code;
use meitner_store_protocol::jobs::{Enqueue, reason};
use prometheus_client::registry::Registry;
use tempfile::TempDir;

use super::databases::new_postgres;
use super::harness::{Harness, answered, blob, enqueue, on_both};
use super::state::{get, put};
use crate::schema::{self, MIGRATIONS};
use crate::{Location, OpenError, Settings, Store, copy, database};

#[test]
fn an_operation_that_fails_after_a_write_leaves_nothing_and_spares_its_batch() {
    on_both(|store| {
        store.call(enqueue("single"));
        store.script("CREATE UNIQUE INDEX fault ON jobs (target)");
        // The first writes its queue, and the database then refuses its job. The second is refused for its NUL.
        let mut failing = enqueue("single");
        failing.scope.track = "blog".into();
        let requests = [enqueue("a"), failing, Enqueue { release: Some("\0".into()), ..enqueue("b") }, enqueue("c")];
        let replies = store.runtime.block_on(join_all(requests.map(|request| store.client.call(request))));
        let codes: Vec<_> = replies.into_iter().map(|reply| reply.err().map(|refusal| refusal.code)).collect();
        assert_eq!(codes, [None, Some(Code::Unavailable), Some(Code::BadRequest), None]);
        assert_eq!(store.number("SELECT COUNT(*) FROM queues"), 3);
        assert_eq!(store.lease(9).len(), 3);
    });
}

#[test]
fn a_damaged_job_holds_up_no_other_queue() {
    on_both(|store| {
        let [unreadable, _, sound] = ["work", "rules", "sound"].map(|function| store.call(enqueue(function)));
        store.script(
            "UPDATE jobs SET work = NULL WHERE target = 'work'; UPDATE jobs SET rules = '' WHERE target = 'rules'",
        );
        assert_eq!(store.lease_one().lease.job, sound);
        assert_eq!(store.job(&unreadable).summary.reason.as_deref(), Some(reason::UNDECODABLE));
    });
}

#[test]
fn a_migration_runs_once_and_whole_and_an_older_meitner_refuses_its_result() {
    on_both(|store| {
        store.call(put("k", "v"));
        let migrate = |scripts: &[&str]| {
            let mut migrations: Vec<&[&str]> = MIGRATIONS.to_vec();
            migrations.push(scripts);
            schema::migrate(database::connect(&store.location).unwrap().as_mut(), &migrations)
        };
        let add_column = "ALTER TABLE entries ADD COLUMN note TEXT";
        assert!(migrate(&[add_column, "NOT SQL"]).is_err());
        store.call(put("k", "v"));
        migrate(&[add_column]).unwrap();
        migrate(&[add_column]).unwrap();
        assert_eq!(store.number("SELECT version FROM entries WHERE note IS NULL"), 2);

        assert_eq!(store.try_call(put("k", "v")), Err(Code::Unavailable));
        let opened = Store::open(store.location.clone(), Settings::default(), &mut Registry::default());
        assert!(matches!(opened, Err(OpenError::NewerSchema { .. })));
    });
}

#[test]
fn a_store_whose_file_cannot_be_opened_says_why() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("db");
    std::fs::write(&file, "This is no database. ".repeat(99)).unwrap();
    let store = Store::start(Location::Sqlite(file), Settings::default(), &mut Registry::default()).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let refusal = runtime.block_on(store.client().call(enqueue("f"))).unwrap_err();
    assert!(refusal.code == Code::Unavailable && refusal.message.contains("not a database"), "{refusal}");
}

#[test]
fn a_copy_to_postgresql_and_back_keeps_jobs_leases_and_state() {
    let directory = TempDir::new().unwrap();
    let [first, last] = ["first", "last"].map(|name| Location::Sqlite(directory.path().join(name)));
    let (source, postgres) = (Harness::new(first.clone(), Settings::default()), new_postgres());
    source.call(enqueue("f"));
    let running = source.lease_one();
    let pending = source.call(enqueue("f"));
    source.call(put("k", "v"));

    assert!(copy(&last, &postgres).is_err());
    let copied = copy(&first, &postgres).unwrap();
    assert!(!copied.source_has_changed);
    assert!(copy(&first, &postgres).unwrap_err().to_string().contains("not empty"));
    assert_eq!(copy(&postgres, &last).unwrap().rows, copied.rows);
    for location in [postgres, last] {
        let store = Harness::new(location, Settings::default());
        assert!(store.settle(&running, answered(200, "")));
        assert_eq!(store.lease_one().lease.job, pending);
        assert_eq!(store.call(get("k")).unwrap().value, blob("v"));
    }
}
