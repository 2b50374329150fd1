//! The device and pinned limits.

use gpumem_ledger::Pool;
use gpumem_record::{Kind, LimitState, Space};
use gpumem_settings::{DEVICE_LIMIT, DeviceLimit, Limit, OnLimit, PINNED_LIMIT};

use super::{Refusal, on_limit};
use crate::config::Config;
use crate::share::Share;
use crate::sys::headroom;
use crate::sys::thread::ReentrancyGuard;
use crate::tracker::{self, Cap, Tracker, capped_space};
use crate::watch::pools::{self, Turn};
use crate::{config, driver, watch};

/// The driver's pools grow by multiples of this.
const POOL_STEP_BYTES: u64 = 32 << 20;

/// What a call will take from the driver if it succeeds.
#[derive(Clone, Copy)]
pub struct Want {
    pub space: Space,
    pub bytes: u64,
    pub pool: Option<Pool>,
}

pub fn is_on() -> bool {
    config::get().is_some_and(|config| config.settings.limits_device())
}

/// Decides on a request. One that is admitted must be followed by [`Tracker::redeem`]. The caller
/// holds the pools' turn if the request is for a pool.
pub fn admit(inside: &ReentrancyGuard, want: Want) -> bool {
    let only_warns = on_limit() == OnLimit::Warn;
    if tracker::is_out_of_order() {
        return !refuses_blindly(want.space);
    }
    if !open(inside, want.space, None) || only_warns && inside.thread.slab_allocator.get() != 0 {
        return true;
    }
    let attempt = || {
        set_aside(inside, want.space, |tracker| {
            let growth = |pool| {
                let bytes = want.bytes.saturating_sub(tracker.cuda.idle_bytes(pool));
                bytes.checked_next_multiple_of(POOL_STEP_BYTES)
            };
            want.pool.and_then(growth).unwrap_or(want.bytes)
        })
    };
    // Another thread's block counts twice until its pool has been read, which ends its turn.
    let after_trim = || {
        let _turn = Turn::take();
        pools::trim(inside, capped_space(want.space));
        attempt()
    };
    attempt() || after_trim() || only_warns && warn(inside, want.space, Kind::Block, want.bytes)
}

/// [`Tracker::admit`], which fails if the tracker does.
pub fn set_aside(
    inside: &ReentrancyGuard,
    space: Space,
    bytes: impl FnOnce(&Tracker) -> u64,
) -> bool {
    let fits = tracker::with(inside, |tracker| tracker.admit(space, bytes(tracker)));
    fits.unwrap_or_else(|| !(tracker::is_out_of_order() && refuses_blindly(space)))
}

/// A limit that cannot count refuses, and says why once.
fn refuses_blindly(space: Space) -> bool {
    static SAID: std::sync::Once = std::sync::Once::new();
    let is_limited =
        config::get().is_some_and(|Config { settings, .. }| match capped_space(space) {
            Space::Device(device) => {
                settings.device_limit.iter().any(|own| own.of(Some(device)).is_some())
            }
            _ => settings.pinned_limit.is_some(),
        });
    let is_limited = is_limited && on_limit() != OnLimit::Warn;
    if is_limited {
        SAID.call_once(|| {
            config::warn("a request is refused, since gpumem cannot count it against the limit")
        });
    }
    is_limited
}

/// Whether a pool that has just served a request grew past the limit, and cannot be trimmed back.
/// It grows by more than was admitted if its idle memory was not ready for reuse.
pub fn is_overdrawn(inside: &ReentrancyGuard, space: Space, allowed_bytes: u64) -> bool {
    let is_over = |tracker: &mut Tracker| {
        tracker.accounts.levels(space).reserved() > allowed_bytes && !tracker.is_within_limit(space)
    };
    on_limit() != OnLimit::Warn && tracker::with(inside, is_over) == Some(true) && {
        pools::trim(inside, space);
        tracker::with(inside, is_over) == Some(true)
    }
}

/// With a limit that only warns, this is called before a block in a slab or in gpumem's pool is entered.
pub fn check_inside(inside: &ReentrancyGuard, space: Space, kind: Kind, bytes: u64) {
    let fits = tracker::with(inside, |tracker| {
        let fits = tracker.admit(space, bytes);
        tracker.redeem();
        fits
    });
    if fits == Some(false) {
        warn(inside, space, kind, bytes);
    }
}

/// The limit that the program should take for a device's size, if there is one. `card_bytes` is the
/// size that the driver has just given.
pub fn view(inside: &ReentrancyGuard, device: u32, card_bytes: u64) -> Option<LimitState> {
    let space = Space::Device(device);
    (on_limit() != OnLimit::Warn && open(inside, space, Some(card_bytes))).then_some(())?;
    pools::refresh_idle(inside, space);
    tracker::with(inside, |tracker| tracker.limit_state(space))?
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
    let watched = tracker::with(inside, |tracker| tracker.watched_devices.clone())?;
    let is_it = |device: &u32| driver::uuid(*device).is_some_and(|own| own.as_bytes() == uuid);
    if let Some(device) = watched.into_iter().find(is_it) {
        return view(inside, device, card_bytes);
    }
    let visible = &config::get()?.visible_devices;
    let limit = limits.of(gpumem_settings::cuda_ordinal(visible.as_deref(), index, uuid))?;
    Some(Share::observe(inside, uuid, limit.bytes_of(card_bytes)))
}

/// Returns whether the space has a limit. The first call for a space works that out.
pub fn open(inside: &ReentrancyGuard, space: Space, card_bytes: Option<u64>) -> bool {
    let space = capped_space(space);
    let state = |tracker: &mut Tracker| {
        tracker.caps.get(&space).map(|cap| cap.as_ref().map(|cap| cap.is_measured))
    };
    let Some(known) = tracker::with(inside, state) else { return false };
    let is_measured = known.unwrap_or_else(|| {
        let limit = limit_of(space, card_bytes).ok()?;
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

/// Reports the first request that passes a limit which only warns. It always lets the request go
/// on.
fn warn(inside: &ReentrancyGuard, space: Space, kind: Kind, bytes: u64) -> bool {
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
