//! A callsite together with what the rest of its record says about it.

use std::collections::BTreeMap;
use std::ops::Deref;

use gpumem_record::{
    Caller, Callsite, Definition, FrameworkId, Kind, LabelId, PythonFrame, PythonFrameId, Record,
    Scopes, Stage, Tensor,
};

use crate::blame::{self, Culprit, Frame};
use crate::files::FileNames;
use crate::growth::MIN_REPEATS;
use crate::pipeline::{self, Pipelines};
use crate::purpose::Purpose;

#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub record: &'a Record,
    callsite: &'a Callsite,
    /// Its place among the record's callsites.
    pub index: u32,
    pub blamed: Option<Frame<'a>>,
    /// The blamed line was not on the allocating thread's stack, nor certain to be waiting for it.
    pub is_inferred: bool,
    pub definition: Option<&'a Definition>,
    /// Ops of this name were defined at several lines.
    pub definition_is_inferred: bool,
    /// The stage of a tf.data pipeline that allocated, and the one that keeps the elements.
    pub made_by: Option<&'a Stage>,
    pub kept_by: Option<&'a Stage>,
    /// The shortest name of the blamed line's file, if it is Python's.
    pub file: Option<&'a [u8]>,
    /// Its part of the finding that it is listed in.
    pub bytes: u64,
}

/// Every callsite of a record, in its order.
pub(crate) fn of<'a>(record: &'a Record, files: &FileNames<'a>) -> Vec<Site<'a>> {
    let mut definitions = BTreeMap::<LabelId, Vec<_>>::new();
    for definition in &record.definitions {
        definitions.entry(definition.op).or_default().push(definition);
    }
    let pipelines = Pipelines::new(record);
    let extensions = record.graph_extensions.iter().filter(|own| own.count >= MIN_REPEATS as u64);
    let extension = extensions.max_by_key(|own| (own.count, own.line));
    let site = |(index, callsite): (u32, &'a Callsite)| {
        let namesakes = callsite.stack.tags.op.and_then(|op| definitions.get(&op));
        let mut site = Site::new(record, index, namesakes.map_or(&[], Vec::as_slice), &pipelines);
        // A session compiles its graph again whenever that has gained ops.
        if let Some(extension) = extension.filter(|_| site.is_sessions_own()) {
            site.blamed = Some(Frame::Python(&record.python_frames[&extension.line]));
            site.is_inferred = true;
        }
        if let Some(Frame::Python(frame)) = site.blamed {
            site.file = Some(files.get(&frame.file));
        }
        site
    };
    (0..).zip(&record.callsites).map(site).collect()
}

/// Whether it may be a slab of an allocator that was not recognised. Any line may be what fills one.
pub(crate) fn is_opaque(record: &Record, callsite: &Callsite) -> bool {
    let tags = callsite.stack.tags;
    tags.kind == Kind::Block
        && tags.framework.is_some_and(|own| record.coverage.unrecognised.contains(&own))
}

impl<'a> Site<'a> {
    fn new(
        record: &'a Record,
        index: u32,
        namesakes: &[&'a Definition],
        pipelines: &Pipelines<'a>,
    ) -> Self {
        let callsite = record.callsite(index);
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
            index,
            blamed: line.map(frame).or_else(|| blame::blamed(record, &callsite.stack)),
            is_inferred: line.is_some()
                || is_opaque(record, callsite)
                || !callsite.stack.python.is_empty()
                    && (tags.caller == Caller::Inferred
                        || in_pipeline && tags.caller != Caller::Own),
            definition,
            definition_is_inferred: definitions
                .iter()
                .any(|other| first_line(other) != definition.and_then(first_line)),
            made_by: place.made_by,
            kept_by: place.kept_by,
            file: None,
            bytes: 0,
        }
    }

    pub fn weighing(self, bytes: u64) -> Self {
        Self { bytes, ..self }
    }

    /// With the blame on a line that is not on its stack.
    pub fn blaming(self, line: Frame<'a>) -> Self {
        Self { blamed: Some(line), is_inferred: false, file: None, ..self }
    }

    fn is_sessions_own(&self) -> bool {
        self.is_inside(&["session.py"], &[]) && self.purpose() == Purpose::FrameworkSetUp
    }

    /// The frames inside the user's innermost one.
    pub fn library_frames(&self) -> impl Iterator<Item = Frame<'a>> + use<'a> {
        // Under Python, every native frame is inside it.
        let has_python = !self.stack.python.is_empty();
        self.frames().take_while(move |own| has_python && own.module().is_some() || !own.is_users())
    }

    /// The Python ones of those.
    pub fn library_python_frames(&self) -> impl Iterator<Item = &'a PythonFrame> + use<'a> {
        let frames = blame::python_frames(self.record, &self.callsite.stack);
        frames.take_while(|frame| !Frame::Python(frame).is_users())
    }

    /// The user's frames outside the blamed one, innermost first.
    pub fn callers(&self) -> impl Iterator<Item = Frame<'a>> + use<'a> {
        let culprit = self.culprit();
        let outside = self.frames().skip_while(move |frame| frame.culprit() != culprit);
        outside.filter(move |frame| frame.culprit() != culprit && frame.is_users())
    }

    /// The method of a library's Keras callback that was running.
    pub fn callback(&self) -> Option<Frame<'a>> {
        let is_callback = |frame: &&PythonFrame| {
            let name = &frame.function;
            name.starts_with("on_") && (name.ends_with("_begin") || name.ends_with("_end"))
        };
        self.library_python_frames().find(is_callback).map(Frame::Python)
    }

    /// The largest tensor of known shape that it allocated.
    pub fn tensor(&self) -> Option<&'a Tensor> {
        self.callsite.tensor.as_ref().filter(|tensor| tensor.is_plausible())
    }

    pub fn users_line(&self) -> Option<PythonFrameId> {
        let is_users =
            |id: &PythonFrameId| Frame::Python(&self.record.python_frames[id]).is_users();
        self.stack.python.iter().copied().find(is_users)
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

    /// Older records do not say, and have only TensorFlow's tensors.
    pub fn framework(&self) -> FrameworkId {
        self.stack.tags.framework.unwrap_or(FrameworkId::TensorFlow)
    }

    pub fn op(&self) -> Option<&'a str> {
        self.stack.tags.op.map(|op| self.record.label(op))
    }

    /// The name of the PyTorch module whose op allocated.
    pub fn module(&self) -> Option<&'a str> {
        let op = self.op().filter(|_| self.framework() == FrameworkId::PyTorch)?;
        gpumem_peak::layer_in(op, &Scopes::new())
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
        self.framework() == FrameworkId::Jax && self.stack.tags.function.is_some()
            || self.passes_through(&[
                "XlaLocalLaunch",
                "XlaRunOp",
                "XlaComputationLaunch",
                "_ZN3xla",
            ])
    }

    /// The line that defined its op in a graph or, for a gradient of PyTorch's, that ran the op.
    pub fn defined_at(&self) -> Option<Frame<'a>> {
        let line = self.stack.tags.forward_line.or_else(|| self.definition?.lines.first().copied());
        Some(Frame::Python(&self.record.python_frames[&line?]))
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
