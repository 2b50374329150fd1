//! Files an allocation or a failure under its callsite.

use gpumem_ledger::{Accounts, Allocator, Charge, StackRef, Weight};
use gpumem_record::{Caller, Failure, Kind, Space, Tags, Tape, function_name};

use super::Tracker;
use crate::stack::NativeStack;
use crate::stack::annotation::Annotation;
use crate::sys::thread;

/// A larger block keeps its line even while TensorFlow starts, since it may be the program's data.
const SMALL_BYTES: u64 = 1 << 20;

/// What this thread has just asked for.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub space: Space,
    pub kind: Kind,
    pub stack: &'a NativeStack,
}

impl Tracker {
    /// Charges an allocation to this thread's callsite, in place of `old` if there is one.
    pub fn charge(&mut self, request: Request, weight: Weight, old: Option<Charge>) -> Charge {
        let (thread, now_ns, space) = (thread::current(), self.now_ns(), request.space);
        let annotation = Annotation::current(thread);
        let is_start_up =
            self.calls.is_starting() && space == Space::Host && weight.block_bytes() < SMALL_BYTES;
        let (charge, is_warm_up) = self.at_callsite(request, annotation, |accounts, stack| {
            let stack =
                if is_start_up { StackRef::without_frames(true, stack.tags) } else { stack };
            (accounts.replace(old, space, stack, weight, now_ns), stack.warm_up)
        });
        (self.is_warming_up, self.charged_ns) = (is_warm_up, now_ns);
        if let Some(annotation) = annotation.filter(|_| request.kind.is_tensor()) {
            self.accounts.note_tensor(&charge, || annotation.tensor(weight.block_bytes()));
        }
        if request.kind == Kind::Slab {
            self.slabs.set_space(Allocator(thread.slab_allocator.get()), space);
            thread.took_slab.set(true);
        }
        self.failures.served(
            &self.accounts,
            space,
            thread.id(),
            charge.callsite,
            weight.block_bytes(),
        );
        self.review_standing();
        charge
    }

    /// Notes where a slab lies, if this thread is taking one.
    pub fn add_slab_range(&mut self, start: u64, bytes: u64) {
        if let allocator @ 1.. = thread::current().slab_allocator.get() {
            self.slabs.add_range(Allocator(allocator), start, bytes);
        }
    }

    /// Describes a request that has just failed.
    pub fn failure(&mut self, request: Request, bytes: u64) -> Failure {
        if request.space == Space::Host {
            self.stop_thinning();
        }
        let (annotation, now_ns) = (Annotation::current(thread::current()), self.now_ns());
        let failure = self.at_callsite(request, annotation, |accounts, stack| {
            accounts.failure(request.space, stack, bytes, now_ns)
        });
        Failure { tensor: annotation.and_then(|annotation| annotation.tensor(bytes)), ..failure }
    }

    /// One of TensorFlow's own threads has no Python frames, and borrows its caller's.
    fn at_callsite<T>(
        &mut self,
        request: Request,
        annotation: Option<Annotation>,
        work: impl FnOnce(&mut Accounts, StackRef) -> T,
    ) -> T {
        let Self { accounts, calls, labels, modules, .. } = self;
        let native = request.stack.frames();
        let op = annotation.and_then(|at| labels.intern(function_name(at.op).unwrap_or(at.op)));
        let borrows = modules.walk_own(native).is_empty()
            && native.iter().any(|frame| modules.is_tensorflows(frame));
        let (python, function, caller) = match borrows {
            true => calls.borrow(modules, op.is_some()),
            false => (modules.python_frames.stack(), calls.own_function(), Caller::Own),
        };
        let tape = if request.kind.is_tensor() { accounts.steps().tape() } else { Tape::None };
        let tags = Tags { kind: request.kind, caller, op, function, tape };
        work(accounts, python.around(native, tags))
    }
}
