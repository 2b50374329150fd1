//! NVML, which alone can say how much of a device this process holds.

use std::ffi::{CStr, c_char};

use crate::sys::loader::{self, Code};

const LIBRARY: &CStr = c"libnvidia-ml.so.1";
const MAX_PROCESSES: usize = 256;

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

pub struct Nvml {
    by_bus: Option<Code>,
    by_uuid: Option<Code>,
    memory: Option<Code>,
    processes: Option<Code>,
}

impl Nvml {
    /// This may take a second, and the library stays loaded.
    pub fn start() -> Option<Self> {
        loader::load(LIBRARY).then_some(())?;
        let find = |name| loader::in_library(LIBRARY, name);
        // SAFETY: it takes no argument.
        unsafe { call(find(c"nvmlInit_v2"), [0; 3]) }?;
        Some(Self {
            by_bus: find(c"nvmlDeviceGetHandleByPciBusId_v2"),
            by_uuid: find(c"nvmlDeviceGetHandleByUUID"),
            memory: find(c"nvmlDeviceGetMemoryInfo"),
            processes: find(c"nvmlDeviceGetComputeRunningProcesses_v3")
                .or_else(|| find(c"nvmlDeviceGetComputeRunningProcesses_v2")),
        })
    }

    /// NVML numbers devices in its own way, so they are found by name.
    pub fn device(&self, bus: Option<&CStr>, uuid: Option<&CStr>) -> Option<Device> {
        [(self.by_bus, bus), (self.by_uuid, uuid)].into_iter().find_map(|(function, name)| {
            let (name, mut handle): (*const c_char, usize) = (name?.as_ptr(), 0);
            // SAFETY: both functions take a C string and the place for a handle.
            unsafe { call(function, [name as usize, &raw mut handle as usize, 0]) }?;
            Some(Device(handle))
        })
    }

    /// What every process together holds, with the driver's own reserve.
    pub fn used_bytes(&self, device: Device) -> Option<u64> {
        let mut figures = [0u64; 3];
        // SAFETY: it fills in the total, free and used bytes.
        unsafe { call(self.memory, [device.0, &raw mut figures as usize, 0]) }?;
        figures[0].checked_sub(figures[1])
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
