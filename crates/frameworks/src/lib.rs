//! All that gpumem knows of each framework, one module each. The layers below see one only as a
//! [`gpumem_stacks::Framework`], and the exports above it only pass its calls on.
#![forbid(unsafe_code)]

pub mod jax;
mod next_tensor;
pub mod pytorch;
pub mod tensorflow;
pub mod xla;

/// The first that says that it is running an op is believed. PyTorch cannot say when one has ended.
pub static ALL: gpumem_stacks::Frameworks =
    &[&tensorflow::TensorFlow, &jax::Jax, &pytorch::PyTorch];

/// Whether gpumem exports a framework's function of this name.
pub fn is_hooked(name: &std::ffi::CStr) -> bool {
    matches!(name.to_bytes().first(), Some(b'_' | b'T'))
        && [tensorflow::symbols::HOOKS, pytorch::symbols::HOOKS]
            .iter()
            .any(|own| own.contains(&name))
}
