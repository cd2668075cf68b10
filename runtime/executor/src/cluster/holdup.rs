//! What a start does while it waits for a pod: it says why, and asks for room.

use std::time::Duration;

use meitner_cluster::{PodProblem, PodView, room};
use meitner_wire::link::{Refusal, Target};
use tokio::time::Instant;

use super::context::BackendContext;
use crate::{Effect, Notice, StartError};

/// A pod may take this long to start before a status says what it waits for.
const USUAL_START: Duration = Duration::from_secs(10);

/// One start's wait.
pub struct Holdup<'a> {
    context: &'a BackendContext,
    target: &'a Target,
    began: Instant,
    room: room::Requests,
    told: Option<StartError>,
}

impl<'a> Holdup<'a> {
    pub fn new(context: &'a BackendContext, target: &'a Target) -> Self {
        Self { context, target, began: Instant::now(), room: room::Requests::default(), told: None }
    }

    /// Takes what the start is waiting for now.
    pub fn report(&mut self, error: &StartError) {
        let has_no_room = error.effect == Effect::NoRoom;
        if has_no_room && self.room.is_due(Instant::now()) {
            self.context.room_wanted.send(self.target.namespace.clone()).ok();
        }
        if (has_no_room || self.began.elapsed() > USUAL_START) && self.told.as_ref() != Some(error) {
            self.told = Some(error.clone());
            self.context.notices.send(Notice::Blocked { target: self.target.clone(), error: error.clone() }).ok();
        }
    }
}

/// What the nearest of these pods waits for. There is no room only if none of them has any.
pub fn waits_for<'a>(pods: impl IntoIterator<Item = &'a PodView>) -> Option<StartError> {
    let has_no_room = |pod: &PodView| matches!(pod.problem, Some(PodProblem::NoRoom(_)));
    let nearest = pods.into_iter().min_by_key(|pod| has_no_room(pod))?;
    let message = format!("pod {}: {}", nearest.name, nearest.waits_for());
    Some(if has_no_room(nearest) { StartError::no_room(message) } else { StartError::waits(message) })
}

/// The error of a start whose time is up while it still waits. It does not count against the function.
pub fn timed_out(cause: StartError) -> StartError {
    StartError { why: Refusal::TimedOut, ..cause }
}

/// The error of a pod that will not start, for this `cause`.
pub fn failed(pod: &PodView, cause: String) -> StartError {
    if pod.was_evicted() { StartError::no_room(cause) } else { StartError::broken(cause) }
}
