//! The class of a C++ object, from its run-time type information in the Itanium ABI.

use super::Owner;
use crate::Map;
use crate::memory::{Address, Reader, WORD};

/// Classes that own what they point to, as parts of mangled names. Their subclasses do too.
const OWNERS: [(&str, Owner); 12] = [
    ("12GradientTape", Owner::Tape),
    ("12TensorHandleE", Owner::Handle),
    ("12ResourceBaseE", Owner::Resource),
    ("12IteratorBaseE", Owner::Iterator),
    ("11DatasetBaseE", Owner::Dataset),
    ("3c1010TensorImplE", Owner::TorchTensor),
    ("3c1011StorageImplE", Owner::Storage),
    ("8autograd12AutogradMetaE", Owner::AutogradMeta),
    ("8autograd4NodeE", Owner::Node),
    ("4ifrt5ArrayE", Owner::Array),
    ("10PjRtBufferE", Owner::Shard),
    ("13PjRtRawBufferE", Owner::RawBuffer),
];
const BUFFER: &str = "12TensorBufferE";
const MESSAGE: &str = "11MessageLiteE";
const SHARED_POINTER: &str = "_Sp_counted_ptr_inplace";
/// A framework's other classes include its context, devices and allocators. Nearly every object
/// points to those, and they point to nearly everything.
const FRAMEWORK_NAMESPACES: &[&str] =
    &["N10tensorflow", "N3tsl", "N3xla", "N15stream_executor", "N3c10", "N2at", "N5torch"];

const MAX_NAME_BYTES: u64 = 160;
const MAX_BASES: usize = 32;
const MAX_OBJECT_BYTES: u64 = 1 << 16;
const MAX_REMEMBERED: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// A `TensorBuffer`.
    Buffer,
    Owner(Owner),
    /// The block of a `std::make_shared`, with the object inside it.
    SharedPointer,
    /// What it points to is not kept by whoever points to it.
    Hub,
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) struct Class {
    pub role: Role,
    /// How far inside the whole object this base lies.
    pub offset: u64,
}

#[derive(Default)]
pub(super) struct Classes(Map<Address, Option<Class>>);

impl Classes {
    /// `None` unless the object starts with a pointer to a virtual table.
    pub fn of(&mut self, reader: &mut Reader, object: Address) -> Option<Class> {
        let table = reader.pointer(object)?;
        if self.0.len() >= MAX_REMEMBERED {
            self.0.clear();
        }
        *self.0.entry(table).or_insert_with(|| describe(reader, table))
    }
}

fn describe(reader: &mut Reader, table: Address) -> Option<Class> {
    let offset = reader.word(table - 2 * WORD)?.wrapping_neg();
    (offset < MAX_OBJECT_BYTES).then_some(())?;
    let (mut infos, mut names) = (vec![reader.pointer(table - WORD)?], Vec::new());
    while let Some(info) = infos.pop().filter(|_| names.len() < MAX_BASES) {
        infos.extend(bases(reader, info)?);
        names.push(name(reader, info)?);
    }
    let derives =
        |part: &str| names.iter().any(|name| name.starts_with('N') && name.contains(part));
    let is_frameworks = FRAMEWORK_NAMESPACES.iter().any(|own| names[0].starts_with(own));
    let role = match OWNERS.into_iter().find(|(part, _)| derives(part)) {
        _ if names[0].contains(SHARED_POINTER) => Role::SharedPointer,
        _ if derives(BUFFER) => Role::Buffer,
        Some((_, owner)) => Role::Owner(owner),
        None if is_frameworks && !derives(MESSAGE) => Role::Hub,
        None => Role::Unknown,
    };
    Some(Class { role, offset })
}

/// A star marks a class that is private to its file.
fn name(reader: &mut Reader, info: Address) -> Option<String> {
    let text = reader.word(info + WORD)?;
    Some(reader.c_string(text, MAX_NAME_BYTES)?.trim_start_matches('*').into())
}

/// Type information is itself an object, whose class says how its bases are listed.
fn bases(reader: &mut Reader, info: Address) -> Option<Vec<Address>> {
    let table = reader.pointer(info)?;
    let own_info = reader.pointer(table - WORD)?;
    match name(reader, own_info)?.strip_prefix("N10__cxxabiv1")? {
        "17__class_type_infoE" => Some(Vec::new()),
        "20__si_class_type_infoE" => Some(vec![reader.pointer(info + 2 * WORD)?]),
        "21__vmi_class_type_infoE" => {
            let count = u64::from(reader.int(info + 20)?).min(MAX_BASES as u64);
            (0..count).map(|index| reader.pointer(info + (3 + 2 * index) * WORD)).collect()
        }
        _ => None,
    }
}
