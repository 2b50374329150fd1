//! A finding's paragraph in its parts, with no line wrapped, for a page to lay out.

use super::{advice, holders, paragraph};
use crate::finding::{Finding, Verdict};
use crate::holders::Holding;
use crate::{cure, words};

pub struct Wording {
    pub summary: String,
    /// Such as `train.py:41 in main`. `None` if no line is to blame.
    pub place: Option<String>,
    pub is_inferred: bool,
    /// Two spaces in one of these come before a line of the program's.
    pub facts: Vec<String>,
    pub holders: Vec<HolderWords>,
    pub advice: Option<String>,
}

pub enum HolderWords {
    /// `name` is a path to an object if `is_path`, and otherwise words such as `native code`.
    Holder {
        name: String,
        is_path: bool,
        detail: String,
    },
    Remark(String),
}

impl Wording {
    pub(crate) fn of(rank: usize, finding: &Finding) -> Self {
        let mut facts = paragraph::facts(rank, finding, usize::MAX);
        let place = finding.site().and_then(|site| site.blamed).map(paragraph::place);
        if place.is_some() {
            facts.remove(0);
        }
        let paths = Holding::of(finding).map_or_else(Vec::new, Holding::paths);
        let holder = |line: String| {
            let rest = line.strip_prefix("held by ").or(line.strip_prefix("and also by "));
            let Some((name, detail)) = rest.and_then(|rest| rest.rsplit_once("  ")) else {
                return HolderWords::Remark(line);
            };
            let is_path = paths.iter().any(|own| words::inert(&own.path) == name);
            HolderWords::Holder { name: name.into(), is_path, detail: detail.into() }
        };
        Self {
            summary: paragraph::summary(finding),
            place,
            is_inferred: finding.kind == Verdict::Retained
                || finding.site().is_some_and(|site| site.is_inferred),
            facts,
            holders: holders::lines(finding, usize::MAX).into_iter().map(holder).collect(),
            advice: cure::of(finding).map(|own| advice::sentence(own, finding.framework())),
        }
    }
}
