//! The objects that stacks have passed through, and what each means to gpumem.

use gpumem_ledger::{PythonFrames, StackRef};
use gpumem_record::{FilePath, Module, ModuleId, NativeFrame, Record};

use super::cfi::{Rule, Scratch};
use super::image::Image;
use super::python::{Discovery, Interpreter, Walk};
use super::unwind::NativeStack;
use crate::sys::cache;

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
    python_frames: PythonFrames,
    /// The number of `dlclose` calls under way.
    unloading: u32,
    pub python_version: Option<String>,
    python_gap: Option<String>,
    pub tensorflow_seen: bool,
}

impl Modules {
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

    /// Joins a native stack to this thread's Python stack.
    pub fn whole_stack<'a>(&'a mut self, native: &'a NativeStack) -> StackRef<'a> {
        let native = native.frames();
        self.python_frames.begin();
        if let Some((id, python)) = &self.interpreter
            && self.unloading == 0
            && python.walk(&mut self.python_frames) == Walk::NotRunning
            && native.iter().any(|frame| frame.module() == *id)
        {
            return StackRef::WARM_UP;
        }
        self.python_frames.stack(native)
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
        record.coverage.tensorflow_seen = self.tensorflow_seen;
        record.coverage.gaps.extend(self.python_gap.clone());
        self.python_frames.export(record);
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
        self.tensorflow_seen |= module.path.name().starts_with(b"libtensorflow");
        let known = self.seen.iter().position(|seen| *seen == module);
        let id = ModuleId(known.unwrap_or(self.seen.len()).try_into().ok()?);
        if known.is_none() {
            self.seen.push(module);
        }
        if let Some(Discovery { version, interpreter }) = discovery
            && self.interpreter.is_none()
        {
            self.python_gap = interpreter.is_none().then(|| {
                format!("Python {version} is not a build that gpumem can read, so stacks are native only.")
            });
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
