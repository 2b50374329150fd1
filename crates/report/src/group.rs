//! Callsites gathered by the line or function to blame, since one leak has many backtraces.

use std::collections::BTreeMap;

use gpumem_record::{Callsite, Record, Space, Totals};

use crate::blame::{self, Culprit, Frame};
use crate::series::Series;

/// A group shows repeated work once it has this many recorded allocations, over this many periods.
const REPEATED_EVENTS: u64 = 16;
const REPEATED_PERIODS: usize = 8;

pub(crate) struct Group<'a> {
    pub space: Space,
    pub culprit: Culprit<'a>,
    pub sites: Vec<&'a Callsite>,
    pub series: Series,
}

/// A record's groups. Warm-up belongs to none.
pub(crate) fn of(record: &Record) -> Vec<Group<'_>> {
    let mut by_culprit = BTreeMap::<_, Vec<_>>::new();
    for site in record.callsites.iter().filter(|site| !site.stack.warm_up) {
        let culprit = blame::blamed(record, &site.stack).map_or(Culprit::Unknown, Frame::culprit);
        by_culprit.entry((site.space, culprit)).or_default().push(site);
    }
    let groups = by_culprit.into_iter().map(|((space, culprit), sites)| {
        let series =
            Series::sum(record.periods.len(), sites.iter().map(|site| site.history.as_slice()));
        Group { space, culprit, series, sites }
    });
    groups.collect()
}

pub(crate) fn sum(sites: &[&Callsite]) -> Totals {
    let mut totals = Totals::default();
    sites.iter().for_each(|site| totals.add(&site.totals));
    totals
}

impl Group<'_> {
    pub fn repeats_work(&self) -> bool {
        let active = || {
            self.series.0.iter().map(|point| u64::from(point.events)).filter(|&events| events > 0)
        };
        active().count() >= REPEATED_PERIODS && active().sum::<u64>() >= REPEATED_EVENTS
    }
}
