//! Events that wait to be entered in the ledger, with all that they need of their thread.

use std::ops::Range;

use gpumem_ledger::{PythonStack, Released, StackRef, ThreadId, Weight};
use gpumem_record::{FrameworkId, NativeFrame, PythonFrameId};
use gpumem_stacks::{Frameworks, Work};

use crate::entries::{Op, Site};
use crate::{DeviceBlock, ReleaseStep, Source};

const MAX_EVENTS: usize = 256;
const MAX_FRAMES: usize = 4096;
/// A release is compared with this many events before it.
const RECENT_EVENTS: usize = 8;

/// Its lists keep their room when it is cleared, so that noting an event seldom allocates.
#[derive(Default)]
pub struct Batch {
    pub events: Vec<Event>,
    pub device_blocks: Vec<DeviceBlock>,
    native: Vec<NativeFrame>,
    python: Vec<PythonFrameId>,
    names: Vec<u8>,
    sides: Vec<u64>,
    works: Vec<(FrameworkId, Work)>,
}

pub struct Event {
    /// Its place among the events of all threads.
    pub order: u64,
    pub address: u64,
    pub action: Action,
}

pub enum Action {
    Add(Source, Weight, PackedSite),
    FreeBlock,
    FreeTensor,
    /// With the place of its block in [`Batch::device_blocks`].
    AddDevice(usize, PackedSite),
    ReleaseDevice(ThreadId, Released, ReleaseStep),
}

/// A [`Site`], as ranges of a batch's lists.
pub struct PackedSite {
    thread: ThreadId,
    clock_ns: u64,
    native: Range<usize>,
    python: Range<usize>,
    user_line: Option<PythonFrameId>,
    is_warm_up: bool,
    op: Option<PackedOp>,
}

struct PackedOp {
    name: Range<usize>,
    dtype: Option<u32>,
    shape: Range<usize>,
    /// Its place in [`Batch::works`].
    work: Option<u32>,
}

/// What a thread's site is made from.
pub struct Capture<'a> {
    pub native: &'a [NativeFrame],
    pub python: &'a PythonStack,
    pub frameworks: Frameworks,
    pub may_be_tensor: bool,
    pub clock_ns: u64,
}

impl Batch {
    pub const EMPTY: Self = Self {
        events: Vec::new(),
        device_blocks: Vec::new(),
        native: Vec::new(),
        python: Vec::new(),
        names: Vec::new(),
        sides: Vec::new(),
        works: Vec::new(),
    };

    #[inline]
    pub fn is_full(&self) -> bool {
        self.events.len() >= MAX_EVENTS || self.native.len() + self.python.len() >= MAX_FRAMES
    }

    #[inline]
    pub fn clear(&mut self) {
        self.events.clear();
        self.device_blocks.clear();
        self.native.clear();
        self.python.clear();
        self.names.clear();
        self.sides.clear();
        self.works.clear();
    }

    /// Whether the last that was heard of an address is that it was freed.
    #[inline]
    pub fn has_just_freed(&self, address: u64) -> bool {
        let mut recent = self.events.iter().rev().take(RECENT_EVENTS);
        recent
            .find(|event| event.address == address)
            .is_some_and(|event| matches!(event.action, Action::FreeBlock))
    }

    /// Copies what this thread is doing now.
    #[inline]
    pub fn pack(&mut self, capture: Capture) -> PackedSite {
        let (name_start, shape_start) = (self.names.len(), self.sides.len());
        let op = capture.frameworks.iter().find_map(|framework| {
            let op = framework.running_op(&mut self.names)?;
            let dtype = capture.may_be_tensor.then(|| framework.tensor_of(op, &mut self.sides));
            let (name, shape) = (name_start..self.names.len(), shape_start..self.sides.len());
            let work = framework.work().map(|work| {
                self.works.push((framework.id(), work));
                self.works.len() as u32 - 1
            });
            Some(PackedOp { name, dtype: dtype.flatten(), shape, work })
        });
        let python = capture.python.to_ref();
        PackedSite {
            thread: ThreadId(gpumem_sys::thread::current().id()),
            clock_ns: capture.clock_ns,
            native: append(&mut self.native, capture.native),
            python: append(&mut self.python, python.python),
            user_line: capture.python.user_line(),
            is_warm_up: python.warm_up,
            op,
        }
    }

    #[inline]
    pub fn unpack<'a>(&'a self, site: &'a PackedSite) -> Site<'a> {
        let python = StackRef {
            python: &self.python[site.python.clone()],
            user_line: site.user_line.as_slice(),
            warm_up: site.is_warm_up,
            ..StackRef::default()
        };
        let op = site.op.as_ref().and_then(|op| {
            let name = str::from_utf8(&self.names[op.name.clone()]).ok()?;
            let work = op.work.map(|index| &self.works[index as usize]);
            Some(Op { name, dtype: op.dtype, shape: &self.sides[op.shape.clone()], work })
        });
        let native = &self.native[site.native.clone()];
        Site { thread: site.thread, clock_ns: site.clock_ns, native, python, op }
    }
}

#[inline]
fn append<T: Copy>(list: &mut Vec<T>, items: &[T]) -> Range<usize> {
    if !items.is_empty() {
        list.extend_from_slice(items);
    }
    list.len() - items.len()..list.len()
}
