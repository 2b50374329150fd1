//! Every symbol that the library exports.

mod bootstrap;
mod counted;
mod cuda;
mod dlsym;
mod handlers;
mod heap;
mod lifecycle;
mod locking;
mod mapping;
mod next;
mod signals;
mod tensorflow;
