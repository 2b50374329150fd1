//! What /proc says about processes.

use std::fs;
use std::ops::Range;

use rustix::fs::{Dir, Mode, OFlags};

use crate::kernel::page_bytes;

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
    let parent = |pid: &u32| number_after(&read_text(&format!("/proc/{pid}/status")), "PPid:");
    std::iter::successors(Some(std::os::unix::process::parent_id()), move |pid| {
        parent(pid).map(|parent| parent as u32)
    })
    .take_while(|&pid| pid != 0)
}

/// A main thread that has called `pthread_exit` stays listed, as a zombie.
pub fn is_last_thread() -> bool {
    let status = read_text("/proc/self/status");
    status.contains("State:\tZ") && number_after(&status, "Threads:") == Some(2)
}

pub fn threads() -> impl Iterator<Item = i32> {
    // `read_dir` would call `malloc`.
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = rustix::fs::open(c"/proc/self/task", flags, Mode::empty()).and_then(Dir::new);
    let entries = folder.into_iter().flatten().map_while(Result::ok);
    entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
}

pub fn thread_count() -> Option<u64> {
    number_after(&read_text("/proc/self/status"), "Threads:")
}

pub fn is_running(pid: u32) -> bool {
    fs::exists(format!("/proc/{pid}")).unwrap_or(true)
}

#[derive(Clone, Copy)]
pub struct Resident {
    pub anonymous_bytes: u64,
    /// Shared memory counts as files.
    pub file_bytes: u64,
}

/// The kernel keeps running counts of these, so reading them walks no page table.
pub fn resident() -> Option<Resident> {
    let text = read_text("/proc/thread-self/statm");
    let mut bytes =
        text.split(' ').skip(1).map(|pages| Some(pages.parse::<u64>().ok()? * page_bytes() as u64));
    let (all, file_bytes) = (bytes.next()??, bytes.next()??);
    Some(Resident { anonymous_bytes: all.saturating_sub(file_bytes), file_bytes })
}

pub fn peak_resident_bytes() -> u64 {
    number_after(&read_text("/proc/thread-self/status"), "VmHWM:").unwrap_or_default() << 10
}

/// Empty if the file cannot be read.
pub fn read_text(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The first word after `key`, on the first line that starts with it.
pub fn number_after(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}
