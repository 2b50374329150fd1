//! The objects that stacks have passed through, and what each means to gpumem.

use std::ffi::CStr;

use gpumem_ledger::{PythonFrames, PythonStack};
use gpumem_packages::Packages;
use gpumem_record::{FilePath, Module, ModuleId, NativeFrame, Record};

use super::cfi::{Rule, Scratch};
use super::image::Image;
use super::python::{Discovery, Interpreter, TopFrame};
use super::unwind::NativeStack;
use crate::symbols::{self, Role};
use crate::sys::cache;
use crate::sys::loader::{self, Code};

/// The starts of the file names of TensorFlow's libraries, and that of the one with its allocators.
const TENSORFLOW_FILES: [&[u8]; 3] =
    [b"libtensorflow", b"_pywrap_tensorflow", b"lib_pywrap_tensorflow"];
const FRAMEWORK_FILE: &[u8] = b"libtensorflow_framework";

/// The functions that a loaded object exports.
#[derive(Clone, Copy)]
pub struct Exports<'a>(&'a Image);

impl Exports<'_> {
    pub fn address(self, name: &CStr) -> Option<usize> {
        Some(self.0.export(name)?.start)
    }

    /// # Safety
    /// `F` is the function's type.
    pub unsafe fn function<F: Copy>(self, name: &CStr) -> Option<F> {
        // SAFETY: the caller's contract.
        Code::new(self.address(name)?).map(|code| unsafe { loader::as_function(code) })
    }
}

struct Loaded {
    id: ModuleId,
    image: Image,
    /// An allocator or the CUDA driver, whose mappings hold what is counted elsewhere.
    maps_for_others: bool,
}

#[derive(Default)]
pub struct Modules {
    /// Every module seen, by id. One that is loaded again keeps its id.
    seen: Vec<Module>,
    loaded: Vec<Loaded>,
    scratch: Option<Box<Scratch>>,
    interpreter: Option<(ModuleId, Interpreter)>,
    pub python_frames: PythonFrames,
    /// The number of `dlclose` calls under way.
    unloading: u32,
    pub python_version: Option<String>,
    gaps: Vec<String>,
    of_tensorflow: Vec<ModuleId>,
}

impl Modules {
    pub fn new(packages: Packages) -> Self {
        let mut modules = Self::default();
        modules.python_frames.packages = packages;
        modules
    }

    /// How to unwind from an address, and the frame to keep for it.
    pub fn describe(&mut self, address: usize) -> (Rule, NativeFrame) {
        let Some(index) = self.find(address) else { return (Rule::END, NativeFrame::default()) };
        let Loaded { id, image, .. } = &self.loaded[index];
        let frame = NativeFrame::new(*id, address.wrapping_sub(image.bias) as u64);
        if self.interpreter.as_ref().is_some_and(|(_, python)| python.is_main_loop(address)) {
            return (Rule::END, frame);
        }
        let scratch = self.scratch.get_or_insert_with(|| Box::new(Scratch::new_in()));
        (Rule::at(image, address, scratch).unwrap_or(Rule::END), frame)
    }

    /// Walks this thread's Python frames. `native` is what lies inside them.
    pub fn walk_own(&mut self, native: &[NativeFrame]) -> &PythonStack {
        let is_warm_up = self.interpreter().is_some_and(|(id, python)| {
            !python.is_running() && native.iter().any(|frame| frame.module() == *id)
        });
        // SAFETY: this thread is in a hook, called from that frame.
        unsafe { self.walk_from(self.top_frame()) };
        if is_warm_up {
            self.python_frames.end_as_warm_up();
        }
        self.python_frames.stack()
    }

    #[inline(always)]
    pub fn top_frame(&self) -> Option<TopFrame> {
        self.interpreter()?.1.top_frame()
    }

    /// # Safety
    /// As for [`Interpreter::walk`].
    pub unsafe fn walk_from(&mut self, top: Option<TopFrame>) -> &PythonStack {
        self.python_frames.begin();
        if let (Some((_, python)), Some(top), 0) = (&self.interpreter, top, self.unloading) {
            // SAFETY: the caller's contract.
            unsafe { python.walk(top, &mut self.python_frames) };
        }
        self.python_frames.stack()
    }

