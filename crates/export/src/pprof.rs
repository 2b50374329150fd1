//! A gzipped profile. The messages have the fields of pprof's profile.proto that are used.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use gpumem_report::view::{Metric, space_key};
use gpumem_report::{Report, inert};
use prost::Message;

/// In the order of [`Metric`]. The last two are the names that Go's heap profiles use.
const SAMPLE_TYPES: [&str; 4] = ["growth_space", "peak_space", "inuse_space", "alloc_space"];

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    time_ns: i64,
    #[prost(int64, repeated, tag = "13")]
    comments: Vec<i64>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    file: i64,
    /// It keeps pprof from looking for the program's binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, optional, tag = "4")]
    line: Option<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}

#[derive(Default)]
struct Strings {
    all: Vec<String>,
    ids: HashMap<String, i64>,
}

impl Strings {
    fn id(&mut self, text: &str) -> i64 {
        *self.ids.entry(inert(text)).or_insert_with_key(|text| {
            self.all.push(text.clone());
            self.all.len() as i64 - 1
        })
    }
}

pub fn pprof(report: &Report, first: Metric) -> io::Result<Vec<u8>> {
    let (stacks, mut strings, mut profile) =
        (report.stacks(), Strings::default(), Profile::default());
    // The format wants the empty string first.
    strings.id("");
    for name in SAMPLE_TYPES {
        profile.sample_types.push(ValueType { name: strings.id(name), unit: strings.id("bytes") });
    }
    profile.default_sample_type = strings.id(SAMPLE_TYPES[first as usize]);
    profile.comments.push(strings.id(&report.headline()));
    let file = strings.id(report.process().map_or("", |process| &process.name));
    profile.mappings.push(Mapping { id: 1, file, has_functions: true });
    profile.time_ns = report.process().map_or(0, |process| process.saved_unix_ns() as i64);

    for (id, call) in (1..).zip(&stacks.calls) {
        let (name, file) = (strings.id(&call.function), call.file.as_deref().unwrap_or_default());
        profile.functions.push(Function { id, name, file: strings.id(file) });
        let line = Some(Line { function: id, line: call.line.unwrap_or(0).into() });
        profile.locations.push(Location { id, mapping: 1, line });
    }
    for sample in &stacks.samples {
        let (space, device) = space_key(sample.space);
        let numbers = [("device", device), ("rank", sample.rank)];
        let numbers = numbers.into_iter().filter_map(|(key, own)| Some((key, own?.to_string())));
        let labels = [("space", space.into())].into_iter().chain(numbers);
        profile.samples.push(Sample {
            locations: sample.calls.iter().rev().map(|&id| u64::from(id) + 1).collect(),
            values: sample.bytes.map(|bytes| bytes.try_into().unwrap_or(i64::MAX)).into(),
            labels: labels
                .map(|(key, text)| Label { key: strings.id(key), text: strings.id(&text) })
                .collect(),
        });
    }
    profile.strings = strings.all;
    let mut file = GzEncoder::new(Vec::new(), Compression::fast());
    file.write_all(&profile.encode_to_vec())?;
    file.finish()
}
