//! One process's record, made ready to be judged.

use std::cmp::Reverse;

use gpumem_record::{Gauge, Gist, Kind, Record, Space, StepSource};

use crate::finding::{Finding, Verdict};
use crate::group::{self, Group};
use crate::series::{Axis, Series};
use crate::site::{self, Site};
use crate::suppress::Patterns;
use crate::{failure, growing, leak, retained, spike, steps};

const MAX_GIST_FINDINGS: usize = 32;

pub(crate) struct Subject<'a> {
    pub record: &'a Record,
    pub axis: Axis,
    pub step_source: Option<StepSource>,
    /// Every callsite, in the record's order.
    pub sites: Vec<Site<'a>>,
    /// By culprit. Warm-up, slabs and suppressed callsites are in none.
    pub groups: Vec<Group<'a>>,
    /// One for each space.
    pub suppressed: Vec<Group<'a>>,
}

impl<'a> Subject<'a> {
    pub fn new(record: &'a Record, patterns: &mut Patterns) -> Self {
        let sites = site::of(record);
        let counts = |site: &Site| !site.stack.warm_up && site.stack.tags.kind != Kind::Slab;
        let (suppressed, judged): (Vec<_>, Vec<_>) =
            sites.iter().copied().filter(counts).partition(|site| patterns.matches(site));
        let (groups, suppressed) =
            (group::by(judged, Site::culprit), group::by(suppressed, |_| ()));
        let (axis, step_source) = (Axis::new(&record.periods), steps::source(record));
        Self { record, axis, step_source, sites, groups, suppressed }
    }

    pub fn repeats_work(&self) -> bool {
        self.groups.iter().chain(&self.suppressed).any(Group::repeats_work)
            || steps::count(self.record) >= Some(group::REPEATED_EVENTS)
    }

    /// What is wrong in this process, unranked.
    pub fn findings(&self) -> Vec<Finding<'a>> {
        let mut findings = growing::find(self);
        let failures = failure::find(self);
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

    /// Sums up its [`Self::findings`].
    pub fn gist(&self, findings: &[Finding]) -> Gist {
        let calm = if self.repeats_work() { Verdict::Steady } else { Verdict::Inconclusive };
        let verdict = findings.iter().map(|finding| finding.kind).min().unwrap_or(calm);
        let mut ranked: Vec<_> = findings.iter().collect();
        ranked.sort_by_key(|finding| (finding.kind, Reverse(finding.bytes)));
        let phrases = ranked.into_iter().take(MAX_GIST_FINDINGS).map(Finding::phrase);
        Gist { verdict: verdict.name().into(), findings: phrases.collect() }
    }

    pub fn groups_in(&self, space: Space) -> impl Iterator<Item = &Group<'a>> + Clone {
        self.groups.iter().filter(move |group| group.space == space)
    }

    pub fn gauge(&self, space: Space, gauge: Gauge) -> Series {
        let history = self.record.spaces.get(&space).map(|usage| usage.history(gauge));
        Series::sum(self.record.periods.len(), history)
    }
}
