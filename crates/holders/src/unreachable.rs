//! Objects that no name reaches: garbage in cycles, and what only native code refers to.
//!
//! The two are told apart as the collector does it. An object with more references than the other
//! unreached objects account for is held from outside, and so is all that it reaches.

use crate::Map;
use crate::memory::Address;
use crate::python::{Kind, Link, Object};
use crate::roots::{GARBAGE, Seed, UNNAMED};
use crate::step::Step;
use crate::walk::{Stop, Walk};

/// What one unreached object takes in the tables below.
const BYTES_EACH: usize = 128;

pub(crate) fn follow(walk: &mut Walk) -> Result<(), Stop> {
    let objects = unreached(walk)?;
    let count = |object: &Object| object.references.map_or(i64::MAX, i64::from);
    let mut outside: Map<Address, i64> =
        objects.iter().map(|own| (own.address, count(own))).collect();
    let mut links = Vec::new();
    for &object in &objects {
        let mut next = Some(0);
        while let Some(start) = next {
            walk.check_bounds(objects.len() * BYTES_EACH)?;
            next = walk.heap.links(object, false, start, &mut links);
            for link in links.drain(..) {
                if let Link::Object(to, step) = link
                    && let Some(count) = outside.get_mut(&to).filter(|_| step != Step::Temporary)
                {
                    *count -= 1;
                }
            }
        }
    }
    let (held, garbage) = objects.into_iter().partition(|own| outside[&own.address] != 0);
    for (root, objects) in [(UNNAMED, held), (GARBAGE, garbage)] {
        // An instance says more than its dict does, so it goes first.
        let (instances, others): (Vec<_>, Vec<_>) = <Vec<_>>::into_iter(objects)
            .partition(|&own| walk.heap.type_of(own).kind == Kind::Other);
        for objects in [instances, others] {
            let seed = |own: Object| Seed {
                root,
                level: 0,
                link: Link::Object(own.address, Step::Hidden),
            };
            walk.spread(&Vec::from_iter(objects.into_iter().map(seed)))?;
        }
        walk.follow_deferred()?;
    }
    Ok(())
}

fn unreached(walk: &mut Walk) -> Result<Vec<Object>, Stop> {
    let mut objects = Vec::new();
    let mut lists = walk.heap.collected();
    while let Some(address) = lists.next(walk.heap) {
        walk.check_bounds(objects.len() * BYTES_EACH)?;
        if !walk.visited.contains(address) {
            objects.extend(walk.heap.object(address));
        }
    }
    objects.sort_unstable_by_key(|object| object.address);
    objects.dedup_by_key(|object| object.address);
    Ok(objects)
}
