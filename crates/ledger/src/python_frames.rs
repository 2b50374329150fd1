//! Interns Python frames, and turns a walk over them into the stack that is kept.

use gpumem_packages::Packages;
use gpumem_record::{Origin, PythonFrame, PythonFrameId, Record};

use crate::{Map, StackRef};

/// A stack keeps this many innermost frames, and then only the user's own.
const INNER_FRAMES: usize = 48;
const MAX_DEPTH: usize = 64;
/// Past this many frames only the user's own are added, up to twice as many.
const MAX_LIBRARY_FRAMES: usize = 50_000;
const MAX_FINGERPRINTS: usize = 100_000;

/// What a walk must know of a frame. It fits a word, so that a cache needs no lock.
#[derive(Clone, Copy, Debug)]
pub struct KnownFrame(pub u64);

/// A walk, innermost frame first.
#[derive(Clone, Debug, Default)]
pub struct PythonStack {
    frames: Vec<PythonFrameId>,
    user_line: Option<PythonFrameId>,
    is_warm_up: bool,
    /// The walk has passed a line of the user's that is in no installed package.
    is_past_script: bool,
    /// The table had no room for one of its frames.
    pub is_shortened: bool,
}

#[derive(Debug, Default)]
pub struct PythonFrames {
    pub packages: Packages,
    ids: Map<PythonFrame, PythonFrameId>,
    frames: Vec<(PythonFrame, Origin)>,
    by_fingerprint: Map<u64, KnownFrame>,
    pub shortened_stacks: u64,
}

impl KnownFrame {
    /// A frame that is at no line, and is left out.
    const WITHOUT_LINE: Self = Self(0);
    const HAS_LINE: u64 = 1 << 32;
    /// The table had room for it, and its id is in the low half.
    const HAS_ID: u64 = 1 << 33;
    const IS_USERS: u64 = 1 << 34;
    const IS_INSTALLED: u64 = 1 << 35;
    const IS_LIBRARYS: u64 = 1 << 36;
    const IS_IMPORTERS: u64 = 1 << 37;

    fn new(id: Option<PythonFrameId>, origin: Origin, is_installed: bool) -> Self {
        let whose = match origin {
            Origin::User if is_installed => Self::IS_USERS | Self::IS_INSTALLED,
            Origin::User => Self::IS_USERS,
            Origin::Library => Self::IS_LIBRARYS,
            Origin::Importer => Self::IS_LIBRARYS | Self::IS_IMPORTERS,
            Origin::Unfiled | Origin::Generated => 0,
        };
        Self(Self::HAS_LINE | whose | id.map_or(0, |id| Self::HAS_ID | u64::from(id.0)))
    }

    /// A library's functions stay loaded.
    #[inline]
    pub fn is_librarys(self) -> bool {
        self.has(Self::IS_LIBRARYS)
    }

    /// Its id, if it is one of the user's lines.
    #[inline]
    pub fn users_line(self) -> Option<PythonFrameId> {
        self.id().filter(|_| self.has(Self::IS_USERS))
    }

    #[inline]
    fn id(self) -> Option<PythonFrameId> {
        self.has(Self::HAS_ID).then_some(PythonFrameId(self.0 as u32))
    }

    #[inline]
    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }
}

impl PythonStack {
    /// Starts a new walk.
    #[inline]
    pub fn clear(&mut self) {
        self.frames.clear();
        *self = Self { frames: std::mem::take(&mut self.frames), ..Self::default() };
    }

    /// Ends a walk that found the interpreter starting or shutting down.
    pub fn end_as_warm_up(&mut self) {
        self.is_warm_up = true;
    }

    /// Adds the next frame outwards, and returns whether the rest are wanted.
    #[inline]
    pub fn push(&mut self, frame: KnownFrame) -> bool {
        // A module beside the user's script may do all its work while it is imported, so only an
        // importer inside the innermost such line makes this an import.
        if frame.has(KnownFrame::IS_IMPORTERS) && !self.is_past_script {
            self.is_warm_up = true;
            return false;
        }
        let Some(id) = frame.id() else {
            self.is_shortened |= frame.has(KnownFrame::HAS_LINE);
            return true;
        };
        if frame.has(KnownFrame::IS_USERS) {
            self.user_line.get_or_insert(id);
            self.is_past_script |= !frame.has(KnownFrame::IS_INSTALLED);
        }
        if self.frames.len() < INNER_FRAMES || !frame.is_librarys() {
            self.frames.push(id);
        }
        self.frames.len() < MAX_DEPTH
    }

