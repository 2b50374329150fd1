//! The file format: a header with a version and a checksum, then the record as MessagePack.

use std::io::{self, Read};

use crate::{LabelId, Point, Record};

/// The version that this build writes, and the newest that it reads.
pub const VERSION: u32 = 2;

const MAGIC: &[u8; 8] = b"GPUMEMRC";
const HEADER_BYTES: usize = 24;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("not a gpumem record")]
    NotARecord,
    #[error("written in format {0} by a newer gpumem; this one reads up to format {VERSION}")]
    Newer(u32),
    #[error("the record is truncated")]
    Truncated,
    #[error("the record is corrupt: {0}")]
    Corrupt(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn encode(record: &Record) -> io::Result<Vec<u8>> {
    let body = rmp_serde::to_vec(record).map_err(io::Error::other)?;
    let checksum = crc32fast::hash(&body).to_le_bytes();
    let length = (body.len() as u64).to_le_bytes();
    Ok([&MAGIC[..], &VERSION.to_le_bytes(), &checksum, &length, &body].concat())
}

/// Reads a record, every index in which is then in range.
pub fn decode(mut source: impl Read) -> Result<Record, FormatError> {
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

    let mut body = Vec::new();
    source.take(length).read_to_end(&mut body)?;
    if (body.len() as u64) < length {
        return Err(FormatError::Truncated);
    }
    if crc32fast::hash(&body) != u32::from_le_bytes(*checksum) {
        return Err(FormatError::Corrupt("its checksum does not match".into()));
    }
    let record = rmp_serde::from_slice(&body).map_err(|e| FormatError::Corrupt(e.to_string()))?;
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
    let mut modules = stacks.clone().flat_map(|stack| &stack.native).map(|frame| frame.module());
    let mut labels = stacks
        .flat_map(|stack| [stack.tags.op, stack.tags.function])
        .chain(record.definitions.iter().flat_map(|d| [Some(d.op), Some(d.op_type), d.function]))
        .chain(record.traces.iter().map(|trace| Some(trace.function)))
        .chain(record.stages.iter().map(|stage| Some(stage.op)))
        .flatten();
    let holders = record.failures.iter().flat_map(|failure| &failure.holders);
    let mut callsites = (record.failures.iter().map(|failure| failure.callsite))
        .chain(holders.map(|holder| holder.callsite))
        .chain(usages.clone().filter_map(|usage| Some(usage.peak?.callsite)));

    modules.all(|module| usize::from(module.0) < record.modules.len())
        && labels.all(|LabelId(index)| (index as usize) < record.labels.len())
        && callsites.all(|index| (index as usize) < record.callsites.len())
        && record.used_frames().all(|id| record.python_frames.contains_key(id))
        && record.callsites.iter().map(|site| &site.history).all(is_history)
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
        };
        Record { periods: vec![Period::default()], callsites: vec![site], ..Default::default() }
    }

    #[test]
    fn round_trip() {
        assert_eq!(decode(&encode(&sample()).unwrap()[..]).unwrap(), sample());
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
