//! The objects that stacks have passed through, and what each means to gpumem.

use std::path::Path;

use gpumem_ledger::{PythonFrames, PythonStack};
use gpumem_packages::Packages;
use gpumem_record::{FilePath, Module, ModuleId, NativeFrame, PythonFrame, PythonFrameId, Record};
use gpumem_sys::arch::{Rule, Scratch};
use gpumem_sys::image::Image;
use gpumem_sys::python::{Discovery, Frame, Interpreter, Paused, TopFrame};
use gpumem_sys::{cache, loader};

use crate::unwind::NativeStack;
use crate::{FrameworkLibraries, Frameworks, python};

struct Loaded {
    id: ModuleId,
    image: Image,
    /// An allocator or the CUDA driver, whose mappings hold what is counted elsewhere.
    maps_for_others: bool,
}

pub struct Modules {
    pub frameworks: FrameworkLibraries,
    /// Python 3.8 keeps the script's path as it was typed, which is from here.
    start_folder: &'static Path,
    /// Every module seen, by id. One that is loaded again keeps its id.
    seen: Vec<Module>,
    loaded: Vec<Loaded>,
    scratch: Option<Box<Scratch>>,
    interpreter: Option<(ModuleId, Interpreter)>,
    pub python_frames: PythonFrames,
    /// The number of `dlclose` calls under way.
    unloading: u32,
    pub python_version: Option<String>,
    /// Its build is one whose layout is known.
    pub has_read_python: bool,
    gaps: Vec<String>,
}

impl Modules {
    pub fn new(frameworks: Frameworks, packages: Packages, start_folder: &'static Path) -> Self {
        let mut python_frames = PythonFrames::default();
        python_frames.packages = packages;
        let (seen, loaded, scratch, interpreter, unloading, python_version, gaps) =
            Default::default();
        Self {
            frameworks: FrameworkLibraries::new(frameworks),
            start_folder,
            seen,
            loaded,
            scratch,
            interpreter,
            python_frames,
            unloading,
            python_version,
            has_read_python: false,
            gaps,
        }
    }

    /// How to unwind from an address, and the frame to keep for it. gpumem's own are not kept.
    pub fn describe(&mut self, address: usize) -> (Rule, NativeFrame) {
        let Some(index) = self.find(address) else { return (Rule::END, NativeFrame::default()) };
        let Loaded { id, image, .. } = &self.loaded[index];
        let frame = match loader::is_own(address) {
            true => NativeFrame::default(),
            false => NativeFrame::new(*id, address.wrapping_sub(image.bias) as u64),
        };
        if self.interpreter.as_ref().is_some_and(|(_, python)| python.is_main_loop(address)) {
            return (Rule::END, frame);
        }
        let scratch = self.scratch.get_or_insert_with(|| Box::new(Scratch::new_in()));
        (Rule::at(image, address, scratch).unwrap_or(Rule::END), frame)
    }

    /// Walks this thread's Python frames. `native` is what lies inside them.
    pub fn walk_own(&mut self, native: &[NativeFrame], stack: &mut PythonStack) {
        stack.clear();
        let Some((id, python)) = self.interpreter.filter(|_| self.unloading == 0) else { return };
        python.walk_own(|frame| self.push(&frame, stack));
        self.python_frames.shortened_stacks += u64::from(stack.is_shortened);
        if !python.is_running() && native.iter().any(|frame| frame.module() == id) {
            stack.end_as_warm_up();
        }
    }

    /// This thread's Python frames.
    pub fn python_stack(&mut self) -> PythonStack {
        let mut stack = PythonStack::default();
        self.walk_own(&[], &mut stack);
        stack
    }

    pub fn user_line(&mut self) -> Option<PythonFrameId> {
        self.python_stack().user_line()
    }

    #[inline(always)]
    pub(crate) fn top_frame(&self, paused: &Paused) -> Option<TopFrame> {
        self.interpreter()?.top_frame(paused)
    }

    pub(crate) fn walk_from(&mut self, top: Option<TopFrame>) -> PythonStack {
        let mut stack = PythonStack::default();
        if let Some((python, top)) = self.interpreter().copied().zip(top) {
            python.walk(top, |frame| self.push(&frame, &mut stack));
        }
        stack
    }

