//! The memory of CUDA graphs' allocation nodes. The driver takes it as a graph is launched, shares it
//! between graphs, and keeps it until it is trimmed. Each rise is charged to the launch that caused it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_cuda::streams::Stream;
use gpumem_cuda::{
    Call, CudaCalls, GraphCall, Release, Request, RequestKind, SUCCESS, Status, driver,
};
use gpumem_ledger::{MemoryHandle, Placement, Released};
use gpumem_record::Space;
use gpumem_sys::fork::Child;
use gpumem_sys::lock::Lock;
use gpumem_sys::memory::Place;
use gpumem_sys::thread::{self, ReentrancyGuard};
use gpumem_sys::thread_state::Marked;
use gpumem_tracker as tracker;

use crate::limits::{LIMITS, Policy};
use crate::pool::{self, DevicePools};
use crate::stages::{Allocation, Error, Limited, Pooled, Resource, Served, Tracked, as_one_call};
use crate::{device_limit, readings};

/// Most graphs have no allocation node, and then a launch costs no question.
static HAS_NODES: AtomicBool = AtomicBool::new(false);
/// It is held while the driver is called.
static RISES: Lock<Rises> = Lock::allowing_signals(BTreeMap::new());

/// The size of each rise that is counted, by device.
type Rises = BTreeMap<u32, Vec<u64>>;

/// Stands for the driver, which has served a rise already.
struct Risen(MemoryHandle);

pub(crate) fn follow(call: Call, graph_call: GraphCall) -> Status {
    let in_driver = &CudaCalls::current().in_driver;
    if thread::current().is_inside() || in_driver.get() {
        return (call.original)();
    }
    let _in_driver = Marked::new(in_driver, true);
    let outcome = match graph_call {
        GraphCall::AddNode { allocates } => {
            call.forward().map(|()| _ = allocates.then(note_allocation_node))
        }
        _ if !HAS_NODES.load(Relaxed) => call.forward(),
        GraphCall::Launch { graph, stream } => launch(call, graph, stream),
        GraphCall::Trim => as_one_call(|| call.forward().map(|()| recount())),
    };
    outcome.err().unwrap_or(SUCCESS)
}

fn launch(call: Call, graph: u64, stream: Stream) -> Result<(), Status> {
    let is_capped = |&device: &u32| {
        let space = Space::Device(device);
        (LIMITS.policy)(space) == Policy::Refuses
            && device_limit::open(&ReentrancyGuard::again(), space, None)
    };
    // Under a cap launches take turns, so that each answers for its own rise.
    let must_admit = readings::watched().filter(is_capped).count() > 0;
    let Some(mut all) = must_admit.then(|| RISES.lock()).flatten() else {
        return as_one_call(|| call.forward().map(|()| recount()));
    };
    as_one_call(|| {
        // An upload takes the memory and runs nothing, so the launch can still be refused.
        if stream.is_capturing() == Some(false) && stream.upload(graph) {
            count(&mut all, true)?;
        }
        call.forward().and_then(|()| count(&mut all, false))
    })
}

pub(crate) fn note_allocation_node() {
    let device = driver::current_device();
    if driver::graph_reserved_bytes(device).is_some() {
        HAS_NODES.store(true, Relaxed);
        readings::watch(&ReentrancyGuard::again(), device);
    } else {
        tracker::enter(|tracker| tracker.coverage.graph_calls += 1);
    }
}

/// Follows a call that may have changed what the driver keeps.
pub(crate) fn recount() {
    if HAS_NODES.load(Relaxed) {
        RISES.with(|all| count(all, false));
    }
}

pub(crate) fn start_in_child(child: &Child) {
    HAS_NODES.store(false, Relaxed);
    RISES.start_afresh(child, BTreeMap::new());
}

/// Brings the ledger and the limits up to the driver's figures.
fn count(all: &mut Rises, may_refuse: bool) -> Result<(), Status> {
    readings::watched().try_for_each(|device| {
        let rises = all.entry(device).or_default();
        // What a busy stream keeps from the trim is judged again at the next launch.
        count_device(device, rises, may_refuse).inspect_err(|_| {
            driver::trim_graphs(device);
            let _ = count_device(device, rises, may_refuse);
        })
    })
}

fn count_device(device: u32, rises: &mut Vec<u64>, may_refuse: bool) -> Result<(), Status> {
    let Some(reserved_bytes) = driver::graph_reserved_bytes(device) else { return Ok(()) };
    let newest = |rises: &[u64]| MemoryHandle::of_graphs(device, rises.len() as u32);
    let stages = |handle| {
        let upstream = Limited { decides: may_refuse, ..Limited::new(Risen(handle)) };
        Tracked(Pooled { pools: pool::is_on().then_some(DevicePools), upstream })
    };
    while rises.iter().sum::<u64>() > reserved_bytes {
        rises.pop();
        let handle = newest(rises);
        stages(handle).release(Release::Other(Released::Handle(handle))).map_err(Error::status)?;
    }
    if let bytes @ 1.. = reserved_bytes - rises.iter().sum::<u64>() {
        let kind = RequestKind::Physical { bytes, space: Some(Space::Device(device)) };
        stages(newest(rises)).allocate(&Request::new(kind, Place::NULL)).map_err(Error::status)?;
        rises.push(bytes);
    }
    Ok(())
}

impl Resource for Risen {
    fn allocate(&self, request: &Request) -> Result<Served, Error> {
        Ok(request.demand().map_or(Served::NothingNew, |demand| {
            let placement = Placement::Physical(self.0);
            let (space, bytes) = (demand.space, demand.bytes);
            Served::Memory(Allocation { placement, space, bytes, pool_bytes: None })
        }))
    }

    fn release(&self, _: Release) -> Result<(), Error> {
        Ok(())
    }
}
