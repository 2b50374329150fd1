//! When no hole fits, the pool can take more memory or move idle pages. Taking is cheap and makes
//! the reserve creep. Moving waits for the device, and a step that repeats would pay for it every
//! time. So the reserve stays just above the peak until a miss is seen to recur.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashSet;

/// The reserve may pass the peak by these bytes, and by one part in [`SLACK_PART`].
const SLACK_BYTES: u64 = 32 << 20;
const SLACK_PART: u64 = 8;
/// Lanes that are still busy, and misses that recur, may take it to this many times the peak.
const BUSY_TIMES_PEAK: u64 = 2;
const REPEATING_TIMES_PEAK: u64 = 3;
const MAX_MISSES: usize = 4096;

#[derive(Default)]
pub struct Appetite {
    peak_bytes: u64,
    /// A byte for each of the last eight requests.
    recent: u64,
    misses: HashSet<(u64, u64), FixedState>,
    pub repeats: bool,
}

impl Appetite {
    #[inline]
    pub fn note_served(&mut self, bytes: u64, live_bytes: u64) {
        self.recent = self.recent << 8 | FixedState::default().hash_one(bytes) >> 56;
        self.peak_bytes = self.peak_bytes.max(live_bytes);
    }

    /// Notes a request that idle memory could not serve as it lay, and that makes `live_bytes`.
    pub fn note_miss(&mut self, live_bytes: u64) {
        if self.misses.len() == MAX_MISSES {
            self.misses.clear();
        }
        self.repeats |= !self.misses.insert((self.recent, live_bytes));
    }

    /// The reserve that the pool may reach while it has idle memory. `withheld_bytes` are free, but
    /// other lanes are not done with them.
    pub fn allowance_bytes(&self, live_bytes: u64, withheld_bytes: u64) -> u64 {
        let peak_bytes = self.peak_bytes.max(live_bytes);
        let usual_bytes = peak_bytes + peak_bytes / SLACK_PART + withheld_bytes;
        SLACK_BYTES
            + match self.repeats {
                true => REPEATING_TIMES_PEAK * peak_bytes,
                false => usual_bytes.min(BUSY_TIMES_PEAK * peak_bytes),
            }
    }
}
