//! The names that a PyTorch module has for the modules inside it.

use crate::Set;
use crate::memory::{Address, Memory};
use crate::python::{Heap, Interpreter, Link};
use crate::step::Step;

const MAX_MODULES: usize = 20_000;
const MAX_NAME_CHARS: u64 = 64;

pub struct Submodule {
    pub address: Address,
    /// The address of its class.
    pub class: Address,
    /// As `named_modules` gives it, which for the root is empty.
    pub name: String,
}

/// The name of a module's class, and then it and all that it contains.
pub fn submodules(
    memory: &dyn Memory,
    interpreter: Interpreter,
    root: Address,
) -> Option<(String, Vec<Submodule>)> {
    let mut heap = Heap::open(memory, interpreter)?;
    let object = heap.object(root)?;
    let (title, class) = (heap.type_of(object).name.clone(), heap.type_of(object).address);
    let mut found = vec![Submodule { address: root, class, name: String::new() }];
    let (mut seen, mut next) = (Set::from_iter([root]), 0);
    while next < found.len().min(MAX_MODULES) {
        let tables = members(&mut heap, found[next].address, true);
        let table = tables.into_iter().find(|own| own.0 == "_modules");
        for (key, address) in table.map(|own| members(&mut heap, own.1, false)).unwrap_or_default()
        {
            let Some(child) = heap.object(address).filter(|_| seen.insert(address)) else {
                continue;
            };
            let name = if next == 0 { key } else { format!("{}.{key}", found[next].name) };
            found.push(Submodule { address, class: heap.type_of(child).address, name });
        }
        next += 1;
    }
    Some((title, found))
}

/// An object's attributes, or the items of a dict whose keys are strings.
fn members(heap: &mut Heap, address: Address, are_attributes: bool) -> Vec<(String, Address)> {
    let (mut links, Some(object)) = (Vec::new(), heap.object(address)) else { return Vec::new() };
    if let Some(dict) = heap.namespace(object).filter(|_| are_attributes) {
        return members(heap, dict, false);
    }
    heap.links(object, false, 0, &mut links);
    let member = |link| match link {
        Link::Object(to, Step::Attribute(key) | Step::Value(key)) => {
            Some((heap.string(key, MAX_NAME_CHARS)?, to))
        }
        _ => None,
    };
    links.into_iter().filter_map(member).collect()
}
