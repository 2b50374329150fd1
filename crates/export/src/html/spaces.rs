//! The figures of each space, and of each rank.

use gpumem_record::Space;
use gpumem_report::view::SpaceFigures;
use gpumem_report::{Report, Verdict, space_name};

use super::{bytes, sentence, table, text};

const MAX_RANKS: usize = 16;
const MIB: u64 = 1 << 20;

/// What live bytes at the end of the record are, as a heading.
pub fn ending(report: &Report) -> &'static str {
    match report.process() {
        _ if report.is_running() => "Live now",
        Some(process) if process.has_ended => "Left after exit",
        _ => "Live when last saved",
    }
}

pub fn section(report: &Report) -> String {
    let (spaces, ending) = (report.space_figures(), ending(report));
    let row = |own: &SpaceFigures| {
        let estimate =
            |is_estimate, own| format!("{}{}", if is_estimate { "~" } else { "" }, bytes(own));
        let label = if own.space == Space::Host { " RSS" } else { "" };
        vec![
            format!("<b>{}</b>", space_name(own.space)),
            estimate(own.peak_is_estimate, own.peak_bytes),
            estimate(own.live_is_estimate, own.live_bytes),
            bytes(own.peak_reserved_bytes) + label,
            parts(own),
        ]
    };
    let headings = ["Space", "Held at the peak", ending, "Most reserved", "At its fullest"];
    let process = report.process();
    let has_exited = process.is_some_and(|own| own.has_ended) && report.verdict != Verdict::Leaked;
    let rank = process.and_then(|own| own.rank_index()).filter(|_| report.has_ranks());
    let sentences = [
        Some("Held bytes are in use, and reserved bytes are all that the driver or the kernel gave.".into()),
        has_exited.then(|| "Most programs free their memory as they exit, so what is left says little of what was held.".into()),
        rank.map(|rank| format!("These figures are of rank {rank}.")),
        (report.process_count() > 1 && rank.is_none()).then(|| {
            "The figures add up the processes that ran together, and the bars are of the largest.".into()
        }),
        spaces.iter().any(|own| own.peak_is_estimate || own.live_is_estimate).then(|| "~ marks an estimate from samples.".into()),
    ];
    match spaces.is_empty() {
        true => String::new(),
        false => format!(
            r#"<section id="spaces" data-name="Spaces"><h2>Where the memory was</h2><p>{}</p>{}</section>"#,
            Vec::<String>::from_iter(sentences.into_iter().flatten()).join(" "),
            table("spaces", &headings, spaces.iter().map(row))
        ),
    }
}

fn parts(space: &SpaceFigures) -> String {
    let pool = space.pool.as_ref().map(|own| format!("<p>{}</p>", text(&sentence(own))));
    // Small parts use up a colour too, so that a part has the same one on every page.
    let mut colours = 0..;
    let parts = space.parts.iter().map(|&(name, own)| {
        let fill = match name {
            _ if name.contains("claimed") => "none".into(),
            "free in slab" => "hole".into(),
            _ => format!("c{}", colours.next().unwrap_or(0)),
        };
        (name, own, fill)
    });
    let parts = parts.filter(|own| own.1 >= MIB);
    bar(&Vec::from_iter(parts)) + &pool.unwrap_or_default()
}

/// Parts of a whole, with their legend. Each has a name, its bytes and the class that fills it.
pub fn bar(parts: &[(&str, u64, String)]) -> String {
    let (mut bar, mut keys) = (String::new(), String::new());
    for (name, own, fill) in parts {
        let name = format!("{name} {}", bytes(*own));
        bar += &format!(r#"<i class="{fill}" style="flex:{own}" title="{name}"></i>"#);
        keys += &format!(r#"<span class="key"><i class="{fill}"></i>{name}</span> "#);
    }
    match parts {
        [] => String::new(),
        _ => format!(
            r#"<div class="parts"><div class="bar">{bar}</div><div class="legend">{keys}</div></div>"#
        ),
    }
}

/// `verdict` says which rank differs.
pub fn ranks(report: &Report, verdict: &[String]) -> String {
    let ranks = report.rank_figures();
    if ranks.is_empty() {
        return String::new();
    }
    let rows = ranks.iter().take(MAX_RANKS).map(|own| {
        let [resident, device] =
            own.peak_bytes.map(|own| if own == 0 { String::new() } else { bytes(own) });
        let words = [own.host, own.verdict, own.difference.as_deref()];
        let [host, verdict, difference] = words.map(|own| text(own.unwrap_or_default()));
        vec![own.index.to_string(), host, verdict, resident, device, difference]
    });
    let headings = ["Rank", "Host", "Verdict", "Peak RSS", "Peak on a GPU", "How it differs"];
    let more = (ranks.len() > MAX_RANKS).then(|| {
        format!("<p>These are {MAX_RANKS} of {}. The JSON report has all.</p>", ranks.len())
    });
    format!(
        r#"<details class="ranks"><summary>{}</summary>{}{}</details>"#,
        text(&verdict.join(" ")),
        table("", &headings, rows),
        more.unwrap_or_default()
    )
}
