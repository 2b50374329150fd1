//! Files an allocation or a failure under its callsite.

use gpumem_ledger::{Accounts, Charge, StackRef, ThreadId, Weight};
use gpumem_record::{Caller, Failure, FrameworkId, Kind, NativeFrame, Space, Tags, Tape, Tensor};
use gpumem_stacks::{NativeStack, Work};
use gpumem_sys::kernel;

use crate::batch::Capture;
use crate::{AllocatorMarks, Tracker, supervisor};

/// A larger block keeps its line even while a framework starts, since it may be the program's data.
const SMALL_BYTES: u64 = 1 << 20;

/// What this thread has just asked for.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub space: Space,
    pub kind: Kind,
    pub stack: &'a NativeStack,
}

/// What a thread was doing when it asked for memory.
pub(crate) struct Site<'a> {
    pub thread: ThreadId,
    pub clock_ns: u64,
    pub native: &'a [NativeFrame],
    pub python: StackRef<'a>,
    pub op: Option<Op<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Op<'a> {
    pub name: &'a str,
    /// Of the tensor that it is allocating, if it says so.
    pub dtype: Option<u32>,
    pub shape: &'a [u64],
    /// It stays noted after the work has ended, so it counts only under that framework's frames.
    pub work: Option<&'a (FrameworkId, Work)>,
}

impl Site<'_> {
    /// The type and shape of the tensor that the op is allocating, if that could take `bytes`.
    #[inline]
    fn tensor(&self, bytes: u64) -> Option<(u32, &[u64])> {
        let Op { dtype, shape, .. } = self.op?;
        Some((dtype?, shape)).filter(|&(dtype, shape)| Tensor::could_take(bytes, dtype, shape))
    }
}

impl Tracker {
    /// Charges an allocation to this thread's callsite, in place of `old` if there is one.
    pub fn charge(&mut self, request: Request, weight: Weight, old: Option<Charge>) -> Charge {
        let Request { space, kind, stack } = request;
        self.note_slab(space, kind, stack);
        self.at_own_site(stack, kind.is_tensor(), |tracker, site| {
            tracker.charge_at(site, space, kind, weight, old)
        })
    }

    pub(crate) fn note_slab(&mut self, space: Space, kind: Kind, stack: &NativeStack) {
        if let Some(owner) = AllocatorMarks::slab_owner().filter(|_| kind == Kind::Slab) {
            self.slabs.set_home(owner, space, self.modules.frameworks.owner_of(stack.frames()));
            AllocatorMarks::current().took_slab.set(true);
        }
    }

    /// Notes where a slab lies, if this thread is taking one.
    pub fn add_slab_range(&mut self, start: u64, bytes: u64) {
        if let Some(owner) = AllocatorMarks::slab_owner() {
            self.slabs.add_range(owner, start, bytes, false);
        }
    }

    /// The same for pages that it has mapped.
    pub fn add_slab_pages(&mut self, start: u64, bytes: u64) {
        if let Some(owner) = AllocatorMarks::slab_owner() {
            self.slabs.add_range(owner, start, bytes, true);
        }
    }

    /// Describes a request that has just failed.
    pub fn failure(&mut self, request: Request, bytes: u64) -> Failure {
        let Request { space, kind, stack } = request;
        if space == Space::Host {
            self.stop_thinning();
        }
        self.at_own_site(stack, true, |tracker, site| {
            let now_ns = tracker.time_of(site.clock_ns);
            let failure = tracker.at_callsite(site, space, kind, |accounts, stack| {
                accounts.failure(space, stack, bytes, now_ns)
            });
            let tensor =
                |(dtype, shape): (u32, &[u64])| Tensor { bytes, dtype, shape: shape.into() };
            Failure { tensor: site.tensor(bytes).map(tensor), ..failure }
        })
    }

