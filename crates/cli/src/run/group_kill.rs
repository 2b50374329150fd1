//! Where `memory.oom.group` is set, as in Kubernetes from 1.28 on, the OOM killer takes `gpumem run`
//! with the job. So the report must be printed before that.

use std::fs;
use std::path::PathBuf;

use gpumem_report::is_nearly_full;

/// With less room than this, making the report could itself bring the kill on.
const REPORT_BYTES: u64 = 96 << 20;

/// This process's cgroup, which is killed as a whole.
pub struct KilledTogether(PathBuf);

impl KilledTogether {
    pub fn find() -> Option<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let group = groups.lines().find_map(|line| line.strip_prefix("0::"))?;
        Some(Self(format!("/sys/fs/cgroup{group}").into()))
            .filter(|own| own.number("memory.oom.group", "") == Some(1))
    }

    /// Whether it is nearly full, and still has room for a report. The page cache gives way.
    pub fn is_time_to_report(&self) -> bool {
        let judge = || {
            let limit_bytes = self.number("memory.max", "")?;
            let used_bytes =
                self.number("memory.stat", "anon ")? + self.number("memory.stat", "shmem ")?;
            let has_room = limit_bytes.saturating_sub(used_bytes) >= REPORT_BYTES;
            Some(has_room && is_nearly_full(used_bytes, limit_bytes))
        };
        judge() == Some(true)
    }

    fn number(&self, file: &str, key: &str) -> Option<u64> {
        let text = fs::read_to_string(self.0.join(file)).ok()?;
        text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
    }
}
