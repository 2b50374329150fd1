//! The stage that counts what is upstream against the limits, and refuses what does not fit.

use gpumem_cuda::{Demand, Rearrangement, Release, Request};
use gpumem_ledger::{Change, Placement, Released};
use gpumem_record::Space;
use gpumem_sys::own_heap;

use super::{Allocation, Error, Resource, Served};
use crate::limits::{self, Admissions, Counters, LIMITS, Limits, Policy, capped_space};

pub struct Limited<'a, R> {
    /// `None` if there are no limits.
    pub limits: Option<&'a Limits>,
    /// False for a call that leaves the decision to a driver call inside it.
    pub decides: bool,
    pub upstream: R,
}

impl<R> Limited<'static, R> {
    pub fn new(upstream: R) -> Self {
        Self { limits: limits::are_on().then_some(&LIMITS), decides: true, upstream }
    }
}

impl<R: Resource> Limited<'_, R> {
    /// Returns what the space may hold once the request has been served.
    fn admit(&self, limits: &Limits, demand: Demand) -> Result<u64, Error> {
        let attempt = || {
            let verdict = limits.with(|counters| {
                (own_heap::can_grow() && counters.blocks.make_room()).then_some(())?;
                let bytes = counters.growth_bytes(demand);
                let fits = counters.admit(demand.space, bytes);
                Some(fits.then(|| counters.held.reserved_bytes(demand.space) + bytes))
            });
            verdict.flatten().unwrap_or_else(limits::refuse_blindly)
        };
        // Another thread's block counts twice until its pool has been read, which ends its turn.
        let after_trim = || {
            let _turn = limits.turn();
            self.upstream.trim(capped_space(demand.space));
            attempt()
        };
        attempt().or_else(after_trim).ok_or(Error::OverLimit)
    }

    /// Whether a pool that has just served a request grew past the limit, and cannot be trimmed back.
    /// It grows by more than was admitted if its idle memory was not ready for reuse.
    fn is_overdrawn(&self, limits: &Limits, space: Space, allowed_bytes: u64) -> bool {
        let is_over = |counters: &mut Counters| {
            let (reserved_bytes, claim_bytes) =
                (counters.held.reserved_bytes(space), counters.claim_bytes(space));
            reserved_bytes > allowed_bytes
                && counters.cap(space).is_some_and(|cap| !cap.share.raise(claim_bytes, 0))
        };
        limits.with(is_over) != Some(false) && {
            self.upstream.trim(space);
            limits.with(is_over) != Some(false)
        }
    }

    fn undo(&self, limits: &Limits, request: &Request, allocation: &Allocation) {
        if let Placement::Block(key, _) = allocation.placement {
            limits.with(|Counters { blocks, held, .. }| {
                blocks.take(Released::Block(key)).map(|taken| blocks.settle(held, taken))
            });
        }
        self.upstream.take_back(request, allocation);
        self.upstream.trim(allocation.space);
        limits.with(|counters| limits.publish(counters));
    }
}

impl<R: Resource> Resource for Limited<'_, R> {
    fn allocate(&self, request: &Request) -> Result<Served, Error> {
        let Some(limits) = self.limits else { return self.upstream.allocate(request) };
        let demand = self.decides.then(|| request.demand()).flatten().filter(|demand| {
            demand.bytes > 0
                && (limits.policy)(demand.space) == Policy::Refuses
                && !request.is_captured()
        });
        let uses_pool = demand.is_some_and(|demand| demand.pool.is_some());
        let _turn = uses_pool.then(|| limits.turn());
        let allowed_bytes = demand.map(|demand| self.admit(limits, demand)).transpose()?;
        let count = |counters: &mut Counters, (), outcome: &Result<Served, Error>| {
            if let Ok(Served::Memory(own)) = outcome
                && (limits.policy)(own.space) != Policy::Unlimited
            {
                let charge = counters.held.charge(own.space, own.bytes);
                counters.blocks.add(&mut counters.held, own.placement, charge);
                own.pool_reading().into_iter().for_each(|reading| counters.apply(reading));
            }
            if demand.is_some() {
                counters.redeem();
            }
        };
        let served = around(limits, |_| (), || self.upstream.allocate(request), count)?;
        if let (Served::Memory(own), Some(bytes), true) = (served, allowed_bytes, uses_pool)
            && self.is_overdrawn(limits, own.space, bytes)
        {
            self.undo(limits, request, &own);
            return Err(Error::OverLimit);
        }
        Ok(served)
    }

    fn release(&self, release: Release) -> Result<(), Error> {
        let Some(limits) = self.limits else { return self.upstream.release(release) };
        around(
            limits,
            |counters| counters.blocks.take(release.named()),
            || self.upstream.release(release),
            |Counters { blocks, held, .. }, taken, &outcome| match taken {
                Some(taken) if super::has_released(outcome) => blocks.settle(held, taken),
                Some(taken) => blocks.put_back(taken),
                None => {}
            },
        )
    }

    fn rearrange(&self, rearrangement: Rearrangement) -> Result<Option<Change>, Error> {
        let Some(limits) = self.limits else { return self.upstream.rearrange(rearrangement) };
        // A mapping that went uncounted would let its memory be counted as free.
        if matches!(rearrangement, Rearrangement::Map { .. } | Rearrangement::RetainHandle { .. })
            && limits.with(|_| limits::must_refuse_blindly()) == Some(true)
        {
            return limits::refuse_blindly().ok_or(Error::OverLimit);
        }
        let changes_pool =
            matches!(rearrangement, Rearrangement::TrimPool { .. } | Rearrangement::DestroyPool(_));
        let _turn = changes_pool.then(|| limits.turn());
        let count = |counters: &mut Counters, (), outcome: &Result<Option<Change>, Error>| {
            if let Ok(Some(change)) = *outcome {
                counters.apply(change)
            }
        };
        around(limits, |_| (), || self.upstream.rearrange(rearrangement), count)
    }
}

