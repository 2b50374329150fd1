//! One process's record, made ready to be judged.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gpumem_record::{Gauge, Gist, Kind, Record, Space, StepSource};

use crate::blame::Culprit;
use crate::files::FileNames;
use crate::finding::{Finding, Verdict};
use crate::group::{self, Group};
use crate::growth::{Floor, Growth, Phase};
use crate::rate::Rate;
use crate::series::{Axis, Series};
use crate::site::{self, Site};
use crate::suppress::Patterns;
use crate::{doubt, failure, growing, leak, repeats, retained, spike, steps};

const MAX_GIST_FINDINGS: usize = 32;

pub(crate) struct Subject<'a> {
    pub record: &'a Record,
    pub axis: Axis,
    pub step_source: Option<StepSource>,
    pub phases: Vec<Phase>,
    /// Every callsite, in the record's order.
    pub sites: Vec<Site<'a>>,
    /// By culprit. Warm-up, slabs and suppressed callsites are in none.
    pub groups: Vec<Group<'a>>,
    /// One for each space.
    pub suppressed: Vec<Group<'a>>,
    /// The user's lines that were seen to run in each period.
    pub active_lines: Vec<BTreeSet<Culprit<'a>>>,
}

impl<'a> Subject<'a> {
    pub fn new(record: &'a Record, patterns: &mut Patterns, files: &FileNames<'a>) -> Self {
        let sites = site::of(record, files);
        let counts = |site: &Site| !site.stack.warm_up && site.stack.tags.kind != Kind::Slab;
        let (suppressed, judged): (Vec<_>, Vec<_>) =
            sites.iter().copied().filter(counts).partition(|site| patterns.matches(site));
        let (groups, suppressed) =
            (group::by(judged, Site::culprit), group::by(suppressed, |_| ()));
        let (axis, step_source) = (Axis::new(&record.periods), steps::source(record));
        let mut active_lines = vec![BTreeSet::new(); record.periods.len()];
        for site in sites.iter().filter(|site| repeats::shows_line(site)) {
            for point in site.history.iter().filter(|point| point.events > 0) {
                active_lines[usize::from(point.period)].insert(site.culprit());
            }
        }
        let phases = Phase::all(&record.periods, step_source);
        Self { record, axis, step_source, phases, sites, groups, suppressed, active_lines }
    }

    /// What is wrong in this process, unranked.
    pub fn findings(&self) -> Vec<Finding<'a>> {
        let mut findings = growing::find(self);
        let failures = failure::find(self);
        if failures.is_empty() && self.was_cut_short_while_loading() {
            return Vec::new();
        }
        findings.retain(|rise| !failures.iter().any(|failure| failure::explains(failure, rise)));
        findings.extend(failures);
        // A rise that is reported already is no spike, however it ended.
        let has_risen = |space: &Space| {
            findings.iter().any(|finding| finding.space == *space && !finding.sites.is_empty())
        };
        let calm: Vec<_> =
            self.record.spaces.keys().copied().filter(|space| !has_risen(space)).collect();
        findings.extend(leak::find(self, &findings));
        findings.extend(retained::find(self));
        findings.extend(calm.into_iter().flat_map(|space| spike::find(self, space)));
        findings
    }

    /// Whether it imported TensorFlow, and was stopped or died before it gave it any work.
    pub fn was_cut_short_while_loading(&self) -> bool {
        let Record { process, coverage, .. } = self.record;
        (process.termination.is_some() || doubt::failed_status(self.record).is_some())
            && coverage.framework_seen
            && !coverage.cuda_seen
            && process.steps == [0; 4]
            && !self
                .sites
                .iter()
                .any(|site| !site.stack.warm_up && site.stack.tags.kind.is_tensor())
    }

    /// Sums up its [`Self::findings`].
    pub fn gist(&self, findings: &[Finding]) -> Gist {
        let calm = || doubt::find(&[self]).map_or(Verdict::Steady, |_| Verdict::Inconclusive);
        let verdict = findings.iter().map(|finding| finding.kind).min().unwrap_or_else(calm);
        let mut ranked: Vec<_> = findings.iter().collect();
        ranked.sort_by_key(|finding| (finding.kind, Reverse(finding.bytes)));
        let symptoms = ranked.into_iter().take(MAX_GIST_FINDINGS).map(Finding::symptom);
        Gist::new(verdict.name(), symptoms.collect())
    }

    pub fn groups_in(&self, space: Space) -> impl Iterator<Item = &Group<'a>> + Clone {
        self.groups.iter().filter(move |group| group.space == space)
    }

    pub fn gauge(&self, space: Space, gauge: Gauge) -> Series {
        let history = self.record.spaces.get(&space).map(|usage| usage.history(gauge));
        Series::sum(self.record.periods.len(), history)
    }

    /// The growth of a series that any allocation may add to, however small.
    pub fn growth(&self, series: &Series) -> Option<Growth> {
        let floors = self.phases.iter().map(|phase| Floor::new(&series.0, phase, |_| true));
        floors.filter_map(|floor| floor.growth()).max_by_key(|growth| growth.bytes)
    }

    /// What a series gained after warm-up and never gave back, whether or not it levelled off.
    pub fn gained_bytes(&self, series: &Series) -> u64 {
        let floor = self.phases.first().map(|phase| Floor::new(&series.0, phase, |_| true));
        floor.map_or(0, |floor| floor.gained_bytes())
    }

    pub fn rate(&self, growth: &Growth) -> Rate {
        Rate::of(growth, &self.record.periods, self.step_source)
    }
}
