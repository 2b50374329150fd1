//! Everything that the driver knows, and its own count of bytes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::{env, fs, process};

use crate::api::{Error, Outcome};
use crate::events::Event;
use crate::graphs::Graphs;
use crate::pages::Pages;
use crate::pools::Pool;
use crate::sharing::Sharing;
use crate::streams::Streams;
use crate::vmm::Vmm;
use crate::work::Work;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Device(usize),
    Managed(usize),
    Pinned,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Context(u64),
    Pool(u64),
    Graph,
}

pub struct Block {
    pub kind: Kind,
    pub bytes: u64,
    pub owner: Owner,
    /// `None` for the program's own memory, when it is registered.
    pub pages: Option<Pages>,
}

#[derive(Default)]
pub struct Device {
    /// Blocks, pools' reserves, contexts and modules.
    pub used_bytes: u64,
    pub primary_context: u64,
    pub primary_retains: u32,
    pub default_pool: u64,
    pub current_pool: u64,
}

/// What the program asked for, to check a ledger against.
#[derive(Default)]
struct Count {
    live_bytes: u64,
    peak_bytes: u64,
    total_bytes: u64,
    allocations: u64,
}

#[derive(Default)]
pub struct State {
    pub device_bytes: u64,
    pub context_bytes: u64,
    pub module_bytes: u64,
    pub frees_late: bool,
    pub devices: Vec<Device>,
    /// The device of each live context.
    pub contexts: HashMap<u64, usize>,
    pub blocks: BTreeMap<u64, Block>,
    /// The addresses of modules' globals, and their devices.
    pub globals: Vec<(Range<u64>, Kind)>,
    pub pools: HashMap<u64, Pool>,
    /// The default pools that are not a device's own.
    pub default_pools: BTreeMap<Kind, u64>,
    pub streams: Streams,
    pub events: HashMap<u64, Event>,
    pub work: Work,
    pub graphs: Graphs,
    /// Each device that may use another's plain blocks, and that other.
    pub peers: HashSet<(usize, usize)>,
    pub vmm: Vmm,
    sharing: Option<Sharing>,
    counts: BTreeMap<Kind, Count>,
    handles: u64,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| Mutex::new(State::from_environment()));

pub fn state() -> MutexGuard<'static, State> {
    STATE.lock().expect("no call panics")
}

pub fn setting(name: &str, default: u64) -> u64 {
    env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

impl State {
    fn from_environment() -> Self {
        let mut state = Self {
            device_bytes: setting("CUDA_SIM_MIB", 4096) << 20,
            context_bytes: setting("CUDA_SIM_CONTEXT_MIB", 0) << 20,
            module_bytes: setting("CUDA_SIM_MODULE_MIB", 0) << 20,
            frees_late: setting("CUDA_SIM_LATE_FREES", 0) != 0,
            sharing: Sharing::from_environment(),
            ..Self::default()
        };
        state.work.is_late = setting("CUDA_SIM_LATE_STREAMS", 0) != 0;
        for ordinal in 0..setting("CUDA_SIM_DEVICES", 1) as usize {
            let (primary_context, default_pool) = (state.new_handle(), state.new_handle());
            state.pools.insert(default_pool, Pool::new(Kind::Device(ordinal)));
            state.devices.push(Device {
                primary_context,
                default_pool,
                current_pool: default_pool,
                ..Device::default()
            });
        }
        state
    }

    /// A file's lock does not keep out a child that has inherited the open file.
    pub fn reopen_shared_file(&mut self) {
        self.sharing = Sharing::from_environment();
    }

    /// Handles are far from the small numbers that name the default streams.
    pub fn new_handle(&mut self) -> u64 {
        self.handles += 1;
        0x1000 + 16 * self.handles
    }

    pub fn ordinal(&self, device: i32) -> Outcome<usize> {
        usize::try_from(device)
            .ok()
            .filter(|&ordinal| ordinal < self.devices.len())
            .ok_or(Error::InvalidDevice)
    }

    /// Takes room on a device. Managed and pinned memory have no limit.
    pub fn occupy(&mut self, kind: Kind, bytes: u64) -> Outcome {
        if let Kind::Device(ordinal) = kind {
            let used = self.devices[ordinal].used_bytes.saturating_add(bytes);
            self.hold(ordinal, used, false).ok_or(Error::OutOfMemory)?;
        }
        Ok(())
    }

    pub fn vacate(&mut self, kind: Kind, bytes: u64) {
        if let Kind::Device(ordinal) = kind {
            self.hold(ordinal, self.devices[ordinal].used_bytes - bytes, false);
        }
    }

    /// What no process holds.
    pub fn free_bytes(&mut self, ordinal: usize) -> u64 {
        let all_bytes = self.hold(ordinal, self.devices[ordinal].used_bytes, true);
        all_bytes.map_or(0, |all| self.device_bytes - all)
    }

    /// Sets what this process holds, if it fits, and returns what all processes hold.
    fn hold(&mut self, ordinal: usize, bytes: u64, is_asked: bool) -> Option<u64> {
        let all_bytes = match &self.sharing {
            Some(sharing) => sharing.hold(ordinal, bytes, self.device_bytes, is_asked),
            None => Some(bytes).filter(|&all| all <= self.device_bytes),
        };
        all_bytes.inspect(|_| self.devices[ordinal].used_bytes = bytes)
    }

    pub fn count_allocation(&mut self, kind: Kind, bytes: u64) {
        let count = self.counts.entry(kind).or_default();
        count.live_bytes += bytes;
        count.peak_bytes = count.peak_bytes.max(count.live_bytes);
        count.total_bytes += bytes;
        count.allocations += 1;
    }

    pub fn count_release(&mut self, kind: Kind, bytes: u64) {
        self.counts.entry(kind).or_default().live_bytes -= bytes;
    }

    /// Returns the block's pages, which pending work may still need.
    pub fn release(&mut self, address: u64) -> Outcome<Option<Pages>> {
        let Block { kind, bytes, owner, pages } =
            self.blocks.remove(&address).ok_or(Error::InvalidValue)?;
        match owner {
            Owner::Context(_) => self.vacate(kind, bytes),
            Owner::Pool(pool) => self.return_to_pool(pool, bytes),
            Owner::Graph => return Ok(pages),
        }
        self.count_release(kind, bytes);
        Ok(pages)
    }
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = write_counts;

/// Writes the counts as JSON, in the names of gpumem's report, to `CUDA_SIM_COUNTS/PID.json`.
extern "C" fn write_counts() {
    let Some(folder) = env::var_os("CUDA_SIM_COUNTS") else { return };
    let entry = |(kind, count): (&Kind, &Count)| {
        let (space, device) = match kind {
            Kind::Device(ordinal) => ("device", ordinal.to_string()),
            Kind::Managed(ordinal) => ("managed", ordinal.to_string()),
            Kind::Pinned => ("pinned", "null".into()),
        };
        let Count { live_bytes, peak_bytes, total_bytes, allocations } = count;
        format!(
            r#"{{"space": "{space}", "device": {device}, "live_bytes": {live_bytes},
                "peak_bytes": {peak_bytes}, "total_bytes": {total_bytes}, "allocations": {allocations}}}"#
        )
    };
    let entries: Vec<_> = state().counts.iter().map(entry).collect();
    if !entries.is_empty() {
        let path = std::path::Path::new(&folder).join(format!("{}.json", process::id()));
        fs::write(path, format!("[{}]\n", entries.join(",\n")))
            .expect("CUDA_SIM_COUNTS is a writable folder");
    }
}
