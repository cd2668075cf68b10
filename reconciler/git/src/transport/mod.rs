//! Carries libgit2's protocol over connections of our own.
//!
//! libgit2's transports take trust roots, host-key types and timeouts from process-wide settings, and look up names
//! and follow redirects out of our sight. Here all of these belong to one fetch.

pub(crate) mod http;
mod known_hosts;
mod listing;
mod ssh;

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream, Transport};
use parking_lot::{Mutex, MutexGuard};

use self::listing::Listing;
use crate::address::Address;
use crate::error::excerpt;
use crate::remote::Remote;
use crate::{Error, Policy};

const SCHEME: &str = "meitner";

thread_local! {
    /// libgit2 passes a transport's factory no argument of ours, but calls it on the thread that fetches.
    static CURRENT: RefCell<Option<Session>> = const { RefCell::new(None) };
}

/// A way to talk to `git-upload-pack`. No call waits longer than the policy's idle timeout for the server.
trait Connection: Send {
    /// Whether each request stands alone, so that libgit2 must repeat what it said before.
    fn is_stateless(&self) -> bool;
    fn send(&mut self, bytes: &[u8]) -> Result<(), Error>;
    /// Reads the reply to what was sent, or the list of references if nothing was.
    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Error>;
}

/// Runs `exchange` with a libgit2 remote that leads to `remote`.
pub(crate) fn connect<T: Send>(
    remote: &Remote,
    deadline: Instant,
    exchange: impl FnOnce(&str) -> Result<T, ExchangeError> + Send,
) -> Result<T, Error> {
    register()?;
    let work = || {
        let connection: Box<dyn Connection> = match &remote.address {
            Address::Http(url) => Box::new(http::Http::new(remote, url)?),
            Address::Ssh(address) => Box::new(ssh::Ssh::connect(remote, address)?),
            other => return Err(Error::InvalidUrl(format!("{other} is not a server"))),
        };
        let state = State {
            connection,
            address: remote.address.clone(),
            policy: remote.policy().clone(),
            deadline,
            received: 0,
            listing: Some(Listing::default()),
            failure: None,
        };
        let session = Session(Arc::new(Mutex::new(state)));
        CURRENT.set(Some(session.clone()));
        let result = exchange(&format!("{SCHEME}://remote"));
        CURRENT.take();
        result.map_err(|failure| session.state().failure.take().unwrap_or_else(|| failure.explain(&remote.address)))
    };
    // A thread of its own lets HTTP block on its runtime even when the caller is inside another.
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// What ended an exchange, when the connection itself did not.
pub(crate) enum ExchangeError {
    Library(git2::Error),
    Known(Error),
}

impl ExchangeError {
    fn explain(self, address: &Address) -> Error {
        match self {
            Self::Known(error) => error,
            Self::Library(error) if error.class() == git2::ErrorClass::Net => {
                Error::Unreachable(format!("cannot fetch {address}: {}", excerpt(error.message().as_bytes())))
            }
            Self::Library(error) => error.into(),
        }
    }
}

impl From<git2::Error> for ExchangeError {
    fn from(error: git2::Error) -> Self {
        Self::Library(error)
    }
}

impl From<Error> for ExchangeError {
    fn from(error: Error) -> Self {
        Self::Known(error)
    }
}

fn register() -> Result<(), Error> {
    static REGISTERED: OnceLock<Result<(), Error>> = OnceLock::new();
    let factory = |remote: &git2::Remote<'_>| {
        let session =
            CURRENT.with_borrow(Clone::clone).ok_or_else(|| git2::Error::from_str("no fetch is under way"))?;
        let stateless = session.state().connection.is_stateless();
        Transport::smart(remote, stateless, session)
    };
    // SAFETY: registering must not race with the creation of a transport. Every transport is created under
    // `connect`, which waits here first.
    #[allow(unsafe_code)]
    REGISTERED.get_or_init(|| unsafe { git2::transport::register(SCHEME, factory) }.map_err(Error::from)).clone()
}

#[derive(Clone)]
struct Session(Arc<Mutex<State>>);

struct State {
    connection: Box<dyn Connection>,
    address: Address,
    policy: Policy,
    deadline: Instant,
    received: u64,
    /// The list of references as it arrives, until the first request is sent.
    listing: Option<Listing>,
    /// Why the connection failed. It is kept here because libgit2 reduces every failure of a stream to text.
    failure: Option<Error>,
}

impl Session {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    fn attempt<T>(&self, step: impl FnOnce(&mut State) -> Result<T, Error>) -> io::Result<T> {
        let mut state = self.state();
        if state.failure.is_none() {
            match state.check_budget().and_then(|()| step(&mut state)) {
                Ok(done) => return Ok(done),
                Err(error) => state.failure = Some(error),
            }
        }
        Err(io::Error::other("the connection failed"))
    }
}

impl State {
    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        loop {
            if let Some(listing) = self.listing.as_mut().filter(|listing| listing.is_ready()) {
                return Ok(listing.take(buffer));
            }
            let count = self.connection.receive(buffer)?;
            self.received += count as u64;
            match &mut self.listing {
                Some(listing) if count > 0 => listing.add(&buffer[..count]),
                _ => return Ok(count),
            }
            self.check_budget()?;
        }
    }

    fn check_budget(&self) -> Result<(), Error> {
        let Self { address, policy, .. } = self;
        if self.received > policy.max_fetch_bytes {
            return Err(too_large(address, policy));
        }
        if Instant::now() > self.deadline {
            return Err(Error::TimedOut(format!("fetching {address} took more than {:?}", policy.fetch_timeout)));
        }
        Ok(())
    }
}

pub(crate) fn too_large(address: &Address, policy: &Policy) -> Error {
    Error::TooLarge(format!("{address} is over the limit of {} MiB for one fetch", policy.max_fetch_bytes >> 20))
}

fn idle_timeout_error(address: &Address, policy: &Policy) -> Error {
    Error::TimedOut(format!("{address} did not answer within {:?}", policy.idle_timeout))
}

impl SmartSubtransport for Session {
    fn action(&self, _url: &str, _service: Service) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        Ok(Box::new(self.clone()))
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

impl Read for Session {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.attempt(|state| state.receive(buffer))
    }
}

impl Write for Session {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.state().listing = None;
        self.attempt(|state| state.connection.send(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