    pub fn frames(&self) -> &[PythonFrameId] {
        &self.frames
    }

    pub fn user_line(&self) -> Option<PythonFrameId> {
        self.user_line
    }

    /// It has no native frames or tags yet.
    #[inline]
    pub fn to_ref(&self) -> StackRef<'_> {
        let (user_line, warm_up) = (self.user_line.as_slice(), self.is_warm_up);
        StackRef { python: &self.frames, user_line, warm_up, ..StackRef::default() }
    }
}

impl PythonFrames {
    pub fn get(&self, id: PythonFrameId) -> Option<&(PythonFrame, Origin)> {
        self.frames.get(id.0 as usize)
    }

    /// The id of a frame, if it is the user's own and there is room for it.
    pub fn add_users(&mut self, frame: PythonFrame) -> Option<PythonFrameId> {
        let frame = self.with_owner(frame);
        (frame.origin() == Origin::User).then(|| self.intern(frame).id())?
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

    /// `describe` is called only for a new fingerprint. It returns `None` for a frame that has no line.
    pub fn look_up(
        &mut self,
        fingerprint: u64,
        describe: impl FnOnce() -> Option<PythonFrame>,
    ) -> KnownFrame {
        if let Some(&known) = self.by_fingerprint.get(&fingerprint) {
            return known;
        }
        if self.by_fingerprint.len() >= MAX_FINGERPRINTS {
            self.by_fingerprint.clear();
        }
        let frame = describe().map(|frame| self.with_owner(frame));
        let known = frame.map_or(KnownFrame::WITHOUT_LINE, |frame| self.intern(frame));
        self.by_fingerprint.insert(fingerprint, known);
        known
    }

    fn with_owner(&mut self, frame: PythonFrame) -> PythonFrame {
        let path = frame.file.as_path();
        let is_generated = frame.file.is_inductors()
            || frame.file.is_temporary_script() && gpumem_packages::is_autographs(path);
        let is_users = if is_generated { Some(false) } else { self.packages.is_users(path) };
        PythonFrame { is_users, ..frame }
    }

    fn intern(&mut self, frame: PythonFrame) -> KnownFrame {
        let (origin, count) = (frame.origin(), self.ids.len());
        let is_installed = frame.is_users.is_some();
        let room = if origin == Origin::User { 2 * MAX_LIBRARY_FRAMES } else { MAX_LIBRARY_FRAMES };
        let id = self.ids.get(&frame).copied().or_else(|| {
            (count < room).then(|| {
                self.frames.push((frame.clone(), origin));
                *self.ids.entry(frame).or_insert(PythonFrameId(count as u32))
            })
        });
        KnownFrame::new(id, origin, is_installed)
    }
}

#[cfg(test)]
mod tests {
    use gpumem_record::FilePath;

    use super::*;

    const USER: &str = "/src/train.py";
    const LIBRARY: &str = "/v/site-packages/keras/model.py";
    const IMPORTER: &str = "<frozen importlib._bootstrap>";

    fn walk(files: &[&str]) -> PythonStack {
        let (mut frames, mut stack) = (PythonFrames::default(), PythonStack::default());
        for (line, &file) in (0..).zip(files) {
            let frame = PythonFrame::new(FilePath(file.into()), "f".into(), line);
            if !stack.push(frames.look_up(line.into(), || Some(frame))) {
                break;
            }
        }
        stack
    }

    #[test]
    fn importing_a_library_is_warm_up_but_being_imported_is_not() {
        assert!(walk(&[LIBRARY, IMPORTER, USER]).is_warm_up);
        assert!(!walk(&[LIBRARY, USER, IMPORTER, USER]).is_warm_up);
    }

    #[test]
    fn the_users_line_survives_any_depth_of_library_frames() {
        let frames = walk(&[&[LIBRARY; 500][..], &[USER]].concat());
        let stack = frames.to_ref();
        assert_eq!(stack.python.len(), INNER_FRAMES + 1);
        assert_eq!(stack.user_line, &stack.python[INNER_FRAMES..]);
    }
}
