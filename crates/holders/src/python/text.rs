//! Strings and integers, which are read only where they are names or keys.

use super::layout::LENGTH;
use super::{Heap, Kind};
use crate::memory::Address;

const STRING_STATE: u64 = 32;
const IS_COMPACT: u8 = 0x20;
const IS_ASCII: u8 = 0x40;
const DIGITS: u64 = 24;
const DIGIT_BITS: u64 = 30;

impl Heap<'_> {
    /// A `str` of at most so many characters.
    pub fn string(&mut self, address: Address, most_chars: u64) -> Option<String> {
        (self.kind_at(address)? == Kind::Str).then_some(())?;
        let chars = self.reader.word(address + LENGTH).filter(|&chars| chars <= most_chars)?;
        let state = self.reader.byte(address + STRING_STATE).filter(|own| own & IS_COMPACT != 0)?;
        let start =
            if state & IS_ASCII != 0 { self.layout.ascii_text } else { self.layout.wide_text };
        let char_bytes = usize::from(state >> 2 & 7).clamp(1, 4);
        let bytes = self.reader.bytes(address + start, chars as usize * char_bytes)?;
        let character = |unit: &[u8]| {
            let point = unit.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte));
            char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(bytes.chunks(char_bytes).map(character).collect())
    }

    /// An `int` of up to 60 bits.
    pub fn integer(&mut self, address: Address) -> Option<i64> {
        (self.kind_at(address)? == Kind::Int).then_some(())?;
        let header = self.reader.word(address + LENGTH)?;
        let (sign, digits) = match self.layout.minor {
            ..12 => ((header as i64).signum(), (header as i64).unsigned_abs()),
            _ => (1 - (header & 3) as i64, header >> 3),
        };
        (digits <= 2).then_some(())?;
        let mut magnitude = 0;
        for index in 0..digits {
            let digit = self.reader.int(address + DIGITS + 4 * index)? % (1 << DIGIT_BITS);
            magnitude |= i64::from(digit) << (DIGIT_BITS * index);
        }
        Some(sign * magnitude)
    }
}
