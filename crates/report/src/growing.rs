//! Finds what grows: lines, then native code that many lines share, then parts of a space.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gpumem_record::{Caller, Gauge, Point, Space};

use crate::cure;
use crate::finding::{self, Finding, Verdict};
use crate::group::{self, Group};
use crate::growth::{Floor, MIN_BYTES, MUCH_BYTES, Phase, SET_UP_SECONDS};
use crate::parts::Part;
use crate::purpose::Purpose;
use crate::series::Series;
use crate::site::Site;
use crate::subject::Subject;

/// Callsites with this many innermost native frames in common are the same code.
const SHARED_FRAMES: usize = 4;

pub(crate) fn find<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let mut findings = rises(subject);
    findings.retain(|finding| !may_be_filling(finding));
    findings
}

/// Whether a rise is too small and too brief to tell from something that will soon be full. That
/// is so in a run that has been cut short, and of a framework's caches of kernels.
fn may_be_filling(finding: &Finding) -> bool {
    let is_set_up = || {
        finding.site().is_some_and(|site| site.purpose() == Purpose::FrameworkSetUp)
            && cure::of(finding).is_none()
    };
    finding.bytes < MUCH_BYTES
        && finding.rate.seconds < SET_UP_SECONDS
        && (!finding.record.process.has_ended || is_set_up())
}

fn rises<'a>(subject: &Subject<'a>) -> Vec<Finding<'a>> {
    let judge = |group: &Group<'a>| of_group(subject, group, &subject.phases);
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
            // Lines that each load something once make a staircase too.
            None if subject.is_repeated(&group) => rest.extend(group.sites),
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
    findings.extend(whole.iter().filter_map(judge).filter(|own| own.bytes >= MUCH_BYTES));
    findings.extend(of_parts(subject, !findings.is_empty()));
    findings
}

/// Growth that no allocation call made.
fn of_parts<'a>(subject: &Subject<'a>, lines_grow: bool) -> Vec<Finding<'a>> {
    let (record, mut findings) = (subject.record, Vec::new());
    // Both of the host's parts hold libraries' code as it is first used.
    let on_host = match record.coverage {
        ref seen if seen.cuda_seen => Purpose::NvidiaSetUp,
        ref seen if seen.framework_seen => Purpose::FrameworkSetUp,
        _ => Purpose::Data,
    };
    for &space in record.spaces.keys() {
        let parts: &[_] = match space {
            Space::Device(_) => &[(Gauge::Unseen, Part::Driver, Purpose::Data, MIN_BYTES)],
            // A driver's mappings of device memory are in the host's figures, and grow with it.
            Space::Host if !(record.coverage.cuda_seen && lines_grow) => &[
                (Gauge::Unseen, Part::Other, on_host, MUCH_BYTES),
                (Gauge::Files, Part::Files, on_host, MUCH_BYTES),
            ],
            _ => &[],
        };
        for &(gauge, part, purpose, least_bytes) in parts {
            let mut series = subject.gauge(space, gauge);
            if space == Space::Host && record.coverage.framework_seen {
                leave_out_start_and_shutdown(&mut series.0, record.process.has_ended);
            }
            let repeats = subject.repeats(purpose, space, &[]);
            let growths = subject.phases.iter().filter_map(|phase| {
                Floor::new(&series.0, phase, |period| repeats[period]).growth()
            });
            let growth = growths.filter(|own| own.bytes >= least_bytes).max_by_key(|own| own.bytes);
            findings.extend(growth.map(|growth| Finding {
                part: Some(part),
                rate: subject.rate(&growth),
                ..Finding::new(Verdict::Growing, record, space, growth.bytes)
            }));
        }
    }
    findings
}

