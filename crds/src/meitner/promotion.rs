//! How a Repository follows another, and how its status shows what it has taken from there.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schedule::{Field, Schedule};
use crate::{PinnedSource, Repository, RuntimeImages, is_default};

/// Deploys the commit that is live in another Repository, with the archives that were built there.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Follow {
    /// The other Repository's namespace.
    pub namespace: String,
    /// Its name. Its `followers` must list this Repository.
    pub repository: String,
    /// Each commit waits for `meitner promote`.
    #[serde(skip_serializing_if = "is_default")]
    pub manual: bool,
    /// The minutes in which a commit may be taken, as five cron fields, such as `* 9-16 * * mon-thu`. They count in UTC, unless `TZ=` and a zone come first.
    #[serde(skip_serializing_if = "is_default")]
    pub window: String,
}

impl Follow {
    /// The other Repository, as `namespace/name`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.namespace, self.repository)
    }

    /// Whether `now` is in the window, as any time is with none. The error says why the window cannot be read.
    pub fn is_open(&self, now: Timestamp) -> Result<bool, String> {
        if self.window.is_empty() {
            return Ok(true);
        }
        let schedule = self.window.parse::<Schedule>().map_err(|error| error.to_string())?;
        let Schedule::Calendar(calendar) = schedule else { return Err("it takes cron fields, not @every".into()) };
        let time = now.to_zoned(calendar.zone.clone().unwrap_or(TimeZone::UTC));
        let has = |field: &Field, value: i8| field.values.contains(&value.unsigned_abs());
        let is_day = has(&calendar.days, time.day());
        let is_weekday = has(&calendar.weekdays, time.weekday().to_sunday_zero_offset());
        let needs_both = calendar.days.is_wildcard || calendar.weekdays.is_wildcard;
        let is_date = if needs_both { is_day && is_weekday } else { is_day || is_weekday };
        let is_time = has(&calendar.hours, time.hour()) && has(&calendar.minutes, time.minute());
        Ok(is_date && is_time && has(&calendar.months, time.month()))
    }
}

/// What a Repository has taken from the one that it follows, and what waits.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PromotionStatus {
    /// The commit to deploy. Writing this field is the promotion.
    #[serde(skip_serializing_if = "is_default")]
    pub promoted: Option<Promoted>,
    /// The commit that is live there, while it waits for `meitner promote` or for the window.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting: String,
    /// The last commit that waited and was never promoted.
    #[serde(skip_serializing_if = "is_default")]
    pub skipped: String,
    /// What was promoted last, or what waits and for what.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
}

/// A commit that was promoted, with all that decided its builds.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Promoted {
    /// The commit's id.
    pub commit: String,
    /// The Repository that it was taken from, as `namespace/name`.
    pub from: String,
    /// The name of the Repository that built it, which is the first of a chain.
    pub built_by: String,
    /// The digest of what that Repository's builds were granted.
    #[serde(skip_serializing_if = "is_default")]
    pub build_context: String,
    /// The commits that sources from other repositories were pinned to.
    #[serde(skip_serializing_if = "is_default")]
    pub sources: Vec<PinnedSource>,
    /// The images that its built-in runtimes had.
    #[serde(skip_serializing_if = "is_default")]
    pub runtimes: BTreeMap<String, RuntimeImages>,
}

impl Repository {
    /// The commit that it has last taken from the Repository that it follows now.
    pub fn promoted(&self) -> Option<&Promoted> {
        let follow = self.spec.follow.as_ref()?;
        self.status.as_ref()?.promotion.as_ref()?.promoted.as_ref().filter(|promoted| promoted.from == follow.name())
    }

    /// Whether it follows another Repository, and has taken no commit from there yet.
    pub fn awaits_first_promotion(&self) -> bool {
        self.spec.follow.is_some() && self.promoted().is_none()
    }

    /// Whether its `followers` list that Repository.
    pub fn allows_follower(&self, follower: &Self) -> bool {
        let namespace = follower.metadata.namespace.as_deref().unwrap_or_default();
        let name = follower.metadata.name.as_deref().unwrap_or_default();
        self.spec.followers.contains(&format!("{namespace}/{name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_open_in_the_minutes_that_it_matches_in_its_zone() {
        let is_open = |window: &str, time: &str| {
            Follow { window: window.into(), ..Follow::default() }.is_open(time.parse().unwrap())
        };
        // 1 January 2026 is a Thursday.
        assert_eq!(is_open("* 9-16 * * mon-thu", "2026-01-01T16:59:59Z"), Ok(true));
        assert_eq!(is_open("* 9-16 * * mon-thu", "2026-01-01T17:00:00Z"), Ok(false));
        assert_eq!(is_open("* 9-16 * * mon-thu", "2026-01-02T12:00:00Z"), Ok(false));
        assert_eq!(is_open("TZ=Europe/Berlin * 9-16 * * *", "2026-01-01T08:00:00Z"), Ok(true));
        assert_eq!(is_open("* * 2 * mon", "2026-01-02T12:00:00Z"), Ok(true));
        assert!(is_open("@every 1h", "2026-01-01T00:00:00Z").unwrap_err().contains("cron fields"));
    }
}