    pub fn python_exports(&self) -> Option<Exports<'_>> {
        let (id, _) = self.interpreter()?;
        self.loaded.iter().find(|loaded| loaded.id == *id).map(|loaded| Exports(&loaded.image))
    }

    pub fn tensorflow_seen(&self) -> bool {
        !self.of_tensorflow.is_empty()
    }

    pub fn is_libcs(&self, frame: &NativeFrame) -> bool {
        let name = self.seen.get(usize::from(frame.module().0)).map(|module| module.path.name());
        name.is_none_or(|name| {
            [&b"libc.so"[..], b"libc-2", b"ld-", b"libpthread", b"libdl"]
                .iter()
                .any(|start| name.starts_with(start))
        })
    }

    pub fn is_tensorflows(&self, frame: &NativeFrame) -> bool {
        self.of_tensorflow.contains(&frame.module())
    }

    /// Whether the caller of `mmap` is an allocator or the CUDA driver.
    pub fn maps_for_others(&self, stack: &NativeStack) -> bool {
        let caller = stack.frames().first().map(|frame| frame.module());
        self.loaded.iter().any(|loaded| loaded.maps_for_others && Some(loaded.id) == caller)
    }

    pub fn begin_unload(&mut self) {
        self.unloading += 1;
    }

    pub fn end_unload(&mut self) {
        self.unloading = self.unloading.saturating_sub(1);
        self.drop_unloaded();
    }

    pub fn export(&self, record: &mut Record) {
        record.modules = self.seen.clone();
        record.coverage.python = self.python_version.clone();
        record.coverage.tensorflow_seen = self.tensorflow_seen();
        record.coverage.gaps.extend_from_slice(&self.gaps);
        self.python_frames.export(record);
    }

    fn interpreter(&self) -> Option<&(ModuleId, Interpreter)> {
        self.interpreter.as_ref().filter(|_| self.unloading == 0)
    }

    fn find(&mut self, address: usize) -> Option<usize> {
        match self.loaded.iter().position(|loaded| loaded.image.span.contains(&address)) {
            Some(index) if self.loaded[index].image.is_loaded() => return Some(index),
            Some(_) => self.drop_unloaded(),
            None => {}
        }
        self.add(Image::containing(address)?)
    }

    fn drop_unloaded(&mut self) {
        let count = self.loaded.len();
        self.loaded.retain(|loaded| loaded.image.is_loaded());
        if self.loaded.len() < count {
            self.interpreter.take_if(|(id, _)| self.loaded.iter().all(|loaded| loaded.id != *id));
            cache::forget_all();
        }
    }

    fn add(&mut self, image: Image) -> Option<usize> {
        let discovery = Interpreter::discover(&image);
        let module = Module {
            path: FilePath(image.path.clone()),
            build_id: image.build_id().unwrap_or_default().into(),
            is_interpreter: discovery.is_some(),
        };
        let is_driver = module.path.name().starts_with(b"libcuda.so");
        let known = self.seen.iter().position(|seen| *seen == module);
        let id = ModuleId(known.unwrap_or(self.seen.len()).try_into().ok()?);
        if known.is_none() {
            let name = module.path.name();
            if TENSORFLOW_FILES.iter().any(|start| name.starts_with(start)) {
                self.of_tensorflow.push(id);
            }
            if name.starts_with(FRAMEWORK_FILE)
                && symbols::names(Role::Carve).all(|name| image.export(name).is_none())
            {
                self.gaps.push("This TensorFlow's allocator is unknown to gpumem, so its slabs are not itemised.".into());
            }
            self.seen.push(module);
        }
        if let Some(Discovery { version, interpreter }) = discovery
            && self.interpreter.is_none()
        {
            self.gaps.extend(interpreter.is_none().then(|| {
                format!("Python {version} is not a build that gpumem can read, so stacks are native only.")
            }));
            self.python_version = Some(version);
            self.interpreter = interpreter.map(|interpreter| (id, interpreter));
        }
        // An executable with an allocator linked in may also map memory for itself.
        let is_library = image.path.windows(3).any(|part| part == b".so");
        let maps_for_others = is_driver || is_library && image.export(c"malloc").is_some();
        self.loaded.push(Loaded { id, image, maps_for_others });
        Some(self.loaded.len() - 1)
    }
}
