//! Keeps the charges of heap blocks and carved tensors until their addresses are released.

use gpumem_ledger::{Allocator, Carving, Charge, Residency, Weight};
use gpumem_record::{Kind, NativeFrame, Space};
use gpumem_sys::filter;

use crate::Tracker;
use crate::entries::Site;
use crate::sampling::STRIDES;

/// The forms of `operator new` may lie between a framework and the hook.
const NEW_FRAMES: usize = 2;

/// Where a sample came from.
#[derive(Clone, Copy)]
pub enum Source {
    /// What a framework allocates with a tensor's alignment is a tensor.
    Heap {
        is_aligned: bool,
    },
    Slab(Allocator, Carving),
}

impl Source {
    #[inline]
    pub(crate) fn may_be_tensor(self) -> bool {
        !matches!(self, Self::Heap { is_aligned: false })
    }
}

impl Tracker {
    #[inline]
    pub(crate) fn add_sample(&mut self, address: u64, source: Source, weight: Weight, site: &Site) {
        match source {
            Source::Heap { is_aligned } => {
                let kind = self.kind_of_block(is_aligned, site.native);
                let charge = self.charge_at(site, Space::Host, kind, weight, None);
                self.list_block(address as usize, charge);
            }
            Source::Slab(allocator, carving) => {
                let Some(space) = self.slabs.space_of(allocator) else { return };
                let charge = self.charge_at(site, space, Kind::Carved, weight, None);
                self.accounts.place(space, &charge, address, carving);
                if space == Space::Host {
                    self.note_sample(&charge);
                }
                if let Some(lost) = self.slabs.add_tensor(address, charge) {
                    self.refund_tensor(lost);
                }
            }
        }
    }

    #[inline]
    fn kind_of_block(&self, is_aligned: bool, native: &[NativeFrame]) -> Kind {
        let callers = &native[..native.len().min(NEW_FRAMES + 1)];
        if is_aligned && self.modules.frameworks.owner_of(callers).is_some() {
            Kind::Tensor
        } else {
            Kind::Block
        }
    }

    pub fn add_block(&mut self, address: usize, charge: Charge) {
        filter::add(address);
        self.list_block(address, charge);
    }

    /// The address is in the filter already.
    #[inline]
    fn list_block(&mut self, address: usize, charge: Charge) {
        self.note_sample(&charge);
        if Residency::may_watch(&charge) {
            self.watch_pages(address as u64, &charge);
        }
        // An earlier release may have gone unseen, as when a signal handler frees during a hook.
        if let Ok(Some(lost)) | Err(lost) = self.heap.insert(address, charge) {
            filter::remove(address);
            self.note_free(&lost);
            self.accounts.refund(lost);
        }
    }

    #[inline]
    pub(crate) fn free_block(&mut self, address: u64) {
        if let Some(charge) = self.take_block(address as usize) {
            if self.accounts.kind_of(&charge) == Some(Kind::Slab) {
                self.slabs.remove_ranges(address..address + 1);
            }
            self.accounts.refund(charge);
        }
    }

    #[inline]
    pub fn take_block(&mut self, address: usize) -> Option<Charge> {
        let charge = self.heap.remove(address)?;
        filter::remove(address);
        if Residency::may_watch(&charge) {
            self.residency.forget(address as u64..address as u64 + 1, &mut self.accounts);
        }
        self.note_free(&charge);
        Some(charge)
    }

    /// A slab's pages are accounted for by its tensors.
    #[cold]
    pub fn watch_pages(&mut self, address: u64, charge: &Charge) {
        self.residency.forget(address..address + charge.bytes(), &mut self.accounts);
        if self.accounts.kind_of(charge) != Some(Kind::Slab) {
            self.residency.watch(address, charge, &self.accounts, self.charged_ns);
        }
    }

    pub(crate) fn free_tensor(&mut self, address: u64) {
        if let Some(charge) = self.slabs.take_tensor(address) {
            self.refund_tensor(charge);
        }
    }

    fn refund_tensor(&mut self, charge: Charge) {
        if self.accounts.space_of(&charge) == Some(Space::Host) {
            self.note_free(&charge);
        }
        self.accounts.refund(charge);
    }

    pub fn expire_strides(&mut self, now_ns: u64) {
        self.churn.iter_mut().for_each(|churn| churn.expire(now_ns));
    }

    /// For good, once the host has refused a request: a retry that succeeds must be seen.
    pub fn stop_thinning(&mut self) {
        self.churn = None;
        STRIDES.clear();
    }

    #[inline]
    fn note_sample(&mut self, charge: &Charge) {
        if let Some(churn) = &mut self.churn {
            let heap_bytes = self.accounts.live_bytes(Space::Host);
            let site_bytes = self.accounts.live_bytes_beside(charge);
            churn.note_sample(charge.weight, self.charged_ns, site_bytes, heap_bytes);
        }
    }

    #[inline]
    fn note_free(&mut self, charge: &Charge) {
        if let Some(churn) = &mut self.churn {
            churn.note_free(charge.weight);
        }
    }
}
