//! A rate in words, in the units that the run supports.

use crate::rate::{Rate, Repeat};
use crate::words::size;

/// A rise must be seen for this long before it is projected over minutes.
const PROJECTED_SECONDS: f64 = 10.0;

#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub bytes: f64,
    pub unit: &'static str,
}

impl Pace {
    /// The program's own unit, if it has one.
    pub fn in_work(rate: &Rate) -> Option<Self> {
        let by_repeat = rate.bytes_per_repeat.map(|(bytes, unit)| match unit {
            Repeat::Epoch => Self { bytes, unit: "epoch" },
            Repeat::Repeat => Self { bytes, unit: "repeat" },
        });
        by_repeat.or(rate.bytes_per_step.map(|bytes| Self { bytes, unit: "step" }))
    }

    /// A short rise is given by the second, and only for want of anything better.
    pub fn in_time(rate: &Rate) -> Option<Self> {
        let bytes = rate.bytes_per_minute?;
        match rate.seconds >= PROJECTED_SECONDS {
            true => Some(Self { bytes, unit: "minute" }),
            false => Self::in_work(rate)
                .is_none()
                .then_some(Self { bytes: bytes / 60.0, unit: "second" }),
        }
    }

    pub fn text(self) -> String {
        let article = if self.unit == "epoch" { "an" } else { "a" };
        format!("{} {article} {}", size(self.bytes), self.unit)
    }
}
