//! The stage that enters in the ledger what the others did, or refused.

use gpumem_cuda::{Rearrangement, Release, Request};
use gpumem_ledger::Change;
use gpumem_record::Kind;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::{self as tracker, AllocatorMarks, DeviceBlock, ReleaseStep, Tracker, buffers};

use super::{Allocation, Error, Resource, Served};
use crate::Refusal;

pub struct Tracked<R>(pub R);

impl<R: Resource> Resource for Tracked<R> {
    fn allocate(&self, request: &Request) -> Result<Served, Error> {
        let (outcome, inside) = (self.0.allocate(request), ReentrancyGuard::again());
        match outcome {
            Ok(Served::Memory(allocation)) => {
                enter_in_ledger(&inside, allocation, AllocatorMarks::kind())
            }
            Ok(Served::GraphNode | Served::NothingNew) => {}
            Err(error) => {
                if let Some(demand) = error.is_shortage().then(|| request.demand()).flatten() {
                    let refusal = Refusal::new(demand.space, demand.bytes);
                    Refusal { is_pooled: error == Error::PoolIsFull, ..refusal }
                        .enter_unless_retried(&inside);
                }
            }
        }
        outcome
    }

    fn release(&self, release: Release) -> Result<(), Error> {
        let note = |step| {
            if let Some(inside) = ReentrancyGuard::enter_cancellable() {
                buffers::release_device(&inside, release.named(), step);
            }
        };
        note(ReleaseStep::Begun);
        let outcome = self.0.release(release);
        note(if super::has_released(outcome) { ReleaseStep::Done } else { ReleaseStep::Failed });
        outcome
    }

    fn rearrange(&self, rearrangement: Rearrangement) -> Result<Option<Change>, Error> {
        let change = self.0.rearrange(rearrangement)?;
        change.and_then(|change| tracker::enter(|tracker| apply(tracker, change)));
        Ok(change)
    }
}

/// Charges an allocation to this thread's callsite.
#[inline(never)]
pub fn enter_in_ledger(inside: &ReentrancyGuard, allocation: Allocation, kind: Kind) {
    let Allocation { placement, space, bytes, pool_bytes } = allocation;
    buffers::add_device_block(inside, DeviceBlock { placement, space, kind, bytes, pool_bytes });
}

fn apply(tracker: &mut Tracker, change: Change) {
    tracker.cuda.apply(&mut tracker.accounts, change);
    if let Change::Mapped { start, bytes, .. } = change {
        tracker.add_slab_pages(start.0, bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::SeqCst;

    use gpumem_record::Space;
    use gpumem_tracker::config::{self, Config};
    use gpumem_tracker::supervisor::{Context, Supervisor};

    use super::super::mock::{self, Mock, release_of};
    use super::*;

    struct Idle;

    impl Supervisor for Idle {
        fn begin_to_count(&self) {}
        fn poll(&self, _: &ReentrancyGuard, _: Context) {}
        fn wait_for_search(&self, _: &ReentrancyGuard) {}
        fn start_service(&self, _: &ReentrancyGuard) {}
        fn refused(&self, _: &ReentrancyGuard, _: bool) {}
    }

    #[test]
    fn the_ledger_follows_what_upstream_served_kept_and_refused() {
        let settings = gpumem_settings::Settings::default();
        tracker::start(config::set(Config::new(settings, &[], &Idle)));
        let (gpu, device) = (Space::Device(0), Mock::with_room(100));
        let (stage, record) =
            (Tracked(&device), || tracker::enter(|own| own.snapshot(usize::MAX)).unwrap());
        let live_bytes = || record().spaces[&gpu].totals.live_bytes;
        let [first, _] = [60, 30].map(|bytes| stage.allocate(&mock::request(gpu, bytes)).unwrap());
        assert_eq!(stage.allocate(&mock::request(gpu, 11)), Err(Error::DriverIsFull));
        assert!(record().failures.iter().map(|failure| failure.bytes).eq([11]));
        for (fails, bytes) in [(true, 90), (false, 30)] {
            device.fails_releases.store(fails, SeqCst);
            assert_eq!((stage.release(release_of(first)).is_err(), live_bytes()), (fails, bytes));
        }
    }
}
