//! Timers. A tick fires at most once, and one that passes while no leader runs is not made up for.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use kube::api::ObjectMeta;
use meitner_catalog::Ticks;
use meitner_cluster::key_of;
use meitner_crds::{Bundle, FunctionReference, RunStatus, TimeTrigger, TimeTriggerSpec};
use meitner_store_protocol::derived_id;
use meitner_wire::{INVOKE_MODE_HEADER, WORK_ID_HEADER};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::call::{Call, set_header};
use crate::record::Reason;
use crate::task::{Trigger, TriggerTask};

/// The most calls of one timer that run at once.
const MAX_OVERLAP: usize = 10;
/// How often a timer looks at the wall clock, which can be set while it sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

impl Trigger for TimeTrigger {
    fn all_in(bundle: &Bundle) -> &[Self] {
        &bundle.time_triggers
    }

    fn with_spec(metadata: ObjectMeta, spec: &TimeTriggerSpec) -> Self {
        Self { metadata, spec: spec.clone(), status: None }
    }

    fn function(&self) -> &FunctionReference {
        &self.spec.functionref
    }

    fn needs_store(&self) -> bool {
        self.spec.is_async() || self.spec.functionref.workflow().is_some()
    }
}

/// Runs one timer. `before` is what an earlier leader left, and `leads` says whether no later one can have taken over.
pub(crate) async fn run(task: TriggerTask<TimeTrigger>, before: RunStatus, leads: impl Fn() -> bool) {
    let cron = &task.trigger.spec.cron;
    let ticks = match cron.parse() {
        Ok(schedule) => Ticks::new(schedule),
        Err(error) => return task.halt(Reason::Invalid, format!("{error}")),
    };
    let overlap = Arc::new(Semaphore::new(MAX_OVERLAP));
    let mut next = first_tick(&ticks, &before, Timestamp::now());
    if next.is_some() {
        task.set_running(cron.clone());
    }
    while let Some(tick) = next {
        task.record.entries().next_run = next;
        if task.stop.run_until_cancelled(sleep_until(tick)).await.is_none() {
            return;
        }
        next = ticks.after(Timestamp::now().max(tick));
        if !leads() {
            task.report_failure(&format!("the tick of {tick} was skipped, as the API server is out of reach"));
            continue;
        }
        let Ok(permit) = overlap.clone().try_acquire_owned() else {
            task.report_failure(&format!("the tick of {tick} was skipped, as {MAX_OVERLAP} calls are still running"));
            continue;
        };
        task.record.entries().last_run = Some(tick);
        let caller = task.clone();
        let call = call(&task.trigger, tick);
        task.context.background.spawn(async move {
            caller.call_once(&call).await;
            drop(permit);
        });
    }
    task.halt(Reason::NeverFires, "no day fits the schedule".into());
}

/// When a timer first fires under this leader.
///
/// The earlier leader's clock may have been ahead. Its count towards `@every` goes on, or a long one might never end.
fn first_tick(ticks: &Ticks, before: &RunStatus, now: Timestamp) -> Option<Timestamp> {
    let from = before.last_run.as_ref().map_or(now, |last| last.0.max(now));
    let fresh = ticks.after(from)?;
    if matches!(ticks, Ticks::Every(_))
        && let Some(planned) = &before.next_run
        && from < planned.0
    {
        return Some(planned.0.min(fresh));
    }
    Some(fresh)
}

async fn sleep_until(time: Timestamp) {
    while let Ok(left) = Duration::try_from(Timestamp::now().duration_until(time)) {
        sleep(left.min(LONGEST_SLEEP)).await;
    }
}

/// The request of one tick. A job or a run is named after its tick, so sending that again makes no second one.
fn call(trigger: &TimeTrigger, tick: Timestamp) -> Call {
    let spec = &trigger.spec;
    let (namespace, name) = key_of(trigger);
    let method = spec.method.to_uppercase().parse().unwrap_or(Method::POST);
    let mut call = Call { method, subpath: spec.subpath.clone(), ..Call::default() };
    set_header(&mut call.headers, "x-fission-timer-name", &name);
    if !trigger.needs_store() {
        return call;
    }
    let id = derived_id(&format!("TimeTrigger/{namespace}/{name}"), &tick.to_string());
    set_header(&mut call.headers, WORK_ID_HEADER, &id);
    if spec.functionref.workflow().is_some() {
        call.method = Method::POST;
    } else {
        set_header(&mut call.headers, INVOKE_MODE_HEADER, "async");
    }
    call
}

#[cfg(test)]
mod tests {
    use meitner_crds::condition::time;

    use super::*;

    fn first(schedule: &str, last: i64, next: i64, now: i64) -> i64 {
        let at = |second| Timestamp::from_second(second).unwrap();
        let before = RunStatus { last_run: Some(time(at(last))), next_run: Some(time(at(next))), ..Default::default() };
        first_tick(&Ticks::new(schedule.parse().unwrap()), &before, at(now)).unwrap().as_second()
    }

    #[test]
    fn each_tick_of_each_async_timer_has_an_id_of_its_own() {
        let id = |name: &str, mode: &str, second| {
            let spec = serde_json::from_value(serde_json::json!({"invocationMode": mode})).unwrap();
            let call = call(&TimeTrigger::new(name, spec), Timestamp::from_second(second).unwrap());
            assert_eq!(call.headers.contains_key(INVOKE_MODE_HEADER), mode == "async");
            call.headers.get(WORK_ID_HEADER).cloned()
        };
        assert_eq!(id("a", "", 60), None);
        assert_eq!(id("a", "async", 60), id("a", "async", 60));
        assert_ne!(id("a", "async", 60), id("a", "async", 120));
        assert_ne!(id("a", "async", 60), id("b", "async", 60));
    }

    #[test]
    fn a_leader_whose_clock_is_behind_does_not_repeat_a_tick() {
        assert_eq!(first("TZ=UTC * * * * *", 600, 660, 597), 660);
    }

    #[test]
    fn an_interval_goes_on_counting_and_a_missed_tick_is_not_made_up() {
        assert_eq!(first("@every 1h", 0, 3600, 3000), 3600);
        assert_eq!(first("@every 1h", 0, 3600, 3700), 7300);
        assert_eq!(first("@every 1m", 0, 3600, 100), 160);
    }
}
