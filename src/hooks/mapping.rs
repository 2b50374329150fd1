//! The hooks for anonymous mappings. Every function has its libc namesake's contract.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use gpumem_ledger::{Charge, Residency};
use gpumem_record::{Kind, Space};

use super::{heap, next};
use crate::limit::host::{self, Purpose};
use crate::sys::kernel::{self, PAGE_BYTES};
use crate::sys::thread::{self, ReentrancyGuard};
use crate::sys::{allocator, signal};
use crate::tracker::{self, Request, Tracker};
use crate::watch::{self, saver};

type Address = *mut c_void;
/// What was taken out of the ledger ahead of a call that may fail.
type Pieces = Vec<(Range<u64>, Option<Charge>)>;

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    hint: Address,
    bytes: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> Address {
    let is_memory = flags & libc::MAP_ANONYMOUS != 0 && protection != libc::PROT_NONE;
    let replaced = if flags & libc::MAP_FIXED == 0 { 0..0 } else { pages(hint, bytes) };
    let Some(admission) = Admission::of(if is_memory { bytes } else { 0 }, replaced) else {
        return libc::MAP_FAILED;
    };
    // SAFETY: the caller's contract.
    let start = unsafe { next::MMAP.get()(hint, bytes, protection, flags, file, offset) };
    if start == libc::MAP_FAILED {
        return start;
    }
    let is_programs = flags & libc::MAP_ANONYMOUS != 0 && !thread::current().in_driver_call.get();
    if is_programs && is_memory {
        record(pages(start, bytes), Pieces::new(), admission);
    } else if is_programs {
        tracker::enter(|tracker| {
            release(tracker, pages(start, bytes));
            tracker.reservations.insert(pages(start, bytes), None);
        });
    } else if flags & libc::MAP_FIXED != 0 {
        tracker::enter(|tracker| release(tracker, pages(start, bytes)));
    }
    start
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    hint: Address,
    bytes: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> Address {
    // SAFETY: the two are one function on x86-64.
    unsafe { mmap(hint, bytes, protection, flags, file, offset) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(start: Address, bytes: usize) -> c_int {
    let pieces = take(pages(start, bytes));
    // SAFETY: the caller's contract.
    let status = unsafe { next::MUNMAP.get()(start, bytes) };
    settle(pieces, status == 0);
    status
}

/// Addresses that were reserved with no access become memory once they can be written.
#[unsafe(no_mangle)]
unsafe extern "C" fn mprotect(start: Address, bytes: usize, protection: c_int) -> c_int {
    let reserved = |tracker: &mut Tracker| tracker.reservations.within(pages(start, bytes));
    // A handler that commits pages as they fault may have a stack too small to unwind on.
    let may_commit = protection & libc::PROT_WRITE != 0 && !signal::is_on_alternate_stack();
    let ranges = may_commit.then(|| tracker::enter(reserved)).flatten().unwrap_or_default();
    let added_bytes: u64 = ranges.iter().map(|range| range.end - range.start).sum();
    let status = Admission::of(added_bytes as usize, 0..0).map_or(-1, |mut admission| {
        // SAFETY: the caller's contract.
        let status = unsafe { next::MPROTECT.get()(start, bytes, protection) };
        for range in ranges.iter().filter(|_| status == 0) {
            record(range.clone(), Pieces::new(), Admission(std::mem::take(&mut admission.0)));
        }
        status
    });
    // Freeing takes the lock of gpumem's heap, which a hook in a signal handler must not wait for.
    let _inside = (!ranges.is_empty()).then(ReentrancyGuard::enter);
    drop(ranges);
    status
}

/// libc's is variadic. Its fifth argument arrives in the same register either way.
#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    old: Address,
    old_bytes: usize,
    bytes: usize,
    flags: c_int,
    target: Address,
) -> Address {
    let pieces = take(pages(old, old_bytes));
    let Some(admission) =
        Admission::of(if pieces.is_empty() { 0 } else { bytes.saturating_sub(old_bytes) }, 0..0)
    else {
        settle(pieces, false);
        return libc::MAP_FAILED;
    };
    // SAFETY: the caller's contract.
    let start = unsafe { next::MREMAP.get()(old, old_bytes, bytes, flags, target) };
    if start == libc::MAP_FAILED {
        settle(pieces, false);
    } else if !pieces.is_empty() {
        record(pages(start, bytes), pieces, admission);
    } else if flags & libc::MREMAP_FIXED != 0 {
        tracker::enter(|tracker| release(tracker, pages(start, bytes)));
    }
    start
}

/// What the host limit has counted ahead of a call, until the ledger has the mapping.
struct Admission(i64);

impl Admission {
    /// `None`, with `errno` set, if the limit refuses.
    fn of(bytes: usize, replaced: Range<u64>) -> Option<Self> {
        // An allocator's mappings are counted as it hands them out, and it may hold its own lock.
        let added_bytes = || {
            let added = tracker::with_stack(&ReentrancyGuard::enter()?, |tracker, stack| {
                let added_bytes =
                    bytes.saturating_sub(tracker.mappings.bytes_in(replaced) as usize);
                (added_bytes > 0 && !tracker.modules.maps_for_others(stack)).then_some(added_bytes)
            });
            // Without the ledger, the limit still holds for the resident set.
            added.unwrap_or(allocator::is_glibcs_alone().then_some(bytes))
        };
        let is_limited = host::is_on() && (1..heap::ABSURD_BYTES).contains(&bytes);
        let Some(bytes) = is_limited.then(added_bytes).flatten() else { return Some(Self(0)) };
        let counted_bytes = host::admit(bytes, Purpose::Mapping);
        if counted_bytes.is_none() {
            kernel::set_errno(libc::ENOMEM);
        }
        counted_bytes.map(Self)
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        if self.0 != 0 {
            host::count(-self.0);
        }
    }
}

fn pages(start: Address, bytes: usize) -> Range<u64> {
    let bytes = bytes.checked_next_multiple_of(PAGE_BYTES).unwrap_or_default();
    start.addr() as u64..start.addr().saturating_add(bytes) as u64
}

/// Records a mapping that takes the place of `old`.
#[inline(never)]
fn record(range: Range<u64>, old: Pieces, mut admission: Admission) {
    let Some(inside) = ReentrancyGuard::enter() else { return };
    let wants_saver = tracker::with_stack(&inside, |tracker, stack| {
        cut(tracker, range.clone());
        let mut old = old.into_iter().filter_map(|(_, charge)| charge);
        let is_programs = !tracker.modules.maps_for_others(stack);
        if is_programs {
            let request = Request { space: Space::Host, kind: Kind::Mapping, stack };
            let weight = heap::sample(inside.thread, (range.end - range.start) as usize, 0);
            let charge = weight.map(|weight| tracker.charge(request, weight, old.next()));
            if let Some(charge) = charge.as_ref().filter(|own| Residency::may_watch(own)) {
                tracker.watch_pages(range.start, charge);
            }
            tracker.mappings.insert(range, charge);
        }
        old.for_each(|charge| tracker.accounts.refund(charge));
        host::note_mapped(tracker.mappings.bytes(), std::mem::take(&mut admission.0));
        is_programs.then(|| saver::is_wanted(tracker))
    });
    if let Some(Some(wants_saver)) = wants_saver {
        watch::poll_without_allocator(&inside);
        if wants_saver {
            start_saver(&inside);
        }
    }
}

/// Starting a thread calls `calloc`, which neither an allocator nor a signal handler may.
fn start_saver(inside: &ReentrancyGuard) {
    if allocator::is_glibcs_alone() && !signal::is_any_blocked() {
        saver::start_if_safe(inside);
    }
}

fn release(tracker: &mut Tracker, range: Range<u64>) {
    cut(tracker, range);
    host::note_mapped(tracker.mappings.bytes(), 0);
}

fn cut(tracker: &mut Tracker, range: Range<u64>) {
    let Tracker { mappings, reservations, residency, accounts, .. } = tracker;
    reservations.cut(range.clone(), |_, _| {});
    residency.forget(range.clone(), accounts);
    mappings.cut(range, |_, charge| charge.into_iter().for_each(|charge| accounts.refund(charge)));
}

/// Entries go before the call: once the kernel has the pages, another thread may be given them.
fn take(range: Range<u64>) -> Pieces {
    let mut pieces = Pieces::new();
    tracker::enter(|tracker| {
        tracker.reservations.cut(range.clone(), |_, _| {});
        tracker.residency.forget(range.clone(), &mut tracker.accounts);
        tracker.mappings.cut(range, |range, charge| pieces.push((range, charge)))
    });
    pieces
}

fn settle(pieces: Pieces, succeeded: bool) {
    if pieces.is_empty() {
        return;
    }
    let wants_saver = tracker::enter(|tracker| {
        for (range, charge) in pieces {
            if succeeded { tracker.refund(charge) } else { tracker.mappings.insert(range, charge) }
        }
        host::note_mapped(tracker.mappings.bytes(), 0);
        saver::is_wanted(tracker)
    });
    if let Some(inside) = ReentrancyGuard::enter().filter(|_| wants_saver == Some(true)) {
        start_saver(&inside);
    }
    if host::is_on() {
        host::count(0);
    }
}