/// Keeps what the driver holds meanwhile from being taken for a context's cost.
pub fn as_one_call<T>(work: impl FnOnce() -> T) -> T {
    if limits::are_on() { around(&LIMITS, |_| (), work, |_, (), _| ()) } else { work() }
}

/// Makes a call with no lock held, between two changes of the counters.
fn around<Before, T>(
    limits: &Limits,
    before: impl FnOnce(&mut Counters) -> Before,
    call: impl FnOnce() -> T,
    after: impl FnOnce(&mut Counters, Before, &T),
) -> T {
    let open_calls = &Admissions::current().open_calls;
    let begun = limits.with(|counters| {
        counters.calls_begun += 1;
        open_calls.update(|count| count + 1);
        before(counters)
    });
    let outcome = call();
    if let Some(before) = begun {
        limits.with(|counters| {
            counters.calls_ended += 1;
            open_calls.update(|count| count.saturating_sub(1));
            after(counters, before, &outcome);
            limits.publish(counters);
        });
    }
    outcome
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::SeqCst;

    use gpumem_cuda::RequestKind;
    use gpumem_cuda::streams::Stream;
    use gpumem_ledger::Pool;

    use super::super::mock::{self, Mock, release_of};
    use super::*;
    use crate::limits::Cap;
    use crate::share::Share;

    const GPU: Space = Space::Device(0);
    const MIB: u64 = 1 << 20;

    fn capped_at(limit_bytes: u64) -> Limits {
        let limits =
            Limits::new(|space| if space == GPU { Policy::Refuses } else { Policy::Unlimited });
        limits
            .with(|counters| counters.caps.insert(GPU, Some(Cap::new(Share::alone(limit_bytes)))));
        limits
    }

    fn over<'a>(limits: &'a Limits, mock: &'a Mock) -> Limited<'a, &'a Mock> {
        Limited { limits: Some(limits), decides: true, upstream: mock }
    }

    #[test]
    fn only_what_upstream_holds_is_counted() {
        let (limits, mock) = (capped_at(100), Mock::with_room(70));
        let (stage, ask) = (over(&limits, &mock), |bytes| mock::request(GPU, bytes));
        let first = stage.allocate(&ask(60)).unwrap();
        assert_eq!(stage.allocate(&ask(41)), Err(Error::OverLimit));
        assert_eq!(stage.allocate(&ask(40)), Err(Error::DriverIsFull));
        mock.fails_releases.store(true, SeqCst);
        assert!(stage.release(release_of(first)).is_err());
        assert_eq!(stage.allocate(&ask(41)), Err(Error::OverLimit));
        mock.fails_releases.store(false, SeqCst);
        stage.release(release_of(first)).unwrap();
        assert_eq!(limits.with(|counters| counters.claim_bytes(GPU)), Some(0));
    }

    #[test]
    fn racing_threads_never_pass_the_limit() {
        let (limits, mock) = (capped_at(1000), Mock::with_room(u64::MAX));
        let race = |bytes| {
            for _ in 0..2000 {
                if let Ok(served) = over(&limits, &mock).allocate(&mock::request(GPU, bytes)) {
                    over(&limits, &mock).release(release_of(served)).unwrap();
                }
            }
        };
        std::thread::scope(|scope| {
            [300, 400, 500, 600].map(|bytes| drop(scope.spawn(move || race(bytes))))
        });
        assert!((300..=1000).contains(&mock.peak_bytes.load(SeqCst)));
    }

    #[test]
    fn a_pool_that_grows_by_more_than_was_admitted_gives_the_block_back() {
        let (limits, mock) = (capped_at(100 * MIB), Mock::with_room(u64::MAX));
        let kind =
            RequestKind::Ordered { bytes: MIB, pool: Some(Pool(9)), stream: Stream::new(0, false) };
        let request = Request::new(kind, gpumem_sys::memory::Place::NULL);
        mock.pool_bytes.store(96 * MIB, SeqCst);
        assert!(over(&limits, &mock).allocate(&request).is_ok());
        mock.pool_bytes.store(128 * MIB, SeqCst);
        assert_eq!(over(&limits, &mock).allocate(&request), Err(Error::OverLimit));
        assert_eq!(mock.live_bytes.load(SeqCst), MIB);
    }

    #[test]
    fn after_a_panic_of_its_own_it_refuses_in_the_limited_space_alone() {
        let (limits, mock) = (capped_at(100), Mock::with_room(100));
        assert_eq!(limits.with(|_| -> u8 { panic!("injected") }), None);
        assert_eq!(over(&limits, &mock).allocate(&mock::request(GPU, 1)), Err(Error::OverLimit));
        assert!(over(&limits, &mock).allocate(&mock::request(Space::Pinned, 1)).is_ok());
    }
}
