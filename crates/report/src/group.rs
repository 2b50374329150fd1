//! Callsites gathered by the line or function to blame, since one leak has many backtraces.

use std::collections::BTreeMap;

use gpumem_record::{FrameworkId, Space, Totals};

use crate::series::Series;
use crate::site::Site;

/// With fewer recorded allocations than this, a line may have run only once.
const BUSY_EVENTS: u64 = 16;

pub(crate) struct Group<'a> {
    pub space: Space,
    pub sites: Vec<Site<'a>>,
    pub series: Series,
}

/// Gathers the callsites of one record that share a space and a key.
pub(crate) fn by<'a, K: Ord>(
    sites: impl IntoIterator<Item = Site<'a>>,
    key: impl Fn(&Site<'a>) -> K,
) -> Vec<Group<'a>> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for site in sites {
        by_key.entry((site.space, key(&site))).or_default().push(site);
    }
    let groups = by_key.into_iter().map(|((space, _), sites)| {
        let histories = sites.iter().map(|site| site.history.as_slice());
        Group { space, series: Series::sum(sites[0].record.periods.len(), histories), sites }
    });
    groups.collect()
}

pub(crate) fn sum(sites: &[Site]) -> Totals {
    let mut totals = Totals::default();
    sites.iter().for_each(|site| totals.add(&site.totals));
    totals
}

/// Where the heaviest callsite allocates tensors, the small blocks that go with each are not
/// counted.
pub(crate) fn is_counted(site: &Site, heaviest: &Site) -> bool {
    // JAX aligns its own small objects as it does arrays.
    let is_jaxs_own = site.framework() == FrameworkId::Jax
        && site.tensor().is_none()
        && heaviest.tensor().is_some();
    site.stack.tags.kind.is_tensor() && !is_jaxs_own || !heaviest.stack.tags.kind.is_tensor()
}

/// How many blocks make up `bytes` of some callsites, heaviest first.
pub(crate) fn blocks_in(sites: &[Site], bytes: u64) -> f64 {
    let counted = sites.iter().filter(|site| is_counted(site, &sites[0]));
    let share = (bytes as f64 / sum(sites).peak_bytes.max(1) as f64).min(1.0);
    counted.map(|site| site.totals.peak_blocks).sum::<f64>() * share
}

impl Group<'_> {
    pub fn is_busy(&self) -> bool {
        self.series.0.iter().map(|point| u64::from(point.events)).sum::<u64>() >= BUSY_EVENTS
    }
}
