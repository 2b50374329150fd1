//! The table of spaces, with the parts of those that matter most.

use gpumem_record::Space;

use super::COLUMNS;
use crate::words::{self, count, size};
use crate::{Report, parts, pool};

const MAX_SPACES: usize = 6;
const MAX_ITEMISED: usize = 2;
const MIB: f64 = (1 << 20) as f64;

impl Report<'_> {
    pub(super) fn table(&self) -> Vec<String> {
        let row = |name: &str, [live, peak, reserved]: [String; 3]| {
            format!("{name:<10}{live:>10}{peak:>11}{reserved:>14}")
        };
        let mut spaces: Vec<_> = self.spaces.keys().copied().collect();
        let top = self.findings.first().map(|finding| finding.space);
        spaces.sort_by_key(|&space| (Some(space) != top, space != Space::Host));
        let itemised = spaces[..MAX_ITEMISED.min(spaces.len())].to_vec();
        let pooled = spaces
            .iter()
            .copied()
            .find(|space| self.spaces[space].largest.spaces[space].pool.is_some());
        let hidden = spaces.split_off(MAX_SPACES.min(spaces.len())).len();
        spaces.sort();

        let mut lines = Vec::new();
        for space in spaces {
            let joint = &self.spaces[&space];
            let estimate = |bytes: u64, variance: f64| {
                format!("{}{}", if variance > 0.0 { "~" } else { "" }, size(bytes as f64))
            };
            let label = if space == Space::Host { "RSS " } else { "" };
            let figures = [
                estimate(joint.totals.live_bytes, joint.totals.live_variance),
                estimate(joint.totals.peak_bytes, joint.totals.peak_variance),
                format!("{label}{}", size(joint.peak_reserved_bytes as f64)),
            ];
            lines.push(row(&words::space(space), figures));
            let parts = parts::of(joint.largest, space)
                .into_iter()
                .filter(|(_, bytes)| *bytes as f64 >= MIB);
            let parts = parts.map(|(part, bytes)| {
                format!("{} {}", part.name(), words::number(bytes as f64 / MIB))
            });
            lines.extend(wrap(parts.filter(|_| itemised.contains(&space))));
            let pool = joint.largest.spaces[&space].pool.filter(|_| pooled == Some(space));
            lines.extend(pool.iter().flat_map(|state| pool::lines(joint.largest, state)));
        }
        lines.extend((hidden > 0).then(|| format!("and {}", count(hidden as f64, "more space"))));
        if !lines.is_empty() {
            lines.insert(0, row("", ["live", "peak", "reserved"].map(String::from)));
        }
        lines
    }
}

fn wrap(parts: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for part in parts {
        match lines.last_mut() {
            Some(line) if line.len() + part.len() + 2 < COLUMNS => *line += &format!(", {part}"),
            Some(line) => {
                line.push(',');
                lines.push(format!("    {part}"));
            }
            None => lines.push(format!("  MiB at its fullest: {part}")),
        }
    }
    lines
}
