//! Why a run with no finding has not earned the verdict `steady`.

use gpumem_record::{FrameworkId, Record};

use crate::finding::Finding;
use crate::growth::MIN_REPEATS;
use crate::subject::Subject;
use crate::{growing, site, steps};

pub(crate) enum Doubt<'a> {
    /// It died before it had repeated any work.
    Crashed {
        status: u8,
    },
    /// A line still holds much that it gained after warm-up.
    Unsettled(Box<Finding<'a>>),
    /// A framework's slabs are on a device, and what is in them was not seen.
    Unrecognised(FrameworkId),
    FewSteps(u64),
    NoRepeatedWork,
}

/// `subjects` are a run's processes, the topmost first.
pub(crate) fn find<'a>(subjects: &[&Subject<'a>]) -> Option<Doubt<'a>> {
    let steps = subjects.iter().filter_map(|own| steps::count(own.record)).max().unwrap_or(0);
    let has_steps = steps >= MIN_REPEATS as u64;
    let status = subjects.first().and_then(|own| failed_status(own.record));
    if let Some(status) = status.filter(|_| !has_steps) {
        return Some(Doubt::Crashed { status });
    }
    let mut sites = subjects.iter().flat_map(|subject| &subject.sites);
    if let Some(slab) = sites.find(|own| site::is_opaque(own.record, own)) {
        return Some(Doubt::Unrecognised(slab.framework()));
    }
    let unsettled = subjects.iter().filter_map(|subject| growing::unsettled(subject));
    if let Some(finding) = unsettled.max_by_key(|finding| finding.bytes) {
        return Some(Doubt::Unsettled(Box::new(finding)));
    }
    let repeats_work = |subject: &&Subject| {
        let mut groups = subject.groups.iter().chain(&subject.suppressed);
        groups.any(|group| group.is_busy() && subject.is_repeated(group))
            && !subject.was_cut_short_while_loading()
    };
    match steps {
        _ if has_steps => None,
        0 => (!subjects.iter().any(repeats_work)).then_some(Doubt::NoRepeatedWork),
        _ => Some(Doubt::FewSteps(steps)),
    }
}

/// The status of a process that exited with an error.
pub(crate) fn failed_status(record: &Record) -> Option<u8> {
    record.process.exit_status.filter(|&status| status != 0)
}
