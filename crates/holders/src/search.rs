//! One search, from blocks to the holders of each group.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpumem_record::{Holders, Unnamed};

use crate::describe::{Described, Writer};
use crate::memory::{Address, Memory};
use crate::native::Native;
use crate::paths::{NodeId, Paths};
use crate::python::{Heap, Interpreter, Watch};
use crate::roots::{GARBAGE, Root, Roots, UNNAMED};
use crate::targets::{Block, Claim, Targets};
use crate::tree::Tree;
use crate::walk::{Stop, Walk};
use crate::{Set, unreachable};

const MAX_HOLDERS: usize = 10;
/// A part that is this much of a whole stands for it.
const MOST: f64 = 0.75;
/// So many more walks look for second paths to the same bytes.
const MAX_SECOND_WALKS: usize = 4;
/// Fewer blocks than this may be unreached only because native code is still filling them.
const FEWEST_NATIVE_BLOCKS: usize = 3;

/// A search ends at a bound, and then reports what it has.
pub struct Bounds<'a> {
    /// For its list of the objects that it has passed.
    pub most_bytes: usize,
    /// It is asked every few microseconds of work.
    pub must_stop: &'a dyn Fn() -> bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// The program's modules and all frames, which is quick.
    Program,
    /// Also libraries' modules, and the objects that no name reaches.
    Everything,
}

pub struct Request<'a> {
    pub memory: &'a dyn Memory,
    pub interpreter: Interpreter,
    pub heap_is_glibcs: bool,
    /// Whether a Python file is the program's own.
    pub is_users: &'a dyn Fn(&str) -> bool,
    /// In the order of their addresses.
    pub blocks: &'a [Block],
    pub groups: usize,
    /// Which of the blocks are still allocated. It is asked after the walk, since a block that was
    /// freed meanwhile has no holder, and its address may be another's.
    pub still_live: &'a dyn Fn() -> Vec<bool>,
    /// A holder has at least this share of its group.
    pub least_share: f64,
    /// Each group is what one line has gained.
    pub is_growth: bool,
    pub reach: Reach,
    pub bounds: Bounds<'a>,
}

pub struct Outcome {
    /// One for each group.
    pub groups: Vec<Found>,
    /// How many Python objects were passed.
    pub objects: u64,
    /// A search that reached everything might find much that this did not.
    pub is_partial: bool,
}

#[derive(Default)]
pub struct Found {
    pub holders: Holders,
    /// For each path, the container whose growth would show the line that stores.
    pub watches: Vec<Option<Watch>>,
}

/// The interpreter is not running, cannot be read, or is not laid out as its version should be.
#[derive(Debug)]
pub struct Unreadable;

struct Holder {
    described: Described,
    claims: Vec<Claim>,
    shared_bytes: u64,
}

struct Search<'a> {
    request: &'a Request<'a>,
    heap: Heap<'a>,
    native: Native,
    roots: Roots,
    objects: u64,
    second_walks: usize,
    is_partial: bool,
}

pub fn search(request: &Request) -> Result<Outcome, Unreadable> {
    let mut heap = Heap::open(request.memory, request.interpreter).ok_or(Unreadable)?;
    let (roots, native) =
        (Roots::find(&mut heap, request.is_users), Native::new(request.heap_is_glibcs));
    let mut search =
        Search { request, heap, native, roots, objects: 0, second_walks: 0, is_partial: false };
    let (paths, stop) = search.walk(search.targets(), &[], |walk, roots| {
        walk.follow_program()?;
        if request.reach == Reach::Program {
            return Err(Stop::Reach);
        }
        walk.spread(&roots.library_modules)?;
        walk.spread(&roots.temporaries)?;
        walk.follow_deferred()?;
        unreachable::follow(walk)
    });
    let is_live = (request.still_live)();
    let groups = (0..request.groups).map(|group| search.summarise(&paths, stop, group, &is_live));
    let groups: Vec<_> = groups.collect();
    drop(paths);
    let groups =
        groups.into_iter().map(|(totals, holders)| search.with_second_paths(totals, holders));
    let groups: Vec<_> = groups.collect();
    let is_open =
        |own: &Found| (own.holders.named_bytes() as f64) < MOST * own.holders.sought_bytes as f64;
    let is_partial = search.is_partial || stop == Some(Stop::Reach) && groups.iter().any(is_open);
    Ok(Outcome { groups, objects: search.objects, is_partial })
}

