//! What the process holds against its device and pinned limits. These counters are the limits' own,
//! behind their own lock, so that they hold whatever becomes of the tracker.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_cuda::Demand;
use gpumem_ledger::{Change, CudaBlocks, Map, Sums};
use gpumem_record::Space;
use gpumem_settings::OnLimit;
use gpumem_sys::fork::Child;
use gpumem_sys::lock::{Guard, Lock};
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::thread_state::ZeroedOption;
use gpumem_tracker::config;

use crate::share::Share;

/// The driver's pools grow by multiples of this.
const POOL_STEP_BYTES: u64 = 32 << 20;

pub static LIMITS: Limits = Limits::new(policy_in_settings);

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Unlimited,
    /// It is held against tensors, and not against their slab or pool: see [`crate::warning`].
    Warns,
    Refuses,
}

pub struct Limits {
    pub policy: fn(Space) -> Policy,
    counters: Lock<Option<Counters>>,
    is_broken: AtomicBool,
    turns: Lock<()>,
}

#[derive(Default)]
pub struct Counters {
    pub blocks: CudaBlocks<(Space, u64)>,
    pub held: Held,
    /// `None` for a space that is known to have no limit.
    pub caps: Map<Space, Option<Cap>>,
    /// Calls to the driver, during which its own figures cannot be set against these.
    pub calls_begun: u64,
    pub calls_ended: u64,
}

/// Each space's live bytes, and the idle bytes of its pools.
#[derive(Default)]
pub struct Held(Map<Space, [u64; 2]>);

pub struct Cap {
    pub share: Share,
    /// Requests that were admitted, and that the driver has not answered yet.
    pending_bytes: u64,
    /// What the driver counts beyond the blocks, such as the context.
    pub overhead_bytes: u64,
    pub is_measured: bool,
    pub has_warned: bool,
}

/// A thread holds this from its estimate of a pool's growth until it has read the pool again, and
/// while it trims or destroys one.
pub struct Turn<'a>(Option<Guard<'a, ()>>);

gpumem_sys::thread_state! {
    pub(crate) struct Admissions {
        /// What is set aside for this thread's call to the driver.
        pending: ZeroedOption<(Space, u64)>,
        /// Its share of the calls that have begun and not ended.
        pub(crate) open_calls: Cell<u64>,
        has_turn: Cell<bool>,
    }
}

pub fn on_limit() -> OnLimit {
    config::get().map_or(OnLimit::Fail, |config| config.settings.on_limit)
}

#[inline]
pub fn are_on() -> bool {
    config::get().is_some_and(|config| config.settings.limits_device())
}

/// Whether the limits' tables cannot grow, and a request that they would miss must not go ahead.
pub(crate) fn must_refuse_blindly() -> bool {
    !gpumem_sys::own_heap::can_grow() && on_limit() != OnLimit::Warn
}

/// A limit that cannot count refuses, and says why once.
#[cold]
pub(crate) fn refuse_blindly<T>() -> Option<T> {
    static SAID: AtomicBool = AtomicBool::new(false);
    if !SAID.swap(true, Relaxed) {
        let _inside = ReentrancyGuard::again();
        config::warn("a request is refused, since gpumem cannot count it against the limit");
    }
    None
}

/// The space whose limit covers this one.
pub fn capped_space(space: Space) -> Space {
    match space {
        Space::Managed(device) => Space::Device(device),
        space => space,
    }
}

fn policy_in_settings(space: Space) -> Policy {
    let is_limited = config::get().is_some_and(|config| match capped_space(space) {
        Space::Device(device) => {
            config.settings.device_limit.iter().any(|own| own.of(Some(device)).is_some())
        }
        space => space == Space::Pinned && config.settings.pinned_limit.is_some(),
    });
    match on_limit() {
        _ if !is_limited => Policy::Unlimited,
        OnLimit::Warn => Policy::Warns,
        _ => Policy::Refuses,
    }
}

impl Limits {
    pub const fn new(policy: fn(Space) -> Policy) -> Self {
        Self {
            policy,
            counters: Lock::new(None),
            is_broken: AtomicBool::new(false),
            turns: Lock::allowing_signals(()),
        }
    }

    /// `None` if the counters cannot be trusted, as after a panic in here.
    pub fn with<T>(&self, work: impl FnOnce(&mut Counters) -> T) -> Option<T> {
        let _inside = ReentrancyGuard::again();
        let mut counters = self.counters.lock().filter(|_| !self.is_broken.load(Relaxed))?;
        let outcome = catch_unwind(AssertUnwindSafe(|| work(counters.get_or_insert_default())));
        outcome.inspect_err(|_| self.give_up()).ok()
    }

