//! Calls that allocate nothing, but that gpumem's pool must know of or answer.

use std::mem::offset_of;

use cudarc::driver::sys::CUmemPool_attribute::{
    CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH,
    CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
    CU_MEMPOOL_ATTR_USED_MEM_HIGH,
};
use cudarc::driver::sys::{CUmemAccessDesc, CUresult};
use gpumem_cuda::pages::PageKind;
use gpumem_cuda::{
    Attribute, Call, CudaCalls, INVALID_VALUE, Intercept, NOT_SUPPORTED, OUT_OF_MEMORY, SUCCESS,
    Status, driver, space_at,
};
use gpumem_ledger::Pool;
use gpumem_record::Space;
use gpumem_sys::memory::Place;
use gpumem_sys::thread::{self, ReentrancyGuard};
use gpumem_sys::thread_state::Marked;
use gpumem_tracker::config;
use parking_lot::Once;

use super::blocks::{self, Owner, PoolBlock};
use super::gates::CAPTURES;
use super::stage::leave_to_driver;
use super::{captures, lanes, maintenance};

const PEER_ACCESS_ALREADY_ENABLED: Status =
    CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED as Status;
/// The attributes up to this one say how freed blocks may be reused.
const LAST_REUSE_RULE: u32 = CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES as u32;
const RESERVED: u32 = CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT as u32;
const PEAK_RESERVED: u32 = CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH as u32;
const USED: u32 = CU_MEMPOOL_ATTR_USED_MEM_CURRENT as u32;
const PEAK_USED: u32 = CU_MEMPOOL_ATTR_USED_MEM_HIGH as u32;

/// A call that a stub passes on is not intercepted twice.
pub fn intercept(call: Call, intercept: Intercept) -> Status {
    let in_intercept = &CudaCalls::current().in_intercept;
    if thread::current().is_inside() || in_intercept.get() {
        return (call.original)();
    }
    let _in_intercept = Marked::new(in_intercept, true);
    forward(call, intercept).err().unwrap_or(SUCCESS)
}

fn forward(call: Call, intercept: Intercept) -> Result<(), Status> {
    match intercept {
        Intercept::Synchronize => call.forward().map(|()| maintenance::note_synchronised()),
        Intercept::BeginCapture(stream) => {
            let context = inside(|_| stream.context());
            CAPTURES.close();
            let (outcome, _inside) = (call.forward(), ReentrancyGuard::again());
            outcome.map(|()| captures::begun(stream, context)).inspect_err(|_| CAPTURES.open())
        }
        // A capture that was spoilt ends with an error.
        Intercept::EndCapture(stream) => {
            let (outcome, _inside) = (call.forward(), ReentrancyGuard::again());
            if outcome.is_ok() || stream.is_capturing() == Some(false) {
                captures::ended(stream);
            }
            outcome
        }
        Intercept::DestroyStream(stream) => {
            lanes::forget_handles();
            let (outcome, _inside) = (call.forward(), ReentrancyGuard::again());
            captures::ended(stream);
            outcome
        }
        Intercept::TakeUnseen => {
            let mut outcome = call.forward();
            if outcome == Err(OUT_OF_MEMORY)
                && maintenance::give_back_all(&ReentrancyGuard::again())
            {
                outcome = call.forward();
            }
            inside(|inside| maintenance::restore_headroom(inside, driver::current_device()));
            outcome
        }
        Intercept::EnablePeer(peer) => match call.forward() {
            outcome @ (Ok(()) | Err(PEER_ACCESS_ALREADY_ENABLED)) => inside(|inside| {
                share(inside, driver::device_of_context(peer)?, driver::current_device()).err()
            })
            .map_or(outcome, Err),
            outcome => outcome,
        },
        Intercept::SetPoolAccess { pool, list, count } => {
            call.forward()?;
            inside(|inside| share_pool(inside, pool, list, count)).map_or(Ok(()), Err)
        }
        Intercept::SetPoolAttribute { pool, attribute, value } => call
            .forward()
            .map(|()| _ = inside(|inside| set_attribute(inside, pool, attribute, value))),
        Intercept::AskPoolAttribute { pool, attribute, result } => call
            .forward()
            .map(|()| _ = inside(|inside| add_figure(inside, pool, attribute, result))),
        Intercept::AskRange { start, bytes, address } => {
            let Some(block) = block_around(address) else { return call.forward() };
            start.set(block.address);
            bytes.set(block.bytes());
            Ok(())
        }
        Intercept::AskPointer { address, count, attribute } => call.forward().map(|()| {
            if let Some(block) = block_around(address) {
                (0..count).filter_map(attribute).for_each(|attribute| describe(block, attribute));
            }
        }),
        Intercept::Export { address } => {
            block_around(address).map_or_else(|| call.forward(), |block| Err(refuse_export(block)))
        }
    }
}

