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

struct Cgroup {
    limit_bytes: u64,
    used_bytes: u64,
}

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

/// The memory of the cgroup, or else of the machine.
pub fn total_bytes() -> u64 {
    let machine = number_after(&read_text("/proc/meminfo"), "MemTotal:").map(|kib| kib << 10);
    cgroups().into_iter().map(|group| group.limit_bytes).chain(machine).min().unwrap_or(u64::MAX)
}

fn in_cgroup() -> Option<u64> {
    cgroups().into_iter().map(|group| group.limit_bytes.saturating_sub(group.used_bytes)).min()
}

/// The process's cgroups and their ancestors, as far as they have limits.
fn cgroups() -> Vec<Cgroup> {
    let (memberships, mut found) = (read_text("/proc/self/cgroup"), Vec::new());
    for (controller, mount, limit, used, prefix) in CGROUPS {
        let own = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then_some(Path::new(path))
        });
        let describe = |group: &Path| {
            let read = |file: &str| read_text(&format!("{mount}{}/{file}", group.display()));
            let (limit_bytes, stat) = (number_after(&read(limit), "")?, read("memory.stat"));
            let cached = |list| number_after(&stat, &format!("{prefix}{list}_file ")).unwrap_or(0);
            let used_bytes = number_after(&read(used), "")
                .unwrap_or(0)
                .saturating_sub(cached("active") + cached("inactive"));
            Some(Cgroup { limit_bytes, used_bytes })
        };
        found.extend(own.into_iter().flat_map(Path::ancestors).filter_map(describe));
    }
    found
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
