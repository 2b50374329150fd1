//! The pool's addresses, as lists of spans that are taken, free or unmapped. Free neighbours are
//! always joined, unless two different lanes freed them.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut, Range};

use crate::bins::{Bins, Entry};
use crate::{ALIGNMENT_BYTES, Lane};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpanId(pub u32);

/// Small blocks have addresses of their own. Among large ones, each would pin a whole page.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Zone {
    Small,
    Large,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// Live, or about to become something else.
    Taken,
    Free(Lane),
    /// Always whole pages.
    Unmapped,
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: u64,
    pub bytes: u64,
    pub state: State,
    pub zone: Zone,
    /// The neighbours within one reservation or slab.
    pub previous: Option<SpanId>,
    pub next: Option<SpanId>,
}

#[derive(Default)]
pub struct Layout {
    spans: Vec<Span>,
    unused: Vec<SpanId>,
    /// By lane, and then by zone.
    free: Vec<[Bins; 2]>,
    unmapped: BTreeMap<u64, SpanId>,
}

impl Span {
    pub fn end(&self) -> u64 {
        self.start + self.bytes
    }

    pub fn is_free_for(&self, lane: Lane) -> bool {
        self.state == State::Free(lane) || self.state == State::Free(Lane::READY)
    }
}

impl Index<SpanId> for Layout {
    type Output = Span;

    fn index(&self, id: SpanId) -> &Span {
        &self.spans[id.0 as usize]
    }
}

impl IndexMut<SpanId> for Layout {
    fn index_mut(&mut self, id: SpanId) -> &mut Span {
        &mut self.spans[id.0 as usize]
    }
}

impl Layout {
    /// Adds a reservation or a slab, as one taken span.
    pub fn add(&mut self, zone: Zone, start: u64, bytes: u64) -> SpanId {
        self.store(Span { start, bytes, state: State::Taken, zone, previous: None, next: None })
    }

    /// Forgets a taken span that has no neighbours.
    pub fn forget(&mut self, id: SpanId) {
        self.unused.push(id);
    }

    /// Takes the best fit that `lane` may use at once. The span at the frontier comes last, since
    /// its size changes as the pool grows, and the next step should be laid out as this one was.
    #[inline]
    pub fn take_best(&mut self, zone: Zone, lane: Lane, bytes: u64) -> Option<SpanId> {
        let is_last = |entry: Entry| self[entry.span].next.is_some_and(|id| self.is_frontier(id));
        let fit = |lane: Lane| {
            let bins = &self.free.get(lane.0 as usize)?[zone as usize];
            let best = bins.best_fit(bytes)?;
            Some(match is_last(best) {
                true => bins.next_best(best).map_or((true, best), |next| (false, next)),
                false => (false, best),
            })
        };
        let (_, best) = match (fit(lane), fit(Lane::READY)) {
            (Some(own), Some(ready)) => own.min(ready),
            (own, ready) => own.or(ready)?,
        };
        Some(self.take(best.span, best.start..best.start + bytes))
    }

    /// Whether a span is the unmapped end of its reservation.
    #[inline]
    pub fn is_frontier(&self, id: SpanId) -> bool {
        self[id].state == State::Unmapped && self[id].next.is_none()
    }

    /// Takes part of a free or unmapped span. The rest stays as it was.
    #[inline]
    pub fn take(&mut self, mut id: SpanId, part: Range<u64>) -> SpanId {
        let state = self[id].state;
        self.unlist(id);
        if part.start > self[id].start {
            let before = id;
            id = self.split(before, part.start);
            self.list(before, state);
        }
        if part.end < self[id].end() {
            let after = self.split(id, part.end);
            self.list(after, state);
        }
        id
    }

    /// Makes a taken span free or unmapped, and joins it to its like.
    #[inline]
    pub fn put(&mut self, mut id: SpanId, mut state: State) {
        if let Some(previous) = self[id].previous
            && let Some(joint) = joint_state(self[previous].state, state)
        {
            self.unlist(previous);
            (id, state) = (self.join(previous, id), joint);
        }
        if let Some(next) = self[id].next
            && let Some(joint) = joint_state(state, self[next].state)
        {
            self.unlist(next);
            (id, state) = (self.join(id, next), joint);
        }
        self.list(id, state);
    }

    /// Cuts a taken span in two, and returns the second.
    #[inline]
    pub fn split(&mut self, id: SpanId, at: u64) -> SpanId {
        let whole = self[id];
        let second =
            self.store(Span { start: at, bytes: whole.end() - at, previous: Some(id), ..whole });
        if let Some(next) = whole.next {
            self[next].previous = Some(second);
        }
        (self[id].bytes, self[id].next) = (at - whole.start, Some(second));
        second
    }

