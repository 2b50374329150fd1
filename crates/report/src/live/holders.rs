//! Which holders have what a line gained between two snapshots.

use std::cmp::Reverse;

use gpumem_record::{HeldBy, Holders, Occasion, Record, Search};

use super::{is_same_process, live_bytes};
use crate::site::Site;

/// A holder is named if it has at least one part in this many of the gain.
const LEAST_PART: u64 = 20;

/// The later search of the process that gained most, less what each holder had before.
pub(super) fn of_gain([before, after]: &[Vec<Site>; 2]) -> Option<Search> {
    let processes = after.chunk_by(|one, other| std::ptr::eq(one.record, other.record));
    let with_earlier = processes.map(|now| {
        let then = before.iter().filter(|own| is_same_process(own.record, now[0].record));
        let then = Vec::from_iter(then.copied());
        (live_bytes(now).saturating_sub(live_bytes(&then)), then, now)
    });
    let (gained_bytes, then, now) = with_earlier.max_by_key(|own| own.0).filter(|own| own.0 > 0)?;
    let (mut search, none) = (search_of(now)?.clone(), Holders::default());
    let earlier = search_of(&then).map_or(&none, |own| &own.holders);

    // What the earlier search did not explain may have been anyone's.
    let unknown_bytes = live_bytes(&then).saturating_sub(earlier.named_bytes());
    let gain = |bytes: u64, had_bytes: u64| {
        bytes.saturating_sub(had_bytes).saturating_sub(unknown_bytes).min(gained_bytes)
    };
    let holders = &mut search.holders;
    for path in &mut holders.paths {
        let same = earlier.paths.iter().find(|own| own.is_same(path));
        path.bytes = gain(path.bytes, same.map_or(0, |own| own.bytes));
    }
    holders.paths = weighty(&holders.paths, (gained_bytes / LEAST_PART).max(1));
    for unnamed in holders.garbage.iter_mut().chain(&mut holders.unnamed) {
        unnamed.bytes = gain(unnamed.bytes, 0);
    }
    holders.native_bytes = gain(holders.native_bytes, 0);
    holders.sought_bytes = gained_bytes;
    Some(search)
}

/// The heaviest search that sought almost nothing but the blocks of some callsites of one record.
fn search_of<'a>(sites: &[Site<'a>]) -> Option<&'a Search> {
    let record: &Record = sites.first()?.record;
    let is_theirs = |search: &&Search| {
        let (mut own_bytes, mut other_bytes) = (0.0, 0.0);
        for sought in &search.callsites {
            match sites.iter().any(|site| site.index == sought.callsite) {
                true => own_bytes += sought.bytes as f64,
                false => other_bytes += sought.bytes as f64,
            }
        }
        matches!(search.occasion, Occasion::Question(_))
            && own_bytes > LEAST_PART as f64 * other_bytes
    };
    record.searches.iter().filter(is_theirs).max_by_key(|search| search.holders.sought_bytes)
}

/// Heaviest first, each followed by the others that keep the same bytes.
fn weighty(paths: &[HeldBy], least_bytes: u64) -> Vec<HeldBy> {
    let mut families = Vec::from_iter(paths.chunk_by(|_, next| next.same_bytes_as.is_some()));
    families.sort_by_key(|family| Reverse(family[0].bytes));
    let mut kept = Vec::new();
    for family in families {
        let first = kept.len() as u32;
        for path in family.iter().filter(|path| path.bytes >= least_bytes) {
            let same_bytes_as = (kept.len() as u32 > first).then_some(first);
            kept.push(HeldBy { same_bytes_as, ..path.clone() });
        }
    }
    kept
}
