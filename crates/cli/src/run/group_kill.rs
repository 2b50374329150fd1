//! Where `memory.oom.group` is set, as in Kubernetes from 1.28 on, the OOM killer takes `gpumem run`
//! with the job. So the report must be printed before that.

use std::fs;
use std::path::PathBuf;

/// The percentage of its limit at which a cgroup is nearly full.
const NEARLY_FULL: u64 = 90;

/// This process's cgroup, which is killed as a whole.
pub struct KilledTogether(PathBuf);

impl KilledTogether {
    pub fn find() -> Option<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let group = groups.lines().find_map(|line| line.strip_prefix("0::"))?;
        Some(Self(format!("/sys/fs/cgroup{group}").into()))
            .filter(|own| own.number("memory.oom.group", "") == Some(1))
    }

    /// The page cache gives way, so it does not count.
    pub fn is_nearly_full(&self) -> bool {
        let used_bytes =
            || Some(self.number("memory.stat", "anon ")? + self.number("memory.stat", "shmem ")?);
        let figures = self.number("memory.max", "").zip(used_bytes());
        figures
            .is_some_and(|(limit_bytes, used_bytes)| used_bytes >= limit_bytes / 100 * NEARLY_FULL)
    }

    fn number(&self, file: &str, key: &str) -> Option<u64> {
        let text = fs::read_to_string(self.0.join(file)).ok()?;
        text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
    }
}
