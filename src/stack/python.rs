//! Walks a thread's Python frames, without the GIL and without linking to libpython.
//!
//! A thread's own frames cannot change while it is in a hook, and they keep their code objects
//! alive.

use std::ffi::{CStr, c_char, c_int};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use foldhash::fast::FixedState;
use gpumem_ledger::PythonFrames;
use gpumem_record::{FilePath, PythonFrame};

use super::image::Image;
use super::python_layout::{self as layout, Layout, Position};
use crate::config;
use crate::sys::filter;
use crate::sys::loader::{self, Code};
use crate::sys::memory::{self, read};

const MAX_FRAMES_VISITED: usize = 1024;
const MAX_TEXT_CHARS: usize = 4096;
/// This much of each end of a line table goes into a frame's fingerprint.
const LINE_TABLE_EDGE_BYTES: usize = 32;

pub struct Interpreter {
    layout: &'static Layout,
    is_initialized: extern "C" fn() -> c_int,
    thread_state: extern "C" fn() -> usize,
    line_at: unsafe extern "C" fn(usize, c_int) -> c_int,
    code_type: usize,
    main_loop: Range<usize>,
}

pub struct Discovery {
    pub version: String,
    /// `None` for a version or build whose layout is unknown.
    pub interpreter: Option<Interpreter>,
}

/// A thread's innermost frame at some moment.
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
        let version = banner.split(' ').next().unwrap_or_default();
        // Free-threaded builds have another layout.
        let is_usual_build = export(c"_Py_DecRefShared").is_none();
        let interpreter = layout::of(version).filter(|_| is_usual_build).and_then(|layout| {
            // SAFETY: these are the signatures of the public C API.
            unsafe {
                Some(Self {
                    layout,
                    is_initialized: loader::as_function(export(c"Py_IsInitialized")?),
                    thread_state: loader::as_function(export(c"PyGILState_GetThisThreadState")?),
                    line_at: loader::as_function(export(c"PyCode_Addr2Line")?),
                    code_type: export(c"PyCode_Type")?.get(),
                    main_loop: image.export(c"_PyEval_EvalFrameDefault").unwrap_or_default(),
                })
            }
        });
        Some(Discovery { version: version.into(), interpreter })
    }

    pub fn is_main_loop(&self, address: usize) -> bool {
        self.main_loop.contains(&address)
    }

    /// False while the interpreter starts or shuts down.
    pub fn is_running(&self) -> bool {
        (self.is_initialized)() != 0
    }

    /// This thread's innermost frame. The caller holds the tracker's lock.
    #[inline(always)]
    pub fn top_frame(&self) -> Option<TopFrame> {
        let state = self.is_running().then(|| (self.thread_state)()).filter(|&state| state != 0)?;
        // SAFETY: it is this thread's state, and the layout says where its pointers are.
        let follow = |object, offset: &usize| unsafe { self.follow(object, *offset) };
        let frame = keeping(state, || self.layout.to_frame.iter().try_fold(state, follow))?;
        Some(TopFrame { state, frame })
    }

    /// Pushes the frames from `top` outwards. The caller holds the tracker's lock.
    ///
    /// # Safety
    /// The thread of `top` has not returned to that frame since.
    pub unsafe fn walk(&self, top: TopFrame, frames: &mut PythonFrames) {
        keeping(top.state, || {
            let mut frame = self.is_running().then_some(top.frame)?;
            for _ in 0..MAX_FRAMES_VISITED {
                // SAFETY: the frame is on that thread's Python stack.
                unsafe {
                    if self.push_frame(frame, frames) == Some(false) {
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
    unsafe fn follow(&self, object: usize, offset: usize) -> Option<usize> {
        // SAFETY: the caller's contract.
        self.is_running().then(|| unsafe { read(object + offset) }).filter(|&next| next != 0)
    }

    /// Returns whether more frames are wanted, or `None` for a frame that runs no Python code.
    ///
    /// # Safety
    /// `frame` is on the Python stack of a thread that is not running it.
    unsafe fn push_frame(&self, frame: usize, frames: &mut PythonFrames) -> Option<bool> {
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
            if code == 0 || read::<usize>(code + layout::OBJECT_TYPE) != self.code_type {
                return None;
            }
            let offset = match layout.position {
                Position::Index { at, scale } => read::<i32>(frame + at).wrapping_mul(scale),
                Position::Pointer { at, bytecode } => {
                    read::<usize>(frame + at).wrapping_sub(code + bytecode) as i32
                }
            };
            let [file, name, table]: [usize; 3] =
                [layout.filename, layout.name, layout.line_table].map(|at| read(code + at));
            // A module's code starts at line 1, and is freed once it has run.
            let first_line: i32 = read(code + layout.first_line);
            let place = (first_line > 1).then(|| {
                FixedState::default().hash_one((code, file, name, table, first_line, offset))
            });
            // Notebooks reuse the address of a code object for cell after cell.
            let fingerprint = || {
                let lines = memory::bytes(table + layout::BYTES_DATA, read(table + layout::LENGTH));
                let edge = lines.len().min(LINE_TABLE_EDGE_BYTES);
                let edges = (lines.len(), &lines[..edge], &lines[lines.len() - edge..]);
                FixedState::default().hash_one((
                    self.text(file),
                    self.text(name),
                    first_line,
                    edges,
                    offset,
                ))
            };
            Some(frames.push(place, fingerprint, || {
                let (file, name) = (self.text(file), self.text(name));
                let line = (self.line_at)(code, offset).try_into().ok()?;
                let function = String::from_utf8_lossy(&name.encode()).into_owned();
                Some(PythonFrame::new(absolute(file.encode()), function, line))
            }))
        }
    }

    /// # Safety
    /// `string` is a `str` that outlives the result.
    unsafe fn text<'a>(&self, string: usize) -> Text<'a> {
        // SAFETY: a compact string's characters follow its header.
        unsafe {
            let state: u8 = read(string + layout::STRING_STATE);
            if state & layout::STRING_IS_COMPACT == 0 {
                return Text { bytes: b"<unknown>", char_bytes: 1 };
            }
            let is_ascii = state & layout::STRING_IS_ASCII != 0;
            let start =
                string + if is_ascii { self.layout.ascii_text } else { self.layout.wide_text };
            let char_bytes = usize::from(state >> 2 & 7).max(1);
            let chars = read::<usize>(string + layout::LENGTH).min(MAX_TEXT_CHARS);
            Text { bytes: memory::bytes(start, chars * char_bytes), char_bytes }
        }
    }
}

/// At shutdown the main thread frees the states and frames of daemon threads, which may be in a
/// walk. It clears the initialised flag first. Putting the state in the filter makes its `free`
/// wait for the lock, as `munmap` always does, so whatever passed the check stays mapped.
#[inline(always)]
fn keeping<T>(state: usize, work: impl FnOnce() -> T) -> T {
    filter::add(state);
    fence(Ordering::SeqCst);
    let result = work();
    filter::remove(state);
    result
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

/// Python 3.8 keeps the script's path as it was typed.
fn absolute(file: Vec<u8>) -> FilePath {
    let file = FilePath(file);
    let is_relative = !matches!(file.0.first(), Some(b'/' | b'<'));
    match config::get() {
        Some(config) if is_relative => config.start_folder.join(file.as_path()).as_path().into(),
        _ => file,
    }
}
