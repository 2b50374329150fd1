//! One search of this process: from the ledger's blocks to an entry in the record.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpumem_holders::{Block, Bounds, Found, Origin, Reach, Request, Watch};
use gpumem_ledger::{LiveBlock, Map};
use gpumem_record::{
    self as record, FilePath, Holder, Holders, Kind, NoSearch, Occasion, Search, Space,
};
use gpumem_report::Suspect;
use gpumem_settings::Level;
use gpumem_sys::snoop::Snoop;
use gpumem_sys::thread::ReentrancyGuard;
use gpumem_sys::{allocator, own_heap};
use gpumem_tracker::python::Reader;
use gpumem_tracker::{self as tracker, Tracker, config};

use crate::publish::Room;

/// The most that a search takes for its list of objects, and what it takes besides.
const MOST_BYTES: u64 = 256 << 20;
const FIXED_BYTES: u64 = 24 << 20;
/// A host limit counts the resident set, and so counts this too.
const MOST_LIMITED_BYTES: u64 = 16 << 20;
/// A holder has at least this share of a line's gain, or of a space.
const LEAST_OF_LINE: f64 = 0.1;
const LEAST_OF_SPACE: f64 = 0.02;
/// A line's search has no result unless one part in this many of its bytes outlived the search.
const REMAINING_PART: u64 = 4;
const MAX_CALLSITES: usize = 64;
const MEANWHILE_EVERY: Duration = Duration::from_millis(100);

pub struct Searcher<'a> {
    pub inside: &'a ReentrancyGuard,
    pub time: Duration,
    pub must_yield: &'a dyn Fn() -> bool,
    pub meanwhile: &'a dyn Fn(),
}

/// The group that a callsite's blocks are sought in, and the share of their bytes that counts.
type Membership = (usize, f64);

/// A search's entry for the record, and the container to watch for each of its paths.
type Entry = (Search, Vec<Option<Watch>>);

pub enum Answer {
    /// A search that reached further would add little.
    Final,
    Partial,
    Missing,
}

