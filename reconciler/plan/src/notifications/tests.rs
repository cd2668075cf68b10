//! A receiver's status, as Releases and dead letters come and deliveries end.

use meitner_crds::{FailedJob, ReceiverFormat};
use serde_json::{Value, json};

use super::*;

/// A Repository that was made at second 100, and whose receiver `team` is looked at in second 200.
struct Story {
    repository: Repository,
    releases: Vec<Arc<Release>>,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

impl Story {
    fn new(generation: i64) -> Self {
        let metadata = json!({
            "name": "shop", "namespace": "tea", "uid": "u", "generation": generation, "creationTimestamp": at(100),
        });
        let repository = json!({"metadata": metadata, "spec": {"notifications": [{"name": "team"}]}});
        Self { repository: serde_json::from_value(repository).unwrap(), releases: Vec::new() }
    }

    /// Gives a Release a status, in which its `Ready` condition has had this reason since this second.
    fn set(&mut self, number: u32, reason: &str, second: i64, mut status: Value) {
        let name = format!("shop-{number}");
        let holds = if reason == "Serving" { "True" } else { "False" };
        status["conditions"] = json!([
            {"type": "Ready", "status": holds, "reason": reason, "message": "why", "lastTransitionTime": at(second)}
        ]);
        let spec = json!({"commit": "0123456789", "subject": "Tell <!channel> & co", "author": "Ada"});
        let release = json!({"metadata": {"name": name}, "spec": spec, "status": status});
        self.releases.retain(|release| release.name_any() != name);
        self.releases.push(serde_json::from_value(release).unwrap());
    }

    fn live(&mut self, number: u32, second: i64) {
        self.set(number, "Serving", second, json!({"phase": "Live", "liveSince": at(second)}));
    }

    fn fail(&mut self, number: u32, reason: &str, second: i64) {
        self.set(number, reason, second, json!({"phase": "Failed"}));
    }

    /// Writes the next status twice, as a writer does that has not heard its first write succeed.
    fn look(&mut self, listing: Option<Result<Tally, String>>, attempt: Option<Attempt>) -> ReceiverStatus {
        let [first, second] = [(); 2].map(|()| {
            let status = next(&Observation {
                repository: &self.repository,
                receiver: &self.repository.spec.notifications[0],
                releases: &self.releases,
                listing: listing.as_ref(),
                attempt: attempt.as_ref(),
                now: at(200),
            });
            self.repository.status = Some(with_receiver(&self.repository, "team", Some(status.clone()), at(200)));
            status
        });
        assert_eq!(first, second);
        first
    }

    /// Delivers all that is due, and says what that was.
    fn deliver(&mut self) -> Vec<String> {
        let pending = self.look(None, None).pending;
        for notification in &pending {
            self.look(None, Some(Attempt::Delivered(notification.id.clone())));
        }
        pending.iter().map(|it| format!("{} {}", it.event, it.release)).collect()
    }

