//! Keeps the charges of heap blocks and carved tensors until their addresses are released.

use gpumem_ledger::{Charge, Residency};
use gpumem_record::{Kind, Space};

use super::{STRIDES, Tracker};
use crate::sys::filter;

impl Tracker {
    #[inline]
    pub fn add_block(&mut self, address: usize, charge: Charge) {
        self.note_sample(&charge);
        if Residency::may_watch(&charge) {
            self.watch_pages(address as u64, &charge);
        }
        match self.heap.insert(address, charge) {
            Ok(None) => filter::add(address),
            // An earlier release went unseen, as when a signal handler frees during a hook.
            Ok(Some(lost)) | Err(lost) => {
                self.note_free(&lost);
                self.accounts.refund(lost);
            }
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
            self.residency.watch(address, charge);
        }
    }

    pub fn add_tensor(&mut self, address: u64, charge: Charge) {
        if self.accounts.space_of(&charge) == Some(Space::Host) {
            self.note_sample(&charge);
        }
        self.slabs.add_tensor(address, charge).and_then(|lost| self.refund_tensor(lost));
    }

    /// Returns the tensor's space and size, if it was listed.
    pub fn remove_tensor(&mut self, address: u64) -> Option<(Space, u64)> {
        let charge = self.slabs.take_tensor(address)?;
        self.refund_tensor(charge)
    }

    fn refund_tensor(&mut self, charge: Charge) -> Option<(Space, u64)> {
        let (space, bytes) = (self.accounts.space_of(&charge), charge.bytes());
        if space == Some(Space::Host) {
            self.note_free(&charge);
        }
        self.accounts.refund(charge);
        Some((space?, bytes))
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
