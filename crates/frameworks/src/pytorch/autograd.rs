//! Forward and backward passes: where each step begins, and which line each gradient belongs to.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_record::{LabelId, PythonFrameId};
use gpumem_stacks::{Ticket, Work};
use gpumem_sys::cache::AddressCache;
use gpumem_sys::fork::Child;
use gpumem_sys::lock::Lock;
use gpumem_sys::thread::{self, ReentrancyGuard};
use gpumem_sys::thread_state::{Marked, ZeroedOption};
use gpumem_tracker::{self as tracker, Tracker, python};

use super::{TorchThread, scopes};

/// The line and the scope that made each node, each one more than its id or zero.
static NODES: AddressCache<{ 1 << 14 }> = AddressCache::new();
static IS_FORWARD: AtomicBool = AtomicBool::new(false);
static BACKWARD: Lock<Backward> = Lock::new(Backward::Unseen);

/// The engine's threads do not say whose call they work for, so that is known only if one thread calls.
#[derive(Clone, Copy)]
enum Backward {
    Unseen,
    CalledBy(usize, Ticket),
    Shared,
}

gpumem_sys::thread_state! {
    struct Evaluation {
        ticket: ZeroedOption<Ticket>,
    }
}

/// A node's address and that of its vtable.
#[derive(Clone, Copy)]
pub struct Node(pub usize, pub usize);

impl Node {
    #[inline]
    fn key(self) -> usize {
        self.0 ^ self.1.rotate_left(32)
    }
}

fn is_evaluating() -> bool {
    TorchThread::current().node.get() != 0
}

/// The first node after a backward pass begins a forward pass.
#[inline]
pub fn number_node() {
    if !IS_FORWARD.load(Relaxed) && !is_evaluating() && !IS_FORWARD.swap(true, Relaxed) {
        tracker::enter(|tracker| {
            let (line, now_ns) = (tracker.modules.user_line(), tracker.now_ns());
            tracker.accounts.count_steps(|steps| steps.forward_began(line, now_ns));
        });
    }
}

#[inline]
pub fn attach_node(node: Node) {
    let Some(inside) = ReentrancyGuard::enter_cancellable() else { return };
    let ids =
        [python::user_line(&inside).map(|own| own.0), scopes::current(&inside).map(|own| own.0)];
    NODES.put(node.key() as u64, ids.map(|id| id.map_or(0, |id| u64::from(id) + 1)));
}

/// A checkpoint calls `backward` from inside a node, for the call that is under way.
pub fn begin_backward() {
    let begin = |Tracker { calls, modules, accounts, .. }: &mut Tracker| {
        accounts.count_steps(|steps| steps.backward_began());
        let (caller, (ticket, _)) = (thread::current().id(), calls.hand_over(modules));
        BACKWARD.with(|backward| {
            *backward = match *backward {
                Backward::Unseen => Backward::CalledBy(caller, ticket),
                Backward::CalledBy(last, _) if last == caller => Backward::CalledBy(caller, ticket),
                _ => Backward::Shared,
            }
        });
    };
    if !is_evaluating() {
        IS_FORWARD.store(false, Relaxed);
        tracker::enter(begin);
    }
}

#[inline]
pub fn evaluate(node: Node, call: impl FnOnce()) {
    let (own, ticket) = (TorchThread::current(), &Evaluation::current().ticket);
    match BACKWARD.with(|backward| *backward) {
        Some(Backward::CalledBy(_, known)) => ticket.set(known),
        _ => _ = ticket.take(),
    }
    own.scope.take();
    let _node = Marked::new(&own.node, node.key());
    call();
}

/// `key` is zero if no node is being evaluated.
#[inline]
pub(super) fn work_of(key: usize) -> Work {
    if key == 0 {
        return Work::default();
    }
    let ids = NODES.peek(key as u64).unwrap_or_default();
    let [line, scope] = ids.map(|id| id.checked_sub(1).map(|id| id as u32));
    let (forward_line, scope) = (line.map(PythonFrameId), scope.map(LabelId));
    Work { scope, forward_line, ticket: Evaluation::current().ticket.get(), function: None }
}

pub(super) fn start_in_child(child: &Child) {
    IS_FORWARD.store(false, Relaxed);
    BACKWARD.start_afresh(child, Backward::Unseen);
}
