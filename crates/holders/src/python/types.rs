//! What a type says about its instances: their kind, and where they keep references.

use super::Heap;
use super::layout::{OBJECT_HEADER_BYTES, OBJECT_TYPE};
use crate::memory::{Address, WORD};
use crate::step::{Field, Step};

const NAME: u64 = 24;
const BASIC_SIZE: u64 = 32;
const ITEM_SIZE: u64 = 40;
const FLAGS: u64 = 168;
const WEAK_LIST_OFFSET: u64 = 208;
const MEMBERS: u64 = 240;
const BASE: u64 = 256;
pub(super) const TYPE_DICT: u64 = 264;
const DICT_OFFSET: u64 = 288;

const HAS_INLINE_VALUES: u64 = 1 << 2;
const HAS_MANAGED_DICT: u64 = 1 << 4;
const IS_HEAP_TYPE: u64 = 1 << 9;
const IS_COLLECTED: u64 = 1 << 14;

const MEMBER_BYTES: u64 = 40;
/// `T_OBJECT` and `T_OBJECT_EX`.
const OBJECT_MEMBERS: [u32; 2] = [6, 16];

const MAX_BASES: usize = 64;
const MAX_MEMBERS: u64 = 512;
const MAX_BASIC_BYTES: u64 = 1 << 16;
const MAX_SCANNED_BYTES: u64 = 2048;
const MAX_NAME_BYTES: u64 = 200;
/// Words that are no types are remembered too, so this bounds both.
const MAX_TYPES: usize = 100_000;

pub(crate) type TypeId = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// It refers to nothing that could keep memory.
    Scalar,
    Int,
    Str,
    Code,
    List,
    Tuple,
    Dict,
    Set,
    Deque,
    Class,
    Module,
    Function,
    BuiltinFunction,
    Cell,
    Generator,
    Coroutine,
    AsyncGenerator,
    Frame,
    Traceback,
    Exception,
    WeakReference,
    ThreadLocal,
    /// A ctypes object, whose value may be a pointer that it does not own.
    CData,
    Array,
    /// TensorFlow's or PyTorch's.
    EagerTensor,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum DictPlace {
    None,
    /// From the start of the object or, if negative, from its end.
    Offset(i64),
    /// Before the object. The attributes may be in an array of values instead.
    Managed {
        has_inline_values: bool,
    },
}

pub(crate) struct Type {
    pub address: Address,
    /// Without its module.
    pub name: String,
    pub kind: Kind,
    pub is_heap_type: bool,
    pub is_collected: bool,
    /// Its instances refer to no object and own no other memory.
    pub is_leaf: bool,
    pub(super) dict: DictPlace,
    pub(super) basic_bytes: u64,
    pub(super) item_bytes: u64,
    /// The references that have names.
    pub(super) fields: Vec<(u64, Step)>,
    /// The other words of a C type, each of which may point to anything.
    pub(super) unknown_offsets: Vec<u64>,
}

/// By the names of types that are written in C.
fn kind_named(name: &str) -> Option<Kind> {
    Some(match name {
        "float" | "complex" | "bytes" | "range" | "getset_descriptor" | "member_descriptor"
        | "method_descriptor" | "wrapper_descriptor" | "numpy.number" => Kind::Scalar,
        "int" => Kind::Int,
        "str" => Kind::Str,
        "code" => Kind::Code,
        "list" => Kind::List,
        "tuple" => Kind::Tuple,
        "dict" => Kind::Dict,
        "set" | "frozenset" => Kind::Set,
        "collections.deque" => Kind::Deque,
        "type" => Kind::Class,
        "module" => Kind::Module,
        "function" => Kind::Function,
        "builtin_function_or_method" => Kind::BuiltinFunction,
        "cell" => Kind::Cell,
        "generator" => Kind::Generator,
        "coroutine" => Kind::Coroutine,
        "async_generator" => Kind::AsyncGenerator,
        "frame" => Kind::Frame,
        "traceback" => Kind::Traceback,
        "BaseException" => Kind::Exception,
        "weakref" | "weakproxy" | "weakcallableproxy" => Kind::WeakReference,
        "weakref.ReferenceType" | "weakref.ProxyType" => Kind::WeakReference,
        "weakref.CallableProxyType" => Kind::WeakReference,
        "_thread._local" => Kind::ThreadLocal,
        "_ctypes._CData" => Kind::CData,
        "numpy.ndarray" => Kind::Array,
        "EagerTensor" | "tensorflow.python.framework.ops.EagerTensor" => Kind::EagerTensor,
        "torch._C.TensorBase" | "torch._C._TensorBase" => Kind::EagerTensor,
        _ => return None,
    })
}

