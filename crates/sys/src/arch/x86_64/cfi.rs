//! Reduces the DWARF call-frame information at an address to a rule that fits one word.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection,
    UnwindTableRow, X86_64,
};

use crate::image::Image;

/// How to find the caller's stack pointer. The return address lies just below it.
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
    pub(super) frame_offset: i16,
}

/// gimli's default rows take 6 KiB each, which is too much for a small thread stack.
pub struct SmallRows;

impl UnwindContextStorage<usize> for SmallRows {
    type Rules = [(Register, RegisterRule<usize>); 20];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

pub type Scratch = UnwindContext<usize, SmallRows>;
type Section<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

impl Rule {
    pub const END: Self = Self {
        stack: CallerStack::Unknown,
        stack_offset: 0,
        frame: CallerFrame::Unchanged,
        frame_offset: 0,
    };

    pub const INEXPRESSIBLE: Self = Self { stack: CallerStack::Inexpressible, ..Self::END };

    /// That of a function with a frame pointer.
    pub const USUAL: Self = Self {
        stack: CallerStack::FromFramePointer,
        stack_offset: 16,
        frame: CallerFrame::BehindCallerStack,
        frame_offset: -16,
    };

    /// `None` where the tables have no entry, or say that there is no caller.
    pub fn at(image: &Image, address: usize, scratch: &mut Scratch) -> Option<Self> {
        let index_address = image.unwind_index()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_address as u64);
        let index = EhFrameHdr::new(image.bytes_from(index_address)?, LittleEndian)
            .parse(&bases, 8)
            .ok()?;
        let section_address = index.eh_frame_ptr().direct().ok()?;
        let section = EhFrame::new(image.bytes_from(section_address as usize)?, LittleEndian);
        let bases = bases.set_eh_frame(section_address);
        let address = address as u64;
        let entry = index
            .table()?
            .fde_for_address(&section, &bases, address, EhFrame::cie_from_offset)
            .ok()?;
        let row = entry.unwind_info_for_address(&section, &bases, scratch, address).ok()?;
        match row.register(X86_64::RA)? {
            RegisterRule::Undefined => None,
            RegisterRule::Offset(-8) => {
                Some(Self::of(row, &section).unwrap_or(Self::INEXPRESSIBLE))
            }
            _ => Some(Self::INEXPRESSIBLE),
        }
    }

    fn of(row: &UnwindTableRow<usize, SmallRows>, section: &Section) -> Option<Self> {
        let (stack, stack_offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
                (CallerStack::FromStackPointer, offset)
            }
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                (CallerStack::FromFramePointer, offset)
            }
            CfaRule::Expression(expression) => {
                (CallerStack::BehindFramePointer, frame_pointer_offset(section, expression, 1)?)
            }
            _ => return None,
        };
        let (frame, frame_offset) = match row.register(X86_64::RBP) {
            Some(RegisterRule::Offset(offset)) => (CallerFrame::BehindCallerStack, offset),
            Some(RegisterRule::Expression(expression)) => {
                (CallerFrame::BehindFramePointer, frame_pointer_offset(section, expression, 0)?)
            }
            _ => (CallerFrame::Unchanged, 0),
        };
        Some(Self {
            stack,
            stack_offset: stack_offset.try_into().ok()?,
            frame,
            frame_offset: frame_offset.try_into().ok()?,
        })
    }

    #[inline(always)]
    pub fn pack(self) -> u64 {
        u64::from(self.stack_offset as u32) << 32
            | u64::from(self.frame_offset as u16) << 16
            | (self.frame as u64) << 8
            | self.stack as u64
    }

    #[inline(always)]
    pub fn unpack(word: u64) -> Self {
        let stack = match word as u8 {
            1 => CallerStack::FromStackPointer,
            2 => CallerStack::FromFramePointer,
            3 => CallerStack::BehindFramePointer,
            4 => CallerStack::Inexpressible,
            _ => CallerStack::Unknown,
        };
        let frame = match (word >> 8) as u8 {
            1 => CallerFrame::BehindCallerStack,
            2 => CallerFrame::BehindFramePointer,
            _ => CallerFrame::Unchanged,
        };
        Self { stack, stack_offset: (word >> 32) as i32, frame, frame_offset: (word >> 16) as i16 }
    }
}

/// Reads an expression of the form `rbp + offset`, followed by `loads` dereferences.
fn frame_pointer_offset(
    section: &Section,
    expression: UnwindExpression<usize>,
    loads: usize,
) -> Option<i64> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut operations = expression.get(section).ok()?.operations(encoding);
    let Operation::RegisterOffset { register: X86_64::RBP, offset, .. } =
        operations.next().ok()??
    else {
        return None;
    };
    let loaded = (0..loads).all(|_| matches!(operations.next(), Ok(Some(Operation::Deref { .. }))));
    (loaded && matches!(operations.next(), Ok(None))).then_some(offset)
}
