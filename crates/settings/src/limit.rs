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

/// What happens when a request would pass a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnLimit {
    Fail,
    Warn,
    Abort,
}

impl Limit {
    /// The limit on something of this size, which it never exceeds.
    pub fn bytes_of(self, whole_bytes: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.min(whole_bytes),
            Self::Percent(percent) => ((whole_bytes as f64 * percent / 100.0) as u64).max(1),
        }
    }
}

impl DeviceLimit {
    /// The limit of a device, whose ordinal is `None` if CUDA does not show it to the process.
    pub fn of(&self, ordinal: Option<u32>) -> Option<Limit> {
        match self {
            Self::Every(limit) => Some(*limit),
            Self::ByOrdinal(limits) => limits.get(&ordinal?).copied(),
        }
    }
}

/// The ordinal that CUDA would give the device with NVML's `index` and `uuid`, given the value of
/// `CUDA_VISIBLE_DEVICES`. It takes both to list devices in the order of their buses.
pub fn cuda_ordinal(visible: Option<&str>, index: Option<u32>, uuid: &[u8]) -> Option<u32> {
    let Some(visible) = visible else { return index };
    let names_it = |entry: &str| {
        entry.parse().map_or(
            matches!(entry.get(..4), Some("GPU-" | "MIG-")) && uuid.starts_with(entry.as_bytes()),
            |own| Some(own) == index,
        )
    };
    visible.split(',').map(str::trim).position(names_it).map(|ordinal| ordinal as u32)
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
    fn ordinals_follow_the_visible_devices() {
        let ordinal = |visible| cuda_ordinal(visible, Some(2), b"GPU-ab12-cd");
        assert_eq!(
            [None, Some("3, 2"), Some("GPU-ab12"), Some("0,1"), Some("")].map(ordinal),
            [Some(2), Some(1), Some(0), None, None]
        );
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
