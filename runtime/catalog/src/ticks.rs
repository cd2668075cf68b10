//! When a schedule fires, for timers and for the windows of provisioned concurrency.
//!
//! The cron crate finds the next time of day on a clock that is never put forward or back. This adapts it to Fission's
//! weekdays, to its rule for the two day fields, and to time zones: a time that daylight saving skips does not fire,
//! and one that comes twice fires twice.

use std::time::Duration;

use chrono::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use meitner_crds::schedule::{Calendar, Field, Schedule};

const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// A schedule, ready to give its next time.
pub enum Ticks {
    /// Fires at an interval.
    Every(Duration),
    /// Fires whenever one of the schedules does.
    Calendar(Vec<cron::Schedule>, TimeZone),
}

impl Ticks {
    /// Prepares a schedule. One that names no time zone counts in the process's own.
    pub fn new(schedule: Schedule) -> Self {
        match schedule {
            Schedule::Every(interval) => Self::Every(interval),
            Schedule::Calendar(calendar) => {
                Self::Calendar(alternatives(&calendar), calendar.zone.unwrap_or_else(TimeZone::system))
            }
        }
    }

    /// The first tick after `time`. There is none if it never fires, as on the 30th of February.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let mut from = Timestamp::from_second(time.as_second()).ok()?;
        let (schedules, zone) = match self {
            Self::Every(interval) => return from.checked_add(*interval).ok(),
            Self::Calendar(schedules, zone) => (schedules, zone),
        };
        loop {
            let earliest = from.checked_add(SECOND).ok()?;
            let offset = i64::from(zone.to_offset(earliest).seconds());
            let clock = DateTime::from_timestamp(from.as_second() + offset, 0)?;
            let next = schedules.iter().filter_map(|schedule| schedule.after(&clock).next()).min()?;
            let next = Timestamp::from_second(next.timestamp() - offset).ok()?;
            match zone.following(earliest).next().map(|change| change.timestamp()) {
                Some(change) if change <= next => from = change - SECOND,
                _ => return Some(next),
            }
        }
    }
}

/// The cron crate's form of a calendar. Where both day fields are given either may fit, which takes two schedules.
fn alternatives(calendar: &Calendar) -> Vec<cron::Schedule> {
    let list =
        |field: &Field, shift: u8| Vec::from_iter(field.values.iter().map(|it| (it + shift).to_string())).join(",");
    let time = [&calendar.seconds, &calendar.minutes, &calendar.hours].map(|field| list(field, 0)).join(" ");
    let days = list(&calendar.days, 0);
    let months = list(&calendar.months, 0);
    let weekdays = list(&calendar.weekdays, 1);
    let dates = if calendar.days.is_wildcard || calendar.weekdays.is_wildcard {
        vec![format!("{days} {months} {weekdays}")]
    } else {
        vec![format!("{days} {months} *"), format!("* {months} {weekdays}")]
    };
    dates.iter().map(|date| format!("{time} {date}").parse().expect("each field is a list in range")).collect()
}

#[cfg(test)]
mod tests {
    use std::iter::successors;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FIELD: &str = r"(\*|\?|[0-9]{1,2}|[0-9]{1,2}-[0-9]{1,2}|[0-9]{20}|JAN|sun|-|é)(/[0-9]{0,2})?(,[0-9]{1,2})?";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_schedule_is_refused_or_moves_forward(
            zone in "(TZ=(UTC|Australia/Lord_Howe|America/Santiago|é|) )?",
            fields in prop_oneof![
                prop::collection::vec(prop_oneof![3 => Just("*".to_owned()), 2 => FIELD], 4..8),
                r"@(every|daily|é)( [0-9.]{0,22}(ns|s|h|é){0,2})?".prop_map(|text| vec![text]),
            ],
            second in 0..4_000_000_000_i64,
        ) {
            let now = Timestamp::from_second(second).unwrap();
            if let Ok(schedule) = (zone + &fields.join(" ")).parse::<Schedule>() {
                prop_assert!(Ticks::new(schedule).after(now).is_none_or(|next| next > now));
            }
        }
    }

    fn ticks(schedule: &str, from: Timestamp) -> Option<impl Iterator<Item = Timestamp>> {
        let ticks = Ticks::new(schedule.parse().ok()?);
        Some(successors(Some(from), move |time| ticks.after(*time)).skip(1))
    }

    #[test]
    fn fire_times_are_those_of_robfig_cron() {
        let cases = Vec::from_iter(include_str!("ticks.tsv").lines().filter(|line| !line.starts_with('#')));
        assert!(cases.len() >= 500);
        let differs = |case: &&str| {
            let [schedule, from, expected] = Vec::from_iter(case.split('\t'))[..] else { panic!("{case}") };
            let from = Timestamp::from_second(from.parse().unwrap()).unwrap();
            let delays = |ticks: &mut dyn Iterator<Item = Timestamp>| {
                Vec::from_iter(ticks.take(6).map(|tick| (tick.as_second() - from.as_second()).to_string())).join(",")
            };
            ticks(schedule, from).map_or("invalid".into(), |mut ticks| delays(&mut ticks)) != expected
        };
        // robfig/cron walks by whole hours. It misses 03:45 to 03:59 on the day when Chatham's clocks jump from 02:45,
        // and fires on a wrong day when Santiago's skip midnight.
        let its_mistakes = [
            "CRON_TZ=Pacific/Chatham 59 */3,*/10 * */1 ?",
            "CRON_TZ=America/Santiago 15,45 2 */9,*/9,4 */1 ?",
            "CRON_TZ=Pacific/Chatham 15,45 3-3 * ? ?",
        ];
        let different = cases.into_iter().filter(differs).filter_map(|case| case.split('\t').next());
        assert_eq!(Vec::from_iter(different), its_mistakes);
    }

    fn first(schedule: &str, from: &str, count: usize) -> Vec<String> {
        ticks(schedule, from.parse().unwrap()).unwrap().take(count).map(|tick| tick.to_string()).collect()
    }

    #[test]
    fn nothing_fires_after_the_end_of_the_calendar() {
        for schedule in ["TZ=Europe/Berlin * * * * * *", "@every 87600h"] {
            assert_eq!(Ticks::new(schedule.parse().unwrap()).after(Timestamp::MAX), None);
        }
    }

    #[test]
    fn a_jump_off_the_hour_or_at_midnight_moves_no_tick() {
        assert_eq!(first("TZ=Pacific/Chatham 45 3 * * *", "2023-09-23T12:00Z", 1), ["2023-09-23T14:00:00Z"]);
        assert_eq!(first("TZ=America/Santiago 45 2 10,19 * *", "2022-09-11T01:00Z", 1), ["2022-09-19T05:45:00Z"]);
    }

    #[test]
    fn daylight_saving_skips_one_time_and_repeats_another() {
        let first = |from, count| first("TZ=Europe/Berlin 30 2 * * *", from, count);
        assert_eq!(first("2027-03-27T00:00Z", 2), ["2027-03-27T01:30:00Z", "2027-03-29T00:30:00Z"]);
        assert_eq!(first("2027-10-31T00:00Z", 2), ["2027-10-31T00:30:00Z", "2027-10-31T01:30:00Z"]);
    }
}