    #[inline]
    pub(crate) fn at_own_site<T>(
        &mut self,
        stack: &NativeStack,
        may_be_tensor: bool,
        work: impl FnOnce(&mut Self, &Site) -> T,
    ) -> T {
        let mut scratch = self.scratch.take().unwrap_or_default();
        let ((batch, python), frameworks) = (&mut *scratch, self.membership.config.frameworks);
        self.modules.walk_own(stack.frames(), python);
        batch.clear();
        let packed = batch.pack(Capture {
            native: &[],
            python,
            frameworks,
            may_be_tensor,
            clock_ns: kernel::clock_ns(),
        });
        let result = work(self, &Site { native: stack.frames(), ..batch.unpack(&packed) });
        self.scratch = Some(scratch);
        result
    }

    #[inline]
    pub(crate) fn charge_at(
        &mut self,
        site: &Site,
        space: Space,
        kind: Kind,
        weight: Weight,
        old: Option<Charge>,
    ) -> Charge {
        let (now_ns, bytes) = (self.time_of(site.clock_ns), weight.block_bytes());
        let is_start_up = self.calls.is_starting() && space == Space::Host && bytes < SMALL_BYTES;
        let (charge, is_warm_up) = self.at_callsite(site, space, kind, |accounts, stack| {
            let stack =
                if is_start_up { StackRef::without_frames(true, stack.tags) } else { stack };
            (accounts.replace(old, space, stack, weight, now_ns), stack.warm_up)
        });
        (self.is_warming_up, self.charged_ns) = (is_warm_up, now_ns);
        if kind.is_tensor()
            && let Some((dtype, shape)) = site.tensor(bytes)
        {
            self.accounts.note_tensor(&charge, dtype, shape);
        }
        self.failures.served(&self.accounts, space, site.thread, charge.callsite, bytes);
        if self.may_search() {
            self.search_schedule.note(&self.accounts, space, &charge, is_warm_up);
            if self.search_schedule.wait_ns(now_ns).is_some() {
                supervisor::ask_to_wait();
            }
        }
        self.review_standing();
        charge
    }

    /// One of a framework's own threads has no Python frames, and borrows its caller's.
    #[inline]
    fn at_callsite<T>(
        &mut self,
        site: &Site,
        space: Space,
        kind: Kind,
        enter: impl FnOnce(&mut Accounts, StackRef) -> T,
    ) -> T {
        let Self { accounts, calls, labels, modules, .. } = self;
        let is_plain = space == Space::Host && matches!(kind, Kind::Block | Kind::Mapping);
        let is_sought = !is_plain || !site.python.runs_python();
        let framework = is_sought.then(|| modules.frameworks.owner_of(site.native)).flatten();
        let work = site.op.and_then(|op| op.work).filter(|own| Some(own.0) == framework);
        let Work { scope, function, forward_line, ticket } =
            work.map(|own| own.1).unwrap_or_default();
        let named = site.op.filter(|op| !op.name.is_empty()).and_then(|op| labels.intern(op.name));
        let op = named.or(scope.filter(|_| !is_plain));
        let (python, running, caller) = match ticket.and_then(|own| calls.handed_over(own)) {
            _ if site.python.runs_python() || framework.is_none() => {
                (site.python, calls.function_of(site.thread), Caller::Own)
            }
            Some(python) => (python.to_ref(), None, Caller::Waiting),
            None => {
                let (python, function, caller) = calls.borrow(modules, op.is_some());
                (python.to_ref(), function, caller)
            }
        };
        let tags = Tags {
            kind,
            caller,
            op,
            function: function.or(running),
            tape: if kind.is_tensor() { accounts.steps().tape() } else { Tape::None },
            framework: framework.filter(|_| !is_plain),
            forward_line,
        };
        let result = enter(accounts, python.around(site.native, tags));
        for stack in accounts.take_new_stacks().filter(|own| own.tags.kind.is_tensor()) {
            let scope = stack.tags.op.and_then(|op| labels.get(op)).unwrap_or_default();
            let name = modules.frameworks.name_op(scope, &stack.native);
            stack.tags.op = name.and_then(|name| labels.intern(&name)).or(stack.tags.op);
        }
        result
    }
}
