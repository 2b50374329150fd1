//! The pool's pages whose handles the program has asked for. The driver counts none of its references.

use std::collections::BTreeMap;

pub struct ShownPages(BTreeMap<u64, Shown>);

#[derive(Default)]
struct Shown {
    references: u64,
    /// The pool has given the page back.
    is_gone: bool,
}

impl ShownPages {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn contains(&self, page: u64) -> bool {
        self.0.contains_key(&page)
    }

    pub fn retain(&mut self, page: u64) {
        let shown = self.0.entry(page).or_default();
        *shown = Shown { references: shown.references + 1, is_gone: false };
    }

    /// Returns whether it is one of these. NCCL releases once too often when a mapping fails.
    pub fn release(&mut self, page: u64) -> bool {
        self.change(page, |shown| shown.references = shown.references.saturating_sub(1))
    }

    pub fn give_back(&mut self, page: u64) {
        self.change(page, |shown| shown.is_gone = true);
    }

    fn change(&mut self, page: u64, change: impl FnOnce(&mut Shown)) -> bool {
        let Some(shown) = self.0.get_mut(&page) else { return false };
        change(shown);
        if shown.is_gone && shown.references == 0 {
            self.0.remove(&page);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_is_answered_for_until_both_the_pool_and_the_program_are_done_with_it() {
        let mut pages = ShownPages::new();
        [1, 2].into_iter().for_each(|page| pages.retain(page));
        assert!(pages.release(1) && pages.release(1));
        [1, 2].into_iter().for_each(|page| pages.give_back(page));
        assert_eq!([1, 2, 2].map(|page| pages.release(page)), [false, true, false]);
    }
}
