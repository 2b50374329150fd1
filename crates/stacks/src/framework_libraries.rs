//! The frameworks' libraries that stacks have passed through.

use std::ops::Range;

use gpumem_record::{Coverage, FrameworkId, Kind, ModuleId, NativeFrame};
use gpumem_sys::image::Image;

use crate::{Framework, Frameworks, Recognition};

struct Library {
    module: ModuleId,
    framework: &'static dyn Framework,
    id: FrameworkId,
    /// What it takes from the driver, if it is an allocator that is known only by its frames.
    takes: Option<Kind>,
    /// The functions that name ops, in the order of their addresses in the file.
    ops: Vec<(Range<u64>, Box<str>)>,
}

pub struct FrameworkLibraries {
    frameworks: Frameworks,
    libraries: Vec<Library>,
    unrecognised: Vec<FrameworkId>,
}

impl FrameworkLibraries {
    pub(crate) fn new(frameworks: Frameworks) -> Self {
        Self { frameworks, libraries: Vec::new(), unrecognised: Vec::new() }
    }

    /// Takes note of a module, if it is a framework's.
    pub(crate) fn add(&mut self, module: ModuleId, file_name: &[u8], image: &Image) {
        let Some(&framework) = self.frameworks.iter().find(|own| own.owns(file_name)) else {
            return;
        };
        let (id, mut takes) = (framework.id(), None);
        match framework.recognise(file_name, image) {
            Recognition::Plain => {}
            Recognition::Allocator(kind) => takes = Some(kind),
            Recognition::Unknown => self.note_unrecognised(id),
        }
        let in_file = |address: usize| address.wrapping_sub(image.bias) as u64;
        let in_file =
            |(range, name): (Range<usize>, _)| (in_file(range.start)..in_file(range.end), name);
        let mut ops =
            Vec::from_iter(framework.op_functions(file_name, image).into_iter().map(in_file));
        ops.sort_unstable_by_key(|(range, _)| range.start);
        self.libraries.push(Library { module, framework, id, takes, ops });
    }

    pub fn note_unrecognised(&mut self, framework: FrameworkId) {
        if !self.unrecognised.contains(&framework) {
            self.unrecognised.push(framework);
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.libraries.is_empty()
    }

    /// The innermost framework on a stack.
    #[inline]
    pub fn owner_of(&self, native: &[NativeFrame]) -> Option<FrameworkId> {
        native.iter().find_map(|frame| self.of(frame)).map(|library| library.id)
    }

    /// What the driver's memory is to the allocator on a stack, if there is one.
    pub fn taken_by(&self, native: &[NativeFrame]) -> Option<Kind> {
        native.iter().find_map(|frame| self.of(frame)?.takes)
    }

    /// The whole name of the op that a stack is in, if its functions tell.
    pub fn name_op(&self, scope: &str, native: &[NativeFrame]) -> Option<String> {
        let symbol = |frame: &NativeFrame| {
            let ops = &self.of(frame)?.ops;
            let (range, name) =
                ops[..ops.partition_point(|op| op.0.start <= frame.address())].last()?;
            range.contains(&frame.address()).then_some(&**name)
        };
        let framework = native.iter().find_map(|frame| self.of(frame))?.framework;
        framework.name_op(scope, &Vec::from_iter(native.iter().filter_map(symbol)))
    }

    pub(crate) fn describe(&self, coverage: &mut Coverage) {
        coverage.framework_seen = !self.is_empty();
        coverage.unrecognised.clone_from(&self.unrecognised);
        coverage.gaps.extend(self.unrecognised.iter().map(|own| {
            format!(
                "This {}'s allocator is unknown to gpumem, so its slabs are not itemised.",
                own.name()
            )
        }));
        let is_seen = |own: &&&dyn Framework| self.libraries.iter().any(|seen| seen.id == own.id());
        self.frameworks.iter().filter(is_seen).for_each(|own| own.describe(coverage));
    }

    #[inline]
    fn of(&self, frame: &NativeFrame) -> Option<&Library> {
        self.libraries.iter().find(|library| library.module == frame.module())
    }
}
