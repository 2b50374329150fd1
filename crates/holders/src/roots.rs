//! Where paths begin, and in which order those places are tried.
//!
//! The first path that reaches a block is the one reported. So names that last come before those
//! that pass, and the program's own before its libraries'.

use crate::Set;
use crate::memory::Address;
use crate::python::{Frame, Heap, Kind, Link};
use crate::step::Step;

const MAIN: &str = "__main__";
const MAX_NAME_CHARS: u64 = 200;
const MAX_FILE_CHARS: u64 = 4096;
/// A local counts as this many steps longer than a parameter, since it is often a loop's alias of
/// something that a parameter reaches.
const LOCAL_STEPS: usize = 3;
/// A frame's variables count as longer than all of its caller's, down to this many calls.
const RANKED_CALLS: usize = 8;

pub(crate) enum Root {
    Module {
        name: String,
        is_users: bool,
    },
    Frame {
        function: String,
        is_users: bool,
    },
    /// Objects that only native code refers to.
    Unnamed,
    /// Objects that only refer to each other.
    Garbage,
}

/// A link from a root.
#[derive(Clone, Copy)]
pub(crate) struct Seed {
    pub root: usize,
    /// The number of steps that the path counts as having taken already.
    pub level: usize,
    pub link: Link,
}

#[derive(Default)]
pub(crate) struct Roots {
    pub all: Vec<Root>,
    pub users: Vec<Seed>,
    pub library_frames: Vec<Seed>,
    pub library_modules: Vec<Seed>,
    pub temporaries: Vec<Seed>,
    /// Modules and their dicts, which nearly every function refers to. They are entered as roots only.
    pub closed: Vec<Address>,
    users_modules: Set<String>,
}

pub(crate) const UNNAMED: usize = 0;
pub(crate) const GARBAGE: usize = 1;

impl Roots {
    /// `is_users` says whether a file is the program's own.
    pub fn find(heap: &mut Heap, is_users: &dyn Fn(&str) -> bool) -> Self {
        let mut roots = Self { all: vec![Root::Unnamed, Root::Garbage], ..Self::default() };
        // In this order a frame's alias is newer than the global, and takes only what is newer still.
        roots.add_modules(heap, is_users);
        let stacks = heap.stacks();
        let mut globals = Set::from_iter(roots.closed.iter().copied());
        for stack in stacks {
            let mut calls = [0, 0];
            for frame in stack {
                let is_users = is_users(&frame.file);
                // Code that `exec` or a profiler runs has globals of its own.
                if globals.insert(frame.globals) {
                    roots.add_module(if is_users { MAIN } else { "" }, is_users, frame.globals);
                }
                let calls = &mut calls[usize::from(is_users)];
                let level = (LOCAL_STEPS + 1) * RANKED_CALLS.min(*calls);
                *calls += usize::from(!frame.variables.is_empty());
                roots.add_frame(frame, is_users, level);
            }
        }
        roots.users.sort_by_key(|seed| seed.level);
        roots.library_frames.sort_by_key(|seed| seed.level);
        roots
    }

    fn add_modules(&mut self, heap: &mut Heap, is_users: &dyn Fn(&str) -> bool) -> Option<()> {
        let (modules, mut links, mut next) = (heap.object(heap.modules)?, Vec::new(), Some(0));
        while let Some(start) = next {
            next = heap.links(modules, true, start, &mut links);
        }
        self.closed.push(modules.address);
        let (mut seen, mut libraries) = (Set::default(), Set::<String>::default());
        for link in links {
            let Link::Object(module, Step::Attribute(name)) = link else { continue };
            let module = heap.object(module).filter(|&own| heap.type_of(own).kind == Kind::Module);
            let Some((module, dict)) = module.and_then(|own| Some((own, heap.namespace(own)?)))
            else {
                continue;
            };
            // A module may be listed under several names, as the script is by multiprocessing.
            if seen.insert(dict) {
                let name = heap.string(name, MAX_NAME_CHARS).unwrap_or_default();
                let package = name.split('.').next().unwrap_or_default();
                let file = (!libraries.contains(package)).then(|| heap.look_up(dict, "__file__"));
                let file = file.flatten().and_then(|file| heap.string(file, MAX_FILE_CHARS));
                let is_users = name == MAIN || file.as_ref().is_some_and(|own| is_users(own));
                if file.is_some() && !is_users && name == package {
                    libraries.insert(name.clone());
                }
                self.closed.push(module.address);
                self.add_module(&name, is_users, dict);
            }
        }
        Some(())
    }

    fn add_module(&mut self, name: &str, is_users: bool, dict: Address) {
        let (root, link) = (self.all.len(), Link::Object(dict, Step::Namespace));
        if is_users {
            self.users_modules.insert(name.into());
            self.users.push(Seed { root, level: usize::from(name != MAIN), link });
        } else {
            self.library_modules.push(Seed { root, level: 0, link });
        }
        self.closed.push(dict);
        self.all.push(Root::Module { name: if name == MAIN { "" } else { name }.into(), is_users });
    }

    fn add_frame(&mut self, frame: Frame, is_users: bool, level: usize) {
        let root = self.all.len();
        let seeds = if is_users { &mut self.users } else { &mut self.library_frames };
        for (index, link) in frame.variables.into_iter().enumerate() {
            // A module's variables are one step from its dict.
            let level = 2 + level + if index < frame.parameters { 0 } else { LOCAL_STEPS };
            seeds.extend(link.map(|link| Seed { root, level, link }));
        }
        let temporaries = frame.temporaries.into_iter();
        self.temporaries.extend(temporaries.map(|link| Seed { root, level: 0, link }));
        self.all.push(Root::Frame { function: frame.function, is_users });
    }

    /// Whether a class was defined in one of the program's own modules.
    pub fn is_users_class(&self, heap: &mut Heap, class: Address) -> bool {
        let mut module = || {
            let class = heap.object(class)?;
            let dict = heap.namespace(class)?;
            let name = heap.look_up(dict, "__module__")?;
            heap.string(name, MAX_NAME_CHARS)
        };
        module().is_some_and(|name| self.users_modules.contains(&name))
    }
}
