//! The latest search for the holders of each line that grows, and of each space.

use gpumem_record::{HeldBy, Holders, Occasion, PythonFrameId, Record, Search};

const MAX_SEARCHES: usize = 32;
/// A worse result replaces a better one only once the line has grown this many times over.
const OUTGROWN: u64 = 4;

#[derive(Debug, Default)]
pub struct Searches(Vec<Search>);

impl Searches {
    /// A search takes the place of the last one of the same blocks.
    pub fn add(&mut self, mut search: Search) {
        let known = || self.0.iter().flat_map(|own| &own.holders.paths);
        for path in &mut search.holders.paths {
            path.stored_at = known().filter(|own| own.is_same(path)).find_map(|own| own.stored_at);
        }
        let is_earlier = |old: &Search| match (old.occasion, search.occasion) {
            _ if old.space != search.space => false,
            (Occasion::Growth, Occasion::Growth) => old
                .callsites
                .first()
                .is_some_and(|top| search.callsites.iter().any(|own| own.callsite == top.callsite)),
            (old, new) => std::mem::discriminant(&old) == std::mem::discriminant(&new),
        };
        if let Some(at) = self.0.iter().position(is_earlier) {
            if search.occasion == Occasion::Growth && is_worse(&search.holders, &self.0[at].holders)
            {
                return;
            }
            self.0.remove(at);
        }
        if self.0.len() >= MAX_SEARCHES {
            let lightest = (0..self.0.len()).min_by_key(|&at| self.0[at].holders.sought_bytes);
            lightest.map(|at| self.0.remove(at));
        }
        self.0.push(search);
    }

    /// Notes the line at which the container at the end of a path was seen to grow.
    pub fn note_store(&mut self, path: &HeldBy, line: PythonFrameId) {
        let paths = self.0.iter_mut().flat_map(|search| &mut search.holders.paths);
        paths.filter(|own| own.is_same(path)).for_each(|own| own.stored_at = Some(line));
    }

    /// Whether the growth of any of these callsites has been searched for.
    pub fn has_line(&self, callsites: &[(u32, u64)]) -> bool {
        let searches = self.0.iter().filter(|own| own.occasion == Occasion::Growth);
        searches
            .flat_map(|own| own.callsites.first())
            .any(|top| callsites.iter().any(|own| own.0 == top.callsite))
    }

    pub fn knows_store(&self, path: &HeldBy) -> bool {
        let mut paths = self.0.iter().flat_map(|search| &search.holders.paths);
        paths.any(|own| own.is_same(path) && own.stored_at.is_some())
    }

    pub fn export(&self, record: &mut Record) {
        record.searches = self.0.clone();
    }
}

/// A search that ran as the program let go of a container, or that was cut short, names less than
/// one that came before it.
fn is_worse(new: &Holders, old: &Holders) -> bool {
    2 * new.named_bytes() < old.named_bytes()
        && (new.is_cut_short || new.sought_bytes < OUTGROWN * old.sought_bytes)
}

#[cfg(test)]
mod tests {
    use gpumem_record::{Holder, Space};

    use super::*;

    fn search(callsite: u32, sought_bytes: u64, path: &str, bytes: u64) -> Search {
        let paths = vec![HeldBy { path: path.into(), bytes, ..HeldBy::default() }];
        Search {
            occasion: Occasion::Growth,
            space: Space::Host,
            at_ns: 0,
            callsites: vec![Holder { callsite, bytes: sought_bytes, blocks: 1.0 }],
            holders: Holders { sought_bytes, paths, ..Holders::default() },
        }
    }

    fn paths(searches: &Searches) -> Vec<(&str, u64, Option<PythonFrameId>)> {
        let paths = searches.0.iter().flat_map(|own| &own.holders.paths);
        paths.map(|own| (&own.path[..], own.bytes, own.stored_at)).collect()
    }

    #[test]
    fn a_later_search_replaces_that_of_its_line_and_keeps_the_line_that_stores() {
        let (mut searches, line) = (Searches::default(), PythonFrameId(7));
        searches.add(search(1, 100, "history", 100));
        searches.add(search(2, 50, "cache", 50));
        searches.note_store(&search(0, 0, "history", 0).holders.paths[0], line);
        searches.add(search(1, 200, "history", 200));
        assert_eq!(paths(&searches), [("cache", 50, None), ("history", 200, Some(line))]);
    }

    #[test]
    fn a_search_that_names_less_counts_only_after_much_more_growth() {
        let mut searches = Searches::default();
        searches.add(search(1, 100, "history", 100));
        searches.add(search(1, 200, "last", 10));
        assert_eq!(paths(&searches), [("history", 100, None)]);
        searches.add(search(1, 400, "last", 10));
        assert_eq!(paths(&searches), [("last", 10, None)]);
    }
}
