//! The garbage collector's lists, which hold every container, whether or not anything reaches it.

use super::Heap;
use crate::memory::{Address, WORD, is_pointer};

/// The links lie just before their object.
const LINKS_BYTES: u64 = 16;
/// The collector's state lies within this much of the start of the interpreter's, or in 3.8 of the
/// runtime's. It has moved within releases, so its lists are recognised and not looked up.
const STATE_BYTES: u64 = 12 << 10;

/// A place in the collector's lists. The program changes them meanwhile, so some objects may be
/// missed and others come twice.
pub(crate) struct Collected {
    heads: Vec<Address>,
    /// The lists that are left, each with the direction to follow it in.
    passes: Vec<(Address, u64)>,
    links: Option<Address>,
}

impl Collected {
    pub fn next(&mut self, heap: &mut Heap) -> Option<Address> {
        loop {
            let &(head, direction) = self.passes.last()?;
            let next = heap.neighbour(self.links.unwrap_or(head), direction);
            self.links = next.filter(|next| !self.heads.contains(next));
            if let Some(links) = self.links {
                return Some(links + LINKS_BYTES);
            }
            self.passes.pop();
            // A list that breaks is followed from its other end too.
            self.passes.extend((next != Some(head) && direction == 0).then_some((head, WORD)));
        }
    }
}

impl Heap<'_> {
    pub fn collected(&mut self) -> Collected {
        let start = if self.layout.minor == 8 { self.runtime } else { self.state };
        let places = (0..STATE_BYTES / WORD).map(|index| start + index * WORD);
        let heads: Vec<_> = places.filter(|&place| self.is_list_head(place)).collect();
        Collected { passes: heads.iter().map(|&head| (head, 0)).collect(), heads, links: None }
    }

    /// The low bits of a link are flags.
    fn link(&mut self, place: Address) -> Option<Address> {
        Some(self.reader.word(place)? & !3).filter(|&own| is_pointer(own))
    }

    /// The next links in one direction, if they point back.
    fn neighbour(&mut self, links: Address, direction: u64) -> Option<Address> {
        (0..2).find_map(|_| {
            let next = self.link(links + direction)?;
            let points_back = self.link(next + WORD - direction) == Some(links);
            if !points_back {
                self.reader.forget(links);
                self.reader.forget(next);
            }
            points_back.then_some(next)
        })
    }

    fn is_list_head(&mut self, place: Address) -> bool {
        let leads_to_object = |heap: &mut Self, direction| {
            let next = heap.link(place + direction).filter(|&next| next != place)?;
            let object = heap.object(next + LINKS_BYTES)?;
            let points_back = heap.link(next + WORD - direction)? == place;
            Some(heap.type_of(object).is_collected && points_back)
        };
        self.object(place + LINKS_BYTES).is_none()
            && [0, WORD].into_iter().any(|direction| leads_to_object(self, direction) == Some(true))
    }
}