impl<'a> Search<'a> {
    fn targets(&self) -> Targets<'a> {
        Targets::new(self.request.blocks, self.request.groups, self.heap.layout)
    }

    /// Walks as if the objects in `cut` were empty.
    fn walk(
        &mut self,
        targets: Targets,
        cut: &[Address],
        stages: impl FnOnce(&mut Walk, &Roots) -> Result<(), Stop>,
    ) -> (Paths, Option<Stop>) {
        let Self { request, heap, native, roots, .. } = self;
        let mut walk = Walk::new(heap, native, roots, &request.bounds, targets);
        cut.iter().for_each(|&address| _ = walk.visited.insert(address));
        let stop = stages(&mut walk, roots).err();
        self.objects += walk.objects;
        (walk.paths, stop)
    }

    fn summarise(
        &mut self,
        paths: &Paths,
        stop: Option<Stop>,
        group: usize,
        is_live: &[bool],
    ) -> (Holders, Vec<Holder>) {
        let (blocks, layout) = (self.request.blocks, self.heap.layout);
        let counts = |block: usize| blocks[block].group == group && is_live[block];
        let credits =
            || (0..paths.credits.len()).filter(|&at| counts(paths.credits[at].claim.block));
        let reached: Set<_> = credits().map(|at| paths.credits[at].claim.block).collect();
        let own = (0..blocks.len())
            .filter(|&at| counts(at) && (reached.contains(&at) || !blocks[at].is_newest));
        let mut sought_bytes = own.clone().map(|at| blocks[at].weight).sum();
        // The unexplained part of an arena is free space, or objects that were missed.
        let native = own.filter(|at| !reached.contains(at) && !blocks[*at].is_arena(layout));
        let is_complete = stop.is_none() && !paths.has_gaps && self.request.heap_is_glibcs;
        let is_native = is_complete && native.clone().count() >= FEWEST_NATIVE_BLOCKS;

        let least_bytes = (self.request.least_share * sought_bytes as f64) as u64;
        let tree = Tree::new(paths, credits(), least_bytes);
        let mut holders = self.holders(paths, &tree, least_bytes);
        // Beside a container that grows, a variable has the block that will be stored next.
        if self.request.is_growth {
            let is_passing = |own: &mut Holder| {
                let (bytes, largest) =
                    (own.described.held_by.bytes, own.claims.iter().map(|own| own.bytes).max());
                2 * bytes <= sought_bytes && largest.unwrap_or(0) as f64 >= MOST * bytes as f64
            };
            let passing = holders.extract_if(.., is_passing).map(|own| own.described.held_by.bytes);
            sought_bytes -= passing.sum::<u64>();
        }
        let totals = Holders {
            sought_bytes,
            paths: Vec::new(),
            garbage: self.unnamed(&tree, GARBAGE),
            unnamed: self.unnamed(&tree, UNNAMED),
            native_bytes: native.filter(|_| is_native).map(|at| blocks[at].weight).sum(),
            is_cut_short: stop == Some(Stop::Bound),
        };
        (totals, holders)
    }

    /// What lies under a root with no name, and the type that has most of it.
    fn unnamed(&mut self, tree: &Tree, root: usize) -> Option<Unnamed> {
        let mut by_type = BTreeMap::<_, u64>::new();
        for &child in tree.children(root as NodeId) {
            if let Some(object) = tree.object(&mut self.heap, child) {
                *by_type.entry(self.heap.type_of(object).name.clone()).or_default() +=
                    tree.bytes(&[child]);
            }
        }
        let (type_name, _) = by_type.into_iter().max_by_key(|&(_, bytes)| bytes)?;
        Some(Unnamed { type_name, bytes: tree.bytes(&[root as NodeId]) })
    }

    /// Heaviest first.
    fn holders(&mut self, paths: &Paths, tree: &Tree, least_bytes: u64) -> Vec<Holder> {
        // Threads that run the same function are siblings.
        let mut scopes = BTreeMap::<_, Vec<_>>::new();
        for (node, root) in (0..).zip(&self.roots.all).filter(|&(node, _)| tree.bytes(&[node]) > 0)
        {
            match root {
                Root::Frame { function, .. } => {
                    scopes.entry((Some(function), 0)).or_default().push(node)
                }
                Root::Module { .. } => scopes.entry((None, node)).or_default().push(node),
                Root::Unnamed | Root::Garbage => {}
            }
        }
        let gatherings =
            scopes.into_values().flat_map(|nodes| tree.gatherings(&mut self.heap, nodes, 0));
        let mut gatherings: Vec<_> = gatherings.collect();
        gatherings.sort_by_key(|gathering| Reverse(gathering.bytes));
        tree.join_aliases(&mut self.heap, &mut gatherings);

        let mut writer = Writer { heap: &mut self.heap, roots: &self.roots, paths };
        let mut holders = Vec::<Holder>::new();
        for gathering in gatherings {
            let Some(described) = writer.describe(&gathering) else { continue };
            let claims = gathering.credits.iter().map(|&at| paths.credits[at].claim);
            match holders.iter_mut().find(|own| own.described.objects[0] == described.objects[0]) {
                Some(same) => {
                    same.described.held_by.bytes += gathering.bytes;
                    same.shared_bytes += gathering.shared_bytes;
                    same.claims.extend(claims);
                }
                None => holders.push(Holder {
                    described,
                    claims: claims.collect(),
                    shared_bytes: gathering.shared_bytes,
                }),
            }
        }
        holders.retain(|holder| holder.described.held_by.bytes >= least_bytes);
        holders.sort_by_key(|holder| Reverse(holder.described.held_by.bytes));
        holders.truncate(MAX_HOLDERS);
        holders
    }

    /// Lists each holder, and after it the others that would still keep its bytes if it were emptied.
    fn with_second_paths(&mut self, totals: Holders, holders: Vec<Holder>) -> Found {
        let mut found = Found { holders: totals, watches: Vec::new() };
        for holder in holders {
            let (first, bytes) = (found.watches.len() as u32, holder.described.held_by.bytes);
            // A library's object shares its parts within itself, which is no sign of a second path.
            let in_libraries = holder.described.held_by.is_users;
            let (mut cut, mut next) = (Vec::new(), Some(holder.described));
            while let Some(Described { mut held_by, objects, containers, watch }) = next.take() {
                // A library's function has what the program passed it only until it returns.
                let is_argument = in_libraries && !held_by.is_users && held_by.function.is_some();
                if !is_argument {
                    held_by.same_bytes_as = (!cut.is_empty()).then_some(first);
                    found.holders.paths.push(held_by);
                    found.watches.push(watch);
                }
                cut.extend(objects.into_iter().chain(containers));
                // Where every reference count is one, there is no other path.
                if 2 * holder.shared_bytes >= bytes && self.second_walks < MAX_SECOND_WALKS {
                    next = self.second_path(&holder.claims, &cut, bytes.div_ceil(2), in_libraries);
                }
            }
        }
        found
    }

    fn second_path(
        &mut self,
        claims: &[Claim],
        cut: &[Address],
        least_bytes: u64,
        in_libraries: bool,
    ) -> Option<Described> {
        self.second_walks += 1;
        let is_all = self.request.reach == Reach::Everything;
        let targets = self.targets().only(claims.iter().copied());
        let (paths, stop) = self.walk(targets, cut, |walk, roots| {
            walk.follow_program()?;
            walk.spread(if in_libraries && is_all { &roots.library_modules } else { &[] })
        });
        self.is_partial |= in_libraries && !is_all && stop.is_none();
        let tree = Tree::new(&paths, 0..paths.credits.len(), least_bytes);
        self.holders(&paths, &tree, least_bytes).into_iter().next().map(|holder| holder.described)
    }
}
