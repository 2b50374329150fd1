//! Which lines deserve a search for holders, and which search belongs to a finding.

use std::cmp::Reverse;

use gpumem_record::{FrameworkId, HeldBy, Holder, Occasion, Record, Search, Space, Unnamed};

use crate::blame::Frame;
use crate::failure::{self, Cause, Shortage};
use crate::files::FileNames;
use crate::finding::{Detail, Finding, Verdict};
use crate::growing;
use crate::site::Site;
use crate::subject::Subject;
use crate::suppress::Patterns;

/// A search speaks for a finding only if it sought at least one part in this many of its bytes.
const TELLING_PART: u64 = 64;
/// A line that has not settled is searched for once it has gained this many blocks.
const FEWEST_BLOCKS: f64 = 2.5;

/// The callsites of a line that is growing, each with the bytes that it has gained.
pub struct Suspect {
    pub space: Space,
    pub callsites: Vec<(u32, u64)>,
}

impl Suspect {
    pub fn gained_bytes(&self) -> u64 {
        self.callsites.iter().map(|site| site.1).fold(0, u64::saturating_add)
    }
}

/// The lines that a report would call growing if the process ended now, or nearly would.
pub fn suspects(mut record: Record) -> Vec<Suspect> {
    record.process.has_ended = true;
    let subject = Subject::new(&record, &mut Patterns::of([&record]), &FileNames::default());
    let mut findings = growing::find(&subject);
    findings.extend(failure::find(&subject).into_iter().filter(is_by_growth));
    findings.extend(
        growing::unsettled(&subject).filter(|own| own.blocks >= FEWEST_BLOCKS && own.is_data()),
    );
    let mut is_taken = vec![false; record.callsites.len()];
    let suspect = |finding: Finding| {
        let gainers = finding.sites.iter().filter(|site| site.bytes > 0);
        let keeps_all = finding.kind != Verdict::Inconclusive && gainers.clone().all(is_refilling);
        let gainers = gainers.filter(|site| keeps_all || !is_refilling(site));
        let gainers =
            gainers.filter(|site| !std::mem::replace(&mut is_taken[site.index as usize], true));
        let callsites: Vec<_> = gainers.map(|site| (site.index, site.bytes)).collect();
        (!callsites.is_empty()).then_some(Suspect { space: finding.space, callsites })
    };
    findings.into_iter().filter_map(suspect).collect()
}

/// Whether a callsite has held about as much before, and then let most of it go.
fn is_refilling(site: &Site) -> bool {
    let mut crest_bytes = 0;
    site.history.iter().any(|point| {
        let has_fallen = point.low_bytes < crest_bytes / 2
            && site.totals.live_bytes <= crest_bytes + crest_bytes / 4;
        crest_bytes = crest_bytes.max(point.high_bytes);
        has_fallen
    })
}

fn is_by_growth(finding: &Finding) -> bool {
    matches!(&finding.detail, Detail::Shortage(why) if why.cause == Cause::Growth)
}

/// A search, and the bytes that its shares are of.
#[derive(Clone, Copy)]
pub(crate) struct Holding<'a> {
    pub record: &'a Record,
    pub search: &'a Search,
    /// More than the search sought, if the line has grown since.
    pub whole_bytes: u64,
}

impl<'a> Holding<'a> {
    pub fn of_search(record: &'a Record, search: &'a Search) -> Self {
        Self { record, search, whole_bytes: search.holders.sought_bytes }
    }

    pub fn of(finding: &Finding<'a>) -> Option<Self> {
        let (record, space) = (finding.record, finding.space);
        let searches = || record.searches.iter().rev().filter(move |search| search.space == space);
        let gained_bytes = finding.sites.iter().map(|site| site.bytes).fold(0, u64::saturating_add);
        let of_line = |whole_bytes| {
            let own = searches().filter(|search| is_of_line(search, finding, gained_bytes));
            // A line may have several searches, of different callsites.
            own.map(|search| Self { record, search, whole_bytes })
                .max_by_key(|own| own.explained_bytes())
        };
        // A request that is refused again is searched at again only if much has changed.
        let of_space = |why: &Shortage| {
            let search = searches().find(|own| own.occasion == Occasion::Failure)?;
            let is_alike =
                search.holders.sought_bytes.abs_diff(why.judged_bytes) <= why.judged_bytes / 4;
            is_alike.then(|| Self::of_search(record, search))
        };
        match (finding.kind, &finding.detail) {
            (Verdict::Growing | Verdict::Inconclusive, _) => of_line(finding.bytes),
            (_, Detail::Shortage(why)) if why.cause == Cause::Growth => {
                of_line(gained_bytes).or_else(|| of_space(why))
            }
            // What is live is beside the point when a step's own block is larger.
            (_, Detail::Shortage(why))
                if why.step.is_some() && why.failure.bytes > why.judged_bytes =>
            {
                None
            }
            (_, Detail::Shortage(why)) => of_space(why).or_else(|| of_line(gained_bytes)),
            _ => None,
        }
    }

