//! The table of locations that a code object has from CPython 3.11 on. In a free-threaded build
//! `PyCode_Addr2Line` may take a lock, which a thread that is outside the interpreter must not.

/// The line of the instruction at a byte offset, if it has one.
pub(super) fn line_at(table: &[u8], first_line: i32, offset: i32) -> Option<i32> {
    if offset < 0 {
        return Some(first_line);
    }
    let (mut line, mut end) = (first_line, 0);
    // Only the first byte of an entry has the high bit.
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (form, instructions) = (entry[0] >> 3 & 15, i32::from(entry[0] & 7) + 1);
        line = line.wrapping_add(match form {
            10..=12 => i32::from(form) - 10,
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        });
        end += 2 * instructions;
        if offset < end {
            return (form != 15).then_some(line);
        }
    }
    None
}

/// Each byte has six bits, low ones first, and a flag that more follow. The lowest bit is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let count = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let number =
        bytes[..count].iter().rev().fold(0u32, |sum, byte| sum << 6 | u32::from(byte & 0x3f));
    if number & 1 == 0 { (number >> 1) as i32 } else { -((number >> 1) as i32) }
}
