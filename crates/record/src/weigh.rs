//! Says, before a body is decoded, about how much memory it would take. One byte of MessagePack can
//! stand for a list or a string, each of which takes 24.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

const WORD_BYTES: u64 = 8;
const HEADER_BYTES: u64 = 24;

pub(crate) struct Weight(pub u64);

impl<'de> Deserialize<'de> for Weight {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(Self(WORD_BYTES))
    }
}

macro_rules! words {
    ($($method:ident($($value:ty)?))*) => {
        $(fn $method<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Weight {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a part of a record")
    }

    words!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_unit());

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(HEADER_BYTES + bytes.len() as u64))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(HEADER_BYTES + text.len() as u64))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let mut bytes = 0;
        while let Some(Self(item)) = items.next_element()? {
            bytes += item;
        }
        Ok(Self(bytes.max(HEADER_BYTES)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut bytes = 0;
        while let Some((Self(key), Self(value))) = entries.next_entry()? {
            bytes += key + value;
        }
        Ok(Self(bytes.max(HEADER_BYTES)))
    }
}
