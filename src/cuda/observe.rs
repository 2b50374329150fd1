//! Forwards a call, and enters what it did in the ledger.

use gpumem_ledger::{
    Block, BlockKey, Charge, Context, DevicePtr, Lifetime, MemoryHandle, Pool, Weight,
};
use gpumem_record::{Kind, Space};

use super::call::Succeeded;
use super::{Call, Layer, Operation, SUCCESS, Status};
use crate::limit::{self, Refusal};
use crate::pool::gates::ENDINGS;
use crate::pool::maintenance;
use crate::sys::thread::{self, ReentrancyGuard};
use crate::tracker::{self, Request, Tracker};
use crate::{driver, watch};

/// Stands for the address that a refused call did not give.
pub(super) const REFUSED: u64 = u64::MAX;

impl Call {
    /// A call made by another of the same layer is a stub's or an interposer's, and passes through.
    pub fn observe(&self) -> Status {
        let thread = thread::current();
        let in_call = match self.hook.layer {
            Layer::Driver | Layer::Nvml => &thread.in_driver_call,
            Layer::Runtime => &thread.in_runtime_call,
        };
        if thread.is_inside() || in_call.replace(true) {
            return self.forward();
        }
        if self.hook.layer == Layer::Runtime {
            thread.last_from_driver.set(0);
        }
        tracker::enter(Tracker::note_cuda);
        self.hand_over_admission();
        if let Some(status) = self.serve_from_pool() {
            in_call.set(false);
            return status;
        }
        let status = self.with_room(|| match limit::device::is_on() {
            true => self.within_limits(|| self.enter_in_ledger()),
            false => self.enter_in_ledger(),
        });
        in_call.set(false);
        if status == driver::OUT_OF_MEMORY
            && self.is_first_sight_of(REFUSED)
            && let Some(want) = self.wants()
            && let Some(inside) = ReentrancyGuard::enter()
        {
            Refusal::new(want.space, want.bytes).enter_unless_tensorflows(&inside);
        }
        status
    }

    /// False for a runtime call that only passes on what the driver's hook has seen.
    fn is_first_sight_of(&self, result: u64) -> bool {
        let previous = thread::current().last_from_driver.replace(result);
        self.hook.layer == Layer::Driver || previous != result
    }

