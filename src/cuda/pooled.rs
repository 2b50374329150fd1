//! The allocations and frees that gpumem's pool serves in the driver's place. Runtime calls get
//! here through the driver calls that they make.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_ledger::Pool;
use gpumem_pool::Error;
use gpumem_record::Space;
use gpumem_settings::PoolMode;

use super::{Call, Layer, Operation, SUCCESS, Status};
use crate::driver;
use crate::driver::streams::Stream;
use crate::limit::Refusal;
use crate::pool::blocks::{self, Owner};
use crate::pool::gates::CAPTURES;
use crate::pool::{self, Request, maintenance};
use crate::sys::thread::ReentrancyGuard;

/// A bit for each device whose default pool has rules that gpumem's cannot keep.
static LEFT_TO_DRIVER: AtomicU64 = AtomicU64::new(0);

pub(super) fn leave_to_driver(device: u32) {
    LEFT_TO_DRIVER.fetch_or(1u64.checked_shl(device).unwrap_or(0), Relaxed);
}

impl Call {
    /// `None` leaves the call to the driver.
    pub(super) fn serve_from_pool(&self) -> Option<Status> {
        (self.hook.layer == Layer::Driver && pool::is_on()).then_some(())?;
        let inside = ReentrancyGuard::enter()?;
        let [first, second, third, fourth, ..] = self.arguments;
        let stream = |handle| Stream::new(handle, self.hook.is_per_thread());
        let status = |outcome: Result<(), Status>| outcome.err().unwrap_or(SUCCESS);
        match self.hook.operation {
            // The driver knows whose capture forbids the call.
            Operation::Allocate if pool::mode() == PoolMode::All && !CAPTURES.is_closed() => {
                let (device, context) = (driver::current_device(), driver::current_context()?);
                self.take_from_pool(&inside, Request::new(device, context, Owner::Plain, second))
            }
            Operation::AllocateAsync => {
                self.take_from_pool(&inside, ordered(stream(third), None, second)?)
            }
            Operation::AllocateFromPool => {
                self.take_from_pool(&inside, ordered(stream(fourth), Some(Pool(third)), second)?)
            }
            Operation::Free | Operation::FreeAsync if is_forbidden(first) => {
                Some(driver::INVALID_VALUE)
            }
            Operation::Free => Some(status(pool::free_now(&inside, blocks::at(first)?))),
            Operation::FreeAsync => {
                let block = blocks::at(first)?;
                // Only a graph's own allocation can be freed in it, and the driver says so.
                (stream(second).is_capturing() != Some(true))
                    .then(|| status(pool::free_ordered(&inside, block, stream(second))))
            }
            Operation::TrimPool => {
                driver::owner_of_default_pool(Pool(first))
                    .inspect(|&device| maintenance::trim(&inside, device, second));
                None
            }
            // The pool's pages are not the program's to keep.
            Operation::RetainPhysical => blocks::around(second).map(|_| driver::INVALID_VALUE),
            _ => None,
        }
    }

    fn take_from_pool(&self, inside: &ReentrancyGuard, request: Request) -> Option<Status> {
        (request.bytes > 0 && self.arguments[0] != 0).then_some(())?;
        match pool::allocate(inside, request) {
            Ok(address) => {
                self.give(0, address);
                inside.thread.last_from_driver.set(address);
                Some(SUCCESS)
            }
            Err(Error::OutOfMemory) => {
                self.give(0, 0);
                inside.thread.last_from_driver.set(super::observe::REFUSED);
                let refusal = Refusal::new(Space::Device(request.device), request.bytes);
                Refusal { is_pooled: true, ..refusal }.enter_unless_tensorflows(inside);
                Some(driver::OUT_OF_MEMORY)
            }
            Err(Error::Busy | Error::Fault) => None,
        }
    }

    /// Runs a call that takes device memory, and makes room for it if that fails.
    pub(super) fn with_room(&self, call: impl Fn() -> Status) -> Status {
        let mut status = call();
        if !pool::is_on() || self.hook.layer != Layer::Driver {
            return status;
        }
        let mut retry_if = |gives: &dyn Fn(&ReentrancyGuard) -> bool| {
            if status == driver::OUT_OF_MEMORY
                && ReentrancyGuard::enter().is_some_and(|inside| gives(&inside))
            {
                status = call();
            }
        };
        let device = match self.wants().map(|want| (want.space, want.bytes)) {
            Some((Space::Device(device) | Space::Managed(device), bytes)) => {
                retry_if(&|inside| maintenance::give_back(inside, device, bytes));
                retry_if(&|inside| maintenance::give_back(inside, device, u64::MAX));
                device
            }
            _ if self.hook.operation == Operation::TakeUnseen => {
                retry_if(&maintenance::give_back_all);
                driver::current_device()
            }
            _ => return status,
        };
        ReentrancyGuard::enter().and_then(|inside| maintenance::restore_headroom(&inside, device));
        status
    }
}

/// Whether a free names one of TensorFlow's tensors, or a slab whose first block is free already.
fn is_forbidden(address: u64) -> bool {
    match blocks::at(address) {
        Some(block) => matches!(block.owner, Owner::Tensors(_)),
        None => blocks::with(|blocks| blocks.slabs.contains_key(&address)),
    }
}

/// The pool stands in for the default pool of the stream's own device, outside any capture.
fn ordered(stream: Stream, named: Option<Pool>, bytes: u64) -> Option<Request> {
    (!stream.is_capturing()?).then_some(())?;
    let context = stream.context()?;
    let device = driver::device_of_context(context)?;
    let is_default = named
        .or_else(|| driver::current_pool(device))
        .is_none_or(|pool| Some(pool) == driver::default_pool(device));
    let is_left = LEFT_TO_DRIVER.load(Relaxed).checked_shr(device)? & 1 != 0;
    (is_default && !is_left).then(|| Request {
        stream: Some(stream),
        ..Request::new(device, context, Owner::Ordered, bytes)
    })
}
