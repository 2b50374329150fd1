//! Which call a worker of the CPU's client is allocating for.
//!
//! A call only promises its outputs, and returns. Workers run the calls later, one task for each and in
//! order. Each task begins by allocating those outputs and its temporary block.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_sys::fork::Child;
use gpumem_sys::lock::Lock;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::python;

use super::dispatch::{self, Dispatch};

const MAX_WAITING: usize = 256;

static WAITING: Lock<Queue> = Lock::new(Queue(VecDeque::new()));
static TASKS: AtomicU64 = AtomicU64::new(0);

/// Calls and the sizes of their outputs that have no memory yet, oldest first.
struct Queue(VecDeque<(Dispatch, Vec<u64>)>);

gpumem_sys::thread_state! {
    struct Worker {
        /// The tasks that had been started when it last allocated.
        tasks: Cell<u64>,
    }
}

impl Queue {
    fn place_of(&self, call: Dispatch) -> Option<usize> {
        self.0.iter().rposition(|own| own.0.ticket == call.ticket)
    }

    /// Notes that a call has allocated, which may be for one of its outputs.
    fn keep_promise(&mut self, place: usize, bytes: u64) {
        let sizes = &mut self.0[place].1;
        sizes.iter().position(|&own| own == bytes).map(|at| sizes.swap_remove(at));
        if sizes.is_empty() {
            self.0.remove(place);
        }
    }
}

pub fn promise(bytes: u64) {
    // A worker's call is one that it has finished with.
    let call = dispatch::current().filter(|_| dispatch::is_calling());
    let Some((call, _inside)) = call.zip(ReentrancyGuard::enter()) else { return };
    WAITING.with(|queue| match queue.place_of(call) {
        Some(place) => queue.0[place].1.push(bytes),
        None => {
            queue.0.drain(..queue.0.len().saturating_sub(MAX_WAITING));
            queue.0.push_back((call, vec![bytes]));
        }
    });
}

pub fn start_task() {
    TASKS.fetch_add(1, Relaxed);
}

pub fn allocate(bytes: u64) {
    if let Some(inside) = ReentrancyGuard::enter() {
        find_call(&inside, bytes);
    }
    dispatch::announce(bytes);
}

fn find_call(inside: &ReentrancyGuard, bytes: u64) {
    let mut runs_python = dispatch::is_calling();
    if !runs_python {
        python::walk(inside, |_| std::mem::replace(&mut runs_python, true));
    }
    let tasks = TASKS.load(Relaxed);
    let is_new_task = Worker::current().tasks.replace(tasks) != tasks && !runs_python;
    WAITING.with(|queue| {
        let mut place = dispatch::current().and_then(|call| queue.place_of(call));
        if is_new_task && place.is_none() {
            place = queue.0.iter().position(|own| own.1.contains(&bytes));
            dispatch::set_current(place.map(|place| queue.0[place].0));
        }
        place.map(|place| queue.keep_promise(place, bytes))
    });
}

pub(super) fn start_in_child(child: &Child) {
    WAITING.start_afresh(child, Queue(VecDeque::new()));
}
