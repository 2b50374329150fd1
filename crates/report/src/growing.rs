//! Finds what grows: lines, then native code that many lines share, then parts of a space.

use std::cmp::Reverse;

use gpumem_record::{Caller, Gauge, Space};

use crate::blame::{Frame, Owner};
use crate::finding::{self, Finding, Rate, Verdict};
use crate::group::{self, Group};
use crate::growth::{self, Growth};
use crate::parts::Part;
use crate::series::{Axis, Series};
use crate::site::Site;
use crate::subject::Subject;

/// Callsites with this many innermost native frames in common are the same code.
const SHARED_FRAMES: usize = 4;
/// Growth that is spread over unrelated lines, or on the host has no call to blame, must be this
/// large. Smaller rises of those kinds are common in healthy programs.
const MIN_DIFFUSE_BYTES: u64 = 64 << 20;
/// A framework's own rise is warm-up if it is smaller than this and is over by the second step.
const MAX_WARM_UP_BYTES: u64 = 256 << 20;
/// So is the CUDA driver's on the host, if its last third took less than this. The driver loads each
/// kernel at its first use, in thousands of blocks.
const LOADING_NS: u64 = 10_000_000_000;

pub(crate) fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let judge = |group: &Group<'a>| of_group(subject, group, &subject.axis);
    // A leak on TensorFlow's own threads is spread over whichever lines were running at the time.
    let is_adrift =
        |site: &Site| site.stack.tags.caller == Caller::Inferred && site.made_by.is_none();
    let sites = || subject.groups.iter().flat_map(|group| group.sites.iter().copied());
    let adrift = group::by(sites().filter(is_adrift), |_| ());
    let mut findings: Vec<_> = adrift.iter().filter_map(judge).collect();
    let is_reported =
        |site: &Site| is_adrift(site) && findings.iter().any(|finding| finding.space == site.space);

    let mut rest = Vec::new();
    for group in group::by(sites().filter(|site| !is_reported(site)), Site::culprit) {
        match judge(&group) {
            Some(finding) => findings.push(finding),
            None if group.repeats_work() => rest.extend(group.sites),
            None => {}
        }
    }
    let innermost = |site: &Site<'a>| site.callsite().stack.native.get(..SHARED_FRAMES);
    let mut others = Vec::new();
    for group in group::by(rest, innermost) {
        let is_native = group.sites[0].stack.native.len() >= SHARED_FRAMES;
        match judge(&group).filter(|_| is_native) {
            Some(finding) => findings.push(finding),
            None => others.extend(group.sites),
        }
    }
    let whole = group::by(others, |_| ());
    let diffuse = whole.iter().filter_map(judge);
    findings.extend(diffuse.filter(|finding| finding.bytes >= MIN_DIFFUSE_BYTES));

    // A driver's mappings of device memory are in the host's figures, and grow along with it.
    let host_is_clear = !subject.record.coverage.cuda_seen || findings.is_empty();
    for &space in subject.record.spaces.keys() {
        let parts: &[_] = match space {
            Space::Device(_) => &[(Gauge::Unseen, Part::Driver, 0)],
            Space::Host if host_is_clear => &[
                (Gauge::Unseen, Part::Other, MIN_DIFFUSE_BYTES),
                (Gauge::Files, Part::Files, MIN_DIFFUSE_BYTES),
            ],
            _ => &[],
        };
        for &(gauge, part, min_bytes) in parts {
            let series = subject.gauge(space, gauge);
            let growth = growth::of(&series, &subject.axis, 0.0).filter(|growth| {
                growth.bytes >= min_bytes
                    && !is_over_early(subject, &series, growth)
                    && !(space == Space::Host && may_be_loading(subject, growth))
            });
            findings.extend(growth.map(|growth| Finding {
                part: Some(part),
                rate: rate(subject, &growth),
                ..Finding::new(Verdict::Growing, subject.record, space, growth.bytes)
            }));
        }
    }
    findings
}

