//! Maps a line that AutoGraph generated back to the line that the user wrote.
//!
//! TensorFlow keeps the maps of the functions being traced in `tf_stack._source_mapper_stacks`.
//! This reads them through the C API, and runs no Python code of its own.

use std::ffi::CStr;

use gpumem_record::{FilePath, PythonFrame, PythonFrameId};
use gpumem_sys::python::{Api, Gil, Object};
use gpumem_tracker as tracker;

const MAX_PATH_BYTES: usize = 1024;

/// Enters the original of a generated frame in the tracker, or that it has none. It returns `None`
/// only if the tracker has stopped.
///
/// The thread came here from Python, and is about to take the GIL again in any case. It is not
/// inside gpumem while it calls Python, whose collector may free what the ledger holds.
pub fn map_back(generated: PythonFrameId) -> Option<()> {
    let mut file = [0; MAX_PATH_BYTES];
    let asked = tracker::enter(|tracker| {
        tracker.original_lines.insert(generated, None);
        let (frame, _) = tracker.modules.python_frames.get(generated)?;
        file[..MAX_PATH_BYTES - 1].get_mut(..frame.file.0.len())?.copy_from_slice(&frame.file.0);
        Some((Api::find(tracker.modules.interpreters_image()?)?, frame.line))
    })?;
    let note = |(api, line)| {
        let gil = Gil::take(api)?;
        let origin = origin(&gil, CStr::from_bytes_until_nul(&file).ok()?, line)?;
        let (place, function) = (origin.item(0)?, origin.item(1)?);
        let (file, line) = (place.item(0)?, place.item(1)?.number()?);
        let (file, function) = (file.text()?, function.text().unwrap_or(c"<lambda>"));
        tracker::enter(|tracker| {
            let (file, function) =
                (FilePath(file.to_bytes().into()), function.to_string_lossy().into());
            let original =
                tracker.modules.python_frames.add_users(PythonFrame::new(file, function, line));
            tracker.original_lines.insert(generated, original);
        })
    };
    asked.and_then(note);
    Some(())
}

/// The `OriginInfo` of a generated line.
fn origin<'a>(gil: &'a Gil, file: &CStr, line: u32) -> Option<Object<'a>> {
    let (module, place) = (gil.module(c"tensorflow.python.util.tf_stack")?, gil.pair(file, line)?);
    let mappers = module.attribute(c"_source_mapper_stacks")?.get(&gil.thread_id()?)?;
    let mut mappers = (0..).map_while(|index| mappers.item(index));
    mappers.find_map(|mapper| mapper.attribute(c"_source_map")?.get(&place))
}
