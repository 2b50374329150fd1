//! Each finding with its words and its source lines.

use gpumem_record::Space;

use super::source::{self, Listing};
use crate::blame::Frame;
use crate::doubt::Doubt;
use crate::finding::{Detail, Finding};
use crate::holders::Holding;
use crate::lines::Line;
use crate::text::{self, Wording};
use crate::{Report, Verdict};

pub struct Card {
    pub kind: Verdict,
    pub space: Space,
    pub rank: Option<u32>,
    pub bytes: u64,
    /// `bytes` are live bytes of the one line, so its row's figures can be set beside them.
    pub is_of_one_line: bool,
    /// The blamed line, as [`Line::name`] gives it.
    pub line: Option<String>,
    pub wording: Wording,
    pub listings: Vec<Listing>,
}

impl<'a> Report<'a> {
    /// The findings, or else the line that left the run inconclusive.
    pub(super) fn suspects(&self) -> impl Iterator<Item = &Finding<'a>> {
        let unsettled = match &self.doubt {
            Some(Doubt::Unsettled(finding)) => Some(&**finding),
            _ => None,
        };
        self.findings.iter().chain(unsettled)
    }

    pub fn card_count(&self) -> usize {
        self.suspects().count()
    }

    /// Most serious first. Each reads its source files as it is made.
    pub fn cards(&self) -> impl Iterator<Item = Card> {
        self.suspects().enumerate().map(|(index, finding)| Card {
            kind: finding.kind,
            space: finding.space,
            rank: finding.rank(),
            bytes: finding.bytes,
            is_of_one_line: finding.part.is_none()
                && !finding.is_resident
                && finding.sites.iter().all(|site| site.culprit() == finding.culprit()),
            line: finding.site().map(|site| Line::of(site).name()),
            wording: Wording::of(index + 1, finding),
            listings: source::listings(finding.record, &roles(finding)),
        })
    }

    /// The run that would settle an inconclusive one.
    pub fn next_run(&self) -> Option<&'static str> {
        self.doubt.as_ref().map(text::next_run)
    }
}

/// The lines that have a part in a finding, the blamed one first.
fn roles<'a>(finding: &Finding<'a>) -> Vec<(Frame<'a>, &'static str)> {
    let Some((site, blamed)) = finding.site().and_then(|site| Some((site, site.blamed?))) else {
        return Vec::new();
    };
    let requester = match &finding.detail {
        Detail::Shortage(shortage) if !shortage.failure.is_kill => shortage.requester.blamed,
        _ => None,
    };
    let is_requester = requester.is_some_and(|own| own.culprit() == blamed.culprit());
    let mut roles = Vec::from_iter((!is_requester).then_some((blamed, "allocates")));
    roles.extend(requester.map(|own| (own, "asks")));
    if let Some(holding) = Holding::of(finding) {
        let stores = holding.paths().into_iter().filter_map(|path| holding.stored_at(path));
        roles.extend(stores.map(|own| (own, "stores")));
    }
    let defined = site.defined_at().filter(|own| own.culprit() != blamed.culprit());
    // A step's failure is blamed on a layer, which the refused tensor's op need not be part of.
    let is_sure = site.stack.tags.kind.is_tensor()
        && !site.definition_is_inferred
        && finding.step_peak().is_none();
    roles.extend(defined.filter(|_| is_sure).map(|own| (own, "defines the op")));
    let caller = finding.caller().filter(|own| own.function() != "<module>");
    roles.extend(caller.filter(|own| own.module().is_none()).map(|own| (own, "calls")));
    roles
}
