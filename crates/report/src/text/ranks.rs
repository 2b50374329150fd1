//! The lines that compare a job's ranks.

use std::collections::BTreeSet;

use gpumem_record::{Memory, Place, Symptom};

use crate::ranks::{self, Difference, Member};
use crate::words::{self, count, size};
use crate::{Report, termination};

const MAX_ROWS: usize = 3;
const HOST_COLUMNS: usize = 24;

impl Report<'_> {
    /// Which rank differs, and how.
    pub fn rank_verdict(&self) -> Vec<String> {
        let all = count(self.ranks.len() as f64, "rank");
        let odd = ranks::odd_ones(&self.ranks);
        let Some(first) = odd.first() else {
            return self
                .ranks
                .first()
                .map(|_| format!("The {all} are alike."))
                .into_iter()
                .collect();
        };
        let task = first.rank.task.as_ref().map(|task| format!(" ({task})")).unwrap_or_default();
        let host = first.host().map(|host| format!(" on {host}")).unwrap_or_default();
        let more = (odd.len() > 1).then(|| format!(", and so do {} more", odd.len() - 1));
        let index = first.rank.index;
        vec![
            format!("Of {all}, rank {index}{task}{host} differs{}:", more.unwrap_or_default()),
            format!("   {}", clause(&first.differences[0])),
        ]
    }

    pub(super) fn rank_table(&self) -> Vec<String> {
        if self.ranks.is_empty() {
            return Vec::new();
        }
        let shown: Vec<_> = ranks::odd_ones(&self.ranks).into_iter().take(MAX_ROWS).collect();
        let is_shown = |member: &&Member| shown.iter().any(|own| own.rank == member.rank);
        let rest: Vec<_> = self.ranks.iter().filter(|member| !is_shown(member)).collect();
        let mut lines =
            vec![row(["rank", "host", "verdict", "peak RSS", "peak GPU"].map(String::from))];
        lines.extend(shown.iter().map(|&member| describe(&[member])));
        lines.extend((!rest.is_empty()).then(|| describe(&rest)));
        lines
    }
}

pub(crate) fn clause(difference: &Difference) -> String {
    match difference {
        Difference::Finding(Symptom { kind, memory, place }) => {
            let memory = match memory {
                Memory::Gpu => "on the GPU",
                Memory::Pinned => "of pinned memory",
                Memory::Host => "on the host",
            };
            match place {
                Place::Line(line) => format!("{kind} {memory}, at {line}"),
                Place::Part(part) => format!("{kind} {memory}, in {part}"),
                Place::Unknown => format!("{kind} {memory}"),
            }
        }
        Difference::Ending(ending) => format!("it {}", termination::phrase(*ending)),
        &Difference::Peak { is_on_gpu, bytes, usual_bytes } => {
            let name = if is_on_gpu { "peak on the GPU" } else { "peak RSS" };
            let [own, usual] = [bytes, usual_bytes].map(|bytes| size(bytes as f64));
            format!("its {name} is {own}, where {usual} is usual")
        }
    }
}

fn row([rank, host, verdict, resident, device]: [String; 5]) -> String {
    format!("{rank:<18}{host:<HOST_COLUMNS$}  {verdict:<14}{resident:>10}{device:>10}")
}

fn describe(members: &[&Member]) -> String {
    let hosts: BTreeSet<_> = members.iter().filter_map(|member| member.host()).collect();
    let verdicts: BTreeSet<_> = members.iter().filter_map(|member| member.verdict).collect();
    let [resident, device] = [0, 1].map(|which| {
        let bytes = ranks::median(members.iter().map(|member| member.peaks[which]));
        if bytes == 0 { "-".into() } else { size(bytes as f64) }
    });
    let name = match members {
        [only] => only.rank.index.to_string(),
        _ => format!("median of {}", words::number(members.len() as f64)),
    };
    let host = match hosts.first() {
        Some(only) if hosts.len() == 1 => words::fit(only, HOST_COLUMNS),
        _ => count(hosts.len() as f64, "host"),
    };
    let verdict =
        verdicts.first().map_or("", |only| if verdicts.len() > 1 { "mixed" } else { only.name() });
    row([name, host, verdict.into(), resident, device])
}
