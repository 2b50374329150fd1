//! Graphs. Their nodes do nothing, except that a launch takes memory for the allocation nodes. A
//! device's graphs share that memory, and it stays until it is trimmed.

use std::collections::HashMap;

use crate::api::{Error, Out, Outcome, give};
use crate::pools::STEP_BYTES;
use crate::state::{Kind, State, state};

const RESERVED_NOW: i32 = 2;
const ALLOCATION_NODE: i32 = 10;

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
struct AllocationNode {
    properties_and_access: [u64; 13],
    bytes: u64,
    address: u64,
}

/// The start of `CUgraphNodeParams`.
#[repr(C)]
struct Node {
    kind: [i32; 4],
    allocation: AllocationNode,
}

#[derive(Default)]
pub struct Graphs {
    /// What the allocation nodes of each graph, instantiated or not, ask for.
    bytes: HashMap<u64, u64>,
    /// The same, for the capture that is under way.
    pub captured_bytes: u64,
    reserved_bytes: HashMap<usize, u64>,
}

impl State {
    pub fn new_graph(&mut self, bytes: u64) -> u64 {
        let handle = self.new_handle();
        self.graphs.bytes.insert(handle, bytes);
        handle
    }
}

fn add_node(result: Out<u64>, graph: u64, bytes: u64) -> Outcome {
    let mut state = state();
    *state.graphs.bytes.entry(graph).or_default() += bytes;
    give(result, state.new_handle())
}

fn launch(graph: u64) -> Outcome {
    let mut state = state();
    let bytes = *state.graphs.bytes.get(&graph).ok_or(Error::InvalidValue)?;
    let (_, ordinal) = state.current()?;
    let reserved_bytes = *state.graphs.reserved_bytes.entry(ordinal).or_default();
    if let more @ 1.. = bytes.next_multiple_of(STEP_BYTES).saturating_sub(reserved_bytes) {
        state.occupy(Kind::Device(ordinal), more)?;
        state.count_allocation(Kind::Device(ordinal), more);
        state.graphs.reserved_bytes.insert(ordinal, reserved_bytes + more);
    }
    Ok(())
}

api! {
    fn cuGraphCreate(result: Out<u64>) { give(result, state().new_graph(0)) }
    fn cuGraphInstantiateWithFlags(result: Out<u64>, graph: u64) {
        let mut state = state();
        let bytes = *state.graphs.bytes.get(&graph).ok_or(Error::InvalidValue)?;
        give(result, state.new_graph(bytes))
    }
    fn cuGraphDestroy | cuGraphExecDestroy(graph: u64) {
        state().graphs.bytes.remove(&graph).map(drop).ok_or(Error::InvalidValue)
    }
    fn cuGraphLaunch | cuGraphLaunch_ptsz | cuGraphUpload(graph: u64) { launch(graph) }
    fn cuGraphAddMemAllocNode(result: Out<u64>, graph: u64, _after: u64, _count: u64, node: &AllocationNode) {
        add_node(result, graph, node.bytes)
    }
    fn cuGraphAddNode_v2 @ 12030 (result: Out<u64>, graph: u64, _after: u64, _edges: u64, _count: u64, node: &Node) {
        add_node(result, graph, if node.kind[0] == ALLOCATION_NODE { node.allocation.bytes } else { 0 })
    }
    fn cuGraphAddKernelNode_v2 @ 12000 | cuGraphAddMemcpyNode | cuGraphAddMemsetNode | cuGraphAddEmptyNode
        | cuGraphAddChildGraphNode(result: Out<u64>, graph: u64) { add_node(result, graph, 0) }
    fn cuGraphExecKernelNodeSetParams_v2 @ 12000 | cuGraphExecMemcpyNodeSetParams | cuGraphExecMemsetNodeSetParams
        | cuGraphExecChildGraphNodeSetParams | cuGraphKernelNodeSetAttribute | cuGraphNodeSetEnabled() { Ok(()) }
    // Every node passes for a kernel's.
    fn cuGraphNodeGetType(_node: u64, result: Out<i32>) { give(result, 0) }
    fn cuGraphGetNodes | cuGraphGetRootNodes(_graph: u64, _nodes: u64, count: Out<u64>) { give(count, 1) }
    fn cuDeviceGetGraphMemAttribute(device: i32, attribute: i32, result: Out<u64>) {
        let state = state();
        let bytes = state.graphs.reserved_bytes.get(&state.ordinal(device)?).copied().unwrap_or(0);
        if attribute == RESERVED_NOW { give(result, bytes) } else { Err(Error::NotSupported) }
    }
    fn cuDeviceGraphMemTrim(device: i32) {
        let mut state = state();
        let ordinal = state.ordinal(device)?;
        if let Some(bytes @ 1..) = state.graphs.reserved_bytes.remove(&ordinal) {
            state.vacate(Kind::Device(ordinal), bytes);
            state.count_release(Kind::Device(ordinal), bytes);
        }
        Ok(())
    }
}
