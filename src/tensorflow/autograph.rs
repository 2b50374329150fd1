//! Maps a line that AutoGraph generated back to the line that the user wrote.
//!
//! TensorFlow keeps the maps of the functions being traced in `tf_stack._source_mapper_stacks`.
//! This reads them through the C API, and runs no Python code of its own.

use std::ffi::{CStr, c_char, c_int, c_long, c_ulong};

use gpumem_record::{FilePath, PythonFrame, PythonFrameId};

use crate::stack::Exports;
use crate::tracker;

const MAX_PATH_BYTES: usize = 1024;

/// A `PyObject *`.
type Raw = usize;

macro_rules! api {
    ($($field:ident = $name:literal: $signature:ty;)*) => {
        #[derive(Clone, Copy)]
        struct Api { $($field: $signature),* }

        impl Api {
            fn find(exports: Exports) -> Option<Self> {
                // SAFETY: these are the signatures of CPython's stable API.
                unsafe { Some(Self { $($field: exports.function($name)?),* }) }
            }
        }
    };
}

api! {
    take_gil = c"PyGILState_Ensure": unsafe extern "C-unwind" fn() -> c_int;
    release_gil = c"PyGILState_Release": unsafe extern "C-unwind" fn(c_int);
    error = c"PyErr_Occurred": unsafe extern "C" fn() -> Raw;
    clear_error = c"PyErr_Clear": unsafe extern "C-unwind" fn();
    modules = c"PyImport_GetModuleDict": unsafe extern "C" fn() -> Raw;
    thread = c"PyThread_get_thread_ident": unsafe extern "C" fn() -> c_ulong;
    build = c"Py_BuildValue": unsafe extern "C-unwind" fn(*const c_char, ...) -> Raw;
    attribute = c"PyObject_GetAttrString": unsafe extern "C-unwind" fn(Raw, *const c_char) -> Raw;
    dict_item = c"PyDict_GetItem": unsafe extern "C-unwind" fn(Raw, Raw) -> Raw;
    item = c"PySequence_GetItem": unsafe extern "C-unwind" fn(Raw, isize) -> Raw;
    text = c"PyUnicode_AsUTF8": unsafe extern "C-unwind" fn(Raw) -> *const c_char;
    number = c"PyLong_AsLong": unsafe extern "C-unwind" fn(Raw) -> c_long;
    refer = c"Py_IncRef": unsafe extern "C" fn(Raw);
    release = c"Py_DecRef": unsafe extern "C-unwind" fn(Raw);
}

/// Proof that this thread holds the GIL, with no exception set.
struct Gil(Api, c_int);

/// An owned reference.
struct Object<'a>(Raw, &'a Gil);

/// Enters the original of a generated frame in the tracker, or that it has none. It returns `None`
/// only if the tracker has stopped.
///
/// The thread came here from Python, and is about to take the GIL again in any case. It is not
/// inside gpumem while it calls Python, whose collector may free what the ledger holds.
pub fn map_back(generated: PythonFrameId) -> Option<()> {
    let mut file = [0; MAX_PATH_BYTES];
    let asked = tracker::enter(|tracker| {
        tracker.original_lines.insert(generated, None);
        let (frame, _) = tracker.modules.python_frames.get(generated)?;
        file[..MAX_PATH_BYTES - 1].get_mut(..frame.file.0.len())?.copy_from_slice(&frame.file.0);
        Some((Api::find(tracker.modules.python_exports()?)?, frame.line))
    })?;
    let note = |(api, line)| {
        let gil = Gil::take(api)?;
        let origin = gil.origin(CStr::from_bytes_until_nul(&file).ok()?, line)?;
        let (place, function) = (origin.item(0)?, origin.item(1)?);
        let (file, line) = (place.item(0)?, place.item(1)?.number()?);
        let (file, function) = (file.text()?, function.text().unwrap_or(c"<lambda>"));
        tracker::enter(|tracker| {
            let (file, function) =
                (FilePath(file.to_bytes().into()), function.to_string_lossy().into());
            let original =
                tracker.modules.python_frames.add_users(PythonFrame::new(file, function, line));
            tracker.original_lines.insert(generated, original);
        })
    };
    asked.and_then(note);
    Some(())
}

impl Gil {
    fn take(api: Api) -> Option<Self> {
        // SAFETY: any thread may ask for the GIL, whether or not it holds it.
        unsafe {
            let state = (api.take_gil)();
            if (api.error)() == 0 {
                return Some(Self(api, state));
            }
            (api.release_gil)(state);
        }
        None
    }

    /// The `OriginInfo` of a generated line.
    fn origin(&self, file: &CStr, line: u32) -> Option<Object<'_>> {
        let Api { build, modules, thread, .. } = self.0;
        // SAFETY: the GIL is held, and each format matches its arguments.
        let (modules, name, thread, place) = unsafe {
            (
                self.borrowed(modules())?,
                self.owned(build(c"s".as_ptr(), c"tensorflow.python.util.tf_stack".as_ptr()))?,
                self.owned(build(c"k".as_ptr(), thread()))?,
                self.owned(build(c"(sI)".as_ptr(), file.as_ptr(), line))?,
            )
        };
        let mappers = modules.get(&name)?.attribute(c"_source_mapper_stacks")?.get(&thread)?;
        let mut mappers = (0..).map_while(|index| mappers.item(index));
        mappers.find_map(|mapper| mapper.attribute(c"_source_map")?.get(&place))
    }

    fn owned(&self, raw: Raw) -> Option<Object<'_>> {
        if raw == 0 {
            // SAFETY: the GIL is held, and any exception is from gpumem's own call.
            unsafe { (self.0.clear_error)() };
            return None;
        }
        Some(Object(raw, self))
    }

    /// # Safety
    /// `raw` is null or a live object.
    unsafe fn borrowed(&self, raw: Raw) -> Option<Object<'_>> {
        // SAFETY: the caller's contract. Null is ignored.
        unsafe { (self.0.refer)(raw) };
        self.owned(raw)
    }
}

impl Drop for Gil {
    fn drop(&mut self) {
        // SAFETY: the state is from `take`, and any exception is from gpumem's own call.
        unsafe {
            (self.0.clear_error)();
            (self.0.release_gil)(self.1);
        }
    }
}

/// Each of these functions takes an object of any type, and fails if it is the wrong one.
impl Object<'_> {
    fn attribute(&self, name: &CStr) -> Option<Self> {
        // SAFETY: as above.
        self.1.owned(unsafe { (self.1.0.attribute)(self.0, name.as_ptr()) })
    }

    fn get(&self, key: &Object) -> Option<Self> {
        // SAFETY: as above.
        unsafe { self.1.borrowed((self.1.0.dict_item)(self.0, key.0)) }
    }

    fn item(&self, index: isize) -> Option<Self> {
        // SAFETY: as above.
        self.1.owned(unsafe { (self.1.0.item)(self.0, index) })
    }

    fn text(&self) -> Option<&CStr> {
        // SAFETY: as above. The characters live as long as the object.
        unsafe { (self.1.0.text)(self.0).as_ref().map(|text| CStr::from_ptr(text)) }
    }

    fn number(&self) -> Option<u32> {
        // SAFETY: as above.
        unsafe { (self.1.0.number)(self.0) }.try_into().ok()
    }
}

impl Drop for Object<'_> {
    fn drop(&mut self) {
        // SAFETY: the reference is owned, and the GIL is held.
        unsafe { (self.1.0.release)(self.0) }
    }
}
