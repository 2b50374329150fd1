//! Which batch to try next. An answer is always a batch that was seen to fit.

use gpumem_report::view::Trial;

/// The search ends within one part in this many of a batch that failed.
const FAILED_PART: u64 = 20;
/// Or within one part in this many of what a run that fitted predicts.
const PREDICTED_PART: u64 = 40;
/// Without a prediction, a batch is multiplied or divided by this.
const BLIND_FACTOR: u64 = 4;
const MAX_RUNS: u32 = 16;

#[derive(Debug, PartialEq)]
pub enum Next {
    Try(u64),
    Found(u64),
    OutOfRuns(u64),
    /// A larger batch than this took no more memory.
    NoLarger(u64),
    NoneFits,
}

#[derive(Default)]
pub struct Search {
    /// The largest batch that fitted, or zero, and its peak.
    fitted: u64,
    peak_bytes: u64,
    /// The smallest that did not.
    failed: Option<u64>,
    failures: u32,
    runs: u32,
}

impl Search {
    pub fn next(&mut self, batch: u64, trial: &Trial) -> Next {
        self.runs += 1;
        if !trial.fits {
            (self.failed, self.failures) = (Some(batch), self.failures + 1);
        } else if self.fitted > 0 && batch >= 2 * self.fitted && trial.peak_bytes <= self.peak_bytes
        {
            return Next::NoLarger(self.fitted);
        } else {
            (self.fitted, self.peak_bytes) = (batch, trial.peak_bytes);
        }
        let (low, high) = (self.fitted, self.failed.unwrap_or(u64::MAX));
        let is_near = |other: u64, part: u64| other.saturating_sub(low) <= low / part;
        let is_full = trial.fits && trial.largest.is_some_and(|own| is_near(own, PREDICTED_PART));
        match () {
            _ if low == 0 && (high == 1 || self.runs == MAX_RUNS) => Next::NoneFits,
            _ if low > 0 && (is_full || is_near(high - 1, FAILED_PART)) => Next::Found(low),
            _ if self.runs == MAX_RUNS => Next::OutOfRuns(low),
            _ => {
                let predicted = trial.largest.filter(|own| (low + 1..high).contains(own));
                Next::Try(predicted.unwrap_or_else(|| self.guess()).clamp(low + 1, high - 1))
            }
        }
    }

    /// A prediction that fails is usually near, so the first steps down from it are short.
    fn guess(&self) -> u64 {
        match self.failed {
            None => self.fitted.saturating_mul(BLIND_FACTOR),
            Some(high) if self.fitted == 0 => high / BLIND_FACTOR,
            Some(high) => {
                let stride =
                    (high / (FAILED_PART + 1)).saturating_mul(1 << (2 * self.failures - 2));
                high.saturating_sub(stride).max(self.fitted.midpoint(high))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `predict` is given each batch that fits. Returns the answer and the number of runs.
    fn search(truth: u64, examples: u64, predict: impl Fn(u64) -> Option<u64>) -> (Next, u32) {
        let (mut search, mut batch) = (Search::default(), 8);
        loop {
            let (peak_bytes, fits) = (batch.min(examples), batch.min(examples) <= truth);
            let largest = predict(batch).filter(|_| fits);
            match search.next(batch, &Trial { fits, peak_bytes, largest, report: String::new() }) {
                Next::Try(other) => batch = other,
                answer => return (answer, search.runs),
            }
        }
    }

    #[test]
    fn the_answer_fits_and_is_within_a_twentieth_whatever_is_predicted() {
        for truth in (1..300).chain([1000, 4097, 50_000]) {
            for (error, most_runs) in [(Some(1.0), 6), (Some(1.03), 6), (Some(3.0), 16), (None, 16)]
            {
                let predict = |_| error.map(|factor| (truth as f64 * factor) as u64);
                let (Next::Found(batch), runs) = search(truth, u64::MAX, predict) else {
                    panic!("no answer for {truth} with {error:?}")
                };
                assert!((truth - truth / 20..=truth).contains(&batch), "{batch} for {truth}");
                assert!(runs <= most_runs, "{runs} runs for {truth} with {error:?}");
            }
        }
    }

    #[test]
    fn it_ends_when_nothing_fits_or_the_batch_has_no_effect() {
        assert_eq!(search(0, u64::MAX, |_| None), (Next::NoneFits, 3));
        assert_eq!(search(900, 100, |_| None).0, Next::NoLarger(128));
        assert_eq!(search(200, u64::MAX, |_| Some(200)), (Next::Found(200), 2));
    }
}
