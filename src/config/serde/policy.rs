//! A policy as a name, a map of one entry, a line of text, or a YAML tag.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, EnumAccess, Error as _, IgnoredAny, IntoDeserializer};
use serde::de::{MapAccess, VariantAccess, Visitor};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::duration::Period;
use super::scalar::{Count, Name, spelled, value_of};
use crate::config::policy::Policy;

const NAMES: &[&str] = &[
    "abort",
    "abort_with_report",
    "caller_runs",
    "discard",
    "discard_oldest",
    "new_thread",
    "wait",
];

/// The policy of this name, if it needs no value.
fn plain(name: &str) -> Option<Policy> {
    match name {
        "abort" => Some(Policy::Abort),
        "abort_with_report" => Some(Policy::AbortWithReport),
        "caller_runs" => Some(Policy::CallerRuns),
        "discard" => Some(Policy::Discard),
        "discard_oldest" => Some(Policy::DiscardOldest),
        _ => None,
    }
}

/// Writes `"caller_runs"`, `{ "wait": "250ms" }` or `{ "new_thread": { "limit": 4 } }`. `Custom`
/// is an error.
impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        // Maps rather than variants, for which YAML would write tags that other readers refuse.
        match self {
            Self::Abort => output.serialize_str("abort"),
            Self::AbortWithReport => output.serialize_str("abort_with_report"),
            Self::CallerRuns => output.serialize_str("caller_runs"),
            Self::Discard => output.serialize_str("discard"),
            Self::DiscardOldest => output.serialize_str("discard_oldest"),
            Self::NewThread { limit } => {
                output.collect_map([("new_thread", BTreeMap::from([("limit", limit)]))])
            }
            Self::Wait(timeout) => output.collect_map([("wait", Period(*timeout))]),
            Self::Custom(_) => {
                Err(S::Error::custom("a custom policy is code, and cannot be written"))
            }
        }
    }
}

/// Reads any policy but `Custom`: `"caller_runs"`, `{ "wait": "250ms" }` or `"wait 250ms"`,
/// `{ "new_thread": { "limit": 4 } }` or `"new_thread 4"`. Names ignore letter case, `_` and `-`.
impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(PolicyVisitor)
    }
}

struct PolicyVisitor;

impl<'de> Visitor<'de> for PolicyVisitor {
    type Value = Policy;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a policy such as "caller_runs" or "wait 250ms""#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Policy, E> {
        if let Some((name, value)) = name_and_value(text, &["new_thread", "wait"]) {
            return ValueFor(name).deserialize(value.into_deserializer());
        }
        let name = Name::Variant(NAMES).visit_str(text)?;
        plain(name).ok_or_else(|| {
            let example = if name == "wait" { "250ms" } else { "4" };
            E::custom(format_args!(r#"`{name}` needs a value, as in "{name} {example}""#))
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Policy, A::Error> {
        let name = map.next_key_seed(Name::Variant(NAMES))?;
        let name = name.ok_or_else(|| A::Error::invalid_length(0, &self))?;
        let policy = map.next_value_seed(ValueFor(name))?;
        match map.next_key::<IgnoredAny>()? {
            None => Ok(policy),
            Some(_) => Err(A::Error::custom("only one policy may be given")),
        }
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Policy, A::Error> {
        let (name, value) = tagged.variant_seed(Name::Variant(NAMES))?;
        value.newtype_variant_seed(ValueFor(name))
    }
}

/// Splits `wait 250ms`, `wait: 250ms`, `wait=250ms` or `wait(250ms)`, for one of `names`.
fn name_and_value<'a>(text: &'a str, names: &[&'static str]) -> Option<(&'static str, &'a str)> {
    let is_separator = |c: char| c.is_whitespace() || ":=()".contains(c);
    text.match_indices(is_separator).find_map(|(at, _)| {
        let (name, value) = (spelled(&text[..at], names)?, text[at..].trim_matches(is_separator));
        (!value.is_empty()).then_some((name, value))
    })
}

/// Reads what follows the name of this policy.
struct ValueFor(&'static str);

impl<'de> DeserializeSeed<'de> for ValueFor {
    type Value = Policy;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Policy, D::Error> {
        /// An empty table, which is how TOML writes "no value".
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = "no value")]
        struct Empty {}

        match plain(self.0) {
            Some(policy) => Option::<Empty>::deserialize(input).map(|_| policy),
            None if self.0 == "wait" => Ok(Policy::Wait(Period::deserialize(input)?.0)),
            None => Ok(Policy::NewThread { limit: input.deserialize_any(ThreadLimit)?.0 }),
        }
    }
}

/// Reads `{ limit = 4 }`, `"limit = 4"`, or the number alone.
struct ThreadLimit;

impl<'de> Visitor<'de> for ThreadLimit {
    type Value = Count<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a limit, such as { limit = 4 }")
    }

    fn visit_u64<E: de::Error>(self, limit: u64) -> Result<Self::Value, E> {
        Count::deserialize(limit.into_deserializer())
    }

    fn visit_i64<E: de::Error>(self, limit: i64) -> Result<Self::Value, E> {
        Count::deserialize(limit.into_deserializer())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        let limit = name_and_value(text, &["limit"]).map_or(text, |(_, value)| value);
        Count::deserialize(limit.into_deserializer())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut limit = None;
        while let Some(field) = map.next_key_seed(Name::Field(&["limit"]))? {
            if limit.replace(value_of(field, &mut map)?).is_some() {
                return Err(A::Error::duplicate_field(field));
            }
        }
        limit.ok_or_else(|| A::Error::missing_field("limit"))
    }
}
