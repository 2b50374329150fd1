use gpumem_record::Category::{Activations, Gradients, Weights};
use gpumem_record::{Plan, PythonFrameId, Scopes};

use super::*;

const MIB: u64 = 1 << 20;

fn buffer(op_name: &str, mib: u64, life: Range<usize>) -> Buffer<'_> {
    let (category, scaling) = match op_name {
        "" => (Weights, Scaling::Fixed),
        _ if forward_name(op_name).is_some() => (Gradients, Scaling::InProportion),
        _ => (Activations, Scaling::InProportion),
    };
    let (dtype, shape, bytes) = ("float32", &[][..], mib * MIB);
    Buffer { op_name, dtype, shape, bytes, category, scaling, life, repeats: None, place: None }
}

fn summary(buffers: Vec<Buffer>) -> Plan {
    let built = [("first", 1), ("second", 2)];
    let scopes = Scopes::from(built.map(|(name, line)| (name.into(), Some(PythonFrameId(line)))));
    let definition = &|op: &str| (op == "MatMul").then_some(PythonFrameId(9));
    Step { buffers, batch: Some(10), ..Step::default() }
        .summarise(&Names { scopes: &scopes, definition })
}

fn layers(plan: &Plan) -> Vec<(&str, u64, Option<u32>)> {
    plan.layers.iter().map(|own| (&*own.name, own.bytes / MIB, own.line.map(|id| id.0))).collect()
}

#[test]
fn a_gradient_is_charged_to_the_layer_that_made_its_activation() {
    let plan = summary(vec![
        buffer("", 20, 0..9),
        buffer("model/first/Relu", 100, 1..5),
        buffer("model/second/MatMul", 4, 2..4),
        buffer("gradient_tape/model/second/MatMul", 100, 3..6),
    ]);
    assert_eq!(layers(&plan), [("first", 200, Some(1)), ("second", 4, Some(2))]);
    assert_eq!(plan.bytes_by_category.map(|bytes| bytes / MIB), [20, 0, 100, 104, 0, 0, 0]);
    assert_eq!((plan.mixed_precision_saving, plan.recompute_saving), (92 * MIB, None));
    assert!(plan.bytes_by_batch.contains(&(5, 122 * MIB)));
}

#[test]
fn ops_outside_layers_go_by_the_line_that_defined_them() {
    let plan =
        summary(vec![buffer("MatMul", 5, 0..3), buffer("gradient_tape/MatMul/Mul", 6, 1..3)]);
    assert_eq!(layers(&plan), [("", 11, Some(9))]);
}

#[test]
fn recomputing_saves_what_a_layer_keeps_inside_while_the_peak_is_elsewhere() {
    let plan = summary(vec![
        buffer("model/first/Softmax", 100, 0..7),
        buffer("model/first/Einsum", 10, 1..5),
        buffer("model/second/Softmax", 100, 2..5),
        buffer("model/second/Einsum", 10, 3..5),
        buffer("gradient_tape/model/second/Einsum", 30, 4..5),
        buffer("gradient_tape/model/first/Einsum", 60, 6..7),
    ]);
    assert_eq!(plan.recompute_saving, Some(("first".into(), 80 * MIB)));
}

#[test]
fn holes_that_cannot_join_leave_less_room_than_their_sum() {
    let largest = |weight_at: u64, slab_mib: u64| {
        let weight = Buffer { place: Some((weight_at * MIB, MIB)), ..buffer("", 1, 0..3) };
        let buffers = vec![weight, buffer("a", 100, 1..2)];
        let slabs = Slabs { ranges: &[(0, slab_mib * MIB)], limit_bytes: 1021 * MIB };
        Step { buffers, batch: Some(10), ..Step::default() }.largest_batch_in(&slabs, 102)
    };
    assert_eq!([largest(0, 1021), largest(510, 1021), largest(0, 201)], [100, 50, 80].map(Some));
}

#[test]
fn a_block_of_the_users_is_opened_at_the_lines_of_its_call() {
    let built = ["block", "widen", "attention", "query"];
    let scopes = Scopes::from(built.map(|name| (name.into(), Some(PythonFrameId(1)))));
    let definition = &|op: &str| Some(PythonFrameId(if op.contains("widen") { 5 } else { 6 }));
    let buffers = vec![
        buffer("model/block/widen/Conv", 30, 0..3),
        buffer("model/block/narrow/Conv", 20, 1..3),
        buffer("model/attention/query/Einsum", 10, 2..3),
    ];
    let plan =
        Step { buffers, ..Step::default() }.summarise(&Names { scopes: &scopes, definition });
    let expected = [("widen", 30, Some(5)), ("narrow", 20, Some(6)), ("attention", 10, Some(1))];
    assert_eq!(layers(&plan), expected);
}
