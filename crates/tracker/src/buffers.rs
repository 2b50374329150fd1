//! Each thread's buffer of events. While the service thread runs, a hook notes a heap block or a
//! carved tensor there and returns. Whoever next takes the tracker's lock enters them all, in order.
//!
//! An event goes straight to the tracker if there is no service thread, or if it needs something
//! that only the tracker knows, such as the id of a Python frame that is new.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use arrayvec::ArrayVec;
use gpumem_ledger::{PythonStack, Weight};
use gpumem_stacks::{Calls, NativeStack, python};
use gpumem_sys::fork::Child;
use gpumem_sys::lock::{Guard, Lock};
use gpumem_sys::python::Interpreter;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{cache, filter};

use crate::batch::{Action, Batch, Capture, Event};
use crate::{Source, Tracker, config};

/// Threads beyond these share.
const COUNT: usize = u64::BITS as usize;

static BUFFERS: [Lock<Buffer>; COUNT] = [const { Lock::new(Buffer::EMPTY) }; COUNT];
static THREADS: AtomicUsize = AtomicUsize::new(0);
static IS_SERVED: AtomicBool = AtomicBool::new(false);
/// A bit for each buffer that may have events. It changes under that buffer's lock.
static PENDING: AtomicU64 = AtomicU64::new(0);
/// Those of them with an event that has no Python frames, and may borrow those of a call in flight.
static MAY_BORROW: AtomicU64 = AtomicU64::new(0);
static ORDER: OwnLine = OwnLine(AtomicU64::new(0));

/// Every event changes it, which must not evict what the hooks only read.
#[repr(align(128))]
struct OwnLine(AtomicU64);

#[repr(align(128))]
struct Buffer {
    batch: Batch,
    /// The tracker's interpreter, as of this generation of the address caches.
    interpreter: Option<Interpreter>,
    generation: u64,
    walk: Option<PythonStack>,
}

gpumem_sys::thread_state! {
    struct OwnBuffer {
        /// One more than its index, or zero.
        number: Cell<usize>,
    }
}

impl Buffer {
    const EMPTY: Self = Self { batch: Batch::EMPTY, interpreter: None, generation: 0, walk: None };
}

/// Whether there is a service thread, which drains the buffers within a tick.
#[inline]
pub fn is_served() -> bool {
    IS_SERVED.load(SeqCst)
}

/// After turning it off, the caller takes the tracker's lock once more.
pub fn set_served(is_served: bool) {
    IS_SERVED.store(is_served, SeqCst);
}

pub(crate) fn start_in_child(child: &Child) {
    set_served(false);
    PENDING.store(0, SeqCst);
    MAY_BORROW.store(0, SeqCst);
    let used = &BUFFERS[..THREADS.load(Relaxed).min(COUNT)];
    used.iter().for_each(|buffer| buffer.start_afresh(child, Buffer::EMPTY));
}

/// Whether an event that waits would be filed differently if a plain op began or ended.
#[inline(always)]
pub(crate) fn depend_on(calls: &Calls) -> bool {
    MAY_BORROW.load(Relaxed) != 0 || PENDING.load(Relaxed) != 0 && calls.runs_function()
}

/// Notes a sampled heap block or carved tensor. Like its siblings, it returns whether the service
/// thread should be started. They may be called under a cancellable guard.
#[inline(always)]
pub fn add(inside: &ReentrancyGuard, address: u64, source: Source, weight: Weight) -> bool {
    let mut stack = NativeStack::default();
    let Some(config) = crate::unwind(inside, &mut stack).and(config::get()) else { return false };
    if let Source::Heap { .. } = source {
        filter::add(address as usize);
    }

    let describe = |Buffer { batch, interpreter, walk, .. }: &mut Buffer| {
        let walk = walk.get_or_insert_default();
        walk.clear();
        interpreter.map_or(Some(()), |own| python::walk_cached(&own, walk))?;
        if !walk.to_ref().runs_python() {
            set_own_bit(&MAY_BORROW);
        }
        let (native, may_be_tensor) = (stack.frames(), source.may_be_tensor());
        let capture =
            Capture { native, python: walk, frameworks: config.frameworks, may_be_tensor };
        Some(Action::Add(source, weight, batch.pack(capture)))
    };
    note_or_enter(inside, address, describe, |tracker| {
        tracker.at_own_site(&stack, source.may_be_tensor(), |tracker, site| {
            tracker.add_sample(address, source, weight, site)
        })
    })
}

/// Notes that a heap block is about to be freed. Once the allocator has it, another thread may be
/// given it.
#[inline(always)]
pub fn free_block(inside: &ReentrancyGuard, address: u64) -> bool {
    // Until its release is entered, the filter sends every block at that address here.
    let describe =
        |own: &mut Buffer| (!own.batch.has_just_freed(address)).then_some(Action::FreeBlock);
    note_or_enter(inside, address, describe, |tracker| tracker.free_block(address))
}

