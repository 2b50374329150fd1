//! Turns a walk over Python frames into a stack of ids.

use gpumem_ledger::{KnownFrame, PythonStack};
use gpumem_record::PythonFrameId;
use gpumem_sys::cache::AddressCache;
use gpumem_sys::python::{Frame, Interpreter};

/// Frames by their place, each with the check of its contents.
static FRAMES: AddressCache<2048> = AddressCache::new();

/// Walks this thread's frames without the ledger. `None` if one of them is new to the cache, or the
/// ledger has no room for it.
#[inline]
pub fn walk_cached(interpreter: &Interpreter, stack: &mut PythonStack) -> Option<()> {
    let mut is_whole = true;
    interpreter.walk_own(|frame| {
        let known = look_up(&frame, |_| None);
        is_whole = known.is_some();
        known.is_some_and(|known| stack.push(known))
    });
    (is_whole && !stack.is_shortened).then_some(())
}

/// The user's innermost line in this thread. The outer `None` is as for [`walk_cached`].
#[inline]
pub fn cached_user_line(interpreter: &Interpreter) -> Option<Option<PythonFrameId>> {
    let mut found = Some(None);
    interpreter.walk_own(|frame| {
        found = look_up(&frame, |_| None).map(KnownFrame::users_line);
        found == Some(None)
    });
    found
}

/// `intern` is given the fingerprint of a frame that is not cached.
#[inline(always)]
pub(crate) fn look_up(
    frame: &Frame,
    intern: impl FnOnce(u64) -> Option<KnownFrame>,
) -> Option<KnownFrame> {
    // Addresses are reused, so a place alone is trusted only for code that stays loaded.
    let is_current = |&[known, check]: &[u64; 2]| {
        KnownFrame(known).is_librarys() && !frame.is_modules() || check == frame.check()
    };
    let cached = FRAMES.peek(frame.place()).filter(is_current);
    cached.map(|[known, _]| KnownFrame(known)).or_else(|| learn(frame, intern))
}

#[cold]
#[inline(never)]
fn learn(frame: &Frame, intern: impl FnOnce(u64) -> Option<KnownFrame>) -> Option<KnownFrame> {
    intern(frame.fingerprint()).inspect(|known| FRAMES.put(frame.place(), [known.0, frame.check()]))
}
