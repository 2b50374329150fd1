//! Writes the way to a holder as a Python programmer would.
//!
//! Names come from the program, and keys are its data. A key is shown only if it is a short
//! identifier or a number.

use gpumem_record::{HeldBy, Shape};

use crate::memory::Address;
use crate::paths::{NodeId, Paths};
use crate::python::{Heap, Kind, Object, Watch};
use crate::roots::{Root, Roots};
use crate::step::{Field, Step};
use crate::tree::Gathering;

const MAX_KEY_CHARS: u64 = 24;
const MAX_NAME_CHARS: u64 = 64;
const UNNAMED: &str = "<...>";

pub(crate) struct Described {
    pub held_by: HeldBy,
    /// The objects that the path ends at.
    pub objects: Vec<Address>,
    /// The containers inside those, if the path ends short of them.
    pub containers: Vec<Address>,
    pub watch: Option<Watch>,
}

/// One step of a path.
struct Hop {
    /// `None` for a root or for native memory.
    owner: Option<Object>,
    step: Step,
    /// It stands for several items of the owner.
    is_wildcard: bool,
    nodes: Vec<NodeId>,
}

pub(crate) struct Writer<'w, 'm> {
    pub heap: &'w mut Heap<'m>,
    pub roots: &'w Roots,
    pub paths: &'w Paths,
}

impl Writer<'_, '_> {
    /// `None` if no name leads to it, or if it is gone.
    pub fn describe(&mut self, gathering: &Gathering) -> Option<Described> {
        let (root, mut hops) = self.hops(&gathering.nodes);
        let (mut path, function, is_users) = match &self.roots.all[root as usize] {
            Root::Module { name, is_users } => (name.clone(), None, *is_users),
            Root::Frame { function, is_users } => {
                (String::new(), Some(function.clone()), *is_users)
            }
            Root::Unnamed | Root::Garbage => return None,
        };
        let inner = self.object(gathering.nodes[0])?;
        let all = [&gathering.nodes[..], &gathering.aliases].concat();
        let lengths: Vec<_> = all.iter().map(|&node| self.length(node)).collect();
        let mut length = lengths.into_iter().flatten().reduce(u64::saturating_add);

        let all_hops = hops.len();
        hops.truncate(self.telling_hops(&hops, is_users || function.is_some()));
        let is_inside = hops.len() < all_hops;
        // An instance's dict is the instance, to a programmer.
        if hops.len() > 1 && hops.last()?.step == Step::Namespace {
            hops.pop();
        }
        let nodes = &hops.last()?.nodes;
        let outer = self.object(nodes[0])?;
        let mut variable = None;
        for index in 0..hops.len() {
            self.write(&hops[..=index], &mut path);
            variable = self.variable(&hops[..=index]).or(variable);
        }
        let shape = match &gathering.chain {
            Some(chain) if !is_inside => {
                let links = chain.pattern.iter().map(|&node| self.hop(vec![node]));
                let (links, mut pattern): (Vec<_>, _) = (links.collect(), String::from("_"));
                (0..links.len()).for_each(|index| self.write(&links[..=index], &mut pattern));
                path += &format!("({})*", &pattern[1..]);
                length = Some(chain.links);
                Shape::Chain
            }
            _ if nodes.len() > 1 => Shape::Siblings((nodes.len() + gathering.aliases.len()) as u64),
            _ => Shape::Single,
        };
        if path.is_empty() {
            path += "globals()";
        }
        path.extend(variable.map(|name| format!("  # {name}")));
        let type_name =
            self.heap.type_of(outer).name.chars().take(MAX_NAME_CHARS as usize).collect();
        Some(Described {
            held_by: HeldBy {
                path,
                function,
                is_users: is_users && !is_inside,
                type_name,
                length,
                shape,
                bytes: gathering.bytes,
                is_through_graph: 2 * self.bytes_in_graph(gathering) > gathering.bytes,
                ..HeldBy::default()
            },
            objects: self.addresses(nodes),
            containers: self.addresses(&all),
            watch: self.heap.watch(inner),
        })
    }

    fn bytes_in_graph(&self, gathering: &Gathering) -> u64 {
        let credits = gathering.credits.iter().map(|&index| &self.paths.credits[index]);
        let is_in_graph = |step| matches!(step, Step::Native(trail) if trail.is_in_graph());
        let saved = credits.filter(|credit| is_in_graph(self.paths.node(credit.node).step()));
        saved.map(|credit| credit.claim.bytes).sum()
    }

    fn addresses(&self, nodes: &[NodeId]) -> Vec<Address> {
        nodes.iter().map(|&node| self.paths.node(node).address()).collect()
    }

    fn object(&mut self, node: NodeId) -> Option<Object> {
        let node = self.paths.node(node);
        self.heap.object(node.address()).filter(|_| !node.step().is_native())
    }

    fn length(&mut self, node: NodeId) -> Option<u64> {
        self.object(node).and_then(|object| self.heap.length(object))
    }

    fn hop(&mut self, nodes: Vec<NodeId>) -> Hop {
        let (paths, first) = (self.paths, self.paths.node(nodes[0]));
        let is_wildcard = nodes.iter().any(|&own| paths.node(own).step() != first.step());
        Hop { owner: self.object(first.parent()), step: first.step(), is_wildcard, nodes }
    }

