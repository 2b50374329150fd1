//! Which frame of a stack is to blame, and whose code made the allocation.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::sync::LazyLock;

use gpumem_packages::FRAMEWORKS;
use gpumem_record::{
    Callsite, FilePath, Module, NativeFrame, Origin, PythonFrame, Record, Stack, Symbol,
};

/// Libraries that manage memory of their own, by the start of their file name or by their folder.
const FRAMEWORK_FILES: &[&str] =
    &["libtensorflow", "_pywrap", "lib_pywrap", "libtorch", "libc10", "libjax", "libxla", "xla_"];
const FRAMEWORK_FOLDERS: &[&str] =
    &["tensorflow", "torch", "jaxlib", "jax_plugins", "cupy", "cupy_backends"];
const NVIDIA_FILES: &[&str] = &[
    "libcublas",
    "libcudnn",
    "libnccl",
    "libcufft",
    "libcusolver",
    "libcusparse",
    "libcurand",
    "libcupti",
    "libnvrtc",
    "libnvJitLink",
    "libnvinfer",
    "libnvidia-",
];
const CUDA_FILES: &[&str] = &["libcuda.so", "libcudart"];
const RUNTIME_FILES: &[&str] =
    &["libc.so", "libc-2", "ld-", "libpthread", "libdl", "libstdc++", "libc++", "libgcc"];
const SYSTEM_FOLDERS: &[&str] = &["/lib", "/usr/lib"];

/// Starts of linker names: operator new, the C++ and Rust libraries, and a static CUDA runtime.
const PLUMBING_NAMES: &[&str] = &[
    "_Znw",
    "_Zna",
    "_ZSt",
    "_ZNSt",
    "_ZNKSt",
    "_ZNSs",
    "_ZNSa",
    "_ZN9__gnu_cxx",
    "_ZN5alloc",
    "_ZN4core",
    "_ZN3std",
    "__rust_",
    "__rdl_",
    "_ZN6cudarc",
    "libcudart_static",
    "__cudart",
    "_ZN6cudart",
    "cudaMalloc",
    "cudaHostAlloc",
    "_Z10cudaMalloc",
    "_ZL10cudaMalloc",
];
const PLUMBING_SOURCES: &[&str] =
    &["/usr/include/", "/include/c++/", "/rustc/", "/.cargo/registry/"];

/// One function of a stack, Python or native.
#[derive(Clone, Copy)]
pub(crate) enum Frame<'a> {
    Python(&'a PythonFrame),
    Native { module: &'a Module, address: u64, symbol: Option<&'a Symbol> },
}

/// What a group's callsites have in common. It is the same in every process of a run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Culprit<'a> {
    Line(&'a FilePath, u32),
    Function(&'a FilePath, &'a str),
    Address(&'a FilePath, u64),
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    Framework,
    NvidiaLibrary,
    /// The CUDA driver or runtime.
    Cuda,
    /// libc, the loader or the C++ runtime.
    Runtime,
    /// Another library of the system's, or one that Python installed.
    Library,
    Interpreter,
    User,
}

pub(crate) fn owner(module: &Module) -> Owner {
    let path = module.path.0.as_slice();
    let named = |starts: &[&str]| {
        starts.iter().any(|start| module.path.name().starts_with(start.as_bytes()))
    };
    let mut from_packages =
        path.split(|&byte| byte == b'/').skip_while(|name| !name.ends_with(b"-packages"));
    let package = from_packages.nth(1);
    match () {
        _ if module.is_interpreter => Owner::Interpreter,
        _ if named(&["libffi"]) => Owner::Interpreter,
        _ if named(CUDA_FILES) => Owner::Cuda,
        _ if named(NVIDIA_FILES) => Owner::NvidiaLibrary,
        _ if named(RUNTIME_FILES) => Owner::Runtime,
        _ if named(FRAMEWORK_FILES)
            || FRAMEWORK_FOLDERS.iter().any(|name| package == Some(name.as_bytes())) =>
        {
            Owner::Framework
        }
        _ if package.is_some()
            || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder.as_bytes())) =>
        {
            Owner::Library
        }
        _ if module
            .path
            .as_path()
            .parent()
            .is_some_and(|folder| folder.ends_with("lib-dynload")) =>
        {
            Owner::Interpreter
        }
        _ => Owner::User,
    }
}

/// Every frame, innermost first, with inlined calls spelt out.
pub(crate) fn frames<'a>(record: &'a Record, stack: &'a Stack) -> impl Iterator<Item = Frame<'a>> {
    native_frames(record, &stack.native).chain(python_frames(record, stack).map(Frame::Python))
}

pub(crate) fn native_frames<'a>(
    record: &'a Record,
    native: &'a [NativeFrame],
) -> impl Iterator<Item = Frame<'a>> {
    native.iter().flat_map(|frame| {
        let module = &record.modules[usize::from(frame.module().0)];
        let symbols = record.names.symbols.get(frame).map_or(&[][..], Vec::as_slice);
        let unnamed = symbols.is_empty().then_some(None);
        symbols.iter().map(Some).chain(unnamed).map(|symbol| Frame::Native {
            module,
            address: frame.address(),
            symbol,
        })
    })
}