    /// Every request in a limited space is refused from now on.
    pub fn give_up(&self) {
        self.is_broken.store(true, Relaxed);
    }

    pub fn turn(&self) -> Turn<'_> {
        let has_turn = &Admissions::current().has_turn;
        let guard = (!has_turn.get()).then(|| self.turns.lock()).flatten();
        has_turn.set(has_turn.get() || guard.is_some());
        Turn(guard)
    }

    /// Tells the group what this process holds now.
    pub fn publish(&self, counters: &Counters) {
        for (&space, cap) in &counters.caps {
            if let Some(cap) = cap.as_ref().filter(|cap| cap.share.is_shared())
                && (self.policy)(space) == Policy::Refuses
            {
                cap.share.set(counters.claim_bytes(space));
            }
        }
    }

    pub(crate) fn start_in_child(&self, child: &Child) {
        self.counters.start_afresh(child, None);
        self.turns.take_over(child);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.0.is_some() {
            Admissions::current().has_turn.set(false);
        }
    }
}

impl Cap {
    pub fn new(share: Share) -> Self {
        Self { share, pending_bytes: 0, overhead_bytes: 0, is_measured: false, has_warned: false }
    }
}

impl Counters {
    /// `None` for a space that has no limit.
    pub fn cap(&mut self, space: Space) -> Option<&mut Cap> {
        self.caps.get_mut(&capped_space(space))?.as_mut()
    }

    /// What the driver would take for a request.
    pub fn growth_bytes(&self, demand: Demand) -> u64 {
        let of_pool = |pool| {
            let bytes = demand.bytes.saturating_sub(self.blocks.idle_bytes(pool));
            bytes.checked_next_multiple_of(POOL_STEP_BYTES)
        };
        demand.pool.and_then(of_pool).unwrap_or(demand.bytes)
    }

    /// Sets bytes aside for this thread's request, if they fit. Inside a runtime call, the driver
    /// call answers for the request from here on.
    pub fn admit(&mut self, space: Space, bytes: u64) -> bool {
        self.redeem();
        let claim_bytes = self.claim_bytes(space).saturating_add(bytes);
        let Some(cap) = self.cap(space) else { return true };
        let fits = bytes == 0 || cap.share.raise(claim_bytes, 0);
        if fits {
            cap.pending_bytes += bytes;
            Admissions::current().pending.set((space, bytes));
        }
        fits
    }

    /// Ends what [`Counters::admit`] set aside, now that the driver has answered.
    pub fn redeem(&mut self) {
        if let Some((space, bytes)) = Admissions::current().pending.take()
            && let Some(cap) = self.cap(space)
        {
            cap.pending_bytes = cap.pending_bytes.saturating_sub(bytes);
        }
    }

    pub fn apply(&mut self, change: Change) {
        self.blocks.apply(&mut self.held, change);
        let (device, has_ended) = match change {
            Change::PrimaryContextRetained { device, is_first: true } => (device, false),
            Change::ContextEnded { device: Some(device), .. } => (device, true),
            _ => return,
        };
        if let Some(cap) = self.cap(Space::Device(device)) {
            cap.is_measured = false;
            // NVML stops listing a process that has no context, and so never says that its cost is gone.
            cap.overhead_bytes = if has_ended { 0 } else { cap.overhead_bytes };
        }
    }

    /// All that counts against a space's limit.
    pub fn claim_bytes(&self, space: Space) -> u64 {
        let space = capped_space(space);
        let Some(Some(cap)) = self.caps.get(&space) else { return 0 };
        let managed_bytes = match space {
            Space::Device(device) => self.held.reserved_bytes(Space::Managed(device)),
            _ => 0,
        };
        self.held.reserved_bytes(space) + managed_bytes + cap.overhead_bytes + cap.pending_bytes
    }
}

impl Held {
    pub fn charge(&mut self, space: Space, bytes: u64) -> (Space, u64) {
        self.0.entry(space).or_default()[0] += bytes;
        (space, bytes)
    }

    pub fn reserved_bytes(&self, space: Space) -> u64 {
        self.0.get(&space).map_or(0, |[live, idle]| live + idle)
    }

    pub fn idle_bytes(&self, space: Space) -> u64 {
        self.0.get(&space).map_or(0, |[_, idle]| *idle)
    }
}

impl Sums for Held {
    type Charge = (Space, u64);

    fn describe(&self, charge: &Self::Charge) -> Option<(Space, u64)> {
        Some(*charge)
    }

    fn refund(&mut self, (space, bytes): Self::Charge) {
        self.0.entry(space).or_default()[0] -= bytes;
    }

    fn set_idle(&mut self, space: Space, bytes: u64) {
        self.0.entry(space).or_default()[1] = bytes;
    }
}