    #[inline]
    fn push(&mut self, frame: &Frame, stack: &mut PythonStack) -> bool {
        let describe = || {
            let (file, function, line) = frame.describe()?;
            Some(PythonFrame::new(absolute(self.start_folder, FilePath(file)), function, line))
        };
        let intern = |fingerprint| Some(self.python_frames.look_up(fingerprint, describe));
        python::look_up(frame, intern).is_some_and(|known| stack.push(known))
    }

    /// A copy is good until the generation of the address caches changes.
    #[inline]
    pub fn interpreter(&self) -> Option<&Interpreter> {
        self.interpreter.as_ref().filter(|_| self.unloading == 0).map(|(_, python)| python)
    }

    pub fn interpreters_image(&self) -> Option<&Image> {
        let (id, _) = self.interpreter.filter(|_| self.unloading == 0)?;
        self.loaded.iter().find(|loaded| loaded.id == id).map(|loaded| &loaded.image)
    }

    pub fn is_libcs(&self, frame: &NativeFrame) -> bool {
        let name = self.seen.get(usize::from(frame.module().0)).map(|module| module.path.name());
        name.is_none_or(|name| {
            [&b"libc.so"[..], b"libc-2", b"ld-", b"libpthread", b"libdl"]
                .iter()
                .any(|start| name.starts_with(start))
        })
    }

    /// Whether the stack passes through `dl_iterate_phdr`, which holds a lock of the loader's while it
    /// calls the program back.
    #[cold]
    pub fn is_under_loaders_lock(&self, stack: &NativeStack) -> bool {
        let Some(libc) = Image::of_libc() else { return false };
        let function = libc.export(c"dl_iterate_phdr").unwrap_or_default();
        let mut libcs = stack.frames().iter().filter(|frame| self.is_libcs(frame));
        libcs.any(|frame| function.contains(&libc.bias.wrapping_add(frame.address() as usize)))
    }

    /// Whether the caller of `mmap` is an allocator or the CUDA driver.
    pub fn maps_for_others(&self, stack: &NativeStack) -> bool {
        let caller = stack.frames().first().map(|frame| frame.module());
        self.loaded.iter().any(|loaded| loaded.maps_for_others && Some(loaded.id) == caller)
    }

    pub fn begin_unload(&mut self) {
        self.unloading += 1;
        cache::forget_all();
    }

    pub fn end_unload(&mut self) {
        self.unloading = self.unloading.saturating_sub(1);
        self.drop_unloaded();
    }

    pub fn export(&self, record: &mut Record) {
        record.modules = self.seen.clone();
        record.coverage.python = self.python_version.clone();

        record.coverage.gaps.extend_from_slice(&self.gaps);
        self.frameworks.describe(&mut record.coverage);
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
        let known = self.seen.iter().position(|seen| *seen == module);
        let id = ModuleId(known.unwrap_or(self.seen.len()).try_into().ok()?);
        if known.is_none() {
            self.frameworks.add(id, module.path.name(), &image);
            self.seen.push(module);
        }
        if let Some(Discovery { version, interpreter }) = discovery
            && self.interpreter.is_none()
        {
            self.gaps.extend(interpreter.is_none().then(|| {
                format!("Python {version} is not a build that gpumem can read, so stacks are native only.")
            }));
            let unseen = "Free-threaded Python keeps its own objects in mimalloc, where they are not itemised.";
            self.gaps.extend(version.ends_with('t').then(|| unseen.into()));
            (self.python_version, self.has_read_python) = (Some(version), interpreter.is_some());
            self.interpreter = interpreter.map(|interpreter| (id, interpreter));
            cache::forget_all();
        }
        // An executable with an allocator linked in may also map memory for itself.
        let is_library = image.path.windows(3).any(|part| part == b".so");
        let maps_for_others = is_driver || is_library && image.export(c"malloc").is_some();
        self.loaded.push(Loaded { id, image, maps_for_others });
        Some(self.loaded.len() - 1)
    }
}

fn absolute(folder: &Path, file: FilePath) -> FilePath {
    match file.0.first() {
        Some(b'/' | b'<') => file,
        _ => folder.join(file.as_path()).as_path().into(),
    }
}