    /// Joins a taken span and the taken one after it.
    #[inline]
    pub fn join(&mut self, first: SpanId, second: SpanId) -> SpanId {
        let Span { bytes, next, .. } = self[second];
        if let Some(next) = next {
            self[next].previous = Some(first);
        }
        self[first].bytes += bytes;
        self[first].next = next;
        self.unused.push(second);
        first
    }

    /// Gives all that one lane has freed to another.
    pub fn hand_over(&mut self, from: Lane, to: Lane) {
        for zone in [Zone::Small, Zone::Large] {
            while let Some(entry) =
                self.free.get(from.0 as usize).and_then(|bins| bins[zone as usize].largest())
            {
                self.unlist(entry.span);
                self.put(entry.span, State::Free(to));
            }
        }
    }

    pub fn free_bytes(&self, lane: Lane) -> u64 {
        self.free.get(lane.0 as usize).into_iter().flatten().map(|bins| bins.bytes).sum()
    }

    /// The lanes that hold free spans which work may still touch.
    pub fn busy_lanes(&self) -> Vec<Lane> {
        (1..self.free.len() as u32).map(Lane).filter(|&lane| self.free_bytes(lane) > 0).collect()
    }

    /// A lane's free spans of about `bytes` or more, each zone's smallest first.
    pub fn free_spans(&self, lane: Lane, bytes: u64) -> impl Iterator<Item = SpanId> {
        let zones = self.free.get(lane.0 as usize).into_iter().flatten().rev();
        zones.flat_map(move |bins| bins.from(bytes.max(ALIGNMENT_BYTES))).map(|entry| entry.span)
    }

    pub fn largest_free_bytes(&self) -> u64 {
        self.free
            .iter()
            .flatten()
            .filter_map(Bins::largest)
            .map(|entry| entry.bytes)
            .max()
            .unwrap_or(0)
    }

    /// The runs of addresses that have memory behind them, lowest first.
    pub fn backed_ranges(&self) -> Vec<Range<u64>> {
        let mut spans = self.spans.clone();
        self.unused.iter().for_each(|id| spans[id.0 as usize].state = State::Unmapped);
        spans.retain(|span| span.state != State::Unmapped);
        spans.sort_unstable_by_key(|span| span.start);
        let runs = spans.chunk_by(|a, b| a.end() == b.start && a.next.is_some());
        runs.map(|run| run[0].start..run[run.len() - 1].end()).collect()
    }

    /// Lowest first.
    pub fn unmapped_spans(&self, zone: Zone) -> impl Iterator<Item = SpanId> {
        self.unmapped.values().copied().filter(move |&id| self[id].zone == zone)
    }

    #[inline]
    fn store(&mut self, span: Span) -> SpanId {
        if let Some(id) = self.unused.pop() {
            self[id] = span;
            return id;
        }
        self.spans.push(span);
        SpanId(self.spans.len() as u32 - 1)
    }

    #[inline]
    fn list(&mut self, span: SpanId, state: State) {
        self[span].state = state;
        let Span { start, bytes, zone, .. } = self[span];
        match state {
            State::Free(Lane(lane)) => {
                if self.free.len() <= lane as usize {
                    self.free.resize_with(lane as usize + 1, Default::default);
                }
                self.free[lane as usize][zone as usize].insert(Entry { bytes, start, span });
            }
            State::Unmapped => drop(self.unmapped.insert(start, span)),
            State::Taken => {}
        }
    }

    #[inline]
    fn unlist(&mut self, span: SpanId) {
        let Span { start, bytes, zone, state, .. } = self[span];
        match state {
            State::Free(Lane(lane)) => {
                self.free[lane as usize][zone as usize].remove(Entry { bytes, start, span })
            }
            State::Unmapped => drop(self.unmapped.remove(&start)),
            State::Taken => {}
        }
        self[span].state = State::Taken;
    }
}

/// What two neighbours become if they can be joined. A ready span takes on its neighbour's lane.
#[inline]
fn joint_state(first: State, second: State) -> Option<State> {
    match (first, second) {
        (State::Taken, _) | (_, State::Taken) => None,
        (State::Free(Lane::READY), other @ State::Free(_))
        | (other @ State::Free(_), State::Free(Lane::READY)) => Some(other),
        _ => (first == second).then_some(first),
    }
}