/// Judges a group over as many periods as `axis` has.
pub(crate) fn of_group<'a>(
    subject: &Subject<'a>,
    group: &Group<'a>,
    axis: &Axis,
) -> Option<Finding<'a>> {
    // Callsites that hold nothing from one period to the next add no error to the troughs.
    let mut sites: Vec<_> =
        group.sites.iter().copied().filter(|site| site.held_bytes() > 0).collect();
    let totals = group::sum(&sites);
    let series = Series(group.series.0[..axis.periods()].to_vec());
    let growth = growth::of(&series, axis, finding::error_bytes(totals.peak_variance))?;
    let first = *growth.late_periods.start();
    sites.sort_by_cached_key(|site| {
        let before = site.history.iter().rfind(|point| usize::from(point.period) < first);
        let held = site.held_bytes();
        Reverse((held.saturating_sub(before.map_or(0, |point| point.low_bytes)), held))
    });
    let heaviest = sites.first()?;
    if is_frameworks_own(heaviest) && is_over_early(subject, &series, &growth)
        || is_drivers_own(heaviest) && may_be_loading(subject, &growth)
    {
        return None;
    }
    Some(Finding {
        variance: totals.peak_variance,
        blocks: group::blocks_in(&sites, growth.bytes),
        rate: rate(subject, &growth),
        sites,
        ..Finding::new(Verdict::Growing, subject.record, group.space, growth.bytes)
    })
}

/// Graphs, kernels and compiled code, as opposed to tensors and the user's own objects.
fn is_frameworks_own(site: &Site) -> bool {
    let in_framework = |frame: Frame| match frame {
        Frame::Python(frame) => {
            frame.file.as_path().iter().any(|name| name == "tensorflow" || name == "keras")
        }
        native => native.owner() == Some(Owner::Framework),
    };
    site.space == Space::Host
        && !site.stack.tags.kind.is_tensor()
        && site.frames().take_while(|frame| !frame.is_users()).any(in_framework)
}

fn is_drivers_own(site: &Site) -> bool {
    let mut owners = site.frames().filter_map(Frame::owner);
    site.space == Space::Host && owners.find(|&owner| owner != Owner::Runtime) == Some(Owner::Cuda)
}

fn may_be_loading(subject: &Subject, growth: &Growth) -> bool {
    let (first, last) = growth.late_periods.clone().into_inner();
    let [began_ns, ended_ns] = [first, last].map(|period| subject.record.periods[period].end_ns);
    subject.record.coverage.cuda_seen
        && growth.bytes < MAX_WARM_UP_BYTES
        && ended_ns.saturating_sub(began_ns) < LOADING_NS
}

/// In a short run, tracing and compiling the first step may take most of the axis.
fn is_over_early(subject: &Subject, series: &Series, growth: &Growth) -> bool {
    let periods = &subject.record.periods[..series.0.len()];
    let Some(source) = subject.step_source.filter(|_| growth.bytes < MAX_WARM_UP_BYTES) else {
        return false;
    };
    let second = periods.iter().position(|period| period.steps[source as usize] >= 2);
    let after = &series.0[second.map_or(periods.len(), |period| period + 1)..];
    let troughs = || after.iter().map(|point| point.low_bytes);
    let rise = troughs().max().unwrap_or_default() - troughs().next().unwrap_or_default();
    rise < growth::MIN_BYTES.max(growth.bytes / 4)
}

pub(crate) fn rate(subject: &Subject, growth: &Growth) -> Rate {
    let (first, last) = growth.late_periods.clone().into_inner();
    let [before, after] =
        [first.saturating_sub(1), last].map(|period| subject.record.periods[period]);
    let per = |amount: f64| (amount > 0.0).then(|| growth.late_bytes as f64 / amount);
    let steps = subject.step_source.map_or(0, |source| {
        after.steps[source as usize].saturating_sub(before.steps[source as usize])
    });
    Rate {
        bytes_per_minute: per(after.end_ns.saturating_sub(before.end_ns) as f64 / 60e9),
        bytes_per_step: per(steps as f64).filter(|_| steps >= 2),
    }
}
