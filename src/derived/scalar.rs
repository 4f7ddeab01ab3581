//! Amounts and times.

use std::ops;

use serde::{Deserialize, Serialize};

use crate::{
    json::{Json, Number},
    model::Time,
};

/// Cedar's `decimal` has four places.
const SCALE: i128 = 10_000;

/// An exact amount in ten-thousandths, wide enough for any sum of Cedar's numbers.
/// Stored in this form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Amount(i128);

impl Amount {
    /// Reads a number, or a decimal in a string. The error says what to send in its place.
    pub fn read(value: &Json, is_whole: bool, allow_negative: bool) -> Result<Self, &'static str> {
        let number = value.as_amount().ok_or("must be a number, such as 12 or \"12.50\"")?;
        if number.is_negative() && !allow_negative {
            return Err("must be zero or more");
        }
        if is_whole {
            let whole = number.scaled(0).ok_or("must be a whole number of at most 18 digits")?;
            return Ok(Self(i128::from(whole) * SCALE));
        }
        let too_fine = "must have at most 4 decimal places, and at most 14 digits before them";
        Ok(Self(number.scaled(4).ok_or(too_fine)?.into()))
    }

    /// Reads a total, which may be of any size that a sum can reach.
    pub fn of_total(value: &Json) -> Option<Self> {
        value.as_amount()?.scaled_wide(4).filter(|scaled| *scaled >= 0).map(Self)
    }

    /// Whether Cedar can hold it, as a `Long` or else as a `decimal`.
    pub fn fits(self, is_whole: bool) -> bool {
        i64::try_from(if is_whole { self.0 / SCALE } else { self.0 }).is_ok()
    }

    /// The nearest `Long`. A total with a fraction, from before its history became whole, is
    /// rounded up.
    pub fn whole(self) -> i64 {
        saturate(self.0 / SCALE + i128::from(self.0 % SCALE > 0))
    }

    /// The nearest `decimal`, as Cedar reads it.
    pub fn decimal_text(self) -> String {
        let scaled = saturate(self.0);
        let sign = if scaled < 0 { "-" } else { "" };
        let magnitude = i128::from(scaled).abs();
        format!("{sign}{}.{:04}", magnitude / SCALE, magnitude % SCALE)
    }

    pub fn to_json(self) -> Json {
        Number::parse(&format!("{}e-4", self.0)).map_or(Json::Null, Json::Number)
    }
}

fn saturate(wide: i128) -> i64 {
    wide.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

impl ops::Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

/// Reads RFC 3339, and none of ISO 8601's other forms. A zone's name in brackets could contradict
/// the offset.
pub fn read_time(value: &Json) -> Result<Time, &'static str> {
    let has_form = |text: &&str| {
        let is_at = |index: usize, separator: u8| text.as_bytes().get(index) == Some(&separator);
        is_at(4, b'-') && is_at(13, b':') && is_at(16, b':') && !text.contains(['[', ','])
    };
    let time = value.as_str().filter(has_form).and_then(|text| text.parse::<Time>().ok());
    // Cedar has no year before 0.
    time.filter(|time| *time >= Time::from_seconds(-62_167_219_200))
        .ok_or("must be an RFC 3339 time with an offset, such as \"2026-03-01T09:30:00Z\"")
}
