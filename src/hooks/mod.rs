//! Every symbol that the library exports.

mod bootstrap;
mod counted;
mod cuda;
mod dlsym;
mod heap;
mod lifecycle;
mod mapping;
mod next;
mod signals;
mod tensorflow;