#[inline(always)]
pub fn free_tensor(inside: &ReentrancyGuard, address: u64) -> bool {
    let describe = |_: &mut Buffer| Some(Action::FreeTensor);
    note_or_enter(inside, address, describe, |tracker| tracker.free_tensor(address))
}

#[inline(always)]
fn note_or_enter(
    _: &ReentrancyGuard,
    address: u64,
    describe: impl FnOnce(&mut Buffer) -> Option<Action>,
    enter: impl FnOnce(&mut Tracker),
) -> bool {
    let may_note = is_served() && !crate::is_stopped();
    if may_note
        && catch_unwind(AssertUnwindSafe(|| note(address, describe))).is_ok_and(|own| own.is_some())
    {
        return false;
    }
    let wants_service = crate::with(&ReentrancyGuard::again(), |tracker| {
        enter(tracker);
        if may_note {
            BUFFERS[own_index()].with(|buffer| {
                buffer.interpreter = tracker.modules.interpreter().copied();
                buffer.generation = cache::generation();
            });
        }
        tracker.wants_service()
    });
    wants_service == Some(true)
}

#[inline(always)]
fn note(address: u64, describe: impl FnOnce(&mut Buffer) -> Option<Action>) -> Option<()> {
    let mut buffer = BUFFERS[own_index()].lock()?;
    set_own_bit(&PENDING);
    // A thread that changes one of these then drains, and so waits for this one. That keeps a
    // Python that is shutting down from freeing the frames that another thread is walking.
    let is_current = is_served()
        && buffer.generation == cache::generation()
        && buffer.interpreter.as_ref().is_none_or(Interpreter::is_running);
    let action = (is_current && !buffer.batch.is_full()).then(|| describe(&mut buffer))??;
    buffer.batch.events.push(Event { order: ORDER.0.fetch_add(1, Relaxed), address, action });
    Some(())
}

#[inline]
fn set_own_bit(bits: &AtomicU64) {
    if bits.load(Relaxed) >> own_index() & 1 == 0 {
        bits.fetch_or(1 << own_index(), SeqCst);
    }
}

#[inline]
fn own_index() -> usize {
    let number = &OwnBuffer::current().number;
    if number.get() == 0 {
        number.set(THREADS.fetch_add(1, Relaxed) % COUNT + 1);
    }
    (number.get() - 1) % COUNT
}

impl Tracker {
    /// Enters every event that has been noted.
    #[inline]
    pub fn drain(&mut self) {
        if PENDING.load(SeqCst) != 0 {
            self.drain_pending();
        }
    }

    #[inline(never)]
    fn drain_pending(&mut self) {
        let mut batches = std::mem::take(&mut self.spare_batches);
        let count = take_batches(&mut batches);
        let mut rests = ArrayVec::<_, COUNT>::from_iter(
            batches[..count].iter().map(|own| (own, &own.events[..])),
        );
        let next_order =
            |(_, rest): &&mut (&Batch, &[Event])| rest.first().map_or(u64::MAX, |own| own.order);
        while let Some((batch, rest)) = rests.iter_mut().min_by_key(next_order)
            && let Some(Event { address, action, .. }) = rest.split_off_first()
        {
            match action {
                Action::Add(source, weight, site) => {
                    self.add_sample(*address, *source, *weight, &batch.unpack(site))
                }
                Action::FreeBlock => self.free_block(*address),
                Action::FreeTensor => self.free_tensor(*address),
            }
        }
        drop(rests);
        batches[..count].iter_mut().for_each(Batch::clear);
        self.spare_batches = batches;
    }
}

/// Swaps the pending batches for empty ones, and returns how many there were. All are locked at
/// once, so that no block's release is taken without its allocation.
fn take_batches(batches: &mut Vec<Batch>) -> usize {
    let (mut guards, mut tried, mut locked) = (ArrayVec::<Guard<Buffer>, COUNT>::new(), 0u64, 0u64);
    while let more @ 1.. = PENDING.load(SeqCst) & !tried {
        let index = more.trailing_zeros();
        tried |= 1 << index;
        guards.extend(BUFFERS[index as usize].lock().inspect(|_| locked |= 1 << index));
    }
    batches.resize_with(batches.len().max(guards.len()), Batch::default);
    for (buffer, batch) in guards.iter_mut().zip(batches) {
        std::mem::swap(&mut buffer.batch, batch);
    }
    MAY_BORROW.fetch_and(!locked, Relaxed);
    PENDING.fetch_and(!locked, SeqCst);
    guards.len()
}