/// Imports fall in the first period. In the last, a shutdown frees memory faster than it can be read.
fn leave_out_start_and_shutdown(points: &mut [Point], has_ended: bool) {
    if let Some(first) = points.first_mut() {
        first.low_bytes = first.end_bytes;
    }
    if let Some(last) = points.last_mut().filter(|_| has_ended) {
        (last.high_bytes, last.end_bytes) = (last.low_bytes, last.low_bytes);
    }
}

/// Judges a group's live bytes or, if those are level, the pages of them that are resident.
pub(crate) fn of_group<'a>(
    subject: &Subject<'a>,
    group: &Group<'a>,
    phases: &[Phase],
) -> Option<Finding<'a>> {
    [Measure::Live, Measure::Resident].into_iter().find_map(|measure| {
        let series = measure.series(group).filter(|own| own.peak_bytes() >= MIN_BYTES)?;
        phases.iter().find_map(|phase| {
            let growth = floor(subject, group, &series, phase, measure).growth()?;
            let finding = gain(group, measure, growth.bytes, &growth.periods)?;
            let is_real = growth.bytes >= MIN_BYTES
                && growth.bytes as f64 > finding::error_bytes(finding.variance)
                && !replaces_others(subject, group, &series, &growth.periods, growth.bytes);
            is_real.then(|| Finding { rate: subject.rate(&growth), ..finding })
        })
    })
}

/// The line that holds the most which it gained after warm-up, of those that have not settled.
pub(crate) fn unsettled<'a>(subject: &Subject<'a>) -> Option<Finding<'a>> {
    let of_group = |(group, measure): (&Group<'a>, Measure)| {
        let series = measure.series(group).filter(|own| own.peak_bytes() >= MUCH_BYTES)?;
        let floor = Floor::new(&series.0, subject.phases.first()?, |_| true);
        let (bytes, periods) = (floor.gained_bytes(), floor.periods()?);
        let is_doubtful = bytes >= MUCH_BYTES
            && !floor.has_settled()
            && !replaces_others(subject, group, &series, &periods, bytes);
        let finding = is_doubtful.then(|| gain(group, measure, bytes, &periods))??;
        // Addresses that were reserved and never written are not memory.
        let untouched_bytes = subject.gained_bytes(&subject.gauge(group.space, Gauge::Untouched));
        let is_reserve = measure == Measure::Live && !finding.site()?.resident.is_empty();
        (!is_reserve || untouched_bytes < bytes / 2).then_some(finding)
    };
    let measures = |group| [(group, Measure::Live), (group, Measure::Resident)];
    let found = subject.groups.iter().flat_map(measures).filter_map(of_group);
    let cut_short = (!subject.record.process.has_ended).then(|| rises(subject));
    let finding = found.chain(cut_short.into_iter().flatten()).max_by_key(|own| own.bytes)?;
    Some(Finding { kind: Verdict::Inconclusive, ..finding })
}

#[derive(Clone, Copy, PartialEq)]
enum Measure {
    Live,
    Resident,
}

impl Measure {
    fn history<'a>(self, site: &Site<'a>) -> &'a [Point] {
        match self {
            Self::Live => &site.callsite().history,
            Self::Resident => &site.callsite().resident,
        }
    }

    fn series(self, group: &Group) -> Option<Series> {
        match self {
            Self::Live => Some(group.series.clone()),
            Self::Resident => group.sites.iter().any(|site| !site.resident.is_empty()).then(|| {
                Series::sum(group.series.0.len(), group.sites.iter().map(|own| self.history(own)))
            }),
        }
    }
}

fn floor(
    subject: &Subject,
    group: &Group,
    series: &Series,
    phase: &Phase,
    measure: Measure,
) -> Floor {
    let repeats = match measure {
        Measure::Live => subject.repeats(main_purpose(group, phase), group.space, &group.sites),
        Measure::Resident => subject.repeats_of_writing(),
    };
    Floor::new(&series.0, phase, |period| repeats[period])
}

