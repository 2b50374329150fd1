//! What /proc says about processes.

use std::fs;
use std::ops::Range;

/// One line of /proc/PID/maps.
pub struct Region<'a> {
    pub range: Range<usize>,
    pub file_offset: usize,
    pub path: &'a [u8],
}

/// The text of a process's maps, which is empty if it cannot be read.
pub struct Maps(Vec<u8>);

impl Maps {
    /// This goes by thread, because /proc/self is empty once the main thread has ended.
    pub fn own() -> Self {
        Self(
            fs::read("/proc/thread-self/maps")
                .or_else(|_| fs::read("/proc/self/maps"))
                .unwrap_or_default(),
        )
    }

    pub fn of(pid: u32) -> Self {
        Self(fs::read(format!("/proc/{pid}/maps")).unwrap_or_default())
    }

    pub fn regions(&self) -> impl Iterator<Item = Region<'_>> {
        self.0.split(|&byte| byte == b'\n').filter_map(|line| {
            let hex = |text: &str| usize::from_str_radix(text, 16).ok();
            let mut fields = line.splitn(6, |&byte| byte == b' ');
            let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
            let file_offset = hex(str::from_utf8(fields.nth(1)?).ok()?)?;
            let path = fields.nth(2).unwrap_or_default().trim_ascii_start();
            let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
            Some(Region { range: hex(start)?..hex(end)?, file_offset, path })
        })
    }
}

/// This process's parent, that one's parent, and so on.
pub fn ancestors() -> impl Iterator<Item = u32> {
    let parent = |pid: &u32| status_number(&read_text(&format!("/proc/{pid}/status")), "PPid:");
    std::iter::successors(Some(std::os::unix::process::parent_id()), move |pid| {
        parent(pid).map(|parent| parent as u32)
    })
    .take_while(|&pid| pid != 0)
}

/// The resident set now and at its peak, in bytes.
pub fn resident_bytes() -> Option<[u64; 2]> {
    let status = read_text("/proc/self/status");
    Some([status_number(&status, "VmRSS:")? << 10, status_number(&status, "VmHWM:")? << 10])
}

fn read_text(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn status_number(status: &str, key: &str) -> Option<u64> {
    status.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}
