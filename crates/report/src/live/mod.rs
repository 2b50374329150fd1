//! What is live at one moment of a running job, or what changed between two, by cell, line and holder.

mod holders;
mod json;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpumem_record::{Kind, Record, Search, Space};

use crate::files::FileNames;
use crate::site::{self, Site};
use crate::{Line, Suspect, blame, cells, resolve_names};

/// A snapshot has searches for this many lines.
const MAX_SEARCHED_LINES: usize = 48;
/// On the host, less than this is within a few samples of nothing.
pub(crate) const LEAST_HOST_BYTES: u64 = 1 << 20;

pub struct Live<'a> {
    pub(crate) sections: Vec<Section<'a>>,
    pub(crate) is_change: bool,
    pub(crate) pids: Vec<u32>,
}

/// One space of one rank.
pub(crate) struct Section<'a> {
    pub rank: Option<u32>,
    pub space: Space,
    /// Those that changed, the largest gain first.
    pub entries: Vec<Entry<'a>>,
    /// What imports and the interpreter's start-up gained.
    pub import_bytes: i64,
}

/// What one line allocated while one cell ran.
pub(crate) struct Entry<'a> {
    pub cell: Option<u32>,
    /// The earlier cells that had the same code, whose memory cannot be told from its own.
    pub repeats: &'a [u32],
    pub line: Line,
    /// Its heaviest callsite, and how many processes have any.
    pub site: Site<'a>,
    pub processes: usize,
    /// Before and after. For a single moment the first is zero.
    pub bytes: [u64; 2],
    pub is_estimate: bool,
    /// The holders of what it gained.
    pub search: Option<Search>,
}

/// Imports have no line.
type Key = ((Option<u32>, Space), Option<(Option<u32>, Line)>);

impl<'a> Live<'a> {
    /// `records` has one for each process.
    pub fn at(records: &'a mut [Record]) -> Self {
        Self { is_change: false, ..Self::between(&mut [], records) }
    }

    /// A process that is on one side only has gained, or freed, all that it has there.
    pub fn between(before: &'a mut [Record], after: &'a mut [Record]) -> Self {
        for earlier in before.iter_mut() {
            if let Some(later) = after.iter().find(|own| is_same_process(own, earlier)) {
                cells::catch_up(earlier, later);
            }
        }
        before.iter_mut().chain(after.iter_mut()).for_each(resolve_names);
        let (before, after) = (&*before, &*after);
        let files = FileNames::of(before.iter().chain(after));
        let mut sides = BTreeMap::<Key, [Vec<Site>; 2]>::new();
        for (side, records) in [before, after].into_iter().enumerate() {
            for site in records.iter().flat_map(|record| live_sites(record, &files)) {
                sides.entry(key(&site)).or_default()[side].push(site);
            }
        }
        let mut sections = BTreeMap::new();
        for (((rank, space), place), sites) in sides {
            let empty = Section { rank, space, entries: Vec::new(), import_bytes: 0 };
            let section = sections.entry((rank, space)).or_insert(empty);
            match place {
                Some((cell, line)) => section.entries.extend(Entry::new(cell, line, &sites)),
                None => section.import_bytes = gain(sites.each_ref().map(|own| live_bytes(own))),
            }
        }
        let mut sections = Vec::from_iter(sections.into_values());
        for section in &mut sections {
            section.entries.sort_by_key(|entry| Reverse(entry.gained_bytes()));
        }
        let pids = before.iter().chain(after).map(|record| record.process.pid).collect();
        Self { sections, is_change: true, pids }
    }
}

impl Section<'_> {
    pub fn gained_bytes(&self) -> i64 {
        self.entries.iter().map(Entry::gained_bytes).fold(self.import_bytes, i64::saturating_add)
    }
}

impl<'a> Entry<'a> {
    /// `None` if it did not change.
    fn new(cell: Option<u32>, line: Line, sites: &[Vec<Site<'a>>; 2]) -> Option<Self> {
        let bytes = sites.each_ref().map(|own| live_bytes(own));
        let side = sites.iter().rev().find(|own| !own.is_empty() && bytes[0] != bytes[1])?;
        let site = *side.iter().max_by_key(|site| site.totals.live_bytes)?;
        let repeats = cell.and_then(|cell| site.record.names.repeated_cells.get(&cell));
        let variances =
            sites.each_ref().map(|own| own.iter().map(|own| own.totals.live_variance).sum::<f64>());
        // An error of under a hundredth does not show in three digits.
        let error_bytes = (variances[1] - variances[0]).abs().sqrt();
        Some(Self {
            cell,
            repeats: repeats.map_or(&[], Vec::as_slice),
            line,
            site,
            processes: side.chunk_by(|one, next| std::ptr::eq(one.record, next.record)).count(),
            bytes,
            is_estimate: 100.0 * error_bytes > bytes[0].abs_diff(bytes[1]) as f64,
            search: holders::of_gain(sites),
        })
    }

    pub fn gained_bytes(&self) -> i64 {
        gain(self.bytes)
    }
}

/// The lines of a process whose holders a snapshot should have, heaviest first.
pub fn heaviest_lines(record: &Record) -> Vec<Suspect> {
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for site in live_sites(record, &FileNames::of([record])).filter(|own| !own.stack.warm_up) {
        lines.entry(key(&site)).or_default().push((site.index, site.totals.live_bytes));
    }
    let lines = lines.into_iter().map(|(((_, space), _), callsites)| Suspect { space, callsites });
    let mut lines: Vec<_> = lines.filter(|own| own.gained_bytes() >= LEAST_HOST_BYTES).collect();
    lines.sort_by_key(|own| Reverse(own.gained_bytes()));
    lines.truncate(MAX_SEARCHED_LINES);
    lines
}

/// A slab is left out, since the tensors in it are counted.
fn live_sites<'a>(
    record: &'a Record,
    files: &FileNames<'a>,
) -> impl Iterator<Item = Site<'a>> + use<'a> {
    let sites = site::of(record, files).into_iter();
    sites.filter(|site| site.totals.live_bytes > 0 && site.stack.tags.kind != Kind::Slab)
}

/// The cell that was running is the outermost, and the blamed line may be in another.
fn key(site: &Site) -> Key {
    let cell = blame::python_frames(site.record, &site.stack).filter_map(cells::number).last();
    let place = (!site.stack.warm_up).then(|| (cell, Line::of(site)));
    ((site.record.process.rank_index(), site.space), place)
}

fn live_bytes(sites: &[Site]) -> u64 {
    sites.iter().map(|site| site.totals.live_bytes).fold(0, u64::saturating_add)
}

fn gain(bytes: [u64; 2]) -> i64 {
    let [before, after] = bytes.map(|own| i64::try_from(own).unwrap_or(i64::MAX));
    after - before
}

fn is_same_process(one: &Record, other: &Record) -> bool {
    let key = |record: &Record| (record.process.pid, record.process.started_unix_ns);
    key(one) == key(other)
}
