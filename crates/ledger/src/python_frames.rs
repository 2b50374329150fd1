//! Interns Python frames, and turns a walk over them into the stack that is kept.

use gpumem_record::{NativeFrame, Origin, PythonFrame, PythonFrameId, Record};

use crate::{Map, StackRef};

/// A stack keeps this many innermost frames, and then only the user's own.
const INNER_FRAMES: usize = 48;
const MAX_DEPTH: usize = 64;
/// Past this many frames only the user's own are added, up to twice as many.
const MAX_LIBRARY_FRAMES: usize = 50_000;
const MAX_FINGERPRINTS: usize = 100_000;

#[derive(Clone, Copy, Debug)]
struct Known {
    /// `None` if the table had no room for it.
    id: Option<PythonFrameId>,
    origin: Origin,
}

#[derive(Debug, Default)]
pub struct PythonFrames {
    ids: Map<PythonFrame, PythonFrameId>,
    by_fingerprint: Map<u64, Option<Known>>,
    walk: Vec<PythonFrameId>,
    user_line: Option<PythonFrameId>,
    importing: bool,
    shortened: bool,
    shortened_stacks: u64,
}

impl PythonFrames {
    /// Starts a new walk.
    pub fn begin(&mut self) {
        self.walk.clear();
        (self.user_line, self.importing, self.shortened) = (None, false, false);
    }

    /// Adds the next frame outwards, and returns whether the rest are wanted. `describe` is called
    /// only for a new `fingerprint`; it returns `None` for a frame that has no line.
    pub fn push(
        &mut self,
        fingerprint: u64,
        describe: impl FnOnce() -> Option<PythonFrame>,
    ) -> bool {
        let Some(Known { id, origin }) = self.look_up(fingerprint, describe) else { return true };
        // The user's own module may do all its work while it is imported, so only an importer
        // inside the user's innermost line makes this an import.
        if origin == Origin::Importer && self.user_line.is_none() {
            self.importing = true;
            return false;
        }
        let Some(id) = id else {
            self.shortened_stacks += u64::from(!std::mem::replace(&mut self.shortened, true));
            return true;
        };
        if origin == Origin::User {
            self.user_line.get_or_insert(id);
        }
        if self.walk.len() < INNER_FRAMES || matches!(origin, Origin::User | Origin::Unfiled) {
            self.walk.push(id);
        }
        self.walk.len() < MAX_DEPTH
    }

    /// The finished walk, joined to the native frames inside it.
    pub fn stack<'a>(&'a self, native: &'a [NativeFrame]) -> StackRef<'a> {
        if self.importing {
            return StackRef::WARM_UP;
        }
        StackRef {
            native,
            python: &self.walk,
            user_line: self.user_line.as_slice(),
            warm_up: false,
        }
    }

    /// Copies the frames that the record's callsites use into it.
    pub fn export(&self, record: &mut Record) {
        let mut used = vec![false; self.ids.len()];
        for id in record.callsites.iter().flat_map(|site| &site.stack.python) {
            used[id.0 as usize] = true;
        }
        let frames = self.ids.iter().filter(|(_, id)| used[id.0 as usize]);
        record.python_frames = frames.map(|(frame, &id)| (id, frame.clone())).collect();
        record.coverage.shortened_stacks += self.shortened_stacks;
    }

    fn look_up(
        &mut self,
        fingerprint: u64,
        describe: impl FnOnce() -> Option<PythonFrame>,
    ) -> Option<Known> {
        if let Some(&known) = self.by_fingerprint.get(&fingerprint) {
            return known;
        }
        if self.by_fingerprint.len() >= MAX_FINGERPRINTS {
            self.by_fingerprint.clear();
        }
        let known = describe().map(|frame| self.intern(frame));
        self.by_fingerprint.insert(fingerprint, known);
        known
    }

    fn intern(&mut self, frame: PythonFrame) -> Known {
        let (origin, count) = (frame.origin(), self.ids.len());
        let room = if origin == Origin::User { 2 * MAX_LIBRARY_FRAMES } else { MAX_LIBRARY_FRAMES };
        let id = if count < room {
            Some(*self.ids.entry(frame).or_insert(PythonFrameId(count as u32)))
        } else {
            self.ids.get(&frame).copied()
        };
        Known { id, origin }
    }
}

#[cfg(test)]
mod tests {
    use gpumem_record::FilePath;

    use super::*;

    const USER: &str = "/src/train.py";
    const LIBRARY: &str = "/v/site-packages/keras.py";
    const IMPORTER: &str = "<frozen importlib._bootstrap>";

    fn walk(files: &[&str]) -> PythonFrames {
        let mut frames = PythonFrames::default();
        for (line, &file) in (0..).zip(files) {
            let frame = PythonFrame { file: FilePath(file.into()), function: "f".into(), line };
            if !frames.push(line.into(), || Some(frame)) {
                break;
            }
        }
        frames
    }

    #[test]
    fn importing_a_library_is_warm_up_but_being_imported_is_not() {
        assert!(walk(&[LIBRARY, IMPORTER, USER]).stack(&[]).warm_up);
        assert!(!walk(&[LIBRARY, USER, IMPORTER, USER]).stack(&[]).warm_up);
    }

    #[test]
    fn the_users_line_survives_any_depth_of_library_frames() {
        let frames = walk(&[&[LIBRARY; 500][..], &[USER]].concat());
        let stack = frames.stack(&[]);
        assert_eq!(stack.python.len(), INNER_FRAMES + 1);
        assert_eq!(stack.user_line, &stack.python[INNER_FRAMES..]);
    }
}
