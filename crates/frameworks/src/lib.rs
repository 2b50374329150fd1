//! All that gpumem knows of each framework, one module each. The layers below see one only as a
//! [`gpumem_stacks::Framework`], and the exports above it only pass its calls on.
#![forbid(unsafe_code)]

pub mod tensorflow;
pub mod xla;

pub static ALL: gpumem_stacks::Frameworks = &[&tensorflow::TensorFlow];
