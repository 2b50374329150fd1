//! The breadth-first walk from the roots, which notes the first path to each object.

use crate::memory::Address;
use crate::native::{Native, Trail};
use crate::paths::{Credit, Node, NodeId, Paths};
use crate::python::{Heap, Kind, Link, Object};
use crate::roots::{Roots, Seed};
use crate::step::{Field, Step};
use crate::targets::{Pointer, Targets};
use crate::visited::Visited;
use crate::{Bounds, Map};

/// Links are sorted by address in batches, so that reads fall on few pages. A batch takes at most one
/// part in this many of the memory that a search may have.
const BATCH_PART: usize = 12;
/// Deeper objects are all noted as children of their ancestor at this depth.
const MAX_DEPTH: usize = 4096;
const MAX_DEFERRED: usize = 1 << 18;
const CHECK_EVERY: u64 = 256;

/// Why a walk ended before it ran out of objects.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stop {
    Explained,
    Reach,
    Bound,
}

pub(crate) struct Walk<'w, 'm> {
    pub heap: &'w mut Heap<'m>,
    native: &'w mut Native,
    roots: &'w Roots,
    bounds: &'w Bounds<'w>,
    targets: Targets<'w>,
    pub paths: Paths,
    pub visited: Visited,
    pub objects: u64,
    /// The links that lead to the next level.
    batch: Vec<Node>,
    /// Temporaries and pointers into native memory, which may be stale. They wait until no named
    /// reference is left to follow.
    deferred: Option<Vec<Node>>,
    users_classes: Map<Address, bool>,
    level: usize,
    work: u64,
}

impl<'w, 'm> Walk<'w, 'm> {
    pub fn new(
        heap: &'w mut Heap<'m>,
        native: &'w mut Native,
        roots: &'w Roots,
        bounds: &'w Bounds<'w>,
        targets: Targets<'w>,
    ) -> Self {
        let mut paths = Paths::default();
        (0..roots.all.len() as u32)
            .for_each(|at| _ = paths.push(Node::new(0, Step::Root(at.into()), at)));
        let mut visited = Visited::default();
        roots.closed.iter().for_each(|&address| _ = visited.insert(address));
        Self {
            heap,
            native,
            roots,
            bounds,
            targets,
            paths,
            visited,
            objects: 0,
            batch: Vec::new(),
            deferred: Some(Vec::new()),
            users_classes: Map::default(),
            level: 0,
            work: 0,
        }
    }

    /// Walks from the program's modules and from all frames. That is a small part of most heaps.
    pub fn follow_program(&mut self) -> Result<(), Stop> {
        let roots = self.roots;
        self.spread(&roots.users)?;
        self.spread(&roots.library_frames)?;
        self.follow_deferred()
    }

    /// Follows what was put off, and all of its kind that it leads to.
    pub fn follow_deferred(&mut self) -> Result<(), Stop> {
        self.batch.extend(self.deferred.take().into_iter().flatten());
        self.spread(&[])?;
        self.deferred = Some(Vec::new());
        Ok(())
    }

    /// Walks from seeds, which are in the order of their levels, until nothing new is reached.
    pub fn spread(&mut self, mut seeds: &[Seed]) -> Result<(), Stop> {
        let (mut expanded, mut links) = (self.paths.len(), Vec::new());
        self.level = 0;
        while !(seeds.is_empty() && self.batch.is_empty() && expanded == self.paths.len()) {
            while let Some((seed, rest)) =
                seeds.split_first().filter(|own| own.0.level <= self.level)
            {
                self.sow(seed)?;
                seeds = rest;
            }
            self.admit_batch()?;
            let level = expanded..self.paths.len();
            expanded = level.end;
            for node in level {
                self.expand(node as NodeId, &mut links)?;
            }
            if self.targets.are_explained() {
                return Err(Stop::Explained);
            }
            self.level += 1;
        }
        Ok(())
    }

    fn sow(&mut self, seed: &Seed) -> Result<(), Stop> {
        match seed.link {
            // A module's dict is closed to every other link.
            Link::Object(dict, step @ Step::Namespace) => {
                self.add(Node::new(dict, step, seed.root as NodeId)).map(drop)
            }
            link => self.follow(seed.root as NodeId, link),
        }
    }

    /// Counts a piece of work, and says whether a bound has been reached.
    #[inline]
    pub fn check_bounds(&mut self, other_bytes: usize) -> Result<(), Stop> {
        self.work += 1;
        let is_over = self.work.is_multiple_of(CHECK_EVERY) && {
            let bytes = self.paths.len() * size_of::<Node>() + self.visited.bytes() + other_bytes;
            // Sorting a batch takes half as much again.
            let bytes = bytes + self.bounds.most_bytes / BATCH_PART * 3 / 2;
            bytes > self.bounds.most_bytes || (self.bounds.must_stop)()
        };
        if is_over { Err(Stop::Bound) } else { Ok(()) }
    }

