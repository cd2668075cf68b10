//! Makes the tries to reach one receiver, and spaces them.

use std::time::Duration;

use kube::ResourceExt;
use meitner_cluster::secret_data;
use meitner_crds::{Notification, NotificationReceiver, Repository};
use meitner_forge::{Secret, Webhook, WebhookError};
use meitner_git::Policy;
use meitner_plan::notifications::{Attempt, body, retry_delay};
use tokio::time::Instant;

use crate::context::Context;

/// Slack takes one message a second.
const SPACING: Duration = Duration::from_secs(1);
/// How often a Secret that cannot be used is read again. That sends the receiver nothing.
const SECRET_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Sender {
    next_try: Instant,
    /// How many tries in a row have failed.
    failures: u32,
    /// The receiver's settings at the last try. With others, the next one is made at once.
    tried: Option<NotificationReceiver>,
    /// The Secret with which the receiver has answered 410, by which it asks to be sent no more.
    gone: Option<Secret>,
}

impl Sender {
    pub fn new() -> Self {
        Self { next_try: Instant::now(), failures: 0, tried: None, gone: None }
    }

    /// How long until a try is due, if one will be. With nothing to send, a try shows whether the Secret can be used.
    pub fn time_to_next_try(&self, receiver: &NotificationReceiver, has_news: bool) -> Option<Duration> {
        if self.tried.as_ref() != Some(receiver) {
            return Some(Duration::ZERO);
        }
        (has_news || self.failures > 0).then(|| self.next_try.saturating_duration_since(Instant::now()))
    }

    /// Makes one try, unless this reconciler may no longer lead.
    pub async fn try_once(
        &mut self,
        context: &Context,
        repository: &Repository,
        receiver: &NotificationReceiver,
        notification: Option<&Notification>,
    ) -> Option<Attempt> {
        let secret = read_secret(context, repository, receiver).await;
        if !context.term.is_current() {
            return None;
        }
        let outcome = match secret {
            Ok(secret) => self.send(context, repository, receiver, secret, notification).await,
            Err(error) => Err(error),
        };
        self.tried = Some(receiver.clone());
        let id = notification.map(|notification| notification.id.clone());
        let Err(error) = outcome else {
            self.failures = 0;
            self.next_try = Instant::now() + SPACING;
            return Some(id.map_or(Attempt::Checked, Attempt::Delivered));
        };
        self.failures = self.failures.saturating_add(1);
        let delay = match &error {
            WebhookError::Settings(_) | WebhookError::Refused { status: 410, .. } => SECRET_INTERVAL,
            WebhookError::Transport(_) => retry_delay(self.failures, None),
            WebhookError::Refused { retry_after, .. } => retry_delay(self.failures, *retry_after),
        };
        self.next_try = Instant::now() + delay;
        let is_about_this_one = matches!(error, WebhookError::Refused { status: 400 | 413 | 422, .. });
        Some(Attempt::Failed { cause: error.to_string(), refused: id.filter(|_| is_about_this_one) })
    }

    async fn send(
        &mut self,
        context: &Context,
        repository: &Repository,
        receiver: &NotificationReceiver,
        secret: Secret,
        notification: Option<&Notification>,
    ) -> Result<(), WebhookError> {
        if self.gone.as_ref() == Some(&secret) {
            return Err(WebhookError::Settings(
                "it has answered 410, and gets no more until its Secret changes".into(),
            ));
        }
        let webhook = Webhook::new(receiver.format, &secret, &Policy::cluster())?;
        let Some(notification) = notification else { return Ok(()) };
        let body = body::of(receiver.format, repository, notification).to_string();
        let outcome = webhook.send(&notification.id, body, (context.settings.clock)()).await;
        self.gone = matches!(outcome, Err(WebhookError::Refused { status: 410, .. })).then_some(secret);
        outcome
    }
}

async fn read_secret(
    context: &Context,
    repository: &Repository,
    receiver: &NotificationReceiver,
) -> Result<Secret, WebhookError> {
    let name = &receiver.secret_ref.name;
    if name.is_empty() {
        return Err(WebhookError::Settings("it has no secretRef".into()));
    }
    let namespace = repository.namespace().unwrap_or_default();
    secret_data(&context.client, &namespace, name).await.map_err(|error| WebhookError::Settings(error.to_string()))
}
