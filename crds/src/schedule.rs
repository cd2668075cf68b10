//! The grammar of a TimeTrigger's schedule, which is that of robfig/cron 3 with optional seconds.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;

use crate::duration;

const MAX_BYTES: usize = 1024;
const MAX_INTERVAL: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

/// When a TimeTrigger fires.
#[derive(Clone, Debug, PartialEq)]
pub enum Schedule {
    /// It fires at an interval of whole seconds, from one second to ten years.
    Every(Duration),
    /// It fires at the times that cron fields match.
    Calendar(Box<Calendar>),
}

/// The fields of a cron expression.
#[derive(Clone, Debug, PartialEq)]
pub struct Calendar {
    /// The time zone in which they count. It is absent for the process's own.
    pub zone: Option<TimeZone>,
    /// The seconds of the minute.
    pub seconds: Field,
    /// The minutes of the hour.
    pub minutes: Field,
    /// The hours of the day.
    pub hours: Field,
    /// The days of the month, from 1.
    pub days: Field,
    /// The months, from 1.
    pub months: Field,
    /// The days of the week. Sunday is 0.
    pub weekdays: Field,
}

/// One field of a cron expression.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Field {
    /// The values that match.
    pub values: BTreeSet<u8>,
    /// Whether it was written as `*` or `?`. Where neither day field is, a day needs to match only one of them.
    pub is_wildcard: bool,
}

/// What is wrong with a schedule's text.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error(transparent)]
pub struct InvalidSchedule(Mistake);

#[derive(Debug, PartialEq, thiserror::Error)]
enum Mistake {
    #[error("the schedule is over {MAX_BYTES} bytes")]
    TooLong,
    #[error(transparent)]
    Interval(#[from] duration::InvalidDuration),
    #[error("the interval is over ten years")]
    LongInterval,
    #[error("a schedule has 5 fields, or 6 with seconds first, and this has {0}")]
    FieldCount(usize),
    #[error("{0:?} is not a time zone such as Europe/Berlin")]
    Zone(String),
    #[error("{0:?} is none of @yearly, @monthly, @weekly, @daily, @hourly and @every 30m")]
    Descriptor(String),
    #[error("the range {0} runs backwards; write it as two")]
    Backwards(String),
    #[error("the step in {0} must be a number above 0")]
    Step(String),
    #[error("{text:?} names no {unit}")]
    NoValue { text: String, unit: &'static str },
    #[error("{text:?} is not a {unit}, which runs from {least} to {most}")]
    Value { text: String, unit: &'static str, least: u8, most: u8 },
}

/// The values that one field takes, and their names.
struct Unit {
    name: &'static str,
    least: u8,
    most: u8,
    words: &'static [&'static str],
}

const SECOND: Unit = Unit { name: "second", least: 0, most: 59, words: &[] };
const MINUTE: Unit = Unit { name: "minute", ..SECOND };
const HOUR: Unit = Unit { name: "hour", most: 23, ..SECOND };
const DAY: Unit = Unit { name: "day of the month", least: 1, most: 31, words: &[] };
const MONTH: Unit = Unit {
    name: "month",
    least: 1,
    most: 12,
    words: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
};
const WEEKDAY: Unit =
    Unit { name: "day of the week", least: 0, most: 6, words: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] };

impl FromStr for Schedule {
    type Err = InvalidSchedule;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text.trim()).map_err(InvalidSchedule)
    }
}

fn parse(text: &str) -> Result<Schedule, Mistake> {
    if text.len() > MAX_BYTES {
        return Err(Mistake::TooLong);
    }
    let (zone, text) = match text.strip_prefix("TZ=").or_else(|| text.strip_prefix("CRON_TZ=")) {
        Some(rest) => {
            let (name, rest) = rest.split_once(' ').unwrap_or((rest, ""));
            (time_zone(name)?, rest.trim())
        }
        None => (None, text),
    };
    if let Some(interval) = text.strip_prefix("@every ") {
        let interval = duration::parse(interval.trim())?;
        if interval > MAX_INTERVAL {
            return Err(Mistake::LongInterval);
        }
        return Ok(Schedule::Every(Duration::from_secs(interval.as_secs().max(1))));
    }
    let mut fields = Vec::from_iter(spell_out(text)?.split_whitespace());
    if fields.len() == 5 {
        fields.insert(0, "0");
    }
    let [seconds, minutes, hours, days, months, weekdays] = fields[..] else {
        return Err(Mistake::FieldCount(fields.len()));
    };
    Ok(Schedule::Calendar(Box::new(Calendar {
        zone,
        seconds: SECOND.field(seconds)?,
        minutes: MINUTE.field(minutes)?,
        hours: HOUR.field(hours)?,
        days: DAY.field(days)?,
        months: MONTH.field(months)?,
        weekdays: WEEKDAY.field(weekdays)?,
    })))
}

fn time_zone(name: &str) -> Result<Option<TimeZone>, Mistake> {
    match name {
        "Local" => Ok(None),
        "" => Ok(Some(TimeZone::UTC)),
        _ => TimeZone::get(name).map(Some).map_err(|_| Mistake::Zone(name.into())),
    }
}

fn spell_out(text: &str) -> Result<&str, Mistake> {
    Ok(match text {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        _ if text.starts_with('@') => {
            return Err(Mistake::Descriptor(text.into()));
        }
        _ => text,
    })
}

impl Unit {
    fn field(&self, text: &str) -> Result<Field, Mistake> {
        let mut field = Field::default();
        for part in text.split(',').filter(|part| !part.is_empty()) {
            let (range, step) = part.split_once('/').map_or((part, None), |(range, step)| (range, Some(step)));
            let is_wildcard = matches!(range, "*" | "?");
            let (first, last) = match range.split_once('-') {
                _ if is_wildcard => (self.least, self.most),
                Some((first, last)) => (self.value(first)?, self.value(last)?),
                None if step.is_some() => (self.value(range)?, self.most),
                None => (self.value(range)?, self.value(range)?),
            };
            if first > last {
                return Err(Mistake::Backwards(range.into()));
            }
            let step = step.map_or(Some(1), |step| step.parse().ok().filter(|step| *step > 0));
            let step = step.ok_or_else(|| Mistake::Step(part.into()))?;
            field.values.extend((first..=last).step_by(step));
            field.is_wildcard |= is_wildcard && step == 1;
        }
        if field.values.is_empty() { Err(Mistake::NoValue { text: text.into(), unit: self.name }) } else { Ok(field) }
    }

    fn value(&self, text: &str) -> Result<u8, Mistake> {
        let named = (self.least..).zip(self.words).find(|(_, word)| word.eq_ignore_ascii_case(text));
        let value = named.map(|(value, _)| value).or_else(|| text.parse().ok());
        value.filter(|value| (self.least..=self.most).contains(value)).ok_or_else(|| Mistake::Value {
            text: text.into(),
            unit: self.name,
            least: self.least,
            most: self.most,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("* * * *", "this has 4"),
            ("0 0 * * 7", "\"7\" is not a day of the week, which runs from 0 to 6"),
            ("0 22-2 * * *", "runs backwards"),
            ("*/0 * * * *", "above 0"),
            ("0 0 L * *", "\"L\" is not a day of the month"),
            ("TZ=Mars/Olympus @daily", "not a time zone"),
            ("TZ=UTC", "this has 0"),
            ("@reboot", "none of @yearly"),
            ("@every 1d", "not a duration"),
            ("@every 999999h", "ten years"),
            (", * * * *", "names no minute"),
        ] {
            let error = text.parse::<Schedule>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