    fn expand(&mut self, id: NodeId, links: &mut Vec<Link>) -> Result<(), Stop> {
        self.check_bounds(0)?;
        let (address, step) = (self.paths.node(id).address(), self.paths.node(id).step());
        if let Step::Native(trail) = step {
            self.native.links(self.heap, address, trail, links);
            return links.drain(..).try_for_each(|link| self.follow(id, link));
        }
        let Some(object) = self.heap.object(address) else { return Ok(()) };
        let is_tensor = self.heap.type_of(object).kind == Kind::EagerTensor;
        let mut next = Some(0);
        while let Some(start) = next {
            next = self.heap.links(object, step == Step::Namespace, start, links);
            for link in links.drain(..) {
                if let (Link::Native(handle), true) = (link, is_tensor)
                    && let Some(data) = self.native.eager_data(&mut self.heap.reader, handle)
                {
                    self.follow(id, data)?;
                }
                self.follow(id, link)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn follow(&mut self, from: NodeId, link: Link) -> Result<(), Stop> {
        match link {
            Link::Object(to, _) if self.visited.contains(to) => {}
            // A library's classes are reached from its modules.
            Link::Object(class, Step::Field(Field::Class)) if !self.is_users_class(class) => {}
            Link::Object(to, step @ Step::Temporary) => self.defer(Node::new(to, step, from)),
            Link::Object(to, step) => self.batch.push(Node::new(to, step, from)),
            Link::Storage(start) => self.credit(from, start, Pointer::Owning, false),
            Link::Buffer { data, is_shared } => {
                self.credit(from, data, Pointer::Interior, is_shared)
            }
            Link::Native(to) => {
                // A field of a Python object is zeroed when it is made, so it is never stale.
                self.credit(from, to, Pointer::Bare, false);
                self.defer(Node::new(to, Step::Native(Trail::START), from));
            }
        }
        if size_of_val(&self.batch[..]) >= self.bounds.most_bytes / BATCH_PART {
            self.admit_batch()
        } else {
            self.check_bounds(0)
        }
    }

    fn defer(&mut self, node: Node) {
        match &mut self.deferred {
            Some(deferred) if deferred.len() < MAX_DEFERRED => deferred.push(node),
            Some(_) => self.paths.has_gaps = true,
            None => self.batch.push(node),
        }
    }

    fn is_users_class(&mut self, class: Address) -> bool {
        let known = self.users_classes.entry(class);
        *known.or_insert_with(|| self.roots.is_users_class(self.heap, class))
    }

    #[inline]
    fn credit(&mut self, node: NodeId, address: Address, pointer: Pointer, is_shared: bool) {
        if let Some(claim) = self.targets.claim(&mut self.heap.reader, address, pointer) {
            self.paths.credits.push(Credit { node, claim, is_shared });
        }
    }

    fn admit_batch(&mut self) -> Result<(), Stop> {
        let mut batch = std::mem::take(&mut self.batch);
        // Of two links to one object, the earlier stays first.
        batch.sort_by_key(|node| node.address());
        for mut node in batch.drain(..) {
            self.check_bounds(0)?;
            if self.level > MAX_DEPTH {
                node =
                    Node::new(node.address(), node.step(), self.paths.node(node.parent()).parent());
            }
            if node.step().is_native() {
                self.admit_native(node)?;
            } else if let Some(object) = self.heap.object_or_newer(node.address()) {
                self.admit_object(node, object)?;
            }
        }
        self.batch = batch;
        Ok(())
    }

    fn admit_native(&mut self, node: Node) -> Result<(), Stop> {
        let admitted = self.native.admit(&mut self.heap.reader, node.address(), node.step());
        if let Some((start, trail)) = admitted.filter(|&(start, _)| self.visited.insert(start)) {
            let id = self.add(Node::new(start, Step::Native(trail), node.parent()))?;
            self.credit(id, start, Pointer::Bare, false);
        }
        Ok(())
    }

    #[inline]
    fn admit_object(&mut self, node: Node, object: Object) -> Result<(), Stop> {
        if !self.visited.insert(object.address) {
            return Ok(());
        }
        self.objects += 1;
        let claim = self.targets.claim(&mut self.heap.reader, object.address, Pointer::Owning);
        if claim.is_none() && self.heap.type_of(object).is_leaf {
            return Ok(());
        }
        let node = self.add(node.shared_if(object.references != Some(1)))?;
        self.paths.credits.extend(claim.map(|claim| Credit { node, claim, is_shared: false }));
        Ok(())
    }

    #[inline]
    fn add(&mut self, node: Node) -> Result<NodeId, Stop> {
        self.paths.push(node).ok_or(Stop::Bound)
    }
}
