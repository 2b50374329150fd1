//! The early warning, for a running process that is growing toward its limit.

use super::{COLUMNS, paragraph};
use crate::finding::Finding;
use crate::growth::MIN_REPEATS;
use crate::holders::Holding;
use crate::rate::Rate;
use crate::{Report, Verdict, words};

/// It comes once the room that is left is at most this many times the growth so far.
const ROOM_FACTOR: f64 = 3.0;
/// Until it ends, the first pass through a deep model looks like a leak. None lasts this long.
const PASS_SECONDS: f64 = 60.0;

impl Report<'_> {
    pub fn early_warning(&self) -> Option<String> {
        let growing = || self.findings.iter().filter(|finding| finding.kind == Verdict::Growing);
        let is_near = |finding: &&Finding| {
            let alike = growing().filter(|other| other.shares_room_with(finding));
            let (bytes, outlook) =
                (alike.map(|own| own.bytes as f64).sum::<f64>(), self.outlook(finding));
            outlook.room.is_some_and(|(room_bytes, _)| room_bytes as f64 <= ROOM_FACTOR * bytes)
        };
        let finding = growing().filter(|finding| has_lasted(finding)).find(is_near)?;
        let forecast = self.forecast(finding, if finding.variance > 0.0 { "~" } else { "" })?;
        let line = finding.site().map(|site| {
            let line = paragraph::line_of(site, false);
            let line = Vec::from_iter(line.split_whitespace()).join(" ");
            format!("; allocated at {}", words::fit(&line, COLUMNS))
        });
        let holder = Holding::of(finding).and_then(Holding::main_path);
        let holder = holder.map(|own| format!("; held by {}", words::fit_end(&own.path, COLUMNS)));
        let [line, holder] = [line, holder].map(Option::unwrap_or_default);
        Some(words::inert(&format!("warning: {forecast}{line}{holder}")))
    }
}

fn has_lasted(finding: &Finding) -> bool {
    let steps = finding.record.process.steps.into_iter().max().unwrap_or(0);
    let is_tensor = finding.site().is_some_and(|site| site.stack.tags.kind.is_tensor());
    let may_be_a_pass = is_tensor && (1..MIN_REPEATS as u64).contains(&steps);
    let Rate { bytes_per_step, bytes_per_minute, seconds, .. } = finding.rate;
    bytes_per_step.or(bytes_per_minute).is_some() && (!may_be_a_pass || seconds >= PASS_SECONDS)
}
