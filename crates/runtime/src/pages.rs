//! Scans large blocks for the pages that have become resident.

use gpumem_sys::fork::Child;
use gpumem_sys::lock::Lock;
use gpumem_sys::memory;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_tracker as tracker;

/// A scan is due once anonymous memory has moved by this much.
const CHANGE_BYTES: u64 = 1 << 20;
/// But not until this many times the last scan's duration has passed.
const SCAN_SPACING: u64 = 50;
/// A thread of the program may be waiting, so blocks beyond this many bytes are left for the next.
const SCAN_BYTES: u64 = 32 << 30;

/// It is taken under the tracker's lock.
static SCANS: Lock<Scans> = Lock::new(Scans::NONE);

struct Scans {
    /// The anonymous memory at the last scan.
    scanned_bytes: u64,
    /// When and where the next may begin.
    next_scan_ns: u64,
    scan_address: u64,
}

impl Scans {
    const NONE: Self = Self { scanned_bytes: 0, next_scan_ns: 0, scan_address: 0 };
}

pub fn start_in_child(child: &Child) {
    SCANS.start_afresh(child, Scans::NONE);
}

/// `None` if it was not due.
pub fn scan_if_due(inside: &ReentrancyGuard, anonymous_bytes: u64) -> Option<()> {
    let (began_ns, blocks) = tracker::with(inside, |tracker| {
        let (now_ns, mut scans) = (tracker.now_ns(), SCANS.lock()?);
        let has_moved = scans.scanned_bytes.abs_diff(anonymous_bytes) >= CHANGE_BYTES;
        (has_moved && now_ns >= scans.next_scan_ns).then(|| {
            scans.scanned_bytes = anonymous_bytes;
            // No other thread begins one meanwhile.
            scans.next_scan_ns = u64::MAX;
            let mut blocks =
                Vec::from_iter(tracker.residency.unfinished(&tracker.accounts, now_ns));
            blocks.sort_unstable_by_key(|block| block.start.wrapping_sub(scans.scan_address));
            let mut bytes = 0;
            blocks.retain(|block| {
                let has_room = bytes < SCAN_BYTES;
                bytes += block.end - block.start;
                has_room
            });
            scans.scan_address = blocks.last().map_or(0, |block| block.end);
            (now_ns, blocks)
        })
    })??;
    let scan = |block: std::ops::Range<u64>| Some((memory::resident_bytes(block.clone())?, block));
    let found: Vec<_> = blocks.into_iter().filter_map(scan).collect();
    tracker::with(inside, |tracker| {
        let (now_ns, mut has_risen) = (tracker.now_ns(), false);
        for (resident_bytes, block) in found {
            has_risen |= tracker.residency.note(block, resident_bytes, &mut tracker.accounts);
        }
        // The program may be making no allocation call, which is what otherwise moves the axis on.
        if has_risen && !tracker.is_warming_up {
            tracker.accounts.tick(now_ns);
        }
        SCANS.with(|scans| scans.next_scan_ns = now_ns + (now_ns - began_ns) * SCAN_SPACING);
    })
}
