//! The user's lines that defined each op of each graph.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use gpumem_record::{Definition, LabelId, PythonFrameId, Record, Trace};

use crate::Map;

/// The bound on the ops of unfinished graphs, and on those of finished ones.
const MAX_OPS: usize = 100_000;
const MAX_FUNCTIONS_PER_NAME: usize = 16;
const MAX_TRACES: usize = 10_000;
const MAX_LINES: usize = 4;

/// The address of a graph that is being built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GraphId(pub usize);

/// Most ops never allocate, so only a hash of each name is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct NameHash(u64);

#[derive(Clone, Copy, Debug)]
struct Op {
    op_type: LabelId,
    function: Option<LabelId>,
    lines: [Option<PythonFrameId>; MAX_LINES],
}

#[derive(Debug, Default)]
pub struct Definitions {
    building: Map<GraphId, Map<NameHash, Op>>,
    building_ops: usize,
    finished: Map<NameHash, Vec<Op>>,
    finished_ops: usize,
    traces: Map<(LabelId, Option<PythonFrameId>), u64>,
    overflowed: bool,
}

impl NameHash {
    fn of(name: &str) -> Self {
        Self(FixedState::default().hash_one(name))
    }
}

impl Definitions {
    pub fn add(&mut self, graph: GraphId, name: &str, op_type: LabelId, lines: &[PythonFrameId]) {
        if self.building_ops >= MAX_OPS {
            // Graphs that never become functions, as in TensorFlow 1, give no sign of their end.
            (self.building, self.building_ops, self.overflowed) = (Map::default(), 0, true);
        }
        let lines = std::array::from_fn(|index| lines.get(index).copied());
        let op = Op { op_type, function: None, lines };
        let replaced = self.building.entry(graph).or_default().insert(NameHash::of(name), op);
        self.building_ops += usize::from(replaced.is_none());
    }

    /// Files a graph's ops under the function that it became. A retrace replaces the last trace.
    pub fn finish(
        &mut self,
        graph: GraphId,
        function: Option<LabelId>,
        line: Option<PythonFrameId>,
    ) {
        if let Some(key) = function.map(|function| (function, line))
            && (self.traces.len() < MAX_TRACES || self.traces.contains_key(&key))
        {
            *self.traces.entry(key).or_default() += 1;
        }
        for (name, op) in self.building.remove(&graph).unwrap_or_default() {
            self.building_ops -= 1;
            let has_room = self.finished_ops < MAX_OPS;
            if !has_room && !self.finished.contains_key(&name) {
                self.overflowed = true;
                continue;
            }
            let namesakes = self.finished.entry(name).or_default();
            let same = namesakes
                .iter()
                .position(|other| (other.function, other.lines) == (function, op.lines));
            let is_full = !has_room || namesakes.len() >= MAX_FUNCTIONS_PER_NAME;
            match same.or(is_full.then_some(0)) {
                Some(index) => drop(namesakes.remove(index)),
                None => self.finished_ops += 1,
            }
            namesakes.push(Op { function, ..op });
        }
    }

    /// Adds the definitions of the ops that the record's callsites name.
    pub fn export(&self, record: &mut Record) {
        let used: BTreeSet<_> = record.callsites.iter().filter_map(|s| s.stack.tags.op).collect();
        for label in used {
            // Inlining a function puts the name of the call in front of the names of its ops.
            let name = record.label(label);
            let inner_names = name.match_indices('/').map(|(slash, _)| &name[slash + 1..]);
            let ops = [name]
                .into_iter()
                .chain(inner_names)
                .map(|name| self.named(name))
                .find(|ops| !ops.is_empty())
                .unwrap_or_default();
            record.definitions.extend(ops.into_iter().map(|op| Definition {
                op: label,
                op_type: op.op_type,
                function: op.function,
                lines: op.lines.into_iter().flatten().collect(),
            }));
        }
        let traces =
            self.traces.iter().map(|(&(function, line), &count)| Trace { function, line, count });
        record.traces = traces.filter(|trace| trace.count > 1).collect();
        if self.overflowed {
            let gap = "A table was full, so some ops lack the line that defined them.";
            record.coverage.gaps.push(gap.into());
        }
    }

    /// The user's line that defined the ops of this name, if one line defined them all.
    pub fn line_of(&self, name: &str) -> Option<PythonFrameId> {
        let lines = BTreeSet::from_iter(self.named(name).iter().map(|op| op.lines[0]));
        *lines.first().filter(|_| lines.len() == 1)?
    }

    fn named(&self, name: &str) -> Vec<Op> {
        let name = NameHash::of(name);
        let building = || self.building.values().filter_map(|ops| ops.get(&name).copied());
        let finished = self.finished.get(&name).cloned();
        finished.unwrap_or_else(|| building().take(MAX_FUNCTIONS_PER_NAME).collect())
    }
}
