//! Names, numbers and flags, in their own type or as text.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{EnumAccessDeserializer, MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeSeed, EnumAccess, Error as _, IntoDeserializer, MapAccess};
use serde::de::{SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::config::limits::Growth;
use crate::config::live::cpus;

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
    field: &str,
    map: &mut A,
) -> Result<T, A::Error> {
    // A seed runs inside the format's own call, which then adds the value's place in the text.
    struct Named<'a, T>(&'a str, PhantomData<T>);

    impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for Named<'_, T> {
        type Value = T;

        fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<T, D::Error> {
            T::deserialize(input).map_err(|error| {
                D::Error::custom(format_args!("{}: {}", self.0, error.to_string().trim_end()))
            })
        }
    }

    map.next_value_seed(Named(field, PhantomData))
}

/// A value, or else a null or a blank string, which name nothing. Deployment templates pass an empty
/// variable for one that is not set.
pub(super) struct Optional<T>(pub(super) Option<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Optional<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(OptionalVisitor(PhantomData)).map(Self)
    }
}

struct OptionalVisitor<T>(PhantomData<T>);

/// Methods of a visitor that leave a value to `T`.
macro_rules! pass_on {
    ($($visit:ident($value:ty)),*) => {$(
        fn $visit<E: de::Error>(self, value: $value) -> Result<Option<T>, E> {
            T::deserialize(value.into_deserializer()).map(Some)
        }
    )*};
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for OptionalVisitor<T> {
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
        input.deserialize_any(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Option<T>, E> {
        if text.trim().is_empty() {
            return Ok(None);
        }
        T::deserialize(text.into_deserializer()).map(Some)
    }

    pass_on!(visit_bool(bool), visit_f64(f64));
    pass_on!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Option<T>, A::Error> {
        T::deserialize(SeqAccessDeserializer::new(list)).map(Some)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Option<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(Some)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Option<T>, A::Error> {
        T::deserialize(EnumAccessDeserializer::new(tagged)).map(Some)
    }
}

/// The user's own text, unless it is null or blank. It asks the format for a string, so that YAML's
/// `1.10` stays as it is written.
pub(super) struct Text(pub(super) Option<String>);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_option(TextVisitor).map(Self)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text in quotes")
    }

    fn visit_none<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        input.deserialize_string(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok((!text.trim().is_empty()).then(|| text.to_owned()))
    }
}

/// `"queue_first"` or `"threads_first"`.
pub(super) struct Order(pub(super) Growth);

impl<'de> Deserialize<'de> for Order {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let name = input.deserialize_any(Name::Variant(&["queue_first", "threads_first"]))?;
        Ok(Self(if name == "queue_first" { Growth::QueueFirst } else { Growth::ThreadsFirst }))
    }
}

impl Serialize for Order {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(match self.0 {
            Growth::QueueFirst => "queue_first",
            Growth::ThreadsFirst => "threads_first",
        })
    }
}

/// A whole number: `4`, `4.0`, `"4"` or `"10_000"`.
pub(super) struct Count<T>(pub(super) T);

impl<'de, T: TryFrom<u64>> Deserialize<'de> for Count<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let count = input.deserialize_any(CountVisitor { takes_auto: false })?;
        let too_large = |_| D::Error::invalid_value(Unexpected::Unsigned(count), &"a smaller one");
        T::try_from(count).map(Self).map_err(too_large)
    }
}

/// A whole number of threads, or `"auto"` for the number of CPUs.
pub(super) struct Threads(pub(super) usize);

impl<'de> Deserialize<'de> for Threads {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let count = input.deserialize_any(CountVisitor { takes_auto: true })?;
        Count::deserialize(count.into_deserializer()).map(|Count(count)| Self(count))
    }
}

struct CountVisitor {
    takes_auto: bool,
}

impl Visitor<'_> for CountVisitor {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let or_auto = if self.takes_auto { r#", or "auto""# } else { "" };
        write!(f, "a whole number, 0 or more{or_auto}")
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
        if self.takes_auto && text.trim().eq_ignore_ascii_case("auto") {
            return Ok(cpus() as u64);
        }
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
