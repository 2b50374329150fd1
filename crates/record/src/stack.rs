//! Stacks, and what their frames refer to.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{FrameworkId, LabelId, Tape};

/// Where an allocation was made. Both lists are innermost first. When there are Python frames,
/// the native ones end where the interpreter's loop begins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub native: Vec<NativeFrame>,
    pub python: Vec<PythonFrameId>,
    /// Made by an import, or by the interpreter's start-up or shutdown. Such stacks are not kept.
    pub warm_up: bool,
    pub tags: Tags,
}

/// What tells callsites apart, besides their frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tags {
    pub kind: Kind,
    pub caller: Caller,
    /// The op that was running, after the layers or modules that it was in.
    pub op: Option<LabelId>,
    /// The `tf.function` or jitted function that was running.
    pub function: Option<LabelId>,
    #[serde(default)]
    pub tape: Tape,
    /// The innermost on the stack. It is not noted for the heap's plain blocks.
    #[serde(default)]
    pub framework: Option<FrameworkId>,
    /// For a gradient, the user's line that ran its op in the forward pass.
    #[serde(default)]
    pub forward_line: Option<PythonFrameId>,
}

/// What was allocated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Block,
    Mapping,
    /// A tensor that the driver or the heap served.
    Tensor,
    /// A tensor inside a slab.
    Carved,
    /// What a framework's allocator takes in order to carve tensors from it.
    Slab,
}

/// Whose Python frames a stack has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Caller {
    /// The allocating thread's.
    #[default]
    Own,
    /// Those of the one thread that was waiting for the framework, or that gave it this work.
    Waiting,
    /// Those of a thread that called the framework at about that time.
    Inferred,
}

/// An index into the record's modules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub u16);

/// A call instruction: its module, and its address as that module's file numbers it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct NativeFrame(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PythonFrameId(pub u32);

/// A path, which need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FilePath(#[serde(with = "serde_bytes")] pub Vec<u8>);

/// An executable or shared library.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Module {
    pub path: FilePath,
    #[serde(with = "serde_bytes")]
    pub build_id: Vec<u8>,
    pub is_interpreter: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonFrame {
    pub file: FilePath,
    pub function: String,
    pub line: u32,
    /// Whether its package is the user's, where that was looked up. Otherwise its path tells.
    #[serde(default)]
    pub is_users: Option<bool>,
}

/// A native function, with its place in the source when there is debug info.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symbol {
    /// As the linker spells it.
    pub function: String,
    pub place: Option<(FilePath, u32)>,
}

/// Whose code a Python frame runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    User,
    /// `<string>` and the like: the user's under `python -c`, but also what dataclasses generate.
    Unfiled,
    /// Code that AutoGraph wrote in place of a function, which may be the user's.
    Generated,
    Library,
    Importer,
}

impl Kind {
    pub fn is_tensor(self) -> bool {
        matches!(self, Self::Tensor | Self::Carved)
    }
}

impl NativeFrame {
    const ADDRESS_BITS: u32 = 48;

    pub fn new(module: ModuleId, address: u64) -> Self {
        Self(u64::from(module.0) << Self::ADDRESS_BITS | Self(address).address())
    }

    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub fn to_bits(self) -> u64 {
        self.0
    }

    pub fn module(self) -> ModuleId {
        ModuleId((self.0 >> Self::ADDRESS_BITS) as u16)
    }

    pub fn address(self) -> u64 {
        self.0 & ((1 << Self::ADDRESS_BITS) - 1)
    }
}

impl FilePath {
    /// Whether `tempfile` could have named it, as it does AutoGraph's files up to TensorFlow 2.6.
    pub fn is_temporary_script(&self) -> bool {
        let random = self.name().strip_prefix(b"tmp").and_then(|rest| rest.strip_suffix(b".py"));
        random.is_some_and(|part| part.len() == 8)
    }

    /// Whether it is a module that `torch.compile` wrote, such as `ab/cab….py`. Its cache may be anywhere.
    pub fn is_inductors(&self) -> bool {
        let mut parts = self.0.rsplit(|&byte| byte == b'/');
        let hash = parts.next().and_then(|name| name.strip_prefix(b"c")?.strip_suffix(b".py"));
        hash.is_some_and(|hash| hash.len() == 51 && parts.next() == Some(&hash[..2]))
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    /// The last component.
    pub fn name(&self) -> &[u8] {
        self.0.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }
}

impl From<&Path> for FilePath {
    fn from(path: &Path) -> Self {
        Self(path.as_os_str().as_bytes().to_vec())
    }
}

impl PythonFrame {
    pub fn new(file: FilePath, function: String, line: u32) -> Self {
        Self { file, function, line, is_users: None }
    }

    pub fn origin(&self) -> Origin {
        Origin::of(&self.file, self.is_users)
    }
}

impl Origin {
    /// `is_users` is as in [`PythonFrame`].
    pub fn of(file: &FilePath, is_users: Option<bool>) -> Self {
        let path = file.0.as_slice();
        // Builds that do not freeze importlib run it from these files.
        if path.starts_with(b"<frozen importlib")
            || path.ends_with(b"/importlib/_bootstrap.py")
            || path.ends_with(b"/importlib/_bootstrap_external.py")
        {
            return Self::Importer;
        }
        if path.starts_with(b"<") {
            return match path {
                _ if path.starts_with(b"<frozen ") => Self::Library,
                _ if path.starts_with(b"<ipython-input") => Self::User,
                _ => Self::Unfiled,
            };
        }
        let folders = || path.split(|&byte| byte == b'/');
        let is_installed =
            || folders().any(|name| name == b"site-packages" || name == b"dist-packages");
        let is_standard = || {
            let mut pairs = folders().zip(folders().skip(1));
            pairs.any(|(outer, name)| outer.starts_with(b"lib") && is_standard_library(name))
        };
        let is_old_autographs = is_users == Some(false) && file.is_temporary_script();
        if is_old_autographs || file.name().starts_with(b"__autograph_generated_file") {
            Self::Generated
        } else if is_users.unwrap_or_else(|| !is_installed() && !is_standard()) {
            Self::User
        } else {
            Self::Library
        }
    }
}

fn is_standard_library(folder: &[u8]) -> bool {
    folder
        .strip_prefix(b"python3.")
        .is_some_and(|minor| minor.first().is_some_and(u8::is_ascii_digit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_origins() {
        for (file, origin) in [
            ("/home/a/train.py", Origin::User),
            ("/home/a/lib/model.py", Origin::User),
            ("/home/a/python3.11/train.py", Origin::User),
            ("/home/a/my-site-packages/train.py", Origin::User),
            ("/tmp/ipykernel_7/123.py", Origin::User),
            ("/v/lib/python3.11/site-packages/keras/src/model.py", Origin::Library),
            ("/usr/lib/python3/dist-packages/numpy/core.py", Origin::Library),
            ("/usr/lib64/python3.9/threading.py", Origin::Library),
            ("/tmp/__autograph_generated_fileab12.py", Origin::Generated),
            ("<frozen runpy>", Origin::Library),
            ("<frozen importlib._bootstrap>", Origin::Importer),
            ("<string>", Origin::Unfiled),
        ] {
            let frame = PythonFrame::new(FilePath(file.into()), "f".into(), 1);
            assert_eq!(frame.origin(), origin, "{file}");
        }
    }
}
