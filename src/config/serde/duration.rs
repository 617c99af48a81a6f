//! Durations as text, such as `"1m 30s"`.

use std::fmt;
use std::time::Duration;

use jiff::fmt::friendly::{SpanParser, SpanPrinter};
use jiff::{Span, SpanRelativeTo};
use serde::de::{self, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How long something lasts. `Duration::MAX` is `"forever"`, and not `"off"`, which could mean zero.
pub(super) struct Period(pub(super) Duration);

/// A time limit. `Duration::MAX` is `"off"`.
pub(super) struct Limit(pub(super) Duration);

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Form::Period).map(Self)
    }
}

impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Form::Limit).map(Self)
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        Form::Period.write(self.0, output)
    }
}

impl Serialize for Limit {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        Form::Limit.write(self.0, output)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Period,
    Limit,
}

impl Form {
    fn word_for_max(self) -> &'static str {
        match self {
            Self::Period => "forever",
            Self::Limit => "off",
        }
    }

    fn write<S: Serializer>(self, duration: Duration, output: S) -> Result<S::Ok, S::Error> {
        if duration == Duration::MAX {
            return output.serialize_str(self.word_for_max());
        }
        output.serialize_str(&SpanPrinter::new().unsigned_duration_to_string(&duration))
    }
}

impl Visitor<'_> for Form {
    type Value = Duration;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#"a duration such as "250ms" or "1h 30m", or "{}""#, self.word_for_max())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
        match text.trim().to_ascii_lowercase().as_str() {
            "0" => Ok(Duration::ZERO),
            word if word == "forever" || word == self.word_for_max() => Ok(Duration::MAX),
            units => parse(units).ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self)),
        }
    }

    /// YAML 1.1 reads a bare `off` as false.
    fn visit_bool<E: de::Error>(self, is_on: bool) -> Result<Duration, E> {
        match (self, is_on) {
            (Self::Limit, false) => Ok(Duration::MAX),
            _ => Err(E::invalid_type(Unexpected::Bool(is_on), &self)),
        }
    }

    /// Only zero needs no unit.
    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Duration, E> {
        match number {
            0 => Ok(Duration::ZERO),
            _ => Err(E::invalid_type(Unexpected::Unsigned(number), &self)),
        }
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Duration, E> {
        match number {
            0 => Ok(Duration::ZERO),
            _ => Err(E::invalid_type(Unexpected::Signed(number), &self)),
        }
    }
}

fn parse(text: &str) -> Option<Duration> {
    // jiff takes a comma for a decimal point, but "1,500ms" may as well mean 1500.
    if text.split(',').skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
        return None;
    }
    // The first parser covers the whole range of `Duration`. The second knows days and ISO 8601.
    SpanParser::new().parse_unsigned_duration(text).ok().or_else(|| {
        let span: Span = text.parse().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    })
}
