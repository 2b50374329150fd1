//! Keeps the charges of the driver's and the pool's blocks.

use gpumem_ledger::{BlockKey, Change, Lifetime, Placement, Released, ThreadId, Weight};
use gpumem_record::{Kind, Space};

use crate::Tracker;
use crate::entries::Site;

/// Memory that the driver or the pool has just served.
#[derive(Clone, Copy)]
pub struct DeviceBlock {
    pub placement: Placement,
    pub space: Space,
    pub kind: Kind,
    pub bytes: u64,
    /// What the driver's pool holds now, if the block is in one.
    pub pool_bytes: Option<u64>,
}

/// A release that can fail has two steps. See [`gpumem_ledger::CudaBlocks`].
#[derive(Clone, Copy, PartialEq)]
pub enum ReleaseStep {
    Begun,
    Done,
    Failed,
    /// Both steps of one that cannot fail.
    Whole,
}

impl Tracker {
    #[inline]
    pub(crate) fn add_device_block(&mut self, block: DeviceBlock, site: &Site) {
        let DeviceBlock { placement, space, kind, bytes, pool_bytes } = block;
        let charge = self.charge_at(site, space, kind, Weight::exact(bytes), None);
        self.cuda.add(&mut self.accounts, placement, charge);
        if let (Placement::Block(_, Lifetime::Pool(pool)), Some(bytes)) = (placement, pool_bytes) {
            self.cuda.apply(&mut self.accounts, Change::PoolRead(pool, bytes));
        }
    }

    #[inline]
    pub(crate) fn release_device(
        &mut self,
        thread: ThreadId,
        released: Released,
        step: ReleaseStep,
    ) {
        let taken = match step {
            ReleaseStep::Whole => self.cuda.take(released),
            ReleaseStep::Begun => {
                self.forget_slabs(released);
                return self.releases.push((thread, released, self.cuda.take(released)));
            }
            ReleaseStep::Done | ReleaseStep::Failed => {
                let begun =
                    self.releases.iter().rposition(|own| (own.0, own.1) == (thread, released));
                begun.and_then(|index| self.releases.remove(index).2)
            }
        };
        match taken {
            Some(taken) if step == ReleaseStep::Failed => self.cuda.put_back(taken),
            Some(taken) => self.cuda.settle(&mut self.accounts, taken),
            None => {}
        }
    }

    fn forget_slabs(&mut self, released: Released) {
        let (start, bytes) = match released {
            Released::Block(BlockKey::Address(start)) => (start.0, 1),
            Released::Mappings { start, bytes } => (start.0, bytes),
            Released::Block(_) | Released::Handle(_) => return,
        };
        self.slabs.remove_ranges(start..start.saturating_add(bytes));
    }
}
