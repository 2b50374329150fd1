//! Scans large blocks for the pages that have become resident.

use crate::sys::memory;
use crate::sys::thread::ReentrancyGuard;
use crate::tracker;

/// A scan is due once anonymous memory has moved by this much.
const CHANGE_BYTES: u64 = 1 << 20;
/// But not until this many times the last scan's duration has passed.
const SCAN_SPACING: u64 = 50;
/// A thread of the program may be waiting, so blocks beyond this many bytes are left for the next.
const SCAN_BYTES: u64 = 32 << 30;

pub fn scan_if_due(inside: &ReentrancyGuard, anonymous_bytes: u64) -> Option<()> {
    let (began_ns, blocks) = tracker::with(inside, |tracker| {
        let (now_ns, watch) = (tracker.now_ns(), &mut tracker.host_watch);
        let has_moved = watch.scanned_bytes.abs_diff(anonymous_bytes) >= CHANGE_BYTES;
        (has_moved && now_ns >= watch.next_scan_ns).then(|| {
            watch.scanned_bytes = anonymous_bytes;
            // No other thread begins one meanwhile.
            watch.next_scan_ns = u64::MAX;
            let mut blocks = Vec::from_iter(tracker.residency.unfinished());
            blocks.sort_unstable_by_key(|block| block.start.wrapping_sub(watch.scan_address));
            let mut bytes = 0;
            blocks.retain(|block| {
                let has_room = bytes < SCAN_BYTES;
                bytes += block.end - block.start;
                has_room
            });
            watch.scan_address = blocks.last().map_or(0, |block| block.end);
            (now_ns, blocks)
        })
    })??;
    let scan = |block: std::ops::Range<u64>| Some((memory::resident_bytes(block.clone())?, block));
    let scans: Vec<_> = blocks.into_iter().filter_map(scan).collect();
    tracker::with(inside, |tracker| {
        let (now_ns, mut has_risen) = (tracker.now_ns(), false);
        for (resident_bytes, block) in scans {
            has_risen |= tracker.residency.note(block, resident_bytes, &mut tracker.accounts);
        }
        // The program may be making no allocation call, which is what otherwise moves the axis on.
        if has_risen && !tracker.is_warming_up {
            tracker.accounts.tick(now_ns);
        }
        tracker.host_watch.next_scan_ns = now_ns + (now_ns - began_ns) * SCAN_SPACING;
    })
}
