//! The fields of XLA's `HloProto` that a plan is read from.

use prost::Message;

/// Kinds of [`Event`].
pub const FREE: i32 = 1;
pub const SHARE: i32 = 2;

#[derive(Message)]
pub struct Hlo {
    #[prost(message, required, tag = 1)]
    pub module: Module,
    #[prost(message, required, tag = 3)]
    pub assignment: Assignment,
}

#[derive(Message)]
pub struct Module {
    #[prost(message, repeated, tag = 3)]
    pub computations: Vec<Computation>,
    #[prost(uint64, tag = 6)]
    pub entry_id: u64,
}

/// Its instructions come after their operands.
#[derive(Message)]
pub struct Computation {
    #[prost(message, repeated, tag = 2)]
    pub instructions: Vec<Instruction>,
    #[prost(uint64, tag = 5)]
    pub id: u64,
}

#[derive(Message)]
pub struct Instruction {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub opcode: String,
    #[prost(message, required, tag = 3)]
    pub shape: Shape,
    #[prost(message, required, tag = 7)]
    pub metadata: Metadata,
    #[prost(uint64, tag = 9)]
    pub parameter_number: u64,
    #[prost(uint64, tag = 35)]
    pub id: u64,
    #[prost(uint64, repeated, tag = 36)]
    pub operand_ids: Vec<u64>,
}

#[derive(Message)]
pub struct Shape {
    #[prost(int32, tag = 2)]
    pub element_type: i32,
    #[prost(uint64, repeated, tag = 3)]
    pub sides: Vec<u64>,
    #[prost(message, repeated, tag = 4)]
    pub parts: Vec<Shape>,
}

#[derive(Message)]
pub struct Metadata {
    #[prost(string, tag = 2)]
    pub op_name: String,
}

#[derive(Message)]
pub struct Assignment {
    #[prost(message, repeated, tag = 1)]
    pub buffers: Vec<Buffer>,
    #[prost(message, repeated, tag = 3)]
    pub allocations: Vec<Allocation>,
    #[prost(message, repeated, tag = 4)]
    pub traces: Vec<Trace>,
}

#[derive(Message)]
pub struct Buffer {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub bytes: u64,
    #[prost(message, required, tag = 3)]
    pub defined_at: Location,
}

#[derive(Message)]
pub struct Location {
    #[prost(uint64, repeated, tag = 3)]
    pub shape_index: Vec<u64>,
    #[prost(uint64, tag = 4)]
    pub instruction_id: u64,
}

#[derive(Message)]
pub struct Allocation {
    #[prost(uint64, tag = 2)]
    pub bytes: u64,
    #[prost(bool, tag = 5)]
    pub is_parameter: bool,
    #[prost(uint64, tag = 6)]
    pub parameter_number: u64,
    #[prost(bool, tag = 7)]
    pub is_result: bool,
    #[prost(message, repeated, tag = 9)]
    pub assigned: Vec<Assigned>,
    #[prost(bool, tag = 12)]
    pub is_constant: bool,
}

#[derive(Message)]
pub struct Assigned {
    #[prost(uint64, tag = 1)]
    pub buffer_id: u64,
    #[prost(uint64, tag = 2)]
    pub offset: u64,
}

/// The births and deaths of one allocation's buffers, in the order in which they happen.
#[derive(Message)]
pub struct Trace {
    #[prost(message, repeated, tag = 1)]
    pub events: Vec<Event>,
}

/// A buffer is born, is freed, or is born in the place of another.
#[derive(Message)]
pub struct Event {
    #[prost(int32, tag = 1)]
    pub kind: i32,
    #[prost(uint64, tag = 2)]
    pub buffer_id: u64,
}

impl Shape {
    pub fn elements(&self) -> u64 {
        self.sides.iter().copied().fold(1, u64::saturating_mul)
    }

    pub fn dtype(&self) -> &'static str {
        dtype_name(self.element_type)
    }
}

/// By `PrimitiveType`, in TensorFlow's words. It is empty for the rare ones.
pub(crate) fn dtype_name(primitive_type: i32) -> &'static str {
    const NAMES: [&str; 17] = [
        "",
        "bool",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "float16",
        "float32",
        "float64",
        "",
        "",
        "complex64",
        "bfloat16",
    ];
    NAMES.get(primitive_type as usize).copied().unwrap_or_default()
}
