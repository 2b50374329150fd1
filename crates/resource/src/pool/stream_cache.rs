//! What the driver has said of a thread's last stream, so that the next request need not ask again.

use gpumem_cuda::driver;
use gpumem_cuda::streams::Stream;
use gpumem_ledger::Context;
use gpumem_sys::thread_state::ZeroedOption;

#[derive(Clone, Copy)]
pub struct KnownStream {
    pub stream: Stream,
    /// Drivers before CUDA 12 give none.
    pub id: Option<u64>,
    pub context: Context,
    pub device: u32,
}

gpumem_sys::thread_state! {
    struct LastStream {
        known: ZeroedOption<KnownStream>,
    }
}

impl KnownStream {
    /// A handle may be reused, but an id never is. The default streams follow the current context.
    pub fn of(stream: Stream) -> Option<Self> {
        let (id, last) = (stream.id(), &LastStream::current().known);
        if stream.is_legacy() || stream.is_per_thread() {
            let context = driver::current_context()?;
            return Some(Self { stream, id, context, device: driver::current_device() });
        }
        last.get().filter(|own| id.is_some() && (own.stream, own.id) == (stream, id)).or_else(
            || {
                let context = stream.context()?;
                let known =
                    Self { stream, id, context, device: driver::device_of_context(context)? };
                last.set(known);
                Some(known)
            },
        )
    }
}
