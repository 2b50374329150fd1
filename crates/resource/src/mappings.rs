//! Anonymous mappings, on their way past the host limit and into the ledger. Each function makes
//! the program's call, which returns `None` if it fails. So does the function, with `errno` set.

use std::ops::Range;

use gpumem_cuda::CudaCalls;
use gpumem_ledger::{Charge, Residency};
use gpumem_record::{Kind, Space};
use gpumem_sys::kernel::{self, page_bytes};
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{allocator, signal};
use gpumem_tracker::supervisor::{self, Context};
use gpumem_tracker::{self as tracker, Request, Tracker};

use crate::host_limit::{self, Purpose, mappings as table};
use crate::{heap, limits};

#[derive(Clone, Copy, PartialEq)]
pub enum Backing {
    Memory,
    /// Anonymous addresses that allow no access.
    Reservation,
    File,
}

/// What was taken out ahead of a call that may fail. Once the kernel has the pages, another thread may
/// be given them.
#[derive(Default)]
struct Pieces {
    entered: Vec<(Range<u64>, Option<Charge>)>,
    counted: Vec<Range<u64>>,
}

/// What the host limit has counted ahead of a call, until its table has the mapping.
struct Admission(i64);

/// `fixed` is the address of a mapping that replaces whatever is there.
pub fn map(
    fixed: Option<usize>,
    bytes: usize,
    backing: Backing,
    call: impl FnOnce() -> Option<usize>,
) -> Option<usize> {
    if backing != Backing::File
        && host_limit::is_on()
        && ReentrancyGuard::enter().is_some_and(|inside| table::is_full(&inside))
    {
        return refuse_blindly();
    }
    let replaced = fixed.map_or(0..0, |start| pages(start, bytes));
    let admission = Admission::of(if backing == Backing::Memory { bytes } else { 0 }, replaced)?;
    let start = call()?;
    match if CudaCalls::current().in_driver.get() { Backing::File } else { backing } {
        Backing::Memory => record(pages(start, bytes), Pieces::default(), admission),
        Backing::Reservation => forget(pages(start, bytes), table::reserve),
        Backing::File if fixed.is_some() => {
            forget(pages(start, bytes), |inside, own| drop(table::remove(inside, own, false)))
        }
        Backing::File => {}
    }
    Some(start)
}

pub fn unmap(start: usize, bytes: usize, call: impl FnOnce() -> Option<()>) -> Option<()> {
    let (pieces, outcome) = (Pieces::take(pages(start, bytes), false), call());
    pieces.settle(outcome.is_some());
    outcome
}

/// Addresses that were reserved with no access become memory once they can be written.
pub fn make_writable(start: usize, bytes: usize, call: impl FnOnce() -> Option<()>) -> Option<()> {
    // A handler that commits pages as they fault may have a stack too small to unwind on.
    let inside = (!signal::is_on_alternate_stack()).then(ReentrancyGuard::enter).flatten();
    if inside
        .as_ref()
        .is_some_and(|own| table::is_full(own) && table::has_reserved(own, pages(start, bytes)))
    {
        drop(inside);
        return refuse_blindly();
    }
    let ranges =
        inside.map(|inside| table::reserved_in(&inside, pages(start, bytes))).unwrap_or_default();
    let added_bytes: u64 = ranges.iter().map(|range| range.end - range.start).sum();
    let outcome = Admission::of(added_bytes as usize, 0..0).and_then(|mut admission| {
        call()?;
        for range in &ranges {
            record(range.clone(), Pieces::default(), Admission(std::mem::take(&mut admission.0)));
        }
        Some(())
    });
    // Freeing takes the lock of gpumem's heap, which a hook in a signal handler must not wait for.
    let _inside = (!ranges.is_empty()).then(ReentrancyGuard::enter);
    drop(ranges);
    outcome
}

pub fn remap(
    old: usize,
    old_bytes: usize,
    bytes: usize,
    is_fixed: bool,
    call: impl FnOnce() -> Option<usize>,
) -> Option<usize> {
    let pieces = Pieces::take(pages(old, old_bytes), true);
    let added_bytes = if pieces.is_empty() { 0 } else { bytes.saturating_sub(old_bytes) };
    // The old pages stay counted while they are out of the table.
    let mut held = Admission(pieces.counted.iter().map(|own| (own.end - own.start) as i64).sum());
    let outcome = Admission::of(added_bytes, 0..0).and_then(|admission| Some((call()?, admission)));
    let Some((start, mut admission)) = outcome else {
        pieces.settle(false);
        return None;
    };
    if !pieces.is_empty() {
        admission.0 += std::mem::take(&mut held.0);
        record(pages(start, bytes), pieces, admission);
    } else if is_fixed {
        forget(pages(start, bytes), |inside, own| drop(table::remove(inside, own, false)));
    }

    Some(start)
}

