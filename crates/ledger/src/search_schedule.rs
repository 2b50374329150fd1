//! When to look for growth that deserves a search for holders, and when the program must wait.
//!
//! A look judges the ledger and costs little. It is due as a space passes marks that lie ever further
//! apart, when a callsite doubles, and when a space's floor has risen. So a job whose memory is level
//! has none. The program runs on meanwhile, unless it grows so fast that it might end first.

use gpumem_record::{Gauge, Space};

use crate::{Accounts, CallsiteId, Charge, Map};

/// Less is never reported as growth.
const FIRST_MARK_BYTES: u64 = 8 << 20;
const FIRST_STEP_BYTES: u64 = 4 << 20;
/// Each step between marks is longer than the last by one part in this many.
const STEP_GROWTH_PART: u64 = 3;
/// A floor is the least that was in use for this long, or for a hundred times what a look takes.
const FLOOR_NS: u64 = 250_000_000;
const FLOOR_SPACING: u64 = 100;
/// The program waits at most this long at a time, and in all this long and a hundredth of its run.
const LONGEST_WAIT_NS: u64 = 2_000_000_000;
const ALL_WAITS_NS: u64 = 3_000_000_000;
const WAITS_PART: u64 = 100;

#[derive(Debug)]
struct Marks {
    space: Space,
    look_bytes: u64,
    step_bytes: u64,
    /// The program waits from this level on, while a look is due or under way.
    wait_bytes: u64,
    /// The most that one line had gained when it was searched for.
    searched_bytes: u64,
    floor_bytes: u64,
    looked_floor_bytes: u64,
}

#[derive(Debug, Default)]
pub struct SearchSchedule {
    spaces: Vec<Marks>,
    /// The most that each large callsite has held, as a power of two.
    callsites: Map<u32, u32>,
    /// A callsite of each line that has been searched for, and what the line must gain for the next.
    lines: Vec<(u32, u64)>,
    is_due: bool,
    must_wait: bool,
    next_floor_ns: u64,
    look_ns: u64,
    waited_ns: u64,
    waited_until_ns: u64,
}

impl SearchSchedule {
    fn marks(&mut self, space: Space) -> &mut Marks {
        let at = self.spaces.iter().position(|marks| marks.space == space).unwrap_or_else(|| {
            self.spaces.push(Marks {
                space,
                look_bytes: FIRST_MARK_BYTES,
                step_bytes: FIRST_STEP_BYTES,
                wait_bytes: u64::MAX,
                searched_bytes: 0,
                floor_bytes: u64::MAX,
                looked_floor_bytes: 0,
            });
            self.spaces.len() - 1
        });
        &mut self.spaces[at]
    }

    /// Notes an allocation that has just been charged.
    #[inline]
    pub fn note(&mut self, accounts: &Accounts, space: Space, charge: &Charge, is_warm_up: bool) {
        let (live_bytes, marks) = (accounts.live_bytes(space), self.marks(space));
        if is_warm_up {
            marks.look_bytes = marks.look_bytes.max(live_bytes + FIRST_MARK_BYTES);
            marks.looked_floor_bytes = marks.looked_floor_bytes.max(live_bytes);
            return;
        }
        let (is_past_mark, is_far_ahead) =
            (live_bytes >= marks.look_bytes, live_bytes >= marks.wait_bytes);
        if is_past_mark {
            let lead_bytes = (marks.step_bytes / 2).max(marks.searched_bytes);
            marks.wait_bytes = marks.wait_bytes.min(live_bytes.saturating_add(lead_bytes));
            marks.look_bytes = live_bytes.saturating_add(marks.step_bytes);
            marks.step_bytes = marks.step_bytes.saturating_add(marks.step_bytes / STEP_GROWTH_PART);
        }
        self.must_wait |= is_far_ahead;
        self.is_due |= is_past_mark || self.has_doubled(accounts, charge);
    }

    /// Memory that grows below an earlier peak passes no mark.
    #[inline]
    fn has_doubled(&mut self, accounts: &Accounts, charge: &Charge) -> bool {
        let (bytes, CallsiteId(callsite)) = (accounts.live_bytes_beside(charge), charge.callsite);
        let before_bytes = bytes.saturating_sub(charge.bytes());
        before_bytes >= FIRST_MARK_BYTES.max(2 * charge.bytes())
            && bytes.ilog2() > before_bytes.ilog2()
            && {
                let most = self.callsites.entry(callsite).or_default();
                std::mem::replace(most, bytes.ilog2().max(*most)) < bytes.ilog2()
            }
    }

    /// Notes the levels, every so often. Pages of a block count once they are written.
    pub fn tick(&mut self, accounts: &Accounts, now_ns: u64) {
        let has_ended = now_ns >= self.next_floor_ns;
        if has_ended {
            self.next_floor_ns = now_ns + FLOOR_NS.max(FLOOR_SPACING * self.look_ns);
        }
        for marks in &mut self.spaces {
            let levels = accounts.levels(marks.space);
            let bytes = levels.get(Gauge::Live).saturating_sub(levels.get(Gauge::Untouched));
            marks.floor_bytes = marks.floor_bytes.min(bytes);
            if has_ended {
                let floor_bytes = std::mem::replace(&mut marks.floor_bytes, bytes);
                let has_risen = floor_bytes >= marks.looked_floor_bytes + FIRST_STEP_BYTES;
                if has_risen || floor_bytes < marks.looked_floor_bytes / 2 {
                    marks.looked_floor_bytes = floor_bytes;
                }
                self.is_due |= has_risen;
            }
        }
    }

