//! Walks a thread's Python frames, without the GIL and without linking to libpython.
//!
//! A thread's own frames cannot change while it is in a hook, and they keep their code objects
//! alive.

use std::ffi::{CStr, c_char, c_int};
use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering, fence};

use foldhash::fast::FixedState;

use super::layout::{self, Layout, Position};
use super::locations;
use crate::image::Image;
use crate::loader::{self, Code};
use crate::memory::{self, read};
use crate::{cache, filter};

const MAX_FRAMES_VISITED: usize = 1024;
const MAX_TEXT_CHARS: usize = 4096;
/// This much of each end of a line table goes into a frame's fingerprint.
const LINE_TABLE_EDGE_BYTES: usize = 32;
const KEPT_BITS: u32 = 10;

/// The thread states that are in the filter for good, so that a walk need not put them there.
static KEPT_STATES: [AtomicUsize; 1 << KEPT_BITS] = [const { AtomicUsize::new(0) }; 1 << KEPT_BITS];

/// Its methods call into the [`Image`] that it was found in, which must still be loaded.
#[derive(Clone, Copy)]
pub struct Interpreter {
    layout: &'static Layout,
    is_initialized: extern "C" fn() -> c_int,
    thread_state: extern "C" fn() -> usize,
    line_at: unsafe extern "C" fn(usize, c_int) -> c_int,
    code_type: usize,
    main_loop: [usize; 2],
}

pub struct Discovery {
    pub version: String,
    /// `None` for a version or build whose layout is unknown.
    pub interpreter: Option<Interpreter>,
}

/// Proof that this thread's Python frames will stay as they are, so that other threads may walk them.
pub struct Paused(PhantomData<*mut ()>);

/// A frame that runs Python code, during a walk.
pub struct Frame<'a> {
    interpreter: &'a Interpreter,
    address: usize,
    code: usize,
    /// Its place in the bytecode.
    offset: c_int,
    file: usize,
    name: usize,
    line_table: usize,
    first_line: c_int,
}

/// A paused thread's innermost frame.
#[derive(Clone, Copy)]
pub struct TopFrame {
    state: usize,
    frame: usize,
}

/// The characters of a `str`.
#[derive(Hash)]
struct Text<'a> {
    bytes: &'a [u8],
    char_bytes: usize,
}

impl Paused {
    /// # Safety
    /// No [`TopFrame`] that is made with the result is walked once this thread has returned to Python.
    pub unsafe fn new() -> Self {
        Self(PhantomData)
    }
}

impl Interpreter {
    /// Recognises CPython by what it exports.
    pub fn discover(image: &Image) -> Option<Discovery> {
        let export = |name| Code::new(image.export(name)?.start);
        // SAFETY: Py_GetVersion takes nothing, works at any time, and returns a static string.
        let banner = unsafe {
            let get =
                loader::as_function::<extern "C" fn() -> *const c_char>(export(c"Py_GetVersion")?);
            CStr::from_ptr(get()).to_string_lossy()
        };
        let mut version = String::from(banner.split(' ').next().unwrap_or_default());
        // Only a free-threaded build has this function.
        version.extend(export(c"_Py_DecRefShared").map(|_| 't'));
        let interpreter = layout::of(&version).and_then(|layout| {
            // SAFETY: these are the signatures of the public C API.
            unsafe {
                Some(Self {
                    layout,
                    is_initialized: loader::as_function(export(c"Py_IsInitialized")?),
                    thread_state: loader::as_function(export(c"PyGILState_GetThisThreadState")?),
                    line_at: loader::as_function(export(c"PyCode_Addr2Line")?),
                    code_type: export(c"PyCode_Type")?.get(),
                    main_loop: image
                        .export(c"_PyEval_EvalFrameDefault")
                        .map_or([0; 2], |own| [own.start, own.end]),
                })
            }
        });
        Some(Discovery { version, interpreter })
    }

    pub fn is_main_loop(&self, address: usize) -> bool {
        (self.main_loop[0]..self.main_loop[1]).contains(&address)
    }

    /// False while the interpreter starts or shuts down.
    #[inline]
    pub fn is_running(&self) -> bool {
        (self.is_initialized)() != 0
    }

    /// This thread's innermost frame.
    #[inline(always)]
    pub fn top_frame(&self, _: &Paused) -> Option<TopFrame> {
        let state = self.is_running().then(|| (self.thread_state)()).filter(|&state| state != 0)?;
        // SAFETY: it is this thread's state, and the layout says where its pointers are.
        let follow = |object, offset: &usize| unsafe { self.follow(object, *offset) };
        let frame = keeping(state, || self.layout.to_frame.iter().try_fold(state, follow))?;
        Some(TopFrame { state, frame })
    }

    /// [`Interpreter::walk`], for this thread's frames.
    #[inline]
    pub fn walk_own(&self, visit: impl FnMut(Frame) -> bool) {
        if let Some(top) = self.top_frame(&Paused(PhantomData)) {
            self.walk(top, visit);
        }
    }

