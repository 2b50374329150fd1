//! Where a run shows that it came round to the same work again.

use std::collections::BTreeSet;

use gpumem_record::{Caller, Space};

use crate::group::Group;
use crate::growth::{MIN_REPEATS, SET_UP_SECONDS};
use crate::purpose::Purpose;
use crate::site::Site;
use crate::subject::Subject;

/// A rise that outlasts set-up spans enough of these.
const NVIDIA_REPEAT_NS: u64 = (SET_UP_SECONDS * 1e9) as u64 / MIN_REPEATS as u64;

impl Subject<'_> {
    /// For each period, whether it may belong to a later repeat than the one before it, for memory
    /// of a purpose from `sites`. Any allocation of data may. But one call can set up thousands of
    /// things, so that takes a new step, or another line that ran in between.
    pub fn repeats(&self, purpose: Purpose, space: Space, sites: &[Site]) -> Vec<bool> {
        let periods = &self.record.periods;
        let own: BTreeSet<_> = sites.iter().map(Site::culprit).collect();
        let other_ran = |period: usize| {
            !own.is_empty() && self.active_lines[period].iter().any(|line| !own.contains(line))
        };
        let begins = |period: usize| {
            let (before, now) = (&periods[period.saturating_sub(1)], &periods[period]);
            before.steps != now.steps
                || match purpose {
                    Purpose::Data => true,
                    Purpose::Buffer => self.step_source.is_none(),
                    Purpose::FrameworkSetUp => other_ran(period),
                    // The driver loads each kernel on the host as some line first uses it.
                    Purpose::NvidiaSetUp => {
                        before.end_ns / NVIDIA_REPEAT_NS != now.end_ns / NVIDIA_REPEAT_NS
                            || space != Space::Host && other_ran(period)
                    }
                }
        };
        (0..periods.len()).map(begins).collect()
    }

    /// The same for pages that are written for the first time. One call that fills an array writes
    /// them one by one too, but it soon ends, and allocates nothing meanwhile.
    pub fn repeats_of_writing(&self) -> Vec<bool> {
        let repeats = self.repeats(Purpose::NvidiaSetUp, Space::Host, &[]);
        let lines = repeats.into_iter().zip(&self.active_lines);
        lines.map(|(is_later, lines)| is_later || !lines.is_empty()).collect()
    }

    /// Whether a line allocated in enough repeats, after warm-up, for a leak there to show.
    pub fn is_repeated(&self, group: &Group) -> bool {
        let first = self.phases.first().map_or(0, |phase| phase.first);
        let is_active = |period: &usize| group.series.0[*period].events > 0;
        if (first..group.series.0.len()).filter(is_active).count() < MIN_REPEATS {
            return false;
        }
        let busiest = group.sites.iter().max_by_key(|site| site.history.len());
        let is_set_up = busiest.is_some_and(|site| site.purpose() == Purpose::FrameworkSetUp);
        let purpose = if is_set_up { Purpose::FrameworkSetUp } else { Purpose::Data };
        let repeats = self.repeats(purpose, group.space, &group.sites);
        let mut is_new = true;
        let counts = |period: &usize| {
            is_new |= repeats[*period];
            is_active(period) && std::mem::take(&mut is_new)
        };
        (first..repeats.len()).filter(counts).count() >= MIN_REPEATS
    }
}

/// Whether a callsite shows that its line was running.
pub(crate) fn shows_line(site: &Site) -> bool {
    !site.stack.warm_up
        && !site.is_inferred
        && site.stack.tags.caller != Caller::Inferred
        && site.blamed.is_some_and(|frame| frame.is_users())
}
