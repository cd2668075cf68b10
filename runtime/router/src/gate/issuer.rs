//! Keeps one issuer's public keys, and decides when to fetch them again. No stream of tokens can make that often.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::warn;

use super::jwks::{self, FetchError, KeyLocation, PublicKey, WebClients};
use crate::error::Error;

/// Keys of this age are fetched again, while requests go on using them.
const REFRESH_AGE: Duration = Duration::from_mins(5);
/// Keys of this age are not used, however long the issuer is down.
const MAX_AGE: Duration = Duration::from_hours(24);
/// The least time between the end of one fetch and the start of the next.
const FETCH_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Issuer {
    location: KeyLocation,
    web: Option<WebClients>,
    background: Option<Handle>,
    allows_plain_http: AtomicBool,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    /// The keys, and when they were fetched.
    keys: Option<(Arc<[PublicKey]>, Instant)>,
    /// Why the last fetch failed, if it did.
    failure: Option<String>,
    is_fetching: bool,
    paused_until: Option<Instant>,
}

impl Issuer {
    pub fn new(location: KeyLocation, web: Option<WebClients>, background: Option<Handle>) -> Self {
        Self { location, web, background, allows_plain_http: AtomicBool::new(false), state: watch::Sender::default() }
    }

    /// Notes that a route of production uses these keys.
    ///
    /// Until one does, only HTTPS is used. Otherwise a pull request could have a router call production's pods.
    pub fn allow_plain_http(&self) {
        self.allows_plain_http.store(true, Relaxed);
    }

    /// The keys at hand. It waits only if there are none.
    pub async fn keys(self: &Arc<Self>) -> Result<Arc<[PublicKey]>, Error> {
        let usable = self.state.borrow().usable(Instant::now());
        let Some((keys, age)) = usable else { return self.newest_keys().await };
        if age >= REFRESH_AGE {
            self.begin_fetch();
        }
        Ok(keys)
    }

    /// The keys after another fetch, unless there has just been one.
    pub async fn newest_keys(self: &Arc<Self>) -> Result<Arc<[PublicKey]>, Error> {
        self.begin_fetch();
        self.state.subscribe().wait_for(|state| !state.is_fetching).await.ok();
        let state = self.state.borrow();
        match state.usable(Instant::now()) {
            Some((keys, _)) => Ok(keys),
            None => Err(Error::Closed(state.failure.clone().unwrap_or_default())),
        }
    }

    fn begin_fetch(self: &Arc<Self>) {
        if !self.state.send_if_modified(|state| state.begin_fetch(Instant::now())) {
            return;
        }
        let this = self.clone();
        self.background.clone().unwrap_or_else(Handle::current).spawn(async move {
            let fetched = jwks::fetch(&this.location, this.web.as_ref(), this.allows_plain_http.load(Relaxed)).await;
            if let Err(error) = &fetched {
                warn!(%error, "cannot fetch the keys of a route's issuer");
            }
            this.state.send_modify(|state| state.end_fetch(fetched, Instant::now()));
        });
    }
}

impl State {
    /// The keys and their age, unless they are too old.
    fn usable(&self, now: Instant) -> Option<(Arc<[PublicKey]>, Duration)> {
        let (keys, fetched) = self.keys.as_ref()?;
        let age = now.saturating_duration_since(*fetched);
        if age < MAX_AGE { Some((keys.clone(), age)) } else { None }
    }

    /// Returns whether a fetch may begin, and if so notes that one has.
    fn begin_fetch(&mut self, now: Instant) -> bool {
        if self.is_fetching || self.paused_until.is_some_and(|until| now < until) {
            return false;
        }
        self.is_fetching = true;
        true
    }

    fn end_fetch(&mut self, fetched: Result<Vec<PublicKey>, FetchError>, now: Instant) {
        self.is_fetching = false;
        self.paused_until = Some(now + FETCH_PAUSE);
        self.failure = fetched.as_ref().err().map(ToString::to_string);
        if let Ok(keys) = fetched {
            self.keys = Some((keys.into(), now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fetches_take_turns_and_pause_and_a_failed_one_leaves_the_keys_for_a_day() {
        let start = Instant::now();
        let mut state = State::default();
        assert!(state.begin_fetch(start) && !state.begin_fetch(start + MAX_AGE));
        state.end_fetch(Ok(Vec::new()), start);
        assert!(!state.begin_fetch(start + FETCH_PAUSE / 2) && state.begin_fetch(start + FETCH_PAUSE));
        state.end_fetch(Err(FetchError { url: "u".into(), cause: jwks::Cause::TimedOut }), start + REFRESH_AGE);
        assert!(!state.begin_fetch(start + REFRESH_AGE));
        assert!(state.usable(start + MAX_AGE / 2).is_some() && state.usable(start + MAX_AGE).is_none());
    }
}