    fn enter_in_ledger(&self) -> Status {
        use Operation::*;
        let [first, second, third, fourth, ..] = self.arguments;
        match self.hook.operation {
            Allocate => self.allocate(Space::Device, |_| second),
            AllocateManaged => self.allocate(Space::Managed, |_| second),
            AllocatePinned => self.allocate(|_| Space::Pinned, |_| second),
            AllocatePitched => {
                self.allocate(Space::Device, |done| done.read::<u64>(1, 0).saturating_mul(fourth))
            }
            AllocateAsync => self.allocate_async(None, third),
            AllocateFromPool => self.allocate_async(Some(Pool(third)), fourth),
            Free | FreePinned | FreeAsync => self.free(BlockKey::Address(DevicePtr(first))),
            Register => self.forward_then(|_| {
                add_to_context(BlockKey::Registration(DevicePtr(first)), |_| Space::Pinned, second);
            }),
            Unregister => self.free(BlockKey::Registration(DevicePtr(first))),
            CreateArray | CreateArray3d | CreateMipmappedArray => self.forward_then(|done| {
                add_to_context(
                    BlockKey::Array(done.result()),
                    Space::Device,
                    self.array_shape().map_or(0, |shape| shape.bytes()),
                );
            }),
            DestroyArray => self.free(BlockKey::Array(first)),
            CreatePhysical => self.forward_then(|done| {
                charge(self.location(2).unwrap_or(Space::Pinned), second, |tracker, charge| {
                    tracker.cuda.create(MemoryHandle(done.result()), charge);
                    tracker.redeem();
                });
            }),
            ReleasePhysical => self.release_physical(MemoryHandle(first)),
            Map => self.then_track(|tracker, _| {
                tracker.cuda.map(DevicePtr(first), second, MemoryHandle(fourth));
                tracker.add_slab_range(first, second);
            }),
            Unmap => self.unmap(DevicePtr(first), second),
            RetainPhysical => self.then_track(|tracker, done| {
                tracker.cuda.retain(MemoryHandle(done.result()), DevicePtr(second))
            }),
            CreatePool => self.then_track(|tracker, done| {
                self.location(1)
                    .into_iter()
                    .for_each(|space| tracker.cuda.add_pool(Pool(done.result()), space));
            }),
            TrimPool => self.forward_then(|_| refresh_pool(Pool(first))),
            DestroyPool => self.then_track(|tracker, _| {
                tracker.cuda.remove_pool(&mut tracker.accounts, Pool(first))
            }),
            DestroyContext => self.may_end_context(|| end_context(Some(Context(first)), None)),
            RetainPrimaryContext => self.forward_then(|done| {
                let Some(inside) = ReentrancyGuard::enter() else { return };
                let (device, context) = (second as u32, Context(done.result()));
                tracker::with(&inside, |tracker| {
                    let is_new = tracker.primary_contexts.insert(device, context).is_none();
                    tracker
                        .cap(Space::Device(device))
                        .into_iter()
                        .for_each(|cap| cap.is_measured &= !is_new);
                });
                watch::device::watch(&inside, device);
            }),
            ReleasePrimaryContext => self.may_end_context(|| {
                if driver::primary_context_is_gone(first as u32) {
                    end_primary_context(first as u32);
                }
            }),
            ResetPrimaryContext => self.may_end_context(|| end_primary_context(first as u32)),
            ResetCurrentDevice => {
                let device = driver::current_device();
                self.may_end_context(|| end_primary_context(device))
            }
            AddGraphMemory => self.then_track(|tracker, _| tracker.coverage.graph_calls += 1),
            _ => self.forward(),
        }
    }

    fn may_end_context(&self, then: impl FnOnce()) -> Status {
        ENDINGS.close();
        let status = self.forward_then(|_| then());
        ENDINGS.open();
        status
    }

    fn then_track(&self, work: impl FnOnce(&mut Tracker, Succeeded)) -> Status {
        self.forward_then(|done| {
            tracker::enter(|tracker| work(tracker, done));
        })
    }

    /// Forwards an allocation, and runs `then` unless the driver's hook has seen the same one.
    fn forward_allocation(&self, then: impl FnOnce(Succeeded, DevicePtr)) -> Status {
        self.forward_then(|done| {
            let address = done.result();
            if self.is_first_sight_of(address) && address != 0 {
                then(done, DevicePtr(address));
            }
        })
    }

    fn allocate(&self, space: fn(u32) -> Space, bytes: impl FnOnce(Succeeded) -> u64) -> Status {
        self.forward_allocation(|done, address| {
            add_to_context(BlockKey::Address(address), space, bytes(done))
        })
    }

    fn allocate_async(&self, named_pool: Option<Pool>, stream: u64) -> Status {
        self.forward_allocation(|_, address| {
            if driver::is_capturing(stream, self.hook.is_per_thread()) {
                tracker::enter(|tracker| tracker.coverage.graph_calls += 1);
                return;
            }
            let device = driver::device_of(address).unwrap_or_else(driver::current_device);
            let on_host = named_pool.is_some() && driver::is_on_host(address);
            let space = if on_host { Space::Pinned } else { Space::Device(device) };
            let pool = named_pool.or_else(|| driver::current_pool(device));
            let lifetime = Lifetime::Pool(pool.unwrap_or(Pool(device.into())));
            add(BlockKey::Address(address), space, self.arguments[1], lifetime);
            pool.into_iter().for_each(refresh_pool);
        })
    }

    fn free(&self, key: BlockKey) -> Status {
        self.release(
            |tracker| {
                if let BlockKey::Address(address) = key {
                    tracker.slabs.remove_range(address.0);
                }
                tracker.cuda.take(key)
            },
            |tracker, block| tracker.cuda.settle(&mut tracker.accounts, block),
            |tracker, block| tracker.cuda.put_back(key, block),
        )
    }

