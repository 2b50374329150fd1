//! What a pool does for others: giving memory back, opening it to peers, and following contexts.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use gpumem_ledger::Context;
use gpumem_pool::{Backing, Device, Patience, Pool};
use gpumem_record::{Gauge, Space};

use super::blocks::{self, Owner, PoolBlock};
use super::devices::{self, DevicePool, IfBusy};
use super::gpu::PEERS;
use super::lanes::Key;
use gpumem_cuda::driver;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::{self as tracker, config};

/// A pool that nobody has used for this long applies its release threshold.
const REST: Duration = Duration::from_secs(1);

static SYNCHRONISATIONS: AtomicU64 = AtomicU64::new(0);

/// What the driver's default pool would say of the blocks that gpumem's serves in its place.
pub struct Figures {
    pub reserved_bytes: u64,
    pub peak_reserved_bytes: u64,
    pub used_bytes: u64,
    pub peak_used_bytes: u64,
}

/// Gives the driver at least `bytes` of a device's idle memory, or all of it. Returns whether any
/// was given.
pub fn give_back(inside: &ReentrancyGuard, device: u32, bytes: u64) -> bool {
    let work = |own: &mut DevicePool| {
        let before_bytes = own.pool.reserved_bytes();
        let page_bytes = own.gpu.pages.as_ref().map_or(0, |kind| kind.bytes);
        let kept_bytes = before_bytes.saturating_sub(bytes).saturating_sub(page_bytes);
        own.pool.trim(&mut own.gpu.visit(inside), kept_bytes, Patience::Waits);
        own.pool.reserved_bytes() < before_bytes
    };
    devices::with(inside, device, IfBusy::Wait, work) == Some(true)
}

/// [`give_back`], for a call that does not say where it needs memory or how much.
pub fn give_back_all(inside: &ReentrancyGuard) -> bool {
    devices::open_devices().fold(false, |any, device| give_back(inside, device, u64::MAX) | any)
}

/// Frees the headroom again, as far as idle memory can, after something else has taken from it.
pub fn restore_headroom(inside: &ReentrancyGuard, device: u32) -> Option<()> {
    let space = Space::Device(device);
    let idle_bytes =
        tracker::with(inside, |tracker| tracker.accounts.levels(space).get(Gauge::PoolIdle))?;
    let free_bytes = (idle_bytes > 0).then(|| driver::free_bytes(space))??;
    let missing_bytes =
        super::headroom_bytes().checked_sub(free_bytes).filter(|&bytes| bytes > 0)?;
    give_back(inside, device, missing_bytes).then_some(())
}

/// `cuMemPoolTrimTo`.
pub fn trim(inside: &ReentrancyGuard, device: u32, kept_bytes: u64) {
    devices::with(inside, device, IfBusy::Wait, |own| trim_ordered(inside, own, kept_bytes));
}

fn trim_ordered(inside: &ReentrancyGuard, own: &mut DevicePool, kept_bytes: u64) {
    let other_bytes = own.pool.reserved_bytes() - own.ordered_reserved_bytes();
    own.pool.trim(
        &mut own.gpu.visit(inside),
        kept_bytes.saturating_add(other_bytes),
        Patience::NeverWaits,
    );
}

pub fn note_synchronised() {
    SYNCHRONISATIONS.fetch_add(1, Relaxed);
}

/// The driver's pool shrinks to its release threshold at each synchronisation, which would cost a
/// training step all its mappings. gpumem's does that only when somebody is about to look.
pub fn settle(inside: &ReentrancyGuard) {
    for device in devices::open_devices() {
        devices::with(inside, device, IfBusy::Leave, |own| apply_threshold(inside, own));
    }
}

/// [`settle`], for pools that are not in use. Other processes may be looking.
pub fn settle_if_at_rest(inside: &ReentrancyGuard) {
    for device in devices::open_devices() {
        devices::with(inside, device, IfBusy::Leave, |own| match own.still_since {
            (uses, _) if uses != own.uses => own.still_since = (own.uses, Instant::now()),
            (_, since) if since.elapsed() >= REST => apply_threshold(inside, own),
            _ => {}
        });
    }
}