/// The linker's names of a callsite's native frames, as far as they were looked up.
pub(crate) fn symbols<'a>(record: &'a Record, site: &'a Callsite) -> impl Iterator<Item = &'a str> {
    let symbols = site.stack.native.iter().filter_map(|frame| record.names.symbols.get(frame));
    symbols.flatten().map(|symbol| symbol.function.as_str())
}

pub(crate) fn python_frames<'a>(
    record: &'a Record,
    stack: &'a Stack,
) -> impl Iterator<Item = &'a PythonFrame> {
    stack.python.iter().map(|id| &record.python_frames[id])
}

/// The user's innermost line or, failing that, the nearest thing to it.
pub(crate) fn blamed<'a>(record: &'a Record, stack: &'a Stack) -> Option<Frame<'a>> {
    let line = |origin| python_frames(record, stack).find(|frame| frame.origin() == origin);
    let function = |wanted: fn(Owner) -> bool| {
        native_frames(record, &stack.native)
            .find(|frame| frame.owner().is_some_and(wanted) && !frame.is_plumbing())
    };
    let first_line = |origins: [Origin; 2]| origins.into_iter().find_map(line).map(Frame::Python);
    first_line([Origin::User, Origin::Unfiled])
        .or_else(|| stack.python.first().and_then(|_| r_caller(record)))
        .or_else(|| first_line([Origin::Library, Origin::Generated]))
        .or_else(|| function(|owner| owner == Owner::User))
        .or_else(|| function(|owner| !matches!(owner, Owner::Runtime | Owner::Cuda)))
        .or_else(|| native_frames(record, &stack.native).next())
}

/// Stands for the user's R code, which calls Python's libraries through reticulate.
pub(crate) fn r_caller(record: &Record) -> Option<Frame<'_>> {
    static CALLER: LazyLock<Symbol> =
        LazyLock::new(|| Symbol { function: "your R code".into(), place: None });
    let named = |name: &[u8]| record.modules.iter().find(|module| module.path.name() == name);
    // With rpy2 it is Python that calls R.
    let module = named(b"reticulate.so").or_else(|| named(b"R")).and(named(b"libR.so"))?;
    Some(Frame::Native { module, address: 0, symbol: Some(&CALLER) })
}

impl<'a> Frame<'a> {
    pub fn culprit(self) -> Culprit<'a> {
        match self {
            Self::Python(frame) => Culprit::Line(&frame.file, frame.line),
            Self::Native { module, symbol: Some(symbol), .. } => {
                Culprit::Function(&module.path, &symbol.function)
            }
            Self::Native { module, address, .. } => Culprit::Address(&module.path, address),
        }
    }

    pub fn function(self) -> Cow<'a, str> {
        match self {
            Self::Python(frame) => frame.function.as_str().into(),
            Self::Native { symbol: Some(symbol), .. } => {
                addr2line::demangle_auto(symbol.function.as_str().into(), None)
            }
            Self::Native { module, address, .. } => {
                format!("{}+{address:#x}", String::from_utf8_lossy(module.path.name())).into()
            }
        }
    }

    pub fn place(self) -> Option<(&'a FilePath, u32)> {
        match self {
            Self::Python(frame) => Some((&frame.file, frame.line)),
            Self::Native { symbol, .. } => symbol?.place.as_ref().map(|(file, line)| (file, *line)),
        }
    }

    pub fn module(self) -> Option<&'a Module> {
        match self {
            Self::Python(_) => None,
            Self::Native { module, .. } => Some(module),
        }
    }

    pub fn owner(self) -> Option<Owner> {
        self.module().map(owner)
    }

    pub fn is_users(self) -> bool {
        match self {
            Self::Python(frame) => matches!(frame.origin(), Origin::User | Origin::Unfiled),
            Self::Native { module, .. } => owner(module) == Owner::User && !self.is_plumbing(),
        }
    }

    pub fn is_frameworks(self) -> bool {
        match self {
            Self::Python(frame) => {
                let is_framework = |name: &OsStr| FRAMEWORKS.iter().any(|own| name == *own);
                !self.is_users() && frame.file.as_path().iter().any(is_framework)
            }
            Self::Native { module, .. } => owner(module) == Owner::Framework,
        }
    }

    /// Whether it is library code that allocates for its caller, in whichever module it ended up.
    pub fn is_plumbing(self) -> bool {
        let Self::Native { symbol: Some(symbol), .. } = self else { return false };
        let source = symbol.place.as_ref().map(|(file, _)| file.to_text()).unwrap_or_default();
        PLUMBING_NAMES.iter().any(|start| symbol.function.starts_with(start))
            || PLUMBING_SOURCES.iter().any(|part| source.contains(part))
    }
}
