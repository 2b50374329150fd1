//! The first line: the verdict and its reason.

use gpumem_record::{Bound, Space};

use super::pace::Pace;
use crate::doubt::Doubt;
use crate::failure::Cause;
use crate::finding::{Detail, Finding};
use crate::words::{self, count, size};
use crate::{Report, Verdict, steps, termination};

impl Report<'_> {
    pub fn headline(&self) -> String {
        let Some(top) = self.findings.first() else {
            if let Some(doubt) = &self.doubt {
                return format!("gpumem: INCONCLUSIVE  {}", reason(doubt));
            }
            let steps = self.records.iter().filter_map(|record| steps::count(record)).max();
            let over = steps.map(|steps| format!(", over {}", count(steps as f64, "step")));
            return format!(
                "gpumem: STEADY  no line keeps growing after warm-up{}",
                over.unwrap_or_default()
            );
        };
        let alike = self
            .findings
            .iter()
            .filter(|other| other.kind == top.kind && other.shares_room_with(top));
        let about = if alike.clone().any(|finding| finding.variance > 0.0) { "about " } else { "" };
        let (bytes, space) =
            (size(alike.map(|finding| finding.bytes as f64).sum()), words::in_space(top.space));
        match (&top.detail, top.kind) {
            (Detail::Shortage(shortage), _) if shortage.failure.is_kill => {
                let of = shortage.budget_bytes.map(|bytes| format!(" of {}", size(bytes as f64)));
                let (phrase, bytes) =
                    (termination::phrase(top.record.process.termination), size(top.bytes as f64));
                format!(
                    "gpumem: OUT-OF-MEMORY  the process {phrase} at {bytes}{}",
                    of.unwrap_or_default()
                )
            }
            (Detail::Shortage(shortage), _) => {
                let asker = shortage.requester.framework().name();
                let reason = match shortage.cause {
                    Cause::TooLarge if Some(top.bytes) > shortage.budget_bytes => {
                        "the request is too large".into()
                    }
                    Cause::TooLarge => "what is live at once is too large".into(),
                    Cause::Fragmentation => "fragmentation left no hole that large".into(),
                    Cause::Growth => "growth used up the room".into(),
                    Cause::NeverClaimed => format!("{asker} never claimed the rest of the GPU"),
                    Cause::Group => "the rest of its group held the room".into(),
                    Cause::OtherFramework => {
                        let other = shortage.other.map_or("", |own| own.framework.name());
                        format!("{other} reserved it before {asker} asked")
                    }
                };
                format!(
                    "gpumem: OUT-OF-MEMORY  {} {space} {}: {reason}",
                    size(top.bytes as f64),
                    shortage.outcome()
                )
            }
            (Detail::Retained { .. }, _) => format!(
                "gpumem: RETAINED  about {bytes} {space} was freed, and the allocator keeps it"
            ),
            (&Detail::Spike { peak_bytes, usual_bytes, .. }, _) => {
                let [peak, usual] = [peak_bytes, usual_bytes].map(|bytes| size(bytes as f64));
                format!(
                    "gpumem: SPIKE  a passing peak of {about}{peak} {space}, where {usual} is usual"
                )
            }
            (_, Verdict::Leaked) => format!("gpumem: LEAKED  {about}{bytes} {space} never freed"),
            _ => match self.forecast(top, if about.is_empty() { "" } else { "~" }) {
                Some(forecast) => format!("gpumem: GROWING  {forecast}"),
                None => format!("gpumem: GROWING  {about}{bytes} gained {space}, and still rising"),
            },
        }
    }

    pub(super) fn forecast(&self, top: &Finding, about: &str) -> Option<String> {
        let outlook = self.outlook(top);
        let (in_work, in_time) = (Pace::in_work(&outlook.rate), Pace::in_time(&outlook.rate));
        let subject = match top.space {
            Space::Host => "the host".into(),
            Space::Pinned => "pinned memory".into(),
            space => words::space(space),
        };
        let mut text = format!("{subject} gains {about}{}", in_work.or(in_time)?.text());
        let units = in_work
            .and_then(|pace| Some(count(words::rough(outlook.left(Some(pace.bytes))?), pace.unit)));
        let time = in_time.and(outlook.seconds_left()).map(words::duration);
        let left = match (units, time) {
            (Some(units), Some(time)) => Some(format!("{units} ({time})")),
            (units, time) => units.or(time),
        };
        if let Some(((_, bound), left)) = outlook.room.zip(left) {
            let what = match bound {
                Bound::Device => "",
                Bound::Cgroup => "cgroup ",
                Bound::Machine => "machine ",
                Bound::Ulimit => "ulimit ",
                Bound::Limit => "limit ",
            };
            text += &format!("; {what}full in about {left}");
        }
        Some(text)
    }
}

fn reason(doubt: &Doubt) -> String {
    match doubt {
        Doubt::Crashed { status } => {
            format!("the program exited with status {status} before it had done its work")
        }
        Doubt::Unsettled(held) => format!(
            "{} {} came after warm-up, and was held to the end",
            size(held.bytes as f64),
            words::in_space(held.space)
        ),
        Doubt::Unrecognised(framework) => {
            format!("gpumem cannot see inside the slabs of this release of {}", framework.name())
        }
        Doubt::FewSteps(steps) => {
            format!("the run was too short to tell: it took {}", count(*steps as f64, "step"))
        }
        Doubt::NoRepeatedWork => "the run was too short to tell: it repeated no work".into(),
    }
}

/// The run that would settle a doubt.
pub(crate) fn next_run(doubt: &Doubt) -> &'static str {
    match doubt {
        Doubt::Crashed { .. } => "Fix the program's error, and run it again.",
        Doubt::Unsettled(_) => "Run it for twice as long, and for at least four epochs or repeats.",
        Doubt::Unrecognised(_) => {
            "Run it with a newer gpumem, or with a release that docs/support.md lists."
        }
        Doubt::FewSteps(_) | Doubt::NoRepeatedWork => "Run it for at least 20 steps or repeats.",
    }
}