    /// The root above some siblings, and the steps down from it.
    fn hops(&mut self, nodes: &[NodeId]) -> (NodeId, Vec<Hop>) {
        let (mut hops, mut nodes) = (Vec::new(), nodes.to_vec());
        while !matches!(self.paths.node(nodes[0]).step(), Step::Root(_)) {
            let mut seen = crate::Set::default();
            let parents = nodes.iter().map(|&node| self.paths.node(node).parent());
            let parents = parents.filter(|&parent| seen.insert(parent)).collect();
            hops.push(self.hop(std::mem::replace(&mut nodes, parents)));
        }
        hops.reverse();
        (nodes[0], hops)
    }

    /// A path ends where it enters an object's private parts, unless it comes out again at an
    /// object of the program's own. A path from a library's module is private all along.
    fn telling_hops(&mut self, hops: &[Hop], hides_private: bool) -> usize {
        let (mut end, mut instance) = (None, None);
        for (index, hop) in hops.iter().enumerate() {
            // The owner of an attribute is the instance above the dict, where there is a dict.
            let after_namespace = index > 0 && hops[index - 1].step == Step::Namespace;
            instance = if after_namespace { instance } else { hop.owner };
            let class = instance
                .map(|own| self.heap.type_of(own))
                .map(|own| (own.address, own.is_heap_type, own.kind));
            let is_class_of_users =
                class.is_some_and(|(class, ..)| self.roots.is_users_class(self.heap, class));
            let is_library_instance = !is_class_of_users
                && class.is_some_and(|(_, is_heap_type, kind)| is_heap_type && kind != Kind::Class);
            let is_private = hides_private
                && is_library_instance
                && self
                    .name(hop.step)
                    .is_some_and(|name| name.starts_with('_') && !name.ends_with("__"));
            end = end.filter(|_| !is_class_of_users);
            // What a loop's `enumerate` or `zip` wraps says more than it does.
            let is_wrapped = hops[0].step == Step::Temporary && class.is_some_and(|own| !own.1);
            if is_private || hop.step == Step::Hidden && !is_wrapped || hop.step.is_native() {
                end = end.or(Some(index));
            }
        }
        end.unwrap_or(hops.len())
    }

    fn identifier(&mut self, string: Address, most_chars: u64) -> Option<String> {
        self.heap.string(string, most_chars).filter(|text| is_identifier(text))
    }

    fn name(&mut self, step: Step) -> Option<String> {
        match step {
            Step::Attribute(name) | Step::Local(name) => self.identifier(name, MAX_NAME_CHARS),
            Step::Member(name) => {
                self.heap.reader.c_string(name, MAX_NAME_CHARS).filter(|own| is_identifier(own))
            }
            Step::Field(field) => Some(field.name().into()),
            _ => None,
        }
    }

    /// Adds the last of `hops`.
    fn write(&mut self, hops: &[Hop], path: &mut String) {
        let Some((hop, before)) = hops.split_last() else { return };
        let (previous, dot) =
            (before.last().map(|own| own.step), if path.is_empty() { "" } else { "." });
        let name = self.name(hop.step).unwrap_or(UNNAMED.into());
        let frame = match hop.owner.map(|owner| self.heap.type_of(owner).kind) {
            Some(Kind::Generator) => ".gi_frame",
            Some(Kind::Coroutine) => ".cr_frame",
            Some(Kind::AsyncGenerator) => ".ag_frame",
            _ => "",
        };
        *path += &match hop.step {
            Step::Index(_) | Step::Value(_) | Step::Element if hop.is_wildcard => "[*]".into(),
            Step::Namespace => frame.into(),
            // A comprehension's iterator is a variable with no name.
            Step::Local(_) if name == UNNAMED => format!("{frame}{dot}<temporary>"),
            Step::Local(_) if hop.owner.is_some() => format!("{frame}.f_locals['{name}']"),
            // A variable that an inner function shares lies in a cell.
            Step::Field(Field::CellContents) if matches!(previous, Some(Step::Local(_))) => {
                String::new()
            }
            Step::Attribute(_) | Step::Member(_) | Step::Field(_) | Step::Local(_) => {
                format!("{dot}{name}")
            }
            Step::Index(index) => format!("[{index}]"),
            Step::Value(key) => match (self.heap.integer(key), self.identifier(key, MAX_KEY_CHARS))
            {
                (Some(number), _) => format!("[{number}]"),
                (_, Some(name)) => format!("['{name}']"),
                _ => "[...]".into(),
            },
            Step::Element => ".<item>".into(),
            Step::Temporary => format!("{frame}{dot}<temporary>"),
            _ if path.ends_with('>') => String::new(),
            _ => format!("{dot}{UNNAMED}"),
        };
    }

    /// The name of the closure's variable or the parameter that the last of `hops` picks by position.
    fn variable(&mut self, hops: &[Hop]) -> Option<String> {
        let [
            ..,
            to_tuple,
            Hop { owner: Some(tuple), step: Step::Index(index), is_wildcard: false, .. },
        ] = hops
        else {
            return None;
        };
        let function =
            to_tuple.owner.filter(|&own| self.heap.type_of(own).kind == Kind::Function)?;
        let from_end = self.heap.length(*tuple)?.checked_sub(index + 1)?;
        let name = match self.name(to_tuple.step)?.as_str() {
            "__closure__" => self.heap.free_variable(function.address, from_end),
            "__defaults__" => self.heap.parameter(function.address, from_end),
            _ => None,
        };
        self.identifier(name?, MAX_NAME_CHARS)
    }
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_numeric())
        && text.chars().all(|own| own.is_alphanumeric() || own == '_')
}
