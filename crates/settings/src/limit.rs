//! The grammar of the `*_LIMIT` variables.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::size;

/// Anything smaller is taken for a forgotten unit.
const SMALLEST_LIMIT_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Bytes(u64),
    Percent(f64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum DeviceLimit {
    Every(Limit),
    ByOrdinal(BTreeMap<u32, Limit>),
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(number) = text.trim().strip_suffix('%') {
            return match size::decimal(number)? {
                percent if percent > 0.0 && percent <= 100.0 => Ok(Self::Percent(percent)),
                _ => Err("a percentage must be above 0 and at most 100".into()),
            };
        }
        match size::parse(text)? {
            ..SMALLEST_LIMIT_BYTES => Err("under 1 MiB, so its unit is probably missing".into()),
            bytes => Ok(Self::Bytes(bytes)),
        }
    }
}

impl FromStr for DeviceLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.contains('=') {
            return text.parse().map(Self::Every);
        }
        let mut limits = BTreeMap::new();
        for entry in text.split(',').filter(|entry| !entry.trim().is_empty()) {
            let (device, limit) = entry.split_once('=').ok_or("each entry must be DEVICE=SIZE")?;
            let device = device.trim().parse().map_err(|_| "a device is named by its number")?;
            if limits.insert(device, limit.parse()?).is_some() {
                return Err(format!("device {device} is named twice"));
            }
        }
        Ok(Self::ByOrdinal(limits))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms() {
        assert_eq!("50 %".parse(), Ok(DeviceLimit::Every(Limit::Percent(50.0))));
        let both = [(0, Limit::Bytes(8 << 30)), (1, Limit::Percent(25.0))];
        assert_eq!("0=8GiB, 1=25%".parse(), Ok(DeviceLimit::ByOrdinal(both.into())));
    }

    #[test]
    fn near_misses_name_their_cause() {
        for (text, cause) in [
            ("4096", "unit"),
            ("0", "unit"),
            ("120%", "at most 100"),
            ("0=8G,4G", "DEVICE=SIZE"),
            ("gpu0=8G", "number"),
            ("0=8G,0=4G", "twice"),
        ] {
            assert!(text.parse::<DeviceLimit>().unwrap_err().contains(cause), "{text}");
        }
    }
}