/// Returns the status to fail with, if any.
fn share_pool(inside: &ReentrancyGuard, pool: Pool, list: u64, count: usize) -> Option<Status> {
    let device = driver::owner_of_default_pool(pool)?;
    let mut peers =
        (list..).step_by(size_of::<CUmemAccessDesc>()).take(count).filter_map(|entry| {
            let flags =
                u32::from_ne_bytes(driver::peek(entry, offset_of!(CUmemAccessDesc, flags))?);
            match space_at(entry + offset_of!(CUmemAccessDesc, location) as u64)? {
                Space::Device(peer) if peer != device && flags != 0 => Some(peer),
                _ => None,
            }
        });
    if PageKind::of(device).is_some() {
        return peers.find_map(|peer| share(inside, device, peer).err());
    }
    peers.next()?;
    leave_to_driver(device);
    (blocks::with(|blocks| blocks.tally(device, Owner::Ordered).live_bytes) > 0)
        .then(|| refuse_peer(device))
}

fn set_attribute(inside: &ReentrancyGuard, pool: Pool, attribute: u32, value: u64) -> Option<()> {
    let device = driver::owner_of_default_pool(pool)?;
    match attribute {
        ..=LAST_REUSE_RULE if driver::peek(value, 0).map(u32::from_ne_bytes) == Some(0) => {
            leave_to_driver(device)
        }
        PEAK_RESERVED => maintenance::reset_peak_reserved(inside, device),
        PEAK_USED => blocks::with(|blocks| blocks.tally(device, Owner::Ordered).reset_peak()),
        _ => {}
    }
    Some(())
}

/// The driver's own figure is for whatever the pool passed on to it.
fn add_figure(
    inside: &ReentrancyGuard,
    pool: Pool,
    attribute: u32,
    result: Place<u64>,
) -> Option<()> {
    let figures = || maintenance::figures(inside, driver::owner_of_default_pool(pool)?);
    let bytes = match attribute {
        RESERVED => figures()?.reserved_bytes,
        PEAK_RESERVED => figures()?.peak_reserved_bytes,
        USED => figures()?.used_bytes,
        PEAK_USED => figures()?.peak_used_bytes,
        _ => return None,
    };
    result.set(result.get().saturating_add(bytes));
    Some(())
}

fn inside<T>(work: impl FnOnce(&ReentrancyGuard) -> Option<T>) -> Option<T> {
    work(&ReentrancyGuard::enter()?)
}

fn block_around(address: u64) -> Option<PoolBlock> {
    inside(|_| blocks::around(address))
}

fn share(inside: &ReentrancyGuard, device: u32, peer: u32) -> Result<(), Status> {
    if maintenance::open_to_peer(inside, device, peer) { Ok(()) } else { Err(refuse_peer(device)) }
}

fn refuse_peer(device: u32) -> Status {
    config::warn(format_args!(
        "the pool cannot open GPU {device}'s memory to a peer; set GPUMEM_POOL=off"
    ));
    NOT_SUPPORTED
}

/// The driver knows only the page or the slab that a block lies in.
fn describe(block: PoolBlock, attribute: Attribute) {
    let is_ordered = block.owner == Owner::Ordered;
    match attribute {
        Attribute::Context(place) if !is_ordered => {
            place.set(block.context.map_or(0, |context| context.0))
        }
        Attribute::CanBeExported(place) => place.set(0),
        Attribute::RangeStart(place) => place.set(block.address),
        Attribute::RangeBytes(place) => place.set(block.bytes()),
        Attribute::Pool(place) if is_ordered => {
            place.set(inside(|_| driver::default_pool(block.device)).map_or(0, |pool| pool.0))
        }
        Attribute::Context(_) | Attribute::Pool(_) => {}
    }
}

/// The driver would fail too, or would silently export the whole slab.
fn refuse_export(block: PoolBlock) -> Status {
    static SAID: Once = Once::new();
    let cure = match block.owner {
        Owner::Ordered => return INVALID_VALUE,
        Owner::Plain => "set GPUMEM_POOL=on, which leaves cudaMalloc to the driver",
        Owner::Tensors(_) => "set GPUMEM_POOL=off",
    };
    let _inside = ReentrancyGuard::enter();
    SAID.call_once(|| {
        config::warn(format_args!("a block of the pool cannot be exported for IPC; {cure}"))
    });
    INVALID_VALUE
}