/// That of most of what a group gained in a phase.
fn main_purpose(group: &Group, phase: &Phase) -> Purpose {
    let mut bytes = BTreeMap::<_, f64>::new();
    for site in &group.sites {
        if let gained @ 1.. = gained_bytes(&site.history, &(phase.first..=group.series.0.len())) {
            *bytes.entry(site.purpose()).or_default() += gained as f64;
        }
    }
    bytes.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(Purpose::Data, |own| own.0)
}

/// A finding of `bytes`, with the callsites that gained the most in those periods first.
fn gain<'a>(
    group: &Group<'a>,
    measure: Measure,
    bytes: u64,
    periods: &RangeInclusive<usize>,
) -> Option<Finding<'a>> {
    let weigh = |site: &Site<'a>| site.weighing(gained_bytes(measure.history(site), periods));
    let mut sites: Vec<_> = group.sites.iter().map(weigh).collect();
    sites.sort_by_key(|site| Reverse((site.bytes, site.totals.peak_bytes)));
    // Callsites that hold nothing from one period to the next add no error to the troughs.
    let gainers = &sites[..sites.partition_point(|site| site.bytes > 0).max(1)];
    let totals = group::sum(gainers);
    // What else the line took in warm-up, such as a workspace, is not the leak.
    let is_alike =
        |site: &&Site| site.bytes > 0 || site.stack.tags.kind == sites[0].stack.tags.kind;
    let peaks = sites.iter().filter(is_alike).map(|site| site.totals.peak_bytes);
    let bytes = bytes.min(peaks.fold(0, u64::saturating_add));
    let share = (bytes as f64 / totals.peak_bytes.max(1) as f64).min(1.0);
    Some(Finding {
        variance: totals.peak_variance * share,
        blocks: group::blocks_in(gainers, bytes),
        is_resident: measure == Measure::Resident,
        sites,
        ..Finding::new(Verdict::Growing, group.sites.first()?.record, group.space, bytes)
    })
}

/// From the level before some periods to the highest that one of them left to the next.
fn gained_bytes(history: &[Point], periods: &RangeInclusive<usize>) -> u64 {
    let start = history.partition_point(|point| usize::from(point.period) < *periods.start());
    let end = history.partition_point(|point| usize::from(point.period) <= *periods.end());
    let before_bytes = history[..start].last().map_or(0, |point| point.end_bytes);
    let within = history.get(start..end).unwrap_or_default();
    // The last of them may end with the program's last free.
    let kept =
        within.iter().map(|point| point.low_bytes).chain(within.last().map(|own| own.end_bytes));
    let before_bytes = within.first().map_or(before_bytes, |own| own.low_bytes.min(before_bytes));
    kept.max().unwrap_or(0).saturating_sub(before_bytes)
}

/// Whether other lines gave up most of what this one gained, as it gained it. That is a cache which
/// one line filled and another refills.
fn replaces_others(
    subject: &Subject,
    group: &Group,
    series: &Series,
    periods: &RangeInclusive<usize>,
    bytes: u64,
) -> bool {
    let (first, last) = (*periods.start(), *periods.end());
    let mut given_up = vec![0u64; series.0.len()];
    for other in subject.groups_in(group.space) {
        let mut ceiling_bytes = 0;
        for (period, point) in other.series.0.iter().enumerate().skip(first).rev() {
            let bytes = point.low_bytes.saturating_sub(ceiling_bytes);
            given_up[period] = given_up[period].saturating_add(bytes);
            ceiling_bytes += bytes;
        }
    }
    // The two may be a period apart.
    let periods = Vec::from_iter(first..last);
    let matched = periods.chunks(4).map(|chunk| {
        let (from, to) = (chunk[0], chunk[chunk.len() - 1] + 1);
        let gained_bytes = series.0[to].low_bytes.saturating_sub(series.0[from].low_bytes);
        (gained_bytes as f64).min(given_up[from..to].iter().map(|&bytes| bytes as f64).sum())
    });
    matched.sum::<f64>() >= bytes as f64 / 2.0
}
