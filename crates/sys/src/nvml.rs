//! NVML, which alone can say how much of a device this process holds.

use std::ffi::{CStr, CString};

use once_cell::race::OnceBox;

use crate::exit;
use crate::loader::{self, Code};

pub const LIBRARY: &CStr = c"libnvidia-ml.so.1";
const MAX_PROCESSES: usize = 256;
/// The version and the size of `nvmlMemory_v2_t`.
const MEMORY_V2: u64 = 2 << 24 | 40;

/// An `nvmlDevice_t`.
#[derive(Clone, Copy)]
pub struct Device(usize);

/// `nvmlProcessInfo_t`, from its second version on.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct ProcessInfo {
    pid: u32,
    /// All ones where the driver does not know.
    used_bytes: u64,
    instances: [u32; 2],
}

impl Device {
    /// # Safety
    /// It is a handle that NVML gave.
    pub unsafe fn new(handle: usize) -> Self {
        Self(handle)
    }
}

pub struct Nvml {
    by_bus: Option<Code>,
    by_uuid: Option<Code>,
    uuid: Option<Code>,
    index: Option<Code>,
    memory: Option<Code>,
    memory_v2: Option<Code>,
    processes: Option<Code>,
}

impl Nvml {
    /// The first call may take a second, and the library stays loaded.
    pub fn started() -> Option<&'static Self> {
        static NVML: OnceBox<Option<Nvml>> = OnceBox::new();
        let start = || {
            loader::load(LIBRARY).then_some(())?;
            // SAFETY: it takes no argument.
            unsafe { call(loader::in_library(LIBRARY, c"nvmlInit_v2"), [0; 3]) }?;
            exit::stop_work_first();
            Some(Self::loaded())
        };
        // This thread may hold the loader's lock, so it waits for no other. NVML may be started
        // twice.
        NVML.get_or_init(|| Box::new(start())).as_ref()
    }

    /// The library as the program has loaded and started it.
    pub fn loaded() -> Self {
        let find = |name| loader::in_library(LIBRARY, name);
        Self {
            by_bus: find(c"nvmlDeviceGetHandleByPciBusId_v2"),
            by_uuid: find(c"nvmlDeviceGetHandleByUUID"),
            uuid: find(c"nvmlDeviceGetUUID"),
            index: find(c"nvmlDeviceGetIndex"),
            memory: find(c"nvmlDeviceGetMemoryInfo"),
            memory_v2: find(c"nvmlDeviceGetMemoryInfo_v2"),
            processes: find(c"nvmlDeviceGetComputeRunningProcesses_v3")
                .or_else(|| find(c"nvmlDeviceGetComputeRunningProcesses_v2")),
        }
    }

    pub fn uuid(&self, device: Device) -> Option<CString> {
        let mut text = [0u8; 96];
        // SAFETY: the third argument says how much room the text has.
        unsafe { call(self.uuid, [device.0, text.as_mut_ptr() as usize, text.len()]) }?;
        CStr::from_bytes_until_nul(&text).ok().map(CStr::to_owned)
    }

    pub fn index(&self, device: Device) -> Option<u32> {
        let mut index = 0u32;
        // SAFETY: it fills in an unsigned int.
        unsafe { call(self.index, [device.0, &raw mut index as usize, 0]) }.map(|()| index)
    }

    /// NVML numbers devices in its own way, so they are found by name.
    pub fn on_bus(&self, bus: &CStr) -> Option<Device> {
        Self::find(self.by_bus, bus)
    }

    pub fn with_uuid(&self, uuid: &CStr) -> Option<Device> {
        Self::find(self.by_uuid, uuid)
    }

    fn find(function: Option<Code>, name: &CStr) -> Option<Device> {
        let mut handle = 0usize;
        // SAFETY: both functions take a C string and the place for a handle.
        unsafe { call(function, [name.as_ptr() as usize, &raw mut handle as usize, 0]) }?;
        Some(Device(handle))
    }

    /// What every process together holds. Drivers before 510 add their own reserve to it.
    pub fn used_bytes(&self, device: Device) -> Option<u64> {
        let mut figures = [MEMORY_V2, 0, 0, 0, 0];
        let arguments = [device.0, &raw mut figures as usize, 0];
        // SAFETY: after the version, the second form fills in the total, reserved, free and used bytes.
        // The first fills in the total, free and used bytes.
        unsafe {
            (call(self.memory_v2, arguments).map(|()| figures[4]))
                .or_else(|| call(self.memory, arguments).map(|()| figures[2]))
        }
    }

    /// `None` in a container, where the driver lists process ids that mean nothing inside it.
    pub fn own_bytes(&self, device: Device) -> Option<u64> {
        let (mut list, mut count) = ([ProcessInfo::default(); MAX_PROCESSES], MAX_PROCESSES as u32);
        // SAFETY: `count` says how much room the list has.
        unsafe {
            call(self.processes, [device.0, &raw mut count as usize, &raw mut list as usize])
        }?;
        let own = list.iter().take(count as usize).find(|info| info.pid == std::process::id())?;
        Some(own.used_bytes).filter(|&bytes| bytes != u64::MAX)
    }
}

/// # Safety
/// The arguments are those that nvml.h lists for the function, and then any values.
unsafe fn call(function: Option<Code>, [a, b, c]: [usize; 3]) -> Option<()> {
    type Function = unsafe extern "C" fn(usize, usize, usize) -> i32;
    // SAFETY: the caller's contract.
    (unsafe { loader::as_function::<Function>(function?)(a, b, c) } == 0).then_some(())
}
