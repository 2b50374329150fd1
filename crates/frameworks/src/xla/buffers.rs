//! What each of a plan's buffers is, judged by how data flows, and when it lives.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::iter::successors;

use gpumem_ledger::Map;
use gpumem_peak::{Buffer, Scaling, Step, forward_name, outer_scope};
use gpumem_record::Category;

use super::proto::{Allocation, FREE, Hlo, Instruction, SHARE, Shape};

/// How far back a name is looked for.
const MAX_UNNAMED: usize = 8;

/// The instructions of the entry computation, by what they lie between.
struct Flow<'a> {
    entry: Map<u64, &'a Instruction>,
    follows_inputs: BTreeSet<u64>,
    leads_to_gradient: BTreeSet<u64>,
    /// The outermost scopes of the ops that have gradients.
    model_scopes: BTreeSet<&'a str>,
    weight_sizes: BTreeSet<u64>,
}

pub fn step(proto: &Hlo) -> Option<Step<'_>> {
    let (module, assignment) = (&proto.module, &proto.assignment);
    let entry = &module.computations.iter().find(|own| own.id == module.entry_id)?.instructions;
    // The autotuner compiles single ops as modules of their own, whose parameters have no names.
    entry.iter().find(|own| own.opcode == "parameter" && !own.metadata.op_name.is_empty())?;
    let temporaries = assignment
        .allocations
        .iter()
        .filter(|own| !(own.is_parameter || own.is_result || own.is_constant));
    let block = temporaries.max_by_key(|own| own.bytes)?;
    let results = assignment.allocations.iter().filter(|own| own.is_result && !own.is_parameter);

    let mut parameters =
        Vec::from_iter(entry.iter().filter(|own| own.opcode == "parameter").filter_map(|own| {
            let is_it = |found: &&_| is_allocation_of(found, own);
            Some((own, assignment.allocations.iter().find(is_it)?))
        }));
    parameters.sort_by_key(|(own, _)| own.parameter_number);
    // A function's arguments come before its variables, and are not updated.
    let first_side = |own: &Instruction| own.shape.sides.first().copied();
    let batch =
        parameters.first().filter(|(_, own)| !own.is_result).and_then(|(own, _)| first_side(own));
    let inputs = parameters.iter().take_while(|(own, place)| {
        batch.is_some()
            && !place.is_result
            && first_side(own).is_none_or(|side| Some(side) == batch)
    });
    let inputs = BTreeSet::from_iter(inputs.map(|(own, _)| own.id));

    let all = Map::from_iter(
        module.computations.iter().flat_map(|own| &own.instructions).map(|own| (own.id, own)),
    );
    let mut flow = Flow::new(entry, all.values().copied(), inputs.clone());
    let parameters = Vec::from_iter(parameters.into_iter().map(|(own, place)| {
        let category = match () {
            _ if inputs.contains(&own.id) => Category::Inputs,
            _ if place.is_result && !flow.is_models(own) => Category::Optimizer,
            _ => Category::Weights,
        };
        flow.weight_sizes.extend((category == Category::Weights).then(|| own.shape.elements()));
        (category, place.bytes)
    }));

    // A trace names its allocation by a number from before the allocations were merged.
    let offsets = Map::from_iter(block.assigned.iter().map(|own| (own.buffer_id, own.offset)));
    let traces = assignment.traces.iter().filter(|own| {
        own.events.first().is_some_and(|event| offsets.contains_key(&event.buffer_id))
    });
    let trace = traces.max_by_key(|own| own.events.len())?;
    let logical = Map::from_iter(assignment.buffers.iter().map(|own| (own.id, own)));
    // A loop's values share one place under several ids. The newest stands for all, until the last is freed.
    let (mut buffers, mut live) =
        (Vec::<Buffer>::new(), Map::<u64, (usize, BTreeSet<u64>)>::default());
    let mut originals = Map::<_, usize>::default();
    for (now, event) in trace.events.iter().enumerate() {
        let own = logical.get(&event.buffer_id)?;
        // An empty buffer may have any offset.
        let Some(&offset) = offsets.get(&event.buffer_id).filter(|_| own.bytes > 0) else {
            continue;
        };
        let (newest, ids) = live.entry(offset).or_default();
        let was_taken = !ids.is_empty();
        match event.kind {
            FREE => ids.remove(&event.buffer_id),
            SHARE => ids.insert(event.buffer_id),
            _ => {
                ids.clear();
                ids.insert(event.buffer_id)
            }
        };
        if was_taken && (event.kind != FREE || ids.is_empty()) {
            buffers[*newest].life.end = now;
        }
        if event.kind != FREE {
            *newest = buffers.len();
            let instruction = *all.get(&own.defined_at.instruction_id)?;
            let place = &own.defined_at.shape_index;
            let shape = place
                .iter()
                .try_fold(&instruction.shape, |shape, &at| shape.parts.get(at as usize))?;
            let (category, scaling) = flow.judge(instruction, place, shape, batch);
            let original = instruction.name.split_once(".remat").map(|(name, _)| name);
            let repeats = original.and_then(|name| originals.get(&(name, own.bytes)).copied());
            if repeats.is_none() {
                originals.insert((original.unwrap_or(&instruction.name), own.bytes), buffers.len());
            }
            buffers.push(Buffer {
                op_name: flow.op_name(instruction),
                dtype: shape.dtype(),
                shape: &shape.sides,
                bytes: own.bytes,
                category,
                scaling,
                life: now..trace.events.len(),
                repeats,
                place: None,
            });
        }
    }
    Some(Step {
        block_bytes: Some(block.bytes),
        result_bytes: results.map(|own| own.bytes).sum(),
        batch: batch.filter(|&size| size > 0),
        has_gradients: !flow.model_scopes.is_empty(),
        parameters,
        buffers,
    })
}