impl Heap<'_> {
    #[inline]
    pub(super) fn type_id(&mut self, address: Address) -> Option<TypeId> {
        match self.type_ids.get(&address) {
            Some(&known) => known,
            None => self.add_type(address),
        }
    }

    #[cold]
    fn add_type(&mut self, address: Address) -> Option<TypeId> {
        if self.type_ids.len() >= MAX_TYPES {
            self.type_ids.retain(|_, id| id.is_some());
        }
        let described = (self.types.len() < MAX_TYPES / 2).then(|| self.describe(address));
        let id = described.flatten().map(|described| {
            self.types.push(described);
            self.types.len() - 1
        });
        self.type_ids.insert(address, id);
        id
    }

    /// A type, and then its bases.
    fn lineage(&mut self, address: Address) -> Vec<Address> {
        let bases = std::iter::successors(Some(address), |&own| self.reader.pointer(own + BASE));
        bases.take(MAX_BASES).collect()
    }

    fn describe(&mut self, address: Address) -> Option<Type> {
        let metatype = self.reader.pointer(address + OBJECT_TYPE)?;
        let flags = self.reader.word(address + FLAGS)?;
        self.lineage(metatype).contains(&self.metatype).then_some(())?;
        let basic_bytes = self.reader.word(address + BASIC_SIZE)?;
        (OBJECT_HEADER_BYTES..MAX_BASIC_BYTES).contains(&basic_bytes).then_some(())?;
        let item_bytes = self.reader.word(address + ITEM_SIZE)?.min(MAX_BASIC_BYTES);

        let lineage = self.lineage(address);
        // A class of the program's may be called anything, so the base nearest to `object` decides.
        let known = lineage.iter().rev().find_map(|&base| {
            let (name, base_bytes) = (self.type_name(base)?, self.reader.word(base + BASIC_SIZE)?);
            let kind = kind_named(&name)?;
            let is_static = self.reader.word(base + FLAGS)? & IS_HEAP_TYPE == 0;
            (is_static || name.contains('.') || kind == Kind::EagerTensor)
                .then_some((kind, base_bytes))
        });
        let (kind, known_bytes) = match known {
            None => (Kind::Other, OBJECT_HEADER_BYTES),
            Some((kind @ (Kind::EagerTensor | Kind::ThreadLocal), _)) => {
                (kind, OBJECT_HEADER_BYTES)
            }
            Some(known) => known,
        };
        let dict = match self.reader.word(address + DICT_OFFSET)? as i64 {
            _ if self.layout.minor >= 11 && flags & HAS_MANAGED_DICT != 0 => DictPlace::Managed {
                has_inline_values: self.layout.minor >= 13 && flags & HAS_INLINE_VALUES != 0,
            },
            0 => DictPlace::None,
            offset => DictPlace::Offset(offset.clamp(-(1 << 16), 1 << 16)),
        };
        let weak_list = self.reader.word(address + WEAK_LIST_OFFSET)?;
        let is_special =
            |offset: u64| offset == weak_list || dict == DictPlace::Offset(offset as i64);

        let mut fields = self.known_fields(kind);
        // The members of these are fields of their own structs, some of which are borrowed.
        let has_members = !matches!(kind, Kind::Scalar | Kind::Code | Kind::Class | Kind::Frame);
        lineage
            .iter()
            .filter(|_| has_members)
            .for_each(|&base| self.add_members(base, &mut fields));
        fields.retain(|&(offset, _)| !is_special(offset));
        fields.sort_by_key(|&(offset, _)| offset);
        fields.dedup_by_key(|&mut (offset, _)| offset);
        // In a subclass of int or tuple, the items lie where the added fields seem to.
        let is_scanned = item_bytes == 0 || kind == Kind::Other;
        let end = if is_scanned { basic_bytes.min(MAX_SCANNED_BYTES) } else { 0 };
        let unknown_offsets: Vec<_> = (known_bytes.div_ceil(WORD)..end / WORD)
            .map(|index| index * WORD)
            .filter(|&offset| !is_special(offset) && fields.iter().all(|own| own.0 != offset))
            .collect();
        let is_plain = matches!(kind, Kind::Scalar | Kind::Int | Kind::Str | Kind::Code);
        Some(Type {
            address,
            name: self.type_name(address)?.rsplit('.').next()?.into(),
            kind,
            is_heap_type: flags & IS_HEAP_TYPE != 0,
            is_collected: flags & IS_COLLECTED != 0,
            is_leaf: is_plain && dict == DictPlace::None && fields.is_empty(),
            dict,
            basic_bytes,
            item_bytes,
            fields,
            unknown_offsets,
        })
    }

    fn type_name(&mut self, address: Address) -> Option<String> {
        let name = self.reader.word(address + NAME)?;
        self.reader.c_string(name, MAX_NAME_BYTES)
    }

    /// `__slots__`, and the attributes that a C type declares in the same way.
    fn add_members(&mut self, address: Address, fields: &mut Vec<(u64, Step)>) {
        let Some(table) = self.reader.pointer(address + MEMBERS) else { return };
        for member in (0..MAX_MEMBERS).map(|index| table + index * MEMBER_BYTES) {
            let Some(name @ 1..) = self.reader.word(member) else { return };
            let is_object =
                self.reader.int(member + 8).is_some_and(|own| OBJECT_MEMBERS.contains(&own));
            let offset = self.reader.word(member + 16).filter(|&own| own < MAX_BASIC_BYTES);
            fields.extend(offset.filter(|_| is_object).map(|offset| (offset, Step::Member(name))));
        }
    }

    /// Attributes that these types give out through functions.
    fn known_fields(&self, kind: Kind) -> Vec<(u64, Step)> {
        let (defaults, traceback) =
            (self.layout.function_defaults, self.layout.exception_traceback);
        let fields: &[_] = match kind {
            Kind::Function => {
                &[(defaults, Field::Defaults), (defaults + 8, Field::KeywordDefaults)]
            }
            Kind::BuiltinFunction => &[(24, Field::Receiver)],
            Kind::Cell => &[(16, Field::CellContents)],
            Kind::Traceback => &[(16, Field::NextTraceback)],
            Kind::Exception => &[
                (24, Field::Arguments),
                (traceback, Field::Traceback),
                (traceback + 8, Field::Context),
                (traceback + 16, Field::Cause),
            ],
            _ => &[],
        };
        fields.iter().map(|&(offset, field)| (offset, Step::Field(field))).collect()
    }
}