    fn condition(&self) -> Option<(&str, &str)> {
        let found = condition::find(&self.repository.status.as_ref()?.conditions, NOTIFYING)?;
        Some((found.status.as_str(), found.message.as_str()))
    }
}

/// One listing of jobs that failed in these seconds.
fn listing(status: &ReceiverStatus, until: i64, seconds: impl IntoIterator<Item = i64>) -> Tally {
    let mut tally = Tally::new(Tally::start(status).unwrap(), until);
    for second in seconds {
        tally.add(at(second), FailedJob { id: second.to_string(), target: "mail".into(), reason: "expired".into() });
    }
    tally
}

#[test]
fn a_new_receiver_is_told_no_history_but_misses_nothing_of_a_new_repository() {
    for (generation, told) in [(2, &[][..]), (1, &["release.failed shop-2"][..])] {
        let mut story = Story::new(generation);
        story.live(1, 50);
        story.fail(2, "InvalidSpecs", 100);
        assert_eq!(story.deliver(), told);
        assert_eq!(story.look(None, None).dead_letters_until, Some(generation * 100_000));
    }
}

#[test]
fn each_change_is_told_once() {
    let mut story = Story::new(1);
    story.set(1, "Switching", 110, json!({"phase": "Live", "liveSince": at(110)}));
    assert!(story.deliver().is_empty());
    story.live(1, 110);
    assert_eq!(story.deliver(), ["release.live shop-1"]);
    // A router that starts makes it not ready for a moment.
    story.set(1, "Switching", 111, json!({"phase": "Live", "liveSince": at(110)}));
    assert!(story.deliver().is_empty());

    story.set(1, "Superseded", 140, json!({"phase": "Superseded", "liveSince": at(110)}));
    story.fail(2, "BuildFailed", 120);
    story.fail(3, "Withdrawn", 130);
    story.set(4, "Cancelled", 135, json!({"phase": "Cancelled"}));
    story.live(5, 140);
    assert_eq!(story.deliver(), ["release.failed shop-2", "release.withdrawn shop-3", "release.live shop-5"]);

    let rolled_back = json!({"phase": "Superseded", "liveSince": at(140), "rolledBack": {"release": "shop-1"}});
    story.set(5, "Superseded", 150, rolled_back);
    story.live(1, 151);
    assert_eq!(story.deliver(), ["release.withdrawn shop-5", "release.live shop-1"]);
    assert!(story.deliver().is_empty());
}

#[test]
fn what_a_receiver_did_not_want_is_not_told_when_it_wants_more() {
    let mut story = Story::new(1);
    story.repository.spec.notifications[0].events = vec![NotificationType::Failed];
    story.live(1, 110);
    story.fail(2, "BuildFailed", 120);
    assert_eq!(story.deliver(), ["release.failed shop-2"]);
    story.repository.spec.notifications[0].events.clear();
    assert!(story.deliver().is_empty());
    assert_eq!(story.look(None, None).dead_letters_until, Some(200_000));
}

#[test]
fn a_notification_outlasts_its_release_and_a_failure_shows_until_it_is_delivered() {
    let mut story = Story::new(1);
    story.fail(1, "BuildFailed", 110);
    let before = story.look(None, None);
    story.releases.clear();
    let after = story.look(None, Some(Attempt::Failed { cause: "it answers 503".into(), refused: None }));
    assert!(after.pending == before.pending && after.seen.is_empty());
    assert_eq!(story.condition(), Some(("False", "cannot notify team: it answers 503 (1 waiting, 0 dropped)")));
    assert_eq!(story.deliver(), ["release.failed shop-1"]);
    assert_eq!(story.condition(), Some(("True", "no delivery is failing")));
    assert_eq!(with_receiver(&story.repository, "team", None, at(300)), RepositoryStatus::default());
}

#[test]
fn one_that_is_refused_holds_up_no_other() {
    let mut story = Story::new(1);
    story.fail(1, "BuildFailed", 110);
    story.live(2, 120);
    let refused = Some(story.look(None, None).pending[0].id.clone());
    story.look(None, Some(Attempt::Failed { cause: "it answers 400".into(), refused }));
    assert_eq!(story.deliver(), ["release.live shop-2", "release.failed shop-1"]);
}

#[test]
fn a_flood_of_dead_letters_is_one_notification_and_each_is_counted_once() {
    let mut story = Story::new(2);
    let status = story.look(None, None);
    // The first listing only learns how far the next can count.
    let first = listing(&status, 0, 1..=1200);
    assert!(story.look(Some(Ok(first.clone())), None).pending.is_empty());
    let second = listing(&status, first.newest, 1..=1205);
    let status = story.look(Some(Ok(second.clone())), None);
    assert_eq!((status.pending.len(), status.pending[0].count, status.pending[0].jobs.len()), (1, 1000, 10));
    assert_eq!(Tally::start(&status), None);

    story.deliver();
    let third = listing(&story.look(None, None), second.newest, 1..=1205);
    assert_eq!(story.look(Some(Ok(third)), None).pending[0].count, 5);
}

#[test]
fn a_failed_listing_is_shown_and_skips_nothing() {
    let mut story = Story::new(2);
    let start = Tally::start(&story.look(None, None));
    assert_eq!(Tally::start(&story.look(Some(Err("no store".into())), None)), start);
    assert_eq!(story.condition(), Some(("False", "cannot list the dead letters for team: no store")));
}

#[test]
fn too_many_drop_the_oldest_releases_and_never_dead_letters() {
    let mut story = Story::new(1);
    let tally = listing(&story.look(None, None), 101_000, [101]);
    story.look(Some(Ok(tally)), None);
    for number in 1..=25 {
        story.fail(number, "BuildFailed", 110 + i64::from(number));
    }
    assert_eq!(story.look(None, None).dropped, 6);
    assert_eq!(story.deliver()[..2], ["jobs.failed ", "release.failed shop-7"]);
}

#[test]
fn a_webhook_gets_the_text_as_it_is_and_slack_gets_no_markup() {
    let mut story = Story::new(1);
    story.fail(1, "BuildFailed", 110);
    let notification = story.look(None, None).pending.remove(0);
    let webhook = body::of(ReceiverFormat::Webhook, &story.repository, &notification);
    assert_eq!(webhook["type"], "release.failed");
    assert_eq!(webhook["timestamp"], "1970-01-01T00:01:50Z");
    assert_eq!(webhook["data"]["subject"], "Tell <!channel> & co");
    let slack = body::of(ReceiverFormat::Slack, &story.repository, &notification);
    assert_eq!(slack["text"], "tea/shop: Release shop-1 failed\n0123456 Tell &lt;!channel&gt; &amp; co (Ada)\nwhy");
    assert_eq!(slack["mrkdwn"], false);
}

#[test]
fn the_delay_doubles_and_heeds_the_receiver_up_to_an_hour() {
    assert_eq!([1, 2, 3, 99].map(|failures| retry_delay(failures, None).as_secs()), [2, 4, 8, 300]);
    let asked = |seconds| retry_delay(2, Some(Duration::from_secs(seconds))).as_secs();
    assert_eq!([1, 30, u64::MAX].map(asked), [4, 30, 3600]);
}