/// TensorFlow counts on keeping what it has had, so a pool that serves it has no threshold.
fn apply_threshold(inside: &ReentrancyGuard, own: &mut DevicePool) {
    let now = SYNCHRONISATIONS.load(Relaxed);
    if std::mem::replace(&mut own.settled_at, now) != now && own.tensor_limit_bytes.is_none() {
        let threshold = driver::default_pool(own.gpu.device).and_then(driver::release_threshold);
        trim_ordered(inside, own, threshold.unwrap_or(0));
    }
}

pub fn figures(inside: &ReentrancyGuard, device: u32) -> Option<Figures> {
    devices::with(inside, device, IfBusy::Wait, |own| {
        apply_threshold(inside, own);
        let (tally, reserved_bytes) = (
            blocks::with(|blocks| *blocks.tally(device, Owner::Ordered)),
            own.ordered_reserved_bytes(),
        );
        own.peak_ordered_bytes = own.peak_ordered_bytes.max(reserved_bytes);
        let (used_bytes, peak_used_bytes) = (tally.live_bytes, tally.peak_bytes);
        Figures {
            reserved_bytes,
            peak_reserved_bytes: own.peak_ordered_bytes,
            used_bytes,
            peak_used_bytes,
        }
    })
}

pub fn backed_ranges(inside: &ReentrancyGuard, space: Space) -> Option<Vec<Range<u64>>> {
    let Space::Device(device) = space else { return None };
    devices::with(inside, device, IfBusy::Wait, |own| own.pool.backed_ranges())
}

pub fn reset_peak_reserved(inside: &ReentrancyGuard, device: u32) {
    devices::with(inside, device, IfBusy::Wait, |own| own.peak_ordered_bytes = 0);
}

/// Opens a device's pages, present and future, to a peer. Returns whether that worked.
pub fn open_to_peer(inside: &ReentrancyGuard, device: u32, peer: u32) -> bool {
    let (Some(peers), Some(bit)) = (PEERS.get(device as usize), 1u64.checked_shl(peer)) else {
        return false;
    };
    peers.fetch_or(bit, SeqCst);
    let grant = |own: &mut DevicePool| {
        let mut visit = own.gpu.visit(inside);
        own.pool
            .mapped_ranges()
            .into_iter()
            .all(|range| visit.grant(range.start, range.end - range.start).is_ok())
    };
    devices::with(inside, device, IfBusy::Wait, grant) != Some(false)
}

/// A context takes its plain blocks, its events and its slabs with it. Mapped pages outlive it.
pub fn end_context(inside: &ReentrancyGuard, context: Context) {
    super::captures::end_context(context);
    for device in devices::open_devices() {
        devices::with(inside, device, IfBusy::Wait, |own| {
            own.gpu.lanes.end(context).into_iter().for_each(|lane| own.pool.retire(lane));
            let was_home = own.gpu.context.take_if(|home| *home == context).is_some();
            let has_lost_slabs = was_home && own.gpu.pages.is_none();
            let is_dead = |block: &PoolBlock| has_lost_slabs || block.owner == Owner::Plain;
            let dead: Vec<_> =
                blocks::with(|blocks| blocks.leave_context(device, context, is_dead));
            for block in dead
                .iter()
                .filter_map(|&address| blocks::remove_and_refund(inside, address))
                .collect::<Vec<_>>()
            {
                own.free(block, Key::Idle);
                if block.owner != Owner::Plain {
                    lose(block);
                }
            }
            if has_lost_slabs {
                own.pool = Pool::new(Backing::Slabs);
                own.gpu.lose_slabs(inside);
            }
        });
    }
    note_synchronised();
}

fn lose(block: PoolBlock) {
    if block.owner == Owner::Ordered && !blocks::has_orphans() {
        config::warn(format_args!(
            "GPU {} cannot map pages, so its stream-ordered blocks ended with their context; set GPUMEM_POOL=off if they must outlive it",
            block.device
        ));
    }
    blocks::note_orphans();
}