    /// Heaviest first.
    pub fn paths(self) -> Vec<&'a HeldBy> {
        let mut paths = Vec::from_iter(&self.search.holders.paths);
        paths.sort_by_key(|path| Reverse(path.bytes));
        paths
    }

    /// The other paths that keep the same bytes as one.
    pub fn twins(self, path: &'a HeldBy) -> impl Iterator<Item = &'a HeldBy> {
        let paths = &self.search.holders.paths;
        let first = |(index, own): (u32, &HeldBy)| own.same_bytes_as.unwrap_or(index);
        let family = (0..).zip(paths).find(|(_, own)| std::ptr::eq(*own, path)).map(first);
        let members = (0..).zip(paths).filter(move |&own| Some(first(own)) == family);
        members.map(|(_, own)| own).filter(move |own| !std::ptr::eq(*own, path))
    }

    pub fn share(self, bytes: u64) -> f64 {
        (bytes as f64 / self.search.holders.sought_bytes.max(1) as f64).min(1.0)
    }

    pub fn scaled_bytes(self, bytes: u64) -> u64 {
        (self.share(bytes) * self.whole_bytes as f64).round() as u64
    }

    fn explained_bytes(self) -> u64 {
        let unnamed = self.garbage().or(self.unnamed()).map(|own| own.bytes);
        self.search
            .holders
            .named_bytes()
            .saturating_add(unnamed.or(self.native_bytes()).unwrap_or(0))
    }

    fn is_most(self, bytes: u64) -> bool {
        self.share(bytes) > 0.5
    }

    /// The path that keeps most of the bytes, if one does.
    pub fn main_path(self) -> Option<&'a HeldBy> {
        self.paths().first().copied().filter(|path| self.is_most(path.bytes))
    }

    /// These are named only if they are most of the bytes, since a search of a running program
    /// misses a few objects.
    pub fn garbage(self) -> Option<&'a Unnamed> {
        self.search.holders.garbage.as_ref().filter(|own| self.is_most(own.bytes))
    }

    pub fn unnamed(self) -> Option<&'a Unnamed> {
        self.search.holders.unnamed.as_ref().filter(|own| self.is_most(own.bytes))
    }

    /// Where a path has a part of one line's bytes, the rest is most likely its native side, as a
    /// graph's nodes are a `tf.function`'s.
    pub fn native_bytes(self) -> Option<u64> {
        let Search { occasion, holders, callsites, .. } = self.search;
        // The way from one of JAX's arrays to its data is not public, and may be what was missed.
        let is_jax_array = |own: &Holder| {
            let tags = self.record.callsite(own.callsite).stack.tags;
            tags.kind.is_tensor() && tags.framework == Some(FrameworkId::Jax)
        };
        let is_apart = (holders.paths.is_empty() || *occasion != Occasion::Growth)
            && !callsites.first().is_some_and(is_jax_array);
        Some(holders.native_bytes).filter(|&bytes| is_apart && self.is_most(bytes))
    }

    pub fn stored_at(self, path: &HeldBy) -> Option<Frame<'a>> {
        path.stored_at.map(|id| Frame::Python(&self.record.python_frames[&id]))
    }
}

/// Whether most of what a search sought came from callsites that gained a finding's bytes. A finding may
/// span several lines, and a search of only the others says nothing of the one that it names.
fn is_of_line(search: &Search, finding: &Finding, gained_bytes: u64) -> bool {
    let gainers = || finding.sites.iter().filter(|site| site.bytes > 0);
    let balance =
        search.callsites.iter().map(|own| match gainers().any(|site| site.index == own.callsite) {
            true => own.bytes as f64,
            false => -(own.bytes as f64),
        });
    let is_sought = |site: &Site| search.callsites.iter().any(|own| own.callsite == site.index);
    search.occasion == Occasion::Growth
        && gainers().any(|site| site.culprit() == finding.culprit() && is_sought(site))
        && search.holders.sought_bytes >= gained_bytes / TELLING_PART
        && balance.sum::<f64>() > 0.0
}
