//! A report as a page, or in another tool's format. docs/formats.md describes each.
//!
//! Only the command links this, so the preloaded library stays small.
#![forbid(unsafe_code)]

mod folded;
mod html;
mod junit;
mod markdown;
mod metrics;
mod perfetto;
mod pprof;
mod table;

pub use folded::folded;
pub use html::html;
pub use junit::junit;
pub use markdown::markdown;
pub use metrics::prometheus;
pub use perfetto::perfetto;
pub use pprof::pprof;
pub use table::csv;
