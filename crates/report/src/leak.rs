//! Which blocks that are live at exit count as leaked.

use std::cmp::Reverse;

use gpumem_record::{Callsite, Record, Space, Totals};

use crate::blame::{self, Frame, Owner};
use crate::finding::{Finding, Verdict};
use crate::group::{self, Group};
use crate::subject::Subject;

/// A sampled heap leak must be this large, and this many standard deviations, since one sample of
/// a small block can stand for more.
const MIN_SAMPLED_BYTES: u64 = 1 << 20;
const MIN_DEVIATIONS: f64 = 1.6;

/// libc functions that give their caller something to free. Whatever else libc allocates, such as
/// stdout's buffer, it keeps for itself.
const HANDS_OVER: &[&str] = &[
    "strdup",
    "strndup",
    "wcsdup",
    "asprintf",
    "vasprintf",
    "getline",
    "getdelim",
    "realpath",
    "getcwd",
    "canonicalize_file_name",
    "get_current_dir_name",
    "fopen",
    "fopen64",
    "fdopen",
    "opendir",
    "scandir",
    "open_memstream",
    "backtrace_symbols",
    "tsearch",
];

/// `known` are the findings so far, whose lines need no second one.
pub(crate) fn find<'a>(subject: &Subject<'a>, known: &[Finding]) -> Vec<Finding<'a>> {
    let record = subject.record;
    let leaked = |group: &Group<'a>| {
        let mut sites = group.sites.clone();
        sites.retain(|site| is_leaked(record, site));
        sites.sort_by_key(|site| Reverse(site.totals.live_bytes));
        let (totals, culprit) = (group::sum(&sites), sites.first()?.culprit());
        let is_known = |finding: &Finding| {
            (finding.kind, finding.space) == (Verdict::Growing, group.space)
                && finding.sites.iter().any(|site| site.culprit() == culprit)
        };
        (is_large_enough(record, group.space, &totals) && !known.iter().any(is_known)).then(|| {
            Finding {
                variance: totals.live_variance,
                blocks: totals.live_blocks,
                sites,
                ..Finding::new(Verdict::Leaked, record, group.space, totals.live_bytes)
            }
        })
    };
    subject.groups.iter().filter(|_| record.process.has_ended).filter_map(leaked).collect()
}

fn is_leaked(record: &Record, site: &Callsite) -> bool {
    let is_heap = site.space == Space::Host;
    if site.totals.live_bytes == 0
        || site.stack.tags.kind.is_tensor()
        || is_heap && record.coverage.python.is_some()
    {
        return false;
    }
    let frames = || blame::native_frames(record, &site.stack.native);
    let is_go_between =
        |owner: &Owner| *owner == Owner::Runtime || *owner == Owner::Cuda && !is_heap;
    let owner = frames().filter_map(Frame::owner).find(|owner| !is_go_between(owner));
    let is_kept = matches!(owner, Some(Owner::Framework | Owner::NvidiaLibrary | Owner::Cuda))
        || is_heap && is_kept_by_libc(frames());
    !is_kept
}

fn is_large_enough(record: &Record, space: Space, totals: &Totals) -> bool {
    let is_exact = space != Space::Host || record.coverage.sample_bytes == 0;
    totals.live_bytes >= if is_exact { 1 } else { MIN_SAMPLED_BYTES }
        && totals.live_bytes as f64 >= MIN_DEVIATIONS * totals.live_variance.sqrt()
}

fn is_kept_by_libc<'a>(frames: impl Iterator<Item = Frame<'a>>) -> bool {
    let is_cpp =
        |frame: &Frame| frame.module().is_some_and(|module| module.path.name().contains(&b'+'));
    let in_libc =
        frames.take_while(|frame| frame.owner() == Some(Owner::Runtime) && !is_cpp(frame));
    let names: Vec<_> = in_libc.map(Frame::function).collect();
    let hands_over = |name: &str| {
        let name = name.trim_start_matches("_IO_").trim_start_matches('_');
        HANDS_OVER.contains(&name.trim_end_matches("_chk"))
    };
    names.last().is_some_and(|called| !hands_over(called))
        || names.iter().any(|name| name == "_IO_file_doallocate")
}
