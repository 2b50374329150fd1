//! The bounded time axis, and each callsite's points on it.
//!
//! A period ends when it has had its share of the work or of the time, so a loop that lasts a
//! millisecond gets as many points as one that lasts a week. When the axis is full, neighbours
//! merge.

use gpumem_record::{BySource, MAX_PERIODS, Period, Point};

/// A longer gap between allocations counts as this long, so that a wait does not fill the axis.
const LONGEST_GAP_NS: u64 = 1_000_000_000;

#[derive(Debug)]
pub(crate) struct Clock {
    pub periods: Vec<Period>,
    events_per_period: u64,
    ns_per_period: u64,
    last_event_ns: Option<u64>,
}

impl Default for Clock {
    fn default() -> Self {
        Self {
            periods: vec![Period::default()],
            events_per_period: 1,
            ns_per_period: u64::MAX,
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

    /// Counts allocations. If this merged the periods, every history must be [`halve`]d.
    #[must_use]
    #[inline]
    pub fn tick(&mut self, now_ns: u64, events: u32, steps: BySource<u64>) -> bool {
        let last = &self.periods[self.periods.len() - 1];
        let ended = last.events >= self.events_per_period || last.busy_ns >= self.ns_per_period;
        let merged = ended && self.periods.len() == MAX_PERIODS;
        if merged {
            self.merge_neighbours();
        }
        if ended {
            self.periods.push(Period::default());
        }
        let gap = self.last_event_ns.replace(now_ns).map_or(0, |last| now_ns.saturating_sub(last));
        if let Some(period) = self.periods.last_mut() {
            period.events += u64::from(events);
            period.busy_ns += gap.min(LONGEST_GAP_NS);
            period.end_ns = now_ns;
            period.steps = steps;
        }
        merged
    }

    #[cold]
    fn merge_neighbours(&mut self) {
        let join = |a: Period, b: &Period| Period {
            events: a.events + b.events,
            busy_ns: a.busy_ns + b.busy_ns,
            ..*b
        };
        let whole = self.periods.iter().fold(Period::default(), join);
        self.periods = self.periods.chunks_exact(2).map(|pair| join(pair[0], &pair[1])).collect();
        let count = self.periods.len() as u64;
        self.events_per_period = whole.events / count;
        // Twice the average, so that jitter alone does not end periods early.
        self.ns_per_period = (2 * whole.busy_ns / count).max(1_000_000);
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

/// Follows a merge of the clock's periods.
pub(crate) fn halve(history: &mut Vec<Point>) {
    history.iter_mut().for_each(|point| point.period /= 2);
    gpumem_record::thin(history, 1, 0);
}
