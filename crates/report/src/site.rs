//! A callsite together with what the rest of its record says about it.

use std::collections::BTreeMap;
use std::ops::Deref;

use gpumem_record::{Caller, Callsite, Definition, LabelId, Record, Stage, Tensor};

use crate::blame::{self, Culprit, Frame};
use crate::pipeline::{self, Pipelines};

/// The names of TensorFlow's `DataType`, by value.
const DTYPES: &[&str] = &[
    "invalid",
    "float32",
    "float64",
    "int32",
    "uint8",
    "int16",
    "int8",
    "string",
    "complex64",
    "int64",
    "bool",
    "qint8",
    "quint8",
    "qint32",
    "bfloat16",
    "qint16",
    "quint16",
    "uint16",
    "complex128",
    "float16",
    "resource",
    "variant",
    "uint32",
    "uint64",
    "float8_e5m2",
    "float8_e4m3fn",
];

#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub record: &'a Record,
    callsite: &'a Callsite,
    pub blamed: Option<Frame<'a>>,
    /// The blamed line was not on the allocating thread's stack, nor certain to be waiting for it.
    pub is_inferred: bool,
    pub definition: Option<&'a Definition>,
    /// Ops of this name were defined at several lines.
    pub definition_is_inferred: bool,
    /// The stage of a tf.data pipeline that allocated, and the one that keeps the elements.
    pub made_by: Option<&'a Stage>,
    pub kept_by: Option<&'a Stage>,
}

/// Every callsite of a record, in its order.
pub(crate) fn of<'a>(record: &'a Record) -> Vec<Site<'a>> {
    let mut definitions = BTreeMap::<LabelId, Vec<_>>::new();
    for definition in &record.definitions {
        definitions.entry(definition.op).or_default().push(definition);
    }
    let pipelines = Pipelines::new(record);
    let site = |callsite: &'a Callsite| {
        let namesakes = callsite.stack.tags.op.and_then(|op| definitions.get(&op));
        Site::new(record, callsite, namesakes.map_or(&[], Vec::as_slice), &pipelines)
    };
    record.callsites.iter().map(site).collect()
}

pub(crate) fn dtype_name(tensor: &Tensor) -> String {
    let known = DTYPES.get(tensor.dtype as usize);
    known.map_or_else(|| format!("dtype{}", tensor.dtype), |name| name.to_string())
}

impl<'a> Site<'a> {
    fn new(
        record: &'a Record,
        callsite: &'a Callsite,
        namesakes: &[&'a Definition],
        pipelines: &Pipelines<'a>,
    ) -> Self {
        let tags = callsite.stack.tags;
        let in_pipeline = pipelines.runs(callsite);
        let is_graph_op = in_pipeline || tags.function.is_some() || tags.caller != Caller::Own;
        let of_dataset = |definition: &Definition| pipeline::is_datasets(record, definition);
        let distance = |definition: &Definition| match of_dataset(definition) {
            true if in_pipeline => 0,
            _ if definition.function == tags.function => 1,
            of_dataset => 2 + u8::from(of_dataset),
        };
        let nearest = namesakes.iter().map(|definition| distance(definition)).min();
        let mut definitions = namesakes.to_vec();
        definitions.retain(|definition| is_graph_op && Some(distance(definition)) == nearest);

        let in_pipeline =
            in_pipeline || definitions.iter().any(|definition| of_dataset(definition));
        let place = in_pipeline.then(|| pipelines.place(callsite, &definitions));
        let place = place.unwrap_or_default();
        let definition = place.definition.or(definitions.last().copied());
        let first_line = |definition: &Definition| definition.lines.first().copied();
        let frame = |id| Frame::Python(&record.python_frames[&id]);
        // A graph that no `TFE_Execute` runs, as in a session, has no caller to borrow from.
        let defined = definition.and_then(first_line).filter(|_| callsite.stack.python.is_empty());
        let line = place.line.or(defined);
        Self {
            record,
            callsite,
            blamed: line.map(frame).or_else(|| blame::blamed(record, &callsite.stack)),
            is_inferred: line.is_some()
                || !callsite.stack.python.is_empty()
                    && (tags.caller == Caller::Inferred
                        || in_pipeline && tags.caller != Caller::Own),
            definition,
            definition_is_inferred: definitions
                .iter()
                .any(|other| first_line(other) != definition.and_then(first_line)),
            made_by: place.made_by,
            kept_by: place.kept_by,
        }
    }

    pub fn culprit(&self) -> Culprit<'a> {
        self.blamed.map_or(Culprit::Unknown, Frame::culprit)
    }

    pub fn frames(&self) -> impl Iterator<Item = Frame<'a>> + use<'a> {
        blame::frames(self.record, &self.callsite.stack)
    }

    /// Whether the linker's name of any native frame has one of these parts.
    pub fn passes_through(&self, parts: &[&str]) -> bool {
        let mut names = blame::symbols(self.record, self.callsite);
        names.any(|name| parts.iter().any(|part| name.contains(part)))
    }

    pub fn op(&self) -> Option<&'a str> {
        self.stack.tags.op.map(|op| self.record.label(op))
    }

    pub fn op_type(&self) -> Option<&'a str> {
        self.definition.map(|definition| self.record.label(definition.op_type))
    }

    /// The `tf.function` that was running. A pipeline's threads only happen to run at the same
    /// time.
    pub fn function(&self) -> Option<&'a str> {
        let function = self.stack.tags.function.filter(|_| self.made_by.is_none());
        function.map(|function| self.record.label(function))
    }

    pub fn is_compiled(&self) -> bool {
        self.passes_through(&["XlaLocalLaunch", "XlaRunOp", "XlaComputationLaunch", "_ZN3xla"])
    }

    pub fn defined_at(&self) -> Option<Frame<'a>> {
        Some(Frame::Python(&self.record.python_frames[self.definition?.lines.first()?]))
    }

    /// The most that it held from one period into the next.
    pub fn held_bytes(&self) -> u64 {
        self.history.iter().map(|point| point.low_bytes).max().unwrap_or_default()
    }

    /// The text of a frame's line, if it was looked up.
    pub fn source(&self, frame: Frame) -> Option<&'a str> {
        let (file, line) = frame.place()?;
        self.record.names.source_lines.get(&(file.clone(), line))?.as_deref()
    }

    pub fn callsite(&self) -> &'a Callsite {
        self.callsite
    }
}

impl Deref for Site<'_> {
    type Target = Callsite;

    fn deref(&self) -> &Callsite {
        self.callsite
    }
}
