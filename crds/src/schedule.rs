//! The grammar of a TimeTrigger's schedule, which is that of robfig/cron 3 with optional seconds.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;

use crate::duration;

const MAX_BYTES: usize = 1024;
const MAX_INTERVAL: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub enum Schedule {
    /// Whole seconds, and at least one.
    Every(Duration),
    Calendar(Box<Calendar>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Calendar {
    /// Absent for the process's own.
    pub zone: Option<TimeZone>,
    pub seconds: Field,
    pub minutes: Field,
    pub hours: Field,
    pub days: Field,
    pub months: Field,
    /// Sunday is 0.
    pub weekdays: Field,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Field {
    pub values: BTreeSet<u8>,
    /// Written as `*` or `?`. Where neither day field is, a day needs to match only one of them.
    pub is_wildcard: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSchedule(String);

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

fn parse(text: &str) -> Result<Schedule, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("the schedule is over {MAX_BYTES} bytes"));
    }
    let (zone, text) = match text.strip_prefix("TZ=").or_else(|| text.strip_prefix("CRON_TZ=")) {
        Some(rest) => {
            let (name, rest) = rest.split_once(' ').unwrap_or((rest, ""));
            (time_zone(name)?, rest.trim())
        }
        None => (None, text),
    };
    if let Some(interval) = text.strip_prefix("@every ") {
        let interval = duration::parse(interval.trim()).map_err(|error| error.to_string())?;
        if interval > MAX_INTERVAL {
            return Err("the interval is over ten years".into());
        }
        return Ok(Schedule::Every(Duration::from_secs(interval.as_secs().max(1))));
    }
    let mut fields = Vec::from_iter(spell_out(text)?.split_whitespace());
    if fields.len() == 5 {
        fields.insert(0, "0");
    }
    let [seconds, minutes, hours, days, months, weekdays] = fields[..] else {
        return Err(format!("a schedule has 5 fields, or 6 with seconds first, and this has {}", fields.len()));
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

fn time_zone(name: &str) -> Result<Option<TimeZone>, String> {
    match name {
        "Local" => Ok(None),
        "" => Ok(Some(TimeZone::UTC)),
        _ => TimeZone::get(name).map(Some).map_err(|_| format!("{name:?} is not a time zone such as Europe/Berlin")),
    }
}

fn spell_out(text: &str) -> Result<&str, String> {
    Ok(match text {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        _ if text.starts_with('@') => {
            return Err(format!("{text:?} is none of @yearly, @monthly, @weekly, @daily, @hourly and @every 30m"));
        }
        _ => text,
    })
}

impl Unit {
    fn field(&self, text: &str) -> Result<Field, String> {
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
                return Err(format!("the range {range} runs backwards; write it as two"));
            }
            let step = step.map_or(Some(1), |step| step.parse().ok().filter(|step| *step > 0));
            let step = step.ok_or_else(|| format!("the step in {part} must be a number above 0"))?;
            field.values.extend((first..=last).step_by(step));
            field.is_wildcard |= is_wildcard && step == 1;
        }
        if field.values.is_empty() { Err(format!("{text:?} names no {}", self.name)) } else { Ok(field) }
    }

    fn value(&self, text: &str) -> Result<u8, String> {
        let named = (self.least..).zip(self.words).find(|(_, word)| word.eq_ignore_ascii_case(text));
        let value = named.map(|(value, _)| value).or_else(|| text.parse().ok());
        value
            .filter(|value| (self.least..=self.most).contains(value))
            .ok_or_else(|| format!("{text:?} is not a {}, which runs from {} to {}", self.name, self.least, self.most))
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