impl Searcher<'_> {
    pub fn search_lines(&self, suspects: &[Suspect], reach: Reach) -> Answer {
        let mut gains = Map::default();
        for (group, suspect) in suspects.iter().enumerate() {
            gains.extend(
                suspect.callsites.iter().map(|&(callsite, bytes)| (callsite, (group, bytes))),
            );
        }
        let member = |callsite, site: &record::Callsite| {
            let &(group, bytes) = gains.get(&callsite)?;
            Some((group, (bytes as f64 / site.totals.live_bytes.max(1) as f64).min(1.0)))
        };
        let spaces = Vec::from_iter(suspects.iter().map(|suspect| suspect.space));
        let (entries, is_partial) =
            self.search(&spaces, Occasion::Growth, reach, &member).unwrap_or_default();
        let (mut entries, mut has_all) = (entries.into_iter(), true);
        for suspect in suspects {
            let has_result = |(Search { holders, .. }, _): &Entry| {
                holders.sought_bytes > suspect.gained_bytes() / REMAINING_PART
                    && !(is_partial && holders.paths.is_empty())
                    && !(holders.is_cut_short && (self.must_yield)())
            };
            let entry = entries.next().filter(has_result);
            has_all &= entry.is_some();
            if entry.is_some() || reach == Reach::Program {
                tracker::with(self.inside, |tracker| {
                    tracker.search_schedule.note_search(
                        suspect.space,
                        &suspect.callsites,
                        entry.is_some(),
                    );
                });
            }
            entry.into_iter().for_each(|entry| self.enter(entry));
        }
        match (is_partial, has_all) {
            (false, _) => Answer::Final,
            (true, true) => Answer::Partial,
            (true, false) => Answer::Missing,
        }
    }

    /// Each space gets an entry, so that a question always has a reply.
    pub fn search_spaces(&self, spaces: &[Space], occasion: Occasion) {
        let member = |_, site: &record::Callsite| {
            let is_programs = !site.stack.warm_up && site.stack.tags.kind != Kind::Slab;
            Some((
                spaces.iter().position(|&space| space == site.space).filter(|_| is_programs)?,
                1.0,
            ))
        };
        let unsearched = |&space| {
            let holders = Holders { is_cut_short: true, ..Holders::default() };
            (Search { occasion, space, at_ns: 0, callsites: Vec::new(), holders }, Vec::new())
        };
        let search = |reach| self.search(spaces, occasion, reach, &member);
        let quick = (occasion == Occasion::Failure).then(|| search(Reach::Program)).flatten();
        let found =
            quick.filter(|(_, is_partial)| !is_partial).or_else(|| search(Reach::Everything));
        let entries = found.map_or_else(|| spaces.iter().map(unsearched).collect(), |own| own.0);
        tracker::with(self.inside, |tracker| {
            entries.into_iter().for_each(|(search, _)| tracker.searches.add(search));
            tracker.accounts.changes += 1;
        });
    }

    fn enter(&self, (search, watches): Entry) {
        let reader = Snoop::open().map(Reader);
        tracker::with(self.inside, |tracker| {
            for (watch, path) in watches.into_iter().zip(&search.holders.paths) {
                if let Some(watch) = watch.filter(|_| !tracker.searches.knows_store(path)) {
                    tracker.store_watches.add(watch, path.clone());
                }
            }
            reader.inspect(|reader| tracker.store_watches.arm(reader));
            tracker.searches.add(search);
            tracker.accounts.changes += 1;
        });
    }

    /// There is one group for each of `spaces`. Also returns whether the search was partial.
    pub fn search(
        &self,
        spaces: &[Space],
        occasion: Occasion,
        reach: Reach,
        member: &dyn Fn(u32, &record::Callsite) -> Option<Membership>,
    ) -> Option<(Vec<Entry>, bool)> {
        let (inside, began) = (self.inside, Instant::now());
        let most_bytes = Room::now().bytes().checked_sub(FIXED_BYTES)?.min(MOST_BYTES);
        let is_limited = config::get()?.settings.host_limit.is_some();
        let most_bytes = if is_limited { most_bytes.min(MOST_LIMITED_BYTES) } else { most_bytes };
        let Some(reader) = Snoop::open().map(Reader) else {
            return self.give_up(NoSearch::Forbidden);
        };
        let (interpreter, listed, blocks) = tracker::with(inside, |tracker| {
            // Where memory is short, the program could otherwise be refused what the search has.
            if most_bytes < MOST_BYTES && !is_limited && occasion == Occasion::Growth {
                tracker.search_schedule.hold();
            }
            is_running(tracker).then(|| {
                let listed = tracker.live_blocks().list(|at, site| member(at, site).is_some());
                let sites = Vec::from_iter(tracker.accounts.callsites());
                let blocks = listed
                    .iter()
                    .filter_map(|own| block(own, sites[own.callsite as usize], member));
                let blocks = Vec::from_iter(blocks);
                (tracker.searchable_interpreter(), listed, blocks)
            })
        })??;
        let Some(interpreter) = interpreter else {
            return self.give_up(NoSearch::UnknownInterpreter);
        };

        let next_pause = Cell::new(began + MEANWHILE_EVERY);
        let must_stop = &|| {
            let now = Instant::now();
            if now >= next_pause.get() {
                (self.meanwhile)();
                next_pause.set(Instant::now() + MEANWHILE_EVERY);
            }
            now - began >= self.time || (self.must_yield)() || tracker::is_stopped()
        };
        let is_growth = occasion == Occasion::Growth;
        let outcome = gpumem_holders::search(&Request {
            memory: &reader,
            interpreter,
            heap_is_glibcs: allocator::is_glibcs(),
            is_users: &|file| {
                tracker::with(inside, |tracker| is_users(tracker, file)) == Some(true)
            },
            blocks: &blocks,
            groups: spaces.len(),
            still_live: &|| {
                let remain = tracker::with(inside, |tracker| tracker.live_blocks().remain(&listed));
                remain.unwrap_or_else(|| vec![false; listed.len()])
            },
            least_share: if is_growth { LEAST_OF_LINE } else { LEAST_OF_SPACE },
            is_growth,
            reach,
            bounds: Bounds { most_bytes: most_bytes as usize, must_stop },
        });
        own_heap::trim();
        // An interpreter that is shutting down has let go of its names.
        let at_ns =
            tracker::with(inside, |tracker| is_running(tracker).then(|| tracker.now_ns()))??;
        let Ok(outcome) = outcome else { return self.give_up(NoSearch::UnknownInterpreter) };
        let (objects, seconds) = (outcome.objects, began.elapsed().as_secs_f64());
        config::log(
            Level::INFO,
            format_args!("a search for holders passed {objects} objects in {seconds:.3} s"),
        );

        let entry = |((group, Found { holders, watches }), &space)| {
            let callsites =
                heaviest_callsites(listed.iter().zip(&blocks).filter(|own| own.1.group == group));
            (Search { occasion, space, at_ns, callsites, holders }, watches)
        };
        Some((
            outcome.groups.into_iter().enumerate().zip(spaces).map(entry).collect(),
            outcome.is_partial,
        ))
    }

    fn give_up<T>(&self, reason: NoSearch) -> Option<T> {
        tracker::with(self.inside, |tracker| {
            tracker.coverage.no_search = Some(reason);
            tracker.accounts.changes += 1;
        });
        None
    }
}

fn is_running(tracker: &Tracker) -> bool {
    tracker.modules.interpreter().is_some_and(|python| python.is_running())
}

fn is_users(tracker: &mut Tracker, file: &str) -> bool {
    let file = FilePath(file.into());
    let is_users = tracker.modules.python_frames.packages.is_users(file.as_path());
    matches!(record::Origin::of(&file, is_users), record::Origin::User | record::Origin::Unfiled)
}

fn block(
    listed: &LiveBlock,
    site: &record::Callsite,
    member: &dyn Fn(u32, &record::Callsite) -> Option<Membership>,
) -> Option<Block> {
    let LiveBlock { address, bytes, weight, callsite, is_newest } = *listed;
    let (group, share) = member(callsite, site)?;
    let origin = match site.stack.tags.kind {
        Kind::Mapping => Origin::Mapping,
        Kind::Tensor | Kind::Carved => Origin::Tensor,
        Kind::Block | Kind::Slab => Origin::Heap,
    };
    Some(Block { address, bytes, weight: (weight as f64 * share) as u64, group, origin, is_newest })
}

fn heaviest_callsites<'a>(blocks: impl Iterator<Item = (&'a LiveBlock, &'a Block)>) -> Vec<Holder> {
    let mut by_callsite = BTreeMap::new();
    for (&LiveBlock { callsite, .. }, block) in blocks {
        let sum = by_callsite.entry(callsite).or_insert(Holder { callsite, bytes: 0, blocks: 0.0 });
        (sum.bytes, sum.blocks) = (sum.bytes + block.weight, sum.blocks + 1.0);
    }
    let mut callsites = Vec::from_iter(by_callsite.into_values());
    callsites.sort_by_key(|own| Reverse(own.bytes));
    callsites.truncate(MAX_CALLSITES);
    callsites
}
