//! Finds the line that stores into a container, by watching the block that its items lie in.
//!
//! A container that outgrows its block reallocates or frees it, from the line that stores.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use gpumem_holders::{Address, Memory, Watch};
use gpumem_record::HeldBy;
use gpumem_sys::{filter, memory};

use crate::Tracker;

const SLOTS: usize = 8;

/// The block that each slot watches, or zero. They change under the tracker's lock.
static BLOCKS: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; SLOTS];

#[derive(Default)]
pub struct StoreWatches {
    slots: [Option<(Watch, HeldBy)>; SLOTS],
    next: usize,
}

/// For a thread that holds the GIL, so that nothing can unmap the container while it is read.
struct Held;

impl Memory for Held {
    fn read(&self, address: Address, buffer: &mut [u8]) -> bool {
        let word =
            memory::try_read::<8>(address as usize).filter(|word| word.len() == buffer.len());
        word.map(|word| buffer.copy_from_slice(&word)).is_some()
    }
}

#[inline]
pub fn is_watched(address: usize) -> bool {
    BLOCKS.iter().any(|block| block.load(Relaxed) == address)
}

/// The child's filter keeps the parent's addresses, which does no harm.
pub(crate) fn start_in_child() {
    BLOCKS.iter().for_each(|block| block.store(0, Relaxed));
}

fn disarm(slot: usize) {
    if let block @ 1.. = BLOCKS[slot].swap(0, Relaxed) {
        filter::remove(block);
    }
}

impl StoreWatches {
    /// It takes the place of a watch on the same path, or else of the oldest.
    pub fn add(&mut self, watch: Watch, path: HeldBy) {
        let same =
            self.slots.iter().position(|own| own.as_ref().is_some_and(|own| own.1.is_same(&path)));
        let slot = same.unwrap_or_else(|| {
            self.next += 1;
            self.next % SLOTS
        });
        disarm(slot);
        self.slots[slot] = Some((watch, path));
    }

    /// Whether a container was too small to watch when it was last tried.
    pub fn has_unarmed(&self) -> bool {
        self.slots
            .iter()
            .zip(&BLOCKS)
            .any(|(slot, block)| slot.is_some() && block.load(Relaxed) == 0)
    }

    /// Watches each container's block, if it has one by now.
    pub fn arm(&mut self, memory: &dyn Memory) {
        for (slot, own) in
            self.slots.iter_mut().enumerate().filter(|own| BLOCKS[own.0].load(Relaxed) == 0)
        {
            own.take_if(|(watch, _)| !watch.is_there(memory));
            let Some((watch, _)) = own else { continue };
            let Some(block) = watch.storage(memory) else { continue };
            filter::add(block as usize);
            BLOCKS[slot].store(block as usize, SeqCst);
            // It may have moved before its release could be seen.
            if watch.storage(memory) != Some(block) {
                disarm(slot);
            }
        }
    }
}

impl Tracker {
    /// Called by the thread that is about to free a watched block, or to reallocate it.
    #[cold]
    pub fn release_watched(&mut self, address: usize, new_bytes: Option<u64>) {
        for slot in (0..SLOTS).filter(|&slot| BLOCKS[slot].load(Relaxed) == address) {
            disarm(slot);
            if let Some((watch, path)) = self.store_watches.slots[slot].take()
                && watch.is_growing(&Held, address as u64, new_bytes)
                && let Some(line) = self.modules.user_line()
            {
                self.searches.note_store(&path, line);
                self.accounts.changes += 1;
            }
        }
    }
}
