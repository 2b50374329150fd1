//! The few functions of CPython's C API that reading a framework's own tables takes.

use std::ffi::{CStr, c_char, c_int, c_long, c_ulong};

use crate::image::Image;
use crate::loader::{self, Code};

/// A `PyObject *`.
type Raw = usize;

macro_rules! api {
    ($($field:ident = $name:literal: $signature:ty;)*) => {
        #[derive(Clone, Copy)]
        pub struct Api { $($field: $signature),* }

        impl Api {
            pub fn find(image: &Image) -> Option<Self> {
                let find = |name| Code::new(image.export(name)?.start);
                // SAFETY: these are the signatures of CPython's stable API.
                unsafe { Some(Self { $($field: loader::as_function(find($name)?)),* }) }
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
pub struct Gil(Api, c_int);

/// An owned reference.
pub struct Object<'a>(Raw, &'a Gil);

impl Gil {
    /// `None` if an exception is set.
    pub fn take(api: Api) -> Option<Self> {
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

    /// A module that has been imported.
    pub fn module(&self, name: &CStr) -> Option<Object<'_>> {
        // SAFETY: the GIL is held, and the format matches its argument.
        unsafe {
            let name = self.owned((self.0.build)(c"s".as_ptr(), name.as_ptr()))?;
            self.borrowed((self.0.modules)())?.get(&name)
        }
    }

    /// What `threading.get_ident()` returns.
    pub fn thread_id(&self) -> Option<Object<'_>> {
        // SAFETY: as above.
        self.owned(unsafe { (self.0.build)(c"k".as_ptr(), (self.0.thread)()) })
    }

    /// A tuple of a `str` and an `int`.
    pub fn pair(&self, text: &CStr, number: u32) -> Option<Object<'_>> {
        // SAFETY: as above.
        self.owned(unsafe { (self.0.build)(c"(sI)".as_ptr(), text.as_ptr(), number) })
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
    pub fn attribute(&self, name: &CStr) -> Option<Self> {
        // SAFETY: as above.
        self.1.owned(unsafe { (self.1.0.attribute)(self.0, name.as_ptr()) })
    }

    pub fn get(&self, key: &Object) -> Option<Self> {
        // SAFETY: as above.
        unsafe { self.1.borrowed((self.1.0.dict_item)(self.0, key.0)) }
    }

    pub fn item(&self, index: isize) -> Option<Self> {
        // SAFETY: as above.
        self.1.owned(unsafe { (self.1.0.item)(self.0, index) })
    }

    pub fn text(&self) -> Option<&CStr> {
        // SAFETY: as above. The characters live as long as the object.
        unsafe { (self.1.0.text)(self.0).as_ref().map(|text| CStr::from_ptr(text)) }
    }

    pub fn number(&self) -> Option<u32> {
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
