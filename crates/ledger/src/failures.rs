//! Tells a request that failed for good from a probe, which is tried again.

use gpumem_record::{Failure, Record, Space};

use crate::{Accounts, CallsiteId};

const MAX_FAILURES: usize = 16;
/// A refusal that is not followed by a successful retry within this time is final.
const RETRY_WITHIN_NS: u64 = 1_000_000_000;
/// A retry asks for at least this share of the refused size.
const SMALLEST_RETRY: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ThreadId(pub usize);

#[derive(Debug)]
struct Refusal {
    failure: Failure,
    space: Space,
    thread: ThreadId,
}

#[derive(Debug, Default)]
pub struct Failures {
    /// The last one from each callsite, oldest first.
    settled: Vec<Failure>,
    /// Refusals that may yet turn out to be probes.
    pending: Vec<Refusal>,
    has_news: bool,
}

impl Refusal {
    fn is_retried_by(&self, accounts: &Accounts, callsite: CallsiteId, bytes: u64) -> bool {
        let refused = self.failure.bytes;
        // Making room under a limit and asking again does not undo having reached it.
        bytes == refused && self.failure.limit.is_none()
            || (refused / SMALLEST_RETRY..refused).contains(&bytes)
                && accounts.are_alike(CallsiteId(self.failure.callsite), callsite)
    }
}

impl Failures {
    /// Notes a failure that is known to be final.
    pub fn fail(&mut self, mut failure: Failure) {
        let same = self.settled.iter().position(|other| other.callsite == failure.callsite);
        match same {
            Some(index) => failure.count += self.settled.remove(index).count,
            None => {
                self.settled.drain(..(self.settled.len() + 1).saturating_sub(MAX_FAILURES));
                self.has_news = true;
            }
        }
        self.settled.push(failure);
    }

    /// Notes a refusal that the thread may retry.
    pub fn refuse(&mut self, accounts: &Accounts, space: Space, thread: ThreadId, new: Failure) {
        self.served(accounts, space, thread, CallsiteId(new.callsite), new.bytes);
        if self.pending.len() == MAX_FAILURES {
            let oldest = self.pending.remove(0);
            self.fail(oldest.failure);
        }
        self.pending.push(Refusal { failure: new, space, thread });
    }

    /// Notes an allocation, which may be the retry of a refusal.
    #[inline]
    pub fn served(
        &mut self,
        accounts: &Accounts,
        space: Space,
        thread: ThreadId,
        callsite: CallsiteId,
        bytes: u64,
    ) {
        self.pending.retain(|refusal| {
            (refusal.space, refusal.thread) != (space, thread)
                || !refusal.is_retried_by(accounts, callsite, bytes)
        });
    }

    /// Whether a new callsite has failed for good since this was last asked.
    pub fn take_news(&mut self, now_ns: u64) -> bool {
        let is_old =
            |refusal: &mut Refusal| refusal.failure.moment.at_ns + RETRY_WITHIN_NS < now_ns;
        let old: Vec<_> = self.pending.extract_if(.., is_old).collect();
        old.into_iter().for_each(|refusal| self.fail(refusal.failure));
        std::mem::take(&mut self.has_news)
    }

    /// A refusal with no retry so far counts as final, since the process may be about to end.
    pub fn export(&self, record: &mut Record) {
        let pending = self.pending.iter().map(|refusal| &refusal.failure);
        record.failures = self.settled.iter().chain(pending).cloned().collect();
        record.failures.sort_by_key(|failure| failure.moment.at_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_new_callsite_is_news_however_many_failed_before() {
        let mut failures = Failures::default();
        for callsite in 0..3 * MAX_FAILURES as u32 {
            let news = [(); 2].map(|()| {
                failures.fail(Failure { callsite, ..Failure::default() });
                failures.take_news(0)
            });
            assert_eq!(news, [true, false]);
        }
        assert_eq!(failures.settled.len(), MAX_FAILURES);
    }
}
