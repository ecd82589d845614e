//! The serialized forms that cannot be derived. They are the command's JSON: fields may be added, and never renamed.

use std::time::Duration;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Loss, Mode};

impl Serialize for Error {
    /// As its `code` and its `message`.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Error", 2)?;
        fields.serialize_field("code", self.code())?;
        fields.serialize_field("message", &self.to_string())?;
        fields.end()
    }
}

impl Serialize for Loss {
    /// As its code.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}

/// A mode as two fields that are always there, so that a reader need not test for one.
#[derive(Serialize, Deserialize)]
pub(crate) struct ModeFields {
    mode: String,
    permits: Option<Permits>,
}

#[derive(Serialize, Deserialize)]
struct Permits {
    taken: u32,
    of: u32,
}

impl From<Mode> for ModeFields {
    fn from(mode: Mode) -> Self {
        let permits = if let Mode::Permits { taken, of } = mode { Some(Permits { taken, of }) } else { None };
        Self { mode: mode.name().to_owned(), permits }
    }
}

impl TryFrom<ModeFields> for Mode {
    type Error = &'static str;

    fn try_from(fields: ModeFields) -> Result<Self, Self::Error> {
        let permits = fields.permits.map(|Permits { taken, of }| Self::Permits { taken, of });
        let mut modes = [Self::Exclusive, Self::Shared].into_iter().chain(permits);
        modes
            .find(|mode| mode.name() == fields.mode)
            .ok_or("`mode` must be exclusive, shared, or permits with `permits`")
    }
}

fn whole_millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

pub(crate) mod millis {
    use super::*;

    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        whole_millis(*duration).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        u64::deserialize(deserializer).map(Duration::from_millis)
    }
}

pub(crate) mod optional_millis {
    use super::*;

    pub fn serialize<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
        duration.map(whole_millis).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(Duration::from_millis))
    }
}

pub(crate) mod rfc3339 {
    use std::time::SystemTime;

    use super::*;

    pub fn serialize<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis(*time))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
