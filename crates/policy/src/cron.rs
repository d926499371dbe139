//! Schedules of five fields, read as Argo CD's cron library reads them.

use std::str::FromStr;

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// How far ahead a match is looked for. 29 February can be eight years away.
const HORIZON_YEARS: i16 = 8;

/// Why a text is not a schedule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleError {
    /// It has too few or too many fields.
    #[error("write five fields: minute, hour, day of month, month and day of week")]
    FieldCount,
    /// A part of a field is malformed or out of range.
    #[error(
        "{part:?} is no {field}: write *, N, N-M or one of them with /STEP, from {min} to {max}"
    )]
    Field {
        /// What was written.
        part: String,
        /// The field's name.
        field: &'static str,
        /// Its lowest value.
        min: u8,
        /// Its highest value.
        max: u8,
    },
    /// The zone is not in the IANA database.
    #[error("{0:?} is not a time zone; write a name such as Europe/Oslo")]
    TimeZone(String),
}

/// The minutes at which something recurs: in UTC, or in the zone of a `CRON_TZ=` prefix.
#[derive(Clone, Debug)]
pub struct Schedule {
    minutes: Values,
    hours: Values,
    days: Values,
    months: Values,
    weekdays: Values,
    pub(crate) zone: Option<TimeZone>,
}

impl FromStr for Schedule {
    type Err = ScheduleError;

    fn from_str(text: &str) -> Result<Self, ScheduleError> {
        let mut fields: Vec<_> = text.split_whitespace().collect();
        let prefix = fields
            .first()
            .and_then(|first| first.strip_prefix("CRON_TZ=").or_else(|| first.strip_prefix("TZ=")));
        let zone = prefix.map(time_zone).transpose()?;
        fields.drain(..usize::from(zone.is_some()));
        let [minutes, hours, days, months, weekdays] = fields[..] else {
            return Err(ScheduleError::FieldCount);
        };
        let month_names = "jan feb mar apr may jun jul aug sep oct nov dec";
        let field = |name, min, max, words| Field { name, min, max, words };
        Ok(Self {
            minutes: field("minute", 0, 59, "").read(minutes)?,
            hours: field("hour", 0, 23, "").read(hours)?,
            days: field("day of month", 1, 31, "").read(days)?,
            months: field("month", 1, 12, month_names).read(months)?,
            weekdays: field("day of week", 0, 6, "sun mon tue wed thu fri sat").read(weekdays)?,
            zone,
        })
    }
}

/// The zone with this IANA name. An empty name means UTC, and so does a Pod's `Local`.
pub(crate) fn time_zone(name: &str) -> Result<TimeZone, ScheduleError> {
    if matches!(name, "" | "Local") {
        return Ok(TimeZone::UTC);
    }
    TimeZone::get(name).map_err(|_| ScheduleError::TimeZone(name.into()))
}

impl Schedule {
    /// The first match that is later than `after`, if there is any.
    pub fn next_after(&self, after: Timestamp) -> Option<Timestamp> {
        let zone = self.zone.clone().unwrap_or(TimeZone::UTC);
        let minute = after.as_second().div_euclid(60) + 1;
        let mut from = Timestamp::from_second(minute * 60).ok()?;
        loop {
            let offset = zone.to_offset(from);
            let found = offset.to_timestamp(self.first_from(offset.to_datetime(from))?).ok()?;
            match zone.following(from).next() {
                Some(change) if change.timestamp() <= found => from = change.timestamp(),
                _ => return Some(found),
            }
        }
    }

    fn first_from(&self, from: DateTime) -> Option<DateTime> {
        let days = std::iter::successors(Some(from.date()), |day| day.tomorrow().ok());
        let days = days.take_while(|day| day.year() <= from.year() + HORIZON_YEARS);
        days.filter(|&day| self.has_day(day)).find_map(|day| {
            let passed = from.duration_since(day.into()).max(SignedDuration::ZERO).as_mins();
            let times = (passed..24 * 60).map(|minute| ((minute / 60) as i8, (minute % 60) as i8));
            let mut times = times.filter(|&(h, m)| self.hours.has(h) && self.minutes.has(m));
            times.next().map(|(hour, minute)| day.at(hour, minute, 0, 0))
        })
    }

    /// When both day fields are restricted, either is enough.
    fn has_day(&self, day: Date) -> bool {
        let by_date = self.days.has(day.day());
        let by_weekday = self.weekdays.has(day.weekday().to_sunday_zero_offset());
        let needs_both = self.days.has_star || self.weekdays.has_star;
        self.months.has(day.month())
            && if needs_both { by_date && by_weekday } else { by_date || by_weekday }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Values {
    bits: u64,
    has_star: bool,
}

impl Values {
    fn has(self, value: i8) -> bool {
        self.bits >> value & 1 == 1
    }
}

struct Field {
    name: &'static str,
    min: u8,
    max: u8,
    /// Names for the values from `min` on.
    words: &'static str,
}

impl Field {
    fn read(&self, text: &str) -> Result<Values, ScheduleError> {
        let Self { name: field, min, max, .. } = *self;
        let mut values = Values::default();
        for part in text.split(',').filter(|part| !part.is_empty()) {
            let error = || ScheduleError::Field { part: part.into(), field, min, max };
            let more = self.range(part).ok_or_else(error)?;
            values.bits |= more.bits;
            values.has_star |= more.has_star;
        }
        Ok(values)
    }

    fn range(&self, part: &str) -> Option<Values> {
        let (span, step) = part.split_once('/').map_or((part, None), |(a, b)| (a, Some(b)));
        let is_star = matches!(span, "*" | "?");
        let (low, high) = match span.split_once('-') {
            _ if is_star => (self.min, self.max),
            Some((low, high)) => (self.value(low)?, self.value(high)?),
            None if step.is_some() => (self.value(span)?, self.max),
            None => (self.value(span)?, self.value(span)?),
        };
        let step = step.map_or(Some(1), |step| step.parse().ok().filter(|&step| step > 0))?;
        let bits = (low..=high).step_by(step).fold(0, |bits, value| bits | 1 << value);
        (low <= high).then_some(Values { bits, has_star: is_star && step == 1 })
    }

    fn value(&self, text: &str) -> Option<u8> {
        let mut named = self.words.split_whitespace().zip(self.min..);
        let by_name = named.find(|(word, _)| word.eq_ignore_ascii_case(text));
        let value = by_name.map(|(_, value)| value).or_else(|| text.parse().ok())?;
        (self.min..=self.max).contains(&value).then_some(value)
    }
}
