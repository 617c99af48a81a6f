//! The lanes, as a map from each one's name to its settings.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::scalar::{Optional, value_of};
use crate::config::live::Config;

/// A lane's name is the user's own text, and is kept as it is written.
pub(super) struct Lanes(pub(super) BTreeMap<String, Config>);

impl<'de> Deserialize<'de> for Lanes {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(LanesVisitor).map(Self)
    }
}

struct LanesVisitor;

impl<'de> Visitor<'de> for LanesVisitor {
    type Value = BTreeMap<String, Config>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map from each lane's name to its settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut lanes = BTreeMap::new();
        while let Some(name) = map.next_key::<String>()? {
            let quoted = format!("{name:?}");
            let lane = match value_of(&quoted, &mut map)? {
                Some(Optional(Some(lane))) => lane,
                Some(Optional(None)) => continue,
                // In YAML, a name with nothing after it is a null.
                None => Config::default(),
            };
            if lanes.insert(name, lane).is_some() {
                return Err(A::Error::custom(format_args!("duplicate lane {quoted}")));
            }
        }
        Ok(lanes)
    }
}
