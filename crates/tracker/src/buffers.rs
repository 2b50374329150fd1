//! Each thread's buffer of events. While the service thread runs, a hook notes an allocation or a
//! release there and returns. Whoever next takes the tracker's lock enters them all, in order.
//!
//! An event goes straight to the tracker if there is no service thread, or if it needs something
//! that only the tracker knows, such as the id of a Python frame that is new.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use arrayvec::ArrayVec;
use gpumem_ledger::{BlockKey, Placement, PythonStack, Released, ThreadId, Weight};
use gpumem_stacks::{Calls, NativeStack, python};
use gpumem_sys::fork::Child;
use gpumem_sys::lock::{Guard, Lock};
use gpumem_sys::python::Interpreter;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{cache, filter, kernel};

use crate::batch::{Action, Batch, Capture, Event, PackedSite};
use crate::{AllocatorMarks, DeviceBlock, ReleaseStep, Source, Tracker, config};

/// Threads beyond these share.
const COUNT: usize = u64::BITS as usize;

/// Blocks that count as less come by the million when every call is recorded, so they read a cheaper clock.
const SMALL_BYTES: u64 = 1024;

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

    /// Copies what this thread is doing into the batch. `None` if that needs the tracker.
    #[inline(always)]
    fn capture(
        &mut self,
        stack: &NativeStack,
        may_be_tensor: bool,
        clock_ns: u64,
    ) -> Option<PackedSite> {
        let python = self.walk.get_or_insert_default();
        python.clear();
        self.interpreter.map_or(Some(()), |own| python::walk_cached(&own, python))?;
        if !python.to_ref().runs_python() {
            set_own_bit(&MAY_BORROW);
        }
        let (native, frameworks) = (stack.frames(), config::get()?.frameworks);
        Some(self.batch.pack(Capture { native, python, frameworks, may_be_tensor, clock_ns }))
    }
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
    if crate::unwind(inside, &mut stack).is_none() {
        return false;
    }
    if let Source::Heap { .. } = source {
        filter::add(address as usize);
    }
    let describe = |buffer: &mut Buffer| {
        let clock_ns = match weight.bytes {
            ..SMALL_BYTES => kernel::coarse_clock_ns(),
            _ => kernel::clock_ns(),
        };
        Some(Action::Add(source, weight, buffer.capture(&stack, source.may_be_tensor(), clock_ns)?))
    };
    note_or_enter(inside, address, describe, |tracker| {
        tracker.at_own_site(&stack, source.may_be_tensor(), |tracker, site| {
            tracker.add_sample(address, source, weight, site)
        })
    })
}

/// Notes a block from the driver or the pool. A slab is entered at once, for its allocator to ask about.
#[inline(always)]
pub fn add_device_block(inside: &ReentrancyGuard, block: DeviceBlock) {
    let (mut stack, may_be_tensor) = (NativeStack::default(), block.kind.is_tensor());
    if crate::access::unwind_whole(inside, &mut stack).is_none() {
        return;
    }
    let describe = |buffer: &mut Buffer| {
        AllocatorMarks::slab_owner().is_none().then_some(())?;
        let site = buffer.capture(&stack, may_be_tensor, kernel::clock_ns())?;
        buffer.batch.device_blocks.push(block);
        Some(Action::AddDevice(buffer.batch.device_blocks.len() - 1, site))
    };
    note_or_enter(inside, 0, describe, |tracker| {
        tracker.note_slab(block.space, block.kind, &stack);
        tracker.at_own_site(&stack, may_be_tensor, |tracker, site| {
            tracker.add_device_block(block, site)
        });
        if let Placement::Block(BlockKey::Address(address), _) = block.placement {
            tracker.add_slab_range(address.0, block.bytes);
        }
    });
}

#[inline(always)]
pub fn release_device(inside: &ReentrancyGuard, released: Released, step: ReleaseStep) {
    let thread = ThreadId(inside.thread.id());
    let describe = |_: &mut Buffer| Some(Action::ReleaseDevice(thread, released, step));
    note_or_enter(inside, 0, describe, |tracker| tracker.release_device(thread, released, step));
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

/// Runs `walk` on this thread's Python frames. If it gives `None`, or the tracker's lock is needed anyway,
/// `walk_slowly` runs in its place.
#[inline]
pub fn with_interpreter<T>(
    _: &ReentrancyGuard,
    walk: impl FnOnce(&Interpreter) -> Option<T>,
    walk_slowly: impl FnOnce(&mut Tracker) -> T,
) -> Option<T> {
    let quickly = || walk(lock_if_current()?.interpreter.as_ref()?);
    (!crate::is_stopped()).then(quickly)?.or_else(|| {
        crate::with(&ReentrancyGuard::again(), |tracker| {
            tracker.refresh_own_buffer();
            walk_slowly(tracker)
        })
    })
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
            tracker.refresh_own_buffer();
        }
        tracker.wants_service()
    });
    wants_service == Some(true)
}

#[inline(always)]
fn note(address: u64, describe: impl FnOnce(&mut Buffer) -> Option<Action>) -> Option<()> {
    let mut buffer = lock_if_current()?;
    let action = (!buffer.batch.is_full()).then(|| describe(&mut buffer))??;
    buffer.batch.events.push(Event { order: ORDER.0.fetch_add(1, Relaxed), address, action });
    Some(())
}

#[inline(always)]
fn lock_if_current() -> Option<Guard<'static, Buffer>> {
    let buffer = BUFFERS[own_index()].lock()?;
    set_own_bit(&PENDING);
    // A thread that changes one of these then drains, and so waits for this one. That keeps a
    // Python that is shutting down from freeing the frames that another thread is walking.
    let is_current = is_served()
        && buffer.generation == cache::generation()
        && buffer.interpreter.as_ref().is_none_or(Interpreter::is_running);
    is_current.then_some(buffer)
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
    fn refresh_own_buffer(&self) {
        BUFFERS[own_index()].with(|buffer| {
            buffer.interpreter = self.modules.interpreter().copied();
            buffer.generation = cache::generation();
        });
    }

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
                Action::AddDevice(index, site) => {
                    self.add_device_block(batch.device_blocks[*index], &batch.unpack(site))
                }
                &Action::ReleaseDevice(thread, released, step) => {
                    self.release_device(thread, released, step)
                }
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
