//! One round of the service thread's work. Taking the tracker's lock drains the threads' buffers.

use std::time::{Duration, Instant};

use gpumem_resource::{pool, readings, share};
use gpumem_sys::exit;
use gpumem_sys::nvml::Nvml;
use gpumem_sys::thread::ReentrancyGuard;

use crate::holders::{self, Holders};
use crate::resident::{self, Reader};
use crate::trim::Trimmer;
use crate::{checkpoint, forecast};

/// How long it sleeps if no hook rouses it, without standing work and with it.
const IDLE_TICK: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_millis(40);
/// A slow driver is left alone for this many times as long as it took.
const READ_SPACING: u32 = 50;

pub struct Duties {
    may_call_driver: bool,
    trimmer: Option<Trimmer>,
    holders: Holders,
    next_tick: Instant,
    next_reading: Instant,
}

impl Duties {
    pub fn new(may_call_driver: bool) -> Self {
        Self {
            may_call_driver,
            trimmer: None,
            holders: Holders::new(),
            next_tick: Instant::now(),
            next_reading: Instant::now(),
        }
    }

    /// Whether they go on while the program's memory does not change.
    pub fn are_standing(&self) -> bool {
        self.may_call_driver || self.trimmer.is_some()
    }

    pub fn tick(&self) -> Duration {
        if self.are_standing() {
            self.next_tick.saturating_duration_since(Instant::now())
        } else {
            IDLE_TICK
        }
    }

    /// `was_roused` says that a hook has been off its fast path since the last round.
    pub fn do_round(&mut self, inside: &ReentrancyGuard, was_roused: bool) {
        if self.trimmer.is_none() {
            self.trimmer = Trimmer::if_due(inside);
        }
        if self.are_standing() && Instant::now() >= self.next_tick {
            exit::unless_exiting(|| {
                self.read_devices(inside);
                self.trimmer.iter_mut().for_each(|trimmer| trimmer.tick(inside));
            });
            self.next_tick = Instant::now() + TICK;
        }
        resident::read(inside, Reader::Service { is_busy: was_roused || self.are_standing() });
        // A search may take seconds, and the record must stay fresh. A thread that was refused
        // saves and reports once it has waited for its search.
        let keep_up = &|| {
            super::note_progress();
            if !holders::is_failure_pending() {
                checkpoint::keep_up(inside, false);
            }
        };
        self.holders.do_round(inside, keep_up);
        keep_up();
        forecast::warn_if_due(inside);
        share::check_file();
    }

    pub fn save_now(&self, inside: &ReentrancyGuard) {
        resident::read(inside, Reader::Service { is_busy: false });
        checkpoint::save_now(inside);
    }

    fn read_devices(&mut self, inside: &ReentrancyGuard) {
        if !self.may_call_driver {
            return;
        }
        if super::has_devices() && Instant::now() >= self.next_reading {
            // Starting NVML is slow, and says nothing of how long a reading takes.
            Nvml::started();
            let began = Instant::now();
            readings::watched().for_each(|device| readings::read(inside, device));
            self.next_reading = began + began.elapsed() * READ_SPACING;
        }
        pool::maintenance::settle_if_at_rest(inside);
    }
}
