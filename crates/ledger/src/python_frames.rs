//! Interns Python frames, and turns a walk over them into the stack that is kept.

use gpumem_packages::Packages;
use gpumem_record::{NativeFrame, Origin, PythonFrame, PythonFrameId, Record, Tags};

use crate::{Map, StackRef};

/// A stack keeps this many innermost frames, and then only the user's own.
const INNER_FRAMES: usize = 48;
const MAX_DEPTH: usize = 64;
/// Past this many frames only the user's own are added, up to twice as many.
const MAX_LIBRARY_FRAMES: usize = 50_000;
const MAX_FINGERPRINTS: usize = 100_000;
const PLACES: usize = 4096;

#[derive(Clone, Copy, Debug)]
struct Known {
    /// `None` if the table had no room for it.
    id: Option<PythonFrameId>,
    origin: Origin,
    is_installed: bool,
}

/// A finished walk, innermost frame first.
#[derive(Clone, Debug, Default)]
pub struct PythonStack {
    frames: Vec<PythonFrameId>,
    user_line: Option<PythonFrameId>,
    is_warm_up: bool,
}

#[derive(Debug, Default)]
pub struct PythonFrames {
    pub packages: Packages,
    ids: Map<PythonFrame, PythonFrameId>,
    frames: Vec<(PythonFrame, Origin)>,
    by_fingerprint: Map<u64, Option<Known>>,
    /// Libraries' frames, by where their code lies. A new one takes its slot's place.
    by_place: Vec<Option<(u64, Known)>>,
    walk: PythonStack,
    /// The walk has passed a line of the user's that is in no installed package.
    is_past_script: bool,
    shortened: bool,
    shortened_stacks: u64,
}

impl PythonStack {
    /// Whether the thread was running no Python code at all.
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty() && !self.is_warm_up
    }

    pub fn frames(&self) -> &[PythonFrameId] {
        &self.frames
    }

    pub fn user_line(&self) -> Option<PythonFrameId> {
        self.user_line
    }

    /// Joins it to the native frames inside it.
    pub fn around<'a>(&'a self, native: &'a [NativeFrame], tags: Tags) -> StackRef<'a> {
        if self.is_warm_up {
            return StackRef::without_frames(true, tags);
        }
        let user_line = self.user_line.as_slice();
        StackRef { native, python: &self.frames, user_line, warm_up: false, tags }
    }
}

impl PythonFrames {
    /// Starts a new walk.
    pub fn begin(&mut self) {
        self.walk.frames.clear();
        (self.walk.user_line, self.walk.is_warm_up, self.shortened) = (None, false, false);
        self.is_past_script = false;
    }

    /// Ends a walk that found the interpreter starting or shutting down.
    pub fn end_as_warm_up(&mut self) {
        self.walk.is_warm_up = true;
    }

    /// Adds the next frame outwards, and returns whether the rest are wanted. `describe` is called
    /// only for a new `fingerprint`; it returns `None` for a frame that has no line.
    ///
    /// A `place` is a quicker key, made of addresses. Those are reused, so it is trusted only for a
    /// library's functions, which stay loaded.
    #[inline]
    pub fn push(
        &mut self,
        place: Option<u64>,
        fingerprint: impl FnOnce() -> u64,
        describe: impl FnOnce() -> Option<PythonFrame>,
    ) -> bool {
        let known = match place.and_then(|place| *self.by_place.get(place as usize % PLACES)?) {
            Some((own, known)) if Some(own) == place => Some(known),
            _ => self.look_up(fingerprint(), describe).inspect(|&known| {
                if let (Some(place), Origin::Library | Origin::Importer) = (place, known.origin) {
                    self.by_place.resize(PLACES, None);
                    self.by_place[place as usize % PLACES] = Some((place, known));
                }
            }),
        };
        let Some(Known { id, origin, is_installed }) = known else { return true };
        // A module beside the user's script may do all its work while it is imported, so only an
        // importer inside the innermost such line makes this an import.
        if origin == Origin::Importer && !self.is_past_script {
            self.walk.is_warm_up = true;
            return false;
        }
        let Some(id) = id else {
            self.shortened_stacks += u64::from(!std::mem::replace(&mut self.shortened, true));
            return true;
        };
        if origin == Origin::User {
            self.walk.user_line.get_or_insert(id);
            self.is_past_script |= !is_installed;
        }
        let frames = &mut self.walk.frames;
        if frames.len() < INNER_FRAMES || !matches!(origin, Origin::Library | Origin::Importer) {
            frames.push(id);
        }
        frames.len() < MAX_DEPTH
    }

