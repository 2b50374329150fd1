//! The device and pinned limits.

use gpumem_ledger::Pool;
use gpumem_record::{Kind, LimitState, Space};
use gpumem_settings::{DEVICE_LIMIT, DeviceLimit, OnLimit, PINNED_LIMIT};

use super::{Refusal, on_limit};
use crate::share::Share;
use crate::sys::headroom;
use crate::sys::lock::{Guard, Lock};
use crate::sys::thread::Inside;
use crate::tracker::{self, Cap, Tracker, capped_space};
use crate::{config, driver, watch};

/// Pools grow by whole pages of this size, or of a multiple.
const POOL_PAGE_BYTES: u64 = 2 << 20;

/// Held from the estimate of a pool's growth until the pool has been read again, and around trims.
static POOLS: Lock<()> = Lock::new(());

/// What a call will take from the driver if it succeeds.
#[derive(Clone, Copy)]
pub struct Want {
    pub space: Space,
    pub bytes: u64,
    pub pool: Option<Pool>,
}

pub fn is_on() -> bool {
    config::get().is_some_and(|config| {
        config.settings.device_limit.is_some() || config.settings.pinned_limit.is_some()
    })
}

pub fn pools_turn() -> Option<Guard<'static, ()>> {
    POOLS.lock(tracker::is_own_process)
}

/// Decides on a request. One that is admitted must be followed by [`Tracker::redeem`]. The caller
/// holds the pools' turn if the request is for a pool.
pub fn admit(inside: &Inside, want: Want) -> bool {
    let only_warns = on_limit() == OnLimit::Warn;
    if !open(inside, want.space, None) || only_warns && inside.thread.slab_allocator.get() != 0 {
        return true;
    }
    let attempt = || {
        tracker::with(inside, |tracker| {
            let idle = |pool| tracker.cuda.idle_bytes(pool);
            let growth = |pool| {
                want.bytes.saturating_sub(idle(pool)).checked_next_multiple_of(POOL_PAGE_BYTES)
            };
            let bytes = want.pool.and_then(growth).unwrap_or(want.bytes);
            tracker.admit(want.space, bytes)
        }) != Some(false)
    };
    attempt()
        || trim_pools(inside, want) && attempt()
        || only_warns && warn(inside, want.space, Kind::Block, want.bytes)
}

/// With a limit that only warns, this is called before a tensor in a slab is entered.
pub fn check_tensor(inside: &Inside, space: Space, bytes: u64) {
    let fits = tracker::with(inside, |tracker| {
        let fits = tracker.admit(space, bytes);
        tracker.redeem();
        fits
    });
    if fits == Some(false) {
        warn(inside, space, Kind::Carved, bytes);
    }
}

/// The limit that the program should take for a device's size, if there is one. `card_bytes` is the
/// size that the driver has just given.
pub fn view(inside: &Inside, device: u32, card_bytes: u64) -> Option<LimitState> {
    let space = Space::Device(device);
    (on_limit() != OnLimit::Warn && open(inside, space, Some(card_bytes))).then_some(())?;
    tracker::with(inside, |tracker| tracker.limit_state(space))?
}

/// [`view`] for a device that is known by its UUID. It starts no CUDA, which nvidia-smi must not.
pub fn view_by_uuid(
    inside: &Inside,
    uuid: &[u8],
    index: Option<u32>,
    card_bytes: u64,
) -> Option<LimitState> {
    let limits =
        config::get()?.settings.device_limit.as_ref().filter(|_| on_limit() != OnLimit::Warn)?;
    let watched = tracker::with(inside, |tracker| tracker.watched_devices.clone())?;
    let is_it = |device: &u32| driver::uuid(*device).is_some_and(|own| own.as_bytes() == uuid);
    if let Some(device) = watched.into_iter().find(is_it) {
        return view(inside, device, card_bytes);
    }
    let visible = &config::get()?.visible_devices;
    let limit = limits.of(gpumem_settings::cuda_ordinal(visible.as_deref(), index, uuid))?;
    Some(Share::observe(inside, uuid, limit.bytes_of(card_bytes)))
}