    fn release_physical(&self, handle: MemoryHandle) -> Status {
        self.release(
            |tracker| tracker.cuda.take_handle(handle),
            |tracker, id| tracker.cuda.drop_reference(&mut tracker.accounts, id),
            |tracker, id| tracker.cuda.put_back_handle(handle, id),
        )
    }

    fn unmap(&self, start: DevicePtr, bytes: u64) -> Status {
        self.release(
            |tracker| tracker.cuda.take_mappings(start, bytes),
            |tracker, (start, _, id)| {
                tracker.slabs.remove_range(start.0);
                tracker.cuda.drop_reference(&mut tracker.accounts, id);
            },
            |tracker, (start, bytes, id)| tracker.cuda.put_back_mapping(start, bytes, id),
        )
    }

    /// The two steps of a release, which [`gpumem_ledger::CudaBlocks`] explains.
    fn release<Taken: IntoIterator>(
        &self,
        take: impl FnOnce(&mut Tracker) -> Taken,
        settle: impl Fn(&mut Tracker, Taken::Item),
        put_back: impl Fn(&mut Tracker, Taken::Item),
    ) -> Status {
        let taken = tracker::enter(take);
        let status = self.forward();
        tracker::enter(|tracker| {
            for entry in taken.into_iter().flatten() {
                if status == SUCCESS { settle(tracker, entry) } else { put_back(tracker, entry) }
            }
        });
        status
    }
}

fn add_to_context(key: BlockKey, space: fn(u32) -> Space, bytes: u64) {
    let (context, device) = (driver::current_context(), driver::current_device());
    add(key, space(device), bytes, Lifetime::Context { context, device });
}

fn add(key: BlockKey, space: Space, bytes: u64, lifetime: Lifetime) {
    charge(space, bytes, |tracker, charge| {
        tracker.cuda.add(&mut tracker.accounts, key, Block { charge, lifetime });
        if let BlockKey::Address(address) = key {
            tracker.add_slab_range(address.0, bytes);
        }
        // What a pool's block cost is known only once the pool has been read.
        if !matches!(lifetime, Lifetime::Pool(_)) {
            tracker.redeem();
        }
    });
}

fn charge(space: Space, bytes: u64, keep: impl FnOnce(&mut Tracker, Charge)) {
    let Some(inside) = ReentrancyGuard::enter() else { return };
    let kind = match inside.thread {
        thread if thread.slab_allocator.get() != 0 => Kind::Slab,
        thread if thread.in_tensor_allocator.get() => Kind::Tensor,
        _ => Kind::Block,
    };
    let is_unwatched = tracker::with_stack(&inside, |tracker, stack| {
        let charge = tracker.charge(Request { space, kind, stack }, Weight::exact(bytes), None);
        keep(tracker, charge);
        matches!(space, Space::Device(device) if !tracker.watched_devices.contains(&device))
    });
    if let (Space::Device(device), Some(true)) = (space, is_unwatched) {
        watch::device::watch(&inside, device);
    }
}

fn refresh_pool(pool: Pool) {
    if let Some(inside) = ReentrancyGuard::enter() {
        watch::pools::refresh(&inside, pool, Tracker::redeem);
    }
}

fn end_context(context: Option<Context>, of: Option<u32>) {
    let Some(inside) = ReentrancyGuard::enter() else { return };
    tracker::with(&inside, |tracker| tracker.cuda.end_context(&mut tracker.accounts, context, of));
    context.into_iter().for_each(|context| maintenance::end_context(&inside, context));
}

fn end_primary_context(device: u32) {
    end_context(
        tracker::enter(|tracker| tracker.primary_contexts.get(&device).copied()).flatten(),
        Some(device),
    );
    tracker::enter(|tracker| {
        // NVML stops listing a process that has no context, and so never says that its cost is
        // gone.
        if let Some(cap) = tracker.cap(Space::Device(device)) {
            (cap.overhead_bytes, cap.is_measured) = (0, false);
        }
    });
}
