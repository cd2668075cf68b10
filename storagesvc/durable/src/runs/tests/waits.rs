use meitner_store_protocol::Code;
use meitner_store_protocol::runs::{CancelRun, GetRun, RunPhase, WaitForRun};
use serde_json::json;

use super::{answer_step, start, two_steps};
use crate::tests::harness::on_both;

fn wait(id: &str) -> WaitForRun {
    WaitForRun(GetRun { scope: None, id: id.to_owned() })
}

#[test]
fn a_wait_gets_the_output_of_the_last_step() {
    on_both(|store| {
        let id = store.call(start(&two_steps(), json!({})));
        let ended = store.wait_during(wait(&id), || {
            answer_step(store, 200, "1");
            answer_step(store, 200, "2");
        });
        assert_eq!(ended.unwrap().unwrap().output, Some(json!(2)));
    });
}

#[test]
fn a_wait_ends_when_its_run_is_cancelled_or_deleted() {
    on_both(|store| {
        for (delete, expected) in [(false, Ok(RunPhase::Cancelled)), (true, Err(Code::NotFound))] {
            let id = store.call(start(&two_steps(), json!({})));
            let ended = store.wait_during(wait(&id), || store.call(CancelRun { scope: None, id: id.clone(), delete }));
            assert_eq!(ended.map(|run| run.unwrap().summary.phase), expected);
        }
    });
}
