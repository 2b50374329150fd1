//! The bounded table of callsites.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::FixedState;
use gpumem_record::{Callsite, NativeFrame, Point, PythonFrameId, Record, Space, Stack, Tags};
use hashbrown::HashTable;

use crate::Weight;

/// Past this many callsites, new ones keep only the frames that name the culprit.
pub(crate) const MAX_WHOLE_STACKS: usize = 20_000;
/// Past this many, new ones keep no frames. Their bytes still count.
pub(crate) const MAX_CALLSITES: usize = 40_000;
/// The last of those places are kept for the user's lines and for large blocks. A compiler's small
/// blocks can fill all the others before the program's loop begins.
pub(crate) const RESERVED_CALLSITES: usize = 8_000;
const LARGE_BLOCK_BYTES: u64 = 64 << 10;
const SHORT_NATIVE_FRAMES: usize = 6;
/// Past this many points in all, the histories of the lightest callsites are thinned.
pub(crate) const MAX_POINTS: usize = 192_000;

/// A stack as it was just captured.
#[derive(Clone, Copy, Debug, Default)]
pub struct StackRef<'a> {
    pub native: &'a [NativeFrame],
    pub python: &'a [PythonFrameId],
    /// The part of `python` to keep if the stack must be shortened.
    pub user_line: &'a [PythonFrameId],
    pub warm_up: bool,
    pub tags: Tags,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallsiteId(pub(crate) u32);

#[derive(Debug)]
pub(crate) struct Entry {
    pub site: Callsite,
    /// How many peaks its space had had when `at_peak_bytes` was last set.
    peaks: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Callsites {
    entries: Vec<Entry>,
    by_stack: HashTable<(u64, CallsiteId)>,
    shortened_stacks: u64,
    coarse_callsites: usize,
}

impl<'a> StackRef<'a> {
    /// Whether the thread was running any Python code at all.
    #[inline]
    pub fn runs_python(&self) -> bool {
        !self.python.is_empty() || self.warm_up
    }

    /// Joins Python frames to the native frames inside them.
    #[inline]
    pub fn around(self, native: &'a [NativeFrame], tags: Tags) -> Self {
        if self.warm_up { Self::without_frames(true, tags) } else { Self { native, tags, ..self } }
    }

    #[inline]
    pub fn without_frames(warm_up: bool, tags: Tags) -> Self {
        Self {
            warm_up,
            tags: Tags { kind: tags.kind, framework: tags.framework, ..Tags::default() },
            ..Self::default()
        }
    }

    /// It stands for the stack, whose frames are never compared: reading them again would cost more
    /// than all the rest. In a full table, the odds that any two are confused are 1 in 20 billion.
    #[inline]
    fn fingerprint(&self, space: Space) -> u64 {
        let Self { native, python, warm_up, tags, .. } = *self;
        let mut hasher = FixedState::default().build_hasher();
        (space, native.len() as u8, python.len() as u8, warm_up, tags).hash(&mut hasher);
        let ((pairs, last), (fours, rest)) = (native.as_chunks::<2>(), python.as_chunks::<4>());
        let word = |bits: u128, id: &PythonFrameId| bits << 32 | u128::from(id.0);
        for [a, b] in pairs {
            hasher.write_u128(u128::from(a.to_bits()) << 64 | u128::from(b.to_bits()));
        }
        fours.iter().for_each(|four| hasher.write_u128(four.iter().fold(0, word)));
        hasher.write_u128(rest.iter().fold(0, word));
        hasher.write_u64(last.first().map_or(0, |frame| frame.to_bits()));
        hasher.finish()
    }
}

impl Entry {
    /// Call this before each change. If the space has peaked since the last one, the callsite held
    /// then what it holds now. So a new peak need not visit every callsite.
    pub fn catch_up(&mut self, peaks: u64) {
        if std::mem::replace(&mut self.peaks, peaks) != peaks {
            self.site.at_peak_bytes = self.site.totals.live_bytes;
        }
    }
}

impl Callsites {
    pub fn get(&self, id: CallsiteId) -> Option<&Callsite> {
        self.entries.get(id.0 as usize).map(|entry| &entry.site)
    }

