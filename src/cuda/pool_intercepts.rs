//! Calls that allocate nothing, but that gpumem's pool must know of or answer.

use std::sync::Once;

use gpumem_ledger::{Context, Pool};

use super::call::Succeeded;
use super::pooled::leave_to_driver;
use super::{Call, Operation, SUCCESS, Status};
use crate::driver::memory::{LOCATION_DEVICE, PageKind};
use crate::driver::streams::Stream;
use crate::pool::blocks::{self, Block, Owner};
use crate::pool::gates::CAPTURES;
use crate::pool::{self, captures, maintenance};
use crate::sys::thread::{self, ReentrancyGuard};
use crate::{config, driver};

const PEER_ACCESS_ALREADY_ENABLED: Status = 704;
const ACCESS_ENTRY_BYTES: usize = 12;

/// `CUmemPool_attribute`. Those up to the first say how freed blocks may be reused.
const LAST_REUSE_RULE: u32 = 3;
const RESERVED: u32 = 5;
const PEAK_RESERVED: u32 = 6;
const USED: u32 = 7;
const PEAK_USED: u32 = 8;

/// `CUpointer_attribute`.
const CONTEXT: u32 = 1;
const CAN_BE_EXPORTED: u32 = 10;
const RANGE_START: u32 = 11;
const RANGE_BYTES: u32 = 12;
const POOL: u32 = 17;

impl Call {
    /// A call that a stub passes on is not intercepted twice.
    pub fn intercept_for_pool(&self) -> Status {
        let thread = thread::current();
        if thread.is_inside() || thread.in_intercepted_call.replace(true) {
            return self.forward();
        }
        let status = self.intercept_for_pool_once();
        thread.in_intercepted_call.set(false);
        status
    }

    fn intercept_for_pool_once(&self) -> Status {
        use Operation::*;
        let [first, second, third, fourth, ..] = self.arguments;
        let stream = Stream::new(first, self.hook.is_per_thread());
        match self.hook.operation {
            Synchronize => self.forward_then(|_| maintenance::note_synchronised()),
            BeginCapture => {
                let context = inside(|_| stream.context());
                CAPTURES.close();
                let status = self.forward();
                let _inside = ReentrancyGuard::again();
                if status == SUCCESS {
                    captures::begun(stream, context)
                } else {
                    CAPTURES.open()
                }
                status
            }
            // A capture that was spoilt ends with an error.
            EndCapture => {
                let (status, _inside) = (self.forward(), ReentrancyGuard::again());
                if status == SUCCESS || stream.is_capturing() == Some(false) {
                    captures::ended(stream);
                }
                status
            }
            DestroyStream => {
                pool::forget_handles();
                let (status, _inside) = (self.forward(), ReentrancyGuard::again());
                captures::ended(stream);
                status
            }
            TakeUnseen => self.with_room(|| self.forward()),
            EnablePeer => match self.forward() {
                status @ (SUCCESS | PEER_ACCESS_ALREADY_ENABLED) => inside(|inside| {
                    share(
                        inside,
                        driver::device_of_context(Context(first))?,
                        driver::current_device(),
                    )
                    .err()
                })
                .unwrap_or(status),
                status => status,
            },
            SetPoolAccess => {
                let mut refusal = None;
                let status = self
                    .forward_then(|done| refusal = inside(|inside| self.share_pool(inside, done)));
                refusal.unwrap_or(status)
            }
            SetPoolAttribute => {
                self.forward_then(|done| _ = inside(|inside| self.set_attribute(inside, done)))
            }
            AskPoolAttribute => {
                self.forward_then(|done| _ = inside(|inside| self.add_figure(inside, done)))
            }
            AskRange => block_around(third).map_or_else(
                || self.forward(),
                |block| {
                    self.give(0, block.address);
                    self.give(1, block.bytes());
                    SUCCESS
                },
            ),
            AskPointer => self.forward_then(|done| {
                if let Some(block) = block_around(third) {
                    // SAFETY: the first argument is the place for the attribute in the second.
                    unsafe { describe(done, block, second as u32, first) }
                }
            }),
            AskPointers => self.forward_then(|done| {
                for (block, index) in
                    block_around(fourth).into_iter().cycle().zip(0..first as u32 as usize)
                {
                    // SAFETY: the two arrays list the attributes and their places.
                    unsafe {
                        describe(done, block, done.read(1, 4 * index), done.read(2, 8 * index))
                    };
                }
            }),
            Export => block_around(second).map_or_else(|| self.forward(), refuse_export),
            _ => self.forward(),
        }
    }

