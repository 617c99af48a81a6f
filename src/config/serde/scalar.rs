//! Names, numbers and flags, in their own type or as text.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Error as _, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

/// The one of `names` that `text` spells, whatever its letter case and word separators.
pub(super) fn spelled(text: &str, names: &[&'static str]) -> Option<&'static str> {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        let is_separator = |c: char| c == '_' || c == '-' || c.is_whitespace();
        text.chars().filter(move |&c| !is_separator(c)).map(|c| c.to_ascii_lowercase())
    }
    names.iter().copied().find(|name| letters(name).eq(letters(text)))
}

/// Reads a name in any spelling, and gives the documented one.
pub(super) enum Name {
    Field(&'static [&'static str]),
    Variant(&'static [&'static str]),
}

impl<'de> DeserializeSeed<'de> for Name {
    type Value = &'static str;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<&'static str, D::Error> {
        input.deserialize_identifier(self)
    }
}

impl Visitor<'_> for Name {
    type Value = &'static str;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<&'static str, E> {
        match self {
            Self::Field(all) => spelled(text, all).ok_or_else(|| E::unknown_field(text, all)),
            Self::Variant(all) => spelled(text, all).ok_or_else(|| E::unknown_variant(text, all)),
        }
    }
}

/// Reads the value of `field`, and puts that name in an error. Not every format does.
pub(super) fn value_of<'de, T: Deserialize<'de>, A: MapAccess<'de>>(
    field: &'static str,
    map: &mut A,
) -> Result<T, A::Error> {
    // A seed runs inside the format's own call, which then adds the value's place in the text.
    struct Named<T>(&'static str, PhantomData<T>);

    impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for Named<T> {
        type Value = T;

        fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<T, D::Error> {
            T::deserialize(input).map_err(|error| {
                D::Error::custom(format_args!("{}: {}", self.0, error.to_string().trim_end()))
            })
        }
    }

    map.next_value_seed(Named(field, PhantomData))
}

/// A value or a null. Unlike `Option`, it can also be read from a plain map of strings.
pub(super) struct Nullable<T>(pub(super) Option<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Nullable<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_option(NullableVisitor(PhantomData)).map(Self)
    }
}

struct NullableVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for NullableVisitor<T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value or null")
    }

    fn visit_none<E: de::Error>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<Option<T>, D::Error> {
        T::deserialize(input).map(Some)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Option<T>, E> {
        self.visit_some(StrDeserializer::new(text))
    }
}

/// A whole number: `4`, `4.0`, `"4"` or `"10_000"`.
pub(super) struct Count<T>(pub(super) T);

impl<'de, T: TryFrom<u64>> Deserialize<'de> for Count<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let count = input.deserialize_any(CountVisitor)?;
        let too_large = |_| D::Error::invalid_value(Unexpected::Unsigned(count), &"a smaller one");
        T::try_from(count).map(Self).map_err(too_large)
    }
}

struct CountVisitor;

impl Visitor<'_> for CountVisitor {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number, 0 or more")
    }

    fn visit_u64<E: de::Error>(self, count: u64) -> Result<u64, E> {
        Ok(count)
    }

    fn visit_i64<E: de::Error>(self, count: i64) -> Result<u64, E> {
        u64::try_from(count).map_err(|_| E::invalid_value(Unexpected::Signed(count), &self))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<u64, E> {
        let count = number as u32;
        if f64::from(count) != number {
            return Err(E::invalid_type(Unexpected::Float(number), &self));
        }
        Ok(count.into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<u64, E> {
        let digits = text.trim().replace('_', "");
        digits.parse().map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
    }
}

/// `true` or `false`, or the usual words and digits for them.
pub(super) struct Flag(pub(super) bool);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(FlagVisitor).map(Self)
    }
}

struct FlagVisitor;

impl Visitor<'_> for FlagVisitor {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("true or false")
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<bool, E> {
        Ok(flag)
    }

    fn visit_u64<E: de::Error>(self, digit: u64) -> Result<bool, E> {
        self.visit_str(&digit.to_string())
    }

    fn visit_i64<E: de::Error>(self, digit: i64) -> Result<bool, E> {
        self.visit_str(&digit.to_string())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<bool, E> {
        match text.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }
}
