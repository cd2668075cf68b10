//! Keeps the answers of calls whose callers may not live to read them. [`meitner_wire::receipt`] says how they ask.

use std::collections::HashMap;
use std::time::Duration;

use http::Response;
use http::header::CONTENT_LENGTH;
use http_body_util::BodyExt;
use meitner_wire::receipt::{self, Receipt};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::body::Body;
use crate::context::RequestContext;
use crate::error::Error;
use crate::handler::Answer;
use crate::router::Router;

/// How long a receipt is kept once its call has ended.
const LIFE: Duration = Duration::from_secs(3600);
/// Past this many, the oldest of those that have ended goes first.
const MAX_RECEIPTS: usize = 256;
/// How much of an answer's end is kept, and passed on.
const MAX_BODY_BYTES: usize = 16 << 10;

/// The receipts by id, each with the time at which it was written.
#[derive(Default)]
pub(crate) struct Receipts(Mutex<HashMap<String, (Receipt, Instant)>>);

impl Receipts {
    pub fn get(&self, id: &str) -> Option<Receipt> {
        self.0.lock().get(id).map(|(receipt, _)| receipt.clone())
    }

    fn put(&self, id: &str, receipt: Receipt) {
        let mut all = self.0.lock();
        all.retain(|_, (receipt, written)| *receipt == Receipt::Running || written.elapsed() < LIFE);
        all.insert(id.to_owned(), (receipt, Instant::now()));
        let ended = all.iter().filter(|(_, (receipt, _))| *receipt != Receipt::Running);
        let oldest = ended.min_by_key(|(_, (_, written))| *written).map(|(id, _)| id.clone());
        if let Some(oldest) = oldest
            && all.len() > MAX_RECEIPTS
        {
            all.remove(&oldest);
        }
    }
}

/// Takes back the receipt of a call that is dropped before it has reached an instance.
struct Pending<'a> {
    receipts: &'a Receipts,
    id: &'a str,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.receipts.0.lock().retain(|id, (receipt, _)| id != self.id || *receipt != Receipt::Running);
    }
}

impl Router {
    /// Calls the request's destination, and keeps the answer under `id`.
    pub(crate) async fn call_with_receipt(&self, request: &mut RequestContext<'_>, body: Body, id: &str) -> Answer {
        self.receipts.put(id, Receipt::Running);
        let _pending = Pending { receipts: &self.receipts, id };
        let mut answer = self.call_function(request, body).await;
        // The rest of the answer is read even if the caller hangs up.
        request.running.set(true);
        if let Ok(response) = answer {
            answer = read_to_end(response).await;
        }
        let kept = match &answer {
            Ok(response) => summary(response),
            Err(error) => summary(&error.response(&request.id, true)),
        };
        self.receipts.put(id, Receipt::Answered(kept));
        answer
    }
}

/// The answer with only the end of its body.
async fn read_to_end(response: Response<Body>) -> Answer {
    let (mut head, mut body) = response.into_parts();
    let mut end = Vec::new();
    while let Some(frame) = body.frame().await {
        // Nothing tells whether the function or its node broke the answer off.
        if let Ok(data) = frame.map_err(|_| Error::InstanceLost)?.into_data() {
            end.extend_from_slice(&data);
            end.drain(..end.len().saturating_sub(MAX_BODY_BYTES));
        }
    }
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, Body::whole(end)))
}

fn summary(response: &Response<Body>) -> receipt::Answer {
    receipt::Answer::new(response, &response.body().copy().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn old_receipts_make_room_but_not_those_of_calls_that_still_run() {
        let receipts = Receipts::default();
        let ended = Receipt::Answered(receipt::Answer { status: 200, component: None, body: String::new() });
        receipts.put("running", Receipt::Running);
        for number in 0..MAX_RECEIPTS {
            tokio::time::advance(Duration::from_millis(1)).await;
            receipts.put(&number.to_string(), ended.clone());
        }
        assert_eq!((receipts.get("0"), receipts.get("1")), (None, Some(ended.clone())));
        tokio::time::advance(LIFE).await;
        receipts.put("new", ended);
        assert_eq!((receipts.get("running"), receipts.0.lock().len()), (Some(Receipt::Running), 2));
    }
}