    /// Returns the status to fail with, if any.
    fn share_pool(&self, inside: &ReentrancyGuard, done: Succeeded) -> Option<Status> {
        let device = driver::owner_of_default_pool(Pool(self.arguments[0]))?;
        let entries = (0..self.arguments[2] as usize).map(|index| {
            [0, 4, 8].map(|field| done.read::<u32>(1, index * ACCESS_ENTRY_BYTES + field))
        });
        let mut peers = entries
            .filter(|&[kind, peer, flags]| kind == LOCATION_DEVICE && peer != device && flags != 0);
        if PageKind::of(device).is_some() {
            return peers.find_map(|[_, peer, _]| share(inside, device, peer).err());
        }
        peers.next()?;
        leave_to_driver(device);
        (blocks::with(|blocks| blocks.tally(device, Owner::Ordered).live_bytes) > 0)
            .then(|| refuse_peer(device))
    }

    fn set_attribute(&self, inside: &ReentrancyGuard, done: Succeeded) -> Option<()> {
        let device = driver::owner_of_default_pool(Pool(self.arguments[0]))?;
        match self.arguments[1] as u32 {
            ..=LAST_REUSE_RULE if done.read::<u32>(2, 0) == 0 => leave_to_driver(device),
            PEAK_RESERVED => maintenance::reset_peak_reserved(inside, device),
            PEAK_USED => blocks::with(|blocks| blocks.tally(device, Owner::Ordered).reset_peak()),
            _ => {}
        }
        Some(())
    }

    /// The driver's own figure is for whatever the pool passed on to it.
    fn add_figure(&self, inside: &ReentrancyGuard, done: Succeeded) -> Option<()> {
        let attribute = Some(self.arguments[1] as u32)
            .filter(|number| (RESERVED..=PEAK_USED).contains(number))?;
        let figures =
            maintenance::figures(inside, driver::owner_of_default_pool(Pool(self.arguments[0]))?)?;
        let bytes = match attribute {
            RESERVED => figures.reserved_bytes,
            PEAK_RESERVED => figures.peak_reserved_bytes,
            USED => figures.used_bytes,
            _ => figures.peak_used_bytes,
        };
        done.write(2, 0, done.read::<u64>(2, 0).saturating_add(bytes));
        Some(())
    }
}

fn inside<T>(work: impl FnOnce(&ReentrancyGuard) -> Option<T>) -> Option<T> {
    work(&ReentrancyGuard::enter()?)
}

fn block_around(address: u64) -> Option<Block> {
    inside(|_| blocks::around(address))
}

fn share(inside: &ReentrancyGuard, device: u32, peer: u32) -> Result<(), Status> {
    if maintenance::open_to_peer(inside, device, peer) { Ok(()) } else { Err(refuse_peer(device)) }
}

fn refuse_peer(device: u32) -> Status {
    config::warn(format_args!(
        "the pool cannot open GPU {device}'s memory to a peer; set GPUMEM_POOL=off"
    ));
    driver::NOT_SUPPORTED
}

/// The driver knows only the page or the slab that a block lies in.
///
/// # Safety
/// `place` is where the program asked this call to store the attribute.
unsafe fn describe(done: Succeeded, block: Block, attribute: u32, place: u64) {
    let is_ordered = block.owner == Owner::Ordered;
    let value = match attribute {
        CONTEXT if !is_ordered => block.context.map_or(0, |context| context.0),
        // SAFETY: the caller's contract. It is an int to some callers and a bool to others.
        CAN_BE_EXPORTED => return unsafe { done.write_at(place, 0u8) },
        RANGE_START => block.address,
        RANGE_BYTES => block.bytes(),
        POOL if is_ordered => {
            inside(|_| driver::default_pool(block.device)).map_or(0, |pool| pool.0)
        }
        _ => return,
    };
    // SAFETY: the caller's contract. Each of these attributes is eight bytes wide.
    unsafe { done.write_at(place, value) }
}

/// The driver would fail too, or would silently export the whole slab.
fn refuse_export(block: Block) -> Status {
    static SAID: Once = Once::new();
    let cure = match block.owner {
        Owner::Ordered => return driver::INVALID_VALUE,
        Owner::Plain => "set GPUMEM_POOL=on, which leaves cudaMalloc to the driver",
        Owner::Tensors(_) => "set GPUMEM_POOL=off",
    };
    let _inside = ReentrancyGuard::enter();
    SAID.call_once(|| {
        config::warn(format_args!("a block of the pool cannot be exported for IPC; {cure}"))
    });
    driver::INVALID_VALUE
}