    /// The last walk.
    pub fn stack(&self) -> &PythonStack {
        &self.walk
    }

    pub fn get(&self, id: PythonFrameId) -> Option<&(PythonFrame, Origin)> {
        self.frames.get(id.0 as usize)
    }

    /// The id of a frame, if it is the user's own and there is room for it.
    pub fn add_users(&mut self, frame: PythonFrame) -> Option<PythonFrameId> {
        let frame = self.with_owner(frame);
        (frame.origin() == Origin::User).then(|| self.intern(frame).id)?
    }

    /// Copies the frames that the record uses into it.
    pub fn export(&self, record: &mut Record) {
        let mut used = vec![false; self.frames.len()];
        record.used_frames().for_each(|id| used[id.0 as usize] = true);
        let frames = (0..).zip(&self.frames).filter(|(id, _)| used[*id as usize]);
        record.python_frames =
            frames.map(|(id, (frame, _))| (PythonFrameId(id), frame.clone())).collect();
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
        let frame = describe().map(|frame| self.with_owner(frame));
        let known = frame.map(|frame| self.intern(frame));
        self.by_fingerprint.insert(fingerprint, known);
        known
    }

    fn with_owner(&mut self, frame: PythonFrame) -> PythonFrame {
        PythonFrame { is_users: self.packages.is_users(frame.file.as_path()), ..frame }
    }

    fn intern(&mut self, frame: PythonFrame) -> Known {
        let (origin, count) = (frame.origin(), self.ids.len());
        let is_installed = frame.is_users.is_some();
        let room = if origin == Origin::User { 2 * MAX_LIBRARY_FRAMES } else { MAX_LIBRARY_FRAMES };
        let id = self.ids.get(&frame).copied().or_else(|| {
            (count < room).then(|| {
                self.frames.push((frame.clone(), origin));
                *self.ids.entry(frame).or_insert(PythonFrameId(count as u32))
            })
        });
        Known { id, origin, is_installed }
    }
}

#[cfg(test)]
mod tests {
    use gpumem_record::FilePath;

    use super::*;

    const USER: &str = "/src/train.py";
    const LIBRARY: &str = "/v/site-packages/keras/model.py";
    const IMPORTER: &str = "<frozen importlib._bootstrap>";

    fn walk(files: &[&str]) -> PythonFrames {
        let mut frames = PythonFrames::default();
        for (line, &file) in (0..).zip(files) {
            let frame = PythonFrame::new(FilePath(file.into()), "f".into(), line);
            if !frames.push(None, || line.into(), || Some(frame)) {
                break;
            }
        }
        frames
    }

    #[test]
    fn importing_a_library_is_warm_up_but_being_imported_is_not() {
        assert!(walk(&[LIBRARY, IMPORTER, USER]).stack().is_warm_up);
        assert!(!walk(&[LIBRARY, USER, IMPORTER, USER]).stack().is_warm_up);
    }

    #[test]
    fn the_users_line_survives_any_depth_of_library_frames() {
        let frames = walk(&[&[LIBRARY; 500][..], &[USER]].concat());
        let stack = frames.stack().around(&[], Tags::default());
        assert_eq!(stack.python.len(), INNER_FRAMES + 1);
        assert_eq!(stack.user_line, &stack.python[INNER_FRAMES..]);
    }
}
