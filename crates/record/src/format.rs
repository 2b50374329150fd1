//! The file format: a header with a version and a checksum, then the record as MessagePack.

use std::borrow::Cow;
use std::io::{self, Read};

use serde::Deserialize;

use crate::downsample::CUTS;
use crate::weigh::Weight;
use crate::{LabelId, MAX_PERIODS, Point, Process, Record};

/// The version that this build writes, and the newest that it reads.
pub const VERSION: u32 = 4;

const MAGIC: &[u8; 8] = b"GPUMEMRC";
const HEADER_BYTES: usize = 24;
const PEEK_BYTES: u64 = 32 << 10;
/// The most that this build writes.
pub const MAX_WRITTEN_BYTES: usize = 10 << 20;
/// The most that it reads, and decodes that into. Version 1 had no bound but that of its tables.
const MAX_BODY_BYTES: u64 = 96 << 20;
const MAX_DECODED_BYTES: u64 = 192 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("not a gpumem record")]
    NotARecord,
    #[error("written in format {0} by a newer gpumem; this one reads up to format {VERSION}")]
    Newer(u32),
    #[error("the record is truncated")]
    Truncated,
    #[error("the record is larger than any that gpumem writes")]
    Oversized,
    #[error("the record is corrupt: {0}")]
    Corrupt(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A record that would pass [`MAX_WRITTEN_BYTES`] loses detail, and says so.
pub fn encode(record: &Record) -> io::Result<Vec<u8>> {
    let (mut record, mut cuts, mut body) = (Cow::Borrowed(record), CUTS.into_iter(), Vec::new());
    loop {
        rmp_serde::encode::write(&mut body, &record).map_err(io::Error::other)?;
        let Some(cut) = cuts.next().filter(|_| HEADER_BYTES + body.len() > MAX_WRITTEN_BYTES)
        else {
            return Ok(seal(&body));
        };
        body = Vec::new();
        record.to_mut().downsample(cut);
    }
}

/// Puts a header before a body.
pub fn seal(body: &[u8]) -> Vec<u8> {
    let checksum = crc32fast::hash(body).to_le_bytes();
    let length = (body.len() as u64).to_le_bytes();
    [&MAGIC[..], &VERSION.to_le_bytes(), &checksum, &length, body].concat()
}

/// Reads a record, every index in which is then in range.
pub fn decode(source: impl Read) -> Result<Record, FormatError> {
    let body = unseal(source)?;
    weigh(&body, 1)?;
    checked(rmp_serde::from_slice(&body).map_err(corrupt)?)
}

/// Reads only a record's outline: its process, coverage, spaces and periods, which come first.
pub fn decode_outline(source: impl Read) -> Result<Record, FormatError> {
    let body = unseal(source)?;
    let fields = fields_of(&body);
    weigh(fields, 4)?;
    let reader = &mut rmp_serde::Deserializer::from_read_ref(fields);
    let mut record = Record {
        process: Deserialize::deserialize(&mut *reader).map_err(corrupt)?,
        coverage: Deserialize::deserialize(&mut *reader).map_err(corrupt)?,
        spaces: Deserialize::deserialize(&mut *reader).map_err(corrupt)?,
        periods: Deserialize::deserialize(reader).map_err(corrupt)?,
        ..Record::default()
    };
    record.spaces.values_mut().for_each(|usage| usage.peak = None);
    checked(record)
}

/// Reads only the start of a file, so the checksum is not checked.
pub fn peek(source: impl Read) -> Option<Process> {
    let mut start = Vec::new();
    source.take(PEEK_BYTES).read_to_end(&mut start).ok()?;
    rmp_serde::from_slice(fields_of(start.get(HEADER_BYTES..)?)).ok()
}

/// A list of under 16 items starts with one byte, and a longer one with three.
fn fields_of(body: &[u8]) -> &[u8] {
    body.get(if body.starts_with(&[0xdc]) { 3 } else { 1 }..).unwrap_or_default()
}

/// The body, if the header vouches for it.
fn unseal(mut source: impl Read) -> Result<Vec<u8>, FormatError> {
    let mut header = Vec::new();
    source.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut header)?;
    let fields = header.strip_prefix(MAGIC).ok_or(FormatError::NotARecord)?;
    let (version, fields) = fields.split_first_chunk().ok_or(FormatError::Truncated)?;
    let (checksum, fields) = fields.split_first_chunk().ok_or(FormatError::Truncated)?;
    let length = u64::from_le_bytes(*fields.first_chunk().ok_or(FormatError::Truncated)?);
    match u32::from_le_bytes(*version) {
        1..=VERSION => {}
        0 => return Err(FormatError::NotARecord),
        newer => return Err(FormatError::Newer(newer)),
    }

    if length > MAX_BODY_BYTES {
        return Err(FormatError::Oversized);
    }
    let mut body = Vec::new();
    body.try_reserve_exact(length as usize).map_err(io::Error::from)?;
    source.take(length).read_to_end(&mut body)?;
    if (body.len() as u64) < length {
        return Err(FormatError::Truncated);
    }
    if crc32fast::hash(&body) != u32::from_le_bytes(*checksum) {
        return Err(FormatError::Corrupt("its checksum does not match".into()));
    }
    Ok(body)
}

