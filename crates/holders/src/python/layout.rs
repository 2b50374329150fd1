//! Where each CPython version keeps what a search reads, as byte offsets, with 64-bit words.
//!
//! `c-tests/python_layout.c` prints the same names from a version's headers, and a test compares them.

/// What differs between versions.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub(crate) minor: u32,
    /// From 3.13 these three move between patch releases. They are then the places in `_PyRuntime`
    /// at which the interpreter publishes each offset.
    pub(crate) interpreters: u64,
    pub(crate) first_thread: u64,
    pub(crate) modules: u64,
    pub(crate) next_thread: u64,
    pub(crate) thread_frame: u64,
    /// In versions whose threads point to a C frame, which points to the Python one.
    pub(crate) cframe_frame: Option<u64>,
    pub(crate) frame_previous: u64,
    pub(crate) frame_code: u64,
    pub(crate) frame_globals: u64,
    pub(crate) frame_locals: u64,
    /// In versions in which a frame is no object, where a frame object points to it.
    pub(crate) frame_data: Option<u64>,
    pub(crate) generator_frame: u64,
    pub(crate) generator_state: Option<u64>,
    pub(crate) generator_completed: u64,
    pub(crate) code_arguments: u64,
    pub(crate) code_stack_size: u64,
    pub(crate) code_variables: u64,
    pub(crate) code_file: u64,
    pub(crate) code_name: u64,
    pub(crate) function_code: u64,
    pub(crate) function_defaults: u64,
    pub(crate) exception_traceback: u64,
    pub(crate) cached_keys: u64,
    pub(crate) dict_values: u64,
    pub(crate) tuple_items: u64,
    pub(crate) ascii_text: u64,
    pub(crate) wide_text: u64,
}

pub(crate) const OBJECT_TYPE: u64 = 8;
pub(crate) const OBJECT_HEADER_BYTES: u64 = 16;
/// The length of a list, tuple, dict, deque or string.
pub(crate) const LENGTH: u64 = 16;

const V3_8: Layout = Layout {
    minor: 8,
    interpreters: 32,
    first_thread: 8,
    modules: 56,
    next_thread: 8,
    thread_frame: 24,
    cframe_frame: None,
    frame_previous: 24,
    frame_code: 32,
    frame_globals: 48,
    frame_locals: 360,
    frame_data: None,
    generator_frame: 16,
    generator_state: None,
    generator_completed: 1,
    code_arguments: 16,
    code_stack_size: 32,
    code_variables: 72,
    code_file: 104,
    code_name: 112,
    function_code: 16,
    function_defaults: 32,
    exception_traceback: 32,
    cached_keys: 872,
    dict_values: 0,
    tuple_items: 24,
    ascii_text: 48,
    wide_text: 72,
};
const V3_9: Layout = Layout { minor: 9, modules: 856, cached_keys: 864, ..V3_8 };
const V3_10: Layout = Layout {
    minor: 10,
    frame_locals: 352,
    function_code: 48,
    function_defaults: 56,
    cached_keys: 872,
    ..V3_9
};
const V3_11: Layout = Layout {
    minor: 11,
    interpreters: 40,
    first_thread: 16,
    modules: 888,
    thread_frame: 56,
    cframe_frame: Some(8),
    frame_previous: 48,
    frame_globals: 8,
    frame_locals: 72,
    frame_data: Some(24),
    generator_frame: 80,
    generator_state: Some(75),
    code_arguments: 56,
    code_stack_size: 68,
    code_variables: 96,
    code_file: 112,
    code_name: 128,
    exception_traceback: 40,
    ..V3_10
};
const V3_12: Layout = Layout {
    minor: 12,
    first_thread: 72,
    modules: 944,
    cframe_frame: Some(0),
    frame_previous: 8,
    frame_code: 0,
    frame_globals: 24,
    generator_frame: 72,
    generator_state: Some(67),
    code_arguments: 52,
    code_stack_size: 64,
    cached_keys: 880,
    ascii_text: 40,
    wide_text: 56,
    ..V3_11
};
const V3_13: Layout = Layout {
    minor: 13,
    interpreters: 40,
    first_thread: 72,
    modules: 88,
    thread_frame: 72,
    cframe_frame: None,
    dict_values: 8,
    ..V3_12
};
const V3_14: Layout = Layout { minor: 14, modules: 96, frame_locals: 80, tuple_items: 32, ..V3_13 };

impl Layout {
    /// The layout for a version such as `3.11.7`. A free-threaded build, such as `3.13.1t`, has none.
    pub fn of(version: &str) -> Option<&'static Self> {
        (!version.ends_with('t')).then_some(())?;
        let minor: u32 = version.strip_prefix("3.")?.split('.').next()?.parse().ok()?;
        [&V3_8, &V3_9, &V3_10, &V3_11, &V3_12, &V3_13, &V3_14]
            .into_iter()
            .find(|layout| layout.minor == minor)
    }

    /// The size and alignment of pymalloc's pools, and the size of the arenas that hold them.
    pub(crate) fn pool_and_arena_bytes(&self) -> (u64, u64) {
        if self.minor >= 10 { (16 << 10, 1 << 20) } else { (4 << 10, 256 << 10) }
    }
}
