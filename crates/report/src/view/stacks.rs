//! Every callsite as one stack of Python, op and native frames, with its weights.

use std::collections::HashMap;

use gpumem_record::{Kind, Space};
use serde::Serialize;

use crate::blame::Frame;
use crate::series::Series;
use crate::site::Site;
use crate::{Report, words};

#[derive(Default)]
pub struct Stacks {
    pub calls: Vec<Call>,
    pub samples: Vec<Sample>,
    ids: HashMap<Call, u32>,
    /// The call for each frame seen, by the address of its entry in the record.
    seen: HashMap<(usize, u64), u32>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Call {
    pub kind: CallKind,
    pub function: String,
    /// The source file or, failing that, the library.
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CallKind {
    /// The user's own code, in any language.
    User,
    Python,
    Op,
    Native,
    /// It stands for a rank or a space, or for frames that were not kept.
    Heading,
}

pub struct Sample {
    pub space: Space,
    pub rank: Option<u32>,
    /// Indices into [`Stacks::calls`], outermost first. They start with the space, and in a job
    /// the rank.
    pub calls: Vec<u32>,
    /// In the order of [`Metric`].
    pub bytes: [u64; 4],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    Growth,
    /// Live when its space was at its peak.
    Peak,
    Live,
    Allocated,
}

impl Sample {
    pub fn weight(&self, metric: Metric) -> u64 {
        self.bytes[metric as usize]
    }
}

impl Call {
    /// Such as `main (train.py:41)`.
    pub fn name(&self) -> String {
        match (self.file.as_deref().and_then(|file| file.rsplit('/').next()), self.line) {
            (Some(file), Some(line)) => format!("{} ({file}:{line})", self.function),
            _ => self.function.clone(),
        }
    }

    fn of(frame: Frame) -> Self {
        let library = frame.module().map(|module| &module.path);
        let function = match frame {
            Frame::Python(python) => python.function.clone(),
            Frame::Native { symbol: Some(_), .. } => words::short_function(&frame.function()),
            // Addresses mean nothing to a reader, and would keep like stacks apart.
            Frame::Native { module, .. } => {
                format!("[{}]", String::from_utf8_lossy(module.path.name()))
            }
        };
        let kind = match frame {
            _ if frame.is_users() => CallKind::User,
            Frame::Python(_) => CallKind::Python,
            Frame::Native { .. } => CallKind::Native,
        };
        let file = frame.place().map(|(file, _)| file).or(library).map(|file| file.to_text());
        Self { kind, function, file, line: frame.place().map(|(_, line)| line) }
    }
}

impl Stacks {
    fn intern(&mut self, call: Call) -> u32 {
        *self.ids.entry(call).or_insert_with_key(|call| {
            self.calls.push(call.clone());
            self.calls.len() as u32 - 1
        })
    }

    fn word(&mut self, kind: CallKind, function: String) -> u32 {
        self.intern(Call { kind, function, file: None, line: None })
    }

    fn frame(&mut self, frame: Frame) -> u32 {
        let key = match frame {
            Frame::Python(python) => (std::ptr::from_ref(python).addr(), 0),
            Frame::Native { symbol: Some(symbol), .. } => (std::ptr::from_ref(symbol).addr(), 0),
            Frame::Native { module, .. } => (std::ptr::from_ref(module).addr(), 1),
        };
        if let Some(&id) = self.seen.get(&key) {
            return id;
        }
        let id = self.intern(Call::of(frame));
        self.seen.insert(key, id);
        id
    }

    /// Innermost first.
    fn calls_of(&mut self, site: &Site) -> Vec<u32> {
        let (native, python): (Vec<_>, Vec<_>) =
            site.frames().partition(|own| own.module().is_some());
        let mut calls: Vec<_> = native.into_iter().map(|frame| self.frame(frame)).collect();
        calls.dedup();
        calls.extend(site.op().map(|op| self.word(CallKind::Op, format!("op {op}"))));
        // What a pipeline's threads allocate belongs under its stage, not under whoever waited.
        let stage = site.blamed.filter(|blamed| {
            blamed.module().is_none() && python.iter().all(|own| own.culprit() != blamed.culprit())
        });
        let python = stage.map_or(python, |line| vec![line]);
        calls.extend(python.into_iter().map(|frame| self.frame(frame)));
        if calls.is_empty() || site.stack.warm_up {
            let name = if site.stack.warm_up { "imports and start-up" } else { "an unknown stack" };
            calls.push(self.word(CallKind::Heading, name.into()));
        }
        calls
    }
}

impl Report<'_> {
    /// Slabs are left out, since the tensors inside them are in.
    pub fn stacks(&self) -> Stacks {
        let mut stacks = Stacks::default();
        for subject in &self.subjects {
            let (record, rank) = (subject.record, subject.record.process.rank_index());
            for site in subject.sites.iter().filter(|site| site.stack.tags.kind != Kind::Slab) {
                let mut calls = stacks.calls_of(site);
                let heading = rank.filter(|_| self.has_ranks()).map(|rank| format!("rank {rank}"));
                let headings = heading.into_iter().chain([words::space(site.space)]);
                calls.extend(headings.map(|name| stacks.word(CallKind::Heading, name)));
                calls.reverse();
                let series = Series::sum(record.periods.len(), [site.history.as_slice()]);
                let growth = if site.stack.warm_up { 0 } else { subject.gained_bytes(&series) };
                let bytes =
                    [growth, site.at_peak_bytes, site.totals.live_bytes, site.totals.total_bytes];
                stacks.samples.push(Sample { space: site.space, rank, calls, bytes });
            }
        }
        stacks
    }
}
