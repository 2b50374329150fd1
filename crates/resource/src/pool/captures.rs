//! The streams on which a capture has begun. Streams that joined one later are not listed, since
//! they may come and go while it lasts.

use gpumem_ledger::{Context, ThreadId};

use super::gates::CAPTURES;
use gpumem_cuda::streams::Stream;
use gpumem_sys::fork::Child;
use gpumem_sys::lock::Lock;
use gpumem_sys::thread;

type Name = (Stream, Option<ThreadId>);

static ORIGINS: Lock<Vec<(Name, Option<Context>)>> = Lock::new(Vec::new());

fn name(stream: Stream) -> Name {
    (stream, stream.is_per_thread().then(|| ThreadId(thread::current().id())))
}

/// The caller has closed [`CAPTURES`], which opens when this capture ends.
pub fn begun(stream: Stream, context: Option<Context>) {
    ORIGINS.with(|all| all.push((name(stream), context)));
}

pub fn ended(stream: Stream) {
    end_where(|origin| origin.0 == name(stream));
}

pub fn end_context(context: Context) {
    end_where(|origin| origin.1 == Some(context));
}

fn end_where(has_ended: impl Fn(&(Name, Option<Context>)) -> bool) {
    if let Some(mut all) = ORIGINS.lock() {
        all.extract_if(.., |origin| has_ended(origin)).for_each(|_| CAPTURES.open());
    }
}

pub fn start_in_child(child: &Child) {
    ORIGINS.start_afresh(child, Vec::new());
}