    pub fn is_due(&self) -> bool {
        self.is_due
    }

    pub fn begin_look(&mut self) {
        self.is_due = false;
    }

    /// `look_ns` is what judging took, without any search.
    pub fn end_look(&mut self, look_ns: u64) {
        self.look_ns = look_ns;
        if !self.is_due {
            self.must_wait = false;
            self.spaces.iter_mut().for_each(|marks| marks.wait_bytes = u64::MAX);
        }
    }

    /// Has the program wait for the look that is under way.
    pub fn hold(&mut self) {
        self.must_wait = true;
    }

    /// How long the program should wait for the look, if it should.
    #[inline]
    pub fn wait_ns(&self, now_ns: u64) -> Option<u64> {
        self.must_wait.then(|| self.allowance_ns(now_ns)).filter(|&wait_ns| wait_ns > 0)
    }

    /// The longest that the program may be made to wait now.
    fn allowance_ns(&self, now_ns: u64) -> u64 {
        (ALL_WAITS_NS + now_ns / WAITS_PART).saturating_sub(self.waited_ns).min(LONGEST_WAIT_NS)
    }

    /// Threads that wait together count once. A wait that ran out is not repeated for the same look.
    pub fn note_wait(&mut self, began_ns: u64, ended_ns: u64) {
        self.waited_ns += ended_ns.saturating_sub(began_ns.max(self.waited_until_ns));
        self.waited_until_ns = self.waited_until_ns.max(ended_ns);
        self.must_wait = false;
        self.spaces.iter_mut().for_each(|marks| marks.wait_bytes = u64::MAX);
    }

    /// Whether a line has doubled its gain since it was last searched for.
    pub fn wants_search(&self, callsites: &[(u32, u64)]) -> bool {
        let mut own =
            self.lines.iter().filter(|line| callsites.iter().any(|site| site.0 == line.0));
        own.all(|&(_, next_bytes)| gained_bytes(callsites) >= next_bytes)
    }

    /// After a search that had no result, the next comes sooner. The heaviest callsite is first.
    pub fn note_search(&mut self, space: Space, callsites: &[(u32, u64)], has_result: bool) {
        let bytes = gained_bytes(callsites);
        self.lines.retain(|line| callsites.iter().all(|site| site.0 != line.0));
        let next_bytes = bytes.saturating_add(if has_result { bytes } else { bytes / 8 });
        self.lines.extend(callsites.first().map(|site| (site.0, next_bytes)));
        let marks = self.marks(space);
        marks.searched_bytes = marks.searched_bytes.max(if has_result { bytes } else { 0 });
    }
}

fn gained_bytes(callsites: &[(u32, u64)]) -> u64 {
    callsites.iter().map(|site| site.1).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{StackRef, Weight};

    const MIB: u64 = 1 << 20;

    #[derive(Default)]
    struct Job {
        accounts: Accounts,
        schedule: SearchSchedule,
        looks: u32,
    }

    impl Job {
        fn allocate(&mut self, bytes: u64) -> Charge {
            let charge =
                self.accounts.charge(Space::Host, StackRef::default(), Weight::exact(bytes), 0);
            self.schedule.note(&self.accounts, Space::Host, &charge, false);
            charge
        }

        fn serve(&mut self, now_ns: u64) {
            self.schedule.tick(&self.accounts, now_ns);
            self.looks += u32::from(self.schedule.is_due());
            self.schedule.begin_look();
            self.schedule.end_look(0);
        }
    }

    #[test]
    fn steps_that_free_what_they_take_are_looked_at_only_the_first_time() {
        let (mut job, mut first_looks) = (Job::default(), None);
        for step in 0..1000 {
            let charges: Vec<_> = (0..100).map(|_| job.allocate(4 * MIB)).collect();
            charges.into_iter().for_each(|charge| job.accounts.refund(charge));
            job.serve(step * FLOOR_NS / 10);
            assert_eq!(job.looks, *first_looks.get_or_insert(job.looks));
        }
    }

    #[test]
    fn a_slow_leak_under_an_earlier_peak_is_looked_at() {
        let mut job = Job::default();
        let peak = job.allocate(1000 * MIB);
        job.accounts.refund(peak);
        job.serve(0);
        for step in 1..=40 {
            let _kept = job.allocate(MIB);
            job.serve(step * FLOOR_NS / 10);
        }
        assert!(job.looks >= 4, "{}", job.looks);
    }

    #[test]
    fn the_program_waits_only_if_it_outruns_a_look_and_only_so_long() {
        let mut job = Job::default();
        let _kept = job.allocate(8 * MIB);
        assert!(job.schedule.is_due() && job.schedule.wait_ns(0).is_none());
        let mut waited_ns = 0;
        for _ in 0..1000 {
            let _kept = job.allocate(8 * MIB);
            if let Some(wait_ns) = job.schedule.wait_ns(0) {
                job.schedule.note_wait(waited_ns, waited_ns + wait_ns);
                waited_ns += wait_ns;
            }
        }
        assert_eq!(waited_ns, ALL_WAITS_NS);
    }

    #[test]
    fn a_line_is_searched_for_again_when_it_has_doubled() {
        let mut schedule = SearchSchedule::default();
        schedule.note_search(Space::Host, &[(3, 60), (4, 40)], true);
        assert!(!schedule.wants_search(&[(4, 100), (3, 99)]));
        assert!(schedule.wants_search(&[(4, 100), (3, 100)]) && schedule.wants_search(&[(5, 1)]));
    }
}
