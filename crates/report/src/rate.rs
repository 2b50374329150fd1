//! How fast something grows, in the units that the run supports.

use gpumem_record::{Period, StepSource};

use crate::growth::Growth;

/// A shorter rise says more of the machine's mood than of the program, and gives no rate in time.
const TIMED_SECONDS: f64 = 1.0;

#[derive(Clone, Copy, Default)]
pub(crate) struct Rate {
    pub bytes_per_step: Option<f64>,
    pub bytes_per_repeat: Option<(f64, Repeat)>,
    pub bytes_per_minute: Option<f64>,
    /// How long the rise was seen to last.
    pub seconds: f64,
}

/// What comes round less often than a step.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Repeat {
    /// A pass over a dataset.
    Epoch,
    /// A fold, a request, a notebook's cell, or an epoch that TensorFlow did not see.
    Repeat,
}

impl Rate {
    pub fn of(growth: &Growth, periods: &[Period], source: Option<StepSource>) -> Self {
        let between = |[from, to]: [usize; 2], figure: &dyn Fn(&Period) -> u64| {
            figure(&periods[to]).saturating_sub(figure(&periods[from])) as f64
        };
        let steps = |span| between(span, &|own| source.map_or(0, |at| own.steps[at as usize]));
        let seconds = |span| between(span, &|own| own.end_ns) / 1e9;
        let per = |amount: f64| (amount > 0.0).then(|| growth.recent_bytes / amount);
        let repeat = growth.repeats.and_then(|repeats| {
            let gaps = (repeats.count - 1) as f64;
            let epochs = between(repeats.periods, &|own| own.epochs);
            let unit = if (epochs - gaps).abs() <= 1.0 { Repeat::Epoch } else { Repeat::Repeat };
            (steps(repeats.periods) != gaps).then_some((repeats.bytes_each, unit))
        });
        let lasted = seconds([*growth.periods.start(), *growth.periods.end()]);
        let minutes = seconds(growth.recent_periods) / 60.0;
        Self {
            bytes_per_step: per(steps(growth.recent_periods)),
            bytes_per_repeat: repeat,
            bytes_per_minute: per(minutes).filter(|_| lasted >= TIMED_SECONDS),
            seconds: lasted,
        }
    }

    /// Repeats are those of `self`, since two lines need not rise at the same ones.
    pub fn plus(self, other: Self) -> Self {
        let sum = |a: Option<f64>, b: Option<f64>| a.map(|a| a + b.unwrap_or(0.0)).or(b);
        let bytes_per_step = sum(self.bytes_per_step, other.bytes_per_step);
        let bytes_per_minute = sum(self.bytes_per_minute, other.bytes_per_minute);
        let factor = |sum: Option<f64>, own: Option<f64>| Some(sum? / own.filter(|&at| at > 0.0)?);
        let factor = factor(bytes_per_step, self.bytes_per_step)
            .or(factor(bytes_per_minute, self.bytes_per_minute));
        let repeat = self.bytes_per_repeat;
        Self {
            bytes_per_step,
            bytes_per_repeat: repeat.map(|(bytes, unit)| (bytes * factor.unwrap_or(1.0), unit)),
            bytes_per_minute,
            seconds: self.seconds.max(other.seconds),
        }
    }
}