    pub fn get_mut(&mut self, id: CallsiteId) -> Option<&mut Entry> {
        self.entries.get_mut(id.0 as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Callsite> + Clone {
        self.entries.iter().map(|entry| &entry.site)
    }

    pub fn since(&mut self, first: usize) -> impl ExactSizeIterator<Item = &mut Callsite> {
        self.entries[first..].iter_mut().map(|entry| &mut entry.site)
    }

    pub fn histories(&mut self) -> impl Iterator<Item = &mut Vec<Point>> {
        self.entries.iter_mut().flat_map(|own| [&mut own.site.history, &mut own.site.resident])
    }

    #[cold]
    pub fn bound_histories(&mut self) {
        let mut points: usize = self.iter().map(|site| site.history.len()).sum();
        if points <= MAX_POINTS {
            return;
        }
        let mut ranked: Vec<_> = (0..self.entries.len()).collect();
        ranked.sort_by_cached_key(|&index| self.entries[index].site.totals.peak_bytes);
        for stride in [8, 32, 128] {
            for (rank, &index) in ranked.iter().enumerate() {
                let history = &mut self.entries[index].site.history;
                points -= history.len();
                gpumem_record::thin(history, stride, index);
                history.shrink_to_fit();
                points += history.len();
                self.coarse_callsites = self.coarse_callsites.max(rank + 1);
                if points <= MAX_POINTS {
                    return;
                }
            }
        }
    }

    /// The callsite to file a stack under.
    #[inline]
    pub fn find(&mut self, space: Space, stack: StackRef, weight: Weight) -> CallsiteId {
        self.intern(space, stack, MAX_WHOLE_STACKS)
            .unwrap_or_else(|| self.shorten(space, stack, weight.block_bytes()))
    }

    #[cold]
    fn shorten(&mut self, space: Space, stack: StackRef, block_bytes: u64) -> CallsiteId {
        self.shortened_stacks += 1;
        let kept = if stack.user_line.is_empty() { SHORT_NATIVE_FRAMES } else { 0 };
        let native = stack.native.get(..kept).unwrap_or(stack.native);
        let tags = Tags { op: None, forward_line: None, ..stack.tags };
        let short = StackRef { native, python: stack.user_line, tags, ..stack };
        let is_minor = stack.user_line.is_empty() && block_bytes < LARGE_BLOCK_BYTES;
        self.intern(space, short, MAX_CALLSITES - if is_minor { RESERVED_CALLSITES } else { 0 })
            .or_else(|| {
                self.intern(space, StackRef::without_frames(stack.warm_up, tags), usize::MAX)
            })
            .unwrap_or(CallsiteId(u32::MAX))
    }

    /// `peaks` says how many peaks a space has had. The record has its spaces and failures already.
    pub fn export(&self, record: &mut Record, most: usize, peaks: impl Fn(Space) -> u64) {
        let copy = |entry: &Entry| {
            let mut copy = Entry { site: entry.site.clone(), ..*entry };
            copy.catch_up(peaks(entry.site.space));
            copy.site
        };
        record.callsites = match self.entries.len() <= most {
            true => self.entries.iter().map(copy).collect(),
            false => self
                .select(record, most)
                .iter()
                .map(|&at| copy(&self.entries[at as usize]))
                .collect(),
        };
        record.coverage.shortened_stacks += self.shortened_stacks;
        record.coverage.coarse_callsites = self.coarse_callsites as u64;
    }

    /// Chooses the heaviest callsites and those that a failure or a peak is at, and numbers the
    /// record's references anew.
    fn select(&self, record: &mut Record, most: usize) -> Vec<u32> {
        let mut kept = Vec::from_iter(0..self.entries.len() as u32);
        kept.sort_unstable_by_key(|&at| Reverse(self.entries[at as usize].site.totals.peak_bytes));
        kept.truncate(most);
        kept.extend(record.failures.iter().map(|failure| failure.callsite));
        kept.extend(record.spaces.values().filter_map(|usage| Some(usage.peak?.callsite)));
        kept.sort_unstable();
        kept.dedup();
        let new = |old: u32| kept.binary_search(&old).ok().map(|at| at as u32);
        let renumber = |callsite: &mut u32| new(*callsite).map(|own| *callsite = own).is_some();
        for failure in &mut record.failures {
            renumber(&mut failure.callsite);
            failure.holders.retain_mut(|holder| renumber(&mut holder.callsite));
            failure.map.iter_mut().for_each(|own| own.callsite = own.callsite.and_then(new));
        }
        for search in &mut record.searches {
            search.callsites.retain_mut(|holder| renumber(&mut holder.callsite));
        }
        for peak in record.spaces.values_mut().filter_map(|usage| usage.peak.as_mut()) {
            renumber(&mut peak.callsite);
        }
        let (count, all) = (kept.len(), self.entries.len());
        let gap = format!("Memory was short, so only {count} of {all} callsites were judged.");
        record.coverage.gaps.push(gap);
        kept
    }

    /// Finds a callsite, or adds it if there are fewer than `room`.
    fn intern(&mut self, space: Space, stack: StackRef, room: usize) -> Option<CallsiteId> {
        let hash = stack.fingerprint(space);
        match self.by_stack.find(hash, |&(other, _)| other == hash) {
            Some(&(_, id)) => Some(id),
            None => (self.entries.len() < room).then(|| self.add(space, stack, hash)),
        }
    }

    #[cold]
    fn add(&mut self, space: Space, stack: StackRef, hash: u64) -> CallsiteId {
        let StackRef { native, python, warm_up, tags, .. } = stack;
        let id = CallsiteId(self.entries.len() as u32);
        let site = Callsite {
            space,
            stack: Stack { native: native.to_vec(), python: python.to_vec(), warm_up, tags },
            totals: Default::default(),
            history: Vec::new(),
            at_peak_bytes: 0,
            tensor: None,
            resident: Vec::new(),
        };
        self.entries.push(Entry { site, peaks: 0 });
        self.by_stack.insert_unique(hash, (hash, id), |entry| entry.0);
        id
    }
}
