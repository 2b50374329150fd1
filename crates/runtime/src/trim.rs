//! `GPUMEM_TRIM`: gives the allocator's free pages back to the kernel, from the service thread.

use gpumem_record::{Gauge, Space};
use gpumem_resource::host_limit;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{allocator, kernel, procfs};
use gpumem_tracker::{self as tracker, config};

use crate::resident::{self, Reader};

/// A process needs no trimmer until its live bytes reach this.
pub const START_BYTES: u64 = 32 << 20;
/// Retention is high once it has risen by this much since the last trim, and by a twentieth of what
/// is live.
const HIGH_BYTES: u64 = 16 << 20;
/// Trimming may cost one part in this many of the processor time that the program uses.
const COST_SHARE: u64 = 25;
/// It may save up this much, which also pays for the first trims.
const MAX_CREDIT_NS: i64 = 400_000_000;
const FIRST_CREDIT_NS: i64 = 20_000_000;
/// A program that uses less than this in a tick is at rest. It earns nothing, and would keep its pages
/// for good, so trimming may borrow as much as it may save up.
const RESTING_NS: u64 = 4_000_000;
/// The program pays about this to fault a page in again.
const REFAULT_NS_PER_PAGE: u64 = 1_000;

pub struct Trimmer {
    credit_ns: i64,
    processor_ns: u64,
    /// What is kept and cannot be trimmed, since it shares pages with live blocks.
    stuck_bytes: u64,
}

pub fn is_wanted() -> bool {
    config::get().is_some_and(|config| config.settings.trim)
}

impl Trimmer {
    /// `None` until the process is large enough to need one.
    pub fn if_due(inside: &ReentrancyGuard) -> Option<Self> {
        let is_large = || {
            tracker::with(inside, |own| own.accounts.live_bytes(Space::Host) >= START_BYTES)
                == Some(true)
        };
        (is_wanted() && is_large()).then_some(Self {
            credit_ns: FIRST_CREDIT_NS,
            processor_ns: 0,
            stuck_bytes: 0,
        })
    }

    pub fn tick(&mut self, inside: &ReentrancyGuard) {
        let levels = |gauges: [Gauge; 2]| {
            tracker::with(inside, |tracker| {
                gauges.map(|gauge| tracker.accounts.levels(Space::Host).get(gauge))
            })
            .unwrap_or_default()
        };
        let now_ns = kernel::processor_ns();
        let used_ns = now_ns.saturating_sub(std::mem::replace(&mut self.processor_ns, now_ns));
        self.credit_ns = (self.credit_ns + (used_ns / COST_SHARE) as i64).min(MAX_CREDIT_NS);
        let can_pay = self.credit_ns > if used_ns < RESTING_NS { -MAX_CREDIT_NS } else { 0 };
        let [kept_bytes, live_bytes] = levels([Gauge::Kept, Gauge::Live]);
        self.stuck_bytes = self.stuck_bytes.min(kept_bytes);
        if !can_pay || kept_bytes - self.stuck_bytes < HIGH_BYTES.max(live_bytes / 20) {
            return;
        }
        let began_ns = kernel::thread_processor_ns();
        // The gauge of what is kept may lag, so the kernel says what was freed.
        let anonymous_bytes = || procfs::resident().map(|resident| resident.anonymous_bytes);
        let before_bytes = anonymous_bytes();
        allocator::trim();
        let freed_bytes =
            before_bytes.zip(anonymous_bytes()).map_or(0, |(from, to)| from.saturating_sub(to));
        resident::read(inside, Reader::Service { is_busy: true });
        host_limit::read(inside);
        let [left_bytes, _] = levels([Gauge::Kept, Gauge::Live]);
        let refault_ns = freed_bytes / kernel::page_bytes() as u64 * REFAULT_NS_PER_PAGE;
        self.credit_ns -= (kernel::thread_processor_ns() - began_ns + refault_ns) as i64;
        // What the program has freed since the trim is not stuck.
        self.stuck_bytes = left_bytes.min(kept_bytes.saturating_sub(freed_bytes));
        tracker::with(inside, |tracker| tracker.coverage.trimmed_bytes += freed_bytes);
    }
}
