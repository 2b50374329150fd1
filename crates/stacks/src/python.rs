//! Turns a walk over Python frames into a stack of ids.

use gpumem_ledger::{KnownFrame, PythonStack};
use gpumem_sys::cache::AddressCache;
use gpumem_sys::python::{Frame, Interpreter};

/// A library's frames by their place, and all by their fingerprint.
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

/// `intern` is given the fingerprint of a frame that is not cached.
#[inline]
pub(crate) fn look_up(
    frame: &Frame,
    intern: impl FnOnce(u64) -> Option<KnownFrame>,
) -> Option<KnownFrame> {
    let place = frame.place();
    if let Some([word, _]) = place.and_then(|place| FRAMES.peek(place)) {
        return Some(KnownFrame(word));
    }
    let fingerprint = frame.fingerprint();
    let words = FRAMES.get(fingerprint, || Some([intern(fingerprint)?.0, 0]))?;
    // Addresses are reused, so a place is trusted only for code that stays loaded.
    if let Some(place) = place.filter(|_| KnownFrame(words[0]).is_librarys()) {
        FRAMES.get(place, || Some(words));
    }
    Some(KnownFrame(words[0]))
}