    /// Gives `visit` the frames from `top` outwards, until it says no. The caller holds a lock that
    /// `free` and `munmap` wait for while the interpreter shuts down.
    #[inline]
    pub fn walk(&self, top: TopFrame, mut visit: impl FnMut(Frame) -> bool) {
        keeping(top.state, || {
            let mut frame = self.is_running().then_some(top.frame)?;
            for _ in 0..MAX_FRAMES_VISITED {
                // SAFETY: the frame is on that thread's Python stack.
                unsafe {
                    if self.read_frame(frame).is_some_and(|frame| !visit(frame)) {
                        break;
                    }
                    frame = self.follow(frame, self.layout.previous)?;
                }
            }
            Some(())
        });
    }

    /// # Safety
    /// `object` has a pointer at `offset`, for as long as the interpreter runs.
    #[inline]
    unsafe fn follow(&self, object: usize, offset: usize) -> Option<usize> {
        // SAFETY: the caller's contract.
        self.is_running().then(|| unsafe { read(object + offset) }).filter(|&next| next != 0)
    }

    /// `None` for a frame that runs no Python code.
    ///
    /// # Safety
    /// `frame` is on the Python stack of a thread that is not running it.
    #[inline]
    unsafe fn read_frame(&self, frame: usize) -> Option<Frame<'_>> {
        let layout = self.layout;
        // SAFETY: the offsets are this version's. The frame keeps its code object alive, and that
        // keeps its immutable strings and line table.
        unsafe {
            if layout.owner.is_some_and(|at| read::<u8>(frame + at) >= layout::FIRST_INTERNAL_OWNER)
            {
                return None;
            }
            // From 3.14 the low bits are a tag.
            let code = read::<usize>(frame + layout.code) & !7;
            if code == 0 || read::<usize>(code + layout.header_bytes - 8) != self.code_type {
                return None;
            }
            let offset = match layout.position {
                Position::Index { at, scale } => read::<i32>(frame + at).wrapping_mul(scale),
                Position::Pointer { at, bytecode } => {
                    read::<usize>(frame + at).wrapping_sub(code + bytecode) as i32
                }
                Position::InCopy { at, index, copies } => {
                    // The array begins with its length.
                    let entry = 8 + 8 * read::<u32>(frame + index) as usize;
                    let bytecode = read(read::<usize>(code + copies) + entry);
                    read::<usize>(frame + at).wrapping_sub(bytecode) as i32
                }
            };
            let [file, name, line_table] =
                [layout.filename, layout.name, layout.line_table].map(|at| read(code + at));
            let first_line = read(code + layout.first_line);
            Some(Frame {
                interpreter: self,
                address: frame,
                code,
                offset,
                file,
                name,
                line_table,
                first_line,
            })
        }
    }

    /// # Safety
    /// `string` is a `str` that outlives the result.
    #[inline(always)]
    unsafe fn text<'a>(&self, string: usize) -> Text<'a> {
        // SAFETY: a compact string's characters follow its header.
        unsafe {
            let fields = string + self.layout.header_bytes;
            let state = read::<u16>(fields + layout::PAST_LENGTH_AND_HASH) >> self.layout.kind_bit;
            if state & layout::STRING_IS_COMPACT == 0 {
                return Text { bytes: b"<unknown>", char_bytes: 1 };
            }
            let is_ascii = state & layout::STRING_IS_ASCII != 0;
            let start =
                string + if is_ascii { self.layout.ascii_text } else { self.layout.wide_text };
            let char_bytes = usize::from(state & 7).max(1);
            let chars = read::<usize>(fields).min(MAX_TEXT_CHARS);
            Text { bytes: memory::bytes(start, chars * char_bytes), char_bytes }
        }
    }
}

