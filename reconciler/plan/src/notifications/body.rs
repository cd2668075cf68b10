//! A notification as each kind of receiver gets it.

use kube::ResourceExt;
use meitner_crds::{FailedJob, Notification, NotificationType, ReceiverFormat, Repository};
use serde_json::{Value, json};

use crate::short;

/// The JSON that is posted to a receiver.
pub fn of(format: ReceiverFormat, repository: &Repository, notification: &Notification) -> Value {
    match format {
        ReceiverFormat::Webhook => {
            let data = data(repository, notification);
            json!({"type": notification.event, "timestamp": notification.at, "data": data})
        }
        // Whoever pushes writes much of the text. It must mention nobody, and have Slack fetch no page.
        ReceiverFormat::Slack => {
            let text = escape(&text(repository, notification));
            json!({"text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false})
        }
    }
}

fn data(repository: &Repository, notification: &Notification) -> Value {
    let Notification { event, release, commit, subject, author, reason, message, count, jobs, .. } = notification;
    let (namespace, name) = (repository.namespace(), repository.name_any());
    if *event == NotificationType::DeadLetters {
        return json!({"namespace": namespace, "repository": name, "count": count, "jobs": jobs});
    }
    json!({
        "namespace": namespace,
        "repository": name,
        "release": release,
        "commit": commit,
        "subject": subject,
        "author": author,
        "reason": reason,
        "message": message,
    })
}

fn text(repository: &Repository, notification: &Notification) -> String {
    let Notification { event, release, commit, subject, author, message, count, jobs, .. } = notification;
    let name = format!("{}/{}", repository.namespace().unwrap_or_default(), repository.name_any());
    let outcome = match event {
        NotificationType::Live => "is live",
        NotificationType::Failed => "failed",
        NotificationType::Withdrawn => "was withdrawn",
        NotificationType::DeadLetters => return dead_letters(&name, *count, jobs),
    };
    let by = if author.is_empty() { String::new() } else { format!(" ({author})") };
    format!("{name}: Release {release} {outcome}\n{} {subject}{by}\n{message}", short(commit)).trim_end().to_owned()
}

fn dead_letters(name: &str, count: u64, jobs: &[FailedJob]) -> String {
    let mut lines = vec![format!("{name}: {count} new dead letter{}", if count == 1 { "" } else { "s" })];
    lines.extend(jobs.iter().map(|FailedJob { id, target, reason }| format!("{target}: {reason} (job {id})")));
    let unnamed = count.saturating_sub(jobs.len() as u64);
    if unnamed > 0 {
        lines.push(format!("and {unnamed} more"));
    }
    lines.join("\n")
}

/// Slack reads these three as markup, as in `<!channel>`, and decodes no other entity.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
