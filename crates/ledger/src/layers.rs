//! A model's variables, and the user's lines that built its layers.

use std::collections::BTreeSet;

use gpumem_record::{PythonFrameId, Record, Scopes, Variables};

use crate::Map;

const MAX_SCOPES: usize = 20_000;
const MAX_SHAPES: usize = 4096;

#[derive(Debug, Default)]
pub struct Layers {
    scopes: Scopes,
    variables: Map<Box<[u64]>, Variables>,
}

impl Layers {
    /// Notes that a line built the layer with this name scope.
    pub fn add(&mut self, scope: &str, line: Option<PythonFrameId>) {
        if let Some(known) = self.scopes.get_mut(scope) {
            known.take_if(|known| Some(*known) != line);
        } else if self.scopes.len() < MAX_SCOPES {
            self.scopes.insert(scope.into(), line);
        }
    }

    pub fn add_variable(&mut self, shape: &[u64], is_optimizers: bool) {
        if self.variables.len() < MAX_SHAPES || self.variables.contains_key(shape) {
            let new = || Variables { shape: shape.into(), ..Variables::default() };
            let own = self.variables.entry(shape.into()).or_insert_with(new);
            *(if is_optimizers { &mut own.optimizer_count } else { &mut own.weight_count }) += 1;
        }
    }

    pub fn scopes(&self) -> &Scopes {
        &self.scopes
    }

    /// Adds what the record's step traces may need. It has its labels already.
    pub fn export(&self, record: &mut Record) {
        if record.step_traces.is_empty() {
            return;
        }
        record.variables = self.variables.values().cloned().collect();
        let traced = record.step_traces.iter().flat_map(|trace| &trace.tensors);
        let ops = traced.filter_map(|own| record.callsite(own.callsite).stack.tags.op);
        let ops = BTreeSet::from_iter(ops);
        let names = ops.into_iter().flat_map(|op| record.label(op).split('/'));
        // An op's scope may be a layer's name with a number after it.
        let names = names.flat_map(|name| [name, name.rsplit_once('_').map_or(name, |own| own.0)]);
        let known = names.filter_map(|name| self.scopes.get_key_value(name));
        record.scopes = known.map(|(name, &line)| (name.clone(), line)).collect();
    }
}