impl Frame<'_> {
    /// A quick key, made of addresses. Those are reused once the code is freed.
    #[inline(always)]
    pub fn place(&self) -> u64 {
        let Self { code, file, name, line_table, first_line, offset, .. } = *self;
        let position = (first_line as u64) << 32 | u64::from(offset as u32);
        mix(0, [code as u64, position])
            ^ mix(1, [file as u64, (name ^ line_table.rotate_left(32)) as u64])
    }

    /// A module's code starts at line 1, and is freed once it has run.
    #[inline(always)]
    pub fn is_modules(&self) -> bool {
        self.first_line <= 1
    }

    /// A quick check that a place has the same contents as before, from their ends.
    #[inline(always)]
    pub fn check(&self) -> u64 {
        let ([file, name], lines) = (self.texts(), self.lines());
        let lengths = (file.bytes.len() << 32 ^ lines.len()) as u64;
        let head = &lines[..lines.len().min(16)];
        mix(2, tail(file.bytes))
            ^ mix(3, tail(name.bytes))
            ^ mix(4, tail(head))
            ^ mix(5, tail(lines))
            ^ lengths
    }

    /// A key that is made of contents. Notebooks reuse the address of a code object for cell after cell.
    pub fn fingerprint(&self) -> u64 {
        let lines = self.lines();
        let edge = lines.len().min(LINE_TABLE_EDGE_BYTES);
        let edges = (lines.len(), &lines[..edge], &lines[lines.len() - edge..]);
        FixedState::default().hash_one((self.texts(), self.first_line, edges, self.offset))
    }

    #[inline]
    pub fn is_named(&self, function: &[u8]) -> bool {
        // SAFETY: the frame keeps its code object alive, and that keeps its strings.
        unsafe { self.interpreter.text(self.name) }.bytes == function
    }

    /// Whether the path of its file has this part. A path beyond Latin-1 has none.
    pub fn is_in(&self, part: &[u8]) -> bool {
        self.texts()[0].bytes.windows(part.len()).any(|own| own == part)
    }

    /// `self` and its type, if this is a frame of the method with that name in a file with that ending.
    #[inline]
    pub fn receiver_of(&self, method: &[u8], file: &[u8]) -> Option<[usize; 2]> {
        (self.is_named(method) && self.texts()[0].bytes.ends_with(file)).then_some(())?;
        let layout = self.interpreter.layout;
        // SAFETY: a method's frame has a first local. The low bits are a tag.
        let object = unsafe { read::<usize>(self.address + layout.locals?) } & !7;
        // SAFETY: that is an object, which the frame keeps alive.
        (object != 0).then(|| [object, unsafe { read(object + layout.header_bytes - 8) }])
    }

    /// Its file, function and line, if it is at a line.
    pub fn describe(&self) -> Option<(Vec<u8>, String, u32)> {
        let line = match self.interpreter.layout.is_free_threaded() {
            true => locations::line_at(self.lines(), self.first_line, self.offset)?,
            // SAFETY: the frame keeps its code object alive.
            false => unsafe { (self.interpreter.line_at)(self.code, self.offset) },
        };
        let line = line.try_into().ok()?;
        let [file, name] = self.texts().map(|text| text.encode());
        Some((file, String::from_utf8_lossy(&name).into_owned(), line))
    }

    #[inline]
    fn lines(&self) -> &[u8] {
        let fields = self.line_table + self.interpreter.layout.header_bytes;
        // SAFETY: the frame keeps its code object alive, and that keeps its line table.
        unsafe { memory::bytes(fields + layout::PAST_LENGTH_AND_HASH, read(fields)) }
    }

    #[inline(always)]
    fn texts(&self) -> [Text<'_>; 2] {
        // SAFETY: the frame keeps its code object alive, and that keeps its strings.
        unsafe { [self.interpreter.text(self.file), self.interpreter.text(self.name)] }
    }
}

/// Up to 16 bytes from the end.
#[inline(always)]
fn tail(bytes: &[u8]) -> [u64; 2] {
    let end = &bytes[bytes.len().saturating_sub(16)..];
    match (end.first_chunk().zip(end.last_chunk()), end.first_chunk().zip(end.last_chunk())) {
        (Some((&first, &last)), _) => [first, last].map(u64::from_ne_bytes),
        (_, Some((&first, &last))) => [first, last].map(|own| u32::from_ne_bytes(own).into()),
        _ => [end.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)), 0],
    }
}

/// One multiplication, which need not wait for another as a hasher's do. `field` keeps equal words apart.
#[inline(always)]
fn mix(field: u64, [a, b]: [u64; 2]) -> u64 {
    let salt = cache::SPREAD.wrapping_mul(2 * field + 1);
    let product = u128::from(a ^ salt) * u128::from(b ^ salt.rotate_left(32));
    product as u64 ^ (product >> 64) as u64
}

/// At shutdown the main thread frees the states and frames of daemon threads, which may be in a
/// walk. It clears the initialised flag first. Putting the state in the filter makes its `free`
/// wait for the lock, as `munmap` always does, so whatever passed the check stays mapped.
#[inline(always)]
fn keeping<T>(state: usize, work: impl FnOnce() -> T) -> T {
    let kept =
        &KEPT_STATES[state.wrapping_mul(cache::SPREAD as usize) >> (usize::BITS - KEPT_BITS)];
    let is_passing = kept.load(Ordering::Acquire) != state && !keep(state, kept);
    let result = work();
    if is_passing {
        filter::remove(state);
    }
    result
}

/// Puts a state in the filter, and returns whether it may stay there.
#[cold]
fn keep(state: usize, kept: &AtomicUsize) -> bool {
    filter::add(state);
    fence(Ordering::SeqCst);
    kept.compare_exchange(0, state, Ordering::Release, Ordering::Relaxed).is_ok()
}

impl Text<'_> {
    /// UTF-8, with the surrogates that stand for undecodable bytes in a path turned back into them.
    fn encode(&self) -> Vec<u8> {
        let mut encoded = Vec::new();
        for unit in self.bytes.chunks(self.char_bytes) {
            let point = unit.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte));
            match char::from_u32(point) {
                Some(character) => encoded.extend(character.encode_utf8(&mut [0; 4]).bytes()),
                None => encoded.push(point as u8),
            }
        }
        encoded
    }
}
