//! The streams on which a capture has begun. Streams that joined one later are not listed, since
//! they may come and go while it lasts.

use gpumem_ledger::{Context, ThreadId};

use super::gates::CAPTURES;
use crate::driver::streams::Stream;
use crate::sys::lock::Lock;
use crate::sys::thread;
use crate::tracker;

type Name = (Stream, Option<ThreadId>);

static ORIGINS: Lock<Vec<(Name, Option<Context>)>> = Lock::new(Vec::new());

fn name(stream: Stream) -> Name {
    (stream, stream.is_per_thread().then(|| thread::current().id()))
}

/// The caller has closed [`CAPTURES`], which opens when this capture ends.
pub fn begun(stream: Stream, context: Option<Context>) {
    ORIGINS
        .lock(tracker::is_own_process)
        .into_iter()
        .for_each(|mut all| all.push((name(stream), context)));
}

pub fn ended(stream: Stream) {
    end_where(|origin| origin.0 == name(stream));
}

pub fn end_context(context: Context) {
    end_where(|origin| origin.1 == Some(context));
}

fn end_where(has_ended: impl Fn(&(Name, Option<Context>)) -> bool) {
    if let Some(mut all) = ORIGINS.lock(tracker::is_own_process) {
        all.extract_if(.., |origin| has_ended(origin)).for_each(|_| CAPTURES.open());
    }
}

/// # Safety
/// As for [`Lock::start_afresh`].
pub unsafe fn start_in_child() {
    // SAFETY: the caller's contract.
    unsafe { ORIGINS.start_afresh(Vec::new()) };
}