fn corrupt(error: rmp_serde::decode::Error) -> FormatError {
    FormatError::Corrupt(error.to_string().escape_debug().take(200).collect())
}

/// Refuses the first `count` values if they would take too much memory or stack.
fn weigh(bytes: &[u8], count: usize) -> Result<(), FormatError> {
    let mut weigher = rmp_serde::Deserializer::from_read_ref(bytes);
    weigher.set_max_depth(16);
    let weights = (0..count).map(|_| Weight::deserialize(&mut weigher).map(|weight| weight.0));
    match weights.sum::<Result<u64, _>>().map_err(corrupt)? {
        ..=MAX_DECODED_BYTES => Ok(()),
        _ => Err(FormatError::Oversized),
    }
}

fn checked(record: Record) -> Result<Record, FormatError> {
    if !references_hold(&record) {
        return Err(FormatError::Corrupt("it refers to something that is missing".into()));
    }
    Ok(record)
}

fn references_hold(record: &Record) -> bool {
    let is_history = |history: &Vec<Point>| {
        history.is_sorted_by(|a, b| a.period < b.period)
            && history.iter().all(|point| usize::from(point.period) < record.periods.len())
    };
    let (stacks, usages) =
        (record.callsites.iter().map(|site| &site.stack), record.spaces.values());
    let mut modules = stacks.flat_map(|stack| &stack.native).map(|frame| frame.module());
    let holders = record.failures.iter().flat_map(|failure| &failure.holders);
    let holders = holders.chain(record.searches.iter().flat_map(|search| &search.callsites));
    let mut callsites = (record.failures.iter().map(|failure| failure.callsite))
        .chain(holders.map(|holder| holder.callsite))
        .chain(record.failures.iter().flat_map(|own| &own.map).filter_map(|own| own.callsite))
        .chain(record.step_traces.iter().flat_map(|own| &own.tensors).map(|own| own.callsite))
        .chain(usages.clone().filter_map(|usage| Some(usage.peak?.callsite)));

    modules.all(|module| usize::from(module.0) < record.modules.len())
        && record.step_traces.iter().all(|own| own.tensors.is_sorted_by_key(|own| own.born))
        && record.periods.len() <= MAX_PERIODS
        && (record.callsites.is_empty() || !record.periods.is_empty())
        && record.used_labels().all(|LabelId(index)| (index as usize) < record.labels.len())
        && callsites.all(|index| (index as usize) < record.callsites.len())
        && record.used_frames().all(|id| record.python_frames.contains_key(id))
        && record.callsites.iter().flat_map(|site| [&site.history, &site.resident]).all(is_history)
        && usages.flat_map(|usage| &usage.histories).all(is_history)
        && (0..).zip(&record.stages).all(|(own, stage)| stage.inputs.iter().all(|&i| i < own))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Callsite, Period, Space};

    fn sample() -> Record {
        let site = Callsite {
            space: Space::Device(1),
            stack: Default::default(),
            totals: Default::default(),
            history: vec![Point { end_bytes: 5, ..Default::default() }],
            at_peak_bytes: 5,
            tensor: None,
            resident: Vec::new(),
        };
        Record { periods: vec![Period::default()], callsites: vec![site], ..Default::default() }
    }

    #[test]
    fn round_trip() {
        assert_eq!(decode(&encode(&sample()).unwrap()[..]).unwrap(), sample());
        let outline = decode_outline(&encode(&sample()).unwrap()[..]).unwrap();
        assert_eq!(outline, Record { callsites: vec![], ..sample() });
    }

    #[test]
    fn every_truncation_and_every_flipped_byte_is_refused() {
        let bytes = encode(&sample()).unwrap();
        for index in 0..bytes.len() {
            assert!(decode(&bytes[..index]).is_err(), "cut at {index}");
            let mut flipped = bytes.clone();
            flipped[index] ^= 0x10;
            assert!(decode(&flipped[..]).is_err(), "flip at {index}");
        }
    }

    #[test]
    fn a_newer_version_is_named() {
        let mut bytes = encode(&sample()).unwrap();
        bytes[8] = 9;
        assert!(matches!(decode(&bytes[..]), Err(FormatError::Newer(9))));
    }

    #[test]
    fn a_dangling_index_is_refused() {
        let bytes = encode(&Record { periods: vec![], ..sample() }).unwrap();
        assert!(matches!(decode(&bytes[..]), Err(FormatError::Corrupt(_))));
    }
}
