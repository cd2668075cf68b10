//! A Repository that follows another.

use std::time::Duration;

use super::*;
use crate::feedback::{CommitState, unpromoted};
use crate::promotion::Followed;

/// A Repository that allows a follower, and one that follows it with these settings.
fn pair(manual: bool, window: &str) -> (Bench, Bench) {
    let mut staging = Bench::new();
    staging.repository().spec.followers = vec!["n/shop".into()];
    let mut production = Bench::new();
    let follow = json!({"namespace": "staging", "repository": "shop", "manual": manual, "window": window});
    production.repository().spec.follow = serde_json::from_value(follow).unwrap();
    (staging, production)
}

impl Bench {
    /// Looks at the followed Repository, and fetches the commit that is promoted.
    fn follow(&mut self, staging: &Self) -> &mut Self {
        let live = staging.world.live().cloned().zip(staging.world.live_bundle().cloned());
        self.world.followed = Some(Followed { repository: staging.world.track.repository().clone(), live });
        match self.settle().world.commit() {
            Some(commit) => self.push_bundle(&commit, staging.commits[&commit].clone()),
            None => self,
        }
    }
}

#[test]
fn only_what_is_live_there_is_taken_and_only_while_that_is_allowed() {
    let (mut staging, mut production) = pair(false, "");
    assert_eq!(production.follow(&staging).ready().0, "AwaitingPromotion");
    production.follow(staging.push("one", &["a"])).follow(staging.push("two", &["unloadable"]));
    staging.repository().spec.followers.clear();
    assert_eq!(production.follow(staging.push("three", &["a"])).ready().0, "FollowRefused");
    assert_eq!(production.switches, ["one"]);
}

#[test]
fn a_commit_that_may_still_be_rolled_back_there_is_not_taken() {
    let (mut staging, mut production) = pair(false, "");
    staging.repository().spec.auto_rollback = Some(Default::default());
    assert!(production.follow(staging.push("one", &["a"])).switches.is_empty());
    production.world.now += Duration::from_secs(300);
    assert_eq!(production.follow(&staging).switches, ["one"]);
}

#[test]
fn a_commit_that_failed_its_watch_there_is_not_taken_though_it_stays_live() {
    let (mut staging, mut production) = pair(false, "");
    staging.repository().spec.auto_rollback = Some(Default::default());
    let report = staging.push("one", &["a"]).release("shop-1").runtime.as_mut().unwrap();
    (report.requests, report.errors) = (100, 50);
    production.world.now += Duration::from_secs(300);
    assert!(production.follow(staging.settle()).switches.is_empty());
}

#[test]
fn a_person_promotes_one_commit_and_not_the_next() {
    let (mut staging, mut production) = pair(true, "");
    production.follow(staging.push("one", &["a"]));
    production.annotate(names::PROMOTE, Some("one")).follow(&staging);
    production.follow(staging.push("two", &["a"])).follow(staging.push("three", &["a"]));
    assert_eq!(production.ready().1, "shop-1 at one is serving; three waits for `meitner promote`");
    let on_forge = Vec::from_iter(unpromoted(production.repository()).into_iter().map(|(id, (state, _))| (id, state)));
    assert_eq!(on_forge, [("two".to_owned(), CommitState::Cancelled), ("three".to_owned(), CommitState::Pending)]);
}

#[test]
fn a_commit_waits_for_the_window() {
    let (mut staging, mut production) = pair(false, "* 9-16 * * *");
    assert_eq!(production.follow(staging.push("one", &["a"])).ready().1, "one waits for the window `* 9-16 * * *`");
    production.world.now += Duration::from_hours(9);
    assert_eq!(production.follow(&staging).switches, ["one"]);
    let (_, mut mistaken) = pair(false, "9-16");
    assert!(mistaken.follow(&staging).ready().1.starts_with("follow.window is not valid"));
}
