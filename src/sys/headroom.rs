//! How much more host memory the process could take, and what stops it.

use std::path::Path;

use gpumem_record::{Bound, Capacity};

use super::procfs::{number_after, read_text};

/// Where each version of cgroups is mounted, and its files for the limit and the use, and the key
/// in `memory.stat` for the page cache, which gives way.
const CGROUPS: [(&str, &str, &str, &str, &str); 2] = [
    ("", "/sys/fs/cgroup", "memory.max", "memory.current", ""),
    ("memory", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
];

/// The most anonymous memory that a process which has `anonymous_bytes` now could have.
pub fn capacity(anonymous_bytes: u64) -> Option<Capacity> {
    let machine = number_after(&read_text("/proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
    let rooms =
        [(machine, Bound::Machine), (in_cgroup(), Bound::Cgroup), (under_ulimit(), Bound::Ulimit)];
    let capacities = rooms.into_iter().filter_map(|(room, bound)| {
        Some(Capacity { bytes: room?.saturating_add(anonymous_bytes), bound })
    });
    capacities.min_by_key(|capacity| capacity.bytes)
}

fn in_cgroup() -> Option<u64> {
    let memberships = read_text("/proc/self/cgroup");
    let rooms = CGROUPS.into_iter().filter_map(|(controller, mount, limit, used, prefix)| {
        let own = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then_some(path)
        })?;
        let room = |group: &Path| {
            let read = |file: &str| read_text(&format!("{mount}{}/{file}", group.display()));
            let (limit, stat) = (number_after(&read(limit), "")?, read("memory.stat"));
            let cached = |list| number_after(&stat, &format!("{prefix}{list}_file ")).unwrap_or(0);
            let used = number_after(&read(used), "")?;
            Some(limit.saturating_sub(used.saturating_sub(cached("active") + cached("inactive"))))
        };
        Path::new(own).ancestors().filter_map(room).min()
    });
    rooms.min()
}

fn under_ulimit() -> Option<u64> {
    let (limits, status) = (read_text("/proc/self/limits"), read_text("/proc/self/status"));
    let room = |(limit, used)| {
        Some(number_after(&limits, limit)?.saturating_sub(number_after(&status, used)? << 10))
    };
    [("Max address space", "VmSize:"), ("Max data size", "VmData:")]
        .into_iter()
        .filter_map(room)
        .min()
}
