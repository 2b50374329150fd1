//! Where each CPython version keeps what a stack walk needs. All are byte offsets, with 64-bit words.

/// How a frame says which instruction it is at.
#[derive(Clone, Copy)]
pub enum Position {
    /// An int at `at`, in units of `scale` bytes.
    Index { at: usize, scale: i32 },
    /// A pointer at `at` into the code object, whose instructions begin at `bytecode`.
    Pointer { at: usize, bytecode: usize },
    /// A pointer at `at` into a thread's own copy of the instructions. The frame has that copy's
    /// index at `index`, and the code object has the array of copies at `copies`.
    InCopy { at: usize, index: usize, copies: usize },
}

#[derive(Clone, Copy)]
pub struct Layout {
    /// The pointers to follow from the thread state to the innermost frame.
    pub to_frame: &'static [usize],
    pub previous: usize,
    pub code: usize,
    pub position: Position,
    /// The byte that marks the interpreter's own frames, in versions that have such frames.
    pub owner: Option<usize>,
    /// Where a frame's variables begin. It is not known for free-threaded builds.
    pub locals: Option<usize>,
    pub first_line: usize,
    pub filename: usize,
    pub name: usize,
    pub line_table: usize,
    /// Where the characters of a compact string begin.
    pub ascii_text: usize,
    pub wide_text: usize,
    /// What every object begins with. Its last word is the type, and any length comes right after it.
    pub header_bytes: usize,
    /// Where a string's state has its three bits of kind. The flags for compact and ASCII follow them.
    pub kind_bit: u32,
}

/// From the end of the header to the data of a bytes object, or to the state of a string.
pub const PAST_LENGTH_AND_HASH: usize = 16;
pub const STRING_IS_COMPACT: u16 = 0x08;
pub const STRING_IS_ASCII: u16 = 0x10;
/// Owners from this one up are the interpreter or the C stack.
pub const FIRST_INTERNAL_OWNER: u8 = 3;

const V3_8: Layout = Layout {
    to_frame: &[24],
    previous: 24,
    code: 32,
    position: Position::Index { at: 104, scale: 1 },
    owner: None,
    locals: Some(360),
    first_line: 40,
    filename: 104,
    name: 112,
    line_table: 120,
    ascii_text: 48,
    wide_text: 72,
    header_bytes: 16,
    kind_bit: 2,
};
const V3_10: Layout =
    Layout { position: Position::Index { at: 96, scale: 2 }, locals: Some(352), ..V3_8 };
const V3_11: Layout = Layout {
    to_frame: &[56, 8],
    previous: 48,
    position: Position::Pointer { at: 56, bytecode: 184 },
    locals: Some(72),
    first_line: 72,
    filename: 112,
    name: 120,
    line_table: 136,
    ..V3_10
};
const V3_12: Layout = Layout {
    to_frame: &[56, 0],
    previous: 8,
    code: 0,
    position: Position::Pointer { at: 56, bytecode: 192 },
    owner: Some(70),
    first_line: 68,
    ascii_text: 40,
    wide_text: 56,
    ..V3_11
};
const V3_13: Layout =
    Layout { to_frame: &[72], position: Position::Pointer { at: 56, bytecode: 200 }, ..V3_12 };
const V3_14: Layout = Layout {
    position: Position::Pointer { at: 56, bytecode: 208 },
    owner: Some(74),
    locals: Some(80),
    ..V3_13
};

const V3_13_FREE_THREADED: Layout = Layout {
    position: Position::Pointer { at: 56, bytecode: 216 },
    locals: None,
    first_line: 84,
    filename: 128,
    name: 136,
    line_table: 152,
    ascii_text: 56,
    wide_text: 72,
    header_bytes: 32,
    ..V3_13
};
const V3_14_FREE_THREADED: Layout = Layout {
    position: Position::InCopy { at: 56, index: 72, copies: 224 },
    owner: Some(78),
    kind_bit: 8,
    ..V3_13_FREE_THREADED
};

impl Layout {
    pub fn is_free_threaded(&self) -> bool {
        self.header_bytes != V3_8.header_bytes
    }
}

/// The layout for a version such as `3.11.7`, or `3.13.1t` for a free-threaded build.
pub fn of(version: &str) -> Option<&'static Layout> {
    match version.strip_prefix("3.")?.split('.').next()? {
        "13" if version.ends_with('t') => Some(&V3_13_FREE_THREADED),
        "14" if version.ends_with('t') => Some(&V3_14_FREE_THREADED),
        "8" | "9" => Some(&V3_8),
        "10" => Some(&V3_10),
        "11" => Some(&V3_11),
        "12" => Some(&V3_12),
        "13" => Some(&V3_13),
        "14" => Some(&V3_14),
        _ => None,
    }
}
