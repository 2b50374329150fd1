//! How one object refers to another.

use crate::memory::Address;
use crate::native::Trail;

/// Names are kept as addresses, and are read only for the few steps that end up in a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    /// To the module or frame with this index in the list of roots.
    Root(u64),
    /// To an object's `__dict__`, whose keys are then attributes.
    Namespace,
    /// Named by a `str`.
    Attribute(Address),
    /// Named by a C string.
    Member(Address),
    Field(Field),
    /// A frame's variable, named by a `str`.
    Local(Address),
    /// A value on a frame's stack, such as the list that a comprehension is building.
    Temporary,
    Index(u64),
    /// A dict's value for this key.
    Value(Address),
    /// A dict's key, or a set's element.
    Element,
    /// A field of a C type, which Python has no name for.
    Hidden,
    /// To memory that is no Python object.
    Native(Trail),
    /// To the elements of a tensor of strings, resources or variants.
    TensorElements,
}

/// An attribute of a built-in type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Field {
    Class,
    Defaults,
    KeywordDefaults,
    Receiver,
    CellContents,
    NextTraceback,
    Arguments,
    Traceback,
    Context,
    Cause,
    Caller,
}

const FIELDS: [(Field, &str); 11] = [
    (Field::Class, "__class__"),
    (Field::Defaults, "__defaults__"),
    (Field::KeywordDefaults, "__kwdefaults__"),
    (Field::Receiver, "__self__"),
    (Field::CellContents, "cell_contents"),
    (Field::NextTraceback, "tb_next"),
    (Field::Arguments, "args"),
    (Field::Traceback, "__traceback__"),
    (Field::Context, "__context__"),
    (Field::Cause, "__cause__"),
    (Field::Caller, "f_back"),
];

impl Field {
    pub fn name(self) -> &'static str {
        FIELDS[self as usize].1
    }
}

/// A step in one word, since a search keeps one for each object that it passes.
#[derive(Clone, Copy)]
pub(crate) struct PackedStep(u64);

impl From<Step> for PackedStep {
    #[inline]
    fn from(step: Step) -> Self {
        let (tag, value) = match step {
            Step::Root(index) => (0, index),
            Step::Namespace => (1, 0),
            Step::Attribute(name) => (2, name),
            Step::Member(name) => (3, name),
            Step::Field(field) => (4, field as u64),
            Step::Local(name) => (5, name),
            Step::Temporary => (6, 0),
            Step::Index(index) => (7, index),
            Step::Value(key) => (8, key),
            Step::Element => (9, 0),
            Step::Hidden => (10, 0),
            Step::Native(trail) => (11, trail.to_bits()),
            Step::TensorElements => (12, 0),
        };
        Self(value << 8 | tag)
    }
}

impl From<PackedStep> for Step {
    #[inline]
    fn from(PackedStep(bits): PackedStep) -> Self {
        let value = bits >> 8;
        match bits as u8 {
            0 => Self::Root(value),
            1 => Self::Namespace,
            2 => Self::Attribute(value),
            3 => Self::Member(value),
            4 => Self::Field(FIELDS[value as usize].0),
            5 => Self::Local(value),
            6 => Self::Temporary,
            7 => Self::Index(value),
            8 => Self::Value(value),
            9 => Self::Element,
            10 => Self::Hidden,
            11 => Self::Native(Trail::from_bits(value)),
            _ => Self::TensorElements,
        }
    }
}

impl Step {
    #[inline]
    pub fn is_native(self) -> bool {
        matches!(self, Self::Native(_) | Self::TensorElements)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::native::Owner;

    #[test]
    fn every_step_survives_packing() {
        let address = (1 << 47) - 8;
        let with_value =
            [Step::Root, Step::Attribute, Step::Member, Step::Local, Step::Index, Step::Value];
        let native = Step::Native(Trail { owner: Owner::Dataset, hops: 3, words: Some(u32::MAX) });
        let plain = [
            Step::Namespace,
            Step::Temporary,
            Step::Element,
            Step::Hidden,
            Step::TensorElements,
            native,
        ];
        let fields = FIELDS.map(|(field, _)| Step::Field(field));
        for step in with_value.map(|make| make(address)).into_iter().chain(plain).chain(fields) {
            assert_eq!(Step::from(PackedStep::from(step)), step);
        }
    }
}
