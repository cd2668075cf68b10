//! A blocking connection to PostgreSQL that can send a statement before the one before it is answered.
//!
//! A batch holds the store's lock for all its round trips, so their number sets both the latency and the rate.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join, join_all};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_postgres::{AsyncMessage, Client};

use super::{OpenError, dsn, tls};
use crate::sql::{Error, Result};

type Answer<T> = std::result::Result<T, tokio_postgres::Error>;

pub struct Pipeline {
    client: Rc<Client>,
    /// The statements that nobody has waited for yet, the oldest first.
    unanswered: Vec<LocalBoxFuture<'static, Answer<()>>>,
    /// Told of each `NOTIFY`, and of the connection's end.
    notified: Arc<Notify>,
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
        let notified = Arc::new(Notify::new());
        let notify = notified.clone();
        runtime.spawn(async move {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                match message {
                    Ok(AsyncMessage::Notification(_)) => notify.notify_one(),
                    Ok(_) => {}
                    Err(error) => {
                        tracing::warn!(error = %Error::from(error), "the connection to PostgreSQL has ended");
                        break;
                    }
                }
            }
            notify.notify_one();
        });
        Ok(Self { client: Rc::new(client), unanswered: Vec::new(), notified, runtime })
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

    /// Waits for a `NOTIFY`. After `patience` with none, it checks that the server is still there.
    pub fn wait_for_notification(&mut self, patience: Duration) -> Result<()> {
        self.runtime.block_on(async {
            if timeout(patience, self.notified.notified()).await.is_ok() && !self.client.is_closed() {
                return Ok(());
            }
            match timeout(patience, self.client.check_connection()).await {
                Ok(answer) => Ok(answer?),
                Err(_) => Err(Error::Disconnected("the server does not answer".into())),
            }
        })
    }
}
