//! How much more host memory the process could take, and what stops it.

use std::path::Path;

use crate::procfs::{number_after, read_text};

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

/// The memory of the cgroup, or else of the machine.
pub fn total_bytes() -> u64 {
    let machine = number_after(&read_text("/proc/meminfo"), "MemTotal:").map(|kib| kib << 10);
    cgroups().into_iter().map(|group| group.limit_bytes).chain(machine).min().unwrap_or(u64::MAX)
}

pub fn on_machine() -> Option<u64> {
    number_after(&read_text("/proc/meminfo"), "MemAvailable:").map(|kib| kib << 10)
}

pub fn in_cgroup() -> Option<u64> {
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

pub fn under_ulimit() -> Option<u64> {
    let (limits, status) = (read_text("/proc/self/limits"), read_text("/proc/self/status"));
    let room = |(limit, used)| {
        Some(number_after(&limits, limit)?.saturating_sub(number_after(&status, used)? << 10))
    };
    [("Max address space", "VmSize:"), ("Max data size", "VmData:")]
        .into_iter()
        .filter_map(room)
        .min()
}