fn is_allocation_of(allocation: &Allocation, parameter: &Instruction) -> bool {
    allocation.is_parameter && allocation.parameter_number == parameter.parameter_number
}

impl<'a> Flow<'a> {
    fn new(
        entry: &'a [Instruction],
        all: impl Iterator<Item = &'a Instruction>,
        mut follows_inputs: BTreeSet<u64>,
    ) -> Self {
        for own in entry {
            if own.operand_ids.iter().any(|id| follows_inputs.contains(id)) {
                follows_inputs.insert(own.id);
            }
        }
        let model_scopes = BTreeSet::from_iter(
            all.filter_map(|own| forward_name(&own.metadata.op_name)).map(outer_scope),
        );
        let mut leads_to_gradient = BTreeSet::new();
        for own in entry.iter().rev() {
            let name = &own.metadata.op_name;
            // A batch norm's moving averages lead to no gradient, but are updated by the model's ops.
            let is_models = model_scopes.is_empty()
                || forward_name(name).is_some()
                || name.contains('/') && model_scopes.contains(outer_scope(name));
            if is_models || leads_to_gradient.contains(&own.id) {
                leads_to_gradient.extend(own.operand_ids.iter().chain([&own.id]));
            }
        }
        let entry = entry.iter().map(|own| (own.id, own)).collect();
        Self {
            entry,
            follows_inputs,
            leads_to_gradient,
            model_scopes,
            weight_sizes: BTreeSet::new(),
        }
    }

    /// The optimizer's ops and state lead to no gradient. What is inside a loop is taken to.
    fn is_models(&self, own: &Instruction) -> bool {
        self.leads_to_gradient.contains(&own.id) || !self.entry.contains_key(&own.id)
    }

    fn operands(&self, own: &'a Instruction) -> impl Iterator<Item = &'a Instruction> {
        own.operand_ids.iter().filter_map(|id| self.entry.get(id).copied())
    }

    /// What the compiler adds, such as a cast or padding, has no name. It takes its largest operand's.
    fn op_name(&self, own: &'a Instruction) -> &'a str {
        let largest = |own: &&'a Instruction| {
            self.operands(own).min_by_key(|operand| Reverse(operand.shape.elements()))
        };
        let names = successors(Some(own), largest).map(|own| &own.metadata.op_name[..]);
        names.take(MAX_UNNAMED).find(|name| !name.is_empty()).unwrap_or_default()
    }

    fn judge(
        &self,
        own: &'a Instruction,
        place: &[u64],
        shape: &Shape,
        batch: Option<u64>,
    ) -> (Category, Scaling) {
        let is_last_part =
            matches!(place, &[at] if at > 0 && at as usize + 1 == own.shape.parts.len());
        let is_workspace = own.opcode == "custom-call" && is_last_part && shape.sides.len() == 1;
        let follows_inputs =
            self.follows_inputs.contains(&own.id) || !self.entry.contains_key(&own.id);
        let category = match () {
            _ if is_workspace => Category::Workspace,
            _ if forward_name(self.op_name(own)).is_some() => Category::Gradients,
            _ if follows_inputs && self.is_models(own) => Category::Activations,
            _ => Category::Other,
        };
        // A fusion is named after its last op.
        let has_batch = batch
            .is_some_and(|size| shape.elements().is_multiple_of(size) || own.name.contains("pad"));
        let is_like_weight = self.weight_sizes.contains(&shape.elements());
        let scaling = match category {
            Category::Activations if has_batch && self.entry.contains_key(&own.id) => {
                Scaling::InProportion
            }
            _ if is_like_weight && !follows_inputs => Scaling::Fixed,
            // A dropout mask or a loop's empty stack is not computed from the inputs, but has their batch.
            _ if !is_like_weight
                && !is_workspace
                && batch.is_some_and(|size| size > 1 && shape.sides.contains(&size)) =>
            {
                Scaling::InProportion
            }
            _ if is_workspace || is_like_weight || !has_batch || !follows_inputs => Scaling::Either,
            _ => Scaling::InProportion,
        };
        (category, scaling)
    }
}
