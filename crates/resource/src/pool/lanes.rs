//! The queues of work on which a device's blocks are freed, and how each is waited for.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_ledger::{Context, Map};
use gpumem_pool::{Error, Lane};

use super::gates::{CAPTURES, ENDINGS};
use super::stream_cache::KnownStream;
use gpumem_cuda::streams::{self, Event, Stream};

/// Lanes are swept when there are this many, or twice as many as the last sweep left.
const FIRST_SWEEP: usize = 64;

/// Moves on whenever a handle may come to mean another stream, and for each thread.
static SERIAL: AtomicU64 = AtomicU64::new(1);
static HANDLES_SERIAL: AtomicU64 = AtomicU64::new(0);

gpumem_sys::thread_state! {
    struct LaneSerial {
        /// Tells this thread from an earlier one at the same address. It is zero until it is asked for.
        serial: Cell<u64>,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    /// Blocks that no work touches any more.
    Idle,
    /// Blocks from a `cuMemFree` that could not wait, which any work in their context may touch.
    Context,
    /// One of a framework's allocators, which reuses a block at once on its own stream.
    Tensors(usize),
    /// A handle, its id, and what tells its meanings apart where the id cannot.
    Stream(Stream, Option<u64>, u64),
}

struct Entry {
    key: (Key, Option<Context>),
    /// It follows a stream's last free.
    event: Option<Event>,
}

#[derive(Default)]
pub struct Lanes {
    /// Lane 1 is first.
    entries: Vec<Option<Entry>>,
    by_key: Map<(Key, Option<Context>), Lane>,
    swept_to: usize,
}

impl Key {
    pub fn of(KnownStream { stream, id, .. }: KnownStream) -> Self {
        let own = &LaneSerial::current().serial;
        let serial = if stream.is_per_thread() {
            own.update(|serial| if serial == 0 { SERIAL.fetch_add(1, Relaxed) } else { serial });
            own.get()
        } else if id.is_some() || stream.is_legacy() {
            0
        } else {
            HANDLES_SERIAL.load(Relaxed)
        };
        Self::Stream(stream, id, serial)
    }
}

/// Called before a stream is destroyed.
pub fn forget_handles() {
    HANDLES_SERIAL.fetch_add(1, Relaxed);
}

impl Lanes {
    /// `None` if a stream's lane cannot get an event.
    pub fn find(&mut self, key: Key, context: Option<Context>) -> Option<Lane> {
        let key = (key, context.filter(|_| key != Key::Idle));
        if let Some(&lane) = self.by_key.get(&key) {
            return Some(lane);
        }
        let event = match key {
            (Key::Stream(..), context) => Some(Event::new(context?)?),
            _ => None,
        };
        let index = self.entries.iter().position(Option::is_none).unwrap_or(self.entries.len());
        self.entries.resize_with(self.entries.len().max(index + 1), || None);
        self.entries[index] = Some(Entry { key, event });
        Some(*self.by_key.entry(key).or_insert(Lane(index as u32 + 1)))
    }

    /// Marks the work that is on a lane's stream now.
    pub fn record(&self, lane: Lane) -> bool {
        matches!(self.entry(lane), Some(Entry { key: (Key::Stream(stream, ..), _), event: Some(event) }) if event.record(*stream))
    }

    pub fn has_event(&self, lane: Lane) -> bool {
        self.entry(lane).is_some_and(|entry| entry.event.is_some())
    }

    pub fn is_done(&self, lane: Lane) -> bool {
        match self.entry(lane) {
            Some(Entry { event: Some(event), .. }) => {
                ENDINGS.pass(|| event.is_done()) == Some(true)
            }
            // This is the wait that their free still owes.
            Some(Entry { key: (Key::Context, _), .. }) => self.wait(lane).is_ok(),
            entry => entry.is_none_or(|entry| entry.key.0 == Key::Idle),
        }
    }

    /// `follower` is the lane of the call that this thread is in, so its stream is alive.
    pub fn follow(&self, follower: Lane, lane: Lane) -> bool {
        let (Some((Key::Stream(stream, ..), _)), Some(event)) = (
            self.entry(follower).map(|entry| entry.key),
            self.entry(lane).and_then(|entry| entry.event.as_ref()),
        ) else {
            return false;
        };
        ENDINGS.pass(|| stream.wait_for(event)) == Some(true) && self.record(follower)
    }

    pub fn wait(&self, lane: Lane) -> Result<(), Error> {
        let outcome = ENDINGS.pass(|| match self.entry(lane) {
            Some(Entry { event: Some(event), .. }) => Some(event.synchronize()),
            Some(Entry { key: (_, Some(context)), .. }) => {
                CAPTURES.pass(|| streams::synchronize(*context))
            }
            _ => Some(Ok(())),
        });
        outcome.flatten().ok_or(Error::Busy)?.map_err(|_| Error::Fault)
    }

    pub fn is_crowded(&self) -> bool {
        self.by_key.len() >= FIRST_SWEEP.max(2 * self.swept_to)
    }

    /// Removes the streams' lanes that are done, since most of those streams are gone.
    pub fn sweep(&mut self) -> Vec<Lane> {
        let mut lanes: Vec<_> = self.by_key.values().copied().collect();
        lanes.retain(|&lane| self.has_event(lane) && self.is_done(lane));
        for &lane in &lanes {
            let event = self.remove(lane).and_then(|entry| entry.event);
            ENDINGS.pass(|| event.map(Event::destroy));
        }
        self.swept_to = self.by_key.len();
        lanes
    }

    /// Removes the lanes of a context that has ended, along with its work and its events.
    pub fn end(&mut self, context: Context) -> Vec<Lane> {
        let own = self.by_key.iter().filter(|(key, _)| key.1 == Some(context));
        let lanes: Vec<_> = own.map(|(_, &lane)| lane).collect();
        lanes.iter().for_each(|&lane| _ = self.remove(lane));
        lanes
    }

    fn entry(&self, lane: Lane) -> Option<&Entry> {
        self.entries.get((lane.0 as usize).checked_sub(1)?)?.as_ref()
    }

    fn remove(&mut self, lane: Lane) -> Option<Entry> {
        let entry = self.entries.get_mut((lane.0 as usize).checked_sub(1)?)?.take()?;
        self.by_key.remove(&entry.key);
        Some(entry)
    }
}
