//! Works out each device's limit and the pinned one, and says how they stand.

use gpumem_cuda::driver;
use gpumem_ledger::Pool;
use gpumem_record::{Gauge, LimitState, Space};
use gpumem_settings::{DEVICE_LIMIT, DeviceLimit, Limit, OnLimit, PINNED_LIMIT};
use gpumem_sys::headroom;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker::{self as tracker, config};
use parking_lot::Once;

use crate::limits::{self, Cap, Counters, LIMITS, Policy, capped_space, on_limit};
use crate::share::Share;
use crate::{driver_pools, readings};

/// `None` for a space that has no limit, or whose limit is not known yet.
pub fn state(inside: &ReentrancyGuard, space: Space) -> Option<LimitState> {
    limits::are_on().then_some(())?;
    let in_use_bytes =
        ((LIMITS.policy)(space) == Policy::Warns).then(|| in_use_bytes(inside, space)).flatten();
    let (share, own_bytes) = LIMITS.with(|counters| {
        let (claim_bytes, cap) = (counters.claim_bytes(space), counters.cap(space)?);
        Some((cap.share, in_use_bytes.map_or(claim_bytes, |bytes| bytes + cap.overhead_bytes)))
    })??;
    Some(share.state(own_bytes))
}

/// What the ledger has under a space's limit, less what is free in slabs and in gpumem's pool.
pub(crate) fn in_use_bytes(inside: &ReentrancyGuard, space: Space) -> Option<u64> {
    tracker::with(inside, |tracker| {
        let levels = tracker.accounts.levels(capped_space(space));
        let bytes = levels.reserved() - levels.free_in_slabs();
        let Space::Device(device) = capped_space(space) else { return bytes };
        let pooled_bytes =
            tracker.cuda.idle_bytes(Pool::own(device)).min(levels.get(Gauge::PoolIdle));
        bytes - pooled_bytes + tracker.accounts.levels(Space::Managed(device)).reserved()
    })
}

/// The limit that the program should take for a device's size, if there is one. `card_bytes` is the
/// size that the driver has just given.
pub fn view(inside: &ReentrancyGuard, device: u32, card_bytes: u64) -> Option<LimitState> {
    let space = Space::Device(device);
    (on_limit() != OnLimit::Warn && open(inside, space, Some(card_bytes))).then_some(())?;
    driver_pools::refresh(inside, space);
    state(inside, space)
}

/// [`view`] for a device that is known by its UUID. It starts no CUDA, which nvidia-smi must not.
pub fn view_by_uuid(
    inside: &ReentrancyGuard,
    uuid: &[u8],
    index: Option<u32>,
    card_bytes: u64,
) -> Option<LimitState> {
    let limits =
        config::get()?.settings.device_limit.as_ref().filter(|_| on_limit() != OnLimit::Warn)?;

    let is_it = |device: &u32| driver::uuid(*device).is_some_and(|own| own.as_bytes() == uuid);
    if let Some(device) = readings::watched().find(is_it) {
        return view(inside, device, card_bytes);
    }
    let visible = &config::get()?.visible_devices;
    let limit = limits.of(gpumem_settings::cuda_ordinal(visible.as_deref(), index, uuid))?;
    Some(Share::observe(inside, uuid, limit.bytes_of(card_bytes)))
}

/// Returns whether the space has a limit. The first call for a space works that out.
pub fn open(inside: &ReentrancyGuard, space: Space, card_bytes: Option<u64>) -> bool {
    let space = capped_space(space);
    let is_measured = |cap: &Option<Cap>| cap.as_ref().map(|cap| cap.is_measured);
    let look_up = |counters: &mut Counters| counters.caps.get(&space).map(is_measured);
    let Some(known) = LIMITS.with(look_up) else { return false };
    let is_measured = known.unwrap_or_else(|| {
        let limit = limit_of(space, card_bytes).ok()?;
        let open = || {
            limit.map(|(key, variable, bytes)| {
                Cap::new(Share::open(inside, key.as_deref(), variable, bytes))
            })
        };
        LIMITS.with(|counters| is_measured(counters.caps.entry(space).or_insert_with(open)))?
    });
    if let (Space::Device(device), Some(false)) = (space, is_measured) {
        readings::read(inside, device);
    }
    is_measured.is_some()
}

/// The driver has not started, so a limit that depends on the card must be worked out later.
struct TooEarly;

/// A space's name among processes, its variable and its limit.
type Terms = (Option<Vec<u8>>, &'static str, u64);

fn limit_of(space: Space, card_bytes: Option<u64>) -> Result<Option<Terms>, TooEarly> {
    let settings = &config::get().ok_or(TooEarly)?.settings;
    let Space::Device(device) = space else {
        let terms = |limit: Limit| {
            (Some(b"pinned".into()), PINNED_LIMIT, limit.bytes_of(headroom::total_bytes()))
        };
        return Ok(settings.pinned_limit.map(terms));
    };
    let Some(limits) = &settings.device_limit else { return Ok(None) };
    // Asking the runtime makes it start the driver, as the program's own call is about to.
    let card_bytes =
        driver::total_bytes(device).or(card_bytes).or_else(driver::runtime_total_bytes);
    check_ordinals(limits);
    let Some(limit) = limits.of(Some(device)) else { return Ok(None) };
    if card_bytes.is_none() && (settings.group.is_some() || matches!(limit, Limit::Percent(_))) {
        return Err(TooEarly);
    }
    let key = driver::uuid(device).map(|uuid| uuid.into_bytes());
    Ok(Some((key, DEVICE_LIMIT, limit.bytes_of(card_bytes.unwrap_or(u64::MAX)))))
}

fn check_ordinals(limits: &DeviceLimit) {
    static CHECKED: Once = Once::new();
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
