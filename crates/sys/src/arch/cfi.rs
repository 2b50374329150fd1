//! Reduces the DWARF call-frame information at an address to a rule that fits one word.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection,
    UnwindTableRow,
};

use super::port::{DWARF_VENDOR, FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER};
use crate::image::Image;

/// A packed rule has room for a frame of 128 MiB.
const STACK_OFFSET_BITS: u32 = 28;

/// How to find the caller's stack pointer.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum CallerStack {
    /// The walk ends here.
    Unknown,
    FromStackPointer,
    FromFramePointer,
    /// Stored at an offset from the frame pointer, as by a function that realigns its stack.
    BehindFramePointer,
    /// The tables say how, in a way that does not fit a word.
    Inexpressible,
}

/// Where the caller's frame pointer is.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum CallerFrame {
    Unchanged,
    BehindCallerStack,
    BehindFramePointer,
}

#[derive(Clone, Copy)]
pub struct Rule {
    pub(super) stack: CallerStack,
    pub(super) stack_offset: i32,
    pub(super) frame: CallerFrame,
    /// Where the frame pointer and the return address are saved. A negative count is from the top of
    /// the frame, and any other from its base, where aarch64 has them however large the frame is.
    pub(super) frame_words: i16,
    pub(super) return_words: i16,
}

/// gimli's default rows take 6 KiB each, which is too much for a small thread stack.
pub struct SmallRows;

impl UnwindContextStorage<usize> for SmallRows {
    type Rules = [(Register, RegisterRule<usize>); 24];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

pub type Scratch = UnwindContext<usize, SmallRows>;
type Section<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

impl Rule {
    pub const END: Self = Self {
        stack: CallerStack::Unknown,
        stack_offset: 0,
        frame: CallerFrame::Unchanged,
        frame_words: 0,
        return_words: 0,
    };

    pub const INEXPRESSIBLE: Self = Self { stack: CallerStack::Inexpressible, ..Self::END };

    /// That of a function with a frame pointer.
    pub const USUAL: Self = Self {
        stack: CallerStack::FromFramePointer,
        stack_offset: 16,
        frame: CallerFrame::BehindCallerStack,
        frame_words: -2,
        return_words: -1,
    };

    /// `None` where the tables have no entry, or say that there is no caller.
    pub fn at(image: &Image, address: usize, scratch: &mut Scratch) -> Option<Self> {
        let index_address = image.unwind_index()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_address as u64);
        let index = EhFrameHdr::new(image.bytes_from(index_address)?, LittleEndian)
            .parse(&bases, 8)
            .ok()?;
        let section_address = index.eh_frame_ptr().direct().ok()?;
        let mut section = EhFrame::new(image.bytes_from(section_address as usize)?, LittleEndian);
        section.set_vendor(DWARF_VENDOR);
        let bases = bases.set_eh_frame(section_address);
        let address = address as u64;
        let entry = index
            .table()?
            .fde_for_address(&section, &bases, address, EhFrame::cie_from_offset)
            .ok()?;
        let row = entry.unwind_info_for_address(&section, &bases, scratch, address).ok()?;
        match row.register(RETURN_ADDRESS)? {
            RegisterRule::Undefined => None,
            RegisterRule::Offset(offset) => {
                Some(Self::of(row, &section, offset).unwrap_or(Self::INEXPRESSIBLE))
            }
            _ => Some(Self::INEXPRESSIBLE),
        }
    }

    fn of(
        row: &UnwindTableRow<usize, SmallRows>,
        section: &Section,
        return_offset: i64,
    ) -> Option<Self> {
        let (stack, stack_offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: STACK_POINTER, offset } => {
                (CallerStack::FromStackPointer, offset)
            }
            CfaRule::RegisterAndOffset { register: FRAME_POINTER, offset } => {
                (CallerStack::FromFramePointer, offset)
            }
            CfaRule::Expression(expression) => {
                (CallerStack::BehindFramePointer, frame_pointer_offset(section, expression, 1)?)
            }
            _ => return None,
        };
        let (frame, frame_offset) = match row.register(FRAME_POINTER) {
            Some(RegisterRule::Offset(offset)) => (CallerFrame::BehindCallerStack, offset),
            Some(RegisterRule::Expression(expression)) => {
                (CallerFrame::BehindFramePointer, frame_pointer_offset(section, expression, 0)?)
            }
            _ => (CallerFrame::Unchanged, 0),
        };
        let words = |offset: i64| i16::try_from(offset / 8).ok().filter(|_| offset % 8 == 0);
        let in_frame = |offset: i64| match words(offset) {
            Some(count) => (count < 0).then_some(count),
            None => words(offset.checked_add(stack_offset)?).filter(|&count| count >= 0),
        };
        let fits = stack_offset.unsigned_abs() < 1 << (STACK_OFFSET_BITS - 1);
        Some(Self {
            stack,
            stack_offset: fits.then_some(stack_offset as i32)?,
            frame,
            frame_words: if frame == CallerFrame::BehindCallerStack {
                in_frame(frame_offset)
            } else {
                words(frame_offset)
            }?,
            return_words: in_frame(return_offset)?,
        })
    }

    #[inline(always)]
    pub fn pack(self) -> u64 {
        // The two kinds have 15 combinations, which fit the four bits below the stack's offset.
        let kinds = 3 * self.stack as i32 + self.frame as i32;
        u64::from((self.stack_offset << (32 - STACK_OFFSET_BITS) | kinds) as u32) << 32
            | u64::from(self.frame_words as u16) << 16
            | u64::from(self.return_words as u16)
    }

    #[inline(always)]
    pub fn unpack(word: u64) -> Self {
        use CallerFrame as Frame;
        use CallerStack::*;
        let (high, kinds) = ((word >> 32) as i32, (word >> 32) as usize % 16);
        let stacks = [
            Unknown,
            FromStackPointer,
            FromFramePointer,
            BehindFramePointer,
            Inexpressible,
            Unknown,
        ];
        Self {
            stack: stacks[kinds / 3],
            stack_offset: high >> (32 - STACK_OFFSET_BITS),
            frame: [Frame::Unchanged, Frame::BehindCallerStack, Frame::BehindFramePointer]
                [kinds % 3],
            frame_words: (word >> 16) as i16,
            return_words: word as i16,
        }
    }
}

/// Reads an expression that adds an offset to the frame pointer, followed by `loads` dereferences.
fn frame_pointer_offset(
    section: &Section,
    expression: UnwindExpression<usize>,
    loads: usize,
) -> Option<i64> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut operations = expression.get(section).ok()?.operations(encoding);
    let Operation::RegisterOffset { register: FRAME_POINTER, offset, .. } =
        operations.next().ok()??
    else {
        return None;
    };
    let loaded = (0..loads).all(|_| matches!(operations.next(), Ok(Some(Operation::Deref { .. }))));
    (loaded && matches!(operations.next(), Ok(None))).then_some(offset)
}