impl Admission {
    /// `None`, with `errno` set, if the limit refuses.
    fn of(bytes: usize, replaced: Range<u64>) -> Option<Self> {
        let added_bytes = || {
            let inside = ReentrancyGuard::enter()?;
            let added_bytes =
                bytes.saturating_sub(table::counted_bytes_in(&inside, replaced) as usize);
            let is_programs = tracker::with_stack(&inside, |tracker, stack| {
                !tracker.modules.maps_for_others(stack)
            });
            (added_bytes > 0 && is_programs.unwrap_or_else(is_programs_without_stack))
                .then_some(added_bytes)
        };
        let is_limited = host_limit::is_on() && (1..heap::ABSURD_BYTES).contains(&bytes);
        let Some(bytes) = is_limited.then(added_bytes).flatten() else { return Some(Self(0)) };
        let counted_bytes = host_limit::admit(bytes, Purpose::Mapping);
        if counted_bytes.is_none() {
            kernel::set_errno(libc::ENOMEM);
        }
        counted_bytes.map(Self)
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        if self.0 != 0 {
            host_limit::count(-self.0);
        }
    }
}

/// An allocator's mappings are counted as it hands them out, and it may hold its own lock. With no
/// stack to tell them by, any may be one, except beside glibc's, which no hook sees.
fn is_programs_without_stack() -> bool {
    allocator::is_glibcs_alone()
}

fn refuse_blindly<T>() -> Option<T> {
    kernel::set_errno(libc::ENOMEM);
    limits::refuse_blindly()
}

fn pages(start: usize, bytes: usize) -> Range<u64> {
    let bytes = bytes.checked_next_multiple_of(page_bytes()).unwrap_or_default();
    start as u64..start.saturating_add(bytes) as u64
}

/// Records a mapping that takes the place of `old`.
#[inline(never)]
fn record(range: Range<u64>, old: Pieces, mut admission: Admission) {
    let Some(inside) = ReentrancyGuard::enter() else { return };
    let Pieces { entered, counted } = old;
    drop(counted);
    let noted = tracker::with_stack(&inside, |tracker, stack| {
        cut(tracker, range.clone());
        let mut old = entered.into_iter().filter_map(|(_, charge)| charge);
        let is_programs = !tracker.modules.maps_for_others(stack);
        if is_programs {
            let request = Request { space: Space::Host, kind: Kind::Mapping, stack };
            let weight = heap::sample((range.end - range.start) as usize, 0);
            let charge = weight.map(|weight| tracker.charge(request, weight, old.next()));
            if let Some(charge) = charge.as_ref().filter(|own| Residency::may_watch(own)) {
                tracker.watch_pages(range.start, charge);
            }
            tracker.mappings.insert(range.clone(), charge);
        }
        old.for_each(|charge| tracker.accounts.refund(charge));
        (is_programs, tracker.wants_service())
    });
    let (is_programs, wants_service) =
        noted.unwrap_or_else(|| (is_programs_without_stack(), false));
    if !is_programs {
        return drop(table::remove(&inside, range, false));
    }
    table::add(&inside, range, std::mem::take(&mut admission.0));
    if wants_service {
        start_service(&inside);
    }
    if noted.is_some() {
        supervisor::poll(&inside, Context::Handler);
    }
}

/// Starting a thread calls `calloc`, which neither an allocator nor a signal handler may.
fn start_service(inside: &ReentrancyGuard) {
    if allocator::is_glibcs_alone() && !signal::is_any_blocked() {
        supervisor::start_service_if_safe(inside);
    }
}

/// Takes what was replaced out of the ledger, and has the limit's table follow.
fn forget(range: Range<u64>, in_table: impl FnOnce(&ReentrancyGuard, Range<u64>)) {
    if let Some(inside) = ReentrancyGuard::enter() {
        tracker::with(&inside, |tracker| cut(tracker, range.clone()));
        in_table(&inside, range);
    }
}

fn cut(Tracker { mappings, residency, accounts, .. }: &mut Tracker, range: Range<u64>) {
    residency.forget(range.clone(), accounts);
    mappings.cut(range, |_, charge| charge.into_iter().for_each(|charge| accounts.refund(charge)));
}

impl Pieces {
    fn take(range: Range<u64>, held: bool) -> Self {
        let Some(inside) = ReentrancyGuard::enter() else { return Self::default() };
        let mut entered = Vec::new();
        // The driver's own mappings are never entered, and its frees would each drain the buffers.
        if !CudaCalls::current().in_driver.get() {
            tracker::with(&inside, |tracker| {
                tracker.residency.forget(range.clone(), &mut tracker.accounts);
                tracker.mappings.cut(range.clone(), |range, charge| entered.push((range, charge)))
            });
        }
        Self { entered, counted: table::remove(&inside, range, held) }
    }

    fn is_empty(&self) -> bool {
        self.entered.is_empty() && self.counted.is_empty()
    }

    fn settle(self, has_succeeded: bool) {
        let Some(inside) = (!self.is_empty()).then(ReentrancyGuard::enter).flatten() else {
            return;
        };
        let Self { entered, counted } = self;
        counted.into_iter().filter(|_| !has_succeeded).for_each(|own| table::add(&inside, own, 0));
        let wants_service = tracker::with(&inside, |tracker| {
            for (range, charge) in entered {
                if has_succeeded {
                    tracker.refund(charge)
                } else {
                    tracker.mappings.insert(range, charge)
                }
            }
            tracker.wants_service()
        });
        if wants_service == Some(true) {
            start_service(&inside);
        }
        drop(inside);
        if host_limit::is_on() {
            host_limit::count(0);
        }
    }
}
