//! The bounded time axis, and each callsite's points on it.
//!
//! A period ends when it has had its share of the work, of the time or of the steps, so a loop that
//! lasts a millisecond gets as many points as one that lasts a week. When the axis is full, the
//! neighbours that have least of all three merge.

use gpumem_record::{BySource, MAX_PERIODS, Period, Point};

/// A longer gap between allocations counts as this long, so that a wait does not fill the axis.
const LONGEST_GAP_NS: u64 = 1_000_000_000;
const MERGED_PERIODS: usize = MAX_PERIODS / 2;

#[derive(Debug)]
pub(crate) struct Clock {
    pub periods: Vec<Period>,
    events_per_period: u64,
    ns_per_period: u64,
    steps_per_period: u64,
    /// The steps that had begun when the last period did.
    opening_steps: u64,
    last_event_ns: Option<u64>,
}

/// The period that each one has become part of.
pub(crate) struct Merger(Vec<u16>);

impl Default for Clock {
    fn default() -> Self {
        Self {
            periods: vec![Period::default()],
            events_per_period: 1,
            ns_per_period: u64::MAX,
            steps_per_period: 1,
            opening_steps: 0,
            last_event_ns: None,
        }
    }
}

impl Clock {
    #[inline]
    pub fn current(&self) -> u16 {
        (self.periods.len() - 1) as u16
    }

    /// Lets the time since the last allocation go uncounted.
    pub fn skip(&mut self, now_ns: u64) {
        self.last_event_ns = Some(now_ns);
    }

    /// Counts allocations. If this merged periods, every history must follow.
    #[must_use]
    #[inline]
    pub fn tick(
        &mut self,
        now_ns: u64,
        events: u32,
        steps: BySource<u64>,
        epochs: u64,
    ) -> Option<Merger> {
        let (last, all_steps) = (&self.periods[self.periods.len() - 1], steps.iter().sum::<u64>());
        let ended = last.events >= self.events_per_period
            || last.busy_ns >= self.ns_per_period
            || last.events > 0 && all_steps >= self.opening_steps + self.steps_per_period;
        let merger = (ended && self.periods.len() == MAX_PERIODS).then(|| self.merge());
        if ended {
            self.periods.push(Period::default());
            self.opening_steps = all_steps;
        }
        let gap = self.last_event_ns.replace(now_ns).map_or(0, |last| now_ns.saturating_sub(last));
        if let Some(period) = self.periods.last_mut() {
            period.events += u64::from(events);
            period.busy_ns += gap.min(LONGEST_GAP_NS);
            (period.end_ns, period.steps, period.epochs) = (now_ns, steps, epochs);
        }
        merger
    }

    #[cold]
    fn merge(&mut self) -> Merger {
        let amounts = self.periods.iter().scan(0, |before, period| {
            let steps = period.steps.iter().sum::<u64>().max(*before);
            Some([period.events, period.busy_ns, steps - std::mem::replace(before, steps)])
        });
        let plus = |a: [u64; 3], b: [u64; 3]| [0, 1, 2].map(|at| a[at] + b[at]);
        // Each stretch is its amounts, and how many of the old periods it has.
        let mut stretches: Vec<_> = amounts.map(|own| (own, 1)).collect();
        let whole = stretches.iter().map(|own| own.0).fold([0; 3], plus);
        let share = |own: [u64; 3]| (0..3).map(|at| own[at] as f64 / whole[at].max(1) as f64).sum();
        while stretches.len() > MERGED_PERIODS {
            let shares = stretches.windows(2).map(|pair| share(plus(pair[0].0, pair[1].0)));
            let least = shares.enumerate().min_by(|a, b| f64::total_cmp(&a.1, &b.1));
            let at = least.map_or(0, |(at, _)| at);
            let (amounts, count) = stretches.remove(at + 1);
            stretches[at] = (plus(stretches[at].0, amounts), stretches[at].1 + count);
        }
        let (old, mut merger) = (std::mem::take(&mut self.periods), Vec::new());
        for (index, ([events, busy_ns, _], count)) in (0..).zip(stretches) {
            merger.resize(merger.len() + count, index);
            self.periods.push(Period { events, busy_ns, ..old[merger.len() - 1] });
        }
        let [events, busy_ns, steps] = whole.map(|amount| amount / MERGED_PERIODS as u64);
        self.events_per_period = events;
        // Twice the average, so that jitter alone does not end periods early.
        (self.ns_per_period, self.steps_per_period) = ((2 * busy_ns).max(1_000_000), 2 * steps + 1);
        Merger(merger)
    }
}

/// Notes that a callsite's live bytes went from `before` to `after`, by `events` allocations.
#[inline(always)]
pub(crate) fn note(history: &mut Vec<Point>, period: u16, before: u64, after: u64, events: u32) {
    let point = Point {
        period,
        events,
        low_bytes: before.min(after),
        high_bytes: before.max(after),
        end_bytes: after,
    };
    match history.last_mut() {
        Some(last) if last.period == period => last.absorb(&point),
        _ => history.push(point),
    }
}

impl Merger {
    pub fn apply(&self, history: &mut Vec<Point>) {
        history.iter_mut().for_each(|point| point.period = self.0[usize::from(point.period)]);
        gpumem_record::thin(history, 1, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_loop_and_the_long_start_before_it_both_keep_periods() {
        let mut clock = Clock::default();
        for event in 0..200_000 {
            let _ = clock.tick(event * 50_000, 1, [0; 4], 0);
        }
        for step in 1..=5_000 {
            let _ = clock.tick(10_000_000_000 + step, 1, [0, 0, step, 0], 0);
        }
        let in_loop = clock.periods.iter().filter(|period| period.steps[2] > 0).count();
        let before = clock.periods.len() - in_loop;
        assert!(in_loop >= 20 && before >= 20, "{before} before the loop, and {in_loop} in it");
    }
}
