//! A blocking connection to PostgreSQL that can send a statement before the one before it is answered.
//!
//! A batch holds the store's lock for all its round trips, so their number sets both the latency and the rate.

use std::future::poll_fn;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join, join_all};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::timeout;
use tokio_postgres::{AsyncMessage, Client, Notification};

use super::{OpenError, dsn, tls};
use crate::sql::{Error, Result};

/// How many notifications are taken in one go.
const MAX_NOTIFICATIONS: usize = 1024;

type Answer<T> = std::result::Result<T, tokio_postgres::Error>;

pub struct Pipeline {
    client: Rc<Client>,
    /// The statements that nobody has waited for yet, the oldest first.
    unanswered: Vec<LocalBoxFuture<'static, Answer<()>>>,
    /// Gets each `NOTIFY`, and is closed at the connection's end.
    notifications: UnboundedReceiver<Notification>,
    /// It runs only while an answer is waited for, so all that was queued before goes out together.
    runtime: Runtime,
}

impl Pipeline {
    pub fn connect(text: &str) -> std::result::Result<Self, OpenError> {
        let dsn = dsn::parse(text)?;
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| OpenError::Database(format!("cannot open a connection: {error}")))?;
        let connecting = dsn.config.connect(tls::connector(&dsn)?);
        let (client, mut connection) = runtime.block_on(connecting).map_err(Error::from)?;
        let (notify, notifications) = unbounded_channel();
        runtime.spawn(async move {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                match message {
                    Ok(AsyncMessage::Notification(notification)) => drop(notify.send(notification)),
                    Ok(_) => {}
                    Err(error) => {
                        tracing::warn!(error = %Error::from(error), "the connection to PostgreSQL has ended");
                        break;
                    }
                }
            }
        });
        Ok(Self { client: Rc::new(client), unanswered: Vec::new(), notifications, runtime })
    }

    /// Queues one request. If that fails, the next [`Self::ask`] has its error.
    pub fn queue(&mut self, request: impl AsyncFnOnce(&Client) -> Answer<()> + 'static) -> Result<()> {
        let client = self.client.clone();
        let mut answer = async move { request(&client).await }.boxed_local();
        // The first poll gives the request its place in the connection's order.
        match answer.as_mut().now_or_never() {
            Some(result) => result?,
            None => self.unanswered.push(answer),
        }
        Ok(())
    }

    /// Sends a request after those that are queued, and waits for all. The first error counts.
    pub fn ask<T>(&mut self, request: impl AsyncFnOnce(&Client) -> Answer<T>) -> Result<T> {
        let earlier = join_all(self.unanswered.drain(..));
        let (earlier, answer) = self.runtime.block_on(join(earlier, request(&self.client)));
        earlier.into_iter().collect::<Answer<()>>()?;
        Ok(answer?)
    }

    /// Waits for a `NOTIFY`, and returns all that have come. After `patience` with none, it checks that the server is still
    /// there.
    pub fn wait_for_notifications(&mut self, patience: Duration) -> Result<Vec<Notification>> {
        let Self { client, notifications, runtime, .. } = self;
        runtime.block_on(async {
            let mut received = Vec::new();
            let _ = timeout(patience, notifications.recv_many(&mut received, MAX_NOTIFICATIONS)).await;
            if !received.is_empty() {
                return Ok(received);
            }
            match timeout(patience, client.check_connection()).await {
                Ok(answer) => answer.map(|()| received).map_err(Error::from),
                Err(_) => Err(Error::Disconnected("the server does not answer".into())),
            }
        })
    }
}