/// Reads the reserve of a pool that has just changed.
pub fn refresh_pool(inside: &Inside, pool: Pool) {
    let bytes = driver::pool_reserved_bytes(pool);
    tracker::with(inside, |tracker| {
        if let Some(bytes) = bytes {
            tracker.cuda.set_pool_reserved(&mut tracker.accounts, pool, bytes);
        }
        tracker.redeem();
    });
}

/// Returns whether the space has a limit. The first call for a space works that out.
fn open(inside: &Inside, space: Space, card_bytes: Option<u64>) -> bool {
    let space = capped_space(space);
    let state = |tracker: &mut Tracker| {
        tracker.caps.get(&space).map(|cap| cap.as_ref().map(|cap| cap.is_measured))
    };
    let Some(known) = tracker::with(inside, state) else { return false };
    let is_measured = known.unwrap_or_else(|| {
        let limit = limit_of(space, card_bytes);
        tracker::with(inside, |tracker| {
            let cap = tracker.caps.entry(space).or_insert_with(|| {
                let (key, variable, bytes) = limit?;
                Some(Cap::new(
                    Share::open(inside, key.as_deref(), variable, bytes),
                    on_limit() == OnLimit::Warn,
                ))
            });
            cap.as_ref().map(|cap| cap.is_measured)
        })?
    });
    if let (Space::Device(device), Some(false)) = (space, is_measured) {
        watch::device::read(inside, device);
    }
    is_measured.is_some()
}

/// A space's name among processes, its variable and its limit.
fn limit_of(space: Space, card_bytes: Option<u64>) -> Option<(Option<Vec<u8>>, &'static str, u64)> {
    let settings = &config::get()?.settings;
    let Space::Device(device) = space else {
        return Some((
            Some(b"pinned".into()),
            PINNED_LIMIT,
            settings.pinned_limit?.bytes_of(headroom::total_bytes()),
        ));
    };
    let limits = settings.device_limit.as_ref()?;
    check_ordinals(limits);
    let card_bytes =
        driver::total_bytes(device).or(card_bytes).or_else(driver::runtime_total_bytes);
    let bytes = limits.of(Some(device))?.bytes_of(card_bytes.unwrap_or(u64::MAX));
    Some((driver::uuid(device).map(|uuid| uuid.into_bytes()), DEVICE_LIMIT, bytes))
}

fn check_ordinals(limits: &DeviceLimit) {
    static CHECKED: std::sync::Once = std::sync::Once::new();
    let (DeviceLimit::ByOrdinal(limits), Some(count)) = (limits, driver::device_count()) else {
        return;
    };
    CHECKED.call_once(|| {
        for device in limits.keys().filter(|&&device| device >= count) {
            let seen = if count == 1 {
                "only device 0".into()
            } else {
                format!("devices 0 to {}", count.saturating_sub(1))
            };
            config::warn(format_args!(
                "{DEVICE_LIMIT} names device {device}, which is not there: this process sees {seen}"
            ));
        }
    });
}

/// Makes the space's pools give back what they can. It returns whether any was idle.
fn trim_pools(inside: &Inside, want: Want) -> bool {
    let space = capped_space(want.space);
    if tracker::with(inside, |tracker| tracker.idle_pool_bytes(space)).unwrap_or(0) == 0 {
        return false;
    }
    let _turn = want.pool.is_none().then(pools_turn);
    for pool in tracker::with(inside, |tracker| tracker.cuda.pools_in(space)).unwrap_or_default() {
        driver::trim_pool(pool);
        refresh_pool(inside, pool);
    }
    true
}

/// Reports the first request that passes a limit which only warns. It always lets the request go on.
fn warn(inside: &Inside, space: Space, kind: Kind, bytes: u64) -> bool {
    let limit = tracker::with(inside, |tracker| {
        let is_first = !std::mem::replace(&mut tracker.cap(space)?.has_warned, true);
        is_first.then(|| tracker.limit_state(space))?
    });
    if let Some(limit @ Some(_)) = limit {
        Refusal { kind, limit, is_final: true, was_allowed: true, ..Refusal::new(space, bytes) }
            .enter(inside);
    }
    true
}
