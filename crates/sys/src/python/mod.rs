//! CPython, reached without linking to libpython.

mod api;
mod frames;
mod layout;
mod locations;

pub use api::{Api, Gil, Object};
pub use frames::{Discovery, Frame, Interpreter, Paused, TopFrame};
