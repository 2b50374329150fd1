//! Sends each hooked CUDA call through the stages.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use gpumem_cuda::{
    Arguments, Call, CudaCalls, Layer, Rearrangement, Request, RequestKind, SUCCESS, Status, driver,
};
use gpumem_ledger::Change;
use gpumem_record::Space;
use gpumem_sys::thread::{self, ReentrancyGuard};
use gpumem_sys::thread_state::Marked;
use gpumem_tracker::{self as tracker, AllocatorMarks, Tracker, buffers, supervisor};

use crate::pool::{self, DevicePools};
use crate::stages::{Driver, Error, Limited, Pooled, REFUSED, Resource, Served, Tracked};
use crate::{device_limit, graphs, limits, query, readings, warning};

/// A bit for each operation whose runtime form has been seen to call a hooked driver function.
/// Those are left to the driver's hook, so that the runtime sees the refusal and keeps its own last
/// error.
static REACHES_DRIVER: AtomicU64 = AtomicU64::new(0);
static HAS_CALLED: AtomicBool = AtomicBool::new(false);

type Stages<'a> = Tracked<Pooled<DevicePools, Limited<'static, Driver<'a>>>>;

pub fn dispatch(call: Call, arguments: Arguments) -> Status {
    let is_drivers = call.hook.layer == Layer::Driver;
    match arguments {
        Arguments::Query(query) => query::answer(call, query),
        Arguments::Intercept(intercept) => pool::intercept(call, intercept),
        Arguments::Graph(graph_call) => graphs::follow(call, graph_call),
        Arguments::Allocate(request) => {
            let is_ordered = matches!(request.kind, RequestKind::Ordered { .. });
            let _marks = AllocatorMarks::by_stack(is_ordered, driver::current_device);
            with_stages(call, is_drivers && !request.result.is_null(), |stages| {
                allocate(stages, call, &request)
            })
        }
        Arguments::Release(release) => {
            with_stages(call, is_drivers, |stages| stages.release(release))
        }
        Arguments::Rearrange(rearrangement) => with_stages(call, true, |stages| {
            let _marks = matches!(rearrangement, Rearrangement::Map { .. })
                .then(|| AllocatorMarks::by_stack(false, driver::current_device));
            if let Some(Change::PrimaryContextRetained { device, .. }) =
                stages.rearrange(rearrangement)?
            {
                readings::watch(&ReentrancyGuard::again(), device);
            }
            if rearrangement.may_end_context() {
                graphs::recount();
            }
            Ok(())
        }),
    }
}

pub(crate) fn start_in_child() {
    HAS_CALLED.store(false, Relaxed);
}

/// A call made by another of the same layer is a stub's or an interposer's, and passes through.
/// Runtime calls reach the pools through the driver calls that they make.
#[inline(always)]
fn with_stages(
    call: Call,
    is_for_pools: bool,
    work: impl FnOnce(&Stages) -> Result<(), Error>,
) -> Status {
    let (calls, is_runtimes) = (CudaCalls::current(), call.hook.layer == Layer::Runtime);
    let in_call = if is_runtimes { &calls.in_runtime } else { &calls.in_driver };
    if thread::current().is_inside() || in_call.get() {
        return (call.original)();
    }
    let _in_call = Marked::new(in_call, true);
    if is_runtimes {
        calls.last_from_driver.set(0);
    }
    if !HAS_CALLED.load(Relaxed) {
        HAS_CALLED.store(tracker::enter(Tracker::note_cuda).is_some(), Relaxed);
    }
    let limited =
        Limited { decides: limits::are_on() && decides(call), ..Limited::new(Driver(call)) };
    let pools = (is_for_pools && pool::is_on()).then_some(DevicePools);
    let outcome = work(&Tracked(Pooled { pools, upstream: limited }));
    warning::publish();
    outcome.map_or_else(Error::status, |()| SUCCESS)
}

/// Whether the limits judge this call, and not a driver call inside it.
fn decides(call: Call) -> bool {
    let bit = 1 << call.hook.operation as u32;
    let reaches_driver = REACHES_DRIVER.load(Relaxed) & bit != 0;
    if call.hook.layer == Layer::Runtime {
        // Only the driver's hook knows what gpumem's pool can do for a request.
        return !(reaches_driver || pool::is_on() && driver::prepare());
    }
    if CudaCalls::current().in_runtime.get() && !reaches_driver {
        REACHES_DRIVER.fetch_or(bit, Relaxed);
    }
    true
}

fn allocate(stages: &Stages, call: Call, request: &Request) -> Result<(), Error> {
    if let Some(demand) = stages.0.upstream.decides.then(|| request.demand()).flatten() {
        let inside = ReentrancyGuard::again();
        if device_limit::open(&inside, demand.space, None) {
            warning::check_request(&inside, request, demand);
        }
    }
    let outcome = stages.allocate(request);
    let result = match outcome {
        Ok(Served::Memory(allocation)) => {
            if let Space::Device(device) = allocation.space
                && !readings::is_watched(device)
            {
                readings::watch(&ReentrancyGuard::again(), device);
            } else if !buffers::is_served() && readings::watched().next().is_some() {
                // The thread that had to make way for one that can read devices was slow to end.
                supervisor::start_service(&ReentrancyGuard::again());
            }
            request.result.set(allocation.name());
            allocation.name()
        }
        Err(Error::OverLimit | Error::PoolIsFull) => {
            request.result.set_if_mapped(0);
            REFUSED
        }
        Ok(Served::GraphNode) => {
            graphs::note_allocation_node();
            return Ok(());
        }
        outcome => return outcome.map(drop),
    };
    // The driver may never have seen this call, and the runtime call around it must not count it again.
    if call.hook.layer == Layer::Driver {
        CudaCalls::current().last_from_driver.set(result);
    }
    outcome.map(drop)
}
