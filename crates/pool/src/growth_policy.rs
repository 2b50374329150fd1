//! When no hole fits, the pool can take more memory or move idle pages. Taking is cheap and makes
//! the reserve creep. Moving waits for the device, and a step that repeats would pay for it every
//! time. So the reserve stays just above the peak, except while a miss is seen to recur.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::Map;

/// The reserve may pass the peak by these bytes, and by one part in [`SLACK_PART`].
const SLACK_BYTES: u64 = 32 << 20;
const SLACK_PART: u64 = 8;
/// Lanes that are still busy, and misses that recur, may take it to this many times the peak.
const BUSY_TIMES_PEAK: u64 = 2;
const REPEATING_TIMES_PEAK: u64 = 3;
const MAX_MISSES: usize = 4096;

/// A place in a program's work: a byte for each of the eight requests before one, and the live
/// bytes that it makes.
type Place = (u64, u64);

#[derive(Default)]
pub struct GrowthPolicy {
    peak_bytes: u64,
    /// Time is counted in requests served.
    now: u64,
    recent: u64,
    /// When each miss last happened.
    misses: Map<Place, u64>,
    /// The last miss that recurred. The step repeats for as long as it keeps passing this place.
    landmark: Place,
    period: u64,
    repeats_until: u64,
}

impl GrowthPolicy {
    #[inline]
    pub fn note_served(&mut self, bytes: u64, live_bytes: u64) {
        if (self.recent, live_bytes) == self.landmark {
            self.repeats_until = self.now + 2 * self.period;
        }
        self.now += 1;
        self.recent = self.recent << 8 | FixedState::default().hash_one(bytes) >> 56;
        self.peak_bytes = self.peak_bytes.max(live_bytes);
    }

    /// Notes a request that idle memory could not serve as it lay, and that makes `live_bytes`.
    pub fn note_miss(&mut self, live_bytes: u64) {
        if self.misses.len() == MAX_MISSES {
            self.misses.clear();
        }
        let place = (self.recent, live_bytes);
        // A request that is only tried again has not recurred.
        if let Some(then) = self.misses.insert(place, self.now).filter(|&then| then < self.now) {
            (self.landmark, self.period) = (place, self.now - then);
            self.repeats_until = self.now + 2 * self.period;
        }
    }

    pub fn repeats(&self) -> bool {
        self.now < self.repeats_until
    }

    /// The reserve that the pool may reach while it has idle memory. `withheld_bytes` are free, but
    /// other lanes are not done with them.
    pub fn allowance_bytes(&self, live_bytes: u64, withheld_bytes: u64) -> u64 {
        let peak_bytes = self.peak_bytes.max(live_bytes);
        let usual_bytes = peak_bytes + peak_bytes / SLACK_PART + withheld_bytes;
        SLACK_BYTES
            + match self.repeats() {
                true => REPEATING_TIMES_PEAK * peak_bytes,
                false => usual_bytes.min(BUSY_TIMES_PEAK * peak_bytes),
            }
    }
}
