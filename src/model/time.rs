//! Instants and lengths of time, in milliseconds.

use std::{fmt, ops, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An instant, in milliseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Time(pub i64);

/// A length of time, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duration(pub i64);

impl Time {
    pub const NEVER: Self = Self(i64::MAX);

    pub fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    /// Reads the start of a stretch of time as people type it: a time, a date in UTC, or how long
    /// before `now`.
    pub fn parse_start(text: &str, now: Self) -> Result<Self, String> {
        let text = text.trim();
        if let Ok(ago) = text.parse::<Duration>() {
            return Ok(now - ago);
        }
        let advice = |why| format!("{why}, a date such as 2026-03-01, or a duration such as 2h");
        Self::of_date(text).map_or_else(|| text.parse().map_err(advice), Ok)
    }

    /// As [`Self::parse_start`], but a date stands for its end, so that the same one twice is that
    /// day.
    pub fn parse_end(text: &str, now: Self) -> Result<Self, String> {
        match Self::of_date(text.trim()) {
            Some(midnight) => Ok(midnight + Duration::days(1)),
            None => Self::parse_start(text, now),
        }
    }

    fn of_date(text: &str) -> Option<Self> {
        format!("{text}T00:00:00Z").parse().ok()
    }

    pub fn seconds(self) -> i64 {
        self.0.div_euclid(1000)
    }
}

impl ops::Add<Duration> for Time {
    type Output = Self;

    fn add(self, length: Duration) -> Self {
        Self(self.0.saturating_add(length.0))
    }
}

impl ops::Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, length: Duration) -> Self {
        Self(self.0.saturating_sub(length.0))
    }
}

impl ops::Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration(self.0.saturating_sub(earlier.0))
    }
}

/// RFC 3339, in UTC.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(timestamp) => write!(f, "{timestamp:.3}"),
            Err(_) => write!(f, "{} ms after 1970", self.0),
        }
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let timestamp: jiff::Timestamp = text
            .parse()
            .map_err(|_| format!("{text:?} is not a time such as 2026-03-01T09:30:00Z"))?;
        // Rounds down, also before 1970.
        Ok(Self(timestamp.as_nanosecond().div_euclid(1_000_000) as i64))
    }
}

/// Serializes a [`Time`] as RFC 3339 text, for `#[serde(with)]` where people read the JSON.
pub mod rfc3339 {
    use super::{Deserialize, Deserializer, Serializer, Time, de};

    pub fn serialize<S: Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(time)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// Each unit's name and its length in milliseconds, longest first.
const UNITS: [(&str, i64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

impl Duration {
    pub const PARTS_PER_WINDOW: i64 = 64;
    pub const LONGEST: Self = Self::days(3650);

    /// A sliding window is kept as sums over this much each, so that a check costs the same however
    /// many calls it holds. A sum leaves with its latest call: never early, and late by at most
    /// this.
    pub const fn one_part(self) -> Self {
        Self(self.0 / Self::PARTS_PER_WINDOW)
    }

    pub const fn seconds(count: i64) -> Self {
        Self(count * 1000)
    }

    pub const fn minutes(count: i64) -> Self {
        Self::seconds(count * 60)
    }

    pub const fn days(count: i64) -> Self {
        Self::minutes(count * 24 * 60)
    }
}

impl From<Duration> for std::time::Duration {
    fn from(length: Duration) -> Self {
        Self::from_millis(length.0.try_into().unwrap_or(0))
    }
}

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unit_start = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
        let (count, unit) = text.split_at(unit_start);
        let factor = UNITS.iter().find(|(name, _)| *name == unit).map(|(_, factor)| *factor);
        let (Ok(count), Some(factor)) = (count.parse::<i64>(), factor) else {
            return Err(format!(
                "{text:?} is not a duration such as \"500ms\", \"90s\", \"15m\", \"24h\" or \"7d\""
            ));
        };
        let length = Self(count.saturating_mul(factor));
        if length.0 <= 0 || length > Self::LONGEST {
            let longest = Self::LONGEST;
            return Err(format!("the duration {text:?} must be above zero and at most {longest}"));
        }
        Ok(length)
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, factor) =
            UNITS.into_iter().find(|(_, factor)| self.0 % factor == 0).unwrap_or(("ms", 1));
        write!(f, "{}{unit}", self.0 / factor)
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Duration;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a duration with its unit, such as \"90s\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print_alike() {
        for (text, millis) in [
            ("500ms", 500),
            ("90s", 90_000),
            ("15m", 900_000),
            ("25h", 90_000_000),
            ("7d", 604_800_000),
        ] {
            assert_eq!(text.parse(), Ok(Duration(millis)));
            assert_eq!(Duration(millis).to_string(), text);
        }
    }

    #[test]
    fn durations_without_a_unit_or_a_sane_size_are_refused() {
        for text in ["", "60", "s", "0s", "-5s", "1.5h", "15 m", "15M", "99999999999999999d", "٣s"]
        {
            assert!(text.parse::<Duration>().is_err(), "{text}");
        }
    }
}
